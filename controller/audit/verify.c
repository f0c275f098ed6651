// SPDX-License-Identifier: Apache-2.0
#include "controller/audit/verify.h"

#include "controller/audit/reader.h"

#include <fcntl.h>
#include <inttypes.h>

struct walk {
	struct audit_file_header anchor;
	struct audit_proof proof;
	uint32_t segment;
	struct failure *failure;
};

static int read_anchor(int dir_fd, struct audit_file_header *ret_anchor)
{
	AUTO(close) int fd = openat(dir_fd, AUDIT_ANCHOR_NAME, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? -errno : audit_header_read(fd, ret_anchor);
}

static int report_gap(const struct walk *walk, uint64_t next_present, const char *where)
{
	return fail(walk->failure, EBADMSG, "records %" PRIu64 " to %" PRIu64 " are missing, %s",
		    walk->proof.head.sequence, next_present - 1, where);
}

static int enter_segment(struct walk *walk, const struct audit_reader *reader)
{
	const struct audit_link *start = &reader->header.link;
	struct audit_segment_name name = audit_segment_name(reader->segment);

	if (!walk->segment) {
		if (reader->segment > walk->anchor.segment)
			return fail(walk->failure, EBADMSG,
				    "%s is missing or empty, and rotation did not remove it",
				    audit_segment_name(walk->anchor.segment).text);
		walk->proof.head = reader->segment == 1 ? walk->proof.head : *start;
		walk->proof.first_sequence = walk->proof.head.sequence;
	}
	walk->segment = reader->segment;
	if (start->sequence > walk->proof.head.sequence)
		return report_gap(walk, start->sequence,
				  "at the end of a segment or in a whole one");
	if (reader->header.segment != reader->segment ||
	    memcmp(start, &walk->proof.head, sizeof(*start)) != 0)
		return fail(walk->failure, EBADMSG, "%s does not continue the records before it",
			    name.text);
	return 0;
}

static int check_block(struct walk *walk, const struct audit_reader *reader,
		       struct audit_block *block)
{
	struct audit_link *head = &walk->proof.head;
	uint64_t expected = head->sequence;
	uint8_t stored[AUDIT_HASH_SIZE];

	if (block->sequence > expected)
		return report_gap(walk, block->sequence, "inside a segment");
	memcpy(stored, block->hash, sizeof(stored));
	audit_link_extend(head, block);
	if (memcmp(stored, head->hash, sizeof(stored)) != 0)
		return fail(walk->failure, EBADMSG,
			    "the block that starts with record %" PRIu64
			    " was changed (%s, byte %" PRIu64 ")",
			    expected, audit_segment_name(reader->segment).text, reader->offset);

	if (expected < walk->anchor.link.sequence && head->sequence >= walk->anchor.link.sequence &&
	    memcmp(head, &walk->anchor.link, sizeof(*head)) != 0)
		return fail(walk->failure, EBADMSG,
			    "the records before %" PRIu64 " are not the ones that were anchored",
			    walk->anchor.link.sequence);
	return 0;
}

static int walk_log(int dir_fd, struct walk *walk)
{
	AUTO(audit_reader_free) struct audit_reader *reader = NULL;
	int result = audit_reader_open(dir_fd, walk->anchor.segment - 1, 0, &reader);
	struct audit_block *block;

	if (result)
		return fail(walk->failure, result, "cannot read the log: %m");
	while ((result = audit_reader_next(reader, &block)) > 0) {
		if (reader->segment != walk->segment && (result = enter_segment(walk, reader)))
			return result;
		result = check_block(walk, reader, block);
		if (result)
			return result;
	}
	if (result == -EBADMSG || result == -EPROTONOSUPPORT)
		return fail(walk->failure, EBADMSG, "%s is damaged at byte %" PRIu64,
			    audit_segment_name(reader->segment).text, reader->offset);
	if (result)
		return fail(walk->failure, result, "cannot read the log: %m");
	if (walk->proof.head.sequence < walk->anchor.link.sequence)
		return report_gap(walk, walk->anchor.link.sequence, "at the end of the log");
	return 0;
}

int audit_verify(int dir_fd, struct audit_proof *ret_proof, struct failure *failure)
{
	uint32_t oldest = 0;
	int err = 0;

	/* Rotation may overtake the walk: a failure counts only if the anchor's start stood still.
	 */
	for (;;) {
		struct walk walk = {
			.proof = { .first_sequence = 1, .head.sequence = 1 },
			.failure = failure,
		};
		int anchor_err = read_anchor(dir_fd, &walk.anchor);

		if (anchor_err)
			return fail(failure, anchor_err, "cannot read the log's anchor: %m");
		if (err && walk.anchor.segment == oldest)
			return err;
		oldest = walk.anchor.segment;
		err = walk_log(dir_fd, &walk);
		if (!err) {
			*ret_proof = walk.proof;
			return 0;
		}
	}
}
