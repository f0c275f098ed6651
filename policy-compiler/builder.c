// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/builder.h"

#include "common/file.h"
#include "policy-compiler/image_format.h"

#include <limits.h>
#include <stdarg.h>

#define REMARK_TEXT_MAX 1024
/* Enough for a handful of stars that interact, in one test. */
#define TEST_SPARE_STATES 16384

int builder_open(struct builder *builder, const struct policy_context *context,
		 struct diagnostics *diagnostics)
{
	*builder = (struct builder){
		.context = context,
		.diagnostics = diagnostics,
		.globs = glob_compiler_new(),
	};
	if (!builder->globs)
		return -ENOMEM;
	vector_push(&builder->settings, (struct image_settings){ 0 });
	vector_reserve(&builder->words, 1);
	builder_text(builder, "");
	builder_set(builder, NULL, 0);
	if (view_open(&builder->view, context, &builder->arena, diagnostics))
		return -EINVAL;
	if (context->home && *context->home == '/')
		builder->home = view_resolve(&builder->view, context->home).path;
	return 0;
}

void builder_close(struct builder *builder)
{
	struct interner *interners[] = { &builder->text_ids, &builder->set_ids, &builder->test_ids,
					 &builder->binary_ids, &builder->host_ids };
	void *blocks[] = {
		builder->exec_table.cells.items,
		builder->binary_table.cells.items,
		builder->host_table.cells.items,
		builder->request_table.cells.items,
		builder->test_starts.items,
		builder->fixed_lines.items,
		builder->sites.items,
		builder->host_sets.items,
	};

#define FREE_TABLE(type, table, count) free(builder->table.items);
	IMAGE_TABLES(FREE_TABLE)
	for (size_t i = 0; i < ARRAY_SIZE(interners); i++)
		interner_clear(interners[i]);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		free(blocks[i]);
	for (size_t i = 0; i < SECTION_COUNT; i++)
		free(builder->sections[i].items);
	glob_compiler_free(builder->globs);
	view_close(&builder->view);
	arena_clear(&builder->arena);
}

void builder_remark(struct builder *builder, enum cause cause, struct position at,
		    const char *format, ...)
{
	struct remark *remark = &builder->remarks[cause];
	char text[REMARK_TEXT_MAX];
	va_list arguments;

	if ((cause >= CAUSE_FIRST_WARNING && !builder->context->lint) || remark->count++)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	remark->text = arena_text(&builder->arena, text, strlen(text));
	remark->at = at;
}

void builder_report_remarks(struct builder *builder)
{
	for (enum cause cause = 0; cause < CAUSE_COUNT; cause++) {
		enum severity severity =
			cause < CAUSE_FIRST_WARNING ? SEVERITY_NOTICE : SEVERITY_WARNING;
		const struct remark *remark = &builder->remarks[cause];

		if (remark->count > 1)
			diagnostics_add(builder->diagnostics, severity, remark->at,
					"%s (and %zu more like it)", remark->text,
					remark->count - 1);
		else if (remark->count)
			diagnostics_add(builder->diagnostics, severity, remark->at, "%s",
					remark->text);
	}
}

/* Each document is parsed under its source's own name pointer. */
struct location builder_location(const struct builder *builder, struct position at)
{
	for (uint32_t i = 0; at.file && i < builder->sources.count; i++)
		if (builder->given[i].name == at.file)
			return (struct location){ i, at.line, at.column };
	return (struct location){ 0 };
}

struct position builder_position(const struct builder *builder, struct location at)
{
	return (struct position){ at.line ? builder->given[at.source].name : NULL, at.line,
				  at.column };
}

text_ref builder_text(struct builder *builder, const char *text)
{
	uint32_t id = intern(&builder->text_ids, text, strlen(text) + 1);

	return builder->text_ids.keys.items[id].offset;
}

struct span builder_sorted_words(struct builder *builder, uint32_t first)
{
	builder->words.count = first + words_sort_unique(&builder->words.items[first],
							 builder->words.count - first);
	return SPAN_SINCE(&builder->words, first);
}

uint32_t builder_set(void *context, const uint32_t *ids, uint32_t count)
{
	struct builder *builder = context;
	uint32_t set;

	if (intern_new(&builder->set_ids, ids, count * sizeof(*ids), &set)) {
		vector_push(&builder->sets, (struct span){ builder->words.count, count });
		for (uint32_t i = 0; i < count; i++)
			vector_push(&builder->words, ids[i]);
	}
	return set;
}

void builder_fix(struct builder *builder, const char *setting, const char *value)
{
	vector_push(&builder->fixed_lines,
		    builder_text(builder, arena_format(&builder->arena, "%s: %s", setting, value)));
}

int builder_glob_error(struct builder *builder, int err, struct position at, const char *what)
{
	if (!err)
		return 0;
	if (err == -E2BIG)
		return diagnose(builder->diagnostics, at,
				"%s need too many automaton states; use fewer * and ? in each",
				what);
	if (MOVE_LEAVING(builder->globs_exhausted, true))
		return -EINVAL;
	return diagnose(builder->diagnostics, at,
			"with %s, the policy's patterns are too many or too intricate to compile",
			what);
}

static uint32_t accept_any(void *context UNUSED, const uint32_t *ids UNUSED, uint32_t count UNUSED)
{
	return 1;
}

int builder_test(struct builder *builder, struct span patterns, enum glob_dialect dialect,
		 enum glob_ending ending, struct position at, uint32_t *ret_start)
{
	const struct glob_acceptor acceptor = { accept_any, NULL, TEST_SPARE_STATES };
	AUTO(free) glob_vector globs = { 0 };
	AUTO(free) word_vector key = { 0 };
	uint32_t test;
	int err = 0;

	vector_push(&key, dialect);
	vector_push(&key, ending);
	SPAN_FOREACH(pattern, builder->words.items, patterns) {
		vector_push(&key, *pattern);
		vector_push(&globs, (struct glob){ .pattern = builder_string(builder, *pattern),
						   .dialect = dialect,
						   .ending = ending });
	}
	if (intern_new(&builder->test_ids, key.items, key.count * sizeof(*key.items), &test)) {
		vector_push(&builder->test_starts, AUTOMATON_DEAD);
		err = glob_compile(builder->globs, globs.items, globs.count, &acceptor,
				   &builder->request_table, &builder->test_starts.items[test]);
	}
	*ret_start = builder->test_starts.items[test];
	return builder_glob_error(builder, err, at, "these patterns");
}

int builder_read_glob(struct builder *builder, const struct node *node, const char **ret_pattern)
{
	const char *problem;

	if (node_read_text(node, builder->diagnostics, ret_pattern))
		return -EINVAL;
	problem = node ? glob_problem(node->text) : NULL;
	return problem ? reject(builder, node, "bad pattern \"%.80s\": %s", node->text, problem)
		       : 0;
}

int builder_read_path(struct builder *builder, const struct node *node, const char **ret_path)
{
	/* Unquoted, a lone ~ is YAML's null. */
	const char *path = node->kind == NODE_NULL && streq(node->text, "~") ? "~" : NULL;
	size_t length;

	if (!path && node_read_text(node, builder->diagnostics, &path))
		return -EINVAL;
	if (path[0] == '~' && (!path[1] || path[1] == '/')) {
		if (!builder->home)
			return reject(builder, node,
				      "~ means nothing here: there is no home directory");
		path = arena_format(&builder->arena, "%s/%s", builder->home, path + 1);
	}
	if (*path != '/')
		return reject(builder, node, "\"%.200s\" must start with / or ~/", path);
	path = path_tidy(&builder->arena, path);
	length = strlen(path);
	if (length >= PATH_MAX)
		return reject(builder, node, "the path is longer than %d bytes", PATH_MAX - 1);
	if (strstr(path, "/../") || (length >= strlen("/..") && streq(strrchr(path, '/'), "/..")))
		return reject(builder, node, "\"%.200s\" has a .. component; write it without",
			      path);
	*ret_path = path;
	return 0;
}

void builder_add_program(struct builder *builder, glob_vector *globs, const char *pattern,
			 bool is_glob, uint32_t id, bool trust_any_link)
{
	struct glob glob = { .pattern = pattern, .dialect = GLOB_LITERAL, .id = id };
	const char *literal = pattern, *rest = "";
	struct view_path resolved;

	if (is_glob) {
		glob.dialect = GLOB_PATH;
		rest = memrchr(pattern, '/', strcspn(pattern, "*?[{\\")) ?: pattern;
		literal = arena_text(&builder->arena, pattern, (size_t)(rest - pattern));
	}
	vector_push(globs, glob);
	if (*literal != '/')
		return;
	resolved = view_resolve(&builder->view, literal);
	if (!resolved.links || resolved.per_process || streq(resolved.path, "/") ||
	    (!trust_any_link && view_writable_link(&builder->view, &resolved)))
		return;
	glob.prefix = resolved.path;
	glob.pattern = rest;
	vector_push(globs, glob);
}

const struct node *node_given(const struct node *map, const char *key)
{
	const struct node *node = node_get(map, key);

	return node && node->kind == NODE_SCALAR && !*node->text ? NULL : node;
}

static int compare_entries(const void *a, const void *b)
{
	return strcmp((*(const struct node *const *)a)->key->text,
		      (*(const struct node *const *)b)->key->text);
}

size_t builder_merge_entries(struct builder *builder, enum section section,
			     const struct node **entries, size_t most)
{
	size_t count = 0;

	VECTOR_FOREACH(map, &builder->sections[section]) {
		if (node_expect_map(*map, NULL, builder->diagnostics))
			continue;
		NODE_FOREACH(node, *map) {
			size_t slot = 0;

			while (slot < count && !streq(entries[slot]->key->text, node->key->text))
				slot++;
			if (slot == most) {
				(void)reject(builder, node->key,
					     "`%s` may have at most %zu entries", (*map)->key->text,
					     most);
				return 0;
			}
			if (slot < count)
				builder_remark(builder, CAUSE_REPLACED, node->key->at,
					       "`%s` replaces the entry of that name in %s",
					       node->key->text, entries[slot]->at.file);
			entries[slot] = node;
			count = MAX(count, slot + 1);
		}
	}
	qsort(entries, count, sizeof(const struct node *), compare_entries);
	return count;
}

static int compare_texts(const void *a, const void *b, void *builder)
{
	return strcmp(builder_string(builder, *(const text_ref *)a),
		      builder_string(builder, *(const text_ref *)b));
}

static void store_fixed_lines(struct builder *builder)
{
	uint32_t first = builder->words.count;
	struct span lines;

	VECTOR_FOREACH(line, &builder->fixed_lines)
		vector_push(&builder->words, *line);
	lines = builder_sorted_words(builder, first);
	qsort_r(&builder->words.items[first], lines.count, sizeof(text_ref), compare_texts,
		builder);
	builder->settings.items->fixed_lines = lines;
}

#define TAKE_OVER(to, from) ((to).items = MOVE((from).items), (to).count = (from).count)

static int write_memfd(struct builder *builder)
{
	struct image_header header = { .exact_binary_count = builder->exact_binary_count };
	size_t size = roundup(sizeof(header), IMAGE_ALIGNMENT);
	AUTO(free) char *bytes = NULL;

#define PLACE_TABLE(type, table, unused)                                                           \
	header.table = (struct span){ (uint32_t)size, builder->table.count };                      \
	size += roundup(builder->table.count * sizeof(type), IMAGE_ALIGNMENT);
	IMAGE_TABLES(PLACE_TABLE)

	bytes = size <= UINT32_MAX ? calloc(1, size) : NULL;
	if (!bytes)
		return -ENOMEM;
	memcpy(header.magic, IMAGE_MAGIC, sizeof(header.magic));
	memcpy(bytes, &header, sizeof(header));
#define COPY_TABLE(type, table, unused)                                                            \
	if (builder->table.count)                                                                  \
		memcpy(bytes + header.table.first, builder->table.items,                           \
		       builder->table.count * sizeof(type));
	IMAGE_TABLES(COPY_TABLE)
	return memfd_from_bytes("osbpf-image", bytes, size);
}

/* Afterwards the builder still takes remarks, but no more texts or automata. */
int builder_seal(struct builder *builder, struct image **ret_image)
{
	AUTO(close) int fd = -1;
	int err;

	store_fixed_lines(builder);
	TAKE_OVER(builder->exec_cells, builder->exec_table.cells);
	TAKE_OVER(builder->binary_cells, builder->binary_table.cells);
	TAKE_OVER(builder->host_cells, builder->host_table.cells);
	TAKE_OVER(builder->request_cells, builder->request_table.cells);
	TAKE_OVER(builder->texts, builder->text_ids.bytes);
	fd = write_memfd(builder);
	err = fd < 0 ? fd : image_map(fd, ret_image);
	if (err)
		return err;
	(*ret_image)->fd = MOVE_FD(fd);
	return 0;
}
