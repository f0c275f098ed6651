// SPDX-License-Identifier: Apache-2.0
#include "tools/slurm/wire.h"

#define ASCII_END 0x80
#define UTF8_LEAD 0xc0
#define UTF8_BITS 6
#define UTF8_MASK 0x3f

json_t *wire_from_text(const char *text)
{
	AUTO(free) char *encoded = text ? malloc(2 * strlen(text) + 1) : NULL;
	size_t size = 0;

	if (!encoded)
		return NULL;
	for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
		if (*byte >= ASCII_END)
			encoded[size++] = (char)(UTF8_LEAD | *byte >> UTF8_BITS);
		encoded[size++] =
			(char)(*byte < ASCII_END ? *byte : ASCII_END | (*byte & UTF8_MASK));
	}
	return json_stringn(encoded, size);
}

const char *wire_to_text(const json_t *string, struct arena *arena)
{
	const unsigned char *byte = (const unsigned char *)json_string_value(string);
	char *text, *out;

	if (!byte)
		return NULL;
	out = text = arena_text(arena, (const char *)byte, strlen((const char *)byte));
	for (; *byte; byte++) {
		if (*byte < UTF8_LEAD || !byte[1]) {
			*out++ = (char)*byte;
		} else {
			*out++ = (char)(byte[0] << UTF8_BITS | (byte[1] & UTF8_MASK));
			byte++;
		}
	}
	*out = '\0';
	return text;
}

json_t *wire_from_list(const char *const *list)
{
	AUTO(json_decref) json_t *array = json_array();

	for (; *list; list++)
		if (json_array_append_new(array, wire_from_text(*list)))
			return NULL;
	return MOVE(array);
}

const char *const *wire_to_list(const json_t *array, struct arena *arena)
{
	slurm_words words = { 0 };
	const json_t *string;
	size_t i;

	json_array_foreach(array, i, string)
		vector_push(&words, wire_to_text(string, arena) ?: "");
	return slurm_words_keep(&words, arena);
}
