// SPDX-License-Identifier: Apache-2.0
/*
 * Rules see canonical paths, so a pattern is given their spelling: else a deny rule on "/café"
 * or on "/%61dmin" would never match.
 */
#include "policy-compiler/builder.h"
#include "policy-compiler/nfa.h"
#include "policy-compiler/target.h"

#define ESCAPE_LENGTH 3

/* A byte that stands for itself, even if globs give it a meaning. */
static char *put_literal(char *out, unsigned char byte)
{
	if (byte == '*' || byte == ',')
		*out++ = '\\';
	return out + target_encode_byte(out, byte);
}

static void respell(const char *pattern, char *out)
{
	for (const char *at = pattern, *next; *at; at = next) {
		int decoded = *at == '%' ? percent_decode(at, strnlen(at, ESCAPE_LENGTH)) : -EINVAL;

		next = decoded >= 0 ? at + ESCAPE_LENGTH : glob_skip_token(at);
		if (decoded >= 0)
			out = put_literal(out, (unsigned char)decoded);
		else if (*at == '\\')
			out = put_literal(out, (unsigned char)at[1]);
		else if (*at == '/' && at[1] == '/')
			continue;
		else if (strchr("/*?[{,}", *at))
			out = mempcpy(out, at, (size_t)(next - at));
		else
			out = put_literal(out, (unsigned char)*at);
	}
	*out = '\0';
}

int read_path_pattern(struct builder *builder, const struct node *node, const char **ret_pattern)
{
	char respelled[ESCAPE_LENGTH * GLOB_LENGTH_MAX + 1];
	const char *pattern;

	if (!node)
		return 0;
	if (builder_read_glob(builder, node, &pattern))
		return -EINVAL;
	respell(pattern, respelled);
	*ret_pattern = streq(respelled, pattern)
			       ? pattern
			       : arena_text(&builder->arena, respelled, strlen(respelled));
	return 0;
}

bool path_pattern_can_match(const char *pattern)
{
	const char *last = strrchr(pattern, '/') ?: "", *mark = strchr(pattern, '?');

	if (*pattern != '/' && *pattern != '{' && !after_prefix(pattern, "*/") &&
	    !after_prefix(pattern, "**/") && !streq(pattern, "**"))
		return false;
	/* "/search?q=x" was meant as a query, which is no part of the path. */
	return !(mark && strchr(mark, '=')) && !strchr(pattern, ';') && !strstr(pattern, "/./") &&
	       !strstr(pattern, "/../") && !streq(last, "/.") && !streq(last, "/..");
}
