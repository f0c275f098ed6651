/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/redactor.h"

#include "controller/proxy/encoding.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <uthash.h>

#define REPLACEMENT "[REDACTED]"
#define CACHED_PATTERNS_MAX 4096
#define BACKTRACKING_KIB_MAX (32U << 10)
/* What one step of the matcher costs, next to passing over a byte. */
#define STEP_COST 8

DEFINE_AUTO(pcre2_match_data *, pcre2_match_data_free_8)
DEFINE_AUTO(pcre2_match_context *, pcre2_match_context_free_8)

struct compiled {
	pcre2_code *code;
	UT_hash_handle hh;
	char pattern[];
};

struct search {
	const pcre2_code *code;
	pcre2_match_data *match;
	pcre2_match_context *context;
	size_t budget;
	size_t position;
};

static struct compiled *cache;

static void empty_cache(void)
{
	struct compiled *entry = cache, *next;

	HASH_CLEAR(hh, cache);
	for (; entry; entry = next) {
		next = entry->hh.next;
		pcre2_code_free(entry->code);
		free(entry);
	}
}

static const pcre2_code *compile(const char *pattern)
{
	size_t length = strlen(pattern), offset;
	struct compiled *entry;
	int error;

	HASH_FIND(hh, cache, pattern, length, entry);
	if (entry)
		return entry->code;
	if (HASH_COUNT(cache) == CACHED_PATTERNS_MAX)
		empty_cache();

	entry = must(calloc(1, sizeof(*entry) + length + 1));
	memcpy(entry->pattern, pattern, length + 1);
	entry->code = pcre2_compile((PCRE2_SPTR)pattern, length, PCRE2_UTF | PCRE2_AUTO_CALLOUT,
				    &error, &offset, NULL);
	HASH_ADD_KEYPTR(hh, cache, entry->pattern, length, entry);
	return entry->code;
}

/* PCRE2's own limit starts again at each position, so it lets quadratic searches run. */
static int spend(pcre2_callout_block *step, void *data)
{
	struct search *search = data;
	size_t now = step->current_position;
	size_t cost = STEP_COST + (now > search->position ? now - search->position : 0);

	search->position = now;
	if (cost > search->budget)
		return PCRE2_ERROR_CALLOUT;
	search->budget -= cost;
	return 0;
}

/* Returns the number of replacements, or PCRE2's error. */
static int substitute(struct search *search, const char *text, size_t length, struct buffer *out)
{
	const uint32_t options = PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_OVERFLOW_LENGTH |
				 PCRE2_SUBSTITUTE_LITERAL | PCRE2_NOTEMPTY;
	size_t room = length + sizeof(REPLACEMENT), offered;
	int count;

	do {
		PCRE2_UCHAR *into = (PCRE2_UCHAR *)buffer_reserve(out, room);

		offered = room;
		count = pcre2_substitute(search->code, (PCRE2_SPTR)text, length, 0, options,
					 search->match, search->context, (PCRE2_SPTR)REPLACEMENT,
					 strlen(REPLACEMENT), into, &room);
	} while (count == PCRE2_ERROR_NOMEMORY && room != PCRE2_UNSET && room > offered);
	if (count >= 0)
		out->length += room;
	return count;
}

static bool is_utf8_error(int error)
{
	return error <= PCRE2_ERROR_UTF8_ERR1 && error >= PCRE2_ERROR_UTF8_ERR21;
}

/* One run of valid text at a time. PCRE2 can do that itself, but rescans the rest at each match. */
static int substitute_runs(struct search *search, const char *text, size_t length,
			   struct buffer *out)
{
	while (length > 0) {
		int result = substitute(search, text, length, out);
		size_t valid;

		if (!is_utf8_error(result))
			return result < 0 ? -E2BIG : 0;
		valid = pcre2_get_startchar(search->match);
		if (valid > 0 && substitute(search, text, valid, out) < 0)
			return -E2BIG;
		buffer_append(out, text + valid, 1);
		text += valid + 1;
		length -= valid + 1;
	}
	return 0;
}

int redact(const char *pattern, struct buffer *payload, size_t *budget)
{
	AUTO(pcre2_match_context_free_8) pcre2_match_context *context = NULL;
	AUTO(pcre2_match_data_free_8) pcre2_match_data *match = NULL;
	AUTO(buffer_clear) struct buffer out = { 0 };
	struct search search = { .code = compile(pattern), .budget = *budget };
	int err;

	if (!search.code)
		return -EINVAL;
	search.match = match = must(pcre2_match_data_create_from_pattern(search.code, NULL));
	search.context = context = must(pcre2_match_context_create(NULL));
	pcre2_set_callout(context, spend, &search);
	pcre2_set_heap_limit(context, BACKTRACKING_KIB_MAX);

	err = substitute_runs(&search, payload->data, payload->length, &out);
	*budget = search.budget;
	/* Patterns that match each other's replacements would multiply the size. */
	if (!err && out.length > REDACTION_PAYLOAD_MAX * strlen(REPLACEMENT))
		err = -E2BIG;
	if (!err)
		buffer_swap(payload, &out);
	return err;
}
