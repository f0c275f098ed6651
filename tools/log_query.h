/* SPDX-License-Identifier: Apache-2.0 */
/* Runs a query over the audit log: from its files for root, through the controller for others. */
#pragma once

#include "controller/audit/block.h"

struct log_query {
	/* Zero, or NULL, selects everything. */
	const char *name;
	bool by_owner;
	uid_t owner;
	uint32_t kinds, verdicts; /* masks of 1 << value */
	uint64_t since_ns, until_ns;
	bool follow;
	/* The arguments last only for the call. */
	void (*visit)(const struct audit_label *label, const struct audit_event *event,
		      uint64_t sequence, void *context);
	void *context;

	/* Results: whether the log knows the sandbox, and its lost events that were not selected.
	 */
	bool name_seen;
	uint64_t lost;
};

/* Prints its own errors, and returns an exit status. */
int log_query_run(struct log_query *query);

/* For root: has the log brought up to date, and opens its directory. Returns an exit status. */
int log_open_directory(bool commit, int *ret_fd);
