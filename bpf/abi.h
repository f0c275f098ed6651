/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/*
 * The keys, values and records that BPF programs and user space share. Pinned maps outlive the
 * controller, so any change to a layout needs a new OSBPF_ABI_VERSION.
 *
 * Ports are in host byte order. Process ids are those of the controller's PID namespace.
 */
#pragma once

#include <linux/types.h>

#define OSBPF_ABI_VERSION 1

#define OSBPF_SANDBOXES_MAX 4096
#define OSBPF_CGROUP_LEVELS_MAX 64
#define OSBPF_CGROUP_FILTER_SIZE 4096
#define OSBPF_LABEL_SIZE 64 /* a sandbox's or rule's name, cut to fit */
#define OSBPF_HOST_SIZE 256
#define OSBPF_CHAIN_SIZE 3328
#define OSBPF_COMPONENT_SIZE 256
#define OSBPF_EVENT_TARGET_MAX 4096
#define OSBPF_FLOW_RULES_MAX 32
#define OSBPF_READ_PATH_SIZE 768

/* IPv4 is held as a mapped address, ::ffff:a.b.c.d. */
struct osbpf_address {
	__be32 words[4];
};

struct osbpf_endpoint {
	struct osbpf_address address;
	__u32 port;
};

/* The one row of osbpf_instance. */
struct osbpf_instance {
	/* Bit N: some bound cgroup lies N levels below the root. */
	__u64 cgroup_levels;
	__u64 idle_cgroup; /* see loader/binding.c */

	__u32 pid_level;   /* depth of the controller's PID namespace */
	__u32 mount_level; /* depth of the cgroup at the top of the controller's mount */
	__u32 last_sandbox;
	__u32 last_serial;
	__u32 last_generation;
	/* How many bound cgroups have each id modulo the size; spares outsiders a look-up. */
	__u16 cgroup_filter[OSBPF_CGROUP_FILTER_SIZE];
};

struct osbpf_counters {
	__u64 connections_allowed;
	__u64 connections_denied;
	__u64 files_denied;
	__u64 execs_denied;
	__u64 others_denied;
	__u64 events_lost;
};

/* In rising order of who may lift it. */
enum osbpf_quarantine {
	OSBPF_QUARANTINE_NONE,
	OSBPF_QUARANTINE_BY_OWNER,
	OSBPF_QUARANTINE_BY_ROOT,
};

/* Row `id % OSBPF_SANDBOXES_MAX` of osbpf_sandboxes. */
struct osbpf_sandbox {
	__u32 id; /* 0: the row is free */
	/* Starts the key of every policy row. Read it once per decision. 0 has no rows. */
	__u32 generation;
	enum osbpf_quarantine quarantined;
	/* One bit for each flow rule that has fired. */
	__u32 marks;
	struct osbpf_counters counters;
	/* The sandbox's use of the event ring in the current second. */
	__u32 ring_second;
	__u32 ring_bytes;
	/* Likewise, of the queues of the proxy's listeners. */
	__u32 calls_second;
	__u32 calls;
	__u32 processes; /* its rows in osbpf_processes */
	/* Whose `quarantined` and `marks` a free row still has, for the packets that it left
	 * queued. */
	__u32 former_id;
	char name[OSBPF_LABEL_SIZE];
};

enum osbpf_binding_flag {
	OSBPF_BINDING_FILES = 1 << 0,	 /* the LSM programs enforce here */
	OSBPF_BINDING_ATTACHED = 1 << 1, /* by `attach`, not `run` */
	OSBPF_BINDING_AUDIT = 1 << 2,	 /* log what would be refused, and allow it */
	OSBPF_BINDING_DECRYPT = 1 << 3,	 /* attached processes trust the CA */
	OSBPF_BINDING_LOSSY = 1 << 4,	 /* set by the kernel: some process here lost its chain */
	/* A container is being set up here. Without FILES, only exec and the network are refused.
	 */
	OSBPF_BINDING_RESERVED = 1 << 7,
};

/* Puts a cgroup, and all below it, in a sandbox. The value of osbpf_cgroups. */
struct osbpf_binding {
	__u64 cgroup;
	__u32 sandbox;
	__u16 flags;
	__u16 level;
	/* For the LSM programs: what they recorded about this cgroup's root and mounts. */
	__u64 view[4];
};

/* Starts each record of a chain. */
enum osbpf_chain_tag {
	OSBPF_CHAIN_REAL = 'r',	   /* where the executable or script is; matches any pattern */
	OSBPF_CHAIN_INVOKED = 'i', /* the absolute name it was run by; matches exact patterns */
};

/*
 * What a process and its ancestors in the sandbox have executed: records of a tag, a path and a
 * NUL, oldest first, without repeats. A file that the process's root does not lead to has a path
 * that starts with '?'.
 */
struct osbpf_chain {
	__u16 length;
	/* Offset of the record that best names the process: its script, else its executable. */
	__u16 current;
	/* A record did not fit or was lost. Such a process is denied the network. */
	__u32 incomplete;
	/* The spare component lets the verifier see that copies stay inside. */
	char text[OSBPF_CHAIN_SIZE + OSBPF_COMPONENT_SIZE];
};

/* The value of osbpf_processes, by process id. */
struct osbpf_process {
	__u64 start_ticks; /* as in /proc/PID/stat */
	__u32 counted_in;  /* the sandbox whose share the row takes; 0 for none */
	struct osbpf_chain chain;
};

/*
 * A monitor uses the workload's cgroup and its process id in the innermost namespace; the LSM
 * programs use cgroup 0 and the kernel's own thread id.
 */
struct osbpf_script_key {
	__u64 cgroup;
	__u64 pid;
};

/* A script whose exec is under way. */
struct osbpf_script {
	/* From the #! line; the exec must end in it. Empty when the kernel made the entry. */
	char interpreter[OSBPF_COMPONENT_SIZE];
	struct osbpf_chain chain; /* one real record */
};

/* The sequence is a SYN's number, or a DNS query's id: it ties a record to one attempt. */
struct osbpf_flow_key {
	__u64 netns;
	__u32 sequence;
	__u32 client_port;
};

/* Who opened a connection or sent a query, and to where. */
struct osbpf_origin {
	__u64 time; /* CLOCK_BOOTTIME, in nanoseconds */
	__u32 sandbox;
	__u32 flags; /* the binding's */
	__u32 pid;
	__u32 uid;
	struct osbpf_endpoint dialled; /* port 53 means DNS */
	__u32 unused;
};

struct osbpf_flow {
	struct osbpf_origin origin;
	/* The name behind a synthetic address; empty when a real one was dialled. */
	char host[OSBPF_HOST_SIZE];
	struct osbpf_chain chain;
};

struct osbpf_read_key {
	__u32 sandbox;
	__u32 rule;
};

/* The read that set a mark. */
struct osbpf_read {
	__u32 pid;
	char path[OSBPF_READ_PATH_SIZE]; /* cut to fit */
};

enum osbpf_event_kind {
	OSBPF_EVENT_NETWORK, /* target: the host name, if known; `peer` is set */
	OSBPF_EVENT_FILE,    /* target: a path */
	OSBPF_EVENT_EXEC,    /* target: a path */
	OSBPF_EVENT_PROCESS, /* ptrace, signal, mount and the like */
	OSBPF_EVENT_UNIX,    /* target: a socket's path or abstract name */
	OSBPF_EVENT_MARK,    /* target: the path that was read; `detail` has the new marks */
};

enum osbpf_verdict {
	OSBPF_DENIED,
	OSBPF_AUDITED, /* would have been denied */
	OSBPF_ALLOWED,
};

enum osbpf_reason {
	OSBPF_REASON_NO_RULE,
	OSBPF_REASON_RULE,	  /* the event names it */
	OSBPF_REASON_NEVER,	  /* no policy can grant this */
	OSBPF_REASON_NO_IDENTITY, /* the chain is missing or incomplete */
	OSBPF_REASON_LIMIT,	  /* a bound ran out or a map is full */
	OSBPF_REASON_NO_PROXY,	  /* no listener in this network namespace */
	OSBPF_REASON_QUARANTINE,
	OSBPF_REASON_MARK, /* a flow rule has closed it; the event's `marks` say which */
};

/* A record in osbpf_events: this, then the target, the rule's name and the chain's text. */
struct osbpf_event {
	__u64 time; /* CLOCK_BOOTTIME, in nanoseconds */
	__u32 sandbox;
	__u32 generation;
	__u32 pid; /* 0: no process of the sandbox acted */
	__u32 uid;
	enum osbpf_event_kind kind : 8;
	enum osbpf_verdict verdict : 8;
	enum osbpf_reason reason : 8;
	__u8 rule_length;    /* a NUL may end the name sooner */
	__u16 target_length; /* likewise */
	__u16 chain_length;
	__u16 chain_current;
	__u16 unused;
	/* The operation's own number: a signal, a socket's protocol, a rule's index. */
	__u32 detail;
	__u32 other_pid;
	__u32 marks;
	struct osbpf_endpoint peer;
	char operation[16]; /* "connect", "open", ...; not ended by a NUL when full */
};
