// SPDX-License-Identifier: Apache-2.0
/* osbpf-slurm: see modes.h. */
#include "tools/command.h"
#include "tools/slurm/modes.h"

int main(int argc, char **argv)
{
	if (argc < 1)
		return EXIT_USAGE;
	for (enum slurm_command command = 0; command < SLURM_COMMAND_COUNT; command++)
		if (streq(basename(argv[0]), slurm_command_names[command]))
			return shim_main(command, argv + 1);
	if (argc == 4 && streq(argv[1], "broker"))
		return broker_main((uint32_t)strtoul(argv[2], NULL, 10),
				   (pid_t)strtol(argv[3], NULL, 10));
	if (argc >= 2 && streq(argv[1], "submit"))
		return person_main(argv + 2);
	if (argc == 2 && streq(argv[1], "task"))
		return task_main();
	report(SLURM_PROGRAM " is started by `osbpf run` and by Slurm; see osbpf's slurm.md");
	return EXIT_USAGE;
}
