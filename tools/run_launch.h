/* SPDX-License-Identifier: Apache-2.0 */
/* What a workload takes from the process that runs it: see loader/spawn_session.h. */
#pragma once

#include "tools/client.h"

struct launch_command {
	char **arguments;
	/* The arguments of --env, NAME or NAME=value, ended by NULL. */
	char **variables;
};

/* Opens /dev/null on any closed stdio descriptor, so that no other file takes its number. */
void launch_fill_stdio(void);

/* Prints any error. */
int launch_send(int session, const struct launch_command *command);

bool launch_ignores_signal(int signal_number);
