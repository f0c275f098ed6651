/* SPDX-License-Identifier: Apache-2.0 */
/* A thread of the workload that is waiting for the monitor's answer. */
#pragma once

#include "loader/monitor/monitor.h"

struct task {
	pid_t tid;	/* in the sandbox's namespace */
	int pidfd;	/* of its process */
	pid_t host_pid; /* as the log shows it */
	int proc_fd;	/* its /proc/TID */
};

int task_open(pid_t tid, struct task *ret_task);
void task_close(struct task *task);
#define task_close_at_scope_end task_close
#define TASK_NONE ((struct task){ .pidfd = -1, .proc_fd = -1 })

/* An O_PATH descriptor, looked up as by the task, but through no link of /proc/PID. */
int task_open_path(const struct task *task, const char *path, int flags);

/* Empty on failure. */
void task_executable(const struct task *task, char ret_path[PATH_MAX]);

/* The number after `key` in one of the task's /proc files, or a negative errno. */
long task_read_number(const struct task *task, const char *file, const char *key, int base);

/* Logs a denial; the sandbox, the verdict and the process are filled in here. */
void task_report_denial(pid_t tid, struct audit_event event);

/* The same for the evaluator's refusal of a path. `operation` may be NULL. */
void task_report_ruling(pid_t tid, enum audit_kind kind, const char *operation, const char *path,
			const struct decision *decision);
