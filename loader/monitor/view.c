// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/view.h"

#include "loader/monitor/layers.h"
#include "loader/monitor/mounts.h"
#include "loader/monitor/slurm.h"
#include "loader/monitor/system_files.h"

#include <linux/magic.h>
#include <sched.h>
#include <sys/vfs.h>

#define PROC_DIR "/proc"
#define PTS_DIR "/dev/pts"
#define ID_TEXT_SIZE 16
/* Bounds each sandbox's share of the host's terminals. */
#define TERMINALS_MAX "256"

int view_join_caller(void)
{
	if (setns(plan_fd(SPAWN_FD_NET_NS), CLONE_NEWNET) ||
	    setns(plan_fd(SPAWN_FD_UTS_NS), CLONE_NEWUTS) ||
	    setns(plan_fd(SPAWN_FD_MOUNT_NS), CLONE_NEWNS) || fchdir(plan_fd(SPAWN_FD_ROOT)) ||
	    chroot("."))
		return monitor_fail(errno, "cannot enter the caller's namespaces: %m");
	return 0;
}

static int leave_caller(void)
{
	AUTO(close) int root = -1;
	int err;

	if (unshare(CLONE_NEWNS | CLONE_NEWIPC))
		return monitor_fail(errno, "cannot make the workload's namespaces: %m");
	root = path_open(AT_FDCWD, "/");
	/* Under Landlock, a mount that arrived later would be writable and unwatched. */
	err = tree_set_propagation(root, monitor.landlock_abi ? MS_PRIVATE : MS_SLAVE);
	if (err == -EINVAL)
		return monitor_fail(err, "the caller's root directory is not a mount point; "
					 "bind-mount it on itself before the chroot");
	return err ? monitor_fail(err, "cannot separate the workload's mounts: %m") : 0;
}

static int add_tmpfs(const char *inside, const char *mode)
{
	char uid[ID_TEXT_SIZE];
	char gid[ID_TEXT_SIZE];
	const char *const options[] = { "mode", mode, "uid", uid, "gid", gid, NULL };

	snprintf(uid, sizeof(uid), "%u", monitor.workload.uid);
	snprintf(gid, sizeof(gid), "%u", monitor.workload.gid);
	return layer_add(inside, LAYER_PRIVATE,
			 tree_new("tmpfs", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV));
}

static int add_private_layers(void)
{
	static const char *const proc[] = { "hidepid", "ptraceable", NULL };
	static const char *const pts[] = { "mode", "620",	  "ptmxmode", "666",
					   "max",  TERMINALS_MAX, NULL };
	const char *home = policy_text(monitor.image->settings->home);
	int tree = tree_new("proc", proc, MOUNT_ATTR_NOEXEC);
	int err;

	monitor.own_proc = fcntl(tree, F_DUPFD_CLOEXEC, 0);
	err = layer_add(PROC_DIR, LAYER_SHARED, tree);
	err = err ?: layer_add(PTS_DIR, LAYER_SHARED, tree_new("devpts", pts, MOUNT_ATTR_NOEXEC));
	FILE_RULES_FOREACH(rule) {
		const char *path = policy_text(rule->path);
		const struct layer *layer = layer_at(path);

		if (!err && (rule->flags & FILE_PRIVATE) && !(layer && streq(layer->inside, path)))
			err = add_tmpfs(path, streq(path, home) ? "700" : "1777");
	}
	return err;
}

static int add_mount(const struct image_mount *mount)
{
	const char *host = policy_text(mount->host);
	AUTO(close) int fd = monitor_open_as_caller(AT_FDCWD, host);
	struct statfs filesystem;

	if (fd < 0 || fstatfs(fd, &filesystem))
		return monitor_fail(fd < 0 ? fd : errno, "--mount: cannot open %s: %m", host);
	if (filesystem.f_type == PROC_SUPER_MAGIC)
		return monitor_fail(EPERM, "--mount: %s would show the host's processes", host);
	return layer_add(policy_text(mount->inside), LAYER_SHARED, tree_clone(fd, 0));
}

/* Keeps a path of the host visible where a private directory would hide it. */
static int carry_over(const char *path, uint64_t attributes)
{
	const struct layer *layer = layer_at(path);
	AUTO(close) int fd = -1;

	if (!layer || layer->kind != LAYER_PRIVATE || streq(layer->inside, path))
		return 0;
	fd = monitor_open_as_caller(AT_FDCWD, path);
	if (fd == -ENOENT || fd == -EACCES)
		return 0;
	return layer_add(path, LAYER_SHARED, fd < 0 ? fd : tree_clone(fd, attributes));
}

static int add_host_layers(void)
{
	const struct image *image = monitor.image;
	int err = 0;

	for (uint32_t i = 0; !err && i < image->mount_count; i++)
		err = add_mount(&image->mounts[i]);
	FILE_RULES_FOREACH(rule) {
		if (!err && rule->access != FILE_DENY)
			err = carry_over(policy_text(rule->path), 0);
	}
	/* Connecting needs no writable mount, and the rule grants nothing else. */
	for (uint32_t i = 0; !err && i < image->socket_count; i++)
		err = carry_over(policy_text(image->sockets[i].path), MOUNT_ATTR_RDONLY);
	return err;
}

/* A granted path that was listed by a symlink's name keeps that name in a private directory. */
static void restore_symlink(const char *listed, const char *target)
{
	const char *name = strrchr(listed, '/');
	AUTO(free) char *parent = NULL;
	AUTO(close) int dir_fd = -1;

	if (!name || streq(listed, target) || !layer_is_private_at(listed) ||
	    !(parent = strndup(listed, (size_t)(name - listed))))
		return;
	dir_fd = layers_make_path(parent, true);
	account_enter(&monitor.workload);
	/* A lasting home may hold the link to an older version. */
	if (readlinkat(dir_fd, name + 1, (char[1]){}, 1) >= 0)
		unlinkat(dir_fd, name + 1, 0);
	if (symlinkat(target, dir_fd, name + 1))
		errno = 0; /* The sandbox has put a file of its own there. */
	account_leave();
}

static void make_placeholder(const char *path)
{
	AUTO(close) int fd = layer_is_private_at(path) ? layers_make_path(path, true) : -1;
}

/* In a private directory, what the policy names but does not carry over is an empty directory. */
static void furnish_private_layers(void)
{
	make_placeholder(policy_text(monitor.image->settings->workdir));
	FILE_RULES_FOREACH(rule) {
		if (rule->access != FILE_DENY && rule->kind != FILE_ABSENT)
			restore_symlink(policy_text(rule->listed), policy_text(rule->path));
		else if (rule->access == FILE_DENY && rule->origin != FILE_FROM_PROTECTED &&
			 monitor.landlock_abi)
			make_placeholder(policy_text(rule->path));
	}
}

int view_build(void)
{
	int err = leave_caller();

	err = err ?: system_files_add(PROC_DIR);
	err = err ?: add_private_layers();
	err = err ?: add_host_layers();
	err = err ?: slurm_add_layers();
	err = err ?: layers_attach();
	if (!err)
		furnish_private_layers();
	return err;
}

static bool enter(const char *path)
{
	AUTO(close) int fd = monitor_open_as_caller(AT_FDCWD, path);
	bool entered;

	account_enter(&monitor.caller);
	entered = fd >= 0 && fchdir(fd) == 0;
	account_leave();
	return entered;
}

const char *view_enter_directory(void)
{
	const char *workdir = policy_text(monitor.image->settings->workdir);
	const char *directory = monitor.directory;

	if (json_is_true(plan_get("follows_caller")) && *directory == '/' &&
	    policy_grants(directory, FILE_READ) && !layer_is_private_at(directory) &&
	    enter(directory))
		return directory;
	if (enter(workdir))
		return workdir;
	monitor_notice("cannot enter %s inside the sandbox; starting in /", workdir);
	return chdir("/") ? NULL : "/";
}
