/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Network rules that wait for a person's decision: drafted from a sandbox's recent denials, or
 * submitted by its workload. Only the latter are approved unasked, and only under
 * --auto-approve, within the sandbox's boundary.
 *
 * A proposal is {"id", "status", "by", "intent", "rule", "reason"}. An id is never used again
 * while its sandbox lives, so what is approved is what was shown.
 */
#pragma once

#include "controller/sandbox.h"

/* Returns the proposal, borrowed; or NULL, and the failure says why the rule is refused. */
const json_t *proposals_submit(const struct sandbox *sandbox, const json_t *rule,
			       const char *intent, struct failure *failure);

/* Borrowed; NULL if the sandbox has none with this id. */
json_t *proposals_find(const struct sandbox *sandbox, const char *id);

/*
 * A new array of described proposals, after drafting from the latest denials: those of one sandbox,
 * or with NULL of all that the caller controls.
 */
json_t *proposals_list(const struct caller *caller, const struct sandbox *only, bool with_decided);

void proposals_forget(const struct sandbox *sandbox);
