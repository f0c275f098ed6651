/* SPDX-License-Identifier: Apache-2.0 */
/* The LSM programs, pinned in the directory "lsm" below an instance's pins. For loader/lsm.c. */
#pragma once

#include "common/failure.h"

/* Loads, attaches and pins all of them or none, unless they are there. Errors as lsm_open(). */
int lsm_programs_ensure(const char *pins, struct failure *failure);

/* Detaches and unpins them. */
void lsm_programs_remove(const char *pins);

/* Attach and detach the hooks on descriptors: see lsm_watch_descriptors(). */
int lsm_programs_watch(const char *pins, struct failure *failure);
void lsm_programs_rest(const char *pins);
