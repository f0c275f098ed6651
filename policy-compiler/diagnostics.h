/* SPDX-License-Identifier: Apache-2.0 */
/* What the compiler has to say about a policy, one located line at a time. */
#pragma once

#include "common/util.h"

/* Past this many of one severity, the rest are only counted. */
#define DIAGNOSTICS_PER_SEVERITY_MAX 20

enum severity {
	SEVERITY_ERROR,	  /* the policy is refused */
	SEVERITY_WARNING, /* legal, but probably a mistake */
	SEVERITY_NOTICE,  /* what was decided on the user's behalf */
	SEVERITY_COUNT,
};

struct diagnostic {
	enum severity severity;
	/* "file:line:column: message" or "...: warning: message"; escaped, with no newline. */
	char *text;
};

/* Starts zeroed. */
struct diagnostics {
	struct diagnostic items[SEVERITY_COUNT * DIAGNOSTICS_PER_SEVERITY_MAX];
	size_t count;
	size_t totals[SEVERITY_COUNT];
};

/* Lines and columns count from 1. A NULL file or a zero line is left out of the text. */
struct position {
	const char *file;
	uint32_t line;
	uint32_t column;
};

void diagnostics_add(struct diagnostics *diagnostics, enum severity severity, struct position at,
		     const char *format, ...) PRINTF_LIKE(4);

/* Adds an error, and is -EINVAL. */
#define diagnose(diagnostics, at, ...)                                                             \
	(diagnostics_add(diagnostics, SEVERITY_ERROR, at, __VA_ARGS__), -EINVAL)

void diagnostics_print(const struct diagnostics *diagnostics, FILE *stream);

void diagnostics_clear(struct diagnostics *diagnostics);
#define diagnostics_clear_at_scope_end diagnostics_clear
