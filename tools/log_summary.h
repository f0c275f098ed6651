/* SPDX-License-Identifier: Apache-2.0 */
/* `logs --summary`: totals for each sandbox, and its commonest violations. */
#pragma once

#include "controller/audit/block.h"

struct log_summary {
	struct summary_sandbox *sandboxes;
};

/* Fits struct log_query; the context is a zeroed summary. */
void log_summary_add(const struct audit_label *label, const struct audit_event *event,
		     uint64_t sequence, void *context);

/* Prints the summary and frees what it holds. */
void log_summary_finish(struct log_summary *summary, bool json);
