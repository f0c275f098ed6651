// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/lasting.h"

#include "loader/monitor/layers.h"
#include "loader/monitor/mounts.h"

#define HOME_NAME "home"
#define BACKING_NAME "files"
#define CREATED_MODE 0755
#define HOME_MODE 0700

/* `mkdir -p` as the workload, through no symlink. */
static int make_directories(int dir_fd, const char *path, mode_t mode)
{
	AUTO(free) char *copy = strdup(path);
	int fd = copy ? path_open(dir_fd, ".") : -ENOMEM;

	account_enter(&monitor.workload);
	for (char *rest = copy, *name; fd >= 0 && (name = strsep(&rest, "/"));) {
		AUTO(close) int parent = fd;

		fd = path_open(parent, *name ? name : ".");
		if (fd == -ENOENT)
			fd = mount_point_make(parent, name, true, mode) ?: path_open(parent, name);
	}
	account_leave();
	return fd;
}

static int add_lasting_layer(const char *inside, enum layer_kind kind, const char *place,
			     mode_t mode)
{
	AUTO(close)
	int fd = make_directories(message_fd(&monitor.plan, plan_get("data_fd")), place, mode);
	int tree = fd < 0 ? fd : tree_clone(fd, MOUNT_ATTR_NODEV);

	/* A copy of a shared mount would pass what is mounted on it back to the host. */
	return layer_add(inside, kind, tree < 0 ? tree : tree_set_propagation(tree, MS_PRIVATE) ?: tree);
}

/* Relative to the caller's root. Returns whether a --mount supplies the path. */
static bool host_path_of(const char *inside, char ret_path[2 * PATH_MAX])
{
	const struct image_mount *found = NULL;

	for (uint32_t i = 0; i < monitor.image->mount_count; i++)
		if (path_within(inside, policy_text(monitor.image->mounts[i].inside)))
			found = &monitor.image->mounts[i];
	snprintf(ret_path, 2 * PATH_MAX, ".%s%s", found ? policy_text(found->host) : "",
		 inside + (found ? strlen(policy_text(found->inside)) : 0));
	return found;
}

/*
 * Root may create anything, but a policy written for a container should not leave /sandbox or
 * /app on the host. So root creates only a last component, and not at the top.
 */
static int create_for_workload(char *host_path)
{
	char *name = strrchr(host_path, '/');
	AUTO(close) int parent = -1;
	AUTO(close) int fd = -1;

	*name++ = '\0';
	if (monitor.caller.uid != 0 || streq(host_path, "."))
		return -EACCES;
	parent = path_open(plan_fd(SPAWN_FD_ROOT), host_path);
	if (parent < 0 || mkdirat(parent, name, CREATED_MODE))
		return -EACCES;
	fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	return fd < 0 || fchown(fd, monitor.workload.uid, monitor.workload.gid) ? -errno : 0;
}

static int create_or_back(const char *inside)
{
	const struct layer *above = layer_at(inside);
	char host_path[2 * PATH_MAX];
	char place[2 * PATH_MAX];
	bool mounted = host_path_of(inside, host_path);
	AUTO(close) int fd = monitor_open_as_caller(plan_fd(SPAWN_FD_ROOT), host_path);

	/* Below a backed directory, it lies in the same tree of the data directory. */
	if (mounted || !above || above->kind != LAYER_SHARED) {
		if (fd >= 0 ||
		    (fd = make_directories(plan_fd(SPAWN_FD_ROOT), host_path, CREATED_MODE)) >= 0)
			return 0;
		if (fd != -EACCES && fd != -EPERM && fd != -EROFS)
			return monitor_fail(fd, "cannot create %s: %m", inside);
		if (create_for_workload(host_path) == 0)
			return 0;
	}
	snprintf(place, sizeof(place), BACKING_NAME "%s", inside);
	if (!above || above->kind != LAYER_SHARED)
		monitor_notice("%s is kept in %s/%s", inside, json_string_value(plan_get("data")),
			       place);
	return add_lasting_layer(inside, LAYER_SHARED, place, CREATED_MODE);
}

int lasting_prepare(void)
{
	const struct image_settings *settings = monitor.image->settings;
	int err = 0;

	if (settings->private_home && json_is_true(plan_get("keeps_home")))
		err = add_lasting_layer(policy_text(settings->home), LAYER_PRIVATE, HOME_NAME,
					HOME_MODE);
	FILE_RULES_FOREACH(rule) {
		if (!err && (rule->flags & FILE_CREATE))
			err = create_or_back(policy_text(rule->path));
	}
	return err;
}
