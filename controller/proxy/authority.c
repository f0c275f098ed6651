/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/authority.h"

#include "policy-compiler/address.h"

#include <ctype.h>

#define DECIMAL 10

static int parse_port(const char *text, size_t length, uint16_t *ret_port)
{
	unsigned int port = 0;

	for (size_t i = 0; i < length; i++) {
		port = port * DECIMAL + (unsigned int)(text[i] - '0');
		if (!isdigit((unsigned char)text[i]) || port > UINT16_MAX)
			return -EINVAL;
	}
	if (length && port == 0)
		return -EINVAL;
	*ret_port = (uint16_t)port;
	return 0;
}

int authority_parse(const char *text, size_t length, struct authority *ret_authority)
{
	bool bracketed = length && text[0] == '[';
	const char *mark = memchr(text, bracketed ? ']' : ':', length);
	size_t host_length = mark ? (size_t)(mark - text) + bracketed : length;
	char literal[ADDRESS_TEXT_MAX];
	struct in6_addr address;

	ret_authority->port = 0;
	if (host_length < length &&
	    (text[host_length] != ':' ||
	     parse_port(text + host_length + 1, length - host_length - 1, &ret_authority->port)))
		return -EINVAL;

	ret_authority->is_address = false;
	if (host_length && host_length < sizeof(literal) &&
	    (bracketed || isdigit((unsigned char)text[0]))) {
		*(char *)mempcpy(literal, text, host_length) = '\0';
		ret_authority->is_address =
			strlen(literal) == host_length && address_parse(literal, &address) == 0;
	}
	if (!ret_authority->is_address)
		return host_name_normalise(text, host_length, ret_authority->host);

	address_text(&address, ret_authority->host);
	return 0;
}

void authority_format(const char *host, uint16_t port, uint16_t implied_port,
		      char out[AUTHORITY_TEXT_SIZE])
{
	int length = snprintf(out, AUTHORITY_TEXT_SIZE, strchr(host, ':') ? "[%.*s]" : "%.*s",
			      HOST_NAME_LENGTH_MAX, host);

	if (port != implied_port)
		snprintf(out + length, AUTHORITY_TEXT_SIZE - (size_t)length, ":%u", port);
}

const char *address_text(const struct in6_addr *address, char *out)
{
	return address_range_format(&(struct address_range){ *address, ADDRESS_BITS }, out);
}
