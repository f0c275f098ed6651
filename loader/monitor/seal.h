/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Enforces with mounts what Landlock cannot. Landlock leaves modes, times and attributes open, so
 * all is read-only but what is granted writable; and its grants only add up, so an entry that
 * narrows one is a read-only mount or an empty one.
 */
#pragma once

#include "loader/monitor/mounts.h"

/* Fills in the table of the finished view. */
int seal_view(struct mount_table *mounts);
