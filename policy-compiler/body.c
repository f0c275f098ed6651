/* SPDX-License-Identifier: Apache-2.0 */
#include "policy-compiler/body.h"

#include <ctype.h>

#define LONG_S "\u017f"
#define KELVIN_SIGN "\u212a"

/* Jansson's own messages quote the input, which does not belong in a log. */
static const char *describe(const json_error_t *error)
{
	switch (json_error_code(error)) {
	case json_error_duplicate_key:
		return "repeats a JSON key";
	case json_error_null_character:
	case json_error_null_byte_in_key:
		return "has a NUL character";
	case json_error_invalid_utf8:
		return "is not UTF-8";
	case json_error_stack_overflow:
		return "is nested too deeply";
	default:
		return "is not a JSON object or array";
	}
}

int body_parse_json(struct body_reader *reader, const char *text, size_t length, json_t **ret_json)
{
	json_error_t error;
	json_t *json;

	if (length == 0)
		return body_malformed(reader, "the body is empty");

	json = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
	if (!json && json_error_code(&error) == json_error_numeric_overflow)
		json = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL,
				  &error);
	if (!json)
		return body_malformed(reader, "the body %s (at byte %d)", describe(&error),
				      error.position);
	*ret_json = json;
	return 0;
}

bool body_key_folds_to(const char *key, const char *name)
{
	for (; *name; name++) {
		int wanted = tolower((unsigned char)*name);

		if (tolower((unsigned char)*key) == wanted)
			key++;
		else if (wanted == 's' || wanted == 'k')
			key = after_prefix(key, wanted == 's' ? LONG_S : KELVIN_SIGN);
		else
			return false;
		if (!key)
			return false;
	}
	return *key == '\0';
}

int body_check_spelling(struct body_reader *reader, const json_t *object, const char *const *names)
{
	const char *key;
	json_t *value;

	json_object_foreach((json_t *)object, key, value)
		for (const char *const *name = names; *name; name++)
			if (body_key_folds_to(key, *name) && !streq(key, *name))
				return body_malformed(
					reader, "a key differs from \"%s\" only by case", *name);
	return 0;
}
