/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/inference.h"

#include "common/inference.h"
#include "controller/provider_store.h"
#include "policy-compiler/address.h"
#include "policy-compiler/profile.h"
#include "policy-compiler/target.h"

#include <fnmatch.h>

#define HTTP_PORT 80
#define HTTPS_PORT 443

struct backend {
	char host[HOST_NAME_LENGTH_MAX + 1];
	json_int_t port;
	bool tls;
	struct target target;
};

static int set_host(struct backend *backend, const char *text, size_t length)
{
	struct in6_addr address;

	if (length > 2 && text[0] == '[' && text[length - 1] == ']') {
		text++;
		length -= 2;
	}
	snprintf(backend->host, sizeof(backend->host), "%.*s", (int)length, text);
	if (address_parse(backend->host, &address) == 0)
		return 0;
	return host_name_normalise(text, length, backend->host);
}

static int parse_url(const char *url, struct backend *backend)
{
	struct target *target = &backend->target;
	const char *colon, *end;
	char *port_end;

	backend->tls = after_prefix(url, "https://");
	if ((!backend->tls && !after_prefix(url, "http://")) ||
	    target_parse(target, url, strlen(url)) || !target->authority || target->query)
		return -EINVAL;

	end = target->authority + target->authority_length;
	colon = memrchr(target->authority, ':', target->authority_length);
	backend->port = backend->tls ? HTTPS_PORT : HTTP_PORT;
	if (colon && end[-1] != ']') {
		backend->port = strtol(colon + 1, &port_end, 10);
		if (port_end != end || backend->port < 1 || backend->port > UINT16_MAX)
			return -EINVAL;
		end = colon;
	}
	if (target->path[target->path_length - 1] == '/')
		target->path[--target->path_length] = '\0';
	return set_host(backend, target->authority, (size_t)(end - target->authority));
}

static int backend_from_url(const json_t *record, const char *url, struct backend *backend,
			    struct failure *failure)
{
	const json_t *endpoints = json_object_get(record, "endpoints"), *endpoint;
	size_t i;

	if (parse_url(url, backend))
		return fail(failure, EINVAL, "--url must look like https://HOST[:PORT][/PATH]");
	json_array_foreach(endpoints, i, endpoint)
		if (json_get_integer(endpoint, "port") == backend->port &&
		    fnmatch(json_get_string(endpoint, "host"), backend->host, FNM_CASEFOLD) == 0)
			return 0;
	if (json_array_size(endpoints) == 0)
		return 0;
	return fail(failure, EINVAL, "%s:%lld is not an endpoint of provider '%s'", backend->host,
		    backend->port, json_get_string(record, "name"));
}

static int backend_from_profile(const json_t *record, struct backend *backend,
				struct failure *failure)
{
	const json_t *first = json_array_get(json_object_get(record, "endpoints"), 0);
	const char *host = json_get_string(first, "host");

	if (!host || set_host(backend, host, strlen(host)))
		return fail(failure, EINVAL,
			    "the first endpoint of provider '%s' names no single host; give --url",
			    json_get_string(record, "name"));
	backend->port = json_get_integer(first, "port");
	backend->tls = backend->port != HTTP_PORT;
	return 0;
}

static int key_header(const json_t *credential, const char **ret_header)
{
	switch (credential ? json_get_integer(credential, "style") : AUTH_UNSTATED) {
	case AUTH_BEARER:
		*ret_header = "authorization";
		return 0;
	case AUTH_HEADER:
	case AUTH_UNSTATED:
		*ret_header = json_get_string(credential, "header");
		return 0;
	default:
		return -EINVAL;
	}
}

static int find_backend(uid_t owner, const json_t *setting, json_t **ret_record,
			struct backend *backend, struct failure *failure)
{
	const char *url = json_get_string(setting, "url");
	AUTO(json_decref) json_t *record = NULL;
	int err =
		provider_store_read(owner, json_get_string(setting, "provider"), &record, failure);

	if (!err)
		err = url ? backend_from_url(record, url, backend, failure)
			  : backend_from_profile(record, backend, failure);
	if (!err)
		*ret_record = MOVE(record);
	return err;
}

static json_t *endpoint_for(const char *host)
{
	json_t *endpoint =
		json_pack("{s:s, s:i, s:s}", "host", host, "port", HTTPS_PORT, "protocol", "rest");

	for (size_t i = 0; i < ARRAY_SIZE(inference_calls); i++)
		json_append(endpoint, "rules",
			    json_pack("{s:{s:s, s:s+}}", "allow", "method",
				      inference_calls[i].method, "path", INFERENCE_BASE_PATH,
				      inference_calls[i].path));
	return endpoint;
}

static json_t *rule_from(const json_t *fields, const char *binary)
{
	AUTO(free) char *text = json_dumps(fields, JSON_COMPACT);

	return json_pack("{s:s, s:s, s:s, s:s}", "key", INFERENCE_RULE, "file", "inference route",
			 "text", text, "binary", binary);
}

/* What the workload calls. */
static json_t *front_rule(const json_t *setting)
{
	AUTO(json_decref)
	json_t *fields = json_pack("{s:[o]}", "endpoints", endpoint_for(INFERENCE_HOST));
	const char *vendor = json_get_string(setting, "host");

	if (vendor && json_append(fields, "endpoints", endpoint_for(vendor)))
		return NULL;
	return rule_from(fields, "/**");
}

/* What the route calls: the profile's endpoints or, if it has none, the URL's host and port. */
static json_t *backend_rule(const json_t *record, const struct backend *backend)
{
	AUTO(json_decref) json_t *fields = NULL;

	if (json_array_size(json_object_get(record, "endpoints")))
		return json_pack("{s:s, s:O, s:O, s:s}", "key", INFERENCE_RULE, "file",
				 json_object_get(record, "file"), "text",
				 json_object_get(record, "profile"), "binary", INFERENCE_BINARY);
	fields = json_pack("{s:[{s:s, s:I}]}", "endpoints", "host", backend->host, "port",
			   backend->port);
	return rule_from(fields, INFERENCE_BINARY);
}

int inference_add_rules(uid_t owner, const json_t *setting, json_t *rules, struct failure *failure)
{
	AUTO(json_decref) json_t *record = NULL;
	struct backend backend = { 0 };
	int err = find_backend(owner, setting, &record, &backend, failure);

	if (err)
		return err;
	if (json_array_append_new(rules, front_rule(setting)) ||
	    json_array_append_new(rules, backend_rule(record, &backend)))
		return fail(failure, ENOMEM, "%m");
	return 0;
}

int inference_route(uid_t owner, const json_t *setting, json_t **ret_route, struct failure *failure)
{
	const char *provider = json_get_string(setting, "provider");
	AUTO(json_decref) json_t *record = NULL;
	struct backend backend = { 0 };
	const json_t *credential;
	const char *header;
	json_t *route;
	int err = find_backend(owner, setting, &record, &backend, failure);

	if (err)
		return err;

	credential = json_array_get(json_object_get(record, "credentials"), 0);
	if (key_header(credential, &header))
		return fail(failure, EINVAL,
			    "for inference, provider '%s' needs auth_style bearer or header",
			    provider);

	route = json_pack("{s:s, s:s, s:s*, s:s, s:I, s:b, s:s, s:s*, s:s*}", "provider", provider,
			  "model", json_get_string(setting, "model"), "vendor_host",
			  json_get_string(setting, "host"), "host", backend.host, "port",
			  backend.port, "tls", backend.tls, "base_path",
			  backend.target.path_length ? backend.target.path : INFERENCE_BASE_PATH,
			  "secret", json_get_string(credential, "value"), "header", header);
	if (!route)
		return fail(failure, ENOMEM, "%m");
	*ret_route = route;
	return 0;
}
