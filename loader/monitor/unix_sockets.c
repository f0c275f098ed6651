// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/unix_sockets.h"

#include "common/file.h"
#include "common/instance.h"
#include "loader/monitor/task.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <utlist.h>

/* SIOCUNIXFILE, whose header clashes with libc's. */
#define IOCTL_OPEN_SOCKET_FILE SIOCPROTOPRIVATE
/* A stand-in's SO_MARK is this plus the type that was asked for. */
#define STAND_IN_MARK 0x6f736200
#define SOCKET_TYPE_MASK 0xf
#define PATH_OFFSET offsetof(struct sockaddr_un, sun_path)
#define FDINFO_NAME_SIZE 32
#define LISTENERS_MAX 512
#define RETRY_MS 10

struct operation {
	const struct call *call;
	struct task task;
	int stand_in;
	int type;
	int socket;
	socklen_t size;
	union {
		struct sockaddr generic;
		struct sockaddr_un local;
		char terminated[sizeof(struct sockaddr_un) + 1];
	} address;
};

/* An address that the workload bound. Holding the file keeps its inode number from being reused. */
struct listener {
	int file; /* -1 for an abstract name */
	struct stat status;
	struct sockaddr_un name;
	socklen_t size;
};

struct waiter {
	struct call call;
	struct waiter *prev, *next;
};

/* A ring: past the limit, the oldest is forgotten, and then refused like a stranger's. */
static struct listener listeners[LISTENERS_MAX];
static size_t listeners_made;
static struct waiter *waiters;

static int give(const struct call *call, struct seccomp_notif_addfd how)
{
	how.id = call->notification.id;
	return ioctl(call->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &how) < 0 ? -errno : 0;
}

void unix_sockets_create(const struct call *call)
{
	int flags = (int)call->notification.data.args[1];
	int type = flags & SOCKET_TYPE_MASK;
	int mark = STAND_IN_MARK | type;
	int pair[2];
	int err;

	account_enter(&monitor.workload);
	err = socketpair(AF_UNIX,
			 (type == SOCK_STREAM ? SOCK_STREAM : SOCK_SEQPACKET) |
				 (flags & SOCK_NONBLOCK),
			 0, pair)
		      ? -errno
		      : 0;
	account_leave();
	if (!err) {
		close(pair[1]);
		err = setsockopt(pair[0], SOL_SOCKET, SO_MARK, &mark, sizeof(mark))
			      ? -errno
			      : give(call,
				     (struct seccomp_notif_addfd){
					     .flags = SECCOMP_ADDFD_FLAG_SEND,
					     .srcfd = (uint32_t)pair[0],
					     .newfd_flags = flags & SOCK_CLOEXEC ? O_CLOEXEC : 0 });
		close(pair[0]);
	}
	if (err)
		call_finish(call, err);
}

static void operation_clear_at_scope_end(struct operation *operation)
{
	task_close(&operation->task);
	close_at_scope_end(&operation->stand_in);
	close_at_scope_end(&operation->socket);
}

/* Returns whether the call's descriptor is a stand-in. */
static bool find_stand_in(struct operation *operation)
{
	const struct seccomp_notif *notification = &operation->call->notification;
	socklen_t size = sizeof(int);
	int mark = 0;

	if (task_open((pid_t)notification->pid, &operation->task))
		return false;
	operation->stand_in =
		pidfd_getfd(operation->task.pidfd, (int)notification->data.args[0], 0);
	getsockopt(operation->stand_in, SOL_SOCKET, SO_MARK, &mark, &size);
	operation->type = mark & SOCKET_TYPE_MASK;
	return (mark & ~SOCKET_TYPE_MASK) == STAND_IN_MARK;
}

static int copy_address(struct operation *operation)
{
	const struct seccomp_data *data = &operation->call->notification.data;
	size_t size = (socklen_t)data->args[2];
	const struct iovec local = { &operation->address, size };
	const struct iovec remote = { (void *)(uintptr_t)data->args[1], size };

	if (size < PATH_OFFSET || size > sizeof(struct sockaddr_un))
		return -EINVAL;
	if (process_vm_readv(operation->task.tid, &local, 1, &remote, 1, 0) != (ssize_t)size)
		return -EFAULT;
	operation->size = (socklen_t)size;
	return operation->address.local.sun_family == AF_UNIX ? call_check(operation->call)
							      : -EINVAL;
}

/* Makes the real socket, with the options that were set on the stand-in. */
static int make_socket(struct operation *operation)
{
	static const int options[] = { SO_PASSCRED, SO_RCVTIMEO, SO_SNDTIMEO };

	account_enter(&monitor.workload);
	operation->socket = socket(AF_UNIX, operation->type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	account_leave();
	if (operation->socket < 0)
		return errno > 0 ? -errno : -EIO;
	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		struct timeval value;
		socklen_t size = sizeof(value);

		if (getsockopt(operation->stand_in, SOL_SOCKET, options[i], &value, &size) == 0)
			setsockopt(operation->socket, SOL_SOCKET, options[i], &value, size);
	}
	return 0;
}

static int replace_stand_in(const struct operation *operation)
{
	uint32_t number = (uint32_t)operation->call->notification.data.args[0];
	char name[FDINFO_NAME_SIZE];
	long flags;

	snprintf(name, sizeof(name), "fdinfo/%u", number);
	flags = task_read_number(&operation->task, name, "\nflags:", 8);
	if (flags < 0 || fcntl(operation->socket, F_SETFL, (int)flags & O_NONBLOCK))
		return -EBADF;
	return give(operation->call,
		    (struct seccomp_notif_addfd){ .flags = SECCOMP_ADDFD_FLAG_SETFD,
						  .srcfd = (uint32_t)operation->socket,
						  .newfd = number,
						  .newfd_flags = (uint32_t)flags & O_CLOEXEC });
}

static int refuse(const struct operation *operation, const char *target, const char *reason)
{
	bool binds = operation->call->notification.data.nr == SYS_bind;

	task_report_denial(operation->task.tid,
			   (struct audit_event){
				   .kind = AUDIT_KIND_CONNECT,
				   .flags = reason ? 0 : AUDIT_FLAG_NO_RULE,
				   .operation = audit_string(binds ? "listen" : "connect"),
				   .target = audit_string(target),
				   .reason = audit_string(reason ?: "not in unix_sockets"),
			   });
	return -EACCES;
}

static bool is_abstract(const struct operation *operation)
{
	return operation->address.local.sun_path[0] == '\0';
}

/* As policies and logs spell an address. In an abstract name, NUL is '@'. */
static const char *address_text(const struct operation *operation, char text[PATH_MAX])
{
	size_t length = operation->size - PATH_OFFSET;

	memcpy(text, operation->address.local.sun_path, length);
	text[length] = '\0';
	for (size_t i = 0; is_abstract(operation) && i < length; i++)
		if (!text[i])
			text[i] = '@';
	return text;
}

/* Returns errno. It listens at once, because a socket that is only bound could still connect. */
static int bind_and_listen(const struct operation *operation, int directory, mode_t mask)
{
	const int only_fd = 0;

	umask(mask);
	account_enter(&monitor.workload);
	if (fchdir(directory) || dup2(operation->socket, only_fd) < 0 ||
	    close_range(only_fd + 1, ~0U, 0) ||
	    bind(only_fd, &operation->address.generic, operation->size) ||
	    listen(only_fd, SOMAXCONN))
		return errno;
	return 0;
}

/*
 * The name must reach the kernel as it was written, since getsockname() repeats it. It is looked
 * up in a process with no other descriptor, or /proc/self/fd would lead out of the view. Only
 * what the policy grants is mounted writable.
 */
static int bind_in_helper(const struct operation *operation)
{
	AUTO(close) int directory = openat(operation->task.proc_fd, "cwd", O_PATH | O_CLOEXEC);
	long mask = task_read_number(&operation->task, "status", "\nUmask:", 8);
	int status;
	pid_t pid;

	if (directory < 0 || mask < 0)
		return -ESRCH;
	pid = fork();
	if (pid == 0)
		_exit(bind_and_listen(operation, directory, (mode_t)mask));
	if (pid < 0 || waitpid(pid, &status, 0) < 0 || !WIFEXITED(status))
		return -ENOMEM;
	return -WEXITSTATUS(status);
}

static void remember_listener(int socket_fd)
{
	struct listener *listener = &listeners[listeners_made % LISTENERS_MAX];

	if (listeners_made++ >= LISTENERS_MAX)
		close_at_scope_end(&listener->file);
	*listener = (struct listener){ .file = ioctl(socket_fd, IOCTL_OPEN_SOCKET_FILE),
				       .size = sizeof(listener->name) };
	fstat(listener->file, &listener->status);
	getsockname(socket_fd, (struct sockaddr *)&listener->name, &listener->size);
}

static int bind_for_workload(const struct operation *operation)
{
	int err = bind_in_helper(operation);

	if (!err)
		remember_listener(operation->socket);
	return err;
}

static bool same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* By file, or by the operation's abstract name if `file` is NULL. */
static bool is_own(const struct operation *operation, const struct stat *file)
{
	for (size_t i = 0; i < MIN(listeners_made, LISTENERS_MAX); i++) {
		const struct listener *listener = &listeners[i];

		if (file ? listener->file >= 0 && same_file(file, &listener->status)
			 : listener->size == operation->size &&
				    !memcmp(&listener->name, &operation->address, operation->size))
			return true;
	}
	return false;
}

static bool is_granted(const char *name)
{
	return evaluate_unix_socket(monitor.image, name).verdict == POLICY_ALLOW;
}

static int connect_as_workload(int socket_fd, const struct sockaddr_un *address, socklen_t size)
{
	int err;

	account_enter(&monitor.workload);
	err = connect(socket_fd, (const struct sockaddr *)address, size) ? -errno : 0;
	account_leave();
	return err;
}

static int connect_abstract(const struct operation *operation)
{
	char name[PATH_MAX];
	bool granted = is_granted(address_text(operation, name));
	struct ucred peer = {};
	socklen_t size = sizeof(peer);
	int err;

	if (!granted && !is_own(operation, NULL))
		return refuse(operation, name, NULL);
	err = connect_as_workload(operation->socket, &operation->address.local, operation->size);
	if (err || granted)
		return err;
	/* A stranger may have taken the name since. It has no pid in this namespace. */
	getsockopt(operation->socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	return peer.pid ? 0 : refuse(operation, name, NULL);
}

/* The controller would take the monitor, which is outside the cgroup, for a caller. */
static bool is_controller(const struct stat *file)
{
	struct stat control;

	return fstatat(plan_fd(SPAWN_FD_STATE), INSTANCE_SOCKET, &control, 0) == 0 &&
	       same_file(file, &control);
}

static int connect_path(const struct operation *operation)
{
	AUTO(close)
	int file = task_open_path(&operation->task, operation->address.local.sun_path, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char path[PATH_MAX];
	struct stat status;
	int err = file < 0 ? file : monitor_path_of(file, path);

	if (err || fstat(file, &status))
		return err ?: -errno;
	if (!S_ISSOCK(status.st_mode))
		return -ECONNREFUSED;
	if (!is_own(operation, &status) && (!is_granted(path) || is_controller(&status)))
		return refuse(operation, path, NULL);
	/* By descriptor, so that it is the socket that was judged. */
	monitor_fd_link(file, address.sun_path);
	if (fchdir(monitor.host_proc))
		return -errno;
	return connect_as_workload(operation->socket, &address, sizeof(address));
}

/* syslog() tries /dev/log whether or not it exists, which is not worth a record. */
static int refuse_datagrams(const struct operation *operation)
{
	bool by_path =
		operation->call->notification.data.nr == SYS_connect && !is_abstract(operation);
	AUTO(close)
	int file = by_path ? task_open_path(&operation->task, operation->address.local.sun_path, 0)
			   : -1;
	char name[PATH_MAX];

	if (file == -ENOENT)
		return file;
	return refuse(operation, address_text(operation, name),
		      "unix datagram sockets cannot be mediated here, so all are refused");
}

static int perform(struct operation *operation)
{
	int err = copy_address(operation);

	if (err)
		return err;
	if (operation->type != SOCK_STREAM && operation->type != SOCK_SEQPACKET)
		return refuse_datagrams(operation);
	err = make_socket(operation);
	if (err)
		return err;
	if (operation->call->notification.data.nr == SYS_bind)
		return bind_for_workload(operation) ?: replace_stand_in(operation);
	err = is_abstract(operation) ? connect_abstract(operation) : connect_path(operation);
	return err ?: replace_stand_in(operation);
}

void unix_sockets_address(const struct call *call)
{
	AUTO(operation_clear)
	struct operation operation = { call, TASK_NONE, .stand_in = -1, .socket = -1 };
	struct waiter *waiter;
	int err;

	if (!find_stand_in(&operation)) {
		call_continue(call);
		return;
	}
	err = perform(&operation);
	if (err == -EAGAIN && !(fcntl(operation.stand_in, F_GETFL) & O_NONBLOCK) &&
	    (waiter = malloc(sizeof(*waiter)))) {
		waiter->call = *call;
		DL_APPEND(waiters, waiter);
		return;
	}
	call_finish(call, err);
}

int unix_sockets_retry(void)
{
	struct waiter *due = MOVE(waiters);
	struct waiter *waiter, *next;

	DL_FOREACH_SAFE(due, waiter, next) {
		unix_sockets_address(&waiter->call);
		free(waiter);
	}
	return waiters ? RETRY_MS : -1;
}
