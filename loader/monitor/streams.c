// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/streams.h"

#include "loader/monitor/monitor.h"
#include "loader/monitor/mounts.h"

#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <termios.h>

static int terminal = -1;
static int callers_input = -1;

/*
 * A descriptor stays on the caller's mount, where only Landlock stands between a reader and
 * chmod(), or a second open for writing. So the workload reads a file through a read-only mount.
 */
static void move_to_read_only_mount(int *fd)
{
	AUTO(close) int tree = tree_clone(*fd, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOEXEC);
	int reopened = tree;

	if (tree >= 0) {
		account_enter(&monitor.caller);
		reopened = monitor_reopen(tree, O_RDONLY);
		account_leave();
	}
	/* What the caller cannot open by name, such as a memfd, stays as it was given. */
	if (reopened < 0)
		return;
	lseek(reopened, lseek(*fd, 0, SEEK_CUR), SEEK_SET);
	callers_input = MOVE_LEAVING(*fd, reopened);
}

/*
 * A socket keeps the cgroup of its maker, where no network rule holds, so it must be one that has
 * a peer and can get no other. Only BPF-LSM can keep a TCP socket from connecting again.
 */
static bool has_fixed_peer(int fd)
{
	struct sockaddr_storage peer = {};
	int type = 0;

	if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }) ||
	    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }))
		return false;
	if (peer.ss_family == AF_UNIX)
		return type != SOCK_DGRAM || !monitor.landlock_abi;
	return type == SOCK_STREAM && !monitor.landlock_abi;
}

static int prepare_stream(int index)
{
	int *fd = &monitor.plan.fds[index];
	int flags = fcntl(*fd, F_GETFL);
	struct statfs filesystem;
	struct stat status;

	if (fstat(*fd, &status))
		return monitor_fail(errno, "cannot use descriptor %d: %m", index);
	if (S_ISDIR(status.st_mode) || (flags & O_PATH))
		return monitor_fail(EISDIR,
				    "descriptor %d is a directory or a path, "
				    "which would lead out of the sandbox",
				    index);
	if (S_ISSOCK(status.st_mode) && !has_fixed_peer(*fd))
		return monitor_fail(EPERM,
				    "descriptor %d is a socket that could reach any address; "
				    "put a pipe between, such as `cat |` or `| cat`",
				    index);
	/* /dev/stdout opens the pipe again, which only its owner may do. */
	if (json_is_true(plan_get("from_root")) && S_ISFIFO(status.st_mode) &&
	    fstatfs(*fd, &filesystem) == 0 && filesystem.f_type == PIPEFS_MAGIC &&
	    fchown(*fd, monitor.workload.uid, (gid_t)-1))
		return monitor_fail(errno, "cannot hand over descriptor %d: %m", index);
	if (monitor.landlock_abi && index == STDIN_FILENO && S_ISREG(status.st_mode) &&
	    (flags & O_ACCMODE) == O_RDONLY)
		move_to_read_only_mount(fd);
	return 0;
}

int streams_prepare(void)
{
	int err = 0;

	for (int index = 0; !err && index < STDIO_COUNT; index++)
		err = prepare_stream(index);
	return err;
}

/* Where the caller's terminal stays in its own modes, it does the echoing and the translating. */
static void copy_modes(int from)
{
	mode_t output = file_type(monitor.plan.fds[STDOUT_FILENO]);
	struct winsize size;
	struct termios modes;

	if (ioctl(from, TIOCGWINSZ, &size) == 0)
		ioctl(terminal, TIOCSWINSZ, &size);
	if (tcgetattr(from, &modes))
		return;
	if (from != monitor.plan.fds[STDIN_FILENO] || output == S_IFIFO || output == S_IFSOCK) {
		modes.c_lflag &= ~(tcflag_t)ECHO;
		modes.c_oflag &= ~(tcflag_t)OPOST;
	}
	tcsetattr(terminal, TCSANOW, &modes);
}

static int open_terminal(int callers)
{
	AUTO(close) int master = -1;

	/* The new terminal belongs to whoever opens the multiplexer. */
	account_enter(&monitor.workload);
	master = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
	account_leave();
	if (master >= 0 && unlockpt(master) == 0)
		terminal = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (terminal < 0 || ioctl(terminal, TIOCSCTTY, 0))
		return monitor_fail(errno, "cannot make the workload's terminal: %m");
	copy_modes(callers);
	monitor_tell_caller(json_pack("{s:b}", "terminal", true), master);
	return 0;
}

int streams_open_terminal(void)
{
	for (int index = 0; index < STDIO_COUNT; index++) {
		int fd = monitor.plan.fds[index];
		int err;

		if (!isatty(fd))
			continue;
		err = terminal < 0 ? open_terminal(fd) : 0;
		if (err)
			return err;
		if (dup3(terminal, fd, O_CLOEXEC) < 0)
			return monitor_fail(errno, "cannot replace the caller's terminal: %m");
	}
	return 0;
}

int streams_terminal(void)
{
	return terminal;
}

void streams_release(void)
{
	for (int index = 0; index < STDIO_COUNT; index++)
		if (index != STDIN_FILENO || callers_input < 0)
			close_at_scope_end(&monitor.plan.fds[index]);
}

void streams_finish(void)
{
	if (callers_input >= 0)
		lseek(callers_input, lseek(monitor.plan.fds[STDIN_FILENO], 0, SEEK_CUR), SEEK_SET);
}
