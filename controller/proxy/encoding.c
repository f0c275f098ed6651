/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/encoding.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

void append_hex(struct buffer *out, const void *data, size_t length)
{
	static const char digits[] = "0123456789abcdef";
	const unsigned char *bytes = data;

	for (size_t i = 0; i < length; i++)
		buffer_append(out, (char[]){ digits[bytes[i] >> 4], digits[bytes[i] & 0xf] }, 2);
}

void append_base64(struct buffer *out, const char *data, size_t length)
{
	unsigned char *room = (unsigned char *)buffer_reserve(out, (length + 2) / 3 * 4 + 1);

	out->length += (size_t)EVP_EncodeBlock(room, (const unsigned char *)data, (int)length);
}

bool append_base64_decoded(struct buffer *out, const char *text, size_t length)
{
	unsigned char *room = (unsigned char *)buffer_reserve(out, length);
	int size = EVP_DecodeBlock(room, (const unsigned char *)text, (int)length);

	if (size <= 0)
		return false;
	/* OpenSSL counts the padding as data. */
	out->length += (size_t)size - (text[length - 1] == '=') - (text[length - 2] == '=');
	return true;
}

void append_percent_encoded(struct buffer *out, const char *data, size_t length, const char *kept)
{
	for (size_t i = 0; i < length; i++) {
		unsigned char c = data[i];
		char escape[sizeof("%00")];

		if (isalnum(c) || (c && (strchr("-._~", c) || strchr(kept, c))))
			buffer_append(out, &c, 1);
		else
			buffer_append(out, escape,
				      (size_t)snprintf(escape, sizeof(escape), "%%%02X", c));
	}
}

void append_percent_decoded(struct buffer *out, const char *text, size_t length, bool is_form)
{
	for (size_t i = 0; i < length; i++) {
		unsigned char c = text[i];

		if (c == '+' && is_form) {
			c = ' ';
		} else if (c == '%' && i + 2 < length && isxdigit((unsigned char)text[i + 1]) &&
			   isxdigit((unsigned char)text[i + 2])) {
			c = OPENSSL_hexchar2int(text[i + 1]) << 4 |
			    OPENSSL_hexchar2int(text[i + 2]);
			i += 2;
		}
		buffer_append(out, &c, 1);
	}
}

void append_json_escaped(struct buffer *out, const char *text)
{
	for (; *text; text++) {
		unsigned char c = *text;
		char escape[sizeof("\\u0000")];

		if (c < ' ') {
			buffer_append(out, escape,
				      (size_t)snprintf(escape, sizeof(escape), "\\u%04x", c));
			continue;
		}
		if (c == '"' || c == '\\')
			append_text(out, "\\");
		buffer_append(out, text, 1);
	}
}

bool query_next(const char **cursor, struct buffer *key, struct buffer *value)
{
	const char *start = *cursor ? *cursor + strspn(*cursor, "&") : "";
	size_t length = strcspn(start, "&");
	size_t key_length = strcspn(start, "&=");

	if (length == 0)
		return false;
	buffer_clear(key);
	buffer_clear(value);
	append_percent_decoded(key, start, key_length, true);
	if (key_length < length)
		append_percent_decoded(value, start + key_length + 1, length - key_length - 1,
				       true);
	*cursor = start + length;
	return true;
}
