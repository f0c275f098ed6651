/* SPDX-License-Identifier: Apache-2.0 */
/* Appends blocks to the log: numbers and chains them, and rotates. There is one writer. */
#pragma once

#include "controller/audit/segment.h"

struct audit_store {
	struct audit_link head;
	/* The most that all segments together take; may be changed at any time. */
	uint64_t size_limit;
	/* The last writer stopped inside a block, or the end of the log is missing. */
	bool was_torn;
	/* The rest is private. */
	int dir_fd, anchor_fd, fd;
	uint32_t oldest, newest;
	uint64_t size;
	bool dirty;
};

/* Goes on from what the directory holds, and destroys no evidence of damage. Borrows `dir_fd`. */
int audit_store_open(int dir_fd, uint64_t size_limit, struct audit_store **ret_store);

/* Commits first. */
void audit_store_free(struct audit_store *store);
DEFINE_AUTO(struct audit_store *, audit_store_free)

/* Fills in the block's sequence and hash. On failure the log is as it was. */
int audit_store_append(struct audit_store *store, struct audit_block *block);

/* Waits for the disk, then moves the anchor up to the head. */
int audit_store_commit(struct audit_store *store);
