/* SPDX-License-Identifier: Apache-2.0 */
/* Builds the workload's view of the file system, which the monitor shares. */
#pragma once

/* Moves the monitor into the caller's namespaces and root. */
int view_join_caller(void);

/* Leaves the caller's mount and IPC namespaces for new ones, and mounts the layers. */
int view_build(void);

/* Changes to the directory where the workload starts, and returns its path. */
const char *view_enter_directory(void);
