/* SPDX-License-Identifier: GPL-2.0-only */
/* Looks up the trie of file rules, and packs what was found. */
#pragma once

#include "bpf/lsm_caller.h"

#include <linux/magic.h>

#define FILE_PAGES_MAX 16384
#define TAINTS_MAX 16384
#define EACH_BYTE(byte) (0x0101010101010101ULL * (byte))

PINNED_HASH(osbpf_files, struct osbpf_file_key, struct osbpf_file_page, FILE_PAGES_MAX);
PINNED_HASH(osbpf_taints, struct osbpf_file_key, struct osbpf_taint, TAINTS_MAX);
PINNED_MAP(osbpf_hot_files, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, __u32, struct osbpf_file_page,
	   OSBPF_HOT_PAGES);

/* A walk's result: rights in the low byte, then these flags, then the deciding rule. */
typedef __u32 finding_t;

enum {
	/* The file is not below the task's root. */
	FOUND_ELSEWHERE = 1 << 8,
	/* A bound ran out, or renames kept getting in the way. */
	FOUND_NO_ANSWER = 1 << 9,
	/* No policy can grant it. */
	FOUND_FORBIDDEN = 1 << 10,
	/* A flow rule has closed it. */
	FOUND_CLOSED = 1 << 11,
};

#define FINDING_RULE_SHIFT 16
#define FINDING_WITHOUT_RULE(flags) ((finding_t)OSBPF_NO_FILE_RULE << FINDING_RULE_SHIFT | (flags))
#define FINDING_RULE(finding) ((finding) >> FINDING_RULE_SHIFT & ~OSBPF_RULE_HAS_TAINT)
#define FOUND_TAINT ((finding_t)OSBPF_RULE_HAS_TAINT << FINDING_RULE_SHIFT)
#define NO_ANSWER FINDING_WITHOUT_RULE(FOUND_NO_ANSWER)
#define RIGHTS_OF_ONE_NAME (OSBPF_RIGHT_FIXED | OSBPF_RIGHT_MIXED)

static __always_inline const struct osbpf_file_page *file_page(__u32 generation, __u32 number)
{
	const __u32 row = generation % OSBPF_HOT_PAGES;
	const struct osbpf_file_page *page = bpf_map_lookup_elem(&osbpf_hot_files, &row);
	struct osbpf_file_key key;

	if (likely(page && !number && generation && page->header.generation == generation))
		return page;
	key = (struct osbpf_file_key){ generation, number };
	return bpf_map_lookup_elem(&osbpf_files, &key);
}

/* A row that is missing sets, and is closed by, every mark. */
static __always_inline struct osbpf_taint finding_taint(const struct caller *caller,
							finding_t finding)
{
	const struct osbpf_file_key key = { caller->generation, FINDING_RULE(finding) };
	const struct osbpf_taint *taint;

	if (!(finding & FOUND_TAINT))
		return (struct osbpf_taint){};
	taint = bpf_map_lookup_elem(&osbpf_taints, &key);
	return taint ? *taint : (struct osbpf_taint){ ~0U, ~0U };
}

/* Its lowest bit lies in the word's first NUL; 0 if the name goes on. */
static __always_inline __u64 name_end(__u64 word)
{
	return (word - EACH_BYTE(0x01)) & ~word & EACH_BYTE(0x80);
}

/* Drops what follows the NUL, which is left over from other names. */
static __always_inline __u64 name_piece(__u64 word)
{
	return word & (name_end(word) - 1);
}

static __always_inline bool edge_matches(const struct osbpf_file_edge *edge, __u64 node,
					 __u64 piece)
{
	return *(const __u64 *)edge->name == piece && edge->from == node;
}

static __always_inline __u32 rights_packed(const struct osbpf_rights *rights)
{
	return *(const __u32 *)rights;
}

/* For the very name that has these rights. */
static __always_inline finding_t finding_at(const struct caller *caller, __u32 packed)
{
	return (packed >> FINDING_RULE_SHIFT << FINDING_RULE_SHIFT) |
	       (__u8)(caller_is_attached(caller) ? packed >> 8 : packed);
}

/* Where names match without regard to case, another spelling may be a name that has a rule. */
VERIFIED_ONCE int names_are_inexact(address_t dentry)
{
	const address_t table = READ(dentry___lsm, dentry, d_op);

	return table && READ(dentry_operations___lsm, table, d_compare) &&
	       dentry_magic(dentry) != PROC_SUPER_MAGIC;
}

/* For what is at or below `child`, whose name the trie lacks, in a directory with these rights. */
static __always_inline finding_t finding_below(const struct caller *caller, __u32 packed,
					       address_t child)
{
	const finding_t finding = finding_at(caller, packed);

	if (unlikely(finding & OSBPF_RIGHT_MIXED) && finding & OSBPF_RIGHT_READ &&
	    names_are_inexact(child))
		return NO_ANSWER;
	return finding & ~RIGHTS_OF_ONE_NAME;
}
