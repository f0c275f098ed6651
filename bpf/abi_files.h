/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/*
 * The rows that the LSM programs read. A change to a layout needs a new OSBPF_ABI_VERSION.
 *
 * File rules form a trie over path components, each cut into 8-byte pieces and ended by at least
 * one NUL. Its edges lie in a cuckoo table, so following one takes at most two probes.
 */
#pragma once

#include <linux/ioctl.h>
#include <linux/nvme_ioctl.h>
#include <linux/types.h>

/* Components in the path of a rule. Files may lie much deeper. */
#define OSBPF_RULE_DEPTH_MAX 32
#define OSBPF_QUICK_DEPTH_MAX 16
#define OSBPF_FILE_PAGE_BITS 9
#define OSBPF_FILE_PAGE_EDGES (1U << OSBPF_FILE_PAGE_BITS)
#define OSBPF_ABSTRACT_NAME_SIZE 108
/* Two arrays spare most opens a hash look-up each. Whatever they lack is in the hash maps. */
#define OSBPF_HOT_PAGES 64
#define OSBPF_SHORTCUTS 4096

/* Through these a character device reads and writes a disk. The first is SG_IO. */
#define OSBPF_RAW_DISK_IOCTLS                                                                      \
	0x2285, NVME_IOCTL_SUBMIT_IO, NVME_IOCTL_IO_CMD, NVME_IOCTL_IO64_CMD,                      \
		NVME_IOCTL_IO64_CMD_VEC

/* An edge's `from` is 0 in a free slot, and its `to` is 0 when no rule lies further down. */
#define OSBPF_ROOT_NODE 1
#define OSBPF_NO_FILE_RULE 0x7fff
/* With a rule's index: it has a row in osbpf_taints. */
#define OSBPF_RULE_HAS_TAINT 0x8000

enum osbpf_right {
	OSBPF_RIGHT_READ = 1 << 0,
	OSBPF_RIGHT_WRITE = 1 << 1,
	OSBPF_RIGHT_CONNECT = 1 << 2,
	/* These two limit reading: to what anyone may read, and to the task's own cgroup. */
	OSBPF_RIGHT_IF_PUBLIC = 1 << 3,
	OSBPF_RIGHT_IF_OWN_CGROUP = 1 << 4,
	/* A rule forbids changes here, whatever other name the file has. */
	OSBPF_RIGHT_GUARDED = 1 << 5,
	/* The last two describe one name and not what lies below it. Its parent is not writable. */
	OSBPF_RIGHT_FIXED = 1 << 6,
	/* Something below has other rights, which moving this directory would change. */
	OSBPF_RIGHT_MIXED = 1 << 7,
};

/* Some of the baseline exists only under `run`, so each name has two sets of rights. */
struct osbpf_rights {
	__u8 run;
	__u8 attached;
	__u16 rule; /* index of the image's deciding file rule */
};

struct osbpf_file_edge {
	char name[sizeof(__u64)] __attribute__((aligned(sizeof(__u64))));
	__u16 from;
	__u16 to;
	struct osbpf_rights rights; /* set on a component's last piece */
};

enum osbpf_exec_mode {
	OSBPF_EXEC_READABLE, /* no `process.exec` */
	OSBPF_EXEC_UNLESS_DENIED,
	OSBPF_EXEC_IF_ALLOWED,
};

struct osbpf_file_header {
	__u64 multiplier;
	__u32 generation; /* set in osbpf_hot_files only; 0 frees the row */
	__u16 page_mask;  /* the number of pages, less one */
	enum osbpf_exec_mode exec_mode : 8;
	__u8 is_quick; /* one page, and no rule deeper than OSBPF_QUICK_DEPTH_MAX */
	struct osbpf_rights root;
	__u8 has_flow_rules;
};

/* The value of osbpf_files. A row of osbpf_hot_files is a copy of a page 0. */
struct osbpf_file_page {
	struct osbpf_file_header header;
	struct osbpf_file_edge edges[OSBPF_FILE_PAGE_EDGES];
};

struct osbpf_file_key {
	__u32 generation;
	__u32 index; /* of a page; in osbpf_taints, of a rule */
};

/* What flow rules say of the files under one file rule, as marks. */
struct osbpf_taint {
	__u32 set_by_reading;
	__u32 closing_writes;
};

/* The key of osbpf_abstract: the name after its leading NUL, padded with more. */
struct osbpf_abstract_key {
	__u32 generation;
	char name[OSBPF_ABSTRACT_NAME_SIZE];
};

/* The key of osbpf_spared, numbered as in /proc/PID/fdinfo. Its value is rights. */
struct osbpf_spared_key {
	__u64 cgroup; /* the binding's */
	__u64 mount;
	__u64 inode;
};

/*
 * A row of osbpf_shortcuts, at the cgroup's id modulo their number, repeats one of osbpf_cgroups
 * in a word that is written at once. It is 0 when unused.
 */
#define OSBPF_SHORTCUT_TAG_SHIFT 36   /* the id divided by OSBPF_SHORTCUTS */
#define OSBPF_SHORTCUT_FLAGS_SHIFT 32 /* below these is the sandbox */
#define OSBPF_SHORTCUT_FLAGS_MASK 0xfU

static inline __u64 osbpf_edge_slot(__u64 hash)
{
	return hash >> (64 - OSBPF_FILE_PAGE_BITS);
}

static inline __u32 osbpf_edge_page(__u64 hash, __u32 page_mask)
{
	return hash >> (48 - OSBPF_FILE_PAGE_BITS) & page_mask;
}

/* An edge lies at the page and slot of this hash, or else of osbpf_edge_rehash(). */
static inline __u64 osbpf_edge_hash(__u64 multiplier, __u64 from, __u64 piece)
{
	return (piece ^ from * multiplier) * multiplier;
}

static inline __u64 osbpf_edge_rehash(__u64 multiplier, __u64 hash)
{
	return (hash ^ hash >> 32) * multiplier;
}
