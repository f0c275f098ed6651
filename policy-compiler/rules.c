// SPDX-License-Identifier: Apache-2.0
/* The entries of `network_policies`, and the binaries that they list. */
#include "policy-compiler/builder.h"

#define ENDPOINTS_MAX 100000
#define BINARY_SPARE_STATES 65536

/* Binaries are numbered as they come, and again by lower_binaries(). */
static int read_binary(struct builder *builder, const struct node *node)
{
	const char *pattern;
	uint32_t id;

	if (node->kind != NODE_SCALAR) {
		if (node_expect_map(node, WORDS("path", "harness"), builder->diagnostics) ||
		    node_require(node, "path", builder->diagnostics))
			return -EINVAL;
		node = node_get(node, "path");
	}
	if (node_read_text(node, builder->diagnostics, &pattern) ||
	    ((*pattern == '/' || *pattern == '~') && builder_read_path(builder, node, &pattern)))
		return -EINVAL;
	if (strchr(pattern, '*') && glob_problem(pattern))
		return reject(builder, node, "bad pattern \"%.80s\": %s", pattern,
			      glob_problem(pattern));
	if (intern_new(&builder->binary_ids, pattern, strlen(pattern), &id))
		vector_push(&builder->binaries,
			    (struct image_binary){ builder_text(builder, pattern),
						   builder_location(builder, node->at) });
	vector_push(&builder->words, id);
	return 0;
}

void compile_rule(struct builder *builder, const struct rule_source *source)
{
	const struct node *node = source->node;
	const struct node *endpoints = node_get(node, "endpoints");
	const struct node *binaries = node_get(node, "binaries");
	uint32_t first_word = builder->words.count, first_endpoint = builder->endpoints.count;
	struct position at = node->key ? node->key->at : node->at;
	struct diagnostics *diagnostics = builder->diagnostics;
	const char *name = source->key;
	struct image_rule rule;

	if ((source->source->kind != SOURCE_RULE &&
	     (node_expect_map(node, WORDS("name", "endpoints", "binaries"), diagnostics) ||
	      node_read_text(node_given(node, "name"), diagnostics, &name))) ||
	    node_expect_list(endpoints, diagnostics) || node_expect_list(binaries, diagnostics))
		return;
	if (endpoints && builder->endpoints.count + endpoints->count > ENDPOINTS_MAX) {
		(void)reject(builder, endpoints, "a policy may have at most %d endpoints",
			     ENDPOINTS_MAX);
		return;
	}

	if (source->source->binary)
		read_binary(builder, &(struct node){ .kind = NODE_SCALAR,
						     .quoted = true,
						     .at = at,
						     .text = source->source->binary });
	else
		NODE_FOREACH(binary, binaries)
			read_binary(builder, binary);
	rule = (struct image_rule){
		.key = builder_text(builder, source->key),
		.name = builder_text(builder, name),
		.binaries = SPAN_SINCE(&builder->words, first_word),
		.at = builder_location(builder, at),
	};
	NODE_FOREACH(endpoint, endpoints)
		compile_endpoint(builder, source, endpoint);
	rule.endpoints = SPAN_SINCE(&builder->endpoints, first_endpoint);
	vector_push(&builder->rules, rule);

	if (source->source->kind != SOURCE_RULE && (!rule.endpoints.count || !rule.binaries.count))
		builder_remark(builder, CAUSE_EMPTY_RULE, at,
			       "`%s` lists no %s, so it grants nothing", source->key,
			       rule.endpoints.count ? "binaries" : "endpoints");
}

static bool is_glob(const struct builder *builder, const struct image_binary *binary)
{
	return strchr(builder_string(builder, binary->pattern), '*');
}

static void put_exact_binaries_first(struct builder *builder)
{
	const struct image_binary *old = arena_copy(&builder->arena, builder->binaries.items,
						    builder->binaries.count * sizeof(*old));
	AUTO(free) word_vector new_ids = { 0 };
	uint32_t next_exact = 0, next_glob;

	VECTOR_FOREACH(binary, &builder->binaries)
		builder->exact_binary_count += !is_glob(builder, binary);
	next_glob = builder->exact_binary_count;
	vector_reserve(&new_ids, builder->binaries.count);
	for (uint32_t i = 0; i < builder->binaries.count; i++) {
		new_ids.items[i] = is_glob(builder, &old[i]) ? next_glob++ : next_exact++;
		builder->binaries.items[new_ids.items[i]] = old[i];
	}
	VECTOR_FOREACH(rule, &builder->rules) {
		SPAN_FOREACH(id, builder->words.items, rule->binaries)
			*id = new_ids.items[*id];
		rule->binaries.count = words_sort_unique(
			&builder->words.items[rule->binaries.first], rule->binaries.count);
	}
}

static uint32_t accept_binaries(void *context, const uint32_t *ids, uint32_t count)
{
	struct builder *builder = context;

	if (count > BINARY_MATCHES_MAX)
		(void)diagnose(
			builder->diagnostics,
			builder_position(builder, builder->binaries.items[ids[0]].at),
			"one program would match more than %d listed binaries, this one included",
			BINARY_MATCHES_MAX);
	return builder_set(builder, ids, count);
}

/* Returns whether some --binary says where the listed program is. */
static bool add_aliases(struct builder *builder, glob_vector *globs, const char *listed,
			uint32_t id)
{
	const struct policy_context *context = builder->context;
	bool found = false;

	for (size_t i = 0; i < context->alias_count; i++) {
		if (!streq(path_tidy(&builder->arena, context->aliases[i].listed), listed))
			continue;
		builder_add_program(builder, globs,
				    path_tidy(&builder->arena, context->aliases[i].actual), false,
				    id, true);
		found = true;
	}
	return found;
}

void lower_binaries(struct builder *builder)
{
	const struct glob_acceptor acceptor = { accept_binaries, builder, BINARY_SPARE_STATES };
	AUTO(free) glob_vector globs = { 0 };
	struct position at = { 0 };
	uint32_t start;

	put_exact_binaries_first(builder);
	for (uint32_t id = 0; id < builder->binaries.count; id++) {
		const struct image_binary *binary = &builder->binaries.items[id];
		const char *pattern = builder_string(builder, binary->pattern);

		at = builder_position(builder, binary->at);
		/* Whoever can change a link to a program can as well change the program. */
		builder_add_program(builder, &globs, pattern, is_glob(builder, binary), id, true);
		if (!add_aliases(builder, &globs, pattern, id) && *pattern != '/' &&
		    !after_prefix(pattern, "**"))
			builder_remark(builder, CAUSE_RELATIVE_BINARY, at,
				       "the binary \"%s\" never matches; write its absolute path",
				       pattern);
	}
	builder_glob_error(builder,
			   glob_compile(builder->globs, globs.items, globs.count, &acceptor,
					&builder->binary_table, &start),
			   at, "the binary patterns");
}
