/* SPDX-License-Identifier: Apache-2.0 */
/* `host[:port]`, as in a URL or a Host header. */
#pragma once

#include "policy-compiler/target.h"

#define PORT_DNS 53
#define PORT_HTTP 80
#define PORT_HTTPS 443

#define AUTHORITY_TEXT_SIZE (HOST_NAME_LENGTH_MAX + sizeof("[]:65535"))

struct authority {
	/* A normalised name, or an address as address_text() gives it. */
	char host[HOST_NAME_LENGTH_MAX + 1];
	bool is_address;
	uint16_t port; /* 0 if absent. */
};

struct in6_addr;

int authority_parse(const char *text, size_t length, struct authority *ret_authority);

/* Leaves out the port if it is `implied_port`. */
void authority_format(const char *host, uint16_t port, uint16_t implied_port,
		      char out[AUTHORITY_TEXT_SIZE]);

/* Without brackets. `out` has room for ADDRESS_TEXT_MAX, and is returned. */
const char *address_text(const struct in6_addr *address, char *out);
