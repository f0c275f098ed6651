/* SPDX-License-Identifier: Apache-2.0 */
/* IP addresses and ranges. IPv4 is always held mapped (::ffff:a.b.c.d), so it has one form. */
#pragma once

#include "common/util.h"

#include <netinet/in.h>

#define ADDRESS_BITS 128
/* What an IPv4 prefix length is short of a mapped one. */
#define ADDRESS_MAPPED_BITS 96
#define ADDRESS_TEXT_MAX (INET6_ADDRSTRLEN + sizeof("/128"))
/* Stands for any public address in offline questions; it is only compared, never dialled. */
#define ADDRESS_PUBLIC_SAMPLE "11.22.33.44"

struct address_range {
	struct in6_addr first;
	uint32_t prefix_length; /* of 128 bits */
};

enum address_class {
	ADDRESS_PUBLIC,
	ADDRESS_INTERNAL,
	ADDRESS_LOOPBACK,
	ADDRESS_FORBIDDEN, /* link-local and unspecified: no rule opens these */
};

struct address_block {
	struct address_range range;
	enum address_class class;
};

/* All that is not public. No two overlap. */
extern const struct address_block address_blocks[];
extern const size_t address_block_count;

struct in6_addr address_from_ipv4(struct in_addr address);

/* Takes IPv4, or IPv6 with or without brackets; -EINVAL otherwise. */
int address_parse(const char *text, struct in6_addr *ret_address);

/* An address, or ADDRESS/LENGTH; bits past the prefix are dropped. */
int address_range_parse(const char *text, struct address_range *ret_range);

/* Returns `out`. A range of one address has no length. */
const char *address_range_format(const struct address_range *range, char out[ADDRESS_TEXT_MAX]);

bool address_range_contains(const struct address_range *range, const struct in6_addr *address);
bool address_range_covers(const struct address_range *outer, const struct address_range *inner);

/* By first address, then widest first, so a range sorts before those inside it. For qsort(). */
int address_range_compare(const void *a, const void *b);

enum address_class address_classify(const struct in6_addr *address);

/* The address just past the range; all zeros past the last. */
struct in6_addr address_range_end(const struct address_range *range);
