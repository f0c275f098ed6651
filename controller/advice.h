/* SPDX-License-Identifier: Apache-2.0 */
/* Says what change of policy would allow a violation. */
#pragma once

#include "controller/audit/line.h"

/* Appends a short instruction, or nothing if no rule could allow the event. */
void advice_add_fix(struct audit_line *line, const struct audit_event *event);
