/* SPDX-License-Identifier: Apache-2.0 */
/* What the submitter, the plugin and the launcher tell each other through Slurm. */
#pragma once

#include "common/slurm.h"

/* Only the plugin knows this option, so a cluster without it refuses the job at once. */
#define SLURM_PLUGIN_OPTION "needs-osbpf-plugin"

/* Names the sandbox that a job belongs to. It is also the first word of the job's comment. */
#define SLURM_TAG_VARIABLE "OSBPF_SLURM_TAG"
/* Set in a job that another job submitted. */
#define SLURM_NESTED_VARIABLE "OSBPF_SLURM_NESTED"
/* Set by the plugin alone. */
#define SLURM_LAUNCHER_VARIABLE "OSBPF_SLURM_LAUNCHER"

/*
 * Numbered from 0, these hold the parts of one JSON object, whose texts are as wire.h has them:
 *   "sources", "settings", "state"    the policy, from the controller
 *   "arguments", "environment", "umask"
 *   "script"                          only for a batch job
 *   "directory", "submitted_in"
 *   "input", "output", "error"        Slurm's patterns; absent where the task keeps Slurm's stream
 *   "append"
 */
#define SLURM_TASK_VARIABLE "OSBPF_SLURM_TASK_%zu"
