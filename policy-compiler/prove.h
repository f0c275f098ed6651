/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Decides whether a candidate policy allows anything that a boundary does not.
 *
 * The evaluator sees an input only through what the automata accept and which ranges hold it. So
 * the prover splits each kind of input into the classes that the two images can tell apart, and
 * asks the evaluator about one member of each. It has no idea of its own of what a rule means.
 */
#pragma once

#include "common/json.h"
#include "policy-compiler/question.h"

/* About two seconds of work. */
#define PROOF_STEPS_DEFAULT 400000000U

/* The values are `osbpf prove`'s exit statuses. */
enum proof_result {
	PROOF_WITHIN = 0,
	PROOF_EXCEEDS = 1,
	PROOF_UNDECIDED = 3,
};

/* Starts zeroed, or with `steps_max` set. Texts last until proof_clear(), and are not escaped. */
struct proof {
	uint64_t steps_max;
	enum proof_result result;
	/* Unless within: what exceeds the boundary, or why that could not be settled. */
	const char *reason;
	/*
	 * An access that question_ask() allows under the candidate and denies under the boundary.
	 * Its kind is QUESTION_NONE when what exceeds is a resource limit.
	 */
	struct question counterexample;
	struct arena arena;
};

/*
 * Compile both images under the same context, which gives the view. Only PROOF_WITHIN may be taken
 * as permission. Returns `proof->result`.
 */
enum proof_result policy_prove(const struct image *candidate, const struct image *boundary,
			       const struct policy_context *context, struct proof *proof);

/* The counterexample as an array of `osbpf explain` arguments; NULL if there is none. */
json_t *proof_arguments(const struct proof *proof);

/* The same as one line for a shell; empty if there is none. */
const char *proof_command_line(struct proof *proof);

void proof_clear(struct proof *proof);
#define proof_clear_at_scope_end proof_clear
