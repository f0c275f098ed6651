/* SPDX-License-Identifier: Apache-2.0 */
/* --input, --output and --error. Slurm opens none of them: something inside a sandbox does. */
#pragma once

#include "loader/spawn_session.h"
#include "tools/slurm/options.h"

extern const char *const stream_names[STDIO_COUNT];

struct slurm_streams {
	const char *patterns[STDIO_COUNT]; /* NULL for the caller's own stream */
	/* srun's one file for all tasks; each task opens any other for itself. */
	bool opened_by_caller[STDIO_COUNT];
	bool append;
};

struct slurm_streams streams_choose(const struct slurm_call *call,
				    const struct slurm_options *options);

/* Fills in %j and its kin from a task's environment. */
const char *stream_expand(const char *pattern, struct arena *arena);

/* Whether it has %t, and so names another file for each task. */
bool stream_is_per_task(const char *pattern);
