/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/placeholder.h"

#include "controller/proxy/encoding.h"

#include <ctype.h>

/* For clients that check a token's shape: whatever prefix they want, then this, then the key. */
#define ALIAS_MARK "OPENSHELL-RESOLVE-ENV-"

static const char *const marks[] = {
	"openshell:resolve:env:",
	"openshell%3Aresolve%3Aenv%3A",
	"openshell%3aresolve%3aenv%3a",
	ALIAS_MARK,
};

static bool is_key_character(char c)
{
	return isalnum((unsigned char)c) || c == '_';
}

/* Every mark starts with "open", in one case or the other. */
static bool may_start_mark(const char *text)
{
	const uint32_t case_bits = 0x20202020;
	uint32_t word, wanted;

	memcpy(&word, text, sizeof(word));
	memcpy(&wanted, "open", sizeof(wanted));
	return (word | case_bits) == wanted;
}

/* Every request passes through here, and the text is a peer's: one pass, whatever it holds. */
static const char *find_mark(const char *text, const char *end, const char **ret_mark)
{
	for (; (size_t)(end - text) > strlen(ALIAS_MARK); text++) {
		if (!may_start_mark(text))
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
			size_t length = strlen(marks[i]);

			if ((size_t)(end - text) > length && memcmp(text, marks[i], length) == 0 &&
			    is_key_character(text[length])) {
				*ret_mark = marks[i];
				return text;
			}
		}
	}
	return NULL;
}

bool placeholder_present(const char *text, size_t length)
{
	const char *mark;

	return length > strlen(ALIAS_MARK) && find_mark(text, text + length, &mark);
}

/* OpenShell may put a revision ("v3_") or a handle ("s9f_") before the key. */
static const struct credential *look_up(const struct keyring *keyring, const char *key,
					size_t length)
{
	const struct credential *credential = keyring_find(keyring, key, length);
	const char *separator = memchr(key, '_', length);

	if (credential || !separator || (key[0] != 'v' && key[0] != 's'))
		return credential;
	return keyring_find(keyring, separator + 1, length - (size_t)(separator + 1 - key));
}

static void append_secret(struct buffer *out, const char *secret, enum placement placement)
{
	if (placement == IN_TEXT)
		append_text(out, secret);
	else if (placement == IN_JSON)
		append_json_escaped(out, secret);
	else
		append_percent_encoded(out, secret, strlen(secret),
				       placement == IN_PATH ? ":" : "");
}

int placeholder_substitute(struct substitution *substitution, const char *text, size_t length,
			   enum placement placement, struct buffer *out)
{
	const char *end = text + length, *start, *mark;

	while ((start = find_mark(text, end, &mark))) {
		const char *key = start + strlen(mark), *key_end = key;
		const struct credential *credential;

		while (key_end < end && is_key_character(*key_end))
			key_end++;
		if (streq(mark, ALIAS_MARK))
			while (start > text && (is_key_character(start[-1]) || start[-1] == '-'))
				start--;

		substitution->key = key;
		substitution->key_length = (int)(key_end - key);
		credential = look_up(substitution->keyring, key, (size_t)(key_end - key));
		if (!credential)
			return -ENOKEY;
		if (!substitution->permits(substitution, credential))
			return -EACCES;

		buffer_append(out, text, (size_t)(start - text));
		append_secret(out, credential->value, placement);
		text = key_end;
	}
	buffer_append(out, text, (size_t)(end - text));
	return 0;
}
