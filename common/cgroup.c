// SPDX-License-Identifier: Apache-2.0
#include "common/cgroup.h"

#include "common/file.h"

#include <fts.h>
#include <linux/magic.h>
#include <mntent.h>
#include <poll.h>
#include <sys/vfs.h>

#define SETTLE_TIMEOUT_MS 10000
/* The kernel tells of a change at most every 10 ms, so at first look every millisecond. */
#define QUICK_LOOKS_MAX 10
#define PROC_CGROUP_SIZE_MAX (16 * PATH_MAX)

DEFINE_AUTO(FTS *, fts_close)

const char *cgroup_mount(void)
{
	static char *mount_point;
	const struct mntent *entry;
	FILE *mounts;

	if (mount_point || !(mounts = setmntent("/proc/self/mounts", "re")))
		return mount_point;
	while (!mount_point && (entry = getmntent(mounts)))
		if (streq(entry->mnt_type, "cgroup2"))
			mount_point = strdup(entry->mnt_dir);
	endmntent(mounts);
	return mount_point;
}

int cgroup_of_process(int proc_fd, char ret_path[PATH_MAX])
{
	AUTO(free) char *text = NULL;
	int err = file_read(proc_fd, "cgroup", PROC_CGROUP_SIZE_MAX, &text, NULL);

	if (err)
		return err;
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		const char *path = after_prefix(line, "0::");

		if (!path || !cgroup_mount())
			continue;
		if (streq(path, "/"))
			path = "";
		if (snprintf(ret_path, PATH_MAX, "%s%s", cgroup_mount(), path) >= PATH_MAX)
			return -ENAMETOOLONG;
		return 0;
	}
	return -ENOENT;
}

int cgroup_id(const char *path, uint64_t *ret_id)
{
	AUTO(close) int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct statfs filesystem;
	struct stat status;

	if (fd < 0 || fstatfs(fd, &filesystem) || fstat(fd, &status))
		return -errno;
	if (filesystem.f_type != CGROUP2_SUPER_MAGIC)
		return -ENOTDIR;
	*ret_id = status.st_ino;
	return 0;
}

static int open_control(const char *path, const char *name, int flags)
{
	AUTO(close) int dir_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int fd = dir_fd < 0 ? -1 : openat(dir_fd, name, flags | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

static int events_contain(int events_fd, const char *state)
{
	char text[256] = {};

	if (pread(events_fd, text, sizeof(text) - 1, 0) < 0)
		return -errno;
	return strstr(text, state) != NULL;
}

int cgroup_populated(const char *path)
{
	AUTO(close) int fd = open_control(path, "cgroup.events", O_RDONLY);

	return fd < 0 ? fd : events_contain(fd, "populated 1");
}

/* Writes `value` to a control file, and waits until cgroup.events shows `state` if one is given. */
static int change_state(const char *path, const char *name, const char *value, const char *state)
{
	AUTO(close) int control_fd = open_control(path, name, O_WRONLY);
	AUTO(close) int events_fd = open_control(path, "cgroup.events", O_RDONLY);
	int result = MIN(control_fd, events_fd), quick_looks = 0;

	if (result >= 0)
		result = fd_write_all(control_fd, value, strlen(value));
	while (result == 0 && state && (result = events_contain(events_fd, state)) == 0) {
		struct pollfd change = { .fd = events_fd, .events = POLLPRI };

		if (quick_looks++ < QUICK_LOOKS_MAX)
			poll(&change, 1, 1);
		else if (poll(&change, 1, SETTLE_TIMEOUT_MS) == 0)
			return -ETIMEDOUT;
	}
	return MIN(result, 0);
}

int cgroup_kill(const char *path)
{
	int err = change_state(path, "cgroup.kill", "1", "populated 0");

	/* A cgroup can only be removed once it is empty. */
	return err == -ENODEV ? 0 : err;
}

int cgroup_freeze(const char *path, bool frozen)
{
	/* A thaw is immediate, unless a cgroup above is frozen, which is not ours to wait for. */
	return change_state(path, "cgroup.freeze", frozen ? "1" : "0", frozen ? "frozen 1" : NULL);
}

static FTS *open_tree(const char *path)
{
	char *roots[] = { (char *)path, NULL };

	return fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL);
}

static int visit_processes(const char *path, int (*visit)(pid_t, void *), void *context)
{
	AUTO(close) int fd = open_control(path, "cgroup.procs", O_RDONLY);
	AUTO(free) char *text = NULL;
	int result = fd < 0 ? fd : fd_read_all(fd, SIZE_MAX, &text, NULL);

	/* Gone meanwhile, or threaded, so that its processes are listed by a cgroup above. */
	if (result == -ENOENT || result == -ENODEV || result == -EOPNOTSUPP)
		return 0;
	for (char *rest = text, *line; !result && (line = strsep(&rest, "\n"));)
		if (*line)
			result = visit((pid_t)strtol(line, NULL, 10), context);
	return result;
}

int cgroup_for_each_process(const char *path, int (*visit)(pid_t pid, void *context), void *context)
{
	AUTO(fts_close) FTS *tree = open_tree(path);
	int result = tree ? 0 : -errno;

	for (const FTSENT *entry; tree && !result && (entry = fts_read(tree));) {
		if (entry->fts_info == FTS_D)
			result = visit_processes(entry->fts_path, visit, context);
		else if (entry->fts_errno && entry->fts_errno != ENOENT)
			result = -entry->fts_errno;
	}
	return result;
}

int cgroup_remove(const char *path)
{
	AUTO(fts_close) FTS *tree = NULL;

	if (rmdir(path) == 0)
		return 0;
	if (errno != EBUSY || !(tree = open_tree(path)))
		return -errno;
	for (const FTSENT *entry; (entry = fts_read(tree));)
		if (entry->fts_info == FTS_DP && rmdir(entry->fts_path))
			return -errno;
	return 0;
}
