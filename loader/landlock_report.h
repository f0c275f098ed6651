/* SPDX-License-Identifier: Apache-2.0 */
/* The programs that put Landlock's denials in the event ring, where the kernel traces them. */
#pragma once

#include "common/util.h"

/*
 * Loads and pins them beside the instance's maps, unless they are there. -EOPNOTSUPP if the kernel
 * has no tracepoints of the known shape.
 */
int landlock_report_start(const char *pin_dir);
