/* SPDX-License-Identifier: Apache-2.0 */
/* The requests of `osbpf provider` and `osbpf inference`. No reply or event holds a secret. */
#include "common/inference.h"
#include "controller/core.h"
#include "controller/events.h"
#include "controller/inference.h"
#include "controller/provider_record.h"
#include "controller/provider_store.h"
#include "policy-compiler/target.h"

#define MODEL_NAME_MAX 256

static const char *argument(const struct request *request, const char *key)
{
	return json_get_string(request->message.body, key);
}

static int index_of(const json_t *names, const char *name)
{
	for (size_t i = 0; i < json_array_size(names); i++)
		if (streq(json_string_value(json_array_get(names, i)) ?: "", name))
			return (int)i;
	return -1;
}

static bool has_attached(const json_t *settings, const char *provider)
{
	return index_of(json_object_get(settings, "providers"), provider) >= 0;
}

static bool routes_through(const json_t *settings, const char *provider)
{
	return streq(json_get_string(json_object_get(settings, "inference"), "provider") ?: "",
		     provider);
}

static bool uses(const struct sandbox *sandbox, uid_t owner, const char *provider)
{
	return sandbox->owner == owner && (has_attached(sandbox->settings, provider) ||
					   routes_through(sandbox->settings, provider));
}

static void drop_attachment(json_t *settings, const char *provider)
{
	json_t *names = json_object_get(settings, "providers");

	for (int i; (i = index_of(names, provider)) >= 0;)
		json_array_remove(names, (size_t)i);
}

static int update(struct request *request, struct sandbox *sandbox, json_t *settings,
		  const char *operation, const char *provider)
{
	int err = settings ? sandbox_update(request, sandbox, settings)
			   : request_fail(request, ENOMEM, "%m");

	request->bad_input |= err == -EINVAL;
	if (!err)
		events_note(AUDIT_KIND_POLICY, sandbox, &request->caller, operation, "provider %s",
			    provider);
	return err;
}

/* Needs no compiling, so nothing that a workload does to its files can make it fail. */
static int resend_secrets(struct request *request, struct sandbox *sandbox)
{
	return sandbox->fault ? 0 : sandbox_enforce(sandbox, &request->failure);
}

static int refresh_users(struct request *request, uid_t owner, const char *provider,
			 bool same_profile)
{
	for (struct sandbox *sandbox = sandbox_first(); sandbox; sandbox = sandbox_next(sandbox)) {
		int err;

		if (!uses(sandbox, owner, provider))
			continue;
		err = same_profile ? resend_secrets(request, sandbox)
				   : sandbox_update(request, sandbox, sandbox->settings);
		if (err) {
			request_notice(request, "sandbox '%s' cannot take the new provider",
				       sandbox->name);
			return err;
		}
		events_note(AUDIT_KIND_POLICY, sandbox, &request->caller, "provider-rotate",
			    "provider %s", provider);
	}
	return 0;
}

/* Every sandbox takes the new record, or all go back to the old one. */
static int replace(struct request *request, uid_t owner, json_t *record)
{
	const char *name = json_get_string(record, "name");
	AUTO(json_decref) json_t *old = NULL;
	struct failure cause;
	bool same_profile;
	int err;

	provider_store_read(owner, name, &old, &cause);
	same_profile =
		json_equal(json_object_get(old, "profile"), json_object_get(record, "profile"));
	err = provider_store_write(owner, record, &request->failure);
	if (err)
		return err;

	err = refresh_users(request, owner, name, same_profile);
	if (err && old) {
		cause = request->failure;
		if (provider_store_write(owner, old, &request->failure) == 0)
			refresh_users(request, owner, name, same_profile);
		request->failure = cause;
	}
	request->bad_input = err == -EINVAL;
	return err;
}

static int handle_add(struct request *request)
{
	uid_t owner = request->caller.user.uid;
	AUTO(json_decref) json_t *record = NULL;
	AUTO(json_decref) json_t *names = NULL;
	const char *name = argument(request, "provider");
	bool exists;
	int err;

	err = provider_record_make(request, &record);
	if (!err)
		err = provider_store_list(owner, &names, &request->failure);
	if (err)
		return err;

	exists = index_of(names, name) >= 0;
	if (!exists && json_array_size(names) >= PROVIDERS_PER_OWNER_MAX)
		return request_fail(request, ENOSPC, "a user may have at most %d providers",
				    PROVIDERS_PER_OWNER_MAX);
	err = replace(request, owner, record);
	if (err)
		return err;
	events_note(AUDIT_KIND_POLICY, NULL, &request->caller,
		    exists ? "provider-rotate" : "provider-add", "provider %s", name);
	json_object_set_new(request->reply.body, "replaced", json_boolean(exists));
	return 0;
}

static int erase_secrets(struct request *request, uid_t owner, const char *name)
{
	AUTO(json_decref) json_t *record = NULL;
	struct failure ignored;

	if (provider_store_read(owner, name, &record, &ignored))
		return 0;
	json_array_clear(json_object_get(record, "credentials"));
	return provider_store_write(owner, record, &request->failure);
}

/* Even if the policy no longer compiles, the sandbox loses the secrets, which are erased by now. */
static int revoke_from(struct request *request, struct sandbox *sandbox, const char *provider)
{
	AUTO(json_decref) json_t *settings = json_deep_copy(sandbox->settings);
	int err;

	drop_attachment(settings, provider);
	if (routes_through(settings, provider))
		json_object_del(settings, "inference");
	err = update(request, sandbox, settings, "provider-revoke", provider);
	if (!err)
		request_notice(request, "revoked from sandbox '%s'", sandbox->name);
	else if (resend_secrets(request, sandbox) == 0)
		request_notice(
			request,
			"sandbox '%s' lost the secrets but keeps the provider's rule; mend its "
			"policy and remove the provider again",
			sandbox->name);
	else
		request_notice(request, "sandbox '%s' still has the secrets; unload it",
			       sandbox->name);
	return err;
}

static int handle_remove(struct request *request)
{
	const char *name = argument(request, "provider") ?: "";
	uid_t owner = request->caller.user.uid;
	AUTO(json_decref) json_t *names = NULL;
	int err = provider_store_list(owner, &names, &request->failure);

	if (err)
		return err;
	if (index_of(names, name) < 0)
		return request_fail(request, ENOENT, "there is no provider named '%s'", name);
	err = erase_secrets(request, owner, name);
	if (err)
		return err;

	for (struct sandbox *sandbox = sandbox_first(); sandbox; sandbox = sandbox_next(sandbox))
		if (uses(sandbox, owner, name))
			err = revoke_from(request, sandbox, name) ?: err;
	if (!err)
		err = provider_store_remove(owner, name, &request->failure);
	if (!err)
		events_note(AUDIT_KIND_POLICY, NULL, &request->caller, "provider-remove",
			    "provider %s", name);
	return err;
}

static json_t *describe(const json_t *record, uid_t owner, const char *name)
{
	json_t *variables = json_array(), *sandboxes = json_array(), *credential;
	size_t i;

	json_array_foreach(json_object_get(record, "credentials"), i, credential)
		json_array_extend(variables, json_object_get(credential, "variables"));
	for (struct sandbox *sandbox = sandbox_first(); sandbox; sandbox = sandbox_next(sandbox))
		if (uses(sandbox, owner, name))
			json_array_append_new(sandboxes, json_string(sandbox->name));
	return json_pack("{s:s, s:O, s:o, s:O, s:o}", "name", name, "profile",
			 json_object_get(record, "id"), "variables", variables, "endpoints",
			 json_object_get(record, "endpoints"), "sandboxes", sandboxes);
}

static int handle_list(struct request *request)
{
	uid_t owner = request->caller.user.uid;
	AUTO(json_decref) json_t *names = NULL;
	json_t *name;
	size_t i;
	int err = provider_store_list(owner, &names, &request->failure);

	json_object_set_new(request->reply.body, "providers", json_array());
	json_array_foreach(names, i, name) {
		AUTO(json_decref) json_t *record = NULL;
		struct failure failure;

		if (provider_store_read(owner, json_string_value(name), &record, &failure))
			request_notice(request, "%s", failure.text);
		else
			json_append(request->reply.body, "providers",
				    describe(record, owner, json_string_value(name)));
	}
	return err;
}

static int handle_attach(struct request *request)
{
	const char *provider = argument(request, "provider") ?: "";
	AUTO(json_decref) json_t *settings = NULL;
	struct sandbox *sandbox;
	int err = sandbox_find(request, &sandbox);

	if (err || has_attached(sandbox->settings, provider))
		return err;
	settings = json_deep_copy(sandbox->settings);
	if (json_append(settings, "providers", json_string(provider)))
		return request_fail(request, ENOMEM, "%m");
	return update(request, sandbox, settings, "provider-attach", provider);
}

static int handle_detach(struct request *request)
{
	const char *provider = argument(request, "provider") ?: "";
	AUTO(json_decref) json_t *settings = NULL;
	struct sandbox *sandbox;
	int err = sandbox_find(request, &sandbox);

	if (err)
		return err;
	if (routes_through(sandbox->settings, provider))
		request_notice(request,
			       "the inference route uses '%s'; end that with "
			       "`osbpf inference clear %s`",
			       provider, sandbox->name);
	if (!has_attached(sandbox->settings, provider))
		return request_fail(request, ENOENT,
				    "provider '%s' is not attached to sandbox '%s'", provider,
				    sandbox->name);
	settings = json_deep_copy(sandbox->settings);
	drop_attachment(settings, provider);
	return update(request, sandbox, settings, "provider-detach", provider);
}

/* The scheme and the path may be defaults, so the user is shown them. */
static void show_backend(struct request *request, const struct sandbox *sandbox)
{
	AUTO(json_decref) json_t *route = NULL;
	struct failure ignored;

	if (inference_route(sandbox->owner, json_object_get(sandbox->settings, "inference"), &route,
			    &ignored) == 0)
		request_notice(request, "model calls go to %s://%s:%lld%s",
			       json_get_flag(route, "tls") ? "https" : "http",
			       json_get_string(route, "host"), json_get_integer(route, "port"),
			       json_get_string(route, "base_path"));
}

static int handle_inference_set(struct request *request)
{
	const char *provider = argument(request, "provider"), *model = argument(request, "model");
	const char *host = argument(request, "host");
	char vendor[HOST_NAME_LENGTH_MAX + 1] = INFERENCE_HOST;
	AUTO(json_decref) json_t *settings = NULL;
	struct sandbox *sandbox;
	int err = sandbox_find(request, &sandbox);

	if (err)
		return err;
	if (!provider || !model || !*model || strlen(model) > MODEL_NAME_MAX)
		return request_reject(request, "give a provider, and a model of 1 to %d bytes",
				      MODEL_NAME_MAX);
	if (host && host_name_normalise(host, strlen(host), vendor))
		return request_reject(request,
				      "--host takes a bare name, such as api.anthropic.com");

	settings = json_deep_copy(sandbox->settings);
	if (json_object_set_new(settings, "inference",
				json_pack("{s:s, s:s, s:s*, s:s*}", "provider", provider, "model",
					  model, "host",
					  streq(vendor, INFERENCE_HOST) ? NULL : vendor, "url",
					  argument(request, "url"))))
		return request_fail(request, ENOMEM, "%m");
	err = update(request, sandbox, settings, "inference-set", provider);
	if (!err)
		show_backend(request, sandbox);
	return err;
}

static int handle_inference_clear(struct request *request)
{
	AUTO(json_decref) json_t *settings = NULL;
	AUTO(json_decref) json_t *route = NULL;
	struct sandbox *sandbox;
	int err = sandbox_find(request, &sandbox);

	if (err)
		return err;
	route = json_incref(json_object_get(sandbox->settings, "inference"));
	if (!route)
		return request_fail(request, ENOENT, "sandbox '%s' has no inference route",
				    sandbox->name);
	settings = json_deep_copy(sandbox->settings);
	json_object_del(settings, "inference");
	return update(request, sandbox, settings, "inference-clear",
		      json_get_string(route, "provider"));
}

REQUEST_HANDLER("provider-add", handle_add);
REQUEST_HANDLER("provider-remove", handle_remove);
REQUEST_HANDLER("provider-list", handle_list);
REPEATABLE_HANDLER("provider-attach", handle_attach);
REPEATABLE_HANDLER("provider-detach", handle_detach);
REPEATABLE_HANDLER("inference-set", handle_inference_set);
REPEATABLE_HANDLER("inference-clear", handle_inference_clear);
