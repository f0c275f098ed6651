/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Stands between events and the store: folds repeats into counts, holds each sandbox to its quota,
 * and writes what has gathered in order of time.
 */
#pragma once

#include "controller/audit/store.h"

/* Each has a quota of its own, so that a flood of one leaves the others their detail. */
enum audit_class {
	AUDIT_CLASS_ROUTINE,
	AUDIT_CLASS_LOCAL_VIOLATION,
	AUDIT_CLASS_NETWORK_VIOLATION,
	AUDIT_CLASS_COUNT,
};

/* One sandbox's standing. Flush before changing its label or freeing it. */
struct audit_source {
	struct audit_label label;
	/* The rest is private, and starts at zero. */
	uint64_t spent[AUDIT_CLASS_COUNT];
	uint64_t refilled_ns;
};

/* Told of each record, with its number in the log, or 0 if the store refused it. */
typedef void audit_observer(struct audit_source *source, const struct audit_event *event,
			    uint64_t sequence);

struct audit_journal;

/* Borrows the store. The observer must not call the journal. */
int audit_journal_new(struct audit_store *store, audit_observer *observer,
		      struct audit_journal **ret_journal);

void audit_journal_free(struct audit_journal *journal);
DEFINE_AUTO(struct audit_journal *, audit_journal_free)

/* Copies the event, whose time and count are set. Flushes by itself when it is full. */
void audit_journal_add(struct audit_journal *journal, struct audit_source *source,
		       const struct audit_event *event);

bool audit_journal_is_empty(const struct audit_journal *journal);

/* Empties the journal, whatever the store's error. */
int audit_journal_flush(struct audit_journal *journal);
