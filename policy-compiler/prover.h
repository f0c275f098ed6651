/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the parts of the prover share. Their functions return true to stop the search: a
 * counterexample is confirmed, or the steps have run out.
 */
#pragma once

#include "policy-compiler/explore.h"
#include "policy-compiler/index.h"
#include "policy-compiler/prove.h"

/* In steps. */
#define DECISION_COST 64U
#define CONFIRMATION_COST 8192U

enum side {
	CANDIDATE,
	BOUNDARY,
	SIDES,
};

#define SIDE_FOREACH(side) for (enum side side = CANDIDATE; (side) < SIDES; (side)++)

/* What a sandbox has read, and the marks that this sets under each policy. */
struct history {
	uint32_t marks[SIDES];
	const char *reads[FLOWS_MAX];
	size_t read_count;
};

struct prover {
	const struct image *images[SIDES];
	struct proof *proof;
	struct arena *arena;
	struct view view;
	uint64_t steps;
	struct history history;

	/* The connection at hand, and as much of a question about it as is known. */
	struct policy_connection connections[SIDES];
	struct question question;
	const char *authority;
	word_vector endpoints[SIDES]; /* those on its host and port, for any binary */
	text_vector paths, methods;   /* classes there; empty until first needed */
};

static inline bool prover_spend(struct prover *prover, uint64_t cost)
{
	return budget_spend(&prover->steps, cost);
}

/* Makes the question the counterexample, if `explain` agrees that it is one. */
bool prover_confirm(struct prover *prover, const struct question *question);

/* Notes what keeps the proof from being "within", and returns false to go on looking. */
bool prover_doubt(struct prover *prover, const char *format, ...) PRINTF_LIKE(2);

/* A difference that the evaluator has shown: confirmed, or else a doubt. */
bool prover_offer(struct prover *prover, const struct question *question);

enum path_nature {
	NATURE_REAL,
	NATURE_LINKED,	    /* it leads through a symlink */
	NATURE_REPLACEABLE, /* through one that the candidate could put a real file in place of */
};

enum path_nature prover_path_nature(const struct prover *prover, const char *path);

/* As explore(), but a class that has a path free of symlinks is stood for by such a path. */
bool prover_explore_programs(struct prover *prover, track_vector *tracks, text_vector *paths);

bool prove_exec(struct prover *prover);
bool prove_network(struct prover *prover);

/* The connections are both allowed, and the boundary's is read by the proxy. */
bool prove_requests(struct prover *prover);

/* Both sides have let the request through, and at least one goes on to read what it carries. */
bool prove_operations(struct prover *prover, const struct policy_request *request,
		      const struct decision decisions[SIDES]);

/* Adds a track for each part of the hosts' indexes, on both sides. */
void prover_track_indexes(const struct prover *prover, enum index_key key, track_vector *tracks);

/* Globs that an allow needs of every value, or a deny of one. */
struct value_test {
	const char *key;
	struct track track;
	bool denies;
};

typedef VECTOR(struct value_test) test_vector;

/* Values that occur together. */
struct value_set {
	const char *value;
	const struct value_set *others;
};

/* For one key: the sets of values that its tests can tell apart, and the one being tried. */
struct choice {
	const char *key;
	const struct value_set **sets; /* the first is NULL: the key is absent */
	uint32_t count, current;
};

typedef VECTOR(struct choice) choice_vector;

/* Adds the conditions of the matchers, on both sides, that the indexes have for the text. */
void prover_collect_conditions(const struct prover *prover, enum index_key key, const char *text,
			       test_vector *tests);

/* Groups the tests by key. `unclear` is a value that cannot be judged, or NULL. */
bool prover_make_choices(struct prover *prover, test_vector *tests, enum grammar grammar,
			 const char *unclear, struct arena *arena, choice_vector *choices);

/* Moves on to the next combination; false when all have been tried and the first is back. */
bool choices_advance(choice_vector *choices);
