/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What a run needs in order to use Slurm, or to be a job's task. It is done if the plan has
 * "slurm", the path of osbpf-slurm. A task's launch also has "job":
 *   "script"    whether stdin holds a script, which is to be saved as the program
 *   "paths"     for each of stdio, a file to open instead, or null
 *   "appends"   for each, whether that file keeps what it holds
 *
 * The caller is sent {"slurm": "listener", "sandbox"} with the socket for its broker to serve, and
 * {"slurm": "error_file"} with the file that a job's messages belong in.
 */
#pragma once

/* Mounts osbpf-slurm over each of Slurm's commands, so that no PATH leads past it. */
int slurm_add_layers(void);

/*
 * Called by the workload's process once it is confined, so that the policy judges each file. What
 * it sends on `startup` is for the caller. On failure, `*ret_step` says what could not be done.
 */
int slurm_prepare_workload(int startup, const char **ret_step);
