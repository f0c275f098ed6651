/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/provider_record.h"

#include "common/secret.h"
#include "policy-compiler/profile.h"

#include <ctype.h>

static const char *secret_fault(const char *value)
{
	if (!*value)
		return "is empty";
	if (strlen(value) > SECRET_SIZE_MAX)
		return "is too long";
	for (; *value; value++)
		if (iscntrl((unsigned char)*value))
			return "has a line break or another control character";
	return NULL;
}

static int add_credential(struct request *request, json_t *record,
			  const struct profile_credential *credential)
{
	const char *value =
		json_get_string(json_object_get(request->message.body, "values"), credential->name);
	const char *variable = credential->variables->items[0].text;
	json_t *entry;

	if (!value && credential->required)
		return request_reject(request, "%s is not set", variable);
	if (!value)
		return 0;
	if (secret_fault(value))
		return request_reject(request, "the value of %s %s", variable, secret_fault(value));

	if (strlen(value) < ECHO_SECRET_MIN)
		request_notice(request,
			       "%s is shorter than %d bytes, so it is not removed from responses",
			       variable, ECHO_SECRET_MIN);
	if (credential->renewed)
		request_notice(request,
			       "osbpf does not renew tokens: %s is used as you gave it; add the "
			       "provider again with a new one before it expires",
			       variable);

	entry = json_pack("{s:s, s:s, s:i, s:s*}", "name", credential->name, "value", value,
			  "style", credential->auth_style, "header", credential->header_name);
	NODE_FOREACH(item, credential->variables)
		json_append(entry, "variables", json_string(item->text));
	return json_append(record, "credentials", entry) ? request_fail(request, ENOMEM, "%m") : 0;
}

static void add_port(json_t *record, const struct node *host, const struct node *port)
{
	if (host && host->kind == NODE_SCALAR && port && port->kind == NODE_SCALAR)
		json_append(record, "endpoints",
			    json_pack("{s:s, s:i}", "host", host->text, "port",
				      (int)strtol(port->text, NULL, 10)));
}

/* For listings and routes. They are judged when they are compiled, with the caller's rights. */
static void add_endpoints(json_t *record, const struct node *endpoints)
{
	NODE_FOREACH(endpoint, endpoints) {
		const struct node *host = node_get(endpoint, "host");
		const struct node *ports = node_get(endpoint, "ports");

		add_port(record, host, node_get(endpoint, "port"));
		NODE_FOREACH(port, ports)
			add_port(record, host, port);
	}
}

int provider_record_make(struct request *request, json_t **ret_record)
{
	const json_t *body = request->message.body;
	const char *name = json_get_string(body, "provider") ?: "";
	const char *file = json_get_string(body, "file") ?: "profile";
	const char *text = json_get_string(body, "profile") ?: "";
	AUTO(diagnostics_clear) struct diagnostics diagnostics = { 0 };
	AUTO(profile_free) struct profile *profile = NULL;
	AUTO(json_decref) json_t *record = NULL;
	int err = 0;

	if (!provider_name_is_valid(name))
		return request_reject(
			request,
			"a provider's name is 1 to %d letters, digits, '.', '_' and '-', "
			"and starts with a letter or digit",
			PROVIDER_NAME_MAX);
	if (profile_parse(file, text, strlen(text), &diagnostics, &profile))
		return request_reject(request, "%s",
				      diagnostics.count ? diagnostics.items[0].text
							: "cannot read the profile");

	record = json_pack("{s:s, s:s, s:s, s:s, s:[], s:[]}", "name", name, "id", profile->id,
			   "file", file, "profile", text, "endpoints", "credentials");
	if (!record)
		return request_fail(request, ENOMEM, "%m");
	add_endpoints(record, profile->endpoints);
	for (size_t i = 0; i < profile->credential_count && !err; i++)
		err = add_credential(request, record, &profile->credentials[i]);
	if (err)
		return err;
	*ret_record = MOVE(record);
	return 0;
}
