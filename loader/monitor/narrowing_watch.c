// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/narrowing_watch.h"

#include "loader/monitor/hide.h"
#include "loader/monitor/monitor.h"

#include <sys/timerfd.h>

/* A removal changes the mount table, which wakes the monitor at once. A rename does not. */
#define CHECK_INTERVAL_NS 200000000

static int table = -1, timer = -1;
/* By rule; 0 for one that is not watched. */
static uint64_t *mount_ids;

/* 0 unless a mount is at exactly this path. */
static int mount_at(const char *path, uint64_t *ret_id)
{
	AUTO(close) int fd = hide_open(path);
	struct statx status;

	if (fd < 0 || statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &status))
		return fd < 0 ? fd : -errno;
	*ret_id = status.stx_attributes & STATX_ATTR_MOUNT_ROOT ? status.stx_mnt_id : 0;
	return 0;
}

int narrowing_watch_start(void)
{
	const struct timespec interval = { .tv_nsec = CHECK_INTERVAL_NS };
	bool any = false;

	mount_ids = calloc(monitor.image->file_count + 1, sizeof(*mount_ids));
	if (!mount_ids)
		return monitor_fail(ENOMEM, "%m");
	FILE_RULES_FOREACH(rule) {
		uint64_t *id = &mount_ids[rule - monitor.image->files];

		if (rule->flags & FILE_NARROWS && rule->origin == FILE_FROM_POLICY)
			any |= mount_at(policy_text(rule->path), id) == 0 && *id;
	}
	if (!any)
		return 0;
	table = openat(monitor.host_proc, "self/mountinfo", O_RDONLY | O_CLOEXEC);
	timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (table < 0 || timer < 0 ||
	    timerfd_settime(timer, 0, &(struct itimerspec){ interval, interval }, NULL))
		return monitor_fail(errno, "cannot watch the protected directories: %m");
	return 0;
}

void narrowing_watch_prepare(struct pollfd ret_polls[NARROWING_POLL_COUNT])
{
	ret_polls[0] = (struct pollfd){ .fd = timer, .events = POLLIN };
	ret_polls[1] = (struct pollfd){ .fd = table, .events = POLLPRI };
}

int narrowing_watch_check(const struct pollfd polls[NARROWING_POLL_COUNT])
{
	uint64_t ticks;

	if (!polls[1].revents && (!polls[0].revents || read(timer, &ticks, sizeof(ticks)) < 0))
		return 0;
	FILE_RULES_FOREACH(rule) {
		const uint64_t expected = mount_ids[rule - monitor.image->files];
		const char *path = policy_text(rule->path);
		uint64_t id = 0;

		/* Where the monitor cannot get in, neither can the workload. */
		if (expected && mount_at(path, &id) != -EACCES && id != expected)
			return monitor_fail(
				ESTALE,
				"%s was removed or renamed, so Landlock no longer protects "
				"that name; the command was killed",
				path);
	}
	return 0;
}
