/* SPDX-License-Identifier: Apache-2.0 */
/* What the compiler, the monitor and tools/slurm agree on. docs/slurm.md has the design. */
#pragma once

#include "common/util.h"

#include <fcntl.h>

/* Stands in for Slurm's commands in a sandbox, brokers their calls, and starts a job's tasks. */
#define SLURM_PROGRAM "osbpf-slurm"
/* In the run's private /dev/shm. It is the sandbox's own listener, so it needs no rule. */
#define SLURM_BROKER_SOCKET "/dev/shm/.osbpf-slurm"
/* Where the broker finds that listener. */
#define SLURM_BROKER_FD 3

#define SLURM_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
#define SLURM_NODES_MAX 1000000
#define SLURM_MINUTES_MAX (10 * 365 * 24 * 60)

enum slurm_command {
	SLURM_SBATCH,
	SLURM_SRUN,
	SLURM_SQUEUE,
	SLURM_SCANCEL,
	SLURM_COMMAND_COUNT,
};

extern const char *const slurm_command_names[SLURM_COMMAND_COUNT];

/* Takes a decimal number of at most nine digits off the front of `*text`. */
bool slurm_take_number(const char **text, uint32_t *ret_number);

/*
 * Reads M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, and rounds up to minutes, as Slurm does. Zero,
 * which to Slurm means no limit, is -EINVAL.
 */
int slurm_parse_time(const char *text, uint32_t *ret_minutes);

/* How a job's stdin, stdout or stderr is opened. Two streams may share one file. */
static inline int slurm_stream_flags(int index, bool append)
{
	if (index == STDIN_FILENO)
		return O_RDONLY | O_NOCTTY;
	return O_WRONLY | O_NOCTTY | O_CREAT | O_APPEND | (append ? 0 : O_TRUNC);
}
