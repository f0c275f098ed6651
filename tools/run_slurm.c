// SPDX-License-Identifier: Apache-2.0
#include "tools/run_slurm.h"

#include "common/instance.h"
#include "common/slurm.h"
#include "loader/spawn_session.h"
#include "tools/command.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>

#define NUMBER_SIZE 24

/* Not LD_LIBRARY_PATH, for one: it may lead to a directory that the running workload can write. */
static char **choose_environment(void)
{
	size_t count = 0;
	char **chosen;

	while (environ[count])
		count++;
	chosen = calloc(count + 1, sizeof(*chosen));
	count = 0;
	for (char **entry = environ; chosen && *entry; entry++)
		if (after_prefix(*entry, "PATH=") || after_prefix(*entry, "SLURM_") ||
		    after_prefix(*entry, "OSBPF_"))
			chosen[count++] = *entry;
	return chosen;
}

/* It holds none of the caller's streams, and ends with this process. */
static int start_broker(int listener, json_int_t sandbox_id)
{
	char path[PATH_MAX], sandbox[NUMBER_SIZE], parent[NUMBER_SIZE];
	char *const arguments[] = { path, (char *)"broker", sandbox, parent, NULL };
	AUTO(free) char **environment = choose_environment();
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all;
	pid_t pid;
	int err = environment ? -instance_program(SLURM_PROGRAM, path) : ENOMEM;

	snprintf(sandbox, sizeof(sandbox), "%" JSON_INTEGER_FORMAT, sandbox_id);
	snprintf(parent, sizeof(parent), "%d", getpid());
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&actions);
	err = err ?: posix_spawn_file_actions_adddup2(&actions, listener, SLURM_BROKER_FD);
	err = err ?: posix_spawn_file_actions_addclosefrom_np(&actions, SLURM_BROKER_FD + 1);
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		err = err ?: posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
	err = err ?: posix_spawn(&pid, path, &actions, &attributes, arguments, environment);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return -err;
}

void run_slurm_hear(const struct message *message)
{
	int err;

	if (streq(json_get_string(message->body, "slurm") ?: "", "error_file")) {
		dup2(message->fds[0], STDERR_FILENO);
		return;
	}
	err = start_broker(message->fds[0], json_get_integer(message->body, "sandbox"));
	if (err)
		report("cannot start the Slurm broker: %s", strerror(-err));
}
