/* SPDX-License-Identifier: Apache-2.0 */
/* Builds one line of output at the speed that a million events need: no allocation, no printf. */
#pragma once

#include "common/audit_event.h"

/* Above any event with every byte escaped. Whatever would not fit is left out. */
#define AUDIT_LINE_MAX (512U << 10)

struct audit_line {
	size_t size;
	char text[AUDIT_LINE_MAX];
};

/* For osbpf's own words only. */
static inline void line_add_bytes(struct audit_line *line, const char *bytes, size_t size)
{
	if (size && size < AUDIT_LINE_MAX - line->size) {
		memcpy(line->text + line->size, bytes, size);
		line->size += size;
	}
}

static inline void line_add(struct audit_line *line, const char *words)
{
	line_add_bytes(line, words, strlen(words));
}

/* The line so far, terminated. */
static inline const char *line_string(struct audit_line *line)
{
	line->text[line->size] = '\0';
	return line->text;
}

void line_add_number(struct audit_line *line, uint64_t number);
void line_add_hex(struct audit_line *line, const uint8_t *bytes, size_t size);

/* As 2026-01-31T09:30:00.123Z. */
void line_add_time(struct audit_line *line, uint64_t time_ns);

/* Untrusted text, escaped as common/text.h does. */
void line_add_text(struct audit_line *line, struct audit_text text);

/* The same inside double quotes, which makes it a JSON string too. */
void line_add_quoted(struct audit_line *line, struct audit_text text);

/* Quoted only if it could otherwise pose as more than one word of the line. */
void line_add_word(struct audit_line *line, struct audit_text text);
