/* SPDX-License-Identifier: Apache-2.0 */
/* The parts that osbpf-slurm plays. Each returns the exit status. */
#pragma once

#include "common/slurm.h"

/* Inside a sandbox, mounted over the command: passes the call to the broker. */
int shim_main(enum slurm_command command, char **arguments);

/* Beside a `run`, with its caller's rights: serves that run's calls until `parent` ends. */
int broker_main(uint32_t sandbox_id, pid_t parent);

/* In place of a person's `sbatch --osbpf-policy`. */
int person_main(char **arguments);

/* On a compute node, in place of a job's task. */
int task_main(void);
