/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Only the top level is split into members. Decoding and encoding a whole conversation on every
 * turn would be slow, and would change its numbers and refuse the half characters that agents send.
 */
#include "controller/proxy/model.h"

#include "controller/proxy/encoding.h"
#include "policy-compiler/body.h"

#include <ctype.h>

static const char *skip_space(const char *at, const char *end)
{
	while (at < end && isspace((unsigned char)*at))
		at++;
	return at;
}

/* From an opening quote to just after the closing one, or NULL. */
static const char *skip_string(const char *at, const char *end)
{
	for (at++; (at = memchr(at, '"', (size_t)(end - at))); at++) {
		const char *escapes = at;

		while (escapes[-1] == '\\')
			escapes--;
		if ((at - escapes) % 2 == 0)
			return at + 1;
	}
	return NULL;
}

/* To the ',' or '}' after the member. Comments and other quotes, which could hide one, are NULL. */
static const char *skip_value(const char *at, const char *end)
{
	size_t depth = 0;

	while (at && at < end) {
		unsigned char c = *at;

		if (c == '"') {
			at = skip_string(at, end);
			continue;
		}
		if (depth == 0 && (c == ',' || c == '}'))
			return at;
		if (c == '{' || c == '[')
			depth++;
		else if ((c == '}' || c == ']') && depth > 0)
			depth--;
		else if (!isalnum(c) && !isspace(c) && (!c || !strchr(",:+-.", c)))
			return NULL;
		at++;
	}
	return NULL;
}

/* Routers take "models" as a list of fallbacks. */
static bool chooses_model(const json_t *key)
{
	return body_key_folds_to(json_string_value(key), "model") ||
	       body_key_folds_to(json_string_value(key), "models");
}

/* Copies the member and a comma, unless it is dropped. Returns where it ends, or NULL. */
static const char *copy_member(const char *start, const char *end, struct buffer *out)
{
	const char *key_end = start < end && *start == '"' ? skip_string(start, end) : NULL;
	AUTO(json_decref)
	json_t *key = key_end ? json_loadb(start, (size_t)(key_end - start), JSON_DECODE_ANY, NULL)
			      : NULL;
	const char *member_end = key ? skip_value(key_end, end) : NULL;

	if (member_end && !chooses_model(key)) {
		buffer_append(out, start, (size_t)(member_end - start));
		append_text(out, ",");
	}
	return member_end;
}

int model_pin(const char *text, size_t length, const char *model, struct buffer *out)
{
	const char *end, *at;

	if (length == 0)
		return -EBADMSG;
	end = text + length;
	at = skip_space(text, end);
	if (at == end || *at != '{')
		return -EBADMSG;

	append_text(out, "{");
	at = skip_space(at + 1, end);
	while (at == end || *at != '}') {
		at = copy_member(at, end, out);
		if (!at)
			return -EBADMSG;
		if (*at == ',')
			at = skip_space(at + 1, end);
	}
	if (skip_space(at + 1, end) != end)
		return -EBADMSG;

	append_text(out, "\"model\":\"");
	append_json_escaped(out, model);
	append_text(out, "\"}");
	return 0;
}
