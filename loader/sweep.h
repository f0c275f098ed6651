/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Deletes the rows of generations that no sandbox has any more, on a thread of its own, since it
 * must first wait for the programs that may still be reading them. It works from the maps alone,
 * so it also clears up after a controller that was killed half way through a reload.
 */
#pragma once

#include "loader/pins.h"

struct lsm;
struct sweeper;

/* Borrows both until sweeper_stop(). `lsm` may be NULL. */
int sweeper_start(const struct pins *pins, struct lsm *lsm, struct sweeper **ret_sweeper);
void sweeper_stop(struct sweeper *sweeper);

/* Says that every generation so far has been published or given up, and asks for a sweep soon. */
void sweeper_settle(struct sweeper *sweeper);

/* Sweeps on the caller's thread, to make room. */
void sweeper_run(struct sweeper *sweeper);
