// SPDX-License-Identifier: GPL-2.0-only
/* The programs on each sandboxed cgroup: they refuse, redirect or pass every socket operation. */
#include "bpf/net_grants.h"
#include "bpf/net_packets.h"

#define SOCK_STREAM 1
#define SOCK_DGRAM 2

char LICENSE[] SEC("license") = "GPL";

/* One connect() or sendto(), in the same form for both families. */
struct dial {
	struct net_report report; /* `peer` is what the program asked for */
	struct osbpf_endpoint actual;
	struct osbpf_grant_key grant;
	__u32 marks, closed_by;
	__u32 takes_ipv6; /* the hook can name an IPv6 address */
	__u32 named;	  /* the address is synthetic */
};

static __always_inline int refuse(const int error)
{
	bpf_set_retval(-error);
	return REFUSE;
}

static __always_inline void stamp_set_process(struct osbpf_socket *stamp)
{
	const struct task_struct *task = task_current();

	stamp->pid = task_process_id(task);
	stamp->start_ticks = task_start_ticks(task);
	stamp->uid = (__u32)bpf_get_current_uid_gid();
}

static __always_inline void stamp_reset(struct osbpf_socket *stamp, __u64 netns)
{
	const struct osbpf_attachment *attachment = attachment_get();

	*stamp = (struct osbpf_socket){
		.netns = netns,
		.detachable = attachment->detachable,
		.sandbox = attachment->sandbox,
		.serial = attachment->serial,
	};
	stamp_set_process(stamp);
}

/*
 * A caller outside every sandbox, such as the supervisor that connects for a workload, acts as the
 * socket's maker. Returns false for one in another sandbox, which was passed the socket.
 */
__noinline int stamp_set_caller(struct osbpf_socket *stamp)
{
	const struct osbpf_binding *binding = binding_of_current();

	if (!stamp || (binding && binding->sandbox != stamp->sandbox))
		return false;
	if (binding)
		stamp_set_process(stamp);
	return true;
}

SEC("cgroup/sock_create")
int osbpf_sock_create(struct bpf_sock *socket)
{
	struct osbpf_socket *stamp =
		bpf_sk_storage_get(&osbpf_sockets, socket, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	struct net_report report = {
		.operation = NET_SOCKET,
		.reason = OSBPF_REASON_NEVER,
		.protocol = socket->protocol,
	};
	__u32 type = socket->type;

	if (!stamp)
		return refuse(ENOMEM);
	stamp_reset(stamp, bpf_get_netns_cookie(socket));
	if ((type == SOCK_STREAM && report.protocol == IPPROTO_TCP) ||
	    (type == SOCK_DGRAM && report.protocol == IPPROTO_UDP))
		return ALLOW;
	return net_refusal_waived(&report, stamp) ? ALLOW : refuse(EACCES);
}

SEC("cgroup/sock_release")
int osbpf_sock_release(struct bpf_sock *socket)
{
	struct osbpf_socket *stamp = bpf_sk_storage_get(&osbpf_sockets, socket, NULL, 0);
	const struct osbpf_sandbox *sandbox = sandbox_by_id(attachment_get()->sandbox);
	const struct osbpf_direct *direct;
	__u64 cookie;

	if (stamp && sandbox)
		stamp->marks = sandbox_marks(sandbox);
	if (!stamp || stamp->use != OSBPF_SOCKET_DIRECT)
		return ALLOW;
	cookie = bpf_get_socket_cookie(socket);
	direct = bpf_map_lookup_elem(&osbpf_direct, &cookie);
	/* What the socket still has queued stays under the row's terms. */
	if (direct)
		stamp->closed_by = direct->closed_by;
	if (direct && direct->revoked)
		stamp->serial = 0;
	bpf_map_delete_elem(&osbpf_direct, &cookie);
	return ALLOW;
}

/*
 * These two set the search's hosts, and return whether `actual` is where a direct connection would
 * go. A row that is replaced can be reused at once, so all of it is read before the search.
 */
static __always_inline bool dial_classify_name(struct dial *dial, struct grant_search *search)
{
	struct osbpf_class_key key = { search->cursor.generation, dial->actual.address.words[3] };
	const struct osbpf_class *class = bpf_map_lookup_elem(&osbpf_classes, &key);

	if (!class)
		return false;
	search->hosts = class->hosts;
	if (!class->has_target || (!dial->takes_ipv6 && !address_is_ipv4(&class->target)))
		return false;
	dial->actual.address = class->target;
	return true;
}

static __always_inline bool dial_classify_address(struct dial *dial, struct grant_search *search)
{
	struct osbpf_prefix_key key = {
		.prefix_length = OSBPF_PREFIX_BITS,
		.generation = search->cursor.generation,
		.address = dial->actual.address,
	};
	const struct osbpf_hosts *hosts = bpf_map_lookup_elem(&osbpf_prefixes, &key);

	if (hosts)
		search->hosts = *hosts;
	return true;
}

/* Returns the route that the policy gives, and for a direct one sets where it leads. */
__noinline int dial_judge(struct dial *dial, const struct osbpf_socket *stamp, __u32 generation)
{
	struct grant_search search = { .cursor.generation = generation };
	const struct osbpf_process *process;
	bool has_target;

	if (!dial || !stamp)
		return OSBPF_ROUTE_NONE;
	process = process_by_id(stamp->pid, stamp->start_ticks);
	if (!process || process->chain.incomplete) {
		dial->report.reason = OSBPF_REASON_NO_IDENTITY;
		return OSBPF_ROUTE_NONE;
	}

	search.port = dial->actual.port;
	search.marks = dial->marks;
	has_target = dial->named ? dial_classify_name(dial, &search)
				 : dial_classify_address(dial, &search);
	grants_search(&search, &process->chain);

	if (!search.route && !dial->named && !address_is_loopback(&dial->actual.address)) {
		search.hosts.count = 1;
		search.hosts.ids[0] = OSBPF_HOST_BY_NAME;
		grants_search(&search, &process->chain);
	}
	if (!search.route && search.closing) {
		dial->report.reason = OSBPF_REASON_MARK;
		dial->report.marks = search.closing;
	}
	dial->grant = search.found;
	dial->closed_by = search.closed_by;
	return search.route == OSBPF_ROUTE_DIRECT && !has_target ? OSBPF_ROUTE_PROXY
								 : (int)search.route;
}

/*
 * A reload publishes and then looks through osbpf_direct; this writes there and then looks at the
 * generation. So one of the two sees the other. On false the proxy must carry the connection.
 */
__noinline int direct_record(const struct dial *dial, const struct osbpf_socket *stamp,
			     __u64 cookie)
{
	struct osbpf_sandbox *sandbox;
	struct osbpf_direct *direct;

	if (!dial || !stamp || bpf_map_update_elem(&osbpf_direct, &cookie, &net_blank, BPF_ANY))
		return false;
	direct = bpf_map_lookup_elem(&osbpf_direct, &cookie);
	sandbox = sandbox_by_id(stamp->sandbox);
	if (direct && sandbox) {
		direct->serial = stamp->serial;
		direct->closed_by = dial->closed_by;
		direct->target = dial->actual.address;
		flow_fill(&direct->flow, stamp);
		/* Atomic, for the barriers. */
		__sync_lock_test_and_set(&direct->complete, true);
		if (sandbox_generation(sandbox) == dial->grant.generation)
			return true;
	}
	bpf_map_delete_elem(&osbpf_direct, &cookie);
	return false;
}

static __always_inline enum owner owner_of_port(struct bpf_sock_addr *context,
						const struct dial *dial, __u32 sandbox)
{
	struct osbpf_endpoint from = { .address = dial->actual.address };

	return owner_of_receiver(context, sandbox, dial->report.protocol == IPPROTO_TCP, &from,
				 &dial->actual, NULL);
}

/* Fails while no controller holds the listener: whoever has its port then is a stranger. */
static __always_inline bool dial_redirect(struct bpf_sock_addr *context, struct dial *dial,
					  struct osbpf_socket *stamp)
{
	struct osbpf_listener_key key = {
		.netns = stamp->netns,
		.protocol = dial->report.protocol,
		.ipv6 = !address_is_ipv4(&dial->report.peer.address),
	};
	const __u32 *port = bpf_map_lookup_elem(&osbpf_listeners, &key);

	dial->report.reason = OSBPF_REASON_NO_PROXY;
	if (!port)
		return false;
	dial->actual = (struct osbpf_endpoint){ address_loopback(key.ipv6), *port };
	if (owner_of_port(context, dial, stamp->sandbox) != OWNER_PROXY)
		return false;
	stamp->use = OSBPF_SOCKET_PROXIED;
	stamp->rewritten_port = dial->actual.port;
	stamp->dialled = dial->report.peer;
	return true;
}

static __always_inline bool dial_direct(struct bpf_sock_addr *context, struct dial *dial,
					struct osbpf_socket *stamp)
{
	struct osbpf_grant_key grant = dial->grant; /* 6.1 takes a key only from the stack */

	stamp->dialled = dial->report.peer;
	if (!direct_record(dial, stamp, bpf_get_socket_cookie(context)))
		return false;
	stamp->use = OSBPF_SOCKET_DIRECT;
	stamp->closed_by = dial->closed_by;
	stamp->rewritten_port = dial->named ? dial->actual.port : 0;
	dial->report.verdict = OSBPF_ALLOWED;
	dial->report.reason = OSBPF_REASON_RULE;
	net_report_send(&dial->report, stamp, bpf_map_lookup_elem(&osbpf_grants, &grant));
	return true;
}

/* Forgets the socket's last connection. */
static __always_inline void stamp_disconnect(struct bpf_sock_addr *context,
					     struct osbpf_socket *stamp)
{
	if (stamp->use == OSBPF_SOCKET_DIRECT) {
		__u64 cookie = bpf_get_socket_cookie(context);

		bpf_map_delete_elem(&osbpf_direct, &cookie);
	}
	stamp->use = OSBPF_SOCKET_LOCAL;
	stamp->rewritten_port = 0;
}

/*
 * With IP_FREEBIND anyone can send IPv6 from any address, and so have an allowed peer answer
 * someone else. A program here cannot tell which addresses are the host's.
 */
static __always_inline bool source_may_be_forged(const struct bpf_sock *socket)
{
	const volatile __be32 *words = socket->src_ip6;
	struct osbpf_address source = { { words[0], words[1], words[2], words[3] } };

	return !address_is_any(&source) && !address_is_ipv4(&source) &&
	       !address_is_loopback(&source);
}

/* Returns 0 with `actual` set to where the socket goes, or an errno. */
__noinline int dial_decide(struct bpf_sock_addr *context, struct dial *dial)
{
	struct osbpf_socket *stamp =
		bpf_sk_storage_get(&osbpf_sockets, context->sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	const struct osbpf_attachment *attachment = attachment_get();
	struct osbpf_sandbox *sandbox = sandbox_by_id(attachment->sandbox);
	enum osbpf_route route = OSBPF_ROUTE_NONE;
	enum owner owner = OWNER_STRANGER;
	bool tcp;

	if (!dial || !stamp || !sandbox)
		return EACCES;
	if (dial->report.operation == NET_CONNECT)
		stamp_disconnect(context, stamp);
	if (stamp->serial != attachment->serial)
		stamp_reset(stamp, bpf_get_netns_cookie(context));
	tcp = dial->report.protocol == IPPROTO_TCP;
	dial->actual = dial->report.peer;
	if (address_is_any(&dial->actual.address))
		dial->actual.address = address_loopback(!address_is_ipv4(&dial->actual.address));

	if (sandbox->quarantined) {
		dial->report.reason = OSBPF_REASON_QUARANTINE;
	} else if (!stamp_set_caller(stamp) || (!tcp && dial->report.protocol != IPPROTO_UDP) ||
		   (dial->takes_ipv6 && source_may_be_forged(context->sk))) {
		dial->report.reason = OSBPF_REASON_NEVER;
	} else if (dial->actual.port == OSBPF_DNS_PORT) {
		route = OSBPF_ROUTE_PROXY;
	} else {
		if (address_is_loopback(&dial->actual.address))
			owner = owner_of_port(context, dial, stamp->sandbox);
		/* A datagram socket may connect before its peer binds; its packets are judged. */
		if (owner == OWNER_SANDBOX ||
		    (owner == OWNER_NOBODY && !tcp && dial->report.operation == NET_CONNECT))
			return 0;
		dial->marks = sandbox_marks(sandbox);
		dial->named = !!name_of(stamp->sandbox, &dial->actual.address);
		if (tcp)
			route = dial_judge(dial, stamp, sandbox_generation(sandbox));
	}

	if (route == OSBPF_ROUTE_NONE) {
		/* A closed port of the sandbox's own loopback, as far as anyone can tell. */
		if (owner == OWNER_NOBODY)
			return attachment->flags & OSBPF_BINDING_AUDIT ? 0 : ECONNREFUSED;
		if (!net_refusal_waived(&dial->report, stamp))
			return EACCES;
		/* Only the proxy knows where a synthetic address really is. */
		if (!dial->named || !tcp)
			return 0;
	} else if (tcp && dial->actual.port != OSBPF_DNS_PORT) {
		__sync_fetch_and_add(&sandbox->counters.connections_allowed, 1);
	}

	if (route == OSBPF_ROUTE_DIRECT && dial_direct(context, dial, stamp))
		return 0;
	if (dial_redirect(context, dial, stamp))
		return 0;
	dial->actual = dial->report.peer;
	return net_refusal_waived(&dial->report, stamp) ? 0 : EACCES;
}

static __always_inline struct osbpf_endpoint endpoint_read(const struct bpf_sock_addr *context,
							   const bool ipv6)
{
	struct osbpf_endpoint endpoint = { .port = bpf_ntohs(context->user_port) };

	if (ipv6)
		endpoint.address =
			(struct osbpf_address){ { context->user_ip6[0], context->user_ip6[1],
						  context->user_ip6[2], context->user_ip6[3] } };
	else
		endpoint.address = address_from_ipv4(context->user_ip4);
	return endpoint;
}

static __always_inline void endpoint_write(volatile struct bpf_sock_addr *context,
					   const struct osbpf_endpoint *endpoint, const bool ipv6)
{
	context->user_port = bpf_htons(endpoint->port);
	if (ipv6) {
		context->user_ip6[0] = endpoint->address.words[0];
		context->user_ip6[1] = endpoint->address.words[1];
		context->user_ip6[2] = endpoint->address.words[2];
		context->user_ip6[3] = endpoint->address.words[3];
	} else {
		context->user_ip4 = endpoint->address.words[3];
	}
}

static __always_inline int dial_hook(struct bpf_sock_addr *context,
				     const enum net_operation operation, const bool ipv6)
{
	struct dial dial = {
		.report = { .operation = operation,
			    .protocol = context->protocol,
			    .peer = endpoint_read(context, ipv6) },
		.takes_ipv6 = ipv6,
	};
	int error;

	/* A connected socket that sends with options has no address; its packets are judged. */
	if (operation == NET_SEND && !dial.report.peer.port)
		return ALLOW;
	error = dial_decide(context, &dial);
	if (error == ECONNREFUSED)
		return refuse(ECONNREFUSED);
	if (error)
		return refuse(EACCES);
	endpoint_write(context, &dial.actual, ipv6);
	return ALLOW;
}

SEC("cgroup/connect4")
int osbpf_connect4(struct bpf_sock_addr *context)
{
	return dial_hook(context, NET_CONNECT, false);
}

SEC("cgroup/connect6")
int osbpf_connect6(struct bpf_sock_addr *context)
{
	return dial_hook(context, NET_CONNECT, true);
}

SEC("cgroup/sendmsg4")
int osbpf_sendmsg4(struct bpf_sock_addr *context)
{
	return dial_hook(context, NET_SEND, false);
}

SEC("cgroup/sendmsg6")
int osbpf_sendmsg6(struct bpf_sock_addr *context)
{
	return dial_hook(context, NET_SEND, true);
}

/*
 * SO_REUSEADDR and SO_REUSEPORT let a socket share an outsider's port. It would take traffic away
 * from the outsider, and could stand in for it in a look-up and be gone when the packet arrives.
 */
static __always_inline int bind_hook(struct bpf_sock_addr *context, const bool ipv6)
{
	const struct osbpf_socket *stamp = bpf_sk_storage_get(&osbpf_sockets, context->sk, NULL, 0);
	struct net_report report = {
		.operation = NET_BIND,
		.reason = OSBPF_REASON_NEVER,
		.protocol = context->protocol,
		.peer = endpoint_read(context, ipv6),
	};
	struct osbpf_endpoint to = report.peer, from = {};
	enum owner owner;

	if (!to.port)
		return ALLOW;
	if (address_is_any(&to.address))
		to.address = address_loopback(!address_is_ipv4(&to.address));
	from.address = to.address;
	owner = owner_of_receiver(context, attachment_get()->sandbox,
				  report.protocol == IPPROTO_TCP, &from, &to, NULL);
	if (owner == OWNER_NOBODY || owner == OWNER_SANDBOX || net_refusal_waived(&report, stamp))
		return ALLOW;
	return refuse(EADDRINUSE);
}

SEC("cgroup/bind4")
int osbpf_bind4(struct bpf_sock_addr *context)
{
	return bind_hook(context, false);
}

SEC("cgroup/bind6")
int osbpf_bind6(struct bpf_sock_addr *context)
{
	return bind_hook(context, true);
}

/* Shows the program the peer that it asked for. */
static __always_inline int restore_hook(struct bpf_sock_addr *context, const bool ipv6)
{
	const struct osbpf_socket *stamp = bpf_sk_storage_get(&osbpf_sockets, context->sk, NULL, 0);

	if (stamp && stamp->rewritten_port &&
	    stamp->rewritten_port == bpf_ntohs(context->user_port))
		endpoint_write(context, &stamp->dialled, ipv6);
	return ALLOW;
}

SEC("cgroup/recvmsg4")
int osbpf_recvmsg4(struct bpf_sock_addr *context)
{
	return restore_hook(context, false);
}

SEC("cgroup/recvmsg6")
int osbpf_recvmsg6(struct bpf_sock_addr *context)
{
	return restore_hook(context, true);
}

SEC("cgroup/getpeername4")
int osbpf_getpeername4(struct bpf_sock_addr *context)
{
	return restore_hook(context, false);
}

SEC("cgroup/getpeername6")
int osbpf_getpeername6(struct bpf_sock_addr *context)
{
	return restore_hook(context, true);
}

/* Holds while the SYN is all that has been acknowledged. */
static __always_inline struct osbpf_flow_key flow_key(const struct bpf_sock_ops *context,
						      const struct osbpf_socket *stamp)
{
	return (struct osbpf_flow_key){ stamp->netns, context->snd_una - 1, context->local_port };
}

/*
 * The record is made before the handshake's last packet leaves, so it is there when the proxy
 * accepts. A client can hold that packet back and abort; then the record is taken away, or such
 * leftovers could fill the map that all sandboxes share.
 */
SEC("sockops")
int osbpf_record_flow(struct bpf_sock_ops *context)
{
	bool opened = context->op == BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB;
	bool abandoned = context->op == BPF_SOCK_OPS_STATE_CB &&
			 context->args[1] == BPF_TCP_CLOSE && context->bytes_acked <= 1;
	bool accepted = context->op == BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB;
	struct bpf_sock *socket = context->sk;
	struct osbpf_socket *stamp;
	struct osbpf_flow_key key;
	struct osbpf_flow *flow;

	if (!(opened || abandoned || accepted) || !socket)
		return ALLOW;
	stamp = bpf_sk_storage_get(&osbpf_sockets, socket, NULL, 0);
	/* It has a copy of its listener's stamp, and the listener may once have dialled out. */
	if (stamp && accepted) {
		stamp->use = OSBPF_SOCKET_LOCAL;
		stamp->rewritten_port = 0;
	}
	if (!stamp || stamp->use != OSBPF_SOCKET_PROXIED)
		return ALLOW;

	key = flow_key(context, stamp);
	if (abandoned) {
		bpf_map_delete_elem(&osbpf_flows, &key);
		return ALLOW;
	}
	bpf_sock_ops_cb_flags_set(context,
				  (int)context->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_STATE_CB_FLAG);
	bpf_map_update_elem(&osbpf_flows, &key, &net_blank.flow, BPF_ANY);
	flow = bpf_map_lookup_elem(&osbpf_flows, &key);
	if (flow)
		flow_fill(flow, stamp);
	return ALLOW;
}

SEC("cgroup_skb/egress")
int osbpf_egress(struct __sk_buff *skb)
{
	return packet_is_allowed(skb, true) ? ALLOW : REFUSE;
}

SEC("cgroup_skb/ingress")
int osbpf_ingress(struct __sk_buff *skb)
{
	return packet_is_allowed(skb, false) ? ALLOW : REFUSE;
}
