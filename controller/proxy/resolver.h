/* SPDX-License-Identifier: Apache-2.0 */
/* Resolves names as the host does, by /etc/hosts and resolv.conf, and remembers them briefly. */
#pragma once

#include "policy-compiler/target.h"

#include <netinet/in.h>

/* Any more are neither checked nor dialled. */
#define RESOLVED_ADDRESSES_MAX 16

/* The families alternate, in the order to try them. */
struct resolution {
	unsigned int count;
	const char *error; /* If there are none. */
	struct in6_addr addresses[RESOLVED_ADDRESSES_MAX];
};

/* Starts zeroed. */
struct lookup {
	void (*done)(struct lookup *lookup, const struct resolution *resolution);
	struct resolved_name *name;
	struct lookup *prev, *next;
};

int resolver_init(void);

/* Takes an address too. `done` is called later, never from within this call. */
void resolver_lookup(struct lookup *lookup, const char *host,
		     void (*done)(struct lookup *lookup, const struct resolution *resolution));
void resolver_cancel(struct lookup *lookup);

/* The names that /etc/hosts gives an address, by index; false after the last. */
bool resolver_listed_name(const struct in6_addr *address, unsigned int index,
			  char ret_name[HOST_NAME_LENGTH_MAX + 1]);

/* If the name ends in one of the host's search domains, the length of what precedes it; else 0. */
size_t resolver_strip_search_domain(const char *name);
