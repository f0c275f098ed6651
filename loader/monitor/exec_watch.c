// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/exec_watch.h"

#include "loader/monitor/interpreter.h"
#include "loader/monitor/task.h"
#include "loader/script.h"

#include <linux/securebits.h>
#include <sys/fanotify.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#define EVENTS_AT_ONCE 32

static int watch = -1;

static bool has_exec_rules(void)
{
	return monitor.filter_flags & SPAWN_FILTER_EXEC_RULES;
}

static bool can_hold_programs(const struct mount_entry *mount)
{
	static const char *const types[] = { "proc",	"sysfs",  "devpts", "cgroup",
					     "cgroup2", "mqueue", "autofs", "nsfs" };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (streq(mount->type, types[i]))
			return false;
	/* The sandbox's own /proc covers whatever else is mounted there. */
	return !path_within(mount->point, "/proc");
}

static bool holds_grant(const struct mount_entry *mount)
{
	FILE_RULES_FOREACH(rule) {
		if (rule->access != FILE_DENY && path_within(policy_text(rule->path), mount->point))
			return true;
	}
	return policy_grants(mount->point, FILE_READ);
}

static int mark(const char *point)
{
	return fanotify_mark(watch, FAN_MARK_ADD | FAN_MARK_MOUNT | FAN_MARK_DONT_FOLLOW,
			     FAN_OPEN_EXEC_PERM, AT_FDCWD, point)
		       ? -errno
		       : 0;
}

static int watch_mount(const struct mount_entry *mount)
{
	bool granted = holds_grant(mount);
	int err;

	/* Landlock grants a directory on every mount that shows it, and exec rules must follow. */
	if (!can_hold_programs(mount) || !(granted || has_exec_rules()))
		return 0;
	err = mark(mount->point);
	if (err == -EACCES) {
		/* An NFS server may refuse root what it grants the user. */
		setfsuid(monitor.workload.uid);
		err = mark(mount->point);
		setfsuid(0);
	}
	/* A layer covers it, or the workload cannot get in either. */
	if (!err || err == -ENOENT || err == -ENOTDIR || (err == -EACCES && !has_exec_rules()) ||
	    (err == -EACCES && !granted))
		return 0;
	return monitor_fail(err, "cannot watch %s for programs: %m", mount->point);
}

/* The kernel counts groups by effective user. One user's runs must not use up root's share. */
static int open_group(void)
{
	int fd;

	if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) || seteuid(monitor.workload.uid))
		return -errno;
	/* An event that found the queue full would be allowed unseen. */
	fd = fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK | FAN_UNLIMITED_QUEUE |
				   FAN_UNLIMITED_MARKS,
			   O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	fd = fd < 0 ? -errno : fd;
	return seteuid(0) || prctl(PR_SET_SECUREBITS, 0) ? -errno : fd;
}

int exec_watch_start(const struct mount_table *mounts)
{
	int err = 0;

	watch = open_group();
	if (watch < 0)
		return monitor_fail(watch, "cannot identify scripts with fanotify: %m%s",
				    watch == -EMFILE ? "; raise fs.fanotify.max_user_groups" : "");
	for (size_t i = 0; !err && i < mounts->count; i++)
		err = watch_mount(&mounts->entries[i]);
	return err;
}

int exec_watch_fd(void)
{
	return watch;
}

/* The kernel opens a program's loader as it does a program. syscall_watch.c stops one run alone. */
static bool may_execute(pid_t pid, const char *path)
{
	struct decision decision = evaluate_exec(monitor.image, path);

	if (decision.verdict == POLICY_ALLOW || interpreter_is_loader(path))
		return true;
	task_report_ruling(pid, AUDIT_KIND_EXEC, NULL, path, &decision);
	return false;
}

/* Spares later execs the wait. The kernel drops the mark when the file is written to. */
static void stop_asking_about(int fd)
{
	struct stat status;

	/* A write through a mapping would go unnoticed, so the file must be root's alone. */
	if (fstat(fd, &status) == 0 && status.st_uid == 0 &&
	    !(status.st_mode & (S_IWGRP | S_IWOTH)))
		fanotify_mark(watch, FAN_MARK_ADD | FAN_MARK_IGNORED_MASK | FAN_MARK_EVICTABLE,
			      FAN_OPEN_EXEC_PERM, fd, NULL);
}

static bool judge(const struct fanotify_event_metadata *event)
{
	char interpreter[INTERPRETER_SIZE_MAX];
	char path[PATH_MAX];
	bool is_script = interpreter_of_script(event->fd, interpreter);

	if (!is_script && !has_exec_rules()) {
		stop_asking_about(event->fd);
		return true;
	}
	if (monitor_path_of(event->fd, path) ||
	    (has_exec_rules() && !may_execute(event->pid, path)))
		return false;
	/* A script that ran unnamed would escape the deny rules that name it. */
	return !is_script ||
	       script_announce(plan_fd(SPAWN_FD_SCRIPTS),
			       (uint64_t)json_integer_value(clearance_get("cgroup_id")), event->pid,
			       path, interpreter) == 0;
}

void exec_watch_answer(void)
{
	struct fanotify_event_metadata events[EVENTS_AT_ONCE];
	ssize_t size;

	/* Reading opens the files, for which an NFS server wants the user's name. */
	setfsuid(monitor.workload.uid);
	size = read(watch, events, sizeof(events));
	setfsuid(0);
	for (const struct fanotify_event_metadata *event = events; FAN_EVENT_OK(event, size);
	     event = FAN_EVENT_NEXT(event, size)) {
		const struct fanotify_response response = { event->fd,
							    judge(event) ? FAN_ALLOW : FAN_DENY };

		/* This fails only when the process has been killed meanwhile. */
		fd_write_all(watch, &response, sizeof(response));
		close(event->fd);
	}
}
