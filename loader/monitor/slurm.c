// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/slurm.h"

#include "common/program.h"
#include "common/slurm.h"
#include "loader/monitor/layers.h"
#include "loader/monitor/mounts.h"

#include <sys/socket.h>
#include <sys/un.h>

#define STEP_SIZE (PATH_MAX + 32)

static int cover_command(const char *directory, const char *name, int program)
{
	const struct layer *layer;
	char path[PATH_MAX];
	struct stat status;
	char *real = NULL;

	account_enter(&monitor.caller);
	if (*directory == '/' &&
	    snprintf(path, sizeof(path), "%s/%s", directory, name) < PATH_MAX &&
	    stat(path, &status) == 0 && S_ISREG(status.st_mode))
		real = realpath(path, NULL);
	account_leave();
	/* A link to a program of another name stays, as do the workload's own files. */
	layer = real ? layer_at(real) : NULL;
	if (!real || !streq(basename(real), name) || policy_grants(real, FILE_WRITE) ||
	    (layer && (layer->kind == LAYER_PRIVATE || streq(layer->inside, real)))) {
		free(real);
		return 0;
	}
	return layer_add(real, LAYER_SHARED, tree_clone(program, MOUNT_ATTR_RDONLY));
}

static int cover_commands(const char *search, int program)
{
	AUTO(free) char *copy = strdup(search);
	char *rest = copy;
	int err = copy ? 0 : monitor_fail(ENOMEM, "%m");

	for (const char *directory; !err && (directory = strsep(&rest, ":"));)
		for (size_t i = 0; !err && i < SLURM_COMMAND_COUNT; i++)
			err = cover_command(directory, slurm_command_names[i], program);
	return err;
}

int slurm_add_layers(void)
{
	const char *path = json_string_value(plan_get("slurm"));
	AUTO(close) int program = path ? monitor_open_as_caller(AT_FDCWD, path) : -1;
	int err;

	if (!path)
		return 0;
	if (program < 0)
		return monitor_fail(program, "cannot open %s: %m", path);
	err = cover_commands(PROGRAM_DEFAULT_SEARCH, program);
	for (char **entry = monitor.variables; !err && *entry; entry++)
		if (after_prefix(*entry, "PATH="))
			err = cover_commands(after_prefix(*entry, "PATH="), program);
	return err;
}

static int send_to_caller(int startup, const char *what, int fd)
{
	AUTO(json_decref)
	json_t *body = json_pack("{s:s,s:O}", "slurm", what, "sandbox", plan_get("sandbox"));

	return channel_send(startup, body, &fd, 1);
}

static int offer_listener(int startup)
{
	const struct sockaddr_un address = { AF_UNIX, SLURM_BROKER_SOCKET };
	AUTO(close) int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) ||
	    chmod(address.sun_path, S_IRUSR | S_IWUSR) || listen(fd, SOMAXCONN))
		return -errno;
	return send_to_caller(startup, "listener", fd);
}

static int save_script(void)
{
	AUTO(free) char *text = NULL;
	AUTO(close)
	int fd = open(monitor.program, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRWXU);
	size_t size;

	if (fd < 0 || fchmod(fd, S_IRWXU))
		return -errno;
	return memfd_read(STDIN_FILENO, LAUNCH_STRINGS_SIZE_MAX, &text, &size)
		       ?: fd_write_all(fd, text, size);
}

static const char *path_of_stream(const json_t *job, int index)
{
	return json_string_value(json_array_get(json_object_get(job, "paths"), (size_t)index));
}

static int redirect(const json_t *job, int index, char step[STEP_SIZE])
{
	const char *path = path_of_stream(job, index);
	bool append = json_is_true(json_array_get(json_object_get(job, "appends"), (size_t)index));
	AUTO(close) int fd = -1;
	char real[PATH_MAX];

	if (!path)
		return 0;
	snprintf(step, STEP_SIZE, "open %s", path);
	fd = open(path, slurm_stream_flags(index, append), DEFFILEMODE);
	if (fd < 0)
		return -errno;
	if (index != STDIN_FILENO && realpath(path, real) && layer_is_private_at(real)) {
		snprintf(step, STEP_SIZE, "keep %s, in a directory that ends with the task", path);
		return -EPERM;
	}
	return dup2(fd, index) < 0 ? -errno : 0;
}

/* The error file comes first, so that it can say what else went wrong. */
static int enter_job(const json_t *job, int startup, char step[STEP_SIZE])
{
	int err;

	snprintf(step, STEP_SIZE, "enter the job's directory on this node");
	err = chdir(monitor.directory) ? -errno : redirect(job, STDERR_FILENO, step);
	if (!err && path_of_stream(job, STDERR_FILENO))
		err = send_to_caller(startup, "error_file", STDERR_FILENO);
	err = err ?: redirect(job, STDOUT_FILENO, step);
	if (!err && json_get_flag(job, "script")) {
		snprintf(step, STEP_SIZE, "save the script as %s", monitor.program);
		err = save_script();
	}
	return err ?: redirect(job, STDIN_FILENO, step);
}

int slurm_prepare_workload(int startup, const char **ret_step)
{
	static char step[STEP_SIZE];
	const json_t *job = json_object_get(plan_get("launch"), "job");
	int err;

	*ret_step = step;
	if (!plan_get("slurm"))
		return 0;
	err = job ? enter_job(job, startup, step) : 0;
	if (err)
		return err;
	*ret_step = "listen for Slurm calls at " SLURM_BROKER_SOCKET;
	return offer_listener(startup);
}
