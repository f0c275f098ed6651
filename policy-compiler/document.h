/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One YAML or JSON document as a tree that remembers positions, and typed readers over it.
 * Duplicate keys, merge keys, tags and NUL bytes are refused; aliases share their anchor's node.
 *
 * Each reader takes a NULL node as "absent": it returns 0 and leaves the output alone. On a wrong
 * value it adds a located error that names the node's key, and returns -EINVAL.
 */
#pragma once

#include "policy-compiler/diagnostics.h"

#define DOCUMENT_SIZE_MAX (4U << 20)
#define DOCUMENT_DEPTH_MAX 32
/* Both are counted with aliases expanded. */
#define DOCUMENT_NODES_MAX 2000000U
#define DOCUMENT_TEXT_MAX (32U << 20)

enum node_kind {
	NODE_NULL,
	NODE_SCALAR,
	NODE_LIST,
	NODE_MAP,
};

struct node {
	enum node_kind kind;
	bool quoted;
	struct position at;
	/* The key that this is the value of, or that its list is; NULL at the top. */
	const struct node *key;
	const char *text;	  /* a scalar's */
	const struct node *items; /* a list's items, or a map's values, each with its key */
	size_t count;
};

#define NODE_FOREACH(item, parent)                                                                 \
	for (const struct node *(item) = (parent) ? (parent)->items : NULL;                        \
	     (item) && (item) < (parent)->items + (parent)->count; (item)++)

struct document;

/* Borrows `name` for as long as the document lives. An empty document's root is NODE_NULL. */
int document_parse(const char *name, const char *text, size_t size, struct diagnostics *diagnostics,
		   struct document **ret_document);
const struct node *document_root(const struct document *document);
void document_free(struct document *document);
DEFINE_AUTO(struct document *, document_free)

/* NULL when the key is absent, or `map` is NULL or no map. */
const struct node *node_get(const struct node *map, const char *key);

/* Word lists end with NULL. An unknown word is reported with the nearest known one. */
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* A map with none but these keys; with any keys if `keys` is NULL. */
int node_expect_map(const struct node *node, const char *const *keys,
		    struct diagnostics *diagnostics);
int node_expect_list(const struct node *node, struct diagnostics *diagnostics);

/* Adds an error unless the map has the key. */
int node_require(const struct node *map, const char *key, struct diagnostics *diagnostics);

int node_read_text(const struct node *node, struct diagnostics *diagnostics, const char **ret_text);
int node_read_bool(const struct node *node, struct diagnostics *diagnostics, bool *ret_value);
int node_read_integer(const struct node *node, int64_t least, int64_t most,
		      struct diagnostics *diagnostics, int64_t *ret_value);

/* The index of the word, whatever its case. */
int node_read_word(const struct node *node, const char *const *words,
		   struct diagnostics *diagnostics, unsigned int *ret_index);
