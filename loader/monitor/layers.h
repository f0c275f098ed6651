/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The workload sees the caller's whole tree, so that a refusal is an error with a record and not
 * an absent file. Layers are what is mounted on top of it, under either back end.
 */
#pragma once

#include "loader/monitor/monitor.h"

enum layer_kind {
	/* A directory of the sandbox's own, which hides the host's. */
	LAYER_PRIVATE,
	/* Something of the host's, at the same path or another. */
	LAYER_SHARED,
};

struct layer {
	const char *inside;
	enum layer_kind kind;
	int tree;
	struct layer *prev, *next;
};

/* Takes the tree, which may be an error: that is reported as a failure to mount `inside`. */
int layer_add(const char *inside, enum layer_kind kind, int tree);

/* The layer that shows this path, or NULL for the caller's own tree. */
const struct layer *layer_at(const char *path);

static inline bool layer_is_private_at(const char *path)
{
	const struct layer *layer = layer_at(path);

	return layer && layer->kind == LAYER_PRIVATE;
}

/* Mounts every layer, parents first. */
int layers_attach(void);

/*
 * Opens a path of the view, making what is missing of it: in the workload's name where it may
 * write, and otherwise on a stand-in for the parent that only this run sees.
 */
int layers_make_path(const char *path, bool is_directory);
