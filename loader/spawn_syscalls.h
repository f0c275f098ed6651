/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The seccomp filter of the Landlock back end. What it refuses goes to the monitor, which logs the
 * call and fails it. The controller builds each variant once.
 */
#pragma once

#include "common/util.h"

enum spawn_filter_flag {
	/* The monitor makes, binds and connects unix sockets, which Landlock cannot judge. */
	SPAWN_FILTER_UNIX_SOCKETS = 1 << 0,
	/* There are exec rules: the monitor sees executable mappings, and memfds are refused. */
	SPAWN_FILTER_EXEC_RULES = 1 << 1,
	SPAWN_FILTER_VARIANTS = 1 << 2,
};

/* A borrowed memfd holding the filter's instructions. */
int spawn_filter_fd(unsigned int flags);

/* The name of a call that the filter refuses, whatever its arguments or for some. */
const char *spawn_syscall_name(int number);

struct refused_syscall {
	const char *name;
	int number;
	bool always;
};

/* Ended by an entry with no name. */
extern const struct refused_syscall spawn_refused_syscalls[];
