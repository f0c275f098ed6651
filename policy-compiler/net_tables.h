/* SPDX-License-Identifier: Apache-2.0 */
/* Lowers an image to the rows that the kernel's network programs look up. */
#pragma once

#include "bpf/abi_net.h"
#include "policy-compiler/image.h"

/* Keys and values side by side, as a batch update takes them. */
struct net_table {
	void *keys;
	void *values;
	uint32_t count;
};

struct net_tables {
	struct net_table grants;   /* struct osbpf_grant_key, struct osbpf_grant */
	struct net_table binaries; /* struct osbpf_binaries_key, struct osbpf_binaries */
	struct net_table prefixes; /* struct osbpf_prefix_key, struct osbpf_hosts */
	/* struct osbpf_page_key, struct osbpf_page */
	struct net_table binary_pages, exec_pages;
};

/* `tables` starts zeroed, and must be cleared whatever the result. */
int net_tables_build(const struct image *image, uint32_t generation, struct net_tables *tables);
void net_tables_clear(struct net_tables *tables);

static inline void net_tables_clear_at_scope_end(struct net_tables *tables)
{
	net_tables_clear(tables);
}

/* What the image makes of a name in the pool; false if no endpoint has it. */
bool net_classify_name(const struct image *image, const char *name,
		       const struct osbpf_address *targets, uint32_t target_count,
		       struct osbpf_class *ret_class);

static inline struct in6_addr net_address(const struct osbpf_address *address)
{
	struct in6_addr converted;

	memcpy(&converted, address, sizeof(converted));
	return converted;
}
