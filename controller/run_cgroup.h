/* SPDX-License-Identifier: Apache-2.0 */
/* The cgroups of one run. They lie below the caller's, so that the caller's limits go on holding.
 */
#pragma once

#include "controller/sandbox.h"

#include <limits.h>

enum run_resource {
	RUN_RESOURCE_PIDS,
	RUN_RESOURCE_MEMORY,
	RUN_RESOURCE_CPU,
	RUN_RESOURCE_COUNT,
};

/* The cgroup v1 directories that hold `resources`, where the host has a controller there. */
struct run_limiters {
	char *paths[RUN_RESOURCE_COUNT];
};

/* Makes the workload's cgroup v2, with the limits whose controllers are there. */
int run_cgroup_create(struct request *request, const struct sandbox *sandbox, const char *callers,
		      char ret_path[PATH_MAX]);

/*
 * Adds the caller's v1 cgroups to the clearance, and makes those of the limits, named `name`.
 * Whatever the result, the caller passes `limiters` to run_limiters_remove() in the end.
 */
int run_cgroup_add_v1(struct request *request, const struct sandbox *sandbox, const char *name,
		      struct run_limiters *limiters, struct message *clearance);

void run_limiters_remove(struct run_limiters *limiters);
