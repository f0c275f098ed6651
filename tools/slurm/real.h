/* SPDX-License-Identifier: Apache-2.0 */
/* Runs Slurm's own commands, outside any sandbox, on nothing that a workload could have changed. */
#pragma once

#include "common/util.h"
#include "loader/spawn_session.h"
#include "tools/slurm/options.h"

struct real_command {
	const char *name;
	slurm_words arguments;
	/* All that it gets, besides PATH and SLURM_CONF. */
	slurm_words variables;
	int stdio[STDIO_COUNT]; /* borrowed */

	/* From real_start(). */
	pid_t pid;
	FILE *output;
};

/* In place of a descriptor in `stdio`: what the command prints is read from `output`. */
#define REAL_CAPTURE (-1)

/* The command is told to end if this process does. */
int real_start(struct real_command *command, struct failure *failure);

/* Returns its exit status. */
int real_wait(struct real_command *command);

void real_clear(struct real_command *command);
#define real_clear_at_scope_end real_clear
