/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* The rest of the ABI: the rows that only the network programs and the loader touch. */
#pragma once

#include "bpf/abi.h"
#include "bpf/abi_automaton.h"

#define OSBPF_DNS_PORT 53
/* 198.18.0.0/15 */
#define OSBPF_SYNTHETIC_FIRST 0xc6120000U
#define OSBPF_SYNTHETIC_COUNT (1U << 17)

#define OSBPF_HOST_IDS_MAX 8
#define OSBPF_BINARY_IDS_MAX 32
/* These two make a row fill, and not exceed, one of the kernel's allocation sizes. */
#define OSBPF_PAGE_CELLS 112
#define OSBPF_PATTERN_SIZE 52

enum osbpf_table {
	OSBPF_TABLE_BINARIES,
	OSBPF_TABLE_EXEC,
};

struct osbpf_page_key {
	__u32 generation;
	enum osbpf_table table;
	__u32 page;
};

/* Part of an automaton. */
struct osbpf_page {
	struct automaton_cell cells[OSBPF_PAGE_CELLS];
};

struct osbpf_binaries_key {
	__u32 generation;
	__u32 accept;
};

/* The binary patterns that match where the automaton accepts; the exact ones come first. */
struct osbpf_binaries {
	__u32 count;
	__u32 exact_count;
	__u32 ids[OSBPF_BINARY_IDS_MAX];
};

/* The host patterns that match a name or an address. */
struct osbpf_hosts {
	__u32 count;
	__u32 ids[OSBPF_HOST_IDS_MAX];
};

#define OSBPF_GENERATION_BITS 32
#define OSBPF_PREFIX_BITS (OSBPF_GENERATION_BITS + 128)

/* The prefix length counts the generation's bits too. */
struct osbpf_prefix_key {
	__u32 prefix_length;
	__u32 generation;
	struct osbpf_address address;
};

struct osbpf_name_key {
	__u32 sandbox;
	__be32 address;
};

#define OSBPF_NAME_TARGETS_MAX 4

/* What a synthetic address stands for, whatever the policy. */
struct osbpf_name {
	char name[OSBPF_HOST_SIZE];
	__u32 target_count;
	struct osbpf_address targets[OSBPF_NAME_TARGETS_MAX];
};

struct osbpf_class_key {
	__u32 generation;
	__be32 address;
};

/* What one generation makes of a synthetic address. A name that no rule has gets no row. */
struct osbpf_class {
	struct osbpf_hosts hosts;
	__u32 has_target;
	struct osbpf_address target; /* for direct connections */
};

/* In place of a host id: any real address, which the proxy then judges by the name sent to it. */
#define OSBPF_HOST_BY_NAME 0xffffffffU
/* In place of a host id, with binary 0: this host may connect to the sandbox's port. */
#define OSBPF_HOST_LISTEN 0xfffffffeU

struct osbpf_grant_key {
	__u32 generation;
	__u32 host;
	__u32 port;
	__u32 binary;
};

/* Where several grants match, the highest wins. */
enum osbpf_route {
	OSBPF_ROUTE_NONE,
	OSBPF_ROUTE_DIRECT,
	OSBPF_ROUTE_PROXY,
};

/* The patterns are there for whoever dumps the map, and are cut to fit. */
struct osbpf_grant {
	enum osbpf_route route;
	/* The marks that close one of the rules behind it, and those that close them all. */
	__u32 closed_by;
	__u32 closed_by_all;
	char rule[OSBPF_LABEL_SIZE];
	char host[OSBPF_PATTERN_SIZE];
	char binary[OSBPF_PATTERN_SIZE];
};

struct osbpf_listener_key {
	__u64 netns;
	__u32 protocol;
	__u32 ipv6;
};

/* What the programs on one cgroup know of it. Each binding has a new serial. */
struct osbpf_attachment {
	__u64 detachable; /* the cgroup, if its processes can outlive the binding; else 0 */
	__u32 sandbox;
	__u32 flags;
	__u32 serial;
};

enum osbpf_socket_use {
	OSBPF_SOCKET_LOCAL,    /* may talk to the sandbox's own sockets, and accept by `listen` */
	OSBPF_SOCKET_PROXIED,  /* redirected to the proxy */
	OSBPF_SOCKET_DIRECT,   /* has a row in osbpf_direct */
	OSBPF_SOCKET_SPARED,   /* an attached process's stdio, which only a mark closes */
	OSBPF_SOCKET_LISTENER, /* the proxy's own; belongs to no sandbox */
};

/* Kept on each socket. One without its attachment's serial is older, and carries no traffic. */
struct osbpf_socket {
	__u64 netns;
	__u64 detachable;  /* its attachment's */
	__u64 start_ticks; /* with `pid`: who made it, or last dialled with it */
	__u32 pid;
	__u32 uid;
	__u32 sandbox;
	__u32 serial;
	enum osbpf_socket_use use;
	/* A peer with this port is shown as `dialled`. 0 when nothing was rewritten. */
	__u32 rewritten_port;
	struct osbpf_endpoint dialled;
	/* That of its row in osbpf_direct, which goes at close() while data may still be queued. */
	__u32 closed_by;
	__u32 marks;	  /* those at close(): clearing one must not release that data */
	__u32 generation; /* the last that was found to allow a local connection's peer */
};

/* A direct connection, by socket cookie, kept so that a reload can judge it again. */
struct osbpf_direct {
	__u32 complete; /* the rest is filled in */
	__u32 revoked;
	__u32 closed_by;
	__u32 serial;
	struct osbpf_address target;
	struct osbpf_flow flow;
};
