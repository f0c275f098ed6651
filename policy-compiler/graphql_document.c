/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds the root fields of a GraphQL document's operations, in linear time and without recursion.
 * Below the root only the tokens and their nesting matter; the server validates the rest.
 */
#include "policy-compiler/graphql.h"

#include <ctype.h>

#define BLOCK_QUOTE "\"\"\""

/* A punctuator's token is its own character. */
enum {
	TOKEN_END = 256,
	TOKEN_INVALID,
	TOKEN_NAME,
	TOKEN_STRING,
	TOKEN_NUMBER,
	TOKEN_SPREAD,
};

struct selection {
	const char *name;
	bool is_spread;
};

struct definition {
	const char *name;
	bool is_fragment;
	enum graphql_type type;
	size_t first_selection;
	size_t selection_count;
	/* The operation being expanded, once it has reached this definition. */
	const struct definition *reached_by;
	struct definition *next_reached;
};

struct parser {
	const char *cursor;
	const char *end;
	int token;
	const char *token_start;
	char *names_end;
	struct selection *selections;
	size_t selection_count;
	struct definition *definitions;
	size_t definition_count;
};

static bool skip_text(struct parser *parser, const char *text)
{
	size_t length = strlen(text);

	if ((size_t)(parser->end - parser->cursor) < length ||
	    memcmp(parser->cursor, text, length) != 0)
		return false;
	parser->cursor += length;
	return true;
}

/* Servers disagree on what else ends a comment, so code could hide behind any of those. */
static bool skip_comment(struct parser *parser)
{
	while (parser->cursor < parser->end) {
		if (skip_text(parser, "\n") || skip_text(parser, "\r\n"))
			return true;
		if ((iscntrl((unsigned char)*parser->cursor) && *parser->cursor != '\t') ||
		    skip_text(parser, "\u2028") || skip_text(parser, "\u2029") ||
		    skip_text(parser, "\xc2\x85"))
			return false;
		parser->cursor++;
	}
	return true;
}

static int scan_block_string(struct parser *parser)
{
	while (parser->cursor < parser->end) {
		if (skip_text(parser, BLOCK_QUOTE))
			return TOKEN_STRING;
		if (!skip_text(parser, "\\" BLOCK_QUOTE))
			parser->cursor++;
	}
	return TOKEN_INVALID;
}

static int scan_string(struct parser *parser)
{
	bool escaped = false;

	while (parser->cursor < parser->end) {
		char c = *parser->cursor++;

		if (c == '\n' || c == '\r' || c == '\0')
			break;
		if (c == '"' && !escaped)
			return TOKEN_STRING;
		escaped = c == '\\' && !escaped;
	}
	return TOKEN_INVALID;
}

static void skip_word(struct parser *parser, const char *others)
{
	while (parser->cursor < parser->end &&
	       (isalnum((unsigned char)*parser->cursor) ||
		(*parser->cursor && strchr(others, *parser->cursor))))
		parser->cursor++;
}

static int scan(struct parser *parser)
{
	while (parser->cursor < parser->end) {
		unsigned char c = *parser->cursor;

		parser->token_start = parser->cursor;
		if (isalpha(c) || c == '_') {
			skip_word(parser, "_");
			return TOKEN_NAME;
		}
		if (isdigit(c) || c == '-') {
			skip_word(parser, ".+-");
			return TOKEN_NUMBER;
		}
		if (skip_text(parser, BLOCK_QUOTE))
			return scan_block_string(parser);
		if (skip_text(parser, "..."))
			return TOKEN_SPREAD;
		if (skip_text(parser, "\ufeff"))
			continue;

		parser->cursor++;
		if (c == '"')
			return scan_string(parser);
		if (c && strchr("!$():=@[]{}", c))
			return c;
		if (c == '#' ? !skip_comment(parser) : !c || !strchr(" \t\r\n,", c))
			return TOKEN_INVALID;
	}
	return TOKEN_END;
}

static bool accept_token(struct parser *parser, int token)
{
	if (parser->token != token)
		return false;
	parser->token = scan(parser);
	return true;
}

static bool accept_keyword(struct parser *parser, const char *word)
{
	size_t length = strlen(word);

	return parser->token == TOKEN_NAME &&
	       (size_t)(parser->cursor - parser->token_start) == length &&
	       memcmp(parser->token_start, word, length) == 0 && accept_token(parser, TOKEN_NAME);
}

/* NULL if the next token is not a name. */
static const char *accept_name(struct parser *parser)
{
	char *name = parser->names_end;

	if (parser->token != TOKEN_NAME)
		return NULL;
	parser->names_end =
		mempcpy(name, parser->token_start, (size_t)(parser->cursor - parser->token_start));
	*parser->names_end++ = '\0';
	accept_token(parser, TOKEN_NAME);
	return name;
}

/* Skips a bracketed group, if one opens here. */
static bool skip_group(struct parser *parser, int opener)
{
	static const char openers[] = "([{", closers[] = ")]}";
	char expected[GRAPHQL_DEPTH_MAX];
	size_t depth = 0;

	if (parser->token != opener)
		return true;
	do {
		int token = parser->token;

		if (token == TOKEN_END || token == TOKEN_INVALID)
			return false;
		if (token < TOKEN_END && strchr(openers, token)) {
			if (depth == GRAPHQL_DEPTH_MAX)
				return false;
			expected[depth++] = closers[strchr(openers, token) - openers];
		} else if (token < TOKEN_END && strchr(closers, token)) {
			if (depth == 0 || expected[depth - 1] != token)
				return false;
			depth--;
		}
		accept_token(parser, token);
	} while (depth > 0);
	return true;
}

/* @skip and @include are not evaluated: a field that might run is judged. */
static bool skip_directives(struct parser *parser)
{
	while (accept_token(parser, '@'))
		if (!accept_token(parser, TOKEN_NAME) || !skip_group(parser, '('))
			return false;
	return true;
}

static bool parse_field(struct parser *parser)
{
	const char *name = accept_name(parser);

	if (name && accept_token(parser, ':'))
		name = accept_name(parser);
	if (!name)
		return false;
	parser->selections[parser->selection_count++] = (struct selection){ name, false };
	return skip_group(parser, '(') && skip_directives(parser) && skip_group(parser, '{');
}

/* What follows "...". An inline fragment only opens one more level of the same selection set. */
static bool parse_spread(struct parser *parser, size_t *depth)
{
	if (accept_keyword(parser, "on")) {
		if (!accept_token(parser, TOKEN_NAME))
			return false;
	} else if (parser->token == TOKEN_NAME) {
		parser->selections[parser->selection_count++] =
			(struct selection){ accept_name(parser), true };
		return skip_directives(parser);
	}
	++*depth;
	return skip_directives(parser) && accept_token(parser, '{') && parser->token != '}';
}

static bool parse_root_selections(struct parser *parser)
{
	size_t depth = 1;

	if (!accept_token(parser, '{') || parser->token == '}')
		return false;
	while (depth > 0) {
		if (accept_token(parser, '}'))
			depth--;
		else if (accept_token(parser, TOKEN_SPREAD) ? !parse_spread(parser, &depth)
							    : !parse_field(parser))
			return false;
	}
	return true;
}

static bool parse_heading(struct parser *parser, struct definition *definition)
{
	if (parser->token == '{')
		return true;

	accept_token(parser, TOKEN_STRING); /* A description. */
	if (accept_keyword(parser, "fragment")) {
		definition->is_fragment = true;
		definition->name = accept_name(parser);
		return definition->name && accept_keyword(parser, "on") &&
		       accept_token(parser, TOKEN_NAME) && skip_directives(parser);
	}

	if (accept_keyword(parser, "mutation"))
		definition->type = GRAPHQL_MUTATION;
	else if (accept_keyword(parser, "subscription"))
		definition->type = GRAPHQL_SUBSCRIPTION;
	else if (!accept_keyword(parser, "query"))
		return false;
	definition->name = accept_name(parser) ?: "";
	return skip_group(parser, '(') && skip_directives(parser);
}

static bool parse_document(struct parser *parser)
{
	parser->token = scan(parser);
	while (parser->token != TOKEN_END) {
		struct definition definition = {
			.name = "",
			.type = GRAPHQL_QUERY,
			.first_selection = parser->selection_count,
		};

		if (!parse_heading(parser, &definition) || !parse_root_selections(parser))
			return false;
		definition.selection_count = parser->selection_count - definition.first_selection;
		parser->definitions[parser->definition_count++] = definition;
	}
	return true;
}

/* Operations sort before fragments. */
static int compare_definitions(const void *left, const void *right)
{
	const struct definition *a = left, *b = right;

	return a->is_fragment - b->is_fragment ?: strcmp(a->name, b->name);
}

static struct definition *find_definition(const struct parser *parser, const char *name,
					  bool is_fragment)
{
	struct definition key = { .name = name, .is_fragment = is_fragment };

	return bsearch(&key, parser->definitions, parser->definition_count, sizeof(key),
		       compare_definitions);
}

/* Each fragment is expanded once, which also ends cycles. */
static int visit_operation(struct body_reader *reader, const struct parser *parser,
			   struct definition *root)
{
	AUTO(free) const char **fields = malloc(parser->selection_count * sizeof(*fields));
	struct operation operation = {
		.kind = OPERATION_GRAPHQL,
		.graphql = { .type = root->type, .name = root->name, .fields = fields },
	};
	struct definition *last = root;

	if (!fields)
		return fail(&reader->failure, ENOMEM, "%m");

	for (struct definition *at = root; at; at = at->next_reached) {
		for (size_t i = 0; i < at->selection_count; i++) {
			struct selection selection = parser->selections[at->first_selection + i];
			struct definition *fragment;

			if (!selection.is_spread) {
				fields[operation.graphql.field_count++] = selection.name;
				continue;
			}
			fragment = find_definition(parser, selection.name, true);
			if (!fragment)
				return body_malformed(reader, "fragment %s is not defined",
						      selection.name);
			if (fragment->reached_by == root)
				continue;
			fragment->reached_by = root;
			fragment->next_reached = NULL;
			last = last->next_reached = fragment;
		}
	}
	if (operation.graphql.field_count == 0)
		return body_malformed(reader, "the GraphQL operation selects no field");
	reader->visit(reader, &operation);
	return 0;
}

static int visit_selected(struct body_reader *reader, struct parser *parser, const char *name)
{
	struct definition *all = parser->definitions;
	size_t operation_count = 0;
	int err = 0;

	qsort(all, parser->definition_count, sizeof(*all), compare_definitions);
	for (size_t i = 0; i < parser->definition_count; i++) {
		if (i > 0 && compare_definitions(&all[i - 1], &all[i]) == 0)
			return body_malformed(reader, "the GraphQL document defines \"%s\" twice",
					      all[i].name);
		operation_count += !all[i].is_fragment;
	}
	if (operation_count == 0)
		return body_malformed(reader, "the GraphQL document has no operation");

	if (name) {
		struct definition *selected = find_definition(parser, name, false);

		if (!selected)
			return body_malformed(reader, "operationName is not in the document");
		return visit_operation(reader, parser, selected);
	}

	if (operation_count > GRAPHQL_OPERATIONS_MAX)
		return body_malformed(reader, "over %d GraphQL operations need an operationName",
				      GRAPHQL_OPERATIONS_MAX);
	for (size_t i = 0; i < operation_count && !err; i++)
		err = visit_operation(reader, parser, &all[i]);
	return err;
}

int graphql_read_document(struct body_reader *reader, const char *text, size_t length,
			  const char *name)
{
	/* A name is followed by another byte or the end, and "{a}" is the shortest definition. */
	AUTO(free) char *names = malloc(length + 1);
	AUTO(free) struct selection *selections = malloc((length / 2 + 1) * sizeof(*selections));
	AUTO(free) struct definition *definitions = malloc((length / 3 + 1) * sizeof(*definitions));
	struct parser parser = {
		.cursor = text,
		.end = text + length,
		.token_start = text,
		.names_end = names,
		.selections = selections,
		.definitions = definitions,
	};

	if (!names || !selections || !definitions)
		return fail(&reader->failure, ENOMEM, "%m");
	if (!parse_document(&parser))
		return body_malformed(reader, "the GraphQL document is not valid at byte %td",
				      parser.token_start - text);
	return visit_selected(reader, &parser, name);
}
