/* SPDX-License-Identifier: Apache-2.0 */
/* The controller's side of http://policy.local, where a workload reads its policy and asks for
 * more. */
#pragma once

#include "controller/sandbox.h"

/* The rule that lets any program reach it, in the form of provider_rules(). */
json_t *advisor_rule(void);

/* The question has "method", "path", "query" and "body" (text); the answer, "status" and "body". */
json_t *advisor_answer(const struct sandbox *sandbox, const json_t *question);
