// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/nfa.h"

#define NO_SEPARATOR (-1)
#define BRACE_PAIRS_MAX 16
#define ASCII_END 0x80
#define UTF8_CONTINUATION_END 0xc0

/* The `]` that closes the class at `pattern`, or NULL. */
static const char *class_end(const char *pattern)
{
	const char *at = pattern + 1 + (pattern[1] == '!' || pattern[1] == '^');

	/* A first `]` is a member. */
	return *at ? strchr(at + 1, ']') : NULL;
}

const char *glob_skip_token(const char *pattern)
{
	const char *end = *pattern == '[' ? class_end(pattern) : NULL;

	if (end)
		return end + 1;
	return pattern + (*pattern == '\\' && pattern[1] ? 2 : 1);
}

/* The comma or brace that ends the alternative at `pattern`; else the pattern's end. */
static const char *alternative_end(const char *pattern)
{
	for (int depth = 0; *pattern; pattern = glob_skip_token(pattern)) {
		if (!depth && (*pattern == ',' || *pattern == '}'))
			break;
		depth += (*pattern == '{') - (*pattern == '}');
	}
	return pattern;
}

/* Counts the patterns that braces stand for. Stops at what ends an alternative if `depth` is not 0.
 */
static const char *count_alternatives(const char **cursor, unsigned int depth, size_t *ret_count)
{
	const char *at = *cursor;
	size_t product = 1;

	for (; *at && !(depth && (*at == ',' || *at == '}')); at = glob_skip_token(at)) {
		size_t sum = 0, count = 0;

		if (*at != '{')
			continue;
		do {
			const char *problem;

			at++;
			problem = count_alternatives(&at, depth + 1, &count);
			if (problem)
				return problem;
			sum += count;
		} while (*at == ',');
		if (!*at)
			return "a { is never closed; write \\{ for the character";
		product *= sum;
		if (product > GLOB_ALTERNATIVES_MAX)
			return "its braces stand for more than 256 patterns";
	}
	*cursor = at;
	*ret_count = product;
	return NULL;
}

static const char *class_problem(const char *pattern)
{
	const char *end = class_end(pattern);

	if (!end)
		return "a [ is never closed; write \\[ for the character";
	for (const char *at = pattern + 1; at < end; at++) {
		if ((unsigned char)*at >= ASCII_END)
			return "a [class] holds ASCII only; use {a,b} for other characters";
		if (at + 2 < end && at[1] == '-' && at[0] > at[2])
			return "a range in a [class] runs backwards";
	}
	return NULL;
}

const char *glob_problem(const char *pattern)
{
	size_t count, braces = 0;

	if (strlen(pattern) > GLOB_LENGTH_MAX)
		return "it is longer than 4096 bytes";
	for (const char *at = pattern; *at; at = glob_skip_token(at)) {
		if (*at == '{' && ++braces > BRACE_PAIRS_MAX)
			return "it has more than 16 pairs of braces";
		if (*at == '[' && class_problem(at))
			return class_problem(at);
		if (*at == '\\' && !at[1])
			return "it ends in a backslash";
	}
	return count_alternatives(&pattern, 0, &count);
}

static uint32_t add_node(struct nfa *nfa, uint32_t loop)
{
	return vector_push(&nfa->nodes, (struct nfa_node){ .loop = loop });
}

/* Takes the edge, which is made if no earlier pattern made it. */
static uint32_t follow(struct nfa *nfa, uint32_t node, enum nfa_edge_kind kind, uint32_t value)
{
	bool skips = kind == NFA_REPEAT || kind == NFA_OPTIONAL;
	uint32_t first = skips ? nfa->nodes.items[node].skips : nfa->nodes.items[node].edges;
	uint32_t target, edge;

	for (edge = first; edge != NFA_END; edge = nfa->edges.items[edge].next)
		if (nfa->edges.items[edge].value == value && nfa->edges.items[edge].kind == kind)
			return nfa->edges.items[edge].target;
	target = add_node(nfa, kind == NFA_REPEAT ? value + 1 : 0);
	edge = vector_push(&nfa->edges, (struct nfa_edge){ kind, value, target, first });
	*(skips ? &nfa->nodes.items[node].skips : &nfa->nodes.items[node].edges) = edge;
	return target;
}

static uint32_t follow_text(struct nfa *nfa, uint32_t node, const char *text)
{
	for (; *text; text++)
		node = follow(nfa, node, NFA_BYTE, (unsigned char)*text);
	return node;
}

static uint32_t all_but(struct nfa *nfa, int separator)
{
	struct byte_set set = { .usual = true };

	if (separator != NO_SEPARATOR)
		byte_set_except(&set, (unsigned int)separator);
	return intern(&nfa->sets, &set, sizeof(set));
}

/* Nothing, or anything that ends in the separator. */
static uint32_t follow_segments(struct nfa *nfa, uint32_t node, uint32_t separator)
{
	uint32_t known = nfa->nodes.count;
	uint32_t after = follow(nfa, node, NFA_OPTIONAL, separator);
	uint32_t inside, edge;

	if (after < known)
		return after;
	inside = add_node(nfa, all_but(nfa, NO_SEPARATOR) + 1);
	edge = vector_push(&nfa->edges, (struct nfa_edge){ NFA_BYTE, separator, after, NFA_END });
	nfa->nodes.items[inside].edges = edge;
	/* No pattern asks for this value, so none goes on from inside the run. */
	edge = vector_push(&nfa->edges, (struct nfa_edge){ NFA_OPTIONAL, UINT32_MAX, inside,
							   nfa->nodes.items[node].skips });
	nfa->nodes.items[node].skips = edge;
	return after;
}

/* One character of the set, where all that is not ASCII counts as its first byte does. */
static uint32_t follow_character(struct nfa *nfa, uint32_t node, struct byte_set set)
{
	struct byte_set continuation = { 0 };

	if (!set.usual)
		return follow(nfa, node, NFA_SET, intern(&nfa->sets, &set, sizeof(set)));
	for (unsigned int byte = ASCII_END; byte < UTF8_CONTINUATION_END; byte++) {
		byte_set_except(&set, byte);
		byte_set_except(&continuation, byte);
	}
	node = follow(nfa, node, NFA_SET, intern(&nfa->sets, &set, sizeof(set)));
	return follow(nfa, node, NFA_REPEAT, intern(&nfa->sets, &continuation, sizeof(set)));
}

/* `?` or a class. Neither `?` nor a negated class matches the separator. */
static struct byte_set read_character_set(const char *pattern, int separator)
{
	bool is_class = *pattern == '[';
	struct byte_set set = { .usual = !is_class || pattern[1] == '!' || pattern[1] == '^' };
	const char *end = is_class ? class_end(pattern) : pattern;

	for (const char *at = pattern + 1 + set.usual; is_class && at < end; at++) {
		unsigned int first = (unsigned char)*at;

		if (at + 2 < end && at[1] == '-')
			at += 2;
		for (unsigned int byte = first; byte <= (unsigned char)*at; byte++)
			byte_set_except(&set, byte);
	}
	if (set.usual && separator != NO_SEPARATOR)
		byte_set_except(&set, (unsigned int)separator);
	return set;
}

static void mark(struct nfa *nfa, uint32_t node, uint32_t id)
{
	uint32_t first = nfa->nodes.items[node].marks;

	nfa->nodes.items[node].marks = vector_push(&nfa->marks, (struct nfa_mark){ id, first });
}

static void mark_end(struct nfa *nfa, uint32_t node, const struct glob *glob)
{
	if (glob->ending != GLOB_THEN_SLASH)
		mark(nfa, node, glob->id);
	if (glob->ending != GLOB_AS_WRITTEN)
		mark(nfa, follow(nfa, node, NFA_BYTE, '/'), glob->id);
}

static int separator_of(enum glob_dialect dialect)
{
	return dialect == GLOB_PATH ? '/' : dialect == GLOB_DOTTED ? '.' : NO_SEPARATOR;
}

static void add_without_braces(struct nfa *nfa, uint32_t node, const char *pattern,
			       const struct glob *glob)
{
	int separator = separator_of(glob->dialect);
	/* A loose pattern must match all that it would in either other dialect. */
	const char *boundaries = glob->dialect == GLOB_PATH	? "/"
				 : glob->dialect == GLOB_DOTTED ? "."
								: "/.";

	for (const char *at = pattern; *at;) {
		size_t stars = *at == '*' ? strspn(at, "*") : 0;
		bool is_segment = stars > 1 && (at == pattern || strchr(boundaries, at[-1])) &&
				  strchr(boundaries, at[stars]);

		if (glob->dialect == GLOB_SELECTOR && streq(at, "/**"))
			mark_end(nfa, node, glob);
		if (is_segment && at > pattern && at[stars] == at[-1]) {
			node = follow_segments(nfa, node, (unsigned char)at[stars++]);
		} else if (stars) {
			node = follow(nfa, node, NFA_REPEAT,
				      all_but(nfa, is_segment ? NO_SEPARATOR : separator));
		} else if (*at == '?' || *at == '[') {
			node = follow_character(nfa, node, read_character_set(at, separator));
		} else {
			node = follow(nfa, node, NFA_BYTE, (unsigned char)at[*at == '\\']);
		}
		at = stars ? at + stars : glob_skip_token(at);
	}
	mark_end(nfa, node, glob);
}

/* Multiplies out the first pair of braces, and recurses for the rest. */
static void add_alternatives(struct nfa *nfa, uint32_t node, const char *pattern,
			     const struct glob *glob)
{
	AUTO(arena_clear) struct arena arena = { 0 };
	const char *open = strchrnul(pattern, '{'), *close;

	if (*open)
		for (open = pattern; *open && *open != '{';)
			open = glob_skip_token(open);
	if (!*open) {
		add_without_braces(nfa, node, pattern, glob);
		return;
	}
	for (close = open; *close != '}';)
		close = alternative_end(close + 1);
	for (const char *at = open; at < close; at = alternative_end(at + 1))
		add_alternatives(nfa, node,
				 arena_format(&arena, "%.*s%.*s%s", (int)(open - pattern), pattern,
					      (int)(alternative_end(at + 1) - at - 1), at + 1,
					      close + 1),
				 glob);
}

void nfa_add(struct nfa *nfa, const struct glob *glob)
{
	uint32_t node = follow_text(nfa, NFA_ROOT, glob->prefix ?: "");

	if (glob->dialect == GLOB_LITERAL)
		mark_end(nfa, follow_text(nfa, node, glob->pattern), glob);
	else
		add_alternatives(nfa, node, glob->pattern, glob);
}

void nfa_reset(struct nfa *nfa)
{
	nfa->nodes.count = nfa->edges.count = nfa->marks.count = 0;
	add_node(nfa, 0);
	vector_push(&nfa->edges, (struct nfa_edge){ 0 });
	vector_push(&nfa->marks, (struct nfa_mark){ 0 });
}

void nfa_clear(struct nfa *nfa)
{
	free(nfa->nodes.items);
	free(nfa->edges.items);
	free(nfa->marks.items);
	interner_clear(&nfa->sets);
}
