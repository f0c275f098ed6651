// SPDX-License-Identifier: Apache-2.0
#include "loader/flow.h"

#include "loader/map.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <sys/mman.h>

#define SAVED_SYN_MAX 256

/*
 * A port alone may have changed hands since the record was made, so the key also has the number
 * of the SYN, which the listener keeps for this purpose.
 */
static int key_from_syn(int accepted_fd, struct osbpf_flow_key *key)
{
	union {
		struct iphdr ip;
		unsigned char bytes[SAVED_SYN_MAX];
	} syn;
	socklen_t length = sizeof(syn);
	struct tcphdr tcp;
	size_t offset;

	if (getsockopt(accepted_fd, IPPROTO_TCP, TCP_SAVED_SYN, &syn, &length) < 0)
		return -errno;
	if (length < sizeof(syn.ip))
		return -ENOENT;
	offset = syn.ip.version == IPVERSION ? syn.ip.ihl * sizeof(uint32_t)
					     : sizeof(struct ip6_hdr);
	if (length < offset + sizeof(tcp))
		return -ENOENT;
	memcpy(&tcp, syn.bytes + offset, sizeof(tcp));
	key->sequence = ntohl(tcp.seq);
	key->client_port = ntohs(tcp.source);
	return 0;
}

int flow_claim(const struct flow_maps *maps, uint64_t netns, int accepted_fd,
	       struct osbpf_flow *ret_flow)
{
	struct osbpf_flow_key key = { .netns = netns };
	int err = key_from_syn(accepted_fd, &key);

	return err ?: map_call(BPF_MAP_LOOKUP_AND_DELETE_ELEM, maps->flows, &key, ret_flow);
}

int flow_find_query(const struct flow_maps *maps, uint64_t netns, uint16_t client_port,
		    uint16_t query_id, struct osbpf_flow *ret_flow)
{
	struct osbpf_flow_key key = {
		.netns = netns,
		.sequence = query_id,
		.client_port = client_port,
	};
	struct osbpf_process process;
	int err = map_call(BPF_MAP_LOOKUP_ELEM, maps->queries, &key, &ret_flow->origin);

	if (err)
		return err;
	ret_flow->host[0] = '\0';
	if (map_call(BPF_MAP_LOOKUP_ELEM, maps->processes, &ret_flow->origin.pid, &process))
		process.chain = (struct osbpf_chain){ 0 };
	ret_flow->chain = process.chain;
	return 0;
}

const struct osbpf_sandbox *flow_map_sandboxes(int fd)
{
	void *rows = mmap(NULL, OSBPF_SANDBOXES_MAX * sizeof(struct osbpf_sandbox), PROT_READ,
			  MAP_SHARED, fd, 0);

	return rows == MAP_FAILED ? NULL : rows;
}
