/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/keyring.h"

#include "common/inference.h"
#include "controller/proxy/echo.h"

#define ROUTE_PLACEHOLDER "[CREDENTIAL]"

DEFINE_AUTO(struct keyring *, keyring_unref)

static int read_credentials(struct keyring *keyring, json_t *list)
{
	keyring->credential_count = json_array_size(list);
	keyring->credentials =
		must(calloc(keyring->credential_count + 1, sizeof(*keyring->credentials)));

	for (size_t i = 0; i < keyring->credential_count; i++) {
		struct credential *credential = &keyring->credentials[i];

		if (json_unpack(json_array_get(list, i), "{s:s, s:s, s:s, s:s}", "provider",
				&credential->provider, "key", &credential->key, "value",
				&credential->value, "placeholder", &credential->placeholder) ||
		    strpbrk(credential->value, "\r\n"))
			return -EBADMSG;
		echoes_add_secret(keyring->echoes, credential->value, credential->placeholder);
	}
	return 0;
}

static int read_route(struct keyring *keyring, json_t *object)
{
	struct model_route *route = keyring->route = NEW(struct model_route);
	int port, tls;

	if (json_unpack(object, "{s:s, s:s, s?s, s:s, s:i, s:b, s:s, s?s, s?s}", "provider",
			&route->provider, "model", &route->model, "vendor_host",
			&route->vendor_host, "host", &route->destination.host, "port", &port, "tls",
			&tls, "base_path", &route->base_path, "secret", &route->secret, "header",
			&route->header) ||
	    (route->secret && strpbrk(route->secret, "\r\n")))
		return -EBADMSG;
	route->destination.port = (uint16_t)port;
	route->destination.tls = tls;
	if (route->secret)
		echoes_add_secret(keyring->echoes, route->secret, ROUTE_PLACEHOLDER);
	return 0;
}

int keyring_new(json_t *document, struct keyring **ret_keyring)
{
	AUTO(keyring_unref) struct keyring *keyring = NEW(struct keyring);
	json_t *route = json_object_get(document, "route");
	int err;

	keyring->references = 1;
	keyring->document = json_incref(document);
	keyring->echoes = echoes_new();

	err = read_credentials(keyring, json_object_get(document, "credentials"));
	if (!err && route)
		err = read_route(keyring, route);
	if (err)
		return err;
	*ret_keyring = MOVE(keyring);
	return 0;
}

struct keyring *keyring_ref(struct keyring *keyring)
{
	if (keyring)
		keyring->references++;
	return keyring;
}

void keyring_unref(struct keyring *keyring)
{
	if (!keyring || --keyring->references > 0)
		return;
	echoes_free(keyring->echoes);
	json_decref(keyring->document);
	free(keyring->credentials);
	free(keyring->route);
	free(keyring);
}

const struct credential *keyring_find(const struct keyring *keyring, const char *key, size_t length)
{
	for (size_t i = 0; keyring && i < keyring->credential_count; i++) {
		const struct credential *credential = &keyring->credentials[i];

		if (strlen(credential->key) == length && memcmp(credential->key, key, length) == 0)
			return credential;
	}
	return NULL;
}

const struct model_route *keyring_route_for(const struct keyring *keyring, const char *host)
{
	const struct model_route *route = keyring ? keyring->route : NULL;

	return route && (streq(host, INFERENCE_HOST) || streq(host, route->vendor_host ?: ""))
		       ? route
		       : NULL;
}
