/* SPDX-License-Identifier: Apache-2.0 */
/* One call of a Slurm command, on its way from the caller to Slurm. */
#pragma once

#include "common/json.h"
#include "tools/slurm/real.h"

/* With the environment and the policy, a script must fit in what one exec can carry. */
#define SLURM_TASK_SIZE_MAX (3U << 19)

struct slurm_request {
	struct slurm_call call;
	struct slurm_options options;
	const char *directory;
	mode_t umask;
	int stdio[STDIO_COUNT]; /* borrowed */

	/* The controller's answer: see controller/slurm.c. */
	json_t *policy;
	const char *tag;
	/* The cluster's JobFileAppend, if the call leaves that open. */
	bool site_appends;
	/* The sandbox whose log takes the outcome, and its connection; unset for a person. */
	uint32_t sandbox_id;
	int connection;

	struct arena arena;
	struct failure failure;
};

void request_clear(struct slurm_request *request);
#define request_clear_at_scope_end request_clear

/* Describes this process's call, and reads its script. It may still be one to refuse. */
int request_gather(struct slurm_request *request, enum slurm_command command, char **arguments);

/* Asks the controller `question`, and sets `policy`. */
int request_ask_policy(struct slurm_request *request, const json_t *question, const int *fds,
		       size_t fd_count);

/* A tag that begins with the name, and that the same seed gives again; with no seed, a new one. */
const char *request_make_tag(struct slurm_request *request, const char *name, const char *seed);

/* Logs what the call does, which it must not do if that fails; or, given an error, why not. */
int request_note(struct slurm_request *request, int error, const char *text);

/* Prints `failure` as Slurm's commands would, and returns the exit status. */
int request_report(const struct slurm_request *request);

/* The command that was called, on the caller's streams, with the options that Slurm is to see. */
struct real_command request_command(struct slurm_request *request);

/* From now on, this process and its command end when the caller does. */
void request_follow_caller(const struct slurm_request *request);

/* Starts the command and returns its exit status. */
int request_run(struct slurm_request *request, struct real_command *command);

/* These return an exit status or a negative errno, which is -EINVAL for a refusal. */
int slurm_submit_job(struct slurm_request *request);
int slurm_start_step(struct slurm_request *request);
int slurm_show_jobs(struct slurm_request *request);
int slurm_cancel_jobs(struct slurm_request *request);

/* Refuses a --dependency on a job that is not the sandbox's. */
int slurm_check_dependency(struct slurm_request *request);
