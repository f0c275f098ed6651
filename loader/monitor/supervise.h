/* SPDX-License-Identifier: Apache-2.0 */
/* The monitor's life as pid 1: reaping, passing signals on, and answering the kernel. */
#pragma once

#include "loader/monitor/workload.h"

/*
 * Returns the command's exit status, once no process is left. Whatever outlives the command is
 * killed, and so is everything when the caller goes away.
 */
int supervise(struct workload *workload);
