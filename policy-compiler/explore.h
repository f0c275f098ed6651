/* SPDX-License-Identifier: Apache-2.0 */
/* Finds one text, a shortest, for each way in which several automata can answer together. */
#pragma once

#include "bpf/abi_automaton.h"
#include "policy-compiler/memory.h"

/* Which texts can occur at all. */
enum grammar {
	GRAMMAR_TEXT,
	GRAMMAR_ARGUMENT, /* text with no `..` between slashes */
	GRAMMAR_HOST,
	GRAMMAR_FILE,	/* an absolute, normalised path */
	GRAMMAR_TARGET, /* a canonical request path; those with %2F are classes apart */
	GRAMMAR_GRAPHQL_NAME,
	GRAMMAR_TOOL_NAME,
	GRAMMAR_METHOD, /* text that is not empty */
};

struct track {
	const struct automaton_cell *cells;
	uint32_t state;
};

typedef VECTOR(struct track) track_vector;
typedef VECTOR(const char *) text_vector;

/* Takes from the steps left; false, for good, once they have run out. */
static inline bool budget_spend(uint64_t *steps, uint64_t cost)
{
	*steps -= MIN(*steps, cost);
	return *steps > 0;
}

/* Appends the texts, which go in the arena. Returns false if the steps ran out first. */
bool explore(const track_vector *tracks, enum grammar grammar, uint64_t *steps, struct arena *arena,
	     text_vector *texts);
