/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The files of the log's directory. Segments are numbered from 1, and each is a header and then
 * blocks. The anchor says how far the log is known to reach, so that cutting either end shows.
 */
#pragma once

#include "controller/audit/block.h"

#define AUDIT_DIRECTORY "audit"
#define AUDIT_ANCHOR_NAME "anchor"
#define AUDIT_FILE_MAGIC "osbpflog"
#define AUDIT_FORMAT_VERSION 1

/* A place in the chain: the number of the next record, and the hash of all before it. */
struct audit_link {
	uint64_t sequence;
	uint8_t hash[AUDIT_HASH_SIZE];
};

/* Begins a segment, with its own number and where it starts; or is the anchor. */
struct audit_file_header {
	char magic[sizeof(AUDIT_FILE_MAGIC) - 1];
	uint32_t version;
	uint32_t segment; /* in the anchor, the oldest that rotation has kept */
	struct audit_link link;
};

struct audit_segment_name {
	char text[sizeof("4294967295.log")];
};

struct audit_segment_name audit_segment_name(uint32_t number);

/* The lowest and highest numbers above `after`; both 0 if there is none. */
int audit_segment_range(int dir_fd, uint32_t after, uint32_t *ret_first, uint32_t *ret_last);

/* -EBADMSG for what is no header, -EPROTONOSUPPORT for a later version's. */
int audit_header_read(int fd, struct audit_file_header *ret_header);
int audit_header_write(int fd, uint32_t segment, const struct audit_link *link);

/* Moves the link past the block, which is left holding the hash that it ought to have. */
void audit_link_extend(struct audit_link *link, struct audit_block *block);
