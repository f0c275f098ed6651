/* SPDX-License-Identifier: Apache-2.0 */
/* For verbs whose one argument is a sandbox's name. */
#pragma once

#include "tools/client.h"

/* The last resort of an argp parser: puts the argument into the request as "name". */
static inline error_t name_argument_parse(int key, const char *argument,
					  const struct argp_state *state, json_t *body)
{
	if (key == ARGP_KEY_ARG && state->arg_num == 0)
		client_set_argument(state, body, "name", argument);
	else if (key == ARGP_KEY_NO_ARGS)
		argp_error(state, "give the sandbox's name");
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}
