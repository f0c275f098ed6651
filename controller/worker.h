/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Runs a job in a short-lived copy of the controller. Compiling and proving take as long as a
 * user's policy and the file systems that it names make them, and only a process can be ended.
 */
#pragma once

#include "common/channel.h"
#include "common/failure.h"

/* How long a job may take: if the controller waits for it, and if it serves others meanwhile. */
#define WORKER_SECONDS_BLOCKING 10
#define WORKER_SECONDS_MAX 60

struct job {
	/* Whatever it changes is lost, except what it puts in `result`. */
	int (*run)(void *context, struct message *result, struct failure *failure);
	void *context;
	int kept_fd; /* the one descriptor that it can use, or -1 */
};

struct worker {
	pid_t pid;
	int socket; /* readable once the job has ended */
};

int worker_start(const struct job *job, struct failure *failure, struct worker *ret_worker);

/* Whether the job has ended. */
bool worker_wait(const struct worker *worker, int milliseconds);

/* Takes the result, which is a failure if the job has not ended, and ends the process. */
void worker_finish(struct worker *worker, struct message *ret_result);

/* What the job returned, with its failure. */
int worker_outcome(const struct message *result, struct failure *failure);

/* All of the above in turn. The result is the caller's to clear, even on failure. */
int worker_run(const struct job *job, struct failure *failure, struct message *result);
