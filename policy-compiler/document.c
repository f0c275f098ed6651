// SPDX-License-Identifier: Apache-2.0
/* Builds the tree from libyaml's events, so that every limit applies before memory is spent. */
#include "policy-compiler/document.h"

#include "policy-compiler/memory.h"

#include <ctype.h>
#include <yaml.h>

/* Up to this many keys are compared in pairs. */
#define SMALL_MAP_MAX 16
#define NO_BREAK_SPACE "\xc2\xa0"

struct document {
	struct arena arena;
	struct node root;
};

/* The size of a tree with its aliases expanded. */
struct weight {
	size_t nodes, text;
};

struct anchor {
	struct node node;
	struct weight weight;
	bool complete;
};

struct reader {
	yaml_parser_t parser;
	yaml_event_t event;
	const char *name, *text;
	size_t size;
	struct diagnostics *diagnostics;
	struct arena *arena;
	VECTOR(struct node) pending; /* the items so far of each open list and map */
	struct interner anchor_names;
	VECTOR(struct anchor) anchors;
	struct weight weight;
};

static void reader_clear_at_scope_end(struct reader *reader)
{
	yaml_event_delete(&reader->event);
	yaml_parser_delete(&reader->parser);
	free(reader->pending.items);
	free(reader->anchors.items);
	interner_clear(&reader->anchor_names);
}

static struct position position_of_mark(const struct reader *reader, yaml_mark_t mark)
{
	return (struct position){ reader->name, (uint32_t)mark.line + 1,
				  (uint32_t)mark.column + 1 };
}

static struct position position_of_offset(const struct reader *reader, size_t offset)
{
	struct position at = { reader->name, 1, 1 };

	for (size_t i = 0; i < MIN(offset, reader->size); i++) {
		at.line += reader->text[i] == '\n';
		at.column = reader->text[i] == '\n' ? 1 : at.column + 1;
	}
	return at;
}

static size_t offset_of_line(const struct reader *reader, size_t line)
{
	size_t offset = 0;

	while (line && offset < reader->size)
		line -= reader->text[offset++] == '\n';
	return offset;
}

/* What libyaml's own words do not say: the likely slip on these lines. */
static const char *likely_slip(const struct reader *reader, size_t line)
{
	size_t start = offset_of_line(reader, line), end = offset_of_line(reader, line + 1);
	size_t previous = offset_of_line(reader, line ? line - 1 : 0);
	const char *text = reader->text;

	if (memmem(text + start, end - start, "```", strlen("```")))
		return "remove the Markdown fence (```)";
	if (memmem(text + previous, end - previous, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)))
		return "replace the no-break space (U+00A0) on this line or the one before with a space";
	if (memchr(text + start, '\t', end - start))
		return "indent with spaces, not tabs";
	if (strstr(reader->parser.context ?: "", "alias"))
		return "put quotes round a value that starts with *";
	return "check the indentation and brackets, and quote a value with special characters";
}

static int report_syntax_error(const struct reader *reader)
{
	const yaml_parser_t *parser = &reader->parser;
	struct position at = position_of_mark(reader, parser->problem_mark);
	const char *problem = parser->problem ?: "out of memory", *pasted;

	if (parser->error == YAML_READER_ERROR)
		return diagnose(reader->diagnostics,
				position_of_offset(reader, parser->problem_offset),
				"%s; save the file as UTF-8 text", problem);
	/* The key before it is taken for text, and the error comes any number of lines later. */
	pasted = memmem(reader->text, offset_of_line(reader, at.line), ":" NO_BREAK_SPACE,
			strlen(":" NO_BREAK_SPACE));
	if (pasted)
		return diagnose(reader->diagnostics,
				position_of_offset(reader, (size_t)(pasted - reader->text) + 1),
				"invalid YAML; replace this no-break space (U+00A0) with a space");
	return diagnose(reader->diagnostics, at, "invalid YAML; %s (%s)",
			likely_slip(reader, parser->problem_mark.line), problem);
}

static int advance(struct reader *reader)
{
	yaml_event_delete(&reader->event);
	return yaml_parser_parse(&reader->parser, &reader->event) ? 0 : report_syntax_error(reader);
}

static int add_weight(struct reader *reader, struct weight weight, struct position at)
{
	reader->weight.nodes += weight.nodes;
	reader->weight.text += weight.text;
	if (reader->weight.nodes > DOCUMENT_NODES_MAX || reader->weight.text > DOCUMENT_TEXT_MAX)
		return diagnose(
			reader->diagnostics, at,
			"with its aliases expanded, the file has over %u values or %u MiB of text",
			DOCUMENT_NODES_MAX, DOCUMENT_TEXT_MAX >> 20);
	return 0;
}

static uint32_t find_anchor(struct reader *reader, const yaml_char_t *name)
{
	uint32_t id;

	if (intern_new(&reader->anchor_names, name, strlen((const char *)name), &id))
		vector_push(&reader->anchors, (struct anchor){ 0 });
	return id;
}

static int read_alias(struct reader *reader, struct node *node)
{
	const yaml_char_t *name = reader->event.data.alias.anchor;
	uint32_t id = find_anchor(reader, name);
	const struct anchor *anchor = &reader->anchors.items[id];
	struct node alias = *node;

	if (!anchor->complete)
		return diagnose(
			reader->diagnostics, node->at,
			"*%s refers to no finished anchor; put quotes round a value that starts with *",
			name);
	*node = anchor->node;
	node->key = alias.key;
	node->at = alias.at;
	return add_weight(reader, anchor->weight, node->at);
}

/* A word processor's characters are part of the value, so a deny rule would never match. */
static bool has_pasted_edge(const char *text, size_t length)
{
	static const char *const marks[] = { NO_BREAK_SPACE, "\u200b", "\u2018", "\u201c" };

	if (!length || (isascii(text[0]) && isascii(text[length - 1])))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
		if (after_prefix(text, marks[i]) ||
		    (length >= strlen(marks[i]) &&
		     streq(text + length - strlen(marks[i]), marks[i])))
			return true;
	return false;
}

static int read_scalar(struct reader *reader, struct node *node)
{
	const char *text = (const char *)reader->event.data.scalar.value;
	size_t length = reader->event.data.scalar.length;

	if (strlen(text) != length)
		return diagnose(reader->diagnostics, node->at, "a value may not hold a NUL byte");
	node->quoted = reader->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
	node->kind = NODE_SCALAR;
	if (!node->quoted && (!length || streq(text, "~") || strcasecmp(text, "null") == 0))
		node->kind = NODE_NULL;
	if (!node->quoted && has_pasted_edge(text, length))
		return diagnose(
			reader->diagnostics, node->at,
			"this starts or ends with a typographic quote, or a no-break or zero-width space; retype it, or put it in straight quotes");
	node->text = arena_text(reader->arena, text, length);
	return add_weight(reader, (struct weight){ 0, length }, node->at);
}

static int check_unique_keys(const struct reader *reader, const struct node *map)
{
	AUTO(interner_clear) struct interner seen = { 0 };
	uint32_t id;

	NODE_FOREACH(item, map) {
		const char *key = item->key->text;

		if (map->count <= SMALL_MAP_MAX ? node_get(map, key) != item
						: !intern_new(&seen, key, strlen(key), &id))
			return diagnose(reader->diagnostics, item->key->at,
					"the key `%s` is already on line %u; keep one of them", key,
					node_get(map, key)->key->at.line);
	}
	return 0;
}

static int read_node(struct reader *reader, const struct node *key, unsigned int depth,
		     struct node *node);

static int read_key(struct reader *reader, unsigned int depth, const struct node **ret_key)
{
	struct node key;

	if (read_node(reader, NULL, depth, &key))
		return -EINVAL;
	if (!key.text)
		return diagnose(reader->diagnostics, key.at, "a key must be plain text");
	if (!key.quoted && streq(key.text, "<<"))
		return diagnose(reader->diagnostics, key.at,
				"merge keys (<<) are not supported; write the fields out");
	*ret_key = arena_copy(reader->arena, &key, sizeof(key));
	return advance(reader);
}

static int read_items(struct reader *reader, unsigned int depth, struct node *node)
{
	uint32_t first = reader->pending.count;

	if (depth >= DOCUMENT_DEPTH_MAX)
		return diagnose(reader->diagnostics, node->at, "nested more than %d levels deep",
				DOCUMENT_DEPTH_MAX);
	node->kind = reader->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
	for (;;) {
		const struct node *key = node->key;
		struct node item;

		if (advance(reader))
			return -EINVAL;
		if (reader->event.type == YAML_MAPPING_END_EVENT ||
		    reader->event.type == YAML_SEQUENCE_END_EVENT)
			break;
		if ((node->kind == NODE_MAP && read_key(reader, depth + 1, &key)) ||
		    read_node(reader, key, depth + 1, &item))
			return -EINVAL;
		vector_push(&reader->pending, item);
	}
	node->count = reader->pending.count - first;
	if (node->count)
		node->items = arena_copy(reader->arena, &reader->pending.items[first],
					 node->count * sizeof(*node));
	reader->pending.count = first;
	return node->kind == NODE_MAP ? check_unique_keys(reader, node) : 0;
}

/* Reads the node that the current event starts. */
static int read_node(struct reader *reader, const struct node *key, unsigned int depth,
		     struct node *node)
{
	const yaml_event_t *event = &reader->event;
	bool is_scalar = event->type == YAML_SCALAR_EVENT;
	struct weight before = reader->weight;
	const yaml_char_t *name, *tag;
	uint32_t anchor = UINT32_MAX;

	*node = (struct node){ .key = key, .at = position_of_mark(reader, event->start_mark) };
	if (event->type == YAML_ALIAS_EVENT)
		return read_alias(reader, node);

	if (is_scalar) {
		name = event->data.scalar.anchor;
		tag = event->data.scalar.tag;
	} else if (event->type == YAML_MAPPING_START_EVENT) {
		name = event->data.mapping_start.anchor;
		tag = event->data.mapping_start.tag;
	} else {
		name = event->data.sequence_start.anchor;
		tag = event->data.sequence_start.tag;
	}
	if (tag)
		return diagnose(
			reader->diagnostics, node->at,
			"tags are not supported; remove it, or quote a value that starts with !");
	if (name) {
		anchor = find_anchor(reader, name);
		reader->anchors.items[anchor].complete = false;
	}
	if (add_weight(reader, (struct weight){ 1, 0 }, node->at) ||
	    (is_scalar ? read_scalar(reader, node) : read_items(reader, depth, node)))
		return -EINVAL;
	if (anchor != UINT32_MAX)
		reader->anchors.items[anchor] = (struct anchor){
			.node = *node,
			.weight = { reader->weight.nodes - before.nodes,
				    reader->weight.text - before.text },
			.complete = true,
		};
	return 0;
}

/* Empty documents, as a stray `---` makes, do not count. */
static int read_stream(struct reader *reader, struct node *root)
{
	*root = (struct node){ .at = { reader->name, 1, 1 } };
	do {
		struct node node;

		if (advance(reader))
			return -EINVAL;
		if (reader->event.type != YAML_DOCUMENT_START_EVENT)
			continue;
		if (advance(reader) || read_node(reader, NULL, 0, &node))
			return -EINVAL;
		if (node.kind == NODE_NULL)
			continue;
		if (root->kind != NODE_NULL)
			return diagnose(reader->diagnostics, node.at,
					"a second YAML document starts here; give it its own file");
		*root = node;
	} while (reader->event.type != YAML_STREAM_END_EVENT);
	return 0;
}

int document_parse(const char *name, const char *text, size_t size, struct diagnostics *diagnostics,
		   struct document **ret_document)
{
	AUTO(reader_clear)
	struct reader reader = {
		.name = name, .text = text ?: "", .size = size, .diagnostics = diagnostics
	};
	AUTO(document_free) struct document *document = calloc(1, sizeof(*document));

	if (size > DOCUMENT_SIZE_MAX)
		return diagnose(diagnostics, position_of_offset(&reader, 0),
				"the file is larger than %u MiB", DOCUMENT_SIZE_MAX >> 20);
	if (!document || !yaml_parser_initialize(&reader.parser))
		return -ENOMEM;
	reader.arena = &document->arena;
	yaml_parser_set_input_string(&reader.parser, (const unsigned char *)reader.text, size);
	if (read_stream(&reader, &document->root))
		return -EINVAL;
	*ret_document = MOVE(document);
	return 0;
}

const struct node *document_root(const struct document *document)
{
	return &document->root;
}

void document_free(struct document *document)
{
	if (document)
		arena_clear(&document->arena);
	free(document);
}
