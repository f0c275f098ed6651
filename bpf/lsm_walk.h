/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * From a file to its rights. The walk climbs dentries and mounts to the task's root, remembering
 * the last few dentries, and then follows their names down the trie only as far as rules go.
 */
#pragma once

#include "bpf/abi_files.h"
#include "bpf/lsm_caller.h"

#include <linux/magic.h>

#define FILE_PAGES_MAX 16384
/* Directories and mounts above a file. */
#define CLIMB_STEPS_MAX 65536
#define DESCENT_STEPS_MAX (OSBPF_RULE_DEPTH_MAX * (OSBPF_COMPONENT_SIZE / sizeof(__u64)) + 1)
#define WALK_TRIES 4
#define MOUNT_STEPS_MAX (1 << 18)

/* A trail entry is a dentry's address and the low bits of its rename count. */
#define TRAIL_ADDRESS_SHIFT 7
#define TRAIL_SEQUENCE_MASK 0x3ffULL

#define EACH_BYTE(byte) (0x0101010101010101ULL * (byte))

PINNED_HASH(osbpf_files, struct osbpf_file_key, struct osbpf_file_page, FILE_PAGES_MAX);

/* A walk's result: rights in the low byte, then these flags, then the deciding rule. */
typedef __u32 finding_t;

enum {
	/* The file is not below the task's root. */
	FOUND_ELSEWHERE = 1 << 8,
	/* It has no name anywhere: a pipe, a memfd, a layer that overlayfs opened. */
	FOUND_INTERNAL = 1 << 9,
	/* A bound ran out, or renames kept getting in the way. */
	FOUND_NO_ANSWER = 1 << 10,
	FOUND_RACE = 1 << 11,
	/* No policy can grant it. */
	FOUND_FORBIDDEN = 1 << 12,
};

#define FINDING_RULE_SHIFT 16
#define FINDING_WITHOUT_RULE(flags) ((finding_t)OSBPF_NO_FILE_RULE << FINDING_RULE_SHIFT | (flags))
#define RIGHTS_OF_ONE_NAME (OSBPF_RIGHT_FIXED | OSBPF_RIGHT_MIXED)

struct position {
	address_t mount;
	address_t dentry;
	address_t mount_root;
	address_t root_mount;
	address_t root_dentry;
};

static __always_inline void position_start(struct position *at, address_t mount, address_t dentry)
{
	address_t root = current_root();

	at->mount = mount;
	at->dentry = dentry;
	at->mount_root = READ(mount___lsm, mount, mnt.mnt_root);
	at->root_mount = path_mount(root);
	at->root_dentry = path_dentry(root);
}

static __always_inline bool position_is_root(const struct position *at)
{
	return at->dentry == at->root_dentry && at->mount == at->root_mount;
}

/* From a mount's root to the dentry that it covers. False at the top. */
static __always_inline bool position_leave_mount(struct position *at)
{
	address_t above = READ(mount___lsm, at->mount, mnt_parent);

	if (above == at->mount)
		return false;
	at->dentry = READ(mount___lsm, at->mount, mnt_mountpoint);
	at->mount = above;
	at->mount_root = READ(mount___lsm, above, mnt.mnt_root);
	return true;
}

struct walk {
	__u64 trail[OSBPF_RULE_DEPTH_MAX];
	union {
		struct position at;
		struct {
			const struct osbpf_file_page *page;
			address_t name; /* the next piece; 0 between components */
			__u64 entry;	/* the component's, from the trail */
			__u32 node;
			__u32 generation;
			__u32 rights; /* a struct osbpf_rights */
			__u32 outcome;
		};
	};
	__u32 depth; /* components climbed, less those descended */
};

static __always_inline __u64 dentry_sequence(address_t dentry)
{
	return READ32(dentry___lsm, dentry, d_seq.seqcount.sequence) & TRAIL_SEQUENCE_MASK;
}

static __always_inline address_t trail_dentry(__u64 entry)
{
	return ((__s64)entry >> TRAIL_ADDRESS_SHIFT) & ~(sizeof(long) - 1);
}

static __always_inline __u64 *trail_slot(struct walk *walk, __u64 depth)
{
	barrier_var(depth);
	return &walk->trail[depth % OSBPF_RULE_DEPTH_MAX];
}

static __always_inline long climb_step(__u32 round, struct walk *walk)
{
	address_t dentry = walk->at.dentry, parent;
	__u64 sequence;

	if (position_is_root(&walk->at))
		return true;
	if (dentry == walk->at.mount_root)
		return !position_leave_mount(&walk->at);
	sequence = dentry_sequence(dentry);
	parent = dentry_parent(dentry);
	if (parent == dentry)
		return true;
	*trail_slot(walk, walk->depth++) = dentry << TRAIL_ADDRESS_SHIFT | sequence;
	walk->at.dentry = parent;
	return false;
}

static __always_inline const struct osbpf_file_page *file_page(__u32 generation, __u32 number)
{
	const struct osbpf_file_key key = { generation, number };

	return bpf_map_lookup_elem(&osbpf_files, &key);
}

static __always_inline const struct osbpf_file_edge *edge_probe(struct walk *walk, __u64 hash,
								__u64 piece)
{
	const struct osbpf_file_page *page = walk->page;
	const struct osbpf_file_edge *edge;
	__u64 slot = hash >> page->header.shift;

	if (slot >= OSBPF_FILE_PAGE_EDGES) {
		page = file_page(walk->generation, slot / OSBPF_FILE_PAGE_EDGES);
		if (!page) {
			walk->outcome = FOUND_RACE;
			return NULL;
		}
	}
	barrier_var(slot);
	edge = &page->edges[slot % OSBPF_FILE_PAGE_EDGES];
	return *(const __u64 *)edge->name == piece && edge->from == walk->node ? edge : NULL;
}

static __always_inline const struct osbpf_file_edge *edge_find(struct walk *walk, __u64 piece)
{
	const __u64 multiplier = walk->page->header.multiplier;
	const __u64 hash = osbpf_edge_hash(multiplier, walk->node, piece);

	return edge_probe(walk, hash, piece)
		       ?: edge_probe(walk, osbpf_edge_rehash(multiplier, hash), piece);
}

/*
 * Follows one piece of a name. It stops with `depth` at 0 only if the trie holds the whole path,
 * and with `name` set if the last name that it read is not in the trie.
 */
static __always_inline long descend_step(__u32 round, struct walk *walk)
{
	const struct osbpf_file_edge *edge;
	__u64 piece, zeros;

	if (!walk->name) {
		walk->entry = *trail_slot(walk, walk->depth - 1);
		walk->name = READ(dentry___lsm, trail_dentry(walk->entry), d_name.name);
	}
	piece = PEEK(__u64, walk->name);
	/* The lowest bit of `zeros` lies in the first NUL; what follows that is left over. */
	zeros = (piece - EACH_BYTE(0x01)) & ~piece & EACH_BYTE(0x80);
	edge = edge_find(walk, piece & (zeros ^ (zeros - 1)));
	if (edge) {
		walk->node = edge->to;
		if (!zeros) {
			walk->name += sizeof(piece);
			return false;
		}
	}

	/* The name must belong with the parent that the climb saw. The count is odd in a rename. */
	if ((dentry_sequence(trail_dentry(walk->entry)) & ~1ULL) !=
		    (walk->entry & TRAIL_SEQUENCE_MASK) ||
	    walk->entry & 1)
		walk->outcome = FOUND_RACE;
	if (!edge)
		return true;
	walk->rights = *(const __u32 *)&edge->rights;
	walk->name = 0;
	return !--walk->depth || !walk->node;
}

/* Where names match without regard to case, another spelling may be a name that has a rule. */
static __always_inline bool names_are_inexact(address_t dentry)
{
	address_t operations_table = READ(dentry___lsm, dentry, d_op);

	return operations_table && READ(dentry_operations___lsm, operations_table, d_compare) &&
	       dentry_magic(dentry) != PROC_SUPER_MAGIC;
}

static __always_inline finding_t walk_conclude(const struct caller *caller, const struct walk *walk)
{
	const __u32 packed = walk->rights;
	__u32 rights = (__u8)(caller_is_attached(caller) ? packed >> 8 : packed);

	if (walk->outcome)
		return FINDING_WITHOUT_RULE(walk->outcome);
	if (walk->depth) {
		if (walk->name && rights & OSBPF_RIGHT_MIXED && rights & OSBPF_RIGHT_READ &&
		    names_are_inexact(trail_dentry(walk->entry)))
			return FINDING_WITHOUT_RULE(FOUND_NO_ANSWER);
		rights &= ~RIGHTS_OF_ONE_NAME;
	}
	return (packed >> FINDING_RULE_SHIFT << FINDING_RULE_SHIFT) | rights;
}

static __always_inline finding_t walk_once(const struct caller *caller, address_t mount,
					   address_t dentry)
{
	struct walk walk;

	position_start(&walk.at, mount, dentry);
	walk.depth = opaque_zero;
	bpf_loop(CLIMB_STEPS_MAX, climb_step, &walk, 0);
	if (!position_is_root(&walk.at))
		return READ(mount___lsm, mount, mnt_ns) == MNT_NS_INTERNAL
			       ? FINDING_WITHOUT_RULE(FOUND_INTERNAL | OSBPF_RIGHT_READ |
						      OSBPF_RIGHT_WRITE)
			       : FINDING_WITHOUT_RULE(FOUND_ELSEWHERE);

	walk.generation = caller->generation;
	walk.page = file_page(walk.generation, 0);
	if (!walk.page)
		return FINDING_WITHOUT_RULE(FOUND_NO_ANSWER);
	walk.name = walk.entry = walk.outcome = opaque_zero;
	walk.node = walk.outcome + OSBPF_ROOT_NODE;
	walk.rights = *(const __u32 *)&walk.page->header.root;
	if (walk.depth)
		bpf_loop(DESCENT_STEPS_MAX, descend_step, &walk, 0);
	return walk_conclude(caller, &walk);
}

VERIFIED_ONCE finding_t walk_try(const struct caller *caller, address_t mount, address_t dentry)
{
	return caller ? walk_once(caller, mount, dentry) : 0;
}

static __always_inline finding_t walk(const struct caller *caller, address_t mount,
				      address_t dentry)
{
#pragma clang loop unroll(disable)
	for (int i = 0; i < WALK_TRIES; i++) {
		finding_t finding = walk_try(caller, mount, dentry);

		if (!(finding & FOUND_RACE))
			return finding;
	}
	return FINDING_WITHOUT_RULE(FOUND_NO_ANSWER);
}

/* Some hooks get a dentry and no mount, so each mount that shows the dentry is tried. */
struct alias_search {
	struct caller caller;
	finding_t finding;
	address_t dentry;
	address_t mount; /* the next to try */
	address_t chosen;
	__u16 wanted;
	__u16 returning; /* from the mounts on `mount`, which has been tried */
};

/* Depth first through the mounts below the task's root. False after the last. */
static __always_inline bool alias_advance(struct alias_search *search)
{
	const address_t mount = search->mount;
	address_t next = READ(mount___lsm, mount, mnt_mounts), parent = mount;

	if (search->returning || next == mount + OFFSET(mount___lsm, mnt_mounts)) {
		if (mount == path_mount(current_root()))
			return false;
		parent = READ(mount___lsm, mount, mnt_parent);
		next = READ(mount___lsm, mount, mnt_child);
	}
	search->returning = next == parent + OFFSET(mount___lsm, mnt_mounts);
	search->mount = search->returning ? parent : next - OFFSET(mount___lsm, mnt_child);
	return true;
}

static long alias_step(__u32 round, struct alias_search *search)
{
	if (!search->returning && READ(mount___lsm, search->mount, mnt.mnt_sb) ==
					  READ(dentry___lsm, search->dentry, d_sb)) {
		finding_t finding = walk(&search->caller, search->mount, search->dentry);
		bool vetoes = finding & FOUND_NO_ANSWER || (search->wanted == OSBPF_RIGHT_WRITE &&
							    finding & OSBPF_RIGHT_GUARDED);

		if (vetoes ||
		    (!(finding & FOUND_ELSEWHERE) && !(search->finding & search->wanted))) {
			search->finding = finding;
			search->chosen = search->mount;
		}
		if (vetoes)
			return true;
	}
	return !alias_advance(search);
}

/*
 * Some name of the dentry must grant the wanted right, and none may be guarded against it. The
 * caller is set beforehand. Leaves the result in `finding`, and the mount that it came from in
 * `chosen`.
 */
static __always_inline void alias_search_run(struct alias_search *search, address_t dentry,
					     __u32 wanted)
{
	const __u32 zero = opaque_zero;

	search->finding = FINDING_WITHOUT_RULE(FOUND_ELSEWHERE) | zero;
	search->dentry = dentry;
	search->chosen = search->mount = path_mount(current_root());
	search->wanted = wanted;
	search->returning = zero;
	if (bpf_loop(MOUNT_STEPS_MAX, alias_step, search, 0) == MOUNT_STEPS_MAX)
		search->finding = FINDING_WITHOUT_RULE(FOUND_NO_ANSWER);
}
