/* SPDX-License-Identifier: Apache-2.0 */
/* What a workload takes from the process that runs it: see loader/spawn_session.h. */
#pragma once

#include "tools/client.h"

struct launch_command {
	char **arguments;
	/* The arguments of --env, NAME or NAME=value, ended by NULL. */
	char **variables;
	/* If set, they replace the current directory and the search; "" has the monitor search. */
	const char *directory;
	const char *program;
};

/* Takes the first descriptors of an empty request. Call before opening any file. */
int launch_reserve(struct message *request);

int launch_describe(struct message *request, const struct launch_command *command);

/* Whether a workload is passed this NAME=value without being asked. */
bool launch_inherits(const char *entry);

bool launch_ignores_signal(int signal_number);
