/* SPDX-License-Identifier: Apache-2.0 */
/* Gathers what a monitor needs: the plan and the clearance of loader/spawn.h. */
#pragma once

#include "controller/sandbox.h"
#include "loader/spawn.h"

/* Takes `fd`, which may be a negative errno, and returns its index as a new integer, or NULL. */
json_t *run_plan_add_fd(struct message *plan, int fd);

int run_plan_fill(struct request *request, const struct sandbox *sandbox, struct message *plan);

/* Fills in all but what concerns cgroup v1. */
int run_clearance_fill(struct request *request, const struct member *member,
		       struct message *clearance);

/* Gives the monitor the caller's priority, CPUs and standing with the OOM killer. */
int run_inherit_scheduling(struct request *request, pid_t monitor);
