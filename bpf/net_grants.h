/* SPDX-License-Identifier: GPL-2.0-only */
/* Finds the grant, if any, that lets some binary of a chain reach one of some hosts on a port. */
#pragma once

#include "bpf/automaton.h"
#include "bpf/loop.h"
#include "bpf/net_maps.h"

struct grant_search {
	struct automaton_cursor cursor;
	struct osbpf_hosts hosts;
	__u32 port;
	__u32 tag; /* of the record being read; 0 between records */
	__u32 marks;
	enum osbpf_route route;
	struct osbpf_grant_key found;
	__u32 closed_by; /* of the grant that was found */
	__u32 closing;	 /* the marks for which grants were passed over */
	__u32 needs_proxy;
};

static __always_inline void grants_weigh(struct grant_search *search,
					 const struct osbpf_grant_key *key,
					 const struct osbpf_grant *grant)
{
	__u32 closing = grant->closed_by_all & search->marks;

	/* A closed rule's denials still hold, and the proxy settles what one mask cannot. */
	if (grant->route == OSBPF_ROUTE_PROXY || (!closing && (grant->closed_by & search->marks)))
		search->needs_proxy = true;
	search->closing |= closing;
	if (!closing && (!search->route || !(grant->closed_by & ~search->closed_by))) {
		search->route = OSBPF_ROUTE_DIRECT;
		search->found = *key;
		search->closed_by = grant->closed_by;
	}
	if (search->route && search->needs_proxy)
		search->route = OSBPF_ROUTE_PROXY;
}

__noinline int grants_try_binary(struct grant_search *search, __u32 binary)
{
	if (!search)
		return 0;
	for (__u32 i = 0; i < OSBPF_HOST_IDS_MAX && i < search->hosts.count; i++) {
		struct osbpf_grant_key key = { search->cursor.generation, search->hosts.ids[i],
					       search->port, binary };
		const struct osbpf_grant *grant = bpf_map_lookup_elem(&osbpf_grants, &key);

		if (grant)
			grants_weigh(search, &key, grant);
	}
	return 0;
}

static __always_inline void grants_try_record(struct grant_search *search)
{
	struct osbpf_binaries_key key = { search->cursor.generation,
					  automaton_result(&search->cursor) };
	const struct osbpf_binaries *binaries;
	__u32 count;

	if (!key.accept)
		return;
	binaries = bpf_map_lookup_elem(&osbpf_binaries, &key);
	if (!binaries) {
		search->cursor.lost = true;
		return;
	}
	count = search->tag == OSBPF_CHAIN_REAL ? binaries->count : binaries->exact_count;
	for (__u32 i = 0; i < OSBPF_BINARY_IDS_MAX && i < count; i++)
		grants_try_binary(search, binaries->ids[i]);
}

__noinline int grants_read_byte(struct grant_search *search, const struct osbpf_chain *chain,
				__u64 index)
{
	__u8 byte;

	if (!search || !chain || index >= OSBPF_CHAIN_SIZE)
		return LOOP_BREAK;
	byte = chain->text[index];
	if (!search->tag) {
		search->tag = byte;
		search->cursor.state = AUTOMATON_START;
	} else if (byte) {
		automaton_feed(&search->cursor, byte);
	} else {
		grants_try_record(search);
		search->tag = 0;
	}
	return search->route == OSBPF_ROUTE_PROXY ? LOOP_BREAK : LOOP_CONTINUE;
}

struct grant_loop {
	struct grant_search *search;
	const struct osbpf_chain *chain;
};

static long grants_read_next(__u32 index, struct grant_loop *loop)
{
	return loop_result(grants_read_byte(loop->search, loop->chain, index));
}

/* The caller sets the generation, hosts, port and marks; this sets `route` and `found`. */
__noinline int grants_search(struct grant_search *search, const struct osbpf_chain *chain)
{
	struct grant_loop loop = { search, chain };

	if (!search || !chain || !search->hosts.count)
		return 0;
	search->cursor.table = OSBPF_TABLE_BINARIES;
	search->tag = 0;
	bpf_loop(chain->length, grants_read_next, &loop, 0);
	/* The part that could not be read may have asked for the proxy. */
	if (search->cursor.lost)
		search->route = OSBPF_ROUTE_NONE;
	return 0;
}
