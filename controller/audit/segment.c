// SPDX-License-Identifier: Apache-2.0
#include "controller/audit/segment.h"

#include "common/file.h"

#include <sha2.h>

struct audit_segment_name audit_segment_name(uint32_t number)
{
	struct audit_segment_name name;

	snprintf(name.text, sizeof(name.text), "%010u.log", number);
	return name;
}

int audit_segment_range(int dir_fd, uint32_t after, uint32_t *ret_first, uint32_t *ret_last)
{
	AUTO(closedir) DIR *directory = directory_open(dir_fd, ".");
	const struct dirent *entry;

	if (!directory)
		return -errno;
	*ret_first = *ret_last = 0;
	while ((entry = directory_next(directory))) {
		uint32_t number = (uint32_t)strtoul(entry->d_name, NULL, 10);

		if (number <= after || !streq(entry->d_name, audit_segment_name(number).text))
			continue;
		*ret_first = MIN(*ret_first ?: number, number);
		*ret_last = MAX(*ret_last, number);
	}
	return 0;
}

int audit_header_read(int fd, struct audit_file_header *ret_header)
{
	struct audit_file_header header;
	ssize_t size = pread(fd, &header, sizeof(header), 0);

	if (size < 0)
		return -errno;
	if (size != sizeof(header) ||
	    memcmp(header.magic, AUDIT_FILE_MAGIC, sizeof(header.magic)) != 0)
		return -EBADMSG;
	if (header.version != AUDIT_FORMAT_VERSION)
		return -EPROTONOSUPPORT;
	*ret_header = header;
	return 0;
}

int audit_header_write(int fd, uint32_t segment, const struct audit_link *link)
{
	struct audit_file_header header = {
		.version = AUDIT_FORMAT_VERSION,
		.segment = segment,
		.link = *link,
	};
	ssize_t written;

	memcpy(header.magic, AUDIT_FILE_MAGIC, sizeof(header.magic));
	written = pwrite(fd, &header, sizeof(header), 0);
	if (written < 0)
		return -errno;
	return written == sizeof(header) ? 0 : -ENOSPC;
}

void audit_link_extend(struct audit_link *link, struct audit_block *block)
{
	SHA2_CTX context;

	memcpy(block->hash, link->hash, sizeof(block->hash));
	SHA256Init(&context);
	SHA256Update(&context, (const uint8_t *)block, block->size);
	SHA256Final(link->hash, &context);
	memcpy(block->hash, link->hash, sizeof(block->hash));
	link->sequence = block->sequence + block->record_count;
}
