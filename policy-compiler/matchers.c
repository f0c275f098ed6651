// SPDX-License-Identifier: Apache-2.0
/* An endpoint's request rules, in each protocol's terms. Presets become matchers too. */
#include "policy-compiler/builder.h"
#include "policy-compiler/conditions.h"
#include "policy-compiler/operation.h"

#include <ctype.h>

#define GLOB_CHARACTERS "*?[{"
#define ALL_GRAPHQL_TYPES                                                                          \
	(1U << GRAPHQL_QUERY | 1U << GRAPHQL_MUTATION | 1U << GRAPHQL_SUBSCRIPTION)
#define HTTP_KEYS "method", "path", "query"
#define GRAPHQL_KEYS "operation_type", "operation_name", "fields"
#define MCP_KEYS "tool", "params", "arguments"

enum access {
	ACCESS_READ_ONLY,
	ACCESS_READ_WRITE,
	ACCESS_FULL,
};

static const char *const access_names[] = { "read-only", "read-write", "full", NULL };
static const char *const graphql_types[] = { GRAPHQL_TYPE_NAMES, "*", NULL };
static const char *const matcher_keys[] = { HTTP_KEYS, GRAPHQL_KEYS, MCP_KEYS, "command", NULL };

struct rules {
	struct builder *builder;
	struct image_endpoint *endpoint;
	/* MCP allows that name tools or arguments, and that cover every call. */
	const struct node *some_tools, *all_tools;
};

static bool is_listed(const char *word, const char *const *words)
{
	while (*words && !streq(*words, word))
		words++;
	return *words;
}

static struct span store_texts(struct builder *builder, const char *const *texts)
{
	uint32_t first = builder->words.count;

	for (; *texts; texts++)
		vector_push(&builder->words, builder_text(builder, *texts));
	return SPAN_SINCE(&builder->words, first);
}

static struct image_matcher new_matcher(const struct rules *rules, const struct node *node,
					enum matcher_kind kind)
{
	return (struct image_matcher){
		.endpoint = rules->builder->endpoints.count,
		.kind = kind,
		.at = builder_location(rules->builder, node->at),
	};
}

static void add_preset(const struct rules *rules, const struct node *node, enum access access)
{
	struct image_matcher matcher = new_matcher(rules, node, MATCHER_HTTP);
	struct builder *builder = rules->builder;
	char summary[sizeof("access: read-write")];

	stpcpy(stpcpy(summary, "access: "), access_names[access]);
	matcher.summary = builder_text(builder, summary);
	matcher.path = builder_text(builder, "**");
	matcher.is_preset = true;
	if (rules->endpoint->protocol == PROTOCOL_GRAPHQL) {
		matcher.kind = MATCHER_GRAPHQL;
		matcher.graphql_types = (1U << (access + 1)) - 1;
	} else if (rules->endpoint->protocol == PROTOCOL_WEBSOCKET) {
		matcher.methods =
			store_texts(builder, WORDS("GET", access ? WEBSOCKET_TEXT_METHOD : NULL));
	} else if (access != ACCESS_FULL) {
		matcher.methods =
			store_texts(builder, WORDS("GET", "HEAD", "OPTIONS", access ? "POST" : NULL,
						   "PUT", "PATCH"));
	}
	vector_push(&builder->matchers, matcher);
}

/* One glob, a list of them, or `{any: [...]}`. */
static int read_globs(struct builder *builder, const struct node *node, enum glob_dialect dialect,
		      struct image_globs *globs)
{
	uint32_t first = builder->words.count;
	struct node list;

	if (!node)
		return 0;
	if (node->kind == NODE_MAP) {
		if (node_expect_map(node, WORDS("any"), builder->diagnostics) ||
		    node_require(node, "any", builder->diagnostics) ||
		    node_expect_list(node_get(node, "any"), builder->diagnostics))
			return -EINVAL;
		node = node_get(node, "any");
	}
	list = node->kind == NODE_LIST ? *node : (struct node){ .items = node, .count = 1 };
	if (!list.count)
		return reject(builder, node, "`%s` may not be an empty list", node->key->text);
	for (size_t i = 0; i < list.count; i++) {
		const char *pattern;

		if (builder_read_glob(builder, &list.items[i], &pattern))
			return -EINVAL;
		vector_push(&builder->words, builder_text(builder, pattern));
	}
	globs->patterns = SPAN_SINCE(&builder->words, first);
	return builder_test(builder, globs->patterns, dialect, GLOB_AS_WRITTEN, node->at,
			    &globs->start);
}

/* In a deny, `*` stops nowhere: a dot or a slash in a value must not slip past it. */
static int read_conditions(struct builder *builder, const struct node *map,
			   enum glob_dialect dialect, struct image_matcher *matcher)
{
	uint32_t first = builder->conditions.count;

	if (node_expect_map(map, NULL, builder->diagnostics))
		return -EINVAL;
	NODE_FOREACH(node, map) {
		struct image_condition condition = { .key = builder_text(builder,
									 node->key->text) };

		if (strlen(node->key->text) > ARGUMENT_KEY_MAX)
			return reject(builder, node->key, "the key is longer than %d bytes",
				      ARGUMENT_KEY_MAX);
		if (read_globs(builder, node, matcher->denies ? GLOB_LOOSE : dialect,
			       &condition.values))
			return -EINVAL;
		vector_push(&builder->conditions, condition);
	}
	matcher->conditions = SPAN_SINCE(&builder->conditions, first);
	return 0;
}

static int read_http_method(const struct rules *rules, const struct node *node,
			    struct image_matcher *matcher)
{
	struct builder *builder = rules->builder;
	bool on_websocket = rules->endpoint->protocol == PROTOCOL_WEBSOCKET;
	const char *text = "*";
	char *method;

	if (node_read_text(node, builder->diagnostics, &text))
		return -EINVAL;
	if (streq(text, "*"))
		return 0;
	method = arena_text(&builder->arena, text, strlen(text));
	for (char *letter = method; *letter; letter++) {
		if (!isalnum((unsigned char)*letter) && !strchr("-_", *letter))
			return reject(builder, node,
				      "`method` is one method or \"*\"; write a rule for each");
		*letter = (char)toupper((unsigned char)*letter);
	}
	if (!is_listed(method, on_websocket ? WORDS("GET", WEBSOCKET_TEXT_METHOD)
					    : WORDS("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE",
						    "OPTIONS", "TRACE", "QUERY")))
		builder_remark(builder, CAUSE_UNKNOWN_METHOD, node->at,
			       "%s is not a usual %s method", method,
			       on_websocket ? "WebSocket" : "HTTP");
	matcher->methods =
		store_texts(builder, WORDS(method, streq(method, "GET") ? "HEAD" : NULL));
	return 0;
}

/* Returns 1 for an allow that can never match, which is then left out. */
static int read_http(const struct rules *rules, const struct node *node,
		     struct image_matcher *matcher)
{
	const struct node *method = node_given(node, "method"), *path = node_given(node, "path");
	struct builder *builder = rules->builder;
	const char *pattern = "**";

	if (read_http_method(rules, method, matcher) ||
	    read_path_pattern(builder, path, &pattern) ||
	    read_conditions(builder, node_get(node, "query"), GLOB_DOTTED, matcher))
		return -EINVAL;
	if (!matcher->denies && (!method || !path)) {
		builder_remark(builder, CAUSE_INCOMPLETE_MATCHER, node->at,
			       "an allow with no `%s` never matches; add `%s`",
			       method ? "path" : "method",
			       method ? "path: \"/**\"" : "method: \"*\"");
		return 1;
	}
	if (path && !path_pattern_can_match(pattern)) {
		const char *problem = arena_format(
			&builder->arena,
			"no request has the path \"%.200s\": a path starts with /, and has no query, dot segment or ;",
			path->text);

		if (matcher->denies)
			return reject(builder, path, "%s", problem);
		builder_remark(builder, CAUSE_IMPOSSIBLE_PATH, path->at, "%s", problem);
	}
	matcher->path = builder_text(builder, pattern);
	matcher->summary =
		builder_text(builder, arena_format(&builder->arena, "%s %s",
						   method ? method->text : "*", pattern));
	return 0;
}

/* Such as "mutation createIssue" or "tools/call read_file". */
static text_ref summarise(struct builder *builder, const char *first,
			  const struct image_globs *globs)
{
	if (!globs->patterns.count)
		return builder_text(builder, first);
	return builder_text(
		builder,
		arena_format(&builder->arena, "%s %s%s", first,
			     builder_string(builder, builder->words.items[globs->patterns.first]),
			     globs->patterns.count > 1 ? ", ..." : ""));
}

static int read_graphql(const struct rules *rules, const struct node *node,
			struct image_matcher *matcher)
{
	const struct node *fields = node_get(node, "fields");
	struct builder *builder = rules->builder;
	unsigned int type = 0;

	if (fields && fields->kind == NODE_LIST && !fields->count)
		fields = NULL;
	if (node_require(node, "operation_type", builder->diagnostics) ||
	    node_read_word(node_get(node, "operation_type"), graphql_types, builder->diagnostics,
			   &type) ||
	    read_globs(builder, node_given(node, "operation_name"), GLOB_DOTTED, &matcher->names) ||
	    read_globs(builder, fields, GLOB_DOTTED, &matcher->fields))
		return -EINVAL;
	matcher->graphql_types = type > GRAPHQL_SUBSCRIPTION ? ALL_GRAPHQL_TYPES : 1U << type;
	matcher->summary = summarise(builder, graphql_types[type],
				     fields ? &matcher->fields : &matcher->names);
	rules->endpoint->has_graphql_matchers = true;
	return 0;
}

static int read_json_rpc(const struct rules *rules, const struct node *node,
			 struct image_matcher *matcher)
{
	struct builder *builder = rules->builder;
	const char *method = "";

	if (node_read_text(node_get(node, "method"), builder->diagnostics, &method))
		return -EINVAL;
	if (!streq(method, "*") && strpbrk(method, GLOB_CHARACTERS "\\"))
		return reject(builder, node, "a JSON-RPC `method` is an exact name or \"*\"");
	if (!streq(method, "*"))
		matcher->methods = store_texts(builder, WORDS(method));
	matcher->summary = builder_text(builder, method);
	return 0;
}

static int read_tools(const struct rules *rules, const struct node *node,
		      struct image_matcher *matcher)
{
	const struct node *tool = node_given(node, "tool"), *params = node_get(node, "params");
	struct builder *builder = rules->builder;

	if (node_get(params, "arguments"))
		return reject(builder, params, "write `arguments` beside `params`, not in it");
	if (node_expect_map(params, WORDS("name"), builder->diagnostics))
		return -EINVAL;
	if (tool && node_get(params, "name"))
		return reject(builder, tool, "write `tool` or `params.name`, not both");
	tool = tool ?: node_get(params, "name");
	if (read_globs(builder, tool, GLOB_DOTTED, &matcher->names))
		return -EINVAL;
	SPAN_FOREACH(name, builder->words.items, matcher->names.patterns)
		if (!rules->endpoint->mcp_strict_tool_names &&
		    strpbrk(builder_string(builder, *name), GLOB_CHARACTERS))
			return reject(builder, node,
				      "a glob for tools needs `mcp.strict_tool_names`");
	return read_conditions(builder, node_get(node, "arguments"), GLOB_PATH, matcher);
}

static int read_mcp(struct rules *rules, const struct node *node, struct image_matcher *matcher)
{
	const struct node *given = node_given(node, "method");
	struct builder *builder = rules->builder;
	const char *method = MCP_TOOLS_CALL;
	struct image_globs methods = { 0 };
	bool is_glob, picks_calls;

	if (read_tools(rules, node, matcher) || builder_read_glob(builder, given, &method))
		return -EINVAL;
	picks_calls = matcher->names.patterns.count || matcher->conditions.count;
	is_glob = strpbrk(method, GLOB_CHARACTERS);
	if (picks_calls ? !streq(method, MCP_TOOLS_CALL) ||
				  (!given && !rules->endpoint->mcp_allow_known_methods)
			: !given)
		return reject(builder, node, "this rule needs `method: " MCP_TOOLS_CALL "`");
	if (is_glob && !after_prefix(method, "tools/"))
		return reject(
			builder, node,
			"an MCP `method` is exact, or a glob under tools/; for all of them set `mcp.allow_all_known_mcp_methods`");
	methods.patterns = matcher->methods = store_texts(builder, WORDS(method));
	matcher->core_only = is_glob && !matcher->denies;
	matcher->summary = summarise(builder, method, &matcher->names);
	if (matcher->denies)
		return 0;

	if (builder_test(builder, methods.patterns, GLOB_PATH, GLOB_AS_WRITTEN, node->at,
			 &methods.start))
		return -EINVAL;
	if (picks_calls)
		rules->some_tools = node;
	else if (globs_match(&(struct image){ .request_cells = builder->request_table.cells.items },
			     &methods, MCP_TOOLS_CALL))
		rules->all_tools = node;
	return 0;
}

static const char *const *keys_of(enum protocol protocol, enum matcher_kind kind)
{
	static const char *const http[] = { HTTP_KEYS, NULL };
	static const char *const graphql[] = { GRAPHQL_KEYS, NULL };
	static const char *const json_rpc[] = { "method", NULL };
	static const char *const mcp[] = { "method", MCP_KEYS, NULL };
	static const char *const sql[] = { "command", NULL };

	if (kind == MATCHER_RPC)
		return protocol == PROTOCOL_MCP ? mcp : json_rpc;
	return kind == MATCHER_GRAPHQL ? graphql : protocol == PROTOCOL_SQL ? sql : http;
}

static enum matcher_kind kind_of(enum protocol protocol, const struct node *node)
{
	if (protocol == PROTOCOL_JSON_RPC || protocol == PROTOCOL_MCP)
		return MATCHER_RPC;
	if (protocol == PROTOCOL_GRAPHQL ||
	    (protocol == PROTOCOL_WEBSOCKET &&
	     (node_given(node, "operation_type") || node_given(node, "operation_name") ||
	      node_get(node, "fields"))))
		return MATCHER_GRAPHQL;
	return MATCHER_HTTP;
}

static int check_keys(const struct rules *rules, const struct node *node, enum matcher_kind kind)
{
	enum protocol protocol = rules->endpoint->protocol;
	bool is_empty = true;

	if (node_expect_map(node, matcher_keys, rules->builder->diagnostics))
		return -EINVAL;
	NODE_FOREACH(field, node) {
		if (field->kind == NODE_SCALAR ? !*field->text
					       : field->kind != NODE_NULL && !field->count)
			continue;
		is_empty = false;
		if (!is_listed(field->key->text, keys_of(protocol, kind)))
			return reject(rules->builder, field->key,
				      "`%s` has no meaning in a %s rule", field->key->text,
				      kind == MATCHER_GRAPHQL ? "graphql"
							      : protocol_name(protocol));
	}
	return is_empty ? reject(rules->builder, node, "the rule is empty; say what it matches")
			: 0;
}

static int read_matcher(struct rules *rules, const struct node *node, bool denies)
{
	enum protocol protocol = rules->endpoint->protocol;
	struct image_matcher matcher = new_matcher(rules, node, kind_of(protocol, node));
	int result;

	matcher.denies = denies;
	if (check_keys(rules, node, matcher.kind))
		return -EINVAL;
	if (protocol == PROTOCOL_SQL)
		return node_read_text(node_get(node, "command"), rules->builder->diagnostics,
				      &(const char *){ NULL });
	if (matcher.kind == MATCHER_HTTP)
		result = read_http(rules, node, &matcher);
	else if (matcher.kind == MATCHER_GRAPHQL)
		result = read_graphql(rules, node, &matcher);
	else if (protocol == PROTOCOL_MCP)
		result = read_mcp(rules, node, &matcher);
	else
		result = read_json_rpc(rules, node, &matcher);
	if (!result)
		vector_push(&rules->builder->matchers, matcher);
	return MIN(result, 0);
}

static int read_allow(struct rules *rules, const struct node *node)
{
	struct builder *builder = rules->builder;

	NODE_FOREACH(field, node->kind == NODE_MAP ? node : NULL) {
		if (streq(field->key->text, "deny"))
			return reject(builder, field->key,
				      "a deny goes in `deny_rules`, as a bare matcher");
		if (is_listed(field->key->text, matcher_keys))
			return reject(builder, field->key,
				      "write each of `rules` as `- allow: {%s: ...}`",
				      field->key->text);
	}
	if (node_expect_map(node, WORDS("allow"), builder->diagnostics) ||
	    node_require(node, "allow", builder->diagnostics))
		return -EINVAL;
	return read_matcher(rules, node_get(node, "allow"), false);
}

static int finish_mcp(const struct rules *rules, const struct node *node)
{
	struct image_matcher known = new_matcher(rules, node, MATCHER_RPC);

	if (rules->some_tools && rules->all_tools)
		return reject(
			rules->builder, rules->all_tools,
			"this allows every tool, so the rule on line %u limits nothing; keep one",
			rules->some_tools->at.line);
	if (!rules->endpoint->mcp_allow_known_methods)
		return 0;
	known.core_only = known.is_preset = true;
	known.skips_tool_calls = rules->some_tools;
	known.summary = builder_text(rules->builder, "allow_all_known_mcp_methods");
	vector_push(&rules->builder->matchers, known);
	return 0;
}

static int read_selector(struct builder *builder, const struct node *node,
			 struct image_endpoint *endpoint)
{
	const char *pattern = "**";
	struct span one;

	if (read_path_pattern(builder, node, &pattern))
		return -EINVAL;
	if (streq(pattern, "**"))
		return 0;
	if (*pattern != '/' || !path_pattern_can_match(pattern))
		return reject(
			builder, node,
			"an endpoint's `path` starts with /, and has no query, dot segment or ;");
	for (const char *at = pattern; *at; at++)
		endpoint->specificity += *at != '*';
	endpoint->selector = builder_text(builder, pattern);
	one = store_texts(builder, WORDS(pattern));
	return builder_test(builder, one, GLOB_SELECTOR, GLOB_AS_WRITTEN, node->at, &endpoint->selects) ?:
	       builder_test(builder, one, GLOB_PATH, GLOB_AS_WRITTEN, node->at, &endpoint->allows_within) ?:
	       builder_test(builder, one, GLOB_SELECTOR, GLOB_OR_SLASH, node->at, &endpoint->denies_within);
}

int compile_matchers(struct builder *builder, const struct node *node,
		     struct image_endpoint *endpoint)
{
	const struct node *allows = node_get(node, "rules"), *denies = node_get(node, "deny_rules");
	const struct node *preset = node_given(node, "access");
	struct rules rules = { .builder = builder, .endpoint = endpoint };
	bool has_allows = allows && allows->count;
	uint32_t first = builder->matchers.count;
	unsigned int access = ACCESS_FULL;
	int err = 0;

	if (read_selector(builder, node_given(node, "path"), endpoint) ||
	    node_read_word(preset, access_names, builder->diagnostics, &access) ||
	    node_expect_list(allows, builder->diagnostics) ||
	    node_expect_list(denies, builder->diagnostics))
		return -EINVAL;
	if (endpoint->protocol < PROTOCOL_REST)
		return 0;
	if (preset && has_allows)
		return reject(builder, allows->key, "write `access` or `rules`, not both");
	/* A `path` alone, with no protocol, opens all that it selects. */
	if (preset || (!node_given(node, "protocol") && !allows && !(denies && denies->count)))
		add_preset(&rules, preset ?: node, access);
	else if (!has_allows && !endpoint->mcp_allow_known_methods)
		return reject(builder, node, "the endpoint allows no request; give it %s",
			      kind_of(endpoint->protocol, NULL) == MATCHER_RPC
				      ? "`rules`"
				      : "`access` or `rules`");
	NODE_FOREACH(allow, allows)
		err = read_allow(&rules, allow) ?: err;
	NODE_FOREACH(deny, denies)
		err = read_matcher(&rules, deny, true) ?: err;
	err = err ?: finish_mcp(&rules, node);
	endpoint->matchers = SPAN_SINCE(&builder->matchers, first);
	return err;
}
