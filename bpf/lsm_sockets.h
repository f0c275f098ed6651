/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The sockets that the cgroup programs cannot judge: unix ones, other families, and those made
 * outside the sandbox, which keep the cgroup of their maker.
 */
#pragma once

#include "bpf/lsm_files.h"

#define FAMILY_UNIX 1
#define FAMILY_INET 2
#define FAMILY_INET6 10
#define FAMILY_NETLINK 16
#define NETLINK_ROUTE 0
#define ABSTRACT_NAMES_MAX 16384
#define ADMITTED_MAX 4096

PINNED_HASH(osbpf_abstract, struct osbpf_abstract_key, __u8, ABSTRACT_NAMES_MAX);

struct admitted_key {
	address_t address; /* a listener's struct unix_address, which its connections share */
	__u64 sandbox;
};

/*
 * Tells a connection that was judged from one that is older than the confinement. The value says
 * whether the listener is the sandbox's own.
 */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, struct admitted_key);
	__type(value, __u8);
	__uint(max_entries, ADMITTED_MAX);
} osbpf_admitted SEC(".maps");

/* The C library lists the host's addresses over routing netlink. */
static __always_inline bool family_is_allowed(int family, int protocol)
{
	return family == FAMILY_UNIX || family == FAMILY_INET || family == FAMILY_INET6 ||
	       (family == FAMILY_NETLINK && protocol == NETLINK_ROUTE);
}

HOOK(socket_create, osbpf_family)
{
	const int family = (int)context[0], protocol = (int)context[2], by_kernel = (int)context[3];

	if (by_kernel || family_is_allowed(family, protocol))
		return 0;
	return forbid_sandboxes(OP_SOCKET, family);
}

static __always_inline bool made_inside(const struct caller *caller, address_t sock)
{
	return caller_owns_cgroup(caller, READ(sock___lsm, sock, sk_cgrp_data.cgroup));
}

/* Whoever called listen() or socketpair(); for a connection, whoever is at the other end. */
static __always_inline address_t socket_peer_task(address_t sock)
{
	address_t pid = READ(sock___lsm, sock, sk_peer_pid);

	return pid ? pid_task(pid) : 0;
}

static __always_inline address_t unix_address(address_t sock)
{
	return READ(unix_sock___lsm, sock, addr);
}

static __always_inline struct admitted_key admitted_key(const struct caller *caller, address_t sock)
{
	return (struct admitted_key){ unix_address(sock), caller->sandbox };
}

/* Apart, because Linux 6.1 has no room on the stack for the key and a record at once. */
VERIFIED_ONCE int abstract_is_listed(__u32 generation, address_t name, __u64 length)
{
	struct osbpf_abstract_key key = { .generation = generation };

	if (length >= sizeof(key.name))
		return false;
	bpf_probe_read_kernel(key.name, length, (void *)name);
	/* A name that ends in a NUL is another name, though its key is the same. */
	return PEEK(__u8, name + length - 1) && bpf_map_lookup_elem(&osbpf_abstract, &key);
}

/* An unnamed socket comes here too, and is refused. */
VERIFIED_ONCE int abstract_is_refused(const struct caller *caller, address_t address)
{
	struct refusal refusal = { .operation = OP_UNIX_CONNECT, .detail = OSBPF_NO_FILE_RULE };
	const address_t name = address + OFFSET(unix_address___lsm, name[0].sun_path) + 1;
	__u64 length = address + OFFSET(unix_address___lsm, name) +
		       READ32(unix_address___lsm, address, len) - name;
	struct scratch *scratch;

	if (!caller)
		return true;
	barrier_var(length);
	if (length >= OSBPF_ABSTRACT_NAME_SIZE)
		return refusal_log(caller, &refusal);
	if (abstract_is_listed(caller->generation, name, length)) {
		if (!caller->marks)
			return false;
		refusal.reason = OSBPF_REASON_MARK;
		refusal.marks = caller->marks;
	}

	scratch = scratch_get();
	if (scratch) {
		char *text = scratch_text(scratch, length + 1);

		text[0] = '@';
		bpf_probe_read_kernel(text + 1, length, (void *)name);
		refusal.target_length = length + 1;
	}
	return refusal_log(caller, &refusal);
}

/* Holds another's socket against `unix_sockets`. Its path is of its owner's mount namespace. */
static __always_inline bool unix_is_refused(const struct caller *caller, address_t other)
{
	const address_t dentry = path_dentry(other + OFFSET(unix_sock___lsm, path));
	struct alias_search search;

	if (!dentry)
		return abstract_is_refused(caller, unix_address(other));
	search.caller = *caller;
	alias_search_run(&search, dentry, OSBPF_RIGHT_CONNECT);
	if (search.finding & OSBPF_RIGHT_CONNECT && !caller->marks)
		return false;
	/* Any mark closes every socket that is not the sandbox's own. */
	if (search.finding & OSBPF_RIGHT_CONNECT)
		search.finding |= FOUND_CLOSED;
	return refusal_log_file(caller, OP_UNIX_CONNECT, search.chosen, dentry,
				FINDING_WITHOUT_RULE((__u16)search.finding));
}

static __always_inline bool unix_is_own(const struct caller *caller, address_t sock)
{
	return made_inside(caller, sock) || caller_owns_task(caller, socket_peer_task(sock));
}

HOOK(unix_stream_connect, osbpf_unix)
{
	struct admitted_key key;
	struct caller caller;
	address_t listener;
	__u8 is_own;

	if (!caller_find(&caller))
		return 0;
	listener = ARGUMENT(context, 1);
	is_own = unix_is_own(&caller, listener);
	if (!is_own && unix_is_refused(&caller, listener))
		return -EACCES;
	key = admitted_key(&caller, listener);
	bpf_map_update_elem(&osbpf_admitted, &key, &is_own, BPF_ANY);
	return 0;
}

/* For datagrams: on connect(), and on every send. */
HOOK(unix_may_send, osbpf_unix_send)
{
	address_t own, other;
	struct caller caller;

	if (!caller_find(&caller))
		return 0;
	own = ARGUMENT(context, 0);
	other = READ(socket___lsm, ARGUMENT(context, 1), sk);
	/* A sequenced-packet socket was judged when it connected. */
	if (READ16(socket___lsm, own, type) != SOCKET_DATAGRAM || unix_is_own(&caller, other))
		return 0;
	if (other == READ(unix_sock___lsm, READ(socket___lsm, own, sk), peer) &&
	    is_stdio(&caller, path_dentry(file_path(READ(socket___lsm, own, file))), 0))
		return 0;
	return unix_is_refused(&caller, other) ? -EACCES : 0;
}

static __always_inline bool unix_link_is_refused(const struct caller *caller, address_t sock)
{
	const address_t other = READ(unix_sock___lsm, sock, peer);
	const address_t task = socket_peer_task(sock);
	const struct admitted_key key = admitted_key(caller, other);
	const __u8 *is_own;

	if (!other || READ16(sock___lsm, sock, sk_type) == SOCKET_DATAGRAM ||
	    caller_owns_task(caller, task))
		return false;
	is_own = bpf_map_lookup_elem(&osbpf_admitted, &key);
	if (is_own && (*is_own || !caller->marks))
		return false;
	if (key.address)
		return unix_is_refused(caller, other);
	/* Whoever made the other end was inside, and has gone. */
	if (!task && made_inside(caller, other))
		return false;
	/* An outsider connected to a listener here. */
	if (unix_address(sock) && !caller->marks)
		return false;
	return forbid(caller, OP_FOREIGN_SOCKET, FAMILY_UNIX, task);
}

static __always_inline int socket_family(address_t socket)
{
	return READ16(sock___lsm, READ(socket___lsm, socket, sk), __sk_common.skc_family);
}

/* Not even as stdio may a socket name a new peer in each send, unless the unix hooks see that. */
VERIFIED_ONCE int socket_is_spared(address_t file)
{
	const address_t socket = READ(file___lsm, file, private_data);

	return (READ16(socket___lsm, socket, type) == SOCKET_STREAM ||
		socket_family(socket) == FAMILY_UNIX) &&
	       is_spared(file, 0);
}

/* For a socket that may be older than the confinement, or was passed in. */
static __always_inline bool socket_is_refused(const struct caller *caller, address_t socket)
{
	const address_t sock = READ(socket___lsm, socket, sk);
	const int family = socket_family(socket);

	if (family == FAMILY_UNIX)
		return unix_link_is_refused(caller, sock);
	if (family_is_allowed(family, READ16(sock___lsm, sock, sk_protocol)) &&
	    (family == FAMILY_NETLINK || made_inside(caller, sock)))
		return false;
	return forbid(caller, OP_FOREIGN_SOCKET, family, 0);
}

/* Not even stdio may be pointed at a new peer. */
HOOK(socket_connect, osbpf_foreign)
{
	const int family = socket_family(ARGUMENT(context, 0));
	struct caller caller;

	if (family == FAMILY_UNIX || family == FAMILY_NETLINK || !caller_find(&caller) ||
	    made_inside(&caller, READ(socket___lsm, ARGUMENT(context, 0), sk)))
		return 0;
	return forbid(&caller, OP_FOREIGN_SOCKET, family, 0) ? -EACCES : 0;
}
