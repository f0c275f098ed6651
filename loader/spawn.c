// SPDX-License-Identifier: Apache-2.0
#include "loader/spawn.h"

#include "common/file.h"
#include "common/instance.h"

#include <linux/landlock.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Before it, no file can move between directories. */
#define LANDLOCK_ABI_MIN 2
#define PROC_NAME_SIZE 32
#define ROOT_ONLY_MAP "0 0 1"

static _Noreturn void become_monitor(char *path, int link)
{
	char *const arguments[] = { path, NULL };

	if (dup2(link, SPAWN_LINK_FD) == SPAWN_LINK_FD && fcntl(SPAWN_LINK_FD, F_SETFD, 0) == 0)
		execve(path, arguments, arguments + 1);
	_exit(EXIT_FAILURE);
}

int spawn_monitor(int cgroup_fd, struct spawned_monitor *ret_monitor, struct failure *failure)
{
	static char path[PATH_MAX];
	int pidfd = -1;
	/* Being born in a cgroup is free; moving there waits for an RCU grace period. */
	struct clone_args arguments = {
		.flags = CLONE_NEWPID | CLONE_PIDFD | CLONE_INTO_CGROUP,
		.pidfd = (uintptr_t)&pidfd,
		.exit_signal = SIGCHLD,
		.cgroup = (uint64_t)cgroup_fd,
	};
	AUTO(close) int ours = -1;
	AUTO(close) int theirs = -1;
	int link[2];
	long pid;
	int err = *path ? 0 : instance_program("osbpf-monitor", path);

	if (err || access(path, X_OK))
		return fail(failure, err ?: errno, "cannot run osbpf-monitor (%s): %m", path);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link))
		return fail(failure, errno, "cannot make a link to the monitor: %m");
	ours = link[0];
	theirs = link[1];
	pid = syscall(SYS_clone3, &arguments, sizeof(arguments));
	if (pid < 0)
		return fail(failure, errno, "cannot start the monitor in the caller's cgroup: %m");
	if (pid == 0)
		become_monitor(path, theirs);
	*ret_monitor = (struct spawned_monitor){ (pid_t)pid, pidfd, MOVE_FD(ours) };
	return 0;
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
	if (!file_write(proc_fd, "uid_map", ROOT_ONLY_MAP) &&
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
