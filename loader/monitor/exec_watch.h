/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Sees each file that the workload executes, through fanotify marks on the view's own mounts. It
 * names scripts to the kernel's identity programs, and enforces `process.exec`.
 */
#pragma once

#include "loader/monitor/mounts.h"

int exec_watch_start(const struct mount_table *mounts);

/* Readable when exec_watch_answer() has work; -1 if nothing is watched. */
int exec_watch_fd(void);
void exec_watch_answer(void);
