// SPDX-License-Identifier: Apache-2.0
#include "controller/audit/line.h"

#include "common/text.h"

#include <time.h>

void line_add_number(struct audit_line *line, uint64_t number)
{
	char digits[sizeof("18446744073709551615")], *end = digits + sizeof(digits), *start = end;

	do
		*--start = (char)('0' + number % 10);
	while (number /= 10);
	line_add_bytes(line, start, (size_t)(end - start));
}

void line_add_hex(struct audit_line *line, const uint8_t *bytes, size_t size)
{
	static const char digits[] = "0123456789abcdef";
	char *out = line->text + line->size;

	if (2 * size >= AUDIT_LINE_MAX - line->size)
		return;
	for (size_t i = 0; i < size; i++) {
		*out++ = digits[bytes[i] >> 4];
		*out++ = digits[bytes[i] & 0xf];
	}
	line->size += 2 * size;
}

void line_add_time(struct audit_line *line, uint64_t time_ns)
{
	static char date[sizeof("2026-01-31T09:30:00.")];
	static time_t date_second = -1;
	time_t second = (time_t)(time_ns / AUDIT_SECOND);
	unsigned int milliseconds = time_ns % AUDIT_SECOND / AUDIT_MILLISECOND;
	const char rest[] = { (char)('0' + milliseconds / 100),
			      (char)('0' + milliseconds / 10 % 10), (char)('0' + milliseconds % 10),
			      'Z' };

	if (second != date_second) {
		struct tm parts;

		strftime(date, sizeof(date), "%FT%T.", gmtime_r(&second, &parts));
		date_second = second;
	}
	line_add(line, date);
	line_add_bytes(line, rest, sizeof(rest));
}

/* Printable ASCII from `lowest` up, without quotes or backslashes: the common case. */
static bool is_plain(struct audit_text text, uint8_t lowest)
{
	bool plain = true;

	for (size_t i = 0; i < text.size; i++) {
		uint8_t byte = (uint8_t)text.data[i];

		plain &= (byte >= lowest) & (byte <= '~') & (byte != '"') & (byte != '\\');
	}
	return plain;
}

void line_add_text(struct audit_line *line, struct audit_text text)
{
	if (is_plain(text, ' '))
		line_add_bytes(line, text.data, text.size);
	else
		line->size += text_escape(line->text + line->size, AUDIT_LINE_MAX - line->size,
					  text.data, text.size);
}

static void add_escaped_twice(struct audit_line *line, struct audit_text text)
{
	static char escaped[AUDIT_LINE_MAX];
	size_t size = text_escape(escaped, sizeof(escaped), text.data, text.size);

	for (size_t i = 0; i < size; i++) {
		if (escaped[i] == '"' || escaped[i] == '\\')
			line_add(line, "\\");
		line_add_bytes(line, &escaped[i], 1);
	}
}

void line_add_quoted(struct audit_line *line, struct audit_text text)
{
	line_add(line, "\"");
	if (is_plain(text, ' '))
		line_add_bytes(line, text.data, text.size);
	else
		add_escaped_twice(line, text);
	line_add(line, "\"");
}

void line_add_word(struct audit_line *line, struct audit_text text)
{
	if (is_plain(text, '!')) {
		line_add_bytes(line, text.data, text.size);
		return;
	}
	line_add(line, "\"");
	for (const char *quote; (quote = memchr(text.data, '"', text.size));) {
		size_t before = (size_t)(quote - text.data);

		line_add_text(line, audit_bytes(text.data, before));
		line_add(line, "\\x22");
		text = audit_bytes(quote + 1, text.size - before - 1);
	}
	line_add_text(line, text);
	line_add(line, "\"");
}
