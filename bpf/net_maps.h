/* SPDX-License-Identifier: GPL-2.0-only */
/* The network programs' maps, and what those programs share about addresses and sockets. */
#pragma once

#include "bpf/abi_net.h"
#include "bpf/mark.h"

#include <bpf/bpf_endian.h>
#include <linux/errno.h>
#include <linux/in.h>

#define GRANTS_MAX 131072
#define BINARY_SETS_MAX 16384
#define PREFIXES_MAX 262144
#define NAMES_MAX 32768
#define CLASSES_MAX (2 * NAMES_MAX) /* a reload has two generations for a moment */
#define LISTENERS_MAX 8192
#define FLOWS_MAX 8192
#define QUERIES_MAX 2048
#define DIRECT_MAX 32768

#define LOOPBACK_BROADCAST 0x7fffffff

#define ALLOW 1
#define REFUSE 0

PINNED_HASH(osbpf_grants, struct osbpf_grant_key, struct osbpf_grant, GRANTS_MAX);
PINNED_HASH(osbpf_binaries, struct osbpf_binaries_key, struct osbpf_binaries, BINARY_SETS_MAX);
PINNED_MAP(osbpf_prefixes, BPF_MAP_TYPE_LPM_TRIE, BPF_F_NO_PREALLOC, struct osbpf_prefix_key,
	   struct osbpf_hosts, PREFIXES_MAX);
PINNED_HASH(osbpf_names, struct osbpf_name_key, struct osbpf_name, NAMES_MAX);
PINNED_HASH(osbpf_classes, struct osbpf_class_key, struct osbpf_class, CLASSES_MAX);
PINNED_HASH(osbpf_listeners, struct osbpf_listener_key, __u32, LISTENERS_MAX);
PINNED_HASH(osbpf_flows, struct osbpf_flow_key, struct osbpf_flow, FLOWS_MAX);
/* A datagram can be lost without trace, so these records age out instead of being claimed. */
PINNED_MAP(osbpf_queries, BPF_MAP_TYPE_LRU_HASH, 0, struct osbpf_flow_key, struct osbpf_origin,
	   QUERIES_MAX);
PINNED_HASH(osbpf_direct, __u64, struct osbpf_direct, DIRECT_MAX);
PINNED_MAP(osbpf_attached, BPF_MAP_TYPE_CGROUP_STORAGE, 0, __u64, struct osbpf_attachment, 0);
PINNED_MAP(osbpf_sockets, BPF_MAP_TYPE_SK_STORAGE, BPF_F_NO_PREALLOC | BPF_F_CLONE, int,
	   struct osbpf_socket, 0);

/* Too large for the stack: new rows start as a copy of this. */
static const struct osbpf_direct net_blank;

static __always_inline const struct osbpf_attachment *attachment_get(void)
{
	return bpf_get_local_storage(&osbpf_attached, 0);
}

static __always_inline struct osbpf_address address_from_ipv4(__be32 ipv4)
{
	return (struct osbpf_address){ { 0, 0, bpf_htonl(0xffff), ipv4 } };
}

static __always_inline bool address_is_ipv4(const struct osbpf_address *address)
{
	return !address->words[0] && !address->words[1] && address->words[2] == bpf_htonl(0xffff);
}

static __always_inline struct osbpf_address address_loopback(bool ipv6)
{
	return ipv6 ? (struct osbpf_address){ { 0, 0, 0, bpf_htonl(1) } }
		    : address_from_ipv4(bpf_htonl(INADDR_LOOPBACK));
}

/* Not its broadcast address, which leads to every socket on a port and not just the one found. */
static __always_inline bool address_is_loopback(const struct osbpf_address *address)
{
	if (address_is_ipv4(address))
		return bpf_ntohl(address->words[3]) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET &&
		       address->words[3] != bpf_htonl(LOOPBACK_BROADCAST);
	return !(address->words[0] | address->words[1] | address->words[2]) &&
	       address->words[3] == bpf_htonl(1);
}

/* The unspecified address, which the kernel takes for loopback when it is dialled. */
static __always_inline bool address_is_any(const struct osbpf_address *address)
{
	return !address->words[3] && (address_is_ipv4(address) ||
				      !(address->words[0] | address->words[1] | address->words[2]));
}

static __always_inline const struct osbpf_name *name_of(__u32 sandbox,
							const struct osbpf_address *address)
{
	struct osbpf_name_key key = { sandbox, address->words[3] };

	if (!address_is_ipv4(address) ||
	    bpf_ntohl(key.address) - OSBPF_SYNTHETIC_FIRST >= OSBPF_SYNTHETIC_COUNT)
		return NULL;
	return bpf_map_lookup_elem(&osbpf_names, &key);
}

enum owner {
	OWNER_NOBODY,
	OWNER_STRANGER,
	OWNER_SANDBOX,
	OWNER_PROXY,
};

/* A socket keeps its stamp when its cgroup is detached. */
static __always_inline bool stamp_is_inside(const struct osbpf_socket *stamp, __u32 sandbox)
{
	__u64 cgroup = stamp->detachable;
	const struct osbpf_binding *binding;

	if (!cgroup)
		return stamp->sandbox == sandbox;
	binding = bpf_map_lookup_elem(&osbpf_cgroups, &cgroup);
	return binding && binding->sandbox == sandbox && stamp->sandbox == sandbox;
}

/* Of its datagrams, or of its connections that are half open or wait to be accepted. */
static __always_inline bool queue_is_half_full(const struct bpf_sock *listener, bool tcp)
{
	const struct inet_connection_sock___net *stream;
	const struct sock___net *socket;
	__u32 half;

	/* A copy that the verifier takes for a number. */
	bpf_probe_read_kernel(&socket, sizeof(__u64), &listener);
	if (!tcp)
		return BPF_CORE_READ(socket, sk_backlog.rmem_alloc.counter) >
		       BPF_CORE_READ(socket, sk_rcvbuf) >> 1;
	stream = (const void *)socket;
	half = BPF_CORE_READ(socket, sk_max_ack_backlog) / 2;
	return BPF_CORE_READ(socket, sk_ack_backlog) > half ||
	       (__u32)BPF_CORE_READ(stream, icsk_accept_queue.qlen.counter) > half;
}

/*
 * Whose socket, in the context's network namespace, would get a packet between these ends. For the
 * proxy's, also sets `crowded` unless that is NULL.
 */
static __always_inline enum owner owner_of_receiver(void *context, __u32 sandbox, bool tcp,
						    const struct osbpf_endpoint *from,
						    const struct osbpf_endpoint *to, bool *crowded)
{
	struct bpf_sock_tuple tuple = {};
	const struct osbpf_socket *stamp;
	enum owner owner = OWNER_STRANGER;
	struct bpf_sock *socket;
	__u32 size;

	if (address_is_ipv4(&to->address)) {
		size = sizeof(tuple.ipv4);
		tuple.ipv4.saddr = from->address.words[3];
		tuple.ipv4.daddr = to->address.words[3];
		tuple.ipv4.sport = bpf_htons(from->port);
		tuple.ipv4.dport = bpf_htons(to->port);
	} else {
		size = sizeof(tuple.ipv6);
		__builtin_memcpy(tuple.ipv6.saddr, &from->address, sizeof(from->address));
		__builtin_memcpy(tuple.ipv6.daddr, &to->address, sizeof(to->address));
		tuple.ipv6.sport = bpf_htons(from->port);
		tuple.ipv6.dport = bpf_htons(to->port);
	}
	if (tcp)
		socket = bpf_sk_lookup_tcp(context, &tuple, size, BPF_F_CURRENT_NETNS, 0);
	else
		socket = bpf_sk_lookup_udp(context, &tuple, size, BPF_F_CURRENT_NETNS, 0);
	if (!socket)
		return OWNER_NOBODY;

	stamp = bpf_sk_storage_get(&osbpf_sockets, socket, NULL, 0);
	if (stamp && stamp->use == OSBPF_SOCKET_LISTENER)
		owner = OWNER_PROXY;
	else if (stamp && stamp_is_inside(stamp, sandbox))
		owner = OWNER_SANDBOX;
	if (owner == OWNER_PROXY && crowded)
		*crowded = queue_is_half_full(socket, tcp);
	bpf_sk_release(socket);
	return owner;
}

static __always_inline void origin_fill(struct osbpf_origin *origin,
					const struct osbpf_socket *stamp)
{
	origin->time = bpf_ktime_get_boot_ns();
	origin->sandbox = stamp->sandbox;
	origin->flags = attachment_get()->flags;
	origin->pid = stamp->pid;
	origin->uid = stamp->uid;
	origin->dialled = stamp->dialled;
}

/* The flow starts blank. Its chain is marked incomplete if the process has none. */
__noinline int flow_fill(struct osbpf_flow *flow, const struct osbpf_socket *stamp)
{
	const struct osbpf_process *process;
	const struct osbpf_name *name;

	if (!flow || !stamp)
		return 0;
	origin_fill(&flow->origin, stamp);
	name = name_of(stamp->sandbox, &stamp->dialled.address);
	if (name)
		bpf_probe_read_kernel(flow->host, sizeof(flow->host), name->name);
	process = process_by_id(stamp->pid, stamp->start_ticks);
	if (!process || bpf_probe_read_kernel(&flow->chain, sizeof(flow->chain), &process->chain))
		flow->chain.incomplete = true;
	return 0;
}

enum net_operation {
	NET_CONNECT,
	NET_SEND,
	NET_ACCEPT,
	NET_RECEIVE,
	NET_BIND,
	NET_SOCKET,
};

struct net_report {
	enum net_operation operation;
	enum osbpf_verdict verdict;
	enum osbpf_reason reason;
	__u32 protocol;
	__u32 marks;
	struct osbpf_endpoint peer; /* of an inbound packet: its source, with our own port */
};

#define SET_OPERATION(event, text) __builtin_memcpy((event).operation, text, sizeof(text))

/* Logs on behalf of the socket's process. `grant` may be NULL. */
__noinline int net_report_send(const struct net_report *report, const struct osbpf_socket *stamp,
			       const struct osbpf_grant *grant)
{
	struct osbpf_event event = { .kind = OSBPF_EVENT_NETWORK };
	const struct osbpf_process *process;
	struct osbpf_sandbox *sandbox;
	const struct osbpf_name *name;

	if (!report || !stamp)
		return 0;
	sandbox = sandbox_by_id(stamp->sandbox);
	if (!sandbox)
		return 0;

	if (report->operation == NET_CONNECT)
		SET_OPERATION(event, "connect");
	else if (report->operation == NET_SEND)
		SET_OPERATION(event, "send");
	else if (report->operation == NET_ACCEPT)
		SET_OPERATION(event, "accept");
	else if (report->operation == NET_RECEIVE)
		SET_OPERATION(event, "receive");
	else if (report->operation == NET_BIND)
		SET_OPERATION(event, "bind");
	else
		SET_OPERATION(event, "socket");
	event.verdict = report->verdict;
	event.reason = report->reason;
	event.detail = report->protocol;
	event.marks = report->marks;
	event.peer = report->peer;
	event.pid = stamp->pid;
	event.uid = stamp->uid;
	event.target_length = OSBPF_HOST_SIZE;

	name = name_of(stamp->sandbox, &report->peer.address);
	process = process_by_id(stamp->pid, stamp->start_ticks);
	event_send(sandbox, &event, name ? name->name : NULL, OSBPF_HOST_SIZE,
		   grant ? grant->rule : NULL, process ? &process->chain : NULL);
	return 0;
}

/* Logs a refusal, and returns whether the attachment only audits, so that it goes ahead. */
static __always_inline bool net_refusal_waived(struct net_report *report,
					       const struct osbpf_socket *stamp)
{
	bool audit = (attachment_get()->flags & OSBPF_BINDING_AUDIT) &&
		     report->reason != OSBPF_REASON_QUARANTINE;

	report->verdict = audit ? OSBPF_AUDITED : OSBPF_DENIED;
	net_report_send(report, stamp, NULL);
	return audit;
}
