// SPDX-License-Identifier: Apache-2.0
/* Reads the sources, merges their sections and runs the stages of builder.h over them. */
#include "policy-compiler/builder.h"

#include <sha2.h>

#define FORMAT_VERSION 1
#define ALL_SECTIONS UINT32_MAX

/* Starts with the sections, in their order. */
static const char *const top_keys[] = {
	"filesystem_policy",
	"landlock",
	"process",
	"unix_sockets",
	"resources",
	"flow_rules",
	"listen",
	"network_policies",
	"network_middlewares",
	"slurm",
	"version",
	"preset",
	NULL,
};

typedef VECTOR(struct rule_source) rule_vector;

struct documents {
	struct document *items[POLICY_SOURCES_MAX];
	size_t count;
};

static void documents_free_at_scope_end(struct documents *documents)
{
	while (documents->count)
		document_free(documents->items[--documents->count]);
}

bool policy_sections_outlast_reload(uint32_t sections)
{
	return sections & ((1U << SECTION_FIXED_COUNT) - 1);
}

static void check_top_level(struct builder *builder, const struct policy_source *source,
			    const struct node *root)
{
	const struct node *version = node_get(root, "version");

	if (root->kind == NODE_NULL) {
		(void)reject(builder, root, "the file is empty; the least policy is `version: 1`");
		return;
	}
	if (source->kind == SOURCE_RULE) {
		node_expect_map(root, NULL, builder->diagnostics);
		return;
	}
	node_expect_map(root,
			source->kind == SOURCE_PROPOSAL ? WORDS("version", "network_policies")
							: top_keys,
			builder->diagnostics);
	if (version && (version->kind != NODE_SCALAR || !streq(version->text, "1")))
		(void)reject(builder, version, "`version` must be %d", FORMAT_VERSION);
}

static void take_section(struct builder *builder, const struct documents *documents,
			 enum section section, bool inherited)
{
	for (uint32_t i = 0; i < documents->count; i++) {
		const struct policy_source *source = &builder->given[i];
		const struct node *node =
			node_get(document_root(documents->items[i]), top_keys[section]);

		if (!node || source->kind == SOURCE_RULE ||
		    inherited != (source->kind == SOURCE_INHERITED) ||
		    (inherited && !((source->sections ?: ALL_SECTIONS) & 1U << section)))
			continue;
		vector_push(&builder->sections[section], node);
		builder->sources.items[i].used = true;
		builder->sources.items[i].sections |= 1U << section;
	}
}

static int read_sources(struct builder *builder, size_t count, struct documents *documents)
{
	for (size_t i = 0; i < count; i++) {
		const struct policy_source *source = &builder->given[i];
		int err = document_parse(source->name, source->text, source->size,
					 builder->diagnostics, &documents->items[i]);

		if (err)
			return err;
		documents->count++;
		vector_push(&builder->sources, (struct image_source){
						       .name = builder_text(builder, source->name),
						       .used = source->kind != SOURCE_INHERITED,
					       });
		check_top_level(builder, source, document_root(documents->items[i]));
	}
	for (enum section section = 0; section < SECTION_COUNT; section++) {
		take_section(builder, documents, section, false);
		if (section < SECTION_FIXED_COUNT && !builder->sections[section].count)
			take_section(builder, documents, section, true);
	}
	return 0;
}

/* Of one file, it is what sha256sum prints. Later ones follow a NUL, which no source holds. */
static void hash_sources(struct builder *builder)
{
	bool first = true;
	SHA2_CTX hash;

	SHA256Init(&hash);
	for (uint32_t i = 0; i < builder->sources.count; i++) {
		if (!builder->sources.items[i].used)
			continue;
		if (!MOVE_LEAVING(first, false))
			SHA256Update(&hash, (const uint8_t *)"", 1);
		SHA256Update(&hash, (const uint8_t *)builder->given[i].text,
			     builder->given[i].size);
	}
	SHA256End(&hash, builder->settings.items->hash);
}

static void collect_rules(struct builder *builder, const struct policy_source *source,
			  const struct node *root, rule_vector *rules)
{
	const struct node *section = node_get(root, top_keys[SECTION_NETWORK]);

	if (source->kind == SOURCE_RULE) {
		vector_push(rules, (struct rule_source){ source->rule_key, root, source });
		return;
	}
	if (source->kind == SOURCE_INHERITED ||
	    node_expect_map(section, NULL, builder->diagnostics))
		return;
	NODE_FOREACH(rule, section) {
		const char *key = rule->key->text;

		if (rule_key_is_reserved(key))
			(void)reject(builder, rule->key,
				     "the key `%s` is reserved for osbpf's own rules; rename it",
				     key);
		else
			vector_push(rules, (struct rule_source){ key, rule, source });
	}
}

static int compare_rules(const void *a, const void *b)
{
	const struct rule_source *left = a, *right = b;

	return strcmp(left->key, right->key) ?: COMPARE(left->source, right->source);
}

/* Rules are numbered in the order of their keys, so the lowest index is the one that logs name. */
static void compile_rules(struct builder *builder, const struct documents *documents)
{
	AUTO(free) rule_vector rules = { 0 };

	for (size_t i = 0; i < documents->count; i++)
		collect_rules(builder, &builder->given[i], document_root(documents->items[i]),
			      &rules);
	vector_sort(&rules, compare_rules);
	VECTOR_FOREACH(rule, &rules) {
		const struct rule_source *next = rule + 1;

		/* Only a file replaces: a proposal must not be able to drop a deny rule. */
		if (next < rules.items + rules.count && streq(next->key, rule->key) &&
		    next->source->kind == SOURCE_FILE)
			builder_remark(builder, CAUSE_REPLACED, next->node->key->at,
				       "`%s` replaces the entry of that name in %s", rule->key,
				       rule->source->name);
		else
			compile_rule(builder, rule);
	}
}

int policy_compile(const struct policy_source *sources, size_t source_count,
		   const struct policy_context *context, struct diagnostics *diagnostics,
		   struct image **ret_image)
{
	static void (*const lowerings[])(struct builder *builder) = {
		lower_binaries, lower_hosts, lower_grants, check_conflicts, lower_indexes,
	};
	const size_t *errors = &diagnostics->totals[SEVERITY_ERROR];
	AUTO(documents_free) struct documents documents = { 0 };
	AUTO(builder_close) struct builder builder = { 0 };
	size_t earlier_errors = *errors;
	int err;

	if (source_count > POLICY_SOURCES_MAX)
		return diagnose(diagnostics, (struct position){ 0 },
				"a policy may be merged from at most %d sources",
				POLICY_SOURCES_MAX);
	err = builder_open(&builder, context, diagnostics);
	builder.given = sources;
	err = err ?: read_sources(&builder, source_count, &documents);
	if (err)
		return err;

	compile_files(&builder);
	compile_process(&builder);
	compile_middlewares(&builder);
	compile_rules(&builder, &documents);
	compile_flows(&builder);
	compile_slurm(&builder);
	for (size_t i = 0; i < ARRAY_SIZE(lowerings) && *errors == earlier_errors; i++)
		lowerings[i](&builder);
	if (*errors != earlier_errors)
		return -EINVAL;

	hash_sources(&builder);
	err = builder_seal(&builder, ret_image);
	if (err)
		return err;
	if (context->lint)
		lint_image(&builder, *ret_image);
	builder_report_remarks(&builder);
	return 0;
}
