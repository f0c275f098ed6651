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
	uint32_t marks; /* Of flow rules; what its sessions were last judged with. */
	struct session *sessions;
	struct origin *origins;
	struct mcp_sessions *mcp_sessions; /* One block, or NULL. */
	/* Each is held to its limit in limits.h. */
	unsigned int sockets;
	unsigned int exchanges;
	unsigned int idle_upstreams;
	unsigned int queries;
	unsigned int wide_windows;
	size_t collected_size;
	size_t buffered_size;
	unsigned int references;
	UT_hash_handle hh;
};

struct osbpf_sandbox;

/* The budget is for all tenants together. The rows are the kernel's, for their marks. */
void tenants_init(unsigned int socket_budget, const struct osbpf_sandbox *kernel_rows);

struct tenant *tenant_find(uint32_t id);

/* Adds or updates one, taking the policy's references, and closes what that policy refuses. */
void tenant_set(uint32_t id, const struct tenant_policy *policy);
void tenant_remove(uint32_t id);

/*
 * Closes what a flow rule has closed since the last call. A mark is set before the data can be
 * read, so call this after each read from the sandbox and before acting on what was read.
 */
void tenant_follow_marks(struct tenant *tenant);
/* Spliced bytes would pass that check unread. */
bool tenant_may_splice(const struct tenant *tenant);

/* A reference keeps the memory, not the policy: a removed tenant is quarantined and has no image.
 */
struct tenant *tenant_ref(struct tenant *tenant);
void tenant_unref(struct tenant *tenant);

/* Only reading makes buffers grow, so ask before each read. Logs a refusal. */
bool tenant_may_buffer(const struct tenant *tenant);

bool tenant_may_add_socket(const struct tenant *tenant);
void tenant_add_socket(struct tenant *tenant);
void tenant_drop_socket(struct tenant *tenant);
