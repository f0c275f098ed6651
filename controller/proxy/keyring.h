/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A sandbox's secrets and inference route, as provider_keyring() sent them. A keyring never
 * changes: a rotation brings a new one, and an exchange keeps the one it needs by reference.
 */
#pragma once

#include "common/json.h"
#include "controller/proxy/exchange.h"

struct credential {
	const char *provider;
	const char *key; /* The environment variable. */
	const char *value;
	const char *placeholder;
};

struct model_route {
	const char *provider;
	const char *model;
	const char *vendor_host; /* Diverted as well as inference.local; or NULL. */
	struct destination destination;
	const char *base_path; /* Stands in for "/v1". */
	const char *secret;    /* NULL for a back end that needs none. */
	const char *header;    /* Carries the secret; NULL leaves that to the style of the call. */
};

struct keyring {
	unsigned int references;
	json_t *document; /* Owns the strings. */
	struct credential *credentials;
	size_t credential_count;
	struct model_route *route; /* Or NULL. */
	struct echoes *echoes;
};

/* Borrows the document. -EBADMSG if it is not a keyring. */
int keyring_new(json_t *document, struct keyring **ret_keyring);

/* Both accept NULL, which is the keyring of a sandbox that has no provider. */
struct keyring *keyring_ref(struct keyring *keyring);
void keyring_unref(struct keyring *keyring);

/* The route that takes the calls to this host, or NULL. */
const struct model_route *keyring_route_for(const struct keyring *keyring, const char *host);

const struct credential *keyring_find(const struct keyring *keyring, const char *key,
				      size_t length);
