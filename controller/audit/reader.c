// SPDX-License-Identifier: Apache-2.0
#include "controller/audit/reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#define BUFFER_SIZE (2 * (size_t)AUDIT_BLOCK_MAX)
/* File times are coarser than the clock that stamps events. */
#define FILE_TIME_SLACK_SECONDS 2

int audit_reader_open(int dir_fd, uint32_t after, uint64_t since_ns,
		      struct audit_reader **ret_reader)
{
	AUTO(free) struct audit_reader *reader = malloc(sizeof(*reader));

	if (!reader)
		return -ENOMEM;
	*reader = (struct audit_reader){
		.segment = after,
		.dir_fd = dir_fd,
		.fd = -1,
		.since_ns = since_ns,
		.buffer = malloc(BUFFER_SIZE),
	};
	if (!reader->buffer)
		return -ENOMEM;
	*ret_reader = MOVE(reader);
	return 0;
}

static void close_segment(struct audit_reader *reader)
{
	if (reader->fd >= 0)
		close(MOVE_FD(reader->fd));
}

void audit_reader_free(struct audit_reader *reader)
{
	if (!reader)
		return;
	close_segment(reader);
	free(reader->buffer);
	free(reader);
}

/* Leaves no segment open if this one is too old to matter, or was just rotated away. */
static int open_segment(struct audit_reader *reader, uint32_t number, bool is_last)
{
	AUTO(close) int fd = -1;
	struct stat status;
	int err;

	close_segment(reader);
	reader->segment = number;
	reader->offset = reader->start = reader->end = 0;
	reader->buffer_offset = sizeof(reader->header);

	fd = openat(reader->dir_fd, audit_segment_name(number).text, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &status))
		return errno == ENOENT ? 0 : -errno;
	if (!is_last &&
	    (uint64_t)status.st_mtime + FILE_TIME_SLACK_SECONDS < reader->since_ns / AUDIT_SECOND)
		return 0;
	err = audit_header_read(fd, &reader->header);
	if (err)
		return err;
	reader->fd = MOVE_FD(fd);
	return 0;
}

/* 1 once `size` unread bytes are in the buffer, 0 if the segment ends first. */
static int fill(struct audit_reader *reader, size_t size)
{
	ssize_t got;

	if (reader->end - reader->start >= size)
		return 1;
	/* A part of a block is read afresh, since a writer that fails takes it back. */
	reader->buffer_offset += reader->start;
	reader->start = reader->end = 0;
	got = pread(reader->fd, reader->buffer, BUFFER_SIZE, (off_t)reader->buffer_offset);
	if (got < 0)
		return -errno;
	reader->end = (size_t)got;
	return reader->end >= size;
}

static int next_in_segment(struct audit_reader *reader, struct audit_block **ret_block)
{
	size_t needed = sizeof(struct audit_block);
	struct audit_block *block;

	if (reader->fd < 0)
		return 0;
	reader->offset = reader->buffer_offset + reader->start;
	do {
		int result = fill(reader, needed);

		if (result <= 0)
			return result;
		block = (struct audit_block *)(reader->buffer + reader->start);
		if (!audit_block_is_sound(block)) {
			/* Never hunt for the next header: a workload's text could pose as one. */
			close_segment(reader);
			return -EBADMSG;
		}
		needed = block->size;
	} while (needed > reader->end - reader->start);

	reader->start += block->size;
	*ret_block = block;
	return 1;
}

int audit_reader_next(struct audit_reader *reader, struct audit_block **ret_block)
{
	for (;;) {
		int result = next_in_segment(reader, ret_block);
		uint32_t next, last;

		if (result)
			return result;
		result = audit_segment_range(reader->dir_fd, reader->segment, &next, &last);
		if (result || !next)
			return result;
		/* Only now is this segment known to be complete. */
		result = next_in_segment(reader, ret_block)
				 ?: open_segment(reader, next, next == last);
		if (result)
			return result;
	}
}
