// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/inotify.h"

#include "loader/monitor/task.h"

#include <sys/inotify.h>
#include <sys/pidfd.h>

/* The read ends early where the task's mapping does. */
static int copy_path(const struct task *task, uint64_t address, char ret_path[PATH_MAX])
{
	AUTO(close) int memory = openat(task->proc_fd, "mem", O_RDONLY | O_CLOEXEC);
	ssize_t size = memory < 0 ? -1 : pread(memory, ret_path, PATH_MAX, (off_t)address);

	if (size > 0 && memchr(ret_path, '\0', (size_t)size))
		return 0;
	return size == PATH_MAX ? -ENAMETOOLONG : -EFAULT;
}

static int check_readable(const struct task *task, int file)
{
	char path[PATH_MAX];
	struct decision decision;
	int err = monitor_path_of(file, path);

	if (err)
		return err;
	decision = evaluate_file(monitor.image, path, FILE_READ);
	if (decision.verdict == POLICY_ALLOW)
		return 0;
	task_report_ruling(task->tid, AUDIT_KIND_FILE, "read", path, &decision);
	return -EACCES;
}

/* By descriptor, so that it is the file that was judged. */
static int add_watch(int group, int file, uint32_t mask)
{
	char link[FD_LINK_SIZE];
	int watch;

	if (fchdir(monitor.host_proc))
		return -errno;
	account_enter(&monitor.workload);
	watch = inotify_add_watch(group, monitor_fd_link(file, link), mask & ~IN_DONT_FOLLOW);
	account_leave();
	return watch < 0 ? -errno : watch;
}

static int watch_for(const struct call *call)
{
	const struct seccomp_data *data = &call->notification.data;
	const uint32_t mask = (uint32_t)data->args[2];
	AUTO(task_close) struct task task = TASK_NONE;
	AUTO(close) int group = -1;
	AUTO(close) int file = -1;
	char path[PATH_MAX];
	int err = task_open((pid_t)call->notification.pid, &task);

	if (err)
		return err;
	group = pidfd_getfd(task.pidfd, (int)data->args[0], 0);
	err = group < 0 ? -errno : copy_path(&task, data->args[1], path) ?: call_check(call);
	if (err)
		return err;
	file = task_open_path(&task, path, mask & IN_DONT_FOLLOW ? O_NOFOLLOW : 0);
	return file < 0 ? file : check_readable(&task, file) ?: add_watch(group, file, mask);
}

void inotify_answer(const struct call *call)
{
	call_finish(call, watch_for(call));
}
