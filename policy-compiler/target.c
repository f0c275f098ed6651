// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/target.h"

#include <ctype.h>

#define ESCAPE_LENGTH 3
#define ENCODED_SLASH "%2F"
#define LABEL_LENGTH_MAX 63
#define DELETE_CHARACTER 0x7f

static const bool written_plainly[256] = {
	['a' ... 'z'] = true, ['A' ... 'Z'] = true, ['0' ... '9'] = true, ['&' ... '.'] = true,
	['_'] = true,	      ['~'] = true,	    ['!'] = true,	  ['$'] = true,
	[';'] = true,	      ['='] = true,	    [':'] = true,	  ['@'] = true,
};

static int hex_value(char digit)
{
	if (digit >= '0' && digit <= '9')
		return digit - '0';
	digit |= 'a' - 'A';
	return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -EINVAL;
}

int percent_decode(const char *text, size_t length)
{
	if (length < ESCAPE_LENGTH || hex_value(text[1]) < 0 || hex_value(text[2]) < 0)
		return -EINVAL;
	return hex_value(text[1]) << 4 | hex_value(text[2]);
}

size_t target_encode_byte(char *out, unsigned char byte)
{
	static const char digits[] = "0123456789ABCDEF";

	if (written_plainly[byte]) {
		out[0] = (char)byte;
		return 1;
	}
	out[0] = '%';
	out[1] = digits[byte >> 4];
	out[2] = digits[byte & 0xf];
	return ESCAPE_LENGTH;
}

static int refuse(struct target *target, const char *why)
{
	target->refusal = why;
	return -EINVAL;
}

static bool is_dot_segment(const char *text, size_t length)
{
	return (length == 1 || length == 2) && text[0] == '.' && text[length - 1] == '.';
}

/* A server that decodes the slash would see these as segments, and resolve them. */
static bool hides_dot_segment(const char *text, size_t length)
{
	for (const char *end = text + length;;) {
		const char *slash =
			memmem(text, (size_t)(end - text), ENCODED_SLASH, ESCAPE_LENGTH);

		if (is_dot_segment(text, (size_t)((slash ?: end) - text)))
			return true;
		if (!slash)
			return false;
		text = slash + ESCAPE_LENGTH;
	}
}

/* Appends a segment in canonical spelling, less its parameters. */
static int append_segment(struct target *target, const char *text, const char *end)
{
	bool in_parameters = false;

	while (text < end) {
		int byte = (unsigned char)*text;

		if (byte == '%') {
			byte = percent_decode(text, (size_t)(end - text));
			if (byte < 0)
				return refuse(target, "the path has a bad percent escape");
			if (byte < ' ' || byte == DELETE_CHARACTER)
				return refuse(target, "the path has an encoded control byte");
			target->has_encoded_slash |= byte == '/';
			text += ESCAPE_LENGTH - 1;
		}
		text++;
		in_parameters |= byte == ';';
		if (!in_parameters)
			target->path_length += target_encode_byte(
				&target->path[target->path_length], (unsigned char)byte);
	}
	return 0;
}

/* The path so far ends in a slash whenever a segment is started. */
static int canonicalise(struct target *target, const char *text, const char *end)
{
	char *path = target->path;

	path[0] = '/';
	target->path_length = 1;
	while (text < end) {
		const char *next = memchr(text + 1, '/', (size_t)(end - text - 1)) ?: end;
		size_t start = target->path_length, length;

		if (append_segment(target, text + 1, next))
			return -EINVAL;
		length = target->path_length - start;
		if (is_dot_segment(&path[start], length)) {
			if (length == 2 && start == 1)
				return refuse(target, "the path climbs above the root");
			if (length == 2)
				start = (size_t)((char *)memrchr(path, '/', start - 1) - path) + 1;
			target->path_length = start;
		} else if (target->has_encoded_slash && hides_dot_segment(&path[start], length)) {
			return refuse(target,
				      "the path has a dot segment next to an encoded slash");
		} else if (length && next < end) {
			path[target->path_length++] = '/';
		}
		text = next;
	}
	path[target->path_length] = '\0';
	return 0;
}

/* What follows the scheme of an absolute URL, or NULL. */
static const char *skip_scheme(const char *text, size_t length)
{
	static const char *const schemes[] = { "http://", "https://", "ws://", "wss://" };

	for (size_t i = 0; i < ARRAY_SIZE(schemes); i++)
		if (length >= strlen(schemes[i]) &&
		    strncasecmp(text, schemes[i], strlen(schemes[i])) == 0)
			return text + strlen(schemes[i]);
	return NULL;
}

int target_parse(struct target *target, const char *text, size_t length)
{
	const char *end = text + length, *mark;

	memset(target, 0, offsetof(struct target, path) + 1);
	for (const char *byte = text; byte < end; byte++)
		if ((unsigned char)*byte <= ' ' || (unsigned char)*byte >= DELETE_CHARACTER ||
		    *byte == '#')
			return refuse(
				target,
				"the target has a space, a #, or a control or non-ASCII byte");
	mark = memchr(text, '?', length);
	if (mark) {
		target->query = mark + 1;
		target->query_length = (size_t)(end - target->query);
		end = mark;
	}
	if (text == end || *text != '/') {
		target->authority = skip_scheme(text, (size_t)(end - text));
		if (!target->authority)
			return refuse(target, "the target is neither a path nor an HTTP URL");
		text = memchr(target->authority, '/', (size_t)(end - target->authority)) ?: end;
		target->authority_length = (size_t)(text - target->authority);
	}
	if (end - text > TARGET_PATH_MAX)
		return refuse(target, "the path is longer than 4096 bytes");
	return canonicalise(target, text, end);
}

int host_name_normalise(const char *text, size_t length, char ret_name[HOST_NAME_LENGTH_MAX + 1])
{
	size_t label = 0;

	if (length && text[length - 1] == '.')
		length--;
	if (length > HOST_NAME_LENGTH_MAX)
		return -EINVAL;
	for (size_t i = 0; i < length; i++) {
		char byte =
			(char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);

		if (byte == '.' && label)
			label = 0;
		else if (!((byte >= 'a' && byte <= 'z') || isdigit((unsigned char)byte) ||
			   byte == '-' || byte == '_') ||
			 ++label > LABEL_LENGTH_MAX)
			return -EINVAL;
		ret_name[i] = byte;
	}
	ret_name[length] = '\0';
	return label ? 0 : -EINVAL;
}
