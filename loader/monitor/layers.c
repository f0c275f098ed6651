// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/layers.h"

#include "loader/monitor/mounts.h"

#include <utlist.h>

#define MOUNT_POINT_MODE 0755

static struct layer *layers;

/* The file systems that stand in for host directories. */
static dev_t *stand_ins;
static size_t stand_in_count;

int layer_add(const char *inside, enum layer_kind kind, int tree)
{
	struct layer *layer = tree < 0 ? NULL : malloc(sizeof(*layer));

	if (!layer)
		return monitor_fail(tree < 0 ? tree : ENOMEM, "cannot mount %s: %m", inside);
	*layer = (struct layer){ inside, kind, .tree = tree };
	DL_APPEND(layers, layer);
	return 0;
}

const struct layer *layer_at(const char *path)
{
	const struct layer *found = NULL;
	const struct layer *layer;

	DL_FOREACH(layers, layer)
		if (path_within(path, layer->inside) &&
		    (!found || strlen(layer->inside) >= strlen(found->inside)))
			found = layer;
	return found;
}

static bool is_stand_in(int dir_fd)
{
	struct stat status;

	if (!stand_in_count || fstat(dir_fd, &status))
		return false;
	for (size_t i = 0; i < stand_in_count; i++)
		if (stand_ins[i] == status.st_dev)
			return true;
	return false;
}

static int copy_symlink(int source, int to_dir, const char *name)
{
	char target[PATH_MAX] = {};

	if (readlinkat(source, "", target, sizeof(target) - 1) < 0)
		return -errno;
	return symlinkat(target, to_dir, name) ? -errno : 0;
}

static int copy_entry(int from_dir, int to_dir, const char *name)
{
	AUTO(close) int source = openat(from_dir, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	AUTO(close) int tree = -1;
	AUTO(close) int target = -1;
	mode_t type = file_type(source);
	int err;

	/* It has just gone, or it is a FUSE mount that admits only its owner. */
	if (source < 0 || !type)
		return 0;
	if (type == S_IFLNK)
		return copy_symlink(source, to_dir, name);
	err = mount_point_make(to_dir, name, type == S_IFDIR, MOUNT_POINT_MODE);
	tree = tree_clone(source, 0);
	target = path_open(to_dir, name);
	return err ?: tree_attach(tree, target);
}

static int remember_stand_in(int tree)
{
	dev_t *grown = reallocarray(stand_ins, stand_in_count + 1, sizeof(*stand_ins));
	struct stat status;

	if (!grown)
		return -ENOMEM;
	stand_ins = grown;
	if (fstat(tree, &status))
		return -errno;
	stand_ins[stand_in_count++] = status.st_dev;
	return 0;
}

/* Covers a host directory with a tmpfs that shows the same entries, and returns that. */
static int stand_in_for(int dir_fd, bool is_root)
{
	AUTO(close) int tree = tree_new("tmpfs", (const char *[]){ "mode", "755", NULL }, 0);
	AUTO(closedir) DIR *directory = NULL;
	const struct dirent *entry;
	int original, err;

	/* The copy shows every name, so the caller must be able to list and search the original. */
	account_enter(&monitor.caller);
	directory = directory_open(dir_fd, ".");
	account_leave();
	if (!directory || (original = dirfd(directory)) < 0)
		return -errno;
	err = tree_attach(tree, dir_fd);
	while (!err && (entry = directory_next(directory)))
		err = copy_entry(original, tree, entry->d_name);
	if (!err && is_root && (fchdir(tree) || chroot(".")))
		err = -errno;
	return err ?: remember_stand_in(tree) ?: MOVE_FD(tree);
}

static int make_as(const struct account *account, int dir_fd, const char *name, bool is_directory)
{
	int err;

	account_enter(account);
	err = mount_point_make(dir_fd, name, is_directory, MOUNT_POINT_MODE);
	account_leave();
	return err;
}

/* `*dir_fd` is the directory at `parent`, and may be replaced. */
static int make_component(int *dir_fd, const char *parent, const char *name, bool is_directory)
{
	if (!is_stand_in(*dir_fd)) {
		int stand_in;

		if (layer_is_private_at(parent) || policy_grants(parent, FILE_WRITE)) {
			int err = make_as(&monitor.workload, *dir_fd, name, is_directory);

			/* A stand-in for a writable directory would lose what is written there. */
			if (err != -EACCES && err != -EROFS)
				return err;
		}
		stand_in = stand_in_for(*dir_fd, streq(parent, "/"));
		if (stand_in < 0)
			return stand_in;
		close(*dir_fd);
		*dir_fd = stand_in;
	}
	return mount_point_make(*dir_fd, name, is_directory, MOUNT_POINT_MODE);
}

int layers_make_path(const char *path, bool is_directory)
{
	AUTO(close) int fd = monitor_open_as_caller(AT_FDCWD, path);
	char parent[PATH_MAX];
	char name[NAME_MAX + 1];

	if (fd != -ENOENT)
		return MOVE_FD(fd);
	fd = path_open(AT_FDCWD, "/");
	for (const char *start = path, *end; fd >= 0 && *start; start = end) {
		int next;

		end = strchrnul(start + 1, '/');
		snprintf(parent, sizeof(parent), "%.*s", (int)MAX(start - path, 1), path);
		if (snprintf(name, sizeof(name), "%.*s", (int)(end - start - 1), start + 1) >
		    NAME_MAX)
			return -ENAMETOOLONG;
		next = monitor_open_as_caller(fd, name);
		if (next == -ENOENT)
			next = make_component(&fd, parent, name, *end || is_directory)
				       ?: monitor_open_as_caller(fd, name);
		close(fd);
		fd = next;
	}
	return MOVE_FD(fd);
}

static int compare_layers(const struct layer *a, const struct layer *b)
{
	return strcmp(a->inside, b->inside);
}

int layers_attach(void)
{
	struct layer *layer;

	/* The sort is stable, so of two layers at one path the later stays on top. */
	DL_SORT(layers, compare_layers);
	DL_FOREACH(layers, layer) {
		AUTO(close) int tree = MOVE_FD(layer->tree);
		AUTO(close)
		int target = layers_make_path(layer->inside, file_type(tree) == S_IFDIR);
		int err = tree_attach(tree, target);

		if (err && json_is_true(plan_get("keeps_home")) &&
		    path_within(layer->inside, policy_text(monitor.image->settings->home)))
			return monitor_fail(err,
					    "cannot mount %s: %m; something in the private home, "
					    "%s/home, may be in the way",
					    layer->inside, json_string_value(plan_get("data")));
		if (err)
			return monitor_fail(err, "cannot mount %s: %m", layer->inside);
	}
	return 0;
}
