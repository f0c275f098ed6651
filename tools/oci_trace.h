/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Stops a runtime's set-up process, and each process that it forks, on the way into execve() or
 * a change of root. If the tracer ends for any reason, the kernel kills those that it has not
 * released.
 */
#pragma once

#include "common/util.h"

/* A thread that is stopped before the kernel has read the arguments of its call. */
struct held_call {
	pid_t tid;
	bool is_exec; /* else pivot_root() or chroot() */
	uint64_t stack_pointer;
	uint64_t environment; /* the address of envp */
};

int oci_trace_start(pid_t setup);

/* -ECHILD once all are released or have ended; -EPROTO if a program was started some other way. */
int oci_trace_next_call(pid_t setup, struct held_call *ret_call);

/* Makes the call take the envp at that address instead. */
int oci_trace_set_environment(const struct held_call *exec, uint64_t address);

/* Lets it go on to its next such call. */
int oci_trace_resume(const struct held_call *call);

/* Lets it go for good. */
int oci_trace_release(const struct held_call *call);
