/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The probe does one small operation for each line of its input and reports the errno.
 * Any file in this folder may define operations.
 */
#pragma once

#include "common/util.h"

#include <sys/socket.h>

struct probe_operation {
	const char *name;
	int argument_count;
	long (*perform)(char **args);
	struct probe_operation *next;
};

void probe_register(struct probe_operation *operation);

/*
 * `PROBE(unlink, 1) { return unlink(args[0]); }`: like a system call, the body returns a value,
 * or -1 with errno set. The count is a minimum, and args ends with NULL.
 */
#define PROBE(operation_name, count)                                                               \
	static long perform_##operation_name(char **args);                                         \
	__attribute__((constructor)) static void register_##operation_name(void)                   \
	{                                                                                          \
		static struct probe_operation operation = { #operation_name, count,                \
							    perform_##operation_name, NULL };      \
		probe_register(&operation);                                                        \
	}                                                                                          \
	static long perform_##operation_name(UNUSED char **args)

/* The operation that words[0] names. Exits unless it exists and has its arguments. */
const struct probe_operation *probe_find(char **words);

/* Runs a program and returns its exit status. Its output goes to stderr, or nowhere if quiet. */
long probe_spawn(char **argv, bool quiet);

/* Decimal, 0x hexadecimal or 0 octal. */
int probe_number(const char *text);

/* Resolves a name or an address. Returns the length, or -1 with ENOENT. */
int probe_address(const char *host, const char *port, struct sockaddr_storage *ret_address);
