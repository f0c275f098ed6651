/* SPDX-License-Identifier: Apache-2.0 */
/* A sandbox as the proxy knows it: its policy, its connections and what they have taken. */
#pragma once

#include "controller/proxy/limits.h"
#include "policy-compiler/image.h"

#include <uthash.h>

struct tenant_policy {
	struct image *image;
	struct keyring *keyring; /* NULL without providers. */
	bool decrypt_attached;
	bool quarantined;
};

struct tenant {
	uint32_t id;
	struct tenant_policy policy;
	struct session *sessions;
	struct origin *origins;
	/* Each is held to its limit in limits.h. */
	unsigned int sockets;
	unsigned int exchanges;
	unsigned int idle_upstreams;
	unsigned int queries;
	unsigned int wide_windows;
	size_t collected_size;
	unsigned int references;
	UT_hash_handle hh;
};

/* How many sockets all tenants together may hold. */
void tenants_init(unsigned int socket_budget);

struct tenant *tenant_find(uint32_t id);

/* Adds or updates one, taking the policy's references, and closes what that policy refuses. */
void tenant_set(uint32_t id, const struct tenant_policy *policy);
void tenant_remove(uint32_t id);

/* A reference keeps the memory, not the policy: a removed tenant is quarantined and has no image.
 */
struct tenant *tenant_ref(struct tenant *tenant);
void tenant_unref(struct tenant *tenant);

bool tenant_may_add_socket(const struct tenant *tenant);
void tenant_add_socket(struct tenant *tenant);
void tenant_drop_socket(struct tenant *tenant);
