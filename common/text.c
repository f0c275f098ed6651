// SPDX-License-Identifier: Apache-2.0
#include "common/text.h"

static bool is_plain_character(uint32_t code)
{
	static const struct {
		uint32_t first, last;
	} unsafe[] = {
		{ 0x80, 0x9f },	      /* C1 controls */
		{ 0x61c, 0x61c },     /* Arabic letter mark */
		{ 0x200b, 0x200f },   /* zero widths, direction marks */
		{ 0x2028, 0x202e },   /* line separators, direction overrides */
		{ 0x2060, 0x2069 },   /* invisible operators, direction isolates */
		{ 0xd800, 0xdfff },   /* surrogates */
		{ 0xfeff, 0xfeff },   /* byte-order mark */
		{ 0xe0000, 0xe007f }, /* tags */
		{ 0x110000, UINT32_MAX },
	};

	for (size_t i = 0; i < ARRAY_SIZE(unsafe); i++)
		if (code >= unsafe[i].first && code <= unsafe[i].last)
			return false;
	return true;
}

/* The length of the printable character at `text`, or 0. */
static size_t printable_length(const uint8_t *text, size_t size)
{
	static const uint32_t smallest_code[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	size_t length;
	uint32_t code;

	if (text[0] < 0x80)
		return text[0] >= ' ' && text[0] <= '~';

	length = (size_t)__builtin_clz(~((uint32_t)text[0] << 24));
	if (length < 2 || length >= ARRAY_SIZE(smallest_code) || length > size)
		return 0;
	code = text[0] & (0x7fU >> length);
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	return code >= smallest_code[length] && is_plain_character(code) ? length : 0;
}

size_t text_escape(char *out, size_t out_size, const char *text, size_t size)
{
	const uint8_t *bytes = (const uint8_t *)text;
	size_t used = 0;

	for (size_t at = 0; at < size;) {
		size_t length = printable_length(bytes + at, size - at);

		if (used + (length ?: strlen("\\xHH")) >= out_size)
			break;
		if (!length)
			used += (size_t)sprintf(out + used, "\\x%02x", bytes[at++]);
		while (length--)
			out[used++] = text[at++];
	}
	out[used] = '\0';
	return used;
}

static char *escaped_copy(const char *text)
{
	size_t size = strlen(text);
	char *escaped = malloc(TEXT_ESCAPED_SIZE(size));

	if (escaped)
		text_escape(escaped, TEXT_ESCAPED_SIZE(size), text, size);
	return escaped;
}

char *text_vformat(const char *format, va_list arguments)
{
	char *text;

	return vasprintf(&text, format, arguments) < 0 ? NULL : text;
}

void text_print(FILE *stream, const char *text)
{
	AUTO(free) char *escaped = escaped_copy(text);

	fputs(escaped ?: "?", stream);
}

json_t *text_to_json(const char *text)
{
	AUTO(free) char *escaped = escaped_copy(text);

	return json_string_nocheck(escaped);
}
