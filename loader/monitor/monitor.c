// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/monitor.h"

#include "common/file.h"
#include "common/text.h"
#include "loader/monitor/mounts.h"

#include <grp.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/fsuid.h>

/* The directory, the program and its real path. */
#define LEADING_STRINGS 3

struct monitor monitor;

static int account_from_json(const json_t *object, struct account *account)
{
	const json_t *groups = json_object_get(object, "groups");

	account->uid = (uid_t)json_get_integer(object, "uid");
	account->gid = (gid_t)json_get_integer(object, "gid");
	account->group_count = json_array_size(groups);
	account->groups = calloc(account->group_count + 1, sizeof(gid_t));
	if (!account->groups)
		return -ENOMEM;
	for (size_t i = 0; i < account->group_count; i++)
		account->groups[i] = (gid_t)json_integer_value(json_array_get(groups, i));
	return 0;
}

int monitor_receive_plan(void)
{
	int err = channel_receive(SPAWN_LINK_FD, &monitor.plan);

	if (err)
		return err;
	monitor.landlock_abi = (int)json_integer_value(plan_get("landlock"));
	monitor.filter_flags = (unsigned int)json_integer_value(plan_get("filter"));
	monitor.inbox.fd = monitor.landlock_abi ? plan_fd(SPAWN_FD_INBOX) : -1;
	monitor.host_proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (monitor.host_proc < 0)
		return -errno;
	err = account_from_json(plan_get("caller"), &monitor.caller);
	err = err ?: account_from_json(plan_get("workload"), &monitor.workload);
	if (!err && monitor.workload.uid == 0)
		return -EPERM;
	return err ?: image_map(plan_fd(SPAWN_FD_IMAGE), &monitor.image);
}

/* Keeps `bytes`. One array holds the arguments and the variables, with NULL after each list. */
static int split_strings(char *bytes, size_t size, size_t argc)
{
	size_t count = 0;
	char **strings;

	for (size_t i = 0; i < size; i++)
		count += bytes[i] == '\0';
	if (!argc || count < LEADING_STRINGS || count - LEADING_STRINGS < argc)
		return -EBADMSG;
	strings = calloc(count + 2, sizeof(*strings));
	if (!strings)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++, bytes += strlen(bytes) + 1)
		strings[i < LEADING_STRINGS + argc ? i : i + 1] = bytes;
	monitor.directory = strings[0];
	monitor.program = strings[1];
	monitor.real_program = strings[2];
	monitor.arguments = strings + LEADING_STRINGS;
	monitor.variables = monitor.arguments + argc + 1;
	return 0;
}

int monitor_read_launch(void)
{
	char *bytes = NULL;
	size_t size = 0;
	int err = memfd_read(monitor.plan.fds[LAUNCH_FD_STRINGS], LAUNCH_STRINGS_SIZE_MAX, &bytes,
			     &size);

	err = err
		      ?: split_strings(bytes, size,
				       (size_t)json_get_integer(plan_get("launch"), "argc"));
	return err ? monitor_fail(err, "the monitor did not get the command: %m") : 0;
}

static void await_clearance(void)
{
	if (!monitor.clearance.body && channel_receive(SPAWN_LINK_FD, &monitor.clearance))
		exit(EXIT_FAILURE);
}

const json_t *clearance_get(const char *key)
{
	await_clearance();
	return json_object_get(monitor.clearance.body, key);
}

void monitor_tell_caller(json_t *body, int fd)
{
	struct pollfd room = { .fd = plan_fd(SPAWN_FD_SESSION), .events = POLLOUT };

	/* The controller's reply comes first. */
	await_clearance();
	while (channel_send(room.fd, body, &fd, fd >= 0) == -EAGAIN)
		poll(&room, 1, -1);
	json_decref(body);
}

void monitor_notice(const char *format, ...)
{
	AUTO(free) char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	va_end(arguments);
	monitor_tell_caller(json_pack("{s:[o]}", "notices", text_to_json(text ?: format)), -1);
}

/*
 * Setting groups is slow, and root loses nothing by keeping the caller's, so they stay until
 * account_leave() clears them, which it does together with the file system group.
 */
int monitor_open_as_caller(int dir_fd, const char *path)
{
	const struct account *caller = &monitor.caller;
	bool has_groups = (gid_t)setfsgid(caller->gid) == caller->gid && caller->gid != 0;
	int fd;

	if (!has_groups && caller->uid != 0 && setgroups(caller->group_count, caller->groups))
		abort();
	setfsuid(caller->uid);
	fd = path_open(dir_fd, path);
	/* Failure shows only in what the next call returns. */
	if ((uid_t)setfsuid(0) != caller->uid)
		abort();
	return fd;
}

const char *monitor_fd_link(int fd, char link[FD_LINK_SIZE])
{
	snprintf(link, FD_LINK_SIZE, "self/fd/%d", fd);
	return link;
}

int monitor_path_of(int fd, char ret_path[PATH_MAX])
{
	char link[FD_LINK_SIZE];
	ssize_t length =
		readlinkat(monitor.host_proc, monitor_fd_link(fd, link), ret_path, PATH_MAX);

	if (length < 0)
		return -errno;
	if (length == PATH_MAX)
		return -ENAMETOOLONG;
	ret_path[length] = '\0';
	return 0;
}

int monitor_reopen(int fd, int flags)
{
	char link[FD_LINK_SIZE];
	int reopened = openat(monitor.host_proc, monitor_fd_link(fd, link), flags | O_CLOEXEC);

	return reopened < 0 ? -errno : reopened;
}
