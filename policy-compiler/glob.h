/* SPDX-License-Identifier: Apache-2.0 */
/* The one glob compiler: many patterns in, one deterministic automaton (automaton.h) out. */
#pragma once

#include "bpf/abi_automaton.h"
#include "policy-compiler/memory.h"

#define GLOB_LENGTH_MAX 4096
/* What the braces of one pattern may multiply out to. */
#define GLOB_ALTERNATIVES_MAX 256
/* For one table, and for all the work of one compiler. */
#define GLOB_CELLS_MAX (8U << 20)
#define GLOB_STEPS_MAX (40U << 20)

enum glob_dialect {
	GLOB_LITERAL,
	GLOB_PATH,     /* `*` stops at a slash */
	GLOB_DOTTED,   /* `*` stops at a dot */
	GLOB_LOOSE,    /* `*` stops nowhere */
	GLOB_SELECTOR, /* as GLOB_LOOSE, and a final `**` segment may be missing, with its slash */
};

enum glob_ending {
	GLOB_AS_WRITTEN,
	GLOB_OR_SLASH,	 /* with or without a further slash */
	GLOB_THEN_SLASH, /* only with one */
};

struct glob {
	const char *prefix; /* literal text before the pattern, or NULL */
	const char *pattern;
	enum glob_dialect dialect;
	enum glob_ending ending;
	uint32_t id;
};

typedef VECTOR(struct glob) glob_vector;

/* Holds any number of automata; the first starts at AUTOMATON_START. Starts zeroed. */
struct cell_table {
	VECTOR(struct automaton_cell) cells;
	uint32_t search_from;
};

/* Says what a state accepts, from the ids of the globs that end there: ascending, at least one. */
struct glob_acceptor {
	uint32_t (*accept)(void *context, const uint32_t *ids, uint32_t count);
	void *context;
	/* States allowed beyond those that the patterns' length explains. */
	uint32_t spare_states;
};

/* Scratch space, kept from one automaton to the next. */
struct glob_compiler;

struct glob_compiler *glob_compiler_new(void);
void glob_compiler_free(struct glob_compiler *compiler);
DEFINE_AUTO(struct glob_compiler *, glob_compiler_free)

/* What is wrong with a pattern, or NULL. Only sound ones may be compiled. */
const char *glob_problem(const char *pattern);

/*
 * -E2BIG when these globs together need too many states: fewer at a time may fit. -ENOSPC when
 * the table or the compiler has reached its limit.
 */
int glob_compile(struct glob_compiler *compiler, const struct glob *globs, size_t count,
		 const struct glob_acceptor *acceptor, struct cell_table *table,
		 uint32_t *ret_start);

/* Whether some text is accepted from `a` and `b` but not from `unless`; true if too hard to tell.
 */
bool automata_intersect(const struct automaton_cell *cells, uint32_t a, uint32_t b,
			uint32_t unless);
