/* SPDX-License-Identifier: Apache-2.0 */
/* What the files behind loader/kernel.h share. */
#pragma once

#include "loader/kernel.h"
#include "loader/names.h"

#include <limits.h>

/* User space's side of a row of osbpf_sandboxes. */
struct kernel_sandbox {
	struct osbpf_sandbox *row;
	struct image *image; /* NULL until this controller publishes one */
	struct name_pool names;
	bool claimed; /* added or adopted by this controller */
	bool was_bound;
};

struct kernel {
	struct pins *pins;
	struct sweeper *sweeper;
	struct lsm *lsm;
	struct failure lsm_absence;
	struct kernel_sandbox *sandboxes[OSBPF_SANDBOXES_MAX];
	uint32_t bindings_at_level[OSBPF_CGROUP_LEVELS_MAX];
	uint32_t bindings_with_old_files;
};

static inline int kernel_map(const struct kernel *kernel, enum map_id map)
{
	return kernel->pins->maps[map];
}

static inline struct kernel_sandbox *kernel_find_sandbox(const struct kernel *kernel, uint32_t id)
{
	struct kernel_sandbox *sandbox = kernel->sandboxes[id % OSBPF_SANDBOXES_MAX];

	return sandbox && sandbox->row->id == id ? sandbox : NULL;
}

/* Takes stock of the bindings that an earlier controller left, and drops those of dead cgroups. */
int bindings_adopt(struct kernel *kernel);

/* Makes and removes the empty cgroup that keeps the kernel's hooks switched on. */
void idle_cgroup_make(struct kernel *kernel);
void idle_cgroup_remove(struct kernel *kernel);

/* Deletes the causes of these marks. */
void forget_reads(const struct kernel *kernel, uint32_t id, uint32_t marks);

/* Calls `visit` with the path of each cgroup bound to the sandbox, until it returns an error. */
int bindings_visit(const struct kernel *kernel, uint32_t sandbox,
		   int (*visit)(const char *path, void *context), void *context);

/*
 * Cuts the connections, other than the proxy's, that the sandbox's image refuses. `previous` is
 * the image that it had, if known.
 */
void revoke_connections(const struct kernel *kernel, const struct kernel_sandbox *sandbox,
			const struct image *previous);
