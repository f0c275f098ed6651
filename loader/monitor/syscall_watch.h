/* SPDX-License-Identifier: Apache-2.0 */
/* Answers the calls that the filter of loader/spawn_syscalls.h hands to the monitor. */
#pragma once

#include <linux/seccomp.h>

struct call {
	int listener;
	struct seccomp_notif notification;
};

void syscall_watch_answer(int listener);

/* Ends the call with its result, or a negative errno. */
void call_finish(const struct call *call, int result);

/*
 * Lets the kernel run the call. Its memory and descriptors may have changed since the monitor
 * looked, so no decision may rest on them.
 */
void call_continue(const struct call *call);

/* Whether the thread still waits, and so whether what was read by its id was its own. */
int call_check(const struct call *call);
