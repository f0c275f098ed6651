/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Loop bodies are global functions, which the verifier checks once, for any input. Linux 6.1
 * checks a bpf_loop() callback for its first round only, and would remove as dead the branches
 * that later rounds take.
 */
#pragma once

#include "bpf/kernel_types.h"

#define LOOP_CONTINUE 0
#define LOOP_BREAK 1

/* A callback must visibly return 0 or 1, and the verifier knows nothing of a global's result. */
static __always_inline long loop_result(int result)
{
	barrier_var(result);
	return result & LOOP_BREAK;
}
