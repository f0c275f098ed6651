// SPDX-License-Identifier: Apache-2.0
#include "loader/spawn.h"

#include "common/channel.h"
#include "common/file.h"
#include "common/instance.h"

#include <linux/landlock.h>
#include <linux/sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Before it, no file can move between directories. */
#define LANDLOCK_ABI_MIN 2
#define PROC_NAME_SIZE 32
#define ROOT_ONLY_MAP "0 0 1"

static pid_t template_pid;
static int template_link = -1;

static void stop_template(void)
{
	if (template_link < 0)
		return;
	close_at_scope_end(&template_link);
	kill(template_pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(template_pid, NULL, 0));
}

static int start_template(struct failure *failure)
{
	static bool stops_at_exit;
	char path[PATH_MAX] = "osbpf-monitor";
	char *const arguments[] = { path, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all;
	int link[2];
	int err;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link))
		return fail(failure, errno, "cannot make a link to the monitor: %m");
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&actions);
	err = instance_program("osbpf-monitor", path);
	err = err ?: posix_spawn_file_actions_adddup2(&actions, link[1], SPAWN_LINK_FD);
	err = err ?: posix_spawn_file_actions_addclosefrom_np(&actions, SPAWN_LINK_FD + 1);
	err = err
		      ?: posix_spawn(&template_pid, path, &actions, &attributes, arguments,
				     arguments + 1);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	close(link[1]);
	if (err) {
		close(link[0]);
		return fail(failure, err, "cannot start %s: %m", path);
	}
	template_link = link[0];
	stops_at_exit = stops_at_exit || atexit(stop_template) == 0;
	return 0;
}

int spawn_monitor(int cgroup_fd, struct failure *failure)
{
	AUTO(json_decref) json_t *body = json_object();
	AUTO(close) int ours = -1;
	AUTO(close) int theirs = -1;
	int fds[TEMPLATE_FD_COUNT];
	int link[2];
	int err;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link))
		return fail(failure, errno, "cannot make a link to the monitor: %m");
	ours = link[0];
	fds[TEMPLATE_FD_LINK] = theirs = link[1];
	fds[TEMPLATE_FD_CGROUP] = cgroup_fd;
	if (channel_send(template_link, body, fds, TEMPLATE_FD_COUNT) == 0)
		return MOVE_FD(ours);

	stop_template();
	err = start_template(failure);
	if (!err && (err = channel_send(template_link, body, fds, TEMPLATE_FD_COUNT)))
		return fail(failure, err, "the monitor did not start: %m");
	return err ?: MOVE_FD(ours);
}

int spawn_await_monitor(int link, pid_t *ret_pid, struct failure *failure)
{
	AUTO(message_clear) struct message message = {};
	int err = channel_receive(link, &message);

	if (err || message.fd_count != 1)
		return fail(failure, err ?: (int)json_get_integer(message.body, "errno"),
			    "cannot start the monitor in the caller's cgroup: %m");
	*ret_pid = (pid_t)json_get_integer(message.body, "pid");
	return MOVE_FD(message.fds[0]);
}

int spawn_landlock_abi(struct failure *failure)
{
	long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

	if (abi < LANDLOCK_ABI_MIN)
		return fail(failure, EOPNOTSUPP,
			    "this kernel offers no Landlock to enforce file rules with; "
			    "`osbpf doctor` prints the fix");
	return (int)abi;
}

/* A namespace can only be made with a process in it. */
static int make_root_only_namespace(void)
{
	struct clone_args arguments = { .flags = CLONE_NEWUSER, .exit_signal = SIGCHLD };
	long pid = syscall(SYS_clone3, &arguments, sizeof(arguments));
	AUTO(close) int proc_fd = -1;
	char name[PROC_NAME_SIZE];
	int fd = -1;

	if (pid < 0)
		return -1;
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close_range(0, ~0U, 0);
		for (;;)
			pause();
	}
	snprintf(name, sizeof(name), "/proc/%ld", pid);
	proc_fd = open(name, O_PATH | O_CLOEXEC);
	if (proc_fd >= 0 && !file_write(proc_fd, "uid_map", ROOT_ONLY_MAP) &&
	    !file_write(proc_fd, "gid_map", ROOT_ONLY_MAP))
		fd = openat(proc_fd, "ns/user", O_RDONLY | O_CLOEXEC);
	kill((pid_t)pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid((pid_t)pid, NULL, 0));
	return fd;
}

int spawn_root_only_namespace(void)
{
	static int fd;

	return fd = fd ?: make_root_only_namespace();
}
