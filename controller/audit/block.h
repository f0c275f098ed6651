/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The unit of the stored log: records of one sandbox under one policy, behind a header that lets a
 * reader skip them all. A record leaves out each text that the one before it also had.
 */
#pragma once

#include "common/audit_event.h"

#define AUDIT_HASH_SIZE 32
#define AUDIT_NAME_SIZE 64
#define AUDIT_BLOCK_MAGIC 0x6b6c626fU /* "oblk" */
#define AUDIT_BLOCK_MAX (128U << 10)

/* Whose the records are. All zero for the instance, which is root's. */
struct audit_label {
	uint32_t sandbox;
	uint32_t owner;
	uint32_t revision;
	uint32_t reserved;
	uint8_t policy_hash[AUDIT_HASH_SIZE];
	char name[AUDIT_NAME_SIZE];
};

/* Stored as it lies in memory, padded to a multiple of 8 bytes. */
struct audit_block {
	/* SHA-256 of this block with the previous block's hash in this place. */
	uint8_t hash[AUDIT_HASH_SIZE];
	uint32_t magic;
	uint32_t size;
	uint64_t sequence; /* of the first record; records are numbered from 1 without gaps */
	uint64_t record_count;
	uint64_t first_ns; /* records are in order of time */
	uint64_t last_ns;  /* the end of the latest span */
	struct audit_label label;
	uint8_t records[];
};
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the log is little-endian");
_Static_assert(sizeof(struct audit_block) == 184, "the layout is stored data");

/* A place in a block that is being written or read. */
struct audit_cursor {
	size_t offset;
	uint64_t index;		  /* records passed */
	struct audit_event event; /* the last of them */
};

/* `block` has room for AUDIT_BLOCK_MAX bytes. */
void audit_block_begin(struct audit_block *block, const struct audit_label *label,
		       struct audit_cursor *cursor);

/*
 * Returns the bytes added, or 0 if the block is full. Events come in order of time, with no text
 * over AUDIT_TEXT_MAX, and their texts stay valid until the next call.
 */
size_t audit_block_add(struct audit_block *block, struct audit_cursor *cursor,
		       const struct audit_event *event);

/* Whether the header alone is sound, so that `size` bytes may be read. */
bool audit_block_is_sound(const struct audit_block *block);

/* Start with a zeroed cursor. 1: cursor->event is the next record; 0: the end; or -EBADMSG. */
int audit_block_next(const struct audit_block *block, struct audit_cursor *cursor);
