// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/task.h"

#include "common/file.h"

#include <linux/openat2.h>
#include <sys/pidfd.h>
#include <sys/syscall.h>

#define PROC_NAME_SIZE 48
#define PROC_FILE_SIZE_MAX (1U << 20)

static long read_number(int dir_fd, const char *file, const char *key, int base)
{
	AUTO(free) char *text = NULL;
	const char *found;
	int err = file_read(dir_fd, file, PROC_FILE_SIZE_MAX, &text, NULL);

	if (err)
		return err;
	/* A key starts a line, and the kernel escapes newlines in the name that a process chose. */
	found = strstr(text, key);
	return found ? strtol(found + strlen(key), NULL, base) : -ENOENT;
}

long task_read_number(const struct task *task, const char *file, const char *key, int base)
{
	return read_number(task->proc_fd, file, key, base);
}

int task_open(pid_t tid, struct task *ret_task)
{
	AUTO(close) int pidfd = pidfd_open(tid, 0);
	char name[PROC_NAME_SIZE];
	long pid;
	int proc_fd;

	if (pidfd < 0) {
		snprintf(name, sizeof(name), "%d/status", tid);
		pid = read_number(monitor.own_proc, name, "\nTgid:", 10);
		pidfd = pid < 0 ? -1 : pidfd_open((pid_t)pid, 0);
	}
	if (pidfd < 0)
		return -ESRCH;
	snprintf(name, sizeof(name), "self/fdinfo/%d", pidfd);
	pid = read_number(monitor.host_proc, name, "\nPid:", 10);
	snprintf(name, sizeof(name), "%d", tid);
	proc_fd = openat(monitor.own_proc, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (proc_fd < 0)
		return -ESRCH;
	*ret_task = (struct task){ tid, MOVE_FD(pidfd), (pid_t)MAX(pid, 0), proc_fd };
	return 0;
}

void task_close(struct task *task)
{
	close_at_scope_end(&task->pidfd);
	close_at_scope_end(&task->proc_fd);
}

int task_open_path(const struct task *task, const char *path, int flags)
{
	const struct open_how how = { .flags = (uint64_t)(O_PATH | O_CLOEXEC | flags),
				      .resolve = RESOLVE_NO_MAGICLINKS };
	AUTO(close) int directory = openat(task->proc_fd, "cwd", O_PATH | O_CLOEXEC);
	long fd;

	account_enter(&monitor.workload);
	fd = syscall(SYS_openat2, directory, path, &how, sizeof(how));
	account_leave();
	return fd < 0 ? -errno : (int)fd;
}

void task_executable(const struct task *task, char ret_path[PATH_MAX])
{
	ssize_t length = readlinkat(task->proc_fd, "exe", ret_path, PATH_MAX - 1);

	ret_path[MAX(length, 0)] = '\0';
}

void task_report_denial(pid_t tid, struct audit_event event)
{
	AUTO(task_close) struct task task = TASK_NONE;
	char binary[PATH_MAX] = "";

	if (task_open(tid, &task) == 0)
		task_executable(&task, binary);
	event.sandbox = (uint32_t)json_integer_value(plan_get("sandbox"));
	event.verdict = AUDIT_VERDICT_DENIED;
	event.pid = (uint32_t)task.host_pid;
	event.binary = audit_string(binary);
	audit_inbox_send(&monitor.inbox, &event);
}

void task_report_ruling(pid_t tid, enum audit_kind kind, const char *operation, const char *path,
			const struct decision *decision)
{
	task_report_denial(
		tid, (struct audit_event){
			     .kind = kind,
			     .flags = decision->reason == POLICY_NO_RULE ? AUDIT_FLAG_NO_RULE : 0,
			     .operation = audit_string(operation),
			     .target = audit_string(path),
			     .rule = audit_string(decision->rule),
			     .reason = audit_string(policy_reason_text(decision->reason)),
		     });
}
