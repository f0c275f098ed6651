// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/syscall_watch.h"

#include "loader/monitor/inotify.h"
#include "loader/monitor/interpreter.h"
#include "loader/monitor/task.h"
#include "loader/monitor/unix_sockets.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define DETAIL_SIZE 32

static void respond(const struct call *call, int result, unsigned int flags)
{
	struct seccomp_notif_resp response = { call->notification.id, .val = MAX(result, 0),
					       .error = MIN(result, 0), .flags = flags };

	ioctl(call->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

void call_finish(const struct call *call, int result)
{
	respond(call, result, 0);
}

void call_continue(const struct call *call)
{
	respond(call, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE);
}

int call_check(const struct call *call)
{
	return ioctl(call->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->notification.id) ? -errno
											   : 0;
}

static void refuse(const struct call *call)
{
	const struct seccomp_data *data = &call->notification.data;
	bool is_socket = data->nr == SYS_socket || data->nr == SYS_socketpair;
	char detail[DETAIL_SIZE] = "";

	if (is_socket)
		snprintf(detail, sizeof(detail), "family %d", (int)data->args[0]);
	task_report_denial((pid_t)call->notification.pid,
			   (struct audit_event){
				   .kind = AUDIT_KIND_PROCESS,
				   .operation = audit_string(spawn_syscall_name(data->nr)),
				   .target = audit_string(detail),
				   .reason = audit_string("refused in every sandbox"),
			   });
	call_finish(call, is_socket ? -EACCES : -EPERM);
}

/* A loader that was run as a command maps a program without executing it. */
static void judge_mapping(const struct call *call)
{
	AUTO(task_close) struct task task = TASK_NONE;
	pid_t tid = (pid_t)call->notification.pid;
	char executable[PATH_MAX] = "";

	if (task_open(tid, &task) == 0)
		task_executable(&task, executable);
	if (*executable && !interpreter_is_loader(executable)) {
		call_continue(call);
		return;
	}
	task_report_denial(
		tid,
		(struct audit_event){
			.kind = AUDIT_KIND_EXEC,
			.target = audit_string(executable),
			.reason = audit_string(
				"with process.exec rules, the loader cannot be run as a command"),
		});
	call_finish(call, -EACCES);
}

void syscall_watch_answer(int listener)
{
	struct call call = { .listener = listener };
	const struct seccomp_data *data = &call.notification.data;

	if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call.notification))
		return;
	if (data->nr == SYS_mmap)
		judge_mapping(&call);
	else if (data->nr == SYS_socket && data->args[0] == AF_UNIX)
		unix_sockets_create(&call);
	else if (data->nr == SYS_bind || data->nr == SYS_connect)
		unix_sockets_address(&call);
	else if (data->nr == SYS_inotify_add_watch)
		inotify_answer(&call);
	else
		refuse(&call);
}
