// SPDX-License-Identifier: Apache-2.0
/* Finds the verb and runs it. */
#include "tools/command.h"

DECLARE_REGISTRY(struct command, commands);

const char *argp_program_version = "osbpf " OSBPF_VERSION;

/* The linker leaves them in no useful order. */
static const struct command *command_after(const char *name)
{
	const struct command *next = NULL;

	REGISTERED_FOREACH(commands, entry)
		if (strcmp((*entry)->name, name) > 0 &&
		    (!next || strcmp((*entry)->name, next->name) < 0))
			next = *entry;
	return next;
}

static void print_usage(FILE *stream)
{
	fputs("Usage: osbpf COMMAND [ARGUMENTS]\n"
	      "Confines AI agents by policy: files, programs, hosts and HTTP requests.\n\n",
	      stream);
	for (const struct command *command = command_after(""); command;
	     command = command_after(command->name))
		fprintf(stream, "  %-11s %s\n", command->name, command->summary);
	fputs("\n`osbpf COMMAND --help` describes one command.\n", stream);
}

static int run_command(const struct command *command, int argc, char **argv)
{
	char title[64];
	int status;

	snprintf(title, sizeof(title), "osbpf %s", command->name);
	argv[0] = title;
	status = command->main(argc, argv);
	if (fflush(stdout) || ferror(stdout)) {
		report("cannot write the output: %m");
		return status ?: EXIT_FAILURE;
	}
	return status;
}

int main(int argc, char **argv)
{
	argp_err_exit_status = EXIT_USAGE;
	if (argc < 2) {
		print_usage(stderr);
		return EXIT_USAGE;
	}
	if (streq(argv[1], "--help") || streq(argv[1], "-h") || streq(argv[1], "help")) {
		print_usage(stdout);
		return 0;
	}
	if (streq(argv[1], "--version") || streq(argv[1], "-V")) {
		puts(argp_program_version);
		return 0;
	}

	REGISTERED_FOREACH(commands, entry)
		if (streq((*entry)->name, argv[1]))
			return run_command(*entry, argc - 1, argv + 1);
	report("unknown command '%s'; `osbpf --help` lists them", argv[1]);
	return EXIT_USAGE;
}
