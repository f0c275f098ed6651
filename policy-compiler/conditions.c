// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/conditions.h"

#include "policy-compiler/body.h"

#define NUMBER_TEXT_SIZE 32

/* What the values of one key came to. */
struct tally {
	bool matched, missed, unclear;
};

static void count_value(struct tally *tally, bool matched)
{
	tally->matched |= matched;
	tally->missed |= !matched;
}

static bool tally_meets(struct tally tally, const struct image_matcher *matcher)
{
	if (matcher->denies)
		return tally.matched || tally.unclear;
	return tally.matched && !tally.missed && !tally.unclear;
}

bool globs_match(const struct image *image, const struct image_globs *globs, const char *text)
{
	return !globs->patterns.count || image_accepts(image, globs->start, text);
}

/* Consumes one byte of a query; negative for a bad escape. */
static int take_query_byte(const char **cursor, const char *end)
{
	const char *at = (*cursor)++;
	int byte;

	if (*at != '%')
		return *at == '+' ? ' ' : (unsigned char)*at;
	byte = percent_decode(at, (size_t)(end - at));
	if (byte >= 0)
		*cursor += strlen("HH");
	return byte;
}

static bool is_key(const char *text, const char *end, const char *key)
{
	while (text < end && *key) {
		int byte = take_query_byte(&text, end);

		if ((byte < 0 ? '%' : byte) != (unsigned char)*key++)
			return false;
	}
	return text == end && !*key;
}

static void tally_query_value(const struct image *image, const struct image_globs *globs,
			      const char *text, const char *end, struct tally *tally)
{
	uint32_t state = globs->start;

	while (text < end) {
		int byte = take_query_byte(&text, end);

		tally->unclear |= byte <= 0;
		state = automaton_step(image->request_cells, state, (uint8_t)byte);
	}
	count_value(tally, automaton_accept(&image->request_cells[state]));
}

bool query_meets(const struct image *image, const struct image_matcher *matcher,
		 const struct target *target)
{
	if (!target->query)
		return !matcher->conditions.count;
	SPAN_FOREACH(condition, image->conditions, matcher->conditions) {
		const char *end = target->query + target->query_length;
		struct tally tally = { 0 };

		for (const char *pair = target->query; pair < end;) {
			const char *pair_end = memchr(pair, '&', (size_t)(end - pair)) ?: end;
			const char *equals = memchr(pair, '=', (size_t)(pair_end - pair));

			if (is_key(pair, equals ?: pair_end, image_text(image, condition->key)))
				tally_query_value(image, &condition->values,
						  equals ? equals + 1 : pair_end, pair_end, &tally);
			pair = pair_end + (pair_end < end);
		}
		if (!tally_meets(tally, matcher))
			return false;
	}
	return true;
}

/* Arguments are often paths, and a glob on a path means nothing if the tool then climbs out. */
static bool has_parent_segment(const char *text)
{
	for (const char *dots = text; (dots = strstr(dots, "..")); dots++)
		if ((dots == text || dots[-1] == '/') && (!dots[2] || dots[2] == '/'))
			return true;
	return false;
}

static void tally_scalar(const struct image *image, const struct image_globs *globs,
			 const json_t *value, struct tally *tally)
{
	char number[NUMBER_TEXT_SIZE];
	const char *text = number;

	if (json_is_string(value))
		text = json_string_value(value);
	else if (json_is_integer(value))
		snprintf(number, sizeof(number), "%" JSON_INTEGER_FORMAT,
			 json_integer_value(value));
	else if (json_is_real(value))
		snprintf(number, sizeof(number), "%.15g", json_real_value(value));
	else
		text = json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false";
	tally->unclear |= json_is_object(value) || has_parent_segment(text) ||
			  (json_is_string(value) && strlen(text) != json_string_length(value));
	count_value(tally, globs_match(image, globs, text));
}

/* Some servers match keys without case, and some take a dotted key whole. */
static bool has_lookalike(const json_t *object, const char *key, size_t first_length)
{
	char first[ARGUMENT_KEY_MAX + 1];
	const char *name;
	json_t *member;

	snprintf(first, sizeof(first), "%.*s", (int)first_length, key);
	json_object_foreach((json_t *)object, name, member)
		if (!streq(name, first) &&
		    (body_key_folds_to(name, first) || body_key_folds_to(name, key)))
			return true;
	return false;
}

/* Follows a dotted key, or NULL once at its end, through objects and each element of arrays. */
static void tally_argument(const struct image *image, const struct image_globs *globs,
			   const json_t *value, const char *key, struct tally *tally)
{
	if (!value) {
		tally->missed = true;
	} else if (json_is_array(value)) {
		for (size_t i = 0; i < json_array_size(value); i++)
			tally_argument(image, globs, json_array_get(value, i), key, tally);
	} else if (key) {
		const char *dot = strchrnul(key, '.');
		const json_t *member = json_object_getn(value, key, (size_t)(dot - key));

		tally_argument(image, globs, member, *dot ? dot + 1 : NULL, tally);
		tally->unclear |= has_lookalike(value, key, (size_t)(dot - key));
	} else {
		tally_scalar(image, globs, value, tally);
	}
}

bool arguments_meet(const struct image *image, const struct image_matcher *matcher,
		    const json_t *arguments)
{
	SPAN_FOREACH(condition, image->conditions, matcher->conditions) {
		struct tally tally = { 0 };

		tally_argument(image, &condition->values, arguments,
			       image_text(image, condition->key), &tally);
		if (!tally_meets(tally, matcher))
			return false;
	}
	return true;
}
