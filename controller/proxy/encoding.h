/* SPDX-License-Identifier: Apache-2.0 */
/* The encodings in which secrets and placeholders travel. Each call appends to `out`. */
#pragma once

#include "controller/proxy/memory.h"

#define buffer_clear_at_scope_end buffer_clear

static inline void append_text(struct buffer *out, const char *text)
{
	buffer_append(out, text, strlen(text));
}

/* The contents as a string, valid until the buffer changes. */
static inline const char *buffer_text(struct buffer *buffer)
{
	*buffer_reserve(buffer, 1) = '\0';
	return buffer->data;
}

static inline void buffer_swap(struct buffer *a, struct buffer *b)
{
	struct buffer was_a = *a;

	*a = *b;
	*b = was_a;
}

void append_hex(struct buffer *out, const void *data, size_t length);
void append_base64(struct buffer *out, const char *data, size_t length);
/* False, with nothing appended, if the text is not base64. */
bool append_base64_decoded(struct buffer *out, const char *text, size_t length);

/* Leaves letters, digits, "-._~" and the characters of `kept` as they are. */
void append_percent_encoded(struct buffer *out, const char *data, size_t length, const char *kept);
/* A '%' that starts no escape stays. In a form, and so in a query, '+' is a space. */
void append_percent_decoded(struct buffer *out, const char *text, size_t length, bool is_form);

/* The inside of a JSON string. */
void append_json_escaped(struct buffer *out, const char *text);

/* Decodes the next parameter of a query into the two buffers, which it empties first. */
bool query_next(const char **cursor, struct buffer *key, struct buffer *value);
