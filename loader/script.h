/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Names a script that a process is about to execute, where BPF-LSM cannot. The script joins the
 * process's identity only if its next successful exec runs a script with that interpreter.
 */
#pragma once

#include "common/util.h"

/*
 * `map_fd` is kernel_scripts_fd(). `pid` is the process's (not the thread's) id in its own PID
 * namespace, `path` the script's real path there, and `interpreter` the first word after "#!".
 * Needs no libbpf.
 */
int script_announce(int map_fd, uint64_t cgroup_id, pid_t pid, const char *path,
		    const char *interpreter);
