/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An image in the making, shared by the compiler's stages, which compile.c runs in order. A stage
 * reports each fault that it finds and carries on, so that one run shows them all.
 */
#pragma once

#include "policy-compiler/glob.h"
#include "policy-compiler/view.h"

/* The top-level keys. Those before SECTION_FIXED_COUNT outlive a reload that omits them. */
enum section {
	SECTION_FILESYSTEM,
	SECTION_LANDLOCK,
	SECTION_PROCESS,
	SECTION_SOCKETS,
	SECTION_RESOURCES,
	SECTION_FLOWS,
	SECTION_FIXED_COUNT,
	SECTION_LISTEN = SECTION_FIXED_COUNT,
	SECTION_NETWORK,
	SECTION_MIDDLEWARES,
	SECTION_SLURM,
	SECTION_COUNT,
};

/* Remarks with one cause make one line, however often it occurs. */
enum cause {
	/* Notices. */
	CAUSE_WORKDIR,
	CAUSE_UNUSABLE_PATH,
	CAUSE_WRITABLE_LINK,
	CAUSE_PROTECTED_PATH,
	CAUSE_REPLACED,
	CAUSE_ABSENT_SOURCE,
	CAUSE_KEPT_RULE_GONE,
	/* Warnings, for a context that asks for lints. */
	CAUSE_FIRST_WARNING,
	CAUSE_EMPTY_RULE = CAUSE_FIRST_WARNING,
	CAUSE_RELATIVE_BINARY,
	CAUSE_CLOSED_PORT,
	CAUSE_CLOSED_ADDRESS,
	CAUSE_UNUSED_RANGES,
	CAUSE_UNCHECKED_RULES,
	CAUSE_UNKNOWN_METHOD,
	CAUSE_INCOMPLETE_MATCHER,
	CAUSE_IMPOSSIBLE_PATH,
	CAUSE_OUTSIDE_SELECTOR,
	CAUSE_SHADOWED,
	CAUSE_WRITABLE_BINARY,
	CAUSE_PUBLIC_SUFFIX,
	CAUSE_OPEN_INTERPRETER,
	CAUSE_COUNT,
};

struct remark {
	const char *text;
	struct position at;
	size_t count;
};

/* An endpoint on one of its hosts and ports. */
struct site {
	uint32_t host, port, endpoint;
};

#define BUILDER_TABLE(type, table, count) VECTOR(type)(table);

struct builder {
	const struct policy_context *context;
	const struct policy_source *given; /* one for each of `sources` */
	struct diagnostics *diagnostics;
	struct arena arena;
	struct view view;
	const char *home; /* resolved, or NULL */
	/* Each section as the sources that count give it, in their order. */
	VECTOR(const struct node *) sections[SECTION_COUNT];

	/* The tables of cells and of texts are filled from those below, by builder_seal(). */
	IMAGE_TABLES(BUILDER_TABLE)
	uint32_t exact_binary_count;
	struct cell_table exec_table, binary_table, host_table, request_table;
	struct interner text_ids;

	struct glob_compiler *globs;
	bool globs_exhausted;
	struct interner set_ids, test_ids, binary_ids, host_ids;
	word_vector test_starts; /* by test id */
	word_vector fixed_lines;
	VECTOR(struct site) sites; /* sorted, once endpoints are lowered */
	word_vector host_sets;	   /* those that one name or address can have */
	struct remark remarks[CAUSE_COUNT];
};

int builder_open(struct builder *builder, const struct policy_context *context,
		 struct diagnostics *diagnostics);
void builder_close(struct builder *builder);
#define builder_close_at_scope_end builder_close

int builder_seal(struct builder *builder, struct image **ret_image);

/* Adds an error at the node, and is -EINVAL. */
#define reject(builder, node, ...) diagnose((builder)->diagnostics, (node)->at, __VA_ARGS__)

void builder_remark(struct builder *builder, enum cause cause, struct position at,
		    const char *format, ...) PRINTF_LIKE(4);
void builder_report_remarks(struct builder *builder);

struct location builder_location(const struct builder *builder, struct position at);
struct position builder_position(const struct builder *builder, struct location at);

text_ref builder_text(struct builder *builder, const char *text);

/* Valid until the next text is added. */
static inline const char *builder_string(const struct builder *builder, text_ref text)
{
	return builder->text_ids.bytes.items + text;
}

/* The span of what was pushed on a vector since it had `first` items. */
#define SPAN_SINCE(vector, first) ((struct span){ (first), (vector)->count - (first) })

/* As SPAN_SINCE() on the words, which it first sorts and rids of repeats. */
struct span builder_sorted_words(struct builder *builder, uint32_t first);

/* The index in `sets` of these ascending ids; 0 for none. `context` is the builder. */
uint32_t builder_set(void *context, const uint32_t *ids, uint32_t count);

/* Notes a setting for image_diff_fixed(). */
void builder_fix(struct builder *builder, const char *setting, const char *value);

/* Reports a failure of glob_compile() on `what`; passes on 0. */
int builder_glob_error(struct builder *builder, int err, struct position at, const char *what);

/* An automaton in the request table that accepts any of the patterns, which are texts. */
int builder_test(struct builder *builder, struct span patterns, enum glob_dialect dialect,
		 enum glob_ending ending, struct position at, uint32_t *ret_start);

/* Reads a sound pattern. */
int builder_read_glob(struct builder *builder, const struct node *node, const char **ret_pattern);

/* Reads an absolute path, with `~` expanded, tidied. */
int builder_read_path(struct builder *builder, const struct node *node, const char **ret_path);

/*
 * Adds a program's path or glob, and again with the symlinks in its literal part resolved. Unless
 * `trust_any_link`, a link that the workload could change is not followed.
 */
void builder_add_program(struct builder *builder, glob_vector *globs, const char *pattern,
			 bool is_glob, uint32_t id, bool trust_any_link);

/* NULL for an absent node, and for the empty text that generated policies put in unset fields. */
const struct node *node_given(const struct node *map, const char *key);

/*
 * The entries of a section that is a map, in order of their keys. A later file's replaces an
 * earlier one's of that key. Returns how many there are.
 */
size_t builder_merge_entries(struct builder *builder, enum section section,
			     const struct node **entries, size_t most);

/* Of the file rules so far, which come in order, the nearest at or above the path; or IMAGE_NONE.
 */
uint32_t builder_file_above(const struct builder *builder, const char *path);

/* Why no rule can be put on this path, as the end of a sentence; or NULL. */
const char *path_problem(struct builder *builder, const char *listed,
			 const struct view_path *resolved);

static inline bool rule_key_is_reserved(const char *key)
{
	return after_prefix(key, "_provider_") || streq(key, "_inference") ||
	       streq(key, ADVISOR_RULE_KEY);
}

/* The stages. */

/* A rule as some source gives it. */
struct rule_source {
	const char *key;
	const struct node *node;
	const struct policy_source *source;
};

void compile_files(struct builder *builder);
void compile_process(struct builder *builder);
void compile_middlewares(struct builder *builder);
void compile_rule(struct builder *builder, const struct rule_source *source);
void compile_endpoint(struct builder *builder, const struct rule_source *rule,
		      const struct node *node);
/* Reads `host`, the ports and `allowed_ips`. */
int compile_destination(struct builder *builder, const struct rule_source *rule,
			const struct node *node, struct image_endpoint *endpoint);
/* Reads `path`, `access`, `rules` and `deny_rules` for the endpoint that is pushed next. */
int compile_matchers(struct builder *builder, const struct node *node,
		     struct image_endpoint *endpoint);
void compile_flows(struct builder *builder);
void compile_slurm(struct builder *builder);
void lower_binaries(struct builder *builder);
void lower_hosts(struct builder *builder);
void lower_grants(struct builder *builder);
void lower_indexes(struct builder *builder);
void check_conflicts(struct builder *builder);
void lint_image(struct builder *builder, const struct image *image);

/* The first middleware that covers some host of the endpoint, or NULL. */
const struct image_middleware *middleware_covering(struct builder *builder,
						   const struct image_endpoint *endpoint,
						   bool fail_closed_only);

/* Reads a path pattern, respelled as canonical paths are so that it can match them. */
int read_path_pattern(struct builder *builder, const struct node *node, const char **ret_pattern);

/* Whether a canonical path could match such a pattern. */
bool path_pattern_can_match(const char *pattern);
