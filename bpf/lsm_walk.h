/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * From a file to its rights. The walk climbs dentries and mounts to the task's root, remembering
 * the last few dentries, and then follows their names down the trie only as far as rules go.
 */
#pragma once

#include "bpf/lsm_quick.h"

/* Directories and mounts above a file. */
#define CLIMB_STEPS_MAX (1 << 20)
/* The stack has room for few names, so a deeper rule takes a further climb. */
#define TRAIL_SIZE 8
#define DESCENT_STEPS_MAX (TRAIL_SIZE * OSBPF_COMPONENT_SIZE / sizeof(__u64) + 1)
/* As a height: no descent has begun. */
#define WALK_AFRESH (~0U)
#define WALK_TRIES 4
#define CLIMBS_MAX (WALK_TRIES * OSBPF_RULE_DEPTH_MAX / TRAIL_SIZE)

/* A trail entry is a dentry's address and the low bits of its rename count. */
#define TRAIL_ADDRESS_SHIFT 7
#define TRAIL_SEQUENCE_MASK 0x3ffULL

struct position {
	address_t dentry;
	address_t mount;
	address_t top; /* the last dentry to climb to on this mount */
	address_t root_mount;
};

static __always_inline void position_enter(struct position *at, address_t mount, address_t dentry)
{
	at->mount = mount;
	at->dentry = dentry;
	at->top = mount == at->root_mount ? path_dentry(current_root())
					  : READ(mount___lsm, mount, mnt.mnt_root);
}

static __always_inline void position_start(struct position *at, address_t mount, address_t dentry)
{
	at->root_mount = path_mount(current_root());
	position_enter(at, mount, dentry);
}

static __always_inline bool position_is_root(const struct position *at)
{
	return at->mount == at->root_mount && at->dentry == at->top;
}

/* From the top of a mount to the dentry that it covers, if there is one to go to. */
static __always_inline int position_leave_top(struct position *at)
{
	const address_t mount = at->mount;
	const address_t above =
		mount == at->root_mount ? mount : READ(mount___lsm, mount, mnt_parent);

	if (above == mount)
		return LOOP_BREAK;
	position_enter(at, above, READ(mount___lsm, mount, mnt_mountpoint));
	return LOOP_CONTINUE;
}

/* It is odd during a rename, and differs after one. */
static __always_inline __u64 dentry_sequence(address_t dentry)
{
	return READ32(dentry___lsm, dentry, d_seq.seqcount.sequence) & TRAIL_SEQUENCE_MASK;
}

enum walk_state {
	WALK_GOES_ON,
	WALK_RACED,
	WALK_FAILED,
	WALK_LOST, /* it never reached the root */
	WALK_LEFT_TRIE,
};

struct walk {
	/* By height above the file. */
	__u64 trail[TRAIL_SIZE];
	struct position at;
	__u64 fingerprint; /* of every entry on the way up */
	address_t name;	   /* the next piece to follow; 0 between components */
	__u32 climbed;
	__u32 height; /* of the next component to follow, plus one */
	__u32 floor;  /* the height at which the trail ends */
	__u32 node;
	__u32 rights;
	__u32 generation;
	enum walk_state end;
};

static __always_inline __u64 *trail_entry(struct walk *walk, __u64 height)
{
	barrier_var(height);
	return &walk->trail[height % TRAIL_SIZE];
}

static __always_inline address_t trail_dentry(__u64 entry)
{
	return ((__s64)entry >> TRAIL_ADDRESS_SHIFT) & ~(sizeof(long) - 1);
}

VERIFIED_ONCE int climb_step(struct walk *walk)
{
	address_t dentry;
	__u64 entry;

	if (!walk)
		return LOOP_BREAK;
	dentry = walk->at.dentry;
	if (dentry == walk->at.top)
		return position_leave_top(&walk->at);
	entry = dentry << TRAIL_ADDRESS_SHIFT | dentry_sequence(dentry);
	if (walk->climbed < walk->height)
		*trail_entry(walk, walk->climbed) = entry;
	walk->climbed++;
	walk->fingerprint += entry;
	walk->at.dentry = dentry_parent(dentry);
	return walk->at.dentry == dentry ? LOOP_BREAK : LOOP_CONTINUE;
}

LOOP_CALLBACK(climb_next, climb_step)

static __always_inline const struct osbpf_file_edge *edge_find(struct walk *walk, __u64 piece)
{
	const struct osbpf_file_page *first = file_page(walk->generation, 0), *page = first;
	__u64 hash = first ? osbpf_edge_hash(first->header.multiplier, walk->node, piece) : 0;

	for (int probe = 0; page && probe < 2; probe++) {
		if (first->header.page_mask)
			page = file_page(walk->generation,
					 osbpf_edge_page(hash, first->header.page_mask));
		if (page && edge_matches(&page->edges[osbpf_edge_slot(hash)], walk->node, piece))
			return &page->edges[osbpf_edge_slot(hash)];
		hash = osbpf_edge_rehash(first->header.multiplier, hash);
	}
	walk->end = page ? WALK_LEFT_TRIE : WALK_FAILED;
	return NULL;
}

/* Follows one piece of a name. */
VERIFIED_ONCE int descend_step(struct walk *walk)
{
	const struct osbpf_file_edge *edge;
	__u64 entry, word;

	if (!walk || walk->end || walk->height == walk->floor || !walk->node)
		return LOOP_BREAK;
	entry = *trail_entry(walk, walk->height - 1);
	if (!walk->name)
		walk->name = READ(dentry___lsm, trail_dentry(entry), d_name.name);
	word = PEEK(__u64, walk->name);
	walk->name += sizeof(word);
	edge = edge_find(walk, name_piece(word));
	if (edge)
		walk->node = edge->to;
	if (edge && !name_end(word))
		return LOOP_CONTINUE;

	/* The name must belong with the parent that the climb saw. */
	if (entry & 1 || dentry_sequence(trail_dentry(entry)) != (entry & TRAIL_SEQUENCE_MASK))
		walk->end = WALK_RACED;
	if (!edge || walk->end)
		return LOOP_BREAK;
	walk->rights = rights_packed(&edge->rights);
	walk->name = 0;
	walk->height--;
	return LOOP_CONTINUE;
}

LOOP_CALLBACK(descend_next, descend_step)

/*
 * Takes stock after a climb, and sets the descent going. A later climb must have passed the same
 * dentries as the first.
 */
VERIFIED_ONCE int descent_start(struct walk *walk, __u64 earlier_fingerprint)
{
	const struct osbpf_file_page *page;

	if (!walk)
		return 0;
	page = file_page(walk->generation, 0);
	walk->end = WALK_GOES_ON;
	if (!page || !position_is_root(&walk->at)) {
		walk->end = page ? WALK_LOST : WALK_FAILED;
	} else if (walk->height == WALK_AFRESH) {
		walk->height = walk->climbed;
		walk->node = OSBPF_ROOT_NODE;
		walk->rights = rights_packed(&page->header.root);
	} else if (walk->fingerprint != earlier_fingerprint) {
		walk->end = WALK_RACED;
	}
	walk->floor = walk->height > TRAIL_SIZE ? walk->height - TRAIL_SIZE : 0;
	return 0;
}

/* LOOP_CONTINUE if it takes another climb. */
VERIFIED_ONCE int walk_round(struct walk *walk, address_t mount, address_t dentry)
{
	__u64 earlier_fingerprint;
	void *state = walk;

	if (!walk)
		return LOOP_BREAK;
	earlier_fingerprint = walk->fingerprint;
	walk->fingerprint = walk->climbed = walk->name = 0;
	position_start(&walk->at, mount, dentry);
	bpf_loop(CLIMB_STEPS_MAX, climb_next, &state, 0);
	descent_start(walk, earlier_fingerprint);
	bpf_loop(DESCENT_STEPS_MAX, descend_next, &state, 0);

	if (walk->end == WALK_RACED) {
		walk->height = WALK_AFRESH;
		return LOOP_CONTINUE;
	}
	return !walk->end && walk->height && walk->node ? LOOP_CONTINUE : LOOP_BREAK;
}

VERIFIED_ONCE finding_t walk_with_care(const struct caller *caller, address_t mount,
				       address_t dentry)
{
	struct walk walk = { .height = WALK_AFRESH };
	int climbs = 0;

	if (!caller)
		return NO_ANSWER;
	/* It has no name anywhere: a pipe, a memfd, a layer that overlayfs opened. */
	if (READ(mount___lsm, mount, mnt_ns) == MNT_NS_INTERNAL)
		return FINDING_WITHOUT_RULE(OSBPF_RIGHT_READ | OSBPF_RIGHT_WRITE);

	walk.generation = caller->generation;
#pragma clang loop unroll(disable)
	while (walk_round(&walk, mount, dentry) == LOOP_CONTINUE) {
		if (++climbs == CLIMBS_MAX)
			return NO_ANSWER;
	}
	if (walk.end == WALK_LOST)
		return FINDING_WITHOUT_RULE(FOUND_ELSEWHERE);
	if (walk.end == WALK_LEFT_TRIE)
		return finding_below(caller, walk.rights,
				     trail_dentry(*trail_entry(&walk, walk.height - 1)));
	if (walk.end)
		return NO_ANSWER;
	return finding_at(caller, walk.rights) & ~(walk.height ? RIGHTS_OF_ONE_NAME : 0);
}

static __always_inline finding_t walk(const struct caller *caller, address_t mount,
				      address_t dentry)
{
	const finding_t finding = walk_quickly_at(caller, mount, dentry);

	return finding & FOUND_NO_ANSWER ? walk_with_care(caller, mount, dentry) : finding;
}
