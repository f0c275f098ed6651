/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Tells the proxy who is behind a connection or a DNS query. No record means no service. Needs no
 * privilege or libbpf; it calls getsockopt(), and bpf() with BPF_MAP_LOOKUP_ELEM and
 * BPF_MAP_LOOKUP_AND_DELETE_ELEM. `netns` is the listener's SO_NETNS_COOKIE.
 */
#pragma once

#include "bpf/abi.h"
#include "common/util.h"

/* None of them holds policy, and only `flows` is writable. */
struct flow_maps {
	int flows;
	int queries;
	int processes;
};

/*
 * Maps kernel_open_sandboxes() for reading, for good; NULL on failure. A mark is set before the
 * data can be read, so marks that are loaded AFTER a read from the client cover all that it gave.
 */
const struct osbpf_sandbox *flow_map_sandboxes(int fd);

/* Every bit, for a sandbox that is gone. */
static inline uint32_t flow_marks(const struct osbpf_sandbox *rows, uint32_t sandbox)
{
	const struct osbpf_sandbox *row = &rows[sandbox % OSBPF_SANDBOXES_MAX];
	uint32_t marks = __atomic_load_n(&row->marks, __ATOMIC_ACQUIRE);

	return __atomic_load_n(&row->id, __ATOMIC_ACQUIRE) == sandbox ? marks : UINT32_MAX;
}

/* Takes the record of a connection just accepted; a second call, or a stranger, gets -ENOENT. */
int flow_claim(const struct flow_maps *maps, uint64_t netns, int accepted_fd,
	       struct osbpf_flow *ret_flow);

/*
 * The record of a datagram that came from `client_port` and starts with `query_id`, both in host
 * byte order. Its chain is empty if the process has ended.
 */
int flow_find_query(const struct flow_maps *maps, uint64_t netns, uint16_t client_port,
		    uint16_t query_id, struct osbpf_flow *ret_flow);
