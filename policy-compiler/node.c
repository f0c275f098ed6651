// SPDX-License-Identifier: Apache-2.0
/* The typed readers of document.h, and the suggestions that their errors make. */
#include "policy-compiler/document.h"

#include <ctype.h>
#include <inttypes.h>

#define WORD_LENGTH_MAX 48
#define ADVICE_SIZE 768

static const char *name_of(const struct node *node)
{
	return node->key ? node->key->text : "the file";
}

static int wrong_kind(const struct node *node, const char *wanted, struct diagnostics *diagnostics)
{
	const char *quote = node->key ? "`" : "";

	if (node->kind == NODE_SCALAR)
		return diagnose(diagnostics, node->at, "%s%s%s needs %s here, not \"%.80s\"", quote,
				name_of(node), quote, wanted, node->text);
	return diagnose(diagnostics, node->at, "%s%s%s needs %s here, %s", quote, name_of(node),
			quote, wanted,
			node->kind == NODE_NULL	  ? "but has no value"
			: node->kind == NODE_LIST ? "not a list"
						  : "not a map");
}

/* Levenshtein distance, ignoring case, over the first WORD_LENGTH_MAX bytes. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t a_length = strnlen(a, WORD_LENGTH_MAX), b_length = strnlen(b, WORD_LENGTH_MAX);
	size_t row[WORD_LENGTH_MAX + 1];

	for (size_t j = 0; j <= b_length; j++)
		row[j] = j;
	for (size_t i = 1; i <= a_length; i++) {
		size_t diagonal = MOVE_LEAVING(row[0], i);

		for (size_t j = 1; j <= b_length; j++) {
			size_t replace = diagonal + (strncasecmp(&a[i - 1], &b[j - 1], 1) != 0);

			diagonal = row[j];
			row[j] = MIN(replace, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[b_length];
}

/* A shorter word is part of a known one only by chance. */
#define TELLING_PART_MIN 3

/* Names the nearest word if one is near, and else all of them. */
static const char *advise(const char *word, const char *const *words, char advice[ADVICE_SIZE])
{
	size_t best = MAX(2, strlen(word) / 3) + 1, length = 0;
	const char *nearest = NULL;

	for (const char *const *known = words; *known; known++) {
		size_t distance = edit_distance(word, *known);

		if (distance >= best && !nearest && strlen(word) >= TELLING_PART_MIN &&
		    (strstr(*known, word) || strstr(word, *known)))
			nearest = *known;
		if (distance < best) {
			best = distance;
			nearest = *known;
		}
		if (length < ADVICE_SIZE)
			length += (size_t)snprintf(advice + length, ADVICE_SIZE - length, "%s%s",
						   length ? ", " : "expected one of: ", *known);
	}
	if (nearest)
		snprintf(advice, ADVICE_SIZE, "did you mean `%s`?", nearest);
	return advice;
}

const struct node *node_get(const struct node *map, const char *key)
{
	if (!map || map->kind != NODE_MAP)
		return NULL;
	NODE_FOREACH(item, map)
		if (item->key->text[0] == key[0] && streq(item->key->text, key))
			return item;
	return NULL;
}

int node_expect_map(const struct node *node, const char *const *keys,
		    struct diagnostics *diagnostics)
{
	char advice[ADVICE_SIZE];
	int err = 0;

	if (node && node->kind != NODE_MAP)
		return wrong_kind(node, "a map of `key: value` lines", diagnostics);
	if (!keys)
		return 0;
	NODE_FOREACH(item, node) {
		const char *const *known = keys;

		while (*known && !streq(*known, item->key->text))
			known++;
		if (*known)
			continue;
		err = diagnose(diagnostics, item->key->at, "unknown key `%.80s`; %s",
			       item->key->text, advise(item->key->text, keys, advice));
		if (diagnostics->totals[SEVERITY_ERROR] > DIAGNOSTICS_PER_SEVERITY_MAX)
			break;
	}
	return err;
}

int node_expect_list(const struct node *node, struct diagnostics *diagnostics)
{
	if (node && node->kind != NODE_LIST && node->kind != NODE_NULL)
		return wrong_kind(node, "a list, such as [a, b],", diagnostics);
	return 0;
}

int node_require(const struct node *map, const char *key, struct diagnostics *diagnostics)
{
	if (map && !node_get(map, key))
		return diagnose(diagnostics, map->at, "`%s` is missing here", key);
	return 0;
}

int node_read_text(const struct node *node, struct diagnostics *diagnostics, const char **ret_text)
{
	if (!node)
		return 0;
	if (node->kind != NODE_SCALAR)
		return wrong_kind(node, "text", diagnostics);
	*ret_text = node->text;
	return 0;
}

int node_read_bool(const struct node *node, struct diagnostics *diagnostics, bool *ret_value)
{
	if (!node)
		return 0;
	if (node->kind != NODE_SCALAR || node->quoted ||
	    (strcasecmp(node->text, "true") != 0 && strcasecmp(node->text, "false") != 0))
		return wrong_kind(node, "true or false, without quotes,", diagnostics);
	*ret_value = strcasecmp(node->text, "true") == 0;
	return 0;
}

int node_read_integer(const struct node *node, int64_t least, int64_t most,
		      struct diagnostics *diagnostics, int64_t *ret_value)
{
	char wanted[sizeof("a whole number from  to ") + 2 * sizeof("-9223372036854775808")];

	if (!node)
		return 0;
	if (node->kind == NODE_SCALAR) {
		char *end;
		int64_t value;

		errno = 0;
		value = strtoll(node->text, &end, 10);
		if (!errno && end != node->text && !*end && value >= least && value <= most) {
			*ret_value = value;
			return 0;
		}
	}
	snprintf(wanted, sizeof(wanted), "a whole number from %" PRId64 " to %" PRId64, least,
		 most);
	return wrong_kind(node, wanted, diagnostics);
}

int node_read_word(const struct node *node, const char *const *words,
		   struct diagnostics *diagnostics, unsigned int *ret_index)
{
	char advice[ADVICE_SIZE];

	if (!node)
		return 0;
	if (node->kind != NODE_SCALAR)
		return wrong_kind(node, "a word", diagnostics);
	for (unsigned int i = 0; words[i]; i++) {
		if (strcasecmp(words[i], node->text) == 0) {
			*ret_index = i;
			return 0;
		}
	}
	return diagnose(diagnostics, node->at, "`%s` cannot be \"%.80s\"; %s", name_of(node),
			node->text, advise(node->text, words, advice));
}
