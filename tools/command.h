/* SPDX-License-Identifier: Apache-2.0 */
/* The verbs of `osbpf`, and what they share for parsing arguments and reporting. */
#pragma once

#include "common/json.h"
#include "common/registry.h"

#include <argp.h>

/* Usage and policy errors; any other failure is EXIT_FAILURE. */
#define EXIT_USAGE 2

struct command {
	const char *name;
	const char *summary;
	/* argv[0] is "osbpf VERB", ready for argp_parse(). Returns the exit status. */
	int (*main)(int argc, char **argv);
};

#define COMMAND(verb, summary_text, function)                                                      \
	static const struct command function##_command = { verb, summary_text, function };         \
	REGISTER(commands, function##_command)

/* Prints "osbpf: " and the message, escaped, as a line on stderr. */
void report(const char *format, ...) PRINTF_LIKE(1);

/* Prints the value as a line of JSON on stdout. */
void print_json(const json_t *value);
