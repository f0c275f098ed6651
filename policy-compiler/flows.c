// SPDX-License-Identifier: Apache-2.0
/* `flow_rules`: which reads mark a sandbox, and what each mark closes. */
#include "policy-compiler/builder.h"

#define KEPT_RULES_MAX 1024

/* Marks that hold at and below a path. */
struct flow_path {
	struct view_path resolved;
	uint32_t marks, write_closed_by;
	const struct node *node;
};

typedef VECTOR(struct flow_path) path_vector;

static void add_path(struct builder *builder, struct flow_path path, const char *name,
		     path_vector *paths)
{
	path.resolved = view_resolve(&builder->view, name);
	vector_push(paths, path);
}

/* A mount gives the same files a second name, which must not be a way round the rule. */
static void add_with_aliases(struct builder *builder, struct flow_path path, path_vector *paths)
{
	const char *host = view_host_path(&builder->view, path.resolved.path);

	vector_push(paths, path);
	if (!streq(host, path.resolved.path))
		add_path(builder, path, host, paths);
	VECTOR_FOREACH(mount, &builder->view.mounts) {
		const char *alias = view_alias(&builder->view, mount, host);

		if (alias)
			add_path(builder, path, alias, paths);
	}
}

static int read_paths(struct builder *builder, const struct node *list, struct flow_path path,
		      path_vector *paths, struct span *ret_texts)
{
	uint32_t first = builder->words.count;

	if (node_expect_list(list, builder->diagnostics))
		return -EINVAL;
	NODE_FOREACH(node, list) {
		const char *listed, *problem;

		if (builder_read_path(builder, node, &listed))
			return -EINVAL;
		path.node = node;
		path.resolved = view_resolve(&builder->view, listed);
		problem = path_problem(builder, listed, &path.resolved);
		if (problem)
			return reject(builder, node, "%s %s", listed, problem);
		if (path.marks && path.resolved.kind == FILE_ABSENT)
			builder_remark(
				builder, CAUSE_ABSENT_SOURCE, node->at,
				"%s is absent on this host; the flow rule holds for that name",
				listed);
		builder_fix(
			builder,
			arena_format(
				&builder->arena, "flow_rules.%s.%s",
				builder_string(builder,
					       builder->flows.items[builder->flows.count - 1].key),
				list->key->text),
			listed);
		vector_push(&builder->words, builder_text(builder, path.resolved.path));
		add_with_aliases(builder, path, paths);
	}
	*ret_texts = SPAN_SINCE(&builder->words, first);
	return 0;
}

static int keep_rule(struct builder *builder, const struct node *node, uint32_t mark)
{
	struct location at = builder_location(builder, node->at);
	bool found = false;
	const char *key;
	text_ref text;

	if (node_read_text(node, builder->diagnostics, &key))
		return -EINVAL;
	text = builder_text(builder, key);
	VECTOR_FOREACH(rule, &builder->rules) {
		if (rule->key == text) {
			rule->closed_by &= ~mark;
			found = true;
		}
	}
	/* Providers and routes come and go. */
	if (found || rule_key_is_reserved(key))
		return 0;
	if (builder->given[at.source].kind != SOURCE_INHERITED)
		return reject(builder, node, "`%s` is not a key of `network_policies`", key);
	builder_remark(builder, CAUSE_KEPT_RULE_GONE, node->at,
		       "`keep_network` names `%s`, which the new policy does not have", key);
	return 0;
}

static int read_flow(struct builder *builder, const struct node *node, path_vector *paths)
{
	const struct node *sources = node_get(node, "after_reading"),
			  *kept = node_get(node, "keep_network");
	uint32_t index =
		vector_push(&builder->flows, (struct image_flow){
						     .key = builder_text(builder, node->key->text),
						     .at = builder_location(builder, node->key->at),
					     });
	struct image_flow *flow = &builder->flows.items[index];
	uint32_t mark = 1U << index;

	if (node_expect_map(node, WORDS("after_reading", "keep_network", "close_writes"),
			    builder->diagnostics) ||
	    read_paths(builder, sources, (struct flow_path){ .marks = mark }, paths,
		       &flow->sources) ||
	    read_paths(builder, node_get(node, "close_writes"),
		       (struct flow_path){ .write_closed_by = mark }, paths, &flow->closed_paths) ||
	    node_expect_list(kept, builder->diagnostics))
		return -EINVAL;
	if (!flow->sources.count)
		return reject(builder, node->key, "a flow rule needs paths under `after_reading`");
	if (builder->context->landlock)
		return reject(
			builder, sources->key,
			"`after_reading` needs the bpf-lsm back end, since Landlock cannot tell what is read; see `osbpf doctor`");
	if (kept && kept->count > KEPT_RULES_MAX)
		return reject(builder, kept, "`keep_network` may list at most %d rules",
			      KEPT_RULES_MAX);
	VECTOR_FOREACH(rule, &builder->rules)
		rule->closed_by |= mark;
	NODE_FOREACH(key, kept)
		if (keep_rule(builder, key, mark))
			return -EINVAL;
	return 0;
}

static int compare_paths(const void *a, const void *b)
{
	return image_path_compare(((const struct flow_path *)a)->resolved.path,
				  ((const struct flow_path *)b)->resolved.path);
}

static void push_file(struct builder *builder, struct image_file file)
{
	file.parent = builder_file_above(builder, builder_string(builder, file.path));
	if (file.parent != IMAGE_NONE) {
		file.marks |= builder->files.items[file.parent].marks;
		file.write_closed_by |= builder->files.items[file.parent].write_closed_by;
	}
	vector_push(&builder->files, file);
}

/* Gives the path a rule of its own, if it has none, which grants just what the one above does. */
static void mark_path(struct builder *builder, const struct flow_path *path)
{
	uint32_t above = builder_file_above(builder, path->resolved.path);
	text_ref text = builder_text(builder, path->resolved.path);
	struct image_file file = { .listed = text,
				   .at = builder_location(builder, path->node->at) };

	if (above != IMAGE_NONE)
		file = builder->files.items[above];
	if (file.path != text) {
		if (file.flags & FILE_PRIVATE)
			(void)reject(
				builder, path->node,
				"%s lies in %s, which `run` makes private; list it in `filesystem_policy` too",
				path->resolved.path, builder_string(builder, file.path));
		file.path = text;
		file.kind = path->resolved.kind;
		file.flags = (file.flags & ~(FILE_NARROWS | FILE_CREATE)) | FILE_SPLIT;
		push_file(builder, file);
	}
	builder->files.items[builder->files.count - 1].marks |= path->marks;
	builder->files.items[builder->files.count - 1].write_closed_by |= path->write_closed_by;
}

/* Merges the paths into the sorted file rules, so that the one deciding rule tells everything. */
static void split_files(struct builder *builder, path_vector *paths)
{
	const struct image_file *old = arena_copy(&builder->arena, builder->files.items,
						  builder->files.count * sizeof(*old));
	uint32_t count = MOVE_LEAVING(builder->files.count, 0), next = 0;

	vector_sort(paths, compare_paths);
	VECTOR_FOREACH(path, paths) {
		while (next < count && image_path_compare(builder_string(builder, old[next].path),
							  path->resolved.path) <= 0)
			push_file(builder, old[next++]);
		mark_path(builder, path);
	}
	while (next < count)
		push_file(builder, old[next++]);
}

void compile_flows(struct builder *builder)
{
	const struct node *flows[FLOWS_MAX];
	size_t count = builder_merge_entries(builder, SECTION_FLOWS, flows, FLOWS_MAX);
	AUTO(free) path_vector paths = { 0 };

	for (size_t i = 0; i < count; i++)
		read_flow(builder, flows[i], &paths);
	if (paths.count)
		split_files(builder, &paths);
}
