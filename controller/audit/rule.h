/* SPDX-License-Identifier: Apache-2.0 */
/* From an event to the policy text that would allow it. */
#pragma once

#include "common/json.h"
#include "controller/audit/line.h"

/* Whether a policy can spell the text, and a person read it there. */
bool rule_is_printable(struct audit_text text);

/* Whether a policy that lists this text would match it alone, rather than take it as a glob. */
bool rule_is_literal(struct audit_text text);

/* Whether the event is a violation that adding a rule would end. */
bool rule_could_allow(const struct audit_event *event);

/*
 * The narrowest network rule for an outgoing TCP connection or a request. NULL for any other
 * event, and if the workload chose a name that would make the rule wider.
 */
json_t *rule_for_event(const struct audit_event *event);

/* The path that a file rule needs: an entry is made or removed by a right on its directory. */
struct audit_text rule_path_for_event(const struct audit_event *event);

/* Appends the value as YAML in flow style. */
void line_add_yaml(struct audit_line *line, const json_t *value);

/* Appends a short instruction for allowing the event, or nothing if no rule could. */
void line_add_advice(struct audit_line *line, const struct audit_event *event);
