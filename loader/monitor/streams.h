/* SPDX-License-Identifier: Apache-2.0 */
/* The workload's stdio. Both calls change the first descriptors of the plan. */
#pragma once

/* Makes files and pipes safe and usable inside. Call in the caller's mount namespace. */
int streams_prepare(void);

/*
 * Replaces the caller's terminal, if any, with one of the view's own, which becomes the monitor's
 * controlling terminal, and gives the caller its master side.
 */
int streams_open_terminal(void);

/* The workload's terminal, or -1. */
int streams_terminal(void);

/* Lets go of stdio once the workload has it, so that its peers see it closed. */
void streams_release(void);

/* Leaves a file on stdin at the offset that the workload reached. */
void streams_finish(void);
