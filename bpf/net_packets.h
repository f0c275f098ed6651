/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Judges packets. A look-up at connect time can race with rebinding, a socket can listen with no
 * hook, and one may be older than the confinement; so packets are what finally decides who talks
 * to whom on loopback.
 */
#pragma once

#include "bpf/net_maps.h"

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>
#include <linux/udp.h>

#define LOOPBACK_IFINDEX 1
/* What one sandbox may send the proxy's listeners in a second once a queue is half full. */
#define PROXY_CALLS_SHARE 32
#define PROXY_CALL_SIZE 512 /* a larger datagram counts as several */

struct packet {
	struct osbpf_endpoint from, to;
	__u32 protocol;
	__u32 transport; /* offset of that header */
	bool syn, rst;
	enum osbpf_reason refusal;
};

/* Refuses options and extension headers: a source route would take the packet anywhere. */
static __always_inline bool packet_read_network(struct __sk_buff *skb, struct packet *packet)
{
	union {
		struct iphdr v4;
		struct ipv6hdr v6;
	} ip;

	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		if (bpf_skb_load_bytes(skb, 0, &ip.v4, sizeof(ip.v4)) ||
		    ip.v4.ihl != sizeof(ip.v4) / sizeof(__u32))
			return false;
		packet->from.address = address_from_ipv4(ip.v4.saddr);
		packet->to.address = address_from_ipv4(ip.v4.daddr);
		packet->protocol = ip.v4.protocol;
		packet->transport = sizeof(ip.v4);
	} else {
		if (bpf_skb_load_bytes(skb, 0, &ip.v6, sizeof(ip.v6)))
			return false;
		__builtin_memcpy(&packet->from.address, &ip.v6.saddr, sizeof(ip.v6.saddr));
		__builtin_memcpy(&packet->to.address, &ip.v6.daddr, sizeof(ip.v6.daddr));
		packet->protocol = ip.v6.nexthdr;
		packet->transport = sizeof(ip.v6);
	}
	return packet->protocol == IPPROTO_TCP || packet->protocol == IPPROTO_UDP;
}

/* Both protocols start with the two ports. */
static __always_inline bool packet_read_transport(struct __sk_buff *skb, struct packet *packet)
{
	__u32 size =
		packet->protocol == IPPROTO_TCP ? sizeof(struct tcphdr) : sizeof(struct udphdr);
	struct tcphdr header = {};

	if (bpf_skb_load_bytes(skb, packet->transport, &header, size))
		return false;
	packet->from.port = bpf_ntohs(header.source);
	packet->to.port = bpf_ntohs(header.dest);
	packet->syn = header.syn;
	packet->rst = header.rst;
	return true;
}

/*
 * What a sandbox's processes had queued may still leave once it is removed, under the quarantine
 * and marks that it ended with. NULL when its row has gone to another.
 */
static __always_inline const struct osbpf_sandbox *sandbox_or_remains(__u32 id)
{
	__u32 row = id % OSBPF_SANDBOXES_MAX;
	const struct osbpf_sandbox *sandbox = bpf_map_lookup_elem(&osbpf_sandboxes, &row);

	return sandbox && (sandbox->id == id || sandbox->former_id == id) ? sandbox : NULL;
}

static __always_inline __u32 marks_of(const struct osbpf_socket *stamp,
				      const struct osbpf_sandbox *sandbox)
{
	return sandbox_marks(sandbox) | stamp->marks;
}

/*
 * Logs it, and puts the socket out of use for good: what it has queued must not be sent again once
 * the route is open. Returns whether it is cut.
 */
static __always_inline bool socket_cut(struct osbpf_socket *stamp, struct net_report *report)
{
	stamp->serial = 0;
	report->protocol = IPPROTO_TCP;
	return !net_refusal_waived(report, stamp);
}

static __always_inline bool direct_is_cut(struct __sk_buff *skb, struct osbpf_socket *stamp,
					  const struct osbpf_sandbox *sandbox)
{
	__u64 cookie = bpf_get_socket_cookie(skb);
	const struct osbpf_direct *direct = bpf_map_lookup_elem(&osbpf_direct, &cookie);
	__u32 closing = marks_of(stamp, sandbox) & (direct ? direct->closed_by : stamp->closed_by);

	if (closing)
		return socket_cut(stamp, &(struct net_report){ .operation = NET_SEND,
							       .reason = OSBPF_REASON_MARK,
							       .marks = closing,
							       .peer = stamp->dialled });
	return direct && direct->revoked;
}

static __always_inline bool port_is_open(const struct osbpf_socket *stamp, __u32 port)
{
	const struct osbpf_sandbox *sandbox = sandbox_by_id(stamp->sandbox);
	struct osbpf_grant_key key = { .host = OSBPF_HOST_LISTEN, .port = port };

	if (!sandbox || sandbox_marks(sandbox))
		return false;
	key.generation = sandbox_generation(sandbox);
	return bpf_map_lookup_elem(&osbpf_grants, &key);
}

/* Whether a connection that was not dialled out needs local_is_cut() for this packet. */
static __always_inline bool local_is_in_doubt(const struct osbpf_socket *stamp,
					      const struct osbpf_sandbox *sandbox,
					      const bool outbound)
{
	__u32 generation = sandbox_generation(sandbox);

	if (stamp->use != OSBPF_SOCKET_LOCAL && stamp->use != OSBPF_SOCKET_SPARED)
		return false;
	if (marks_of(stamp, sandbox))
		return outbound;
	return stamp->use == OSBPF_SOCKET_LOCAL && generation && generation != stamp->generation &&
	       !(attachment_get()->flags & OSBPF_BINDING_AUDIT);
}

/*
 * A connection with an outsider ends at any mark, and when its port is no longer in `listen`. The
 * controller resets it too, but cannot find a socket that is in no process's descriptor table.
 */
static __always_inline bool local_is_cut(struct __sk_buff *skb, const struct osbpf_endpoint *own,
					 const struct osbpf_endpoint *peer,
					 struct osbpf_socket *stamp,
					 const struct osbpf_sandbox *sandbox)
{
	struct net_report report = { .operation = NET_ACCEPT,
				     .peer = { peer->address, own->port } };
	__u32 generation = sandbox_generation(sandbox);
	enum owner owner = OWNER_STRANGER;

	if (skb->ifindex == LOOPBACK_IFINDEX)
		owner = owner_of_receiver(skb, stamp->sandbox, true, own, peer, NULL);
	if (owner == OWNER_NOBODY)
		return false;
	if (owner == OWNER_SANDBOX || (!stamp->marks && port_is_open(stamp, own->port))) {
		stamp->generation = generation;
		return false;
	}
	if (marks_of(stamp, sandbox))
		report = (struct net_report){ .operation = NET_SEND,
					      .reason = OSBPF_REASON_MARK,
					      .peer = *peer };
	return socket_cut(stamp, &report);
}

static __always_inline void query_record(struct __sk_buff *skb, const struct packet *packet,
					 const struct osbpf_socket *stamp)
{
	struct osbpf_flow_key key = { .netns = stamp->netns, .client_port = packet->from.port };
	struct osbpf_origin origin = {};
	__be16 id;

	if (bpf_skb_load_bytes(skb, packet->transport + sizeof(struct udphdr), &id, sizeof(id)))
		return;
	key.sequence = bpf_ntohs(id);
	origin_fill(&origin, stamp);
	bpf_map_update_elem(&osbpf_queries, &key, &origin, BPF_ANY);
}

/* The listeners are shared, and a flood from one sandbox must leave room for the others. */
static __always_inline bool call_is_within_share(const struct __sk_buff *skb, struct packet *packet,
						 const struct osbpf_socket *stamp)
{
	struct osbpf_sandbox *sandbox = sandbox_by_id(stamp->sandbox);
	__u32 second = bpf_ktime_get_boot_ns() / NANOSECONDS_PER_SECOND;

	packet->refusal = OSBPF_REASON_LIMIT;
	if (!sandbox)
		return false;
	if (sandbox->calls_second != second) {
		sandbox->calls_second = second;
		sandbox->calls = 0;
	}
	sandbox->calls += 1 + skb->len / PROXY_CALL_SIZE;
	return sandbox->calls <= PROXY_CALLS_SHARE;
}

/* For a datagram, or a packet of a TCP socket that is listening or connecting. */
static __always_inline bool peer_is_allowed(struct __sk_buff *skb, struct packet *packet,
					    const struct osbpf_socket *stamp, __u32 state,
					    const bool outbound)
{
	bool tcp = packet->protocol == IPPROTO_TCP, crowded = false;
	enum owner owner;

	if (tcp && (state == BPF_TCP_LISTEN ? outbound : stamp->use == OSBPF_SOCKET_DIRECT))
		return true;
	if (skb->ifindex != LOOPBACK_IFINDEX)
		return false;
	/* The answer to a forged source would leave the host. Only IPv6 lets a user forge one. */
	if (outbound && !address_is_ipv4(&packet->to.address) &&
	    address_is_loopback(&packet->to.address) && !address_is_loopback(&packet->from.address))
		return false;
	if (tcp && state == BPF_TCP_LISTEN && port_is_open(stamp, packet->to.port))
		return true;

	owner = owner_of_receiver(skb, stamp->sandbox, tcp, outbound ? &packet->from : &packet->to,
				  outbound ? &packet->to : &packet->from,
				  outbound ? &crowded : NULL);
	/* An earlier connection in TIME_WAIT hides the listener that a new SYN will reach. */
	if (tcp && outbound && owner == OWNER_NOBODY)
		owner = owner_of_receiver(skb, stamp->sandbox, true,
					  &(struct osbpf_endpoint){ packet->from.address, 0 },
					  &packet->to, &crowded);
	if (crowded && !call_is_within_share(skb, packet, stamp))
		return false;
	if (tcp && state != BPF_TCP_LISTEN && stamp->use == OSBPF_SOCKET_PROXIED)
		return owner == OWNER_PROXY;
	if (!tcp && owner == OWNER_PROXY && stamp->rewritten_port) {
		if (outbound)
			query_record(skb, packet, stamp);
		return true;
	}
	return owner == OWNER_SANDBOX;
}

static __always_inline bool packet_refusal_waived(const struct packet *packet,
						  const struct osbpf_socket *stamp,
						  const bool outbound)
{
	bool tcp = packet->protocol == IPPROTO_TCP;
	struct net_report report = { .reason = packet->refusal,
				     .protocol = packet->protocol,
				     .peer = packet->refusal == OSBPF_REASON_LIMIT ? stamp->dialled
										   : packet->to };

	/* An audited connection or datagram has been logged already, when it was dialled. */
	if (attachment_get()->flags & OSBPF_BINDING_AUDIT && (outbound || !packet->syn))
		return true;
	if (outbound) {
		report.operation = tcp ? NET_CONNECT : NET_SEND;
	} else {
		report.operation = tcp ? NET_ACCEPT : NET_RECEIVE;
		report.peer.address = packet->from.address;
	}
	return net_refusal_waived(&report, stamp);
}

static __always_inline bool packet_is_allowed(struct __sk_buff *skb, const bool outbound)
{
	const struct osbpf_attachment *attachment = attachment_get();
	bool audit = attachment->flags & OSBPF_BINDING_AUDIT;
	const struct osbpf_sandbox *sandbox = sandbox_or_remains(attachment->sandbox);
	struct bpf_sock *socket = skb->sk;
	struct osbpf_socket *stamp;
	struct packet packet = {};
	bool live, settled;
	__u32 state;

	if (!socket)
		return false;
	state = socket->state;
	stamp = bpf_sk_storage_get(&osbpf_sockets, socket, NULL, 0);
	if (stamp && stamp->serial != attachment->serial)
		stamp = NULL;
	if (!sandbox || sandbox->quarantined)
		live = false;
	else if (stamp)
		live = stamp->use != OSBPF_SOCKET_DIRECT || !direct_is_cut(skb, stamp, sandbox);
	else
		live = audit;
	if (!packet_read_network(skb, &packet))
		return live && audit;

	settled = packet.protocol == IPPROTO_TCP && state != BPF_TCP_LISTEN &&
		  state != BPF_TCP_SYN_SENT;
	if (live && (!stamp || (settled && !local_is_in_doubt(stamp, sandbox, outbound))))
		return true;
	if (!packet_read_transport(skb, &packet))
		return false;
	/* A reset carries no data, and tells the other end of a connection that is cut. */
	if (packet.rst)
		return true;
	if (!live || !stamp)
		return false;
	/* Until its SYN is answered a socket takes in nothing else, but may owe a reset for it. */
	if (!outbound && packet.protocol == IPPROTO_TCP && state == BPF_TCP_SYN_SENT && !packet.syn)
		return true;
	if (settled)
		return !local_is_cut(skb, outbound ? &packet.from : &packet.to,
				     outbound ? &packet.to : &packet.from, stamp, sandbox);
	if (peer_is_allowed(skb, &packet, stamp, state, outbound))
		return true;
	if (audit && !outbound && state != BPF_TCP_LISTEN)
		return true;
	return packet_refusal_waived(&packet, stamp, outbound);
}
