/* SPDX-License-Identifier: Apache-2.0 */
#include "policy-compiler/profile.h"

#include <ctype.h>

#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"
#define WORD_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ" LOWER_CASE DIGITS "_"

static bool consists_of(const char *text, const char *characters)
{
	return *text && text[strspn(text, characters)] == '\0';
}

/* The readers below go on after an error, so that one run reports them all. */

static void check_texts(const struct node *map, const char *const *keys,
			struct diagnostics *diagnostics)
{
	const char *text;

	for (; *keys; keys++)
		node_read_text(node_get(map, *keys), diagnostics, &text);
}

static bool asks_for_renewal(const struct node *refresh, struct diagnostics *diagnostics)
{
	enum {
		STATIC,
		EXTERNAL
	};
	unsigned int strategy = STATIC;

	node_expect_map(refresh,
			WORDS("strategy", "token_url", "scopes", "refresh_before",
			      "refresh_before_seconds", "max_lifetime", "max_lifetime_seconds",
			      "material", "additional_outputs"),
			diagnostics);
	node_read_word(node_get(refresh, "strategy"),
		       WORDS("static", "external", "oauth2_refresh_token",
			     "oauth2_client_credentials", "google_service_account_jwt",
			     "aws_sts_assume_role"),
		       diagnostics, &strategy);
	return strategy > EXTERNAL;
}

static bool variable_is_taken(const struct profile *profile, const struct node *variable)
{
	for (size_t i = 0; i < profile->credential_count; i++)
		NODE_FOREACH(other, profile->credentials[i].variables)
			if (other != variable && streq(other->text, variable->text))
				return true;
	return false;
}

static int read_variables(const struct profile *profile, const struct node *credential,
			  struct diagnostics *diagnostics, const struct node **ret_variables)
{
	const struct node *list = node_get(credential, "env_vars");

	if (node_expect_list(list, diagnostics))
		return -EINVAL;
	if (!list || list->count == 0 || list->count > PROFILE_CREDENTIALS_MAX)
		return diagnose(diagnostics, credential->at,
				"a credential needs 1 to %d names in env_vars",
				PROFILE_CREDENTIALS_MAX);

	NODE_FOREACH(item, list) {
		const char *name = "";

		if (node_read_text(item, diagnostics, &name))
			return -EINVAL;
		if (!consists_of(name, WORD_CHARACTERS) || isdigit((unsigned char)name[0]))
			return diagnose(diagnostics, item->at,
					"'%s' is not a variable's name; use letters, digits and _",
					name);
		if (variable_is_taken(profile, item))
			return diagnose(diagnostics, item->at, "%s belongs to another credential",
					name);
	}
	*ret_variables = list;
	return 0;
}

static void read_auth_style(const struct node *node, struct profile_credential *credential,
			    struct diagnostics *diagnostics)
{
	static const char *const needs[AUTH_UNSTATED + 1] = {
		[AUTH_HEADER] = "header_name",
		[AUTH_QUERY] = "query_param",
		[AUTH_PATH] = "path_template",
	};
	const struct node *header = node_get(node, "header_name");
	unsigned int style = AUTH_UNSTATED;
	const char *name = "";

	node_read_word(node_get(node, "auth_style"),
		       WORDS("basic", "bearer", "header", "query", "path"), diagnostics, &style);
	credential->auth_style = style;
	if (needs[style])
		node_require(node, needs[style], diagnostics);

	node_read_text(header, diagnostics, &name);
	if (consists_of(name, WORD_CHARACTERS "-"))
		credential->header_name = name;
	else if (*name)
		diagnostics_add(diagnostics, SEVERITY_ERROR, header->at,
				"'%s' is not a header's name", name);
}

static struct profile_credential *find_credential(struct profile *profile, const char *name)
{
	for (size_t i = 0; i < profile->credential_count; i++)
		if (streq(profile->credentials[i].name, name))
			return &profile->credentials[i];
	return NULL;
}

static int read_credential(struct profile *profile, const struct node *node,
			   struct diagnostics *diagnostics)
{
	struct profile_credential credential = { .name = "", .discovered = true };
	const struct node *grant = node_get(node, "token_grant");

	if (node_expect_map(node,
			    WORDS("name", "description", "env_vars", "required", "auth_style",
				  "header_name", "query_param", "path_template", "refresh",
				  "token_grant"),
			    diagnostics) ||
	    node_require(node, "name", diagnostics) ||
	    node_read_text(node_get(node, "name"), diagnostics, &credential.name))
		return -EINVAL;
	if (grant)
		return diagnose(
			diagnostics, grant->key->at,
			"token_grant is not supported; replace it with env_vars, and supply "
			"the token yourself");
	if (find_credential(profile, credential.name))
		return diagnose(diagnostics, node->at, "there are two credentials named '%s'",
				credential.name);
	if (profile->credential_count == PROFILE_CREDENTIALS_MAX)
		return diagnose(diagnostics, node->at, "a profile may have at most %d credentials",
				PROFILE_CREDENTIALS_MAX);

	check_texts(node, WORDS("description", "query_param", "path_template"), diagnostics);
	node_read_bool(node_get(node, "required"), diagnostics, &credential.required);
	read_auth_style(node, &credential, diagnostics);
	credential.renewed = asks_for_renewal(node_get(node, "refresh"), diagnostics);
	if (read_variables(profile, node, diagnostics, &credential.variables))
		return -EINVAL;
	profile->credentials[profile->credential_count++] = credential;
	return 0;
}

/* A list of names narrows the search to them, and to what the profile cannot do without. */
static void read_discovery(struct profile *profile, const struct node *discovery,
			   struct diagnostics *diagnostics)
{
	const struct node *names = node_get(discovery, "credentials");

	if (node_expect_map(discovery, WORDS("credentials"), diagnostics) ||
	    node_expect_list(names, diagnostics) || !names || names->count == 0)
		return;

	for (size_t i = 0; i < profile->credential_count; i++)
		profile->credentials[i].discovered = profile->credentials[i].required;
	NODE_FOREACH(item, names) {
		struct profile_credential *credential;
		const char *name = "";

		if (node_read_text(item, diagnostics, &name))
			continue;
		credential = find_credential(profile, name);
		if (credential)
			credential->discovered = true;
		else
			diagnostics_add(diagnostics, SEVERITY_ERROR, item->at,
					"there is no credential named '%s'", name);
	}
}

static void read_metadata(struct profile *profile, const struct node *root,
			  struct diagnostics *diagnostics)
{
	const struct node *id = node_get(root, "id");
	unsigned int category;
	bool capable;

	if (!node_require(root, "id", diagnostics) &&
	    !node_read_text(id, diagnostics, &profile->id) &&
	    !consists_of(profile->id, LOWER_CASE DIGITS "-"))
		diagnostics_add(diagnostics, SEVERITY_ERROR, id->at,
				"id must be lower-case letters, digits and hyphens");
	check_texts(root, WORDS("display_name", "description"), diagnostics);
	node_read_bool(node_get(root, "inference_capable"), diagnostics, &capable);
	node_expect_map(node_get(root, "annotations"), NULL, diagnostics);
	node_read_word(node_get(root, "category"),
		       WORDS("other", "inference", "agent", "source_control", "messaging", "data",
			     "knowledge"),
		       diagnostics, &category);
}

static int read_profile(struct profile *profile, struct diagnostics *diagnostics)
{
	const struct node *root = document_root(profile->document);
	const struct node *credentials = node_get(root, "credentials");
	size_t errors = diagnostics->totals[SEVERITY_ERROR];

	if (node_get(root, "network_policies"))
		return diagnose(
			diagnostics, root->at,
			"this is a policy; a provider profile has id, credentials and endpoints");
	if (node_expect_map(root,
			    WORDS("id", "display_name", "description", "category",
				  "inference_capable", "annotations", "resource_version",
				  "credentials", "discovery", "endpoints", "binaries"),
			    diagnostics))
		return -EINVAL;

	read_metadata(profile, root, diagnostics);
	profile->endpoints = node_get(root, "endpoints");
	node_expect_list(profile->endpoints, diagnostics);
	if (!node_expect_list(credentials, diagnostics))
		NODE_FOREACH(item, credentials)
			read_credential(profile, item, diagnostics);
	if (diagnostics->totals[SEVERITY_ERROR] == errors)
		read_discovery(profile, node_get(root, "discovery"), diagnostics);
	return diagnostics->totals[SEVERITY_ERROR] == errors ? 0 : -EINVAL;
}

int profile_parse(const char *file, const char *text, size_t size, struct diagnostics *diagnostics,
		  struct profile **ret_profile)
{
	AUTO(profile_free) struct profile *profile = calloc(1, sizeof(*profile));
	int err;

	if (!profile)
		return -ENOMEM;
	err = document_parse(file, text, size, diagnostics, &profile->document);
	if (!err)
		err = read_profile(profile, diagnostics);
	if (err)
		return err;
	*ret_profile = MOVE(profile);
	return 0;
}

void profile_free(struct profile *profile)
{
	if (profile)
		document_free(profile->document);
	free(profile);
}
