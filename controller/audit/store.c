// SPDX-License-Identifier: Apache-2.0
#include "controller/audit/store.h"

#include "common/file.h"
#include "controller/audit/reader.h"

/* The size limit is split into this many segments. */
#define SEGMENTS 64
#define LOG_FILE_MODE 0600
#define UNFINISHED_NAME "segment.new"

static uint64_t segment_limit(const struct audit_store *store)
{
	return MAX(store->size_limit / SEGMENTS,
		   sizeof(struct audit_file_header) + AUDIT_BLOCK_MAX);
}

static int write_anchor(const struct audit_store *store)
{
	return audit_header_write(store->anchor_fd, store->oldest, &store->head);
}

int audit_store_commit(struct audit_store *store)
{
	if (!store->dirty || store->fd < 0)
		return 0;
	/* In this order, a power cut never leaves the anchor ahead of the log. */
	if (fdatasync(store->fd))
		return -errno;
	store->dirty = false;
	return write_anchor(store);
}

static uint64_t segment_size(const struct audit_store *store, uint32_t number)
{
	struct stat status;

	if (fstatat(store->dir_fd, audit_segment_name(number).text, &status, 0))
		return 0;
	return (uint64_t)status.st_size;
}

/* Deletes the oldest segments, leaving room for a new one to fill. */
static int make_room(struct audit_store *store)
{
	uint32_t doomed = store->oldest, kept = store->newest;
	uint64_t total = segment_limit(store) + segment_size(store, kept);
	int err;

	while (kept > doomed && (total += segment_size(store, kept - 1)) <= store->size_limit)
		kept--;
	if (kept <= doomed)
		return 0;

	/* The anchor goes first, or a crash here would look like tampering. */
	store->oldest = kept;
	err = write_anchor(store);
	if (err || fdatasync(store->anchor_fd)) {
		store->oldest = doomed;
		return err ?: -errno;
	}
	for (; doomed < kept; doomed++)
		unlinkat(store->dir_fd, audit_segment_name(doomed).text, 0);
	return 0;
}

static int start_segment(struct audit_store *store)
{
	uint32_t number = store->newest + 1;
	AUTO(close) int fd = -1;
	int err = audit_store_commit(store) ?: make_room(store);

	if (err)
		return err;
	/* Readers never see a segment without its header. */
	fd = openat(store->dir_fd, UNFINISHED_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC,
		    LOG_FILE_MODE);
	if (fd < 0)
		return -errno;
	err = audit_header_write(fd, number, &store->head);
	if (err)
		return err;
	if (renameat(store->dir_fd, UNFINISHED_NAME, store->dir_fd,
		     audit_segment_name(number).text))
		return -errno;

	if (store->fd >= 0)
		close(store->fd);
	store->fd = MOVE_FD(fd);
	store->newest = number;
	store->size = sizeof(struct audit_file_header);
	store->dirty = true;
	return 0;
}

/* Finds the head in the newest segment, and opens that for appending if it ends cleanly. */
static int resume_segment(struct audit_store *store)
{
	AUTO(audit_reader_free) struct audit_reader *reader = NULL;
	int result = audit_reader_open(store->dir_fd, store->newest - 1, 0, &reader);
	struct audit_link end = { 0 };
	struct audit_block *block;

	if (result)
		return result;
	while ((result = audit_reader_next(reader, &block)) > 0) {
		end.sequence = block->sequence + block->record_count;
		memcpy(end.hash, block->hash, sizeof(end.hash));
	}
	if (result && result != -EBADMSG)
		return result;
	if (!end.sequence)
		end = reader->header.link;

	/* Going on from the anchor keeps the gap where --verify finds it. */
	store->was_torn = result || end.sequence < store->head.sequence ||
			  reader->offset != segment_size(store, store->newest);
	if (end.sequence > store->head.sequence)
		store->head = end;
	if (store->was_torn)
		return 0;

	store->size = reader->offset;
	store->fd =
		openat(store->dir_fd, audit_segment_name(store->newest).text, O_WRONLY | O_CLOEXEC);
	return store->fd < 0 ? -errno : 0;
}

static int recover(struct audit_store *store)
{
	struct audit_file_header anchor = { .link.sequence = 1 };
	int err = audit_header_read(store->anchor_fd, &anchor);
	uint32_t first;

	if (err && err != -EBADMSG)
		return err;
	err = audit_segment_range(store->dir_fd, 0, &first, &store->newest);
	if (err)
		return err;
	store->head = anchor.link;
	store->oldest = anchor.segment ?: first ?: 1;
	if (store->newest)
		return resume_segment(store);
	store->newest = store->oldest - 1;
	store->was_torn = store->head.sequence > 1;
	return 0;
}

int audit_store_open(int dir_fd, uint64_t size_limit, struct audit_store **ret_store)
{
	AUTO(audit_store_free) struct audit_store *store = malloc(sizeof(*store));
	int err;

	if (!store)
		return -ENOMEM;
	*store = (struct audit_store){ .size_limit = size_limit, .dir_fd = dir_fd, .fd = -1 };
	store->anchor_fd =
		openat(dir_fd, AUDIT_ANCHOR_NAME, O_RDWR | O_CREAT | O_CLOEXEC, LOG_FILE_MODE);
	if (store->anchor_fd < 0)
		return -errno;
	err = recover(store);
	if (!err && store->head.sequence == 1)
		err = write_anchor(store);
	if (err)
		return err;
	*ret_store = MOVE(store);
	return 0;
}

void audit_store_free(struct audit_store *store)
{
	if (!store)
		return;
	audit_store_commit(store);
	if (store->fd >= 0)
		close(store->fd);
	if (store->anchor_fd >= 0)
		close(store->anchor_fd);
	free(store);
}

int audit_store_append(struct audit_store *store, struct audit_block *block)
{
	struct audit_link head = store->head;
	ssize_t written;
	int err;

	if (store->fd < 0 || store->size + block->size > segment_limit(store)) {
		err = start_segment(store);
		if (err)
			return err;
	}
	block->sequence = head.sequence;
	audit_link_extend(&head, block);

	written = pwrite(store->fd, block, block->size, (off_t)store->size);
	if (written != (ssize_t)block->size) {
		err = written < 0 ? -errno : -ENOSPC;
		/* If the part cannot be taken back, the next block starts a new segment. */
		if (ftruncate(store->fd, (off_t)store->size))
			store->size = segment_limit(store);
		return err;
	}
	store->size += block->size;
	store->head = head;
	store->dirty = true;
	return 0;
}
