// SPDX-License-Identifier: Apache-2.0
/* `network_middlewares`: the built-in redactor, and the hosts that each entry covers. */
#include "policy-compiler/builder.h"

#include <ctype.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define BUILT_IN "openshell/regex"
#define BUILT_IN_PATTERN "sk-[A-Za-z0-9_-]{16,}"
#define HOST_PATTERNS_MAX 32
#define REDACTION_PATTERNS_MAX 64
#define REGEX_MESSAGE_SIZE 128

DEFINE_AUTO(pcre2_code *, pcre2_code_free_8)

struct ordered {
	const struct node *node;
	int64_t order;
	struct image_middleware middleware;
};

static int read_hosts(struct builder *builder, const struct node *list, uint32_t *ret_start)
{
	uint32_t first = builder->words.count;

	if (!list)
		return 0;
	if (node_expect_list(list, builder->diagnostics))
		return -EINVAL;
	if (list->count > HOST_PATTERNS_MAX)
		return reject(builder, list, "`%s` may have at most %d patterns", list->key->text,
			      HOST_PATTERNS_MAX);
	NODE_FOREACH(node, list) {
		const char *text;
		size_t length;
		char *pattern;

		if (builder_read_glob(builder, node, &text))
			return -EINVAL;
		length = strlen(text);
		if (!length || strpbrk(text, "/ \\") || (strchr(text, ':') && strchr(text, '.')))
			return reject(builder, node,
				      "write a host alone, with no scheme, port or path");
		pattern = arena_text(&builder->arena, text, length - (text[length - 1] == '.'));
		for (char *letter = pattern; *letter; letter++)
			*letter = (char)tolower((unsigned char)*letter);
		vector_push(&builder->words, builder_text(builder, pattern));
	}
	return builder_test(builder, SPAN_SINCE(&builder->words, first), GLOB_DOTTED,
			    GLOB_AS_WRITTEN, list->at, ret_start);
}

static int read_pattern(struct builder *builder, const struct node *node)
{
	AUTO(pcre2_code_free_8) pcre2_code *code = NULL;
	PCRE2_UCHAR message[REGEX_MESSAGE_SIZE];
	uint32_t matches_nothing = 0;
	PCRE2_SIZE offset;
	const char *pattern;
	int error;

	if (node_read_text(node, builder->diagnostics, &pattern))
		return -EINVAL;
	code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
			     PCRE2_UTF | PCRE2_MATCH_INVALID_UTF, &error, &offset, NULL);
	if (!code) {
		pcre2_get_error_message(error, message, sizeof(message));
		return reject(builder, node, "bad regular expression, at byte %zu: %s", offset,
			      message);
	}
	pcre2_pattern_info(code, PCRE2_INFO_MATCHEMPTY, &matches_nothing);
	if (matches_nothing)
		return reject(builder, node, "the pattern can match no text at all; write + for *");
	vector_push(&builder->words, builder_text(builder, pattern));
	return 0;
}

static int read_config(struct builder *builder, const struct node *config,
		       struct image_middleware *middleware)
{
	const struct node *patterns = node_get(config, "patterns");
	uint32_t first = builder->words.count;
	unsigned int mode;

	if (node_expect_map(config, WORDS("mode", "patterns"), builder->diagnostics) ||
	    node_read_word(node_get(config, "mode"), WORDS("redact"), builder->diagnostics,
			   &mode) ||
	    node_expect_list(patterns, builder->diagnostics))
		return -EINVAL;
	if (patterns && patterns->count > REDACTION_PATTERNS_MAX)
		return reject(builder, patterns, "a middleware may have at most %d patterns",
			      REDACTION_PATTERNS_MAX);
	vector_push(&builder->words, builder_text(builder, BUILT_IN_PATTERN));
	NODE_FOREACH(pattern, patterns)
		if (read_pattern(builder, pattern))
			return -EINVAL;
	middleware->patterns = SPAN_SINCE(&builder->words, first);
	return 0;
}

static int read_middleware(struct builder *builder, struct ordered *entry)
{
	const struct node *node = entry->node, *hosts = node_get(node, "endpoints");
	struct image_middleware *middleware = &entry->middleware;
	struct diagnostics *diagnostics = builder->diagnostics;
	const char *kind = "", *name = node->key->text;
	unsigned int fail_open = 0;

	if (node_expect_map(node,
			    WORDS("middleware", "name", "order", "config", "on_error", "endpoints"),
			    diagnostics) ||
	    node_require(node, "middleware", diagnostics) ||
	    node_read_text(node_get(node, "middleware"), diagnostics, &kind))
		return -EINVAL;
	if (!streq(kind, BUILT_IN))
		return reject(
			builder, node_get(node, "middleware"),
			"\"%.80s\" is an external middleware service, and osbpf runs only " BUILT_IN,
			kind);
	if (node_read_text(node_given(node, "name"), diagnostics, &name) ||
	    node_read_integer(node_get(node, "order"), INT32_MIN, INT32_MAX, diagnostics,
			      &entry->order) ||
	    node_read_word(node_given(node, "on_error"), WORDS("fail_closed", "fail_open"),
			   diagnostics, &fail_open) ||
	    node_require(node, "endpoints", diagnostics) ||
	    node_expect_map(hosts, WORDS("include", "exclude"), diagnostics) ||
	    node_require(hosts, "include", diagnostics) ||
	    read_hosts(builder, node_get(hosts, "include"), &middleware->include) ||
	    read_hosts(builder, node_get(hosts, "exclude"), &middleware->exclude))
		return -EINVAL;
	if (!node_get(hosts, "include")->count)
		return reject(builder, hosts, "`include` may not be empty");
	middleware->name = builder_text(builder, name);
	middleware->fail_open = fail_open;
	middleware->at = builder_location(builder, node->key->at);
	return read_config(builder, node_get(node, "config"), middleware);
}

static int compare_order(const void *a, const void *b)
{
	return COMPARE(((const struct ordered *)a)->order, ((const struct ordered *)b)->order);
}

void compile_middlewares(struct builder *builder)
{
	struct ordered entries[MIDDLEWARES_MAX];
	const struct node *nodes[MIDDLEWARES_MAX];
	size_t count = builder_merge_entries(builder, SECTION_MIDDLEWARES, nodes, MIDDLEWARES_MAX);

	for (size_t i = 0; i < count; i++) {
		entries[i] = (struct ordered){ .node = nodes[i] };
		if (read_middleware(builder, &entries[i]))
			return;
	}
	qsort(entries, count, sizeof(*entries), compare_order);
	for (size_t i = 0; i < count; i++) {
		if (i && entries[i].order == entries[i - 1].order)
			(void)reject(builder, entries[i].node->key,
				     "`%s` and `%s` have the same `order`; give each its own",
				     entries[i - 1].node->key->text, entries[i].node->key->text);
		vector_push(&builder->middlewares, entries[i].middleware);
	}
}

const struct image_middleware *middleware_covering(struct builder *builder,
						   const struct image_endpoint *endpoint,
						   bool fail_closed_only)
{
	uint32_t first = builder->words.count, hosts = AUTOMATON_DEAD;
	const struct automaton_cell *cells;

	if (!builder->middlewares.count)
		return NULL;
	vector_push(&builder->words, endpoint->host ?: builder_text(builder, "**"));
	builder_test(builder, SPAN_SINCE(&builder->words, first), GLOB_DOTTED, GLOB_AS_WRITTEN,
		     builder_position(builder, endpoint->at), &hosts);
	cells = builder->request_table.cells.items;
	VECTOR_FOREACH(middleware, &builder->middlewares)
		if (!(fail_closed_only && middleware->fail_open) &&
		    automata_intersect(cells, hosts, middleware->include, middleware->exclude))
			return middleware;
	return NULL;
}
