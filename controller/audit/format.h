/* SPDX-License-Identifier: Apache-2.0 */
/* A record for people and as OCSF. Each function appends to the line, and adds no newline. */
#pragma once

#include "controller/audit/block.h"
#include "controller/audit/line.h"

/* What was tried, such as "read /etc/shadow" or "POST https://example.com/v1". */
void audit_format_action(struct audit_line *line, const struct audit_event *event);

/* The verdict, the action, who did it and why; without time or sandbox. */
void audit_format_message(struct audit_line *line, const struct audit_event *event);

void audit_format_text(struct audit_line *line, const struct audit_label *label,
		       const struct audit_event *event);

/* Appends the request's URL, unescaped. */
void audit_format_raw_url(struct audit_line *line, const struct audit_event *event);

void audit_format_ocsf(struct audit_line *line, const struct audit_label *label,
		       const struct audit_event *event, uint64_t sequence);
