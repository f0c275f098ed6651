/* SPDX-License-Identifier: Apache-2.0 */
/* Checks a proposed rule, and says what it would give. */
#pragma once

#include "common/audit_event.h"
#include "common/failure.h"
#include "common/json.h"

struct image;

#define PROPOSAL_TEXT_MAX 8192

/* The policy fragment that adds the rule under a key of its own. The caller frees it. */
char *proposal_text(const char *id, const json_t *rule);

/* -EINVAL unless the rule, alone, is one that a proposal may be. */
int proposal_check(const json_t *rule, struct failure *failure);

/* The same in a worker, for a rule that a workload wrote. */
int proposal_check_apart(const json_t *rule, struct failure *failure);

/* For a rule from rule_for_event(): whether the image still lacks it, for a process like that. */
bool proposal_is_needed(const struct image *image, const json_t *rule, struct audit_text ancestors);

/* Whether the rule names a host that one of the image's credentials is bound to. */
bool proposal_may_carry_credential(const struct image *image, const json_t *rule);

/* Sets "summary", "access" and "warnings", escaped, in `out`. The rule has been checked. */
void proposal_describe(const struct image *image, const json_t *rule, json_t *out);
