// SPDX-License-Identifier: Apache-2.0
#include "tools/slurm/real.h"

#include "common/file.h"
#include "common/program.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define CONFIGURATION_VARIABLE "SLURM_CONF"
/* The kernel's own. */
#define LINKS_MAX 40

/* A workload has this user's rights at most, and never root's. */
static bool is_beyond_reach(const char *path, const struct stat *status)
{
	return status->st_uid != getuid() && access(path, W_OK) != 0;
}

/*
 * As realpath(), but each directory on the way counts, also on the way to a link's target, since
 * a workload could put a link in one that it can write.
 */
static bool resolve_beyond_reach(const char *path, char ret_real[PATH_MAX])
{
	AUTO(arena_clear) struct arena arena = { 0 };
	char *rest = arena_format(&arena, "%s", path);
	const char *directory = "/";
	unsigned int links = 0;

	if (*path != '/')
		return false;
	/* The first name is empty, which checks the root. */
	for (const char *name; (name = strsep(&rest, "/"));) {
		const char *step = arena_format(&arena, "%s/%s", directory, name);
		char target[PATH_MAX] = "";
		struct stat status;

		if (lstat(step, &status))
			return false;
		if (!S_ISLNK(status.st_mode)) {
			if (!is_beyond_reach(step, &status))
				return false;
			directory = step;
			continue;
		}
		if (++links > LINKS_MAX || readlink(step, target, sizeof(target) - 1) < 0)
			return false;
		directory = *target == '/' ? "/" : directory;
		rest = arena_format(&arena, "%s%s%s", target, rest ? "/" : "", rest ?: "");
	}
	return realpath(directory, ret_real);
}

/* The caller's PATH may begin with a virtual environment in the workload's directory. */
static const char *find_directory(const char *name, struct arena *arena)
{
	char *rest = arena_format(arena, "%s:" PROGRAM_DEFAULT_SEARCH, getenv("PATH") ?: "");
	char directory[PATH_MAX], program[PATH_MAX];

	for (const char *entry; (entry = strsep(&rest, ":"));)
		if (resolve_beyond_reach(entry, directory) &&
		    resolve_beyond_reach(arena_format(arena, "%s/%s", directory, name), program) &&
		    access(program, X_OK) == 0)
			return arena_text(arena, directory, strlen(directory));
	return NULL;
}

/* The file says which plugins to load. */
static int add_configuration(slurm_words *variables, struct arena *arena, struct failure *failure)
{
	const char *path = getenv(CONFIGURATION_VARIABLE);
	char real[PATH_MAX];

	if (!path)
		return 0;
	if (!resolve_beyond_reach(path, real))
		return fail(failure, EACCES,
			    "%s names a file that is absent, or that you can change",
			    CONFIGURATION_VARIABLE);
	vector_push(variables, arena_format(arena, CONFIGURATION_VARIABLE "=%s", real));
	return 0;
}

static _Noreturn void become(const char *const *arguments, const char *const *variables,
			     const int stdio[STDIO_COUNT], pid_t parent)
{
	int copies[STDIO_COUNT];
	sigset_t none;

	for (int fd = 0; fd < STDIO_COUNT; fd++)
		copies[fd] = fcntl(stdio[fd], F_DUPFD, STDIO_COUNT);
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		if (dup2(copies[fd], fd) < 0)
			_exit(RUN_EXIT_FAILED);
	sigemptyset(&none);
	if (close_range(STDIO_COUNT, ~0U, 0) || chdir("/") ||
	    sigprocmask(SIG_SETMASK, &none, NULL) || prctl(PR_SET_PDEATHSIG, SIGTERM) ||
	    getppid() != parent)
		_exit(RUN_EXIT_FAILED);
	execve(arguments[0], (char *const *)arguments, (char *const *)variables);
	dprintf(STDERR_FILENO, "osbpf: cannot start %s: %m\n", arguments[0]);
	_exit(RUN_EXIT_FAILED);
}

int real_start(struct real_command *command, struct failure *failure)
{
	AUTO(arena_clear) struct arena arena = { 0 };
	AUTO(free) slurm_words arguments = { 0 };
	AUTO(free) slurm_words variables = { 0 };
	AUTO(close) int writing_end = -1;
	const char *directory = find_directory(command->name, &arena);
	pid_t parent = getpid();
	int ends[2];
	int err;

	/* Its jobs would be root's, whoever the workload is. */
	if (getuid() == 0)
		return fail(failure, EPERM,
			    "osbpf uses Slurm for users, not for root; leave out sudo");
	if (!directory)
		return fail(
			failure, ENOENT,
			"Slurm's %s is in no directory of PATH that is safe from your own changes",
			command->name);
	err = add_configuration(&variables, &arena, failure);
	if (err)
		return err;
	vector_push(&variables, arena_format(&arena, "PATH=%s:/usr/bin:/bin", directory));
	vector_push(&arguments, arena_format(&arena, "%s/%s", directory, command->name));
	VECTOR_FOREACH(word, &command->arguments)
		vector_push(&arguments, *word);
	VECTOR_FOREACH(word, &command->variables)
		vector_push(&variables, *word);

	if (command->stdio[STDOUT_FILENO] == REAL_CAPTURE) {
		if (pipe2(ends, O_CLOEXEC) || !(command->output = fdopen(ends[0], "r")))
			return fail(failure, errno, "cannot start %s: %m", command->name);
		command->stdio[STDOUT_FILENO] = writing_end = ends[1];
	}
	command->pid = fork();
	if (command->pid == 0)
		become(slurm_words_keep(&arguments, &arena), slurm_words_keep(&variables, &arena),
		       command->stdio, parent);
	return command->pid < 0 ? fail(failure, errno, "cannot start %s: %m", command->name) : 0;
}

int real_wait(struct real_command *command)
{
	int status;

	if (TEMP_FAILURE_RETRY(waitpid(command->pid, &status, 0)) < 0)
		return EXIT_FAILURE;
	return WIFEXITED(status) ? WEXITSTATUS(status) : RUN_EXIT_SIGNAL_BASE + WTERMSIG(status);
}

void real_clear(struct real_command *command)
{
	free(MOVE(command->arguments.items));
	free(MOVE(command->variables.items));
	if (command->output)
		fclose(MOVE(command->output));
}
