/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/provider.h"

#include "controller/inference.h"
#include "controller/provider_store.h"
#include "policy-compiler/profile.h"

/* It names no revision, so a running workload's placeholder follows every rotation. */
#define PLACEHOLDER_FORMAT "openshell:resolve:env:%s"

/* For one sandbox. The proxy, which all share, searches responses for each spelling of each. */
#define VARIABLES_MAX 256
#define SECRETS_SIZE_MAX (256U << 10)

static int out_of_memory(struct failure *failure)
{
	return fail(failure, ENOMEM, "%m");
}

/* The records of the attached providers. */
static int read_attached(uid_t owner, const json_t *settings, json_t **ret_records,
			 struct failure *failure)
{
	AUTO(json_decref) json_t *records = json_object();
	json_t *name;
	size_t i;

	json_array_foreach(json_object_get(settings, "providers"), i, name) {
		json_t *record = NULL;
		int err = provider_store_read(owner, json_string_value(name), &record, failure);

		if (err)
			return err;
		if (json_object_set_new(records, json_string_value(name), record))
			return out_of_memory(failure);
	}
	*ret_records = MOVE(records);
	return 0;
}

int provider_rules(uid_t owner, const json_t *settings, json_t **ret_rules, struct failure *failure)
{
	const json_t *inference = json_object_get(settings, "inference");
	AUTO(json_decref) json_t *rules = json_array();
	AUTO(json_decref) json_t *records = NULL;
	const char *name;
	json_t *record;
	int err = read_attached(owner, settings, &records, failure);

	if (err)
		return err;
	json_object_foreach(records, name, record) {
		char key[PROVIDER_RULE_KEY_SIZE];

		provider_rule_key(name, key);
		if (json_array_append_new(rules,
					  json_pack("{s:s, s:s, s:O, s:O}", "key", key, "provider",
						    name, "file", json_object_get(record, "file"),
						    "text", json_object_get(record, "profile"))))
			return out_of_memory(failure);
	}
	err = inference ? inference_add_rules(owner, inference, rules, failure) : 0;
	if (err)
		return err;
	*ret_rules = MOVE(rules);
	return 0;
}

static int add_variables(json_t *by_variable, const char *provider, const json_t *credential,
			 struct failure *failure)
{
	json_t *variable;
	size_t i;

	json_array_foreach(json_object_get(credential, "variables"), i, variable) {
		const char *key = json_string_value(variable);
		const char *other = json_get_string(json_object_get(by_variable, key), "provider");

		if (other && !streq(other, provider))
			return fail(failure, EINVAL,
				    "providers '%s' and '%s' both set %s; attach only one of them",
				    other, provider, key);
		if (json_object_set_new(
			    by_variable, key,
			    json_pack("{s:s, s:s, s:O, s:o}", "provider", provider, "key", key,
				      "value", json_object_get(credential, "value"), "placeholder",
				      json_sprintf(PLACEHOLDER_FORMAT, key))))
			return out_of_memory(failure);
	}
	return 0;
}

static bool are_too_many(json_t *variables)
{
	size_t size = 0;
	const char *key;
	json_t *entry;

	json_object_foreach(variables, key, entry)
		size += json_string_length(json_object_get(entry, "value"));
	return json_object_size(variables) > VARIABLES_MAX || size > SECRETS_SIZE_MAX;
}

/* An object of VARIABLE: {"provider", "key", "value", "placeholder"}. */
static int read_variables(uid_t owner, const json_t *settings, json_t **ret_variables,
			  struct failure *failure)
{
	AUTO(json_decref) json_t *variables = json_object();
	AUTO(json_decref) json_t *records = NULL;
	json_t *record, *credential;
	const char *name;
	size_t i;
	int err = read_attached(owner, settings, &records, failure);

	if (err)
		return err;
	json_object_foreach(records, name, record) {
		json_array_foreach(json_object_get(record, "credentials"), i, credential) {
			err = add_variables(variables, name, credential, failure);
			if (err)
				return err;
		}
	}
	if (are_too_many(variables))
		return fail(
			failure, EINVAL,
			"a sandbox's providers may set at most %d variables, with %u KiB of secrets",
			VARIABLES_MAX, SECRETS_SIZE_MAX >> 10);
	*ret_variables = MOVE(variables);
	return 0;
}

int provider_keyring(uid_t owner, const json_t *settings, json_t **ret_keyring,
		     struct failure *failure)
{
	const json_t *inference = json_object_get(settings, "inference");
	AUTO(json_decref) json_t *keyring = json_object();
	AUTO(json_decref) json_t *variables = NULL;
	json_t *entry, *route = NULL;
	const char *key;
	int err = read_variables(owner, settings, &variables, failure);

	if (err)
		return err;
	json_object_foreach(variables, key, entry)
		if (json_append(keyring, "credentials", json_incref(entry)))
			return out_of_memory(failure);

	if (inference) {
		err = inference_route(owner, inference, &route, failure);
		if (err)
			return err;
		if (json_object_set_new(keyring, "route", route))
			return out_of_memory(failure);
	}
	*ret_keyring = json_object_size(keyring) ? MOVE(keyring) : NULL;
	return 0;
}

/* An agent will not start without a key, though the route drops whichever it sends. */
static int add_route_variables(const json_t *inference, json_t *environment,
			       struct failure *failure)
{
	static const char *const keys[] = { "OPENAI_API_KEY", "CODEX_API_KEY",
					    "ANTHROPIC_API_KEY" };

	for (size_t i = 0; inference && i < ARRAY_SIZE(keys); i++)
		if (json_object_set_new(environment, keys[i],
					json_sprintf(PLACEHOLDER_FORMAT, keys[i])))
			return out_of_memory(failure);
	return 0;
}

int provider_environment(uid_t owner, const json_t *settings, json_t **ret_environment,
			 struct failure *failure)
{
	AUTO(json_decref) json_t *environment = json_object();
	AUTO(json_decref) json_t *variables = NULL;
	const char *key;
	json_t *entry;
	int err = read_variables(owner, settings, &variables, failure);

	if (!err)
		err = add_route_variables(json_object_get(settings, "inference"), environment,
					  failure);
	if (err)
		return err;
	json_object_foreach(variables, key, entry)
		if (json_object_set(environment, key, json_object_get(entry, "placeholder")))
			return out_of_memory(failure);
	*ret_environment = MOVE(environment);
	return 0;
}
