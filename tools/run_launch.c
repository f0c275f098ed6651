// SPDX-License-Identifier: Apache-2.0
#include "tools/run_launch.h"

#include "common/file.h"
#include "common/program.h"
#include "loader/spawn_session.h"

#include <signal.h>

/* The variables that a workload inherits. One that ends in '_' stands for all that begin so. */
// clang-format off
static const char *const inherited[] = {
	/* Terminal and locale */
	"TERM", "COLORTERM", "NO_COLOR", "COLUMNS", "LINES", "LANG", "LANGUAGE", "LC_", "TZ", "PATH",
	/* conda and venv */
	"CONDA_PREFIX", "CONDA_DEFAULT_ENV", "CONDA_EXE", "CONDA_PYTHON_EXE", "CONDA_SHLVL",
	"MAMBA_EXE", "MAMBA_ROOT_PREFIX", "VIRTUAL_ENV",
	/* Environment modules */
	"MODULEPATH", "MODULESHOME", "LOADEDMODULES", "LMOD_CMD", "LMOD_DIR", "LD_LIBRARY_PATH",
	"LIBRARY_PATH", "CPATH", "PKG_CONFIG_PATH", "MANPATH",
	/* CUDA */
	"CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ROCR_VISIBLE_DEVICES",
	/* Slurm, by name, because SLURM_JWT is a credential */
	"SLURM_JOB_", "SLURM_ARRAY_", "SLURM_STEP_", "SLURM_CPUS_", "SLURM_MEM_", "SLURM_GPUS_",
	"SLURM_NTASKS", "SLURM_NNODES", "SLURM_NODELIST", "SLURM_NODEID", "SLURM_PROCID",
	"SLURM_LOCALID", "SLURM_SUBMIT_DIR", "OMP_NUM_THREADS",
};
// clang-format on

bool launch_inherits(const char *entry)
{
	for (size_t i = 0; i < ARRAY_SIZE(inherited); i++) {
		const char *rest = after_prefix(entry, inherited[i]);

		if (rest && (*rest == '=' || (rest[-1] == '_' && strchr(rest, '='))))
			return true;
	}
	return false;
}

static void put_string(FILE *stream, const char *text)
{
	fwrite(text, 1, strlen(text) + 1, stream);
}

static void put_environment(FILE *stream, char *const *variables)
{
	for (char **entry = environ; *entry; entry++)
		if (launch_inherits(*entry))
			put_string(stream, *entry);
	for (; *variables; variables++) {
		const char *value = getenv(*variables);

		if (strchr(*variables, '=')) {
			put_string(stream, *variables);
		} else if (value) {
			fprintf(stream, "%s=", *variables);
			put_string(stream, value);
		}
	}
}

/* Returns the memfd of LAUNCH_FD_STRINGS. */
static int pack_strings(const struct launch_command *command, size_t *ret_argc)
{
	char buffer[PATH_MAX];
	const char *directory = getcwd(buffer, sizeof(buffer)) ?: "/";
	AUTO(free) char *bytes = NULL;
	char program[PATH_MAX] = "";
	char real_program[PATH_MAX];
	size_t argc = 0;
	size_t size;
	FILE *stream = open_memstream(&bytes, &size);

	if (!stream)
		return -errno;
	if (!command->program)
		program_find(command->arguments[0], getenv("PATH") ?: PROGRAM_DEFAULT_SEARCH,
			     directory, program);
	put_string(stream, command->directory ?: directory);
	put_string(stream, command->program ?: program);
	put_string(stream, command->program ?: realpath(program, real_program) ?: program);
	while (command->arguments[argc])
		put_string(stream, command->arguments[argc++]);
	put_environment(stream, command->variables);
	if (fclose(stream))
		return -ENOMEM;
	*ret_argc = argc;
	return memfd_from_bytes("osbpf-launch", bytes, size);
}

bool launch_ignores_signal(int signal_number)
{
	struct sigaction action;

	return sigaction(signal_number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

/* Those that nohup and a shell's `&` ignore. */
static json_int_t ignored_signals(void)
{
	static const int candidates[] = { SIGHUP, SIGINT, SIGQUIT };
	json_int_t mask = 0;

	for (size_t i = 0; i < ARRAY_SIZE(candidates); i++)
		if (launch_ignores_signal(candidates[i]))
			mask |= 1LL << (candidates[i] - 1);
	return mask;
}

int launch_reserve(struct message *request)
{
	/* A closed descriptor becomes /dev/null, so that no other file takes its number. */
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			return -errno;
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		if ((request->fds[fd] = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
			return -errno;
	request->fds[LAUNCH_FD_STRINGS] = -1;
	request->fd_count = LAUNCH_FD_COUNT;
	return 0;
}

int launch_describe(struct message *request, const struct launch_command *command)
{
	size_t argc = 0;
	int strings_fd = pack_strings(command, &argc);
	mode_t mask = umask(0);

	umask(mask);
	if (strings_fd < 0)
		return strings_fd;
	request->fds[LAUNCH_FD_STRINGS] = strings_fd;
	return json_object_set_new(request->body, "launch",
				   json_pack("{s:I,s:i,s:I}", "argc", (json_int_t)argc, "umask",
					     (int)mask, "ignored", ignored_signals()))
		       ? -ENOMEM
		       : 0;
}
