/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Glob syntax, read into a nondeterministic automaton for glob.c. Patterns share the nodes of a
 * common beginning, which keeps the sets of live nodes small however many patterns there are.
 */
#pragma once

#include "policy-compiler/glob.h"

#define NFA_ROOT 0
/* Ends a chain of edges or of marks; their first slots are unused. */
#define NFA_END 0

#define BYTE_VALUES 256
#define BYTE_SET_WORDS (BYTE_VALUES / 64)

/* Every byte is a member if `usual` is, except those in `exceptions`. */
struct byte_set {
	uint64_t exceptions[BYTE_SET_WORDS];
	uint64_t usual;
};

enum nfa_edge_kind {
	NFA_BYTE,
	NFA_SET,
	/* The other two consume nothing. */
	NFA_REPEAT,   /* to a node that loops on the set */
	NFA_OPTIONAL, /* past any number of segments */
};

struct nfa_edge {
	enum nfa_edge_kind kind;
	uint32_t value; /* a byte, or a set's id */
	uint32_t target;
	uint32_t next;
};

struct nfa_mark {
	uint32_t id;
	uint32_t next;
};

struct nfa_node {
	uint32_t edges; /* those that consume a byte */
	uint32_t skips; /* those that do not */
	uint32_t loop;	/* one more than the id of the set that it loops on, or 0 */
	uint32_t marks; /* the globs that end here */
};

struct nfa {
	VECTOR(struct nfa_node) nodes;
	VECTOR(struct nfa_edge) edges;
	VECTOR(struct nfa_mark) marks;
	struct interner sets; /* of struct byte_set */
};

static inline void byte_set_except(struct byte_set *set, unsigned int byte)
{
	set->exceptions[byte / 64] |= 1ULL << byte % 64;
}

static inline bool byte_set_has(const struct byte_set *set, unsigned int byte)
{
	return (set->exceptions[byte / 64] >> byte % 64 & 1) != set->usual;
}

/* Leaves only the root. Call it before the first pattern too. */
void nfa_reset(struct nfa *nfa);
void nfa_add(struct nfa *nfa, const struct glob *glob);
void nfa_clear(struct nfa *nfa);

/* What follows the escape, class or single byte that the pattern starts with. */
const char *glob_skip_token(const char *pattern);
