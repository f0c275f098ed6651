/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Under Landlock, an entry that narrows a wider grant is a mount. A process outside that removes
 * or renames the directory takes the mount away with it, and the run must then not go on.
 */
#pragma once

#include <poll.h>

#define NARROWING_POLL_COUNT 2

/* Notes the mounts of the finished view. */
int narrowing_watch_start(void);

void narrowing_watch_prepare(struct pollfd ret_polls[NARROWING_POLL_COUNT]);

/* Fails if an entry has lost its mount. */
int narrowing_watch_check(const struct pollfd polls[NARROWING_POLL_COUNT]);
