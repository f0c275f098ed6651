// SPDX-License-Identifier: Apache-2.0
/*
 * Globs that are compiled together accept what a naive matcher says of each alone. The input is a
 * digit for the dialect, one for the ending, a line of text, and a line for each pattern.
 */
#include "policy-compiler/nfa.h"
#include "selftests/fuzz/fuzz.h"

#define PATTERNS_MAX 4
#define TEXT_MAX 62
#define SPARE_STATES 200

/* Bit N is set if the pattern so far can have matched the first N bytes of the text. */
typedef uint64_t places;

static char text[TEXT_MAX + 1];

static bool is_continuation(char byte)
{
	return ((unsigned char)byte & 0xc0) == 0x80;
}

static bool class_has(const char *members, const char *end, char byte)
{
	for (const char *at = members; at < end; at++) {
		char first = *at;

		if (at + 2 < end && at[1] == '-')
			at += 2;
		if (byte >= first && byte <= *at)
			return true;
	}
	return false;
}

static bool is_negated(const char *token)
{
	return *token == '[' && (token[1] == '!' || token[1] == '^');
}

static bool token_takes(const char *token, char separator, char byte)
{
	const char *last = glob_skip_token(token) - 1;

	if (*token == '?' || is_negated(token))
		return byte != separator && !is_continuation(byte) &&
		       (*token == '?' || !class_has(token + 2, last, byte));
	return *token == '[' ? class_has(token + 1, last, byte) : byte == *last;
}

static places after_token(places from, const char *token, char separator)
{
	bool takes_whole_character = *token == '?' || is_negated(token);
	places to = 0;

	for (size_t i = 0; text[i]; i++)
		if ((from >> i & 1 && token_takes(token, separator, text[i])) ||
		    (to >> i & 1 && takes_whole_character && is_continuation(text[i])))
			to |= 2ULL << i;
	return to;
}

static places after_byte(places from, char byte)
{
	return after_token(from, (const char[]){ '\\', byte, '\0' }, '\0');
}

static places after_star(places from, char separator)
{
	for (size_t i = 0; text[i]; i++)
		if (from >> i & 1 && text[i] != separator)
			from |= 2ULL << i;
	return from;
}

static places match_without_braces(const char *pattern, enum glob_dialect dialect)
{
	const char *separator = dialect == GLOB_PATH ? "/" : dialect == GLOB_DOTTED ? "." : "";
	const char *boundaries = *separator ? separator : "/.";
	places now = 1, ended_early = 0;

	for (const char *at = pattern; *at;) {
		size_t stars = strspn(at, "*");
		bool whole = stars > 1 && (at == pattern || strchr(boundaries, at[-1])) &&
			     strchr(boundaries, at[stars]);

		if (dialect == GLOB_SELECTOR && streq(at, "/**"))
			ended_early = now;
		if (whole && at > pattern && at[stars] == at[-1])
			now |= after_byte(after_star(now, '\0'), at[stars++]);
		else if (stars)
			now = after_star(now, *(whole ? "" : separator));
		else
			now = after_token(now, at, *separator);
		at = stars ? at + stars : glob_skip_token(at);
	}
	return now | ended_early;
}

/* Multiplies out the last pair of braces, which has none inside it. */
static places match_pattern(const char *pattern, enum glob_dialect dialect)
{
	AUTO(arena_clear) struct arena arena = {};
	const char *open = NULL, *close;
	places ends = 0;

	for (const char *at = pattern; *at; at = glob_skip_token(at))
		open = *at == '{' ? at : open;
	if (!open)
		return match_without_braces(pattern, dialect);
	for (close = open; *close != '}';)
		close = glob_skip_token(close);
	for (const char *start = open + 1, *at = start; at <= close; at = glob_skip_token(at)) {
		if (*at != ',' && at != close)
			continue;
		ends |= match_pattern(arena_format(&arena, "%.*s%.*s%s", (int)(open - pattern),
						   pattern, (int)(at - start), start, close + 1),
				      dialect);
		start = at + 1;
	}
	return ends;
}

static places match(const struct glob *glob)
{
	places ends = glob->dialect == GLOB_LITERAL
			      ? (places) !!after_prefix(text, glob->pattern)
					<< MIN(strlen(glob->pattern), TEXT_MAX)
			      : match_pattern(glob->pattern, glob->dialect);

	return (glob->ending == GLOB_THEN_SLASH ? 0 : ends) |
	       (glob->ending == GLOB_AS_WRITTEN ? 0 : after_byte(ends, '/'));
}

static uint32_t accept_mask(UNUSED void *context, const uint32_t *ids, uint32_t count)
{
	uint32_t mask = 0;

	while (count--)
		mask |= 1U << ids[count];
	return mask;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(glob_compiler_free) struct glob_compiler *compiler = must(glob_compiler_new());
	AUTO(arena_clear) struct arena arena = {};
	AUTO(free) struct cell_table table = {};
	struct input input = INPUT(data, size);
	enum glob_dialect dialect = (uint8_t)(input_byte(&input) - '0') % (GLOB_SELECTOR + 1);
	enum glob_ending ending = (uint8_t)(input_byte(&input) - '0') % (GLOB_THEN_SLASH + 1);
	AUTO(free) char *line = input_string(&input, "\n");
	struct glob globs[PATTERNS_MAX];
	uint32_t count = 0, start;

	snprintf(text, sizeof(text), "%s", line);
	while (input.size && count < PATTERNS_MAX) {
		AUTO(free) char *pattern = input_string(&input, "\n");

		if (dialect != GLOB_LITERAL && glob_problem(pattern))
			continue;
		globs[count] = (struct glob){ NULL, arena_text(&arena, pattern, strlen(pattern)),
					      dialect, ending, count };
		count++;
	}
	if (glob_compile(compiler, globs, count,
			 &(struct glob_acceptor){ accept_mask, NULL, SPARE_STATES }, &table,
			 &start))
		return 0;

	for (uint32_t id = 0; id < count; id++) {
		const struct automaton_cell *cells = table.cells.items;
		places expected = match(&globs[id]);

		for (size_t length = 0; length <= strlen(text); length++)
			require((automaton_accept(
					 &cells[automaton_run(cells, start, text, length)]) >>
					 id &
				 1) == (expected >> length & 1));
	}
	return 0;
}
