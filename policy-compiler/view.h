/* SPDX-License-Identifier: Apache-2.0 */
/* Resolves paths as a sandbox would see them: below a root directory, with mounts laid over it. */
#pragma once

#include "policy-compiler/compile.h"
#include "policy-compiler/memory.h"

struct view {
	int root_fd;
	struct arena *arena; /* holds every string that the view returns */
	VECTOR(struct policy_mount) mounts;
	/* Host paths of the trees that the workload may write. */
	VECTOR(const char *) writable;
};

/* A symlink that a resolution went through. */
struct view_link {
	const char *path;
	const struct view_link *earlier;
};

struct view_path {
	const char *path;
	enum file_kind kind; /* what cannot be seen is absent */
	mode_t mode;
	const struct view_link *links;
	/* It leads through a link in /proc, whose target depends on who asks; `path` stops there.
	 */
	bool per_process;
};

/* Resolves the context's mounts; on failure adds an error. */
int view_open(struct view *view, const struct policy_context *context, struct arena *arena,
	      struct diagnostics *diagnostics);
void view_close(struct view *view);
#define view_close_at_scope_end view_close

/* Takes an absolute path. What follows an absent component is kept as it is written. */
struct view_path view_resolve(const struct view *view, const char *path);

/* Where a resolved path is on the host. */
const char *view_host_path(const struct view *view, const char *path);

/* The name that a mount gives to all or part of a host path, or NULL. */
const char *view_alias(const struct view *view, const struct policy_mount *mount, const char *host);

/* Whether a resolved path lies in one of the writable trees. */
bool view_is_writable(const struct view *view, const char *path);

/* A link on the way that the workload could point elsewhere, or NULL. */
const char *view_writable_link(const struct view *view, const struct view_path *resolved);

/* Returns a descriptor for reading a directory, given its resolved path. */
int view_open_directory(const struct view *view, const char *path);

/* Drops repeated and trailing slashes and `.` components. */
const char *path_tidy(struct arena *arena, const char *path);

/* A path within `from`, as it would be within `to`. */
const char *path_move(struct arena *arena, const char *path, const char *from, const char *to);
