/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What `osbpf run` and the monitor say to each other. After the controller's reply, the monitor
 * takes over the control connection, so a command outlives the controller.
 *
 * The request begins with the descriptors below, and the controller passes on its "launch":
 *   "argc"      how many of the strings are arguments
 *   "umask"
 *   "ignored"   the signals that the caller ignores, signal N as bit N - 1
 * After the reply, the command sends any number of {"signal": N, "group": bool}.
 *
 * The monitor sends "notices" as the controller does, and
 *   "terminal"  the descriptor of the master side of the workload's terminal
 *   "stopped"   the signal that stopped the workload
 *   "exit"      the exit status; the last message
 */
#pragma once

enum launch_fd {
	/* 0 to 2 are stdio. */
	/*
	 * A memfd of strings, each ended by NUL: the caller's directory, the program's absolute
	 * path (empty if the caller has no such program), the same without symlinks, the
	 * arguments, then NAME=value.
	 */
	LAUNCH_FD_STRINGS = 3,
	LAUNCH_FD_COUNT,
};

#define STDIO_COUNT 3
/* Above what the kernel lets one exec carry. */
#define LAUNCH_STRINGS_SIZE_MAX (16U << 20)

#define RUN_EXIT_FAILED 125
#define RUN_EXIT_NOT_EXECUTABLE 126
#define RUN_EXIT_NOT_FOUND 127
#define RUN_EXIT_SIGNAL_BASE 128
