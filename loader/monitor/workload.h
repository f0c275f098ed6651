/* SPDX-License-Identifier: Apache-2.0 */
/* Starts the command, confined before its first instruction. */
#pragma once

#include <sys/types.h>

struct workload {
	pid_t pid;
	/* Readable when workload_hear() has something to do; -1 once the command runs. */
	int startup;
	/* Under Landlock, the seccomp listener; -1 until workload_hear() gets it. */
	int listener;
};

/* `ruleset` is Landlock's, or -1. Returns 0, or an exit status once the caller has the reason. */
int workload_start(int ruleset, const char *directory, struct workload *ret_workload);

/* Takes a message from the starting workload, and tells the caller why it could not start. */
void workload_hear(struct workload *workload);
