/* SPDX-License-Identifier: Apache-2.0 */
/* What the controller remembers of each sandbox's events, shared by the files that serve them. */
#pragma once

#include "controller/audit/journal.h"
#include "controller/events.h"

/* How many different recent violations are kept, for files and processes and for the network. */
#define RECENT_MAX 32

struct source {
	struct audit_source audit;
	/* Since this controller started. */
	uint64_t counts[AUDIT_KIND_COUNT][AUDIT_VERDICT_COUNT];
	/* Owned; repeats are folded in. The network's are the second half. */
	struct audit_event *recent[2 * RECENT_MAX];
	/* The advisor's: see proposals.c. NULL until it is first needed. */
	json_t *proposals;
	uint64_t advisor_debt_ns;
	uint64_t unwritten;   /* events that the store refused, not yet reported */
	uint64_t kernel_lost; /* how much of the kernel's count has been reported */
	/* A removed sandbox's source stays a little, for late events and for `run`'s summary. */
	uint64_t removed_ns;
	UT_hash_handle hh;
};

/* Id 0 is the instance's, which comes first. */
struct source *source_by_id(uint32_t id);
struct source *source_next(const struct source *source);

/* Makes the source if need be. Flush the journal before relabelling one. NULL without memory. */
struct source *source_label(const struct sandbox *sandbox);
bool source_is_current(const struct source *source, const struct sandbox *sandbox);

void source_count(struct source *source, const struct audit_event *event);

/* Frees those removed before the time, and says whether other removed ones are left. */
bool sources_expire(uint64_t before_ns);
void sources_free(void);

/* The log's directory; borrowed. */
int events_directory_fd(void);

/* As events_sync(), and waits for the disk. */
void events_commit(void);

void events_set_size_limit(uint64_t bytes);
