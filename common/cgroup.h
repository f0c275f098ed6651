/* SPDX-License-Identifier: Apache-2.0 */
/* The cgroup v2 tree. Paths are absolute, on this process's cgroup2 mount. */
#pragma once

#include "common/util.h"

#include <limits.h>
#include <sys/types.h>

/* Where cgroup2 is mounted, or NULL. */
const char *cgroup_mount(void);

/* The cgroup of the process whose /proc/PID is `proc_fd`. */
int cgroup_of_process(int proc_fd, char ret_path[PATH_MAX]);

/* The id that BPF programs see; -ENOTDIR for anything but a cgroup v2 directory. */
int cgroup_id(const char *path, uint64_t *ret_id);

/* 1 if a process is in the cgroup or below it, else 0. */
int cgroup_populated(const char *path);

/* Visits each process in the cgroup and below it, until `visit` returns other than 0. */
int cgroup_for_each_process(const char *path, int (*visit)(pid_t pid, void *context),
			    void *context);

/* Kills all in the cgroup and below it, and waits until they are gone (-ETIMEDOUT). */
int cgroup_kill(const char *path);

/* Freezes or thaws, and waits until that holds (-ETIMEDOUT). */
int cgroup_freeze(const char *path, bool frozen);

/* Removes an empty cgroup with those below it. */
int cgroup_remove(const char *path);
