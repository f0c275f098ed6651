/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/echo.h"

#include "common/file.h"
#include "controller/proxy/encoding.h"

#include <ctype.h>
#include <limits.h>
#include <utlist.h>

#define BYTE_VALUES (UCHAR_MAX + 1)
#define START_HASH_BITS 15
#define BASE64_GROUP 3
#define BASE64_DIGIT_BITS 6
/* Every spelling is at least ECHO_SECRET_MIN long, so it covers one of the places sampled. */
#define SAMPLE_STEP (ECHO_SECRET_MIN - sizeof(uint32_t) + 1)

struct echo {
	char *text;
	size_t length;
	char *replacement;
	struct echo *next;
};

struct echoes {
	struct echo *list; /* Longest first. */
	/* Hashes of the four bytes at each of the first SAMPLE_STEP offsets of each spelling. */
	uint8_t starts[(1U << START_HASH_BITS) / CHAR_BIT];
	bool in_word[BYTE_VALUES];
};

static uint32_t hash_at(const char *text)
{
	uint32_t word;

	memcpy(&word, text, sizeof(word));
	return word * 0x9e3779b1U >> (32 - START_HASH_BITS);
}

struct echoes *echoes_new(void)
{
	struct echoes *echoes = NEW(struct echoes);

	for (int c = 1; c < BYTE_VALUES; c++)
		echoes->in_word[c] = isalnum(c) || strchr("-_.~+/=%\\", c);
	return echoes;
}

void echoes_free(struct echoes *echoes)
{
	struct echo *echo, *next;

	if (!echoes)
		return;
	LL_FOREACH_SAFE(echoes->list, echo, next) {
		free_secret(echo->text);
		free(echo->replacement);
		free(echo);
	}
	free(echoes);
}

void echoes_add_exact(struct echoes *echoes, const char *text, const char *replacement)
{
	size_t length = strlen(text);
	struct echo **place = &echoes->list, *echo;

	if (length < ECHO_SECRET_MIN)
		return;
	for (; *place && (*place)->length >= length; place = &(*place)->next)
		if (streq((*place)->text, text))
			return;

	echo = NEW(struct echo);
	*echo = (struct echo){ must(strdup(text)), length, must(strdup(replacement)), *place };
	*place = echo;
	for (size_t i = 0; i < SAMPLE_STEP; i++)
		setbit(echoes->starts, hash_at(text + i));
	for (size_t i = 0; i < length; i++)
		echoes->in_word[(unsigned char)text[i]] = true;
}

void echoes_merge(struct echoes *echoes, const struct echoes *from)
{
	for (const struct echo *echo = from->list; echo; echo = echo->next)
		echoes_add_exact(echoes, echo->text, echo->replacement);
}

/* How common encoders write characters. */
static const struct escaping {
	const char *escaped; /* NULL: all but letters, digits and `kept`. */
	const char *kept;
	const char *prefix;
	enum {
		ITSELF,
		UPPER_HEX,
		LOWER_HEX
	} digits;
	const char *suffix;
} escapings[] = {
	{ NULL, "-._~", "%", UPPER_HEX, "" },	   { NULL, "-._~", "%", LOWER_HEX, "" },
	{ NULL, "-._~/", "%", UPPER_HEX, "" },	   { NULL, "-._~:", "%", UPPER_HEX, "" },
	{ NULL, "-._~!*'()", "%", UPPER_HEX, "" }, { "\"\\", NULL, "\\", ITSELF, "" },
	{ "\"\\/", NULL, "\\", ITSELF, "" },	   { "<>&", NULL, "\\u00", LOWER_HEX, "" },
	{ "<>&='", NULL, "\\u00", LOWER_HEX, "" }, { "<>&+'\"`", NULL, "\\u00", UPPER_HEX, "" },
	{ NULL, "-._,", "&#x", UPPER_HEX, ";" },
};

static void add_escaped(struct echoes *echoes, const char *secret, const char *placeholder,
			const struct escaping *style)
{
	AUTO(buffer_clear) struct buffer text = { 0 };

	for (; *secret; secret++) {
		unsigned char c = *secret;
		char digits[sizeof("00")] = { *secret };

		if (style->escaped ? !strchr(style->escaped, c)
				   : isalnum(c) || strchr(style->kept, c)) {
			buffer_append(&text, secret, 1);
			continue;
		}
		if (style->digits != ITSELF)
			snprintf(digits, sizeof(digits),
				 style->digits == UPPER_HEX ? "%02X" : "%02x", c);
		append_text(&text, style->prefix);
		append_text(&text, digits);
		append_text(&text, style->suffix);
	}
	echoes_add_exact(echoes, buffer_text(&text), placeholder);
}

/*
 * The digits that the secret alone decides, when `offset` bytes of a group come before it. They
 * are replaced by as many digits of the placeholder, so that the whole still decodes.
 */
static char *base64_digits(const char *text, size_t secret_length, size_t offset)
{
	AUTO(buffer_clear) struct buffer plain = { 0 };
	AUTO(buffer_clear) struct buffer encoded = { 0 };
	size_t first = howmany(offset * CHAR_BIT, BASE64_DIGIT_BITS);
	size_t end = (offset + secret_length) * CHAR_BIT / BASE64_DIGIT_BITS;

	buffer_append(&plain, "**", offset);
	append_text(&plain, text);
	while (plain.length < offset + secret_length)
		append_text(&plain, "*");
	append_base64(&encoded, plain.data, plain.length);
	return must(strndup(encoded.data + first, end - first));
}

static void make_url_safe(char *digits)
{
	while ((digits = strpbrk(digits, "+/")))
		*digits = *digits == '+' ? '-' : '_';
}

/* Servers fold the case of what they take for a name, as in an answer to a CORS preflight. */
static void add_folded(struct echoes *echoes, const char *secret, const char *placeholder,
		       int (*fold)(int))
{
	AUTO(free_secret) char *folded = must(strdup(secret));

	for (char *c = folded; *c; c++)
		*c = (char)fold((unsigned char)*c);
	echoes_add_exact(echoes, folded, placeholder);
}

void echoes_add_secret(struct echoes *echoes, const char *secret, const char *placeholder)
{
	AUTO(buffer_clear) struct buffer hex = { 0 };
	AUTO(buffer_clear) struct buffer hex_placeholder = { 0 };
	size_t length = strlen(secret);

	if (length < ECHO_SECRET_MIN)
		return;

	echoes_add_exact(echoes, secret, placeholder);
	add_folded(echoes, secret, placeholder, tolower);
	add_folded(echoes, secret, placeholder, toupper);
	for (size_t i = 0; i < ARRAY_SIZE(escapings); i++)
		add_escaped(echoes, secret, placeholder, &escapings[i]);

	append_hex(&hex, secret, length);
	append_hex(&hex_placeholder, placeholder, strlen(placeholder));
	echoes_add_exact(echoes, buffer_text(&hex), buffer_text(&hex_placeholder));

	for (size_t offset = 0; offset < BASE64_GROUP; offset++) {
		AUTO(free_secret) char *digits = base64_digits(secret, length, offset);
		AUTO(free) char *replacement = base64_digits(placeholder, length, offset);

		echoes_add_exact(echoes, digits, replacement);
		make_url_safe(digits);
		make_url_safe(replacement);
		echoes_add_exact(echoes, digits, replacement);
	}
}

static const struct echo *echo_at(const struct echoes *echoes, const char *text, size_t length)
{
	for (const struct echo *echo = echoes->list; echo; echo = echo->next)
		if (echo->text[0] == text[0] && echo->length <= length &&
		    memcmp(echo->text, text, echo->length) == 0)
			return echo;
	return NULL;
}

/* The first echo that starts at or after *position, and before `limit`. */
static const struct echo *find_echo(const struct echoes *echoes, const char *text, size_t length,
				    size_t limit, size_t *position)
{
	for (size_t first = *position; first < limit && first + ECHO_SECRET_MIN <= length;
	     first += SAMPLE_STEP) {
		if (isclr(echoes->starts, hash_at(text + first + SAMPLE_STEP - 1)))
			continue;
		for (size_t at = first; at < MIN(first + SAMPLE_STEP, limit); at++) {
			const struct echo *echo = echo_at(echoes, text + at, length - at);

			if (echo) {
				*position = at;
				return echo;
			}
		}
	}
	return NULL;
}

static void append_replacement(struct buffer *out, const struct echo *echo, bool keeps_length)
{
	size_t length = strlen(echo->replacement);

	buffer_append(out, echo->replacement, keeps_length ? MIN(length, echo->length) : length);
	for (; keeps_length && length < echo->length; length++)
		append_text(out, "*");
}

/* Settles the held bytes before `limit`, and any echo that starts among them. */
static void release(struct scrubber *scrubber, size_t limit, struct buffer *out)
{
	struct buffer *held = &scrubber->held;
	const struct echo *echo;
	size_t done = 0, at = 0;

	if (held->length == 0)
		return;
	while ((echo = find_echo(scrubber->echoes, held->data, held->length, limit, &at))) {
		buffer_append(out, held->data + done, at - done);
		append_replacement(out, echo, scrubber->keeps_length);
		done = at += echo->length;
	}
	limit = MAX(limit, done);
	buffer_append(out, held->data + done, limit - done);
	buffer_consume(held, limit);
}

/*
 * What is held back must not depend on whether it begins a secret. If it did, a workload that can
 * make the server repeat its guesses would learn the secret from the delays, a byte at a time.
 */
void scrubber_feed(struct scrubber *scrubber, const char *data, size_t length, struct buffer *out)
{
	const struct echoes *echoes = scrubber->echoes;
	size_t longest = echoes->list ? echoes->list->length : 0;
	struct buffer *held = &scrubber->held;
	size_t limit;

	buffer_append(held, data, length);
	limit = held->length;
	while (limit > 0 && held->length - limit < longest &&
	       echoes->in_word[(unsigned char)held->data[limit - 1]])
		limit--;
	release(scrubber, limit, out);
}

void scrubber_flush(struct scrubber *scrubber, struct buffer *out)
{
	release(scrubber, scrubber->held.length, out);
}

bool echoes_occur(const struct echoes *echoes, const char *text, size_t length)
{
	size_t at = 0;

	return find_echo(echoes, text, length, length, &at);
}

void echoes_scrub(const struct echoes *echoes, struct buffer *message, bool keeps_length)
{
	struct scrubber scrubber = { .echoes = echoes, .keeps_length = keeps_length };

	if (!echoes_occur(echoes, message->data, message->length))
		return;
	buffer_swap(&scrubber.held, message);
	scrubber_flush(&scrubber, message);
}
