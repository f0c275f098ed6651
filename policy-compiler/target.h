/* SPDX-License-Identifier: Apache-2.0 */
/* The one form of a host name and of a request target: what rules see, and what is forwarded. */
#pragma once

#include "common/util.h"

#define HOST_NAME_LENGTH_MAX 253
/* Of the path as it arrived; re-encoding may triple it. */
#define TARGET_PATH_MAX 4096

struct target {
	/* These two point into the text that was parsed, and are NULL when absent. */
	const char *authority; /* of an absolute URL */
	const char *query;     /* after the '?', untouched */
	size_t authority_length;
	size_t query_length;
	bool has_encoded_slash; /* evaluate_request() says whether that is allowed */
	const char *refusal;	/* why parsing failed, in words */
	size_t path_length;
	char path[3 * TARGET_PATH_MAX + 1];
};

/* -EINVAL sets `refusal`; such a request is refused even under `enforcement: audit`. */
int target_parse(struct target *target, const char *text, size_t length);

/* Lowers the case and drops a final dot. -EINVAL unless it is labels of letters, digits, - and _ */
int host_name_normalise(const char *text, size_t length, char ret_name[HOST_NAME_LENGTH_MAX + 1]);

/* The byte that `%HH` at the start of the text stands for, or -EINVAL. */
int percent_decode(const char *text, size_t length);

/* Writes a byte of a path segment as a canonical path has it. Returns how many it wrote, 1 or 3. */
size_t target_encode_byte(char *out, unsigned char byte);
