/* SPDX-License-Identifier: Apache-2.0 */
/* Reads the log's blocks in order, while it is being written and rotated. Takes no lock. */
#pragma once

#include "controller/audit/segment.h"

struct audit_reader {
	/* Where the block last returned, or the damage last reported, lies. */
	uint32_t segment;
	uint64_t offset;
	struct audit_file_header header;
	/* The rest is private. */
	int dir_fd, fd;
	uint64_t since_ns;
	char *buffer;
	size_t start, end;
	uint64_t buffer_offset;
};

/*
 * Reads the segments above `after`, leaving out any that was last written before `since_ns`.
 * Borrows the directory.
 */
int audit_reader_open(int dir_fd, uint32_t after, uint64_t since_ns,
		      struct audit_reader **ret_reader);

void audit_reader_free(struct audit_reader *reader);
DEFINE_AUTO(struct audit_reader *, audit_reader_free)

/*
 * 1: a block, valid until the next call. 0: no more for now; call again to follow the log.
 * -EBADMSG: the rest of a segment is damaged; the next call goes on with the next segment.
 */
int audit_reader_next(struct audit_reader *reader, struct audit_block **ret_block);
