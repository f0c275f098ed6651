// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <limits.h>

#define MAPPED_BYTES (ADDRESS_MAPPED_BITS / CHAR_BIT)
#define IPV6(length, ...) { { .s6_addr = { __VA_ARGS__ } }, length }
#define IPV4(length, ...) IPV6(ADDRESS_MAPPED_BITS + (length), [10] = 0xff, 0xff, __VA_ARGS__)

const struct address_block address_blocks[] = {
	{ IPV4(8, 0), ADDRESS_FORBIDDEN },
	{ IPV4(16, 169, 254), ADDRESS_FORBIDDEN },
	{ IPV6(128, 0), ADDRESS_FORBIDDEN },
	{ IPV6(10, 0xfe, 0x80), ADDRESS_FORBIDDEN },
	{ IPV4(8, 127), ADDRESS_LOOPBACK },
	{ IPV6(128, [15] = 1), ADDRESS_LOOPBACK },
	{ IPV4(8, 10), ADDRESS_INTERNAL },
	{ IPV4(10, 100, 64), ADDRESS_INTERNAL },
	{ IPV4(12, 172, 16), ADDRESS_INTERNAL },
	{ IPV4(24, 192, 0, 0), ADDRESS_INTERNAL },
	{ IPV4(24, 192, 0, 2), ADDRESS_INTERNAL },
	{ IPV4(16, 192, 168), ADDRESS_INTERNAL },
	{ IPV4(15, 198, 18), ADDRESS_INTERNAL },
	{ IPV4(24, 198, 51, 100), ADDRESS_INTERNAL },
	{ IPV4(24, 203, 0, 113), ADDRESS_INTERNAL },
	{ IPV4(32, 255, 255, 255, 255), ADDRESS_INTERNAL },
	{ IPV6(7, 0xfc), ADDRESS_INTERNAL },
};
const size_t address_block_count = ARRAY_SIZE(address_blocks);

struct in6_addr address_from_ipv4(struct in_addr address)
{
	struct address_range mapped = IPV4(0, 0);

	memcpy(&mapped.first.s6_addr[MAPPED_BYTES], &address, sizeof(address));
	return mapped.first;
}

static int parse_part(const char *text, size_t length, struct in6_addr *ret_address)
{
	char copy[INET6_ADDRSTRLEN];
	bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
	struct in_addr ipv4;

	if (bracketed) {
		text++;
		length -= 2;
	}
	if (length >= sizeof(copy))
		return -EINVAL;
	memcpy(copy, text, length);
	copy[length] = '\0';
	if (!bracketed && inet_pton(AF_INET, copy, &ipv4) == 1) {
		*ret_address = address_from_ipv4(ipv4);
		return 0;
	}
	return inet_pton(AF_INET6, copy, ret_address) == 1 ? 0 : -EINVAL;
}

int address_parse(const char *text, struct in6_addr *ret_address)
{
	return parse_part(text, strlen(text), ret_address);
}

static struct in6_addr keep_prefix(struct in6_addr address, uint32_t length)
{
	for (uint32_t i = length / CHAR_BIT; i < sizeof(address); i++)
		address.s6_addr[i] &= i == length / CHAR_BIT ? ~(0xffU >> length % CHAR_BIT) : 0;
	return address;
}

int address_range_parse(const char *text, struct address_range *ret_range)
{
	const char *slash = strchrnul(text, '/');
	unsigned long length = ADDRESS_BITS;
	struct in6_addr address;
	char *end;

	if (parse_part(text, (size_t)(slash - text), &address))
		return -EINVAL;
	if (*slash) {
		uint32_t implied = strchr(text, ':') ? 0 : ADDRESS_MAPPED_BITS;

		length = strtoul(slash + 1, &end, 10);
		if (!isdigit((unsigned char)slash[1]) || *end || length > ADDRESS_BITS - implied)
			return -EINVAL;
		length += implied;
	}
	*ret_range = (struct address_range){ keep_prefix(address, length), length };
	return 0;
}

const char *address_range_format(const struct address_range *range, char out[ADDRESS_TEXT_MAX])
{
	bool ipv4 = IN6_IS_ADDR_V4MAPPED(&range->first);

	inet_ntop(ipv4 ? AF_INET : AF_INET6, &range->first.s6_addr[ipv4 ? MAPPED_BYTES : 0], out,
		  ADDRESS_TEXT_MAX);
	if (range->prefix_length < ADDRESS_BITS)
		snprintf(out + strlen(out), sizeof("/128"), "/%hhu",
			 (unsigned char)(range->prefix_length - (ipv4 ? ADDRESS_MAPPED_BITS : 0)));
	return out;
}

bool address_range_contains(const struct address_range *range, const struct in6_addr *address)
{
	struct in6_addr prefix = keep_prefix(*address, range->prefix_length);

	return IN6_ARE_ADDR_EQUAL(&prefix, &range->first);
}

bool address_range_covers(const struct address_range *outer, const struct address_range *inner)
{
	return outer->prefix_length <= inner->prefix_length &&
	       address_range_contains(outer, &inner->first);
}

int address_range_compare(const void *a, const void *b)
{
	const struct address_range *left = a, *right = b;

	return memcmp(&left->first, &right->first, sizeof(left->first))
		       ?: (int)left->prefix_length - (int)right->prefix_length;
}

enum address_class address_classify(const struct in6_addr *address)
{
	for (size_t i = 0; i < address_block_count; i++)
		if (address_range_contains(&address_blocks[i].range, address))
			return address_blocks[i].class;
	return ADDRESS_PUBLIC;
}

struct in6_addr address_range_end(const struct address_range *range)
{
	struct in6_addr end = range->first;

	/* Adds one at the prefix's last bit. */
	for (uint32_t bit = range->prefix_length; bit--;) {
		uint8_t mask = 1U << (CHAR_BIT - 1 - bit % CHAR_BIT);

		end.s6_addr[bit / CHAR_BIT] ^= mask;
		if (end.s6_addr[bit / CHAR_BIT] & mask)
			break;
	}
	return end;
}
