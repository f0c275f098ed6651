// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/hide.h"

#include "loader/monitor/monitor.h"

#include <linux/major.h>
#include <sys/sysmacros.h>

#define WAY_MODE 0111
/* Of MEM_MAJOR: mem, kmem and port. */
#define RAW_MEMORY_MINORS (1U << 1 | 1U << 2 | 1U << 4)

int hide_open(const char *path)
{
	int fd = path_open(AT_FDCWD, path);

	/* An NFS server may refuse root what it grants the user. */
	return fd == -EACCES ? monitor_open_as_caller(AT_FDCWD, path) : fd;
}

int hide_open_unseen(const char *path)
{
	AUTO(free) char *copy = strdup(path);
	int fd = copy ? path_open(AT_FDCWD, "/") : -ENOMEM;

	for (char *rest = copy, *name; fd >= 0 && (name = strsep(&rest, "/"));) {
		AUTO(close) int parent = fd;
		struct stat status;

		fd = monitor_open_as_caller(parent, *name ? name : ".");
		if (fd == -EACCES && !fstat(parent, &status) &&
		    status.st_uid == monitor.workload.uid)
			fd = path_open(parent, name);
	}
	return fd;
}

int hide_cover(int fd)
{
	AUTO(close) int device = -1;

	if (file_type(fd) == S_IFDIR)
		return tree_new("tmpfs", (const char *[]){ "mode", "0", NULL }, MOUNT_ATTR_NOEXEC);
	/* Opening a device on a nodev mount fails with EACCES. */
	device = path_open(AT_FDCWD, "/dev/null");
	return device < 0 ? device : tree_clone(device, MOUNT_ATTR_NODEV);
}

int hide_add_way(int cover, const char *path, bool is_directory)
{
	char way[PATH_MAX + 1];
	int err = fchmodat(cover, ".", WAY_MODE, 0) ? -errno : 0;

	for (const char *end = path; !err && *end;) {
		end = strchrnul(end + 1, '/');
		snprintf(way, sizeof(way), ".%.*s", (int)(end - path), path);
		err = mount_point_make(cover, way, *end || is_directory, WAY_MODE);
	}
	return err;
}

int hide_attach(int cover, int fd)
{
	return cover < 0 ? cover : tree_restrict(cover, MOUNT_ATTR_RDONLY) ?: tree_attach(cover, fd);
}

static int hide(const char *path, int fd)
{
	AUTO(close) int cover = hide_cover(fd);
	int err = hide_attach(cover, fd);

	return err ? monitor_fail(err, "cannot hide %s: %m", path) : 0;
}

static int identify(int fd, struct statx *ret_status)
{
	return statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, ret_status) ? -errno : 0;
}

/* `base` takes the place of `prefix` in `path`. */
static bool rebase(const char *path, const char *prefix, const char *base, char out[PATH_MAX])
{
	const char *rest = streq(prefix, "/") ? path : path + strlen(prefix);

	return path_within(path, prefix) &&
	       snprintf(out, PATH_MAX, "%s%s", streq(base, "/") && *rest ? "" : base, rest) <
		       PATH_MAX;
}

static int hide_alias(const char *alias, const struct statx *denied)
{
	AUTO(close) int fd = hide_open(alias);
	struct statx status;

	if (fd < 0 || identify(fd, &status) || status.stx_ino != denied->stx_ino ||
	    status.stx_dev_major != denied->stx_dev_major ||
	    status.stx_dev_minor != denied->stx_dev_minor)
		return 0;
	/* The policy may grant something below it by that name; it then stays covered too. */
	return hide(alias, fd);
}

int hide_aliases(const char *path, int fd)
{
	/* Read once: until every rule has been looked at, only covers are mounted. */
	static struct mount_table mounts;
	const struct mount_entry *own = NULL;
	char within[PATH_MAX];
	char alias[PATH_MAX];
	struct statx denied;
	int err = identify(fd, &denied);

	if (!err && !mounts.text)
		err = mount_table_read(monitor.host_proc, &mounts);
	for (size_t i = 0; !err && i < mounts.count; i++)
		if (mounts.entries[i].id == denied.stx_mnt_id)
			own = &mounts.entries[i];
	/* It is on a mount that came since, which is a cover. */
	if (!err && !own)
		return 0;
	if (err || !rebase(path, own->point, own->root, within))
		return monitor_fail(err ?: ENOENT, "cannot find the mount of %s: %m", path);
	for (size_t i = 0; !err && i < mounts.count; i++) {
		const struct mount_entry *other = &mounts.entries[i];

		if (streq(other->device, own->device) &&
		    rebase(within, other->root, other->point, alias) && !streq(alias, path) &&
		    !policy_grants(alias, FILE_READ))
			err = hide_alias(alias, &denied);
	}
	return err;
}

static bool workload_is_in(gid_t group)
{
	const struct account *user = &monitor.workload;

	for (size_t i = 0; i < user->group_count; i++)
		if (user->groups[i] == group)
			return true;
	return user->gid == group;
}

/* The kernel is asked, because an ACL can give more than the mode shows. An owner can chmod. */
static bool workload_can_open(const char *path, const struct stat *status)
{
	const int uses[] = { R_OK, S_ISDIR(status->st_mode) ? X_OK : W_OK };
	bool can = status->st_uid == monitor.workload.uid;

	if (can || !(status->st_mode & (S_IRWXG | S_IRWXO)))
		return can;
	account_enter(&monitor.workload);
	for (size_t i = 0; !can && i < ARRAY_SIZE(uses); i++)
		can = faccessat(AT_FDCWD, path, uses[i], AT_EACCESS) == 0;
	account_leave();
	return can;
}

static bool is_raw_device(const char *path, const struct stat *status)
{
	unsigned int driver = major(status->st_rdev), number = minor(status->st_rdev);
	bool is_memory =
		driver == MEM_MAJOR && number < CHAR_BIT && RAW_MEMORY_MINORS >> number & 1;

	return (S_ISBLK(status->st_mode) ||
		(S_ISCHR(status->st_mode) && (is_memory || driver == SCSI_GENERIC_MAJOR))) &&
	       workload_can_open(path, status);
}

typedef bool unwanted_fn(const char *path, const struct stat *status);

struct search {
	unwanted_fn *is_unwanted;
	char path[PATH_MAX];
};

static int search_entry(struct search *search, int dir_fd, const char *name);

static int search_directory(struct search *search, int dir_fd, const char *name)
{
	AUTO(closedir) DIR *directory = directory_open(dir_fd, name);
	int fd = directory ? dirfd(directory) : -1;
	size_t length = strlen(search->path);
	const struct dirent *entry;
	int err = 0;

	if (fd < 0 && errno != ENOENT && errno != EACCES)
		return monitor_fail(errno, "cannot search %s: %m", search->path);
	while (!err && fd >= 0 && (entry = directory_next(directory))) {
		if (entry->d_type == DT_LNK)
			continue;
		if (length + 1 + strlen(entry->d_name) >= PATH_MAX)
			return monitor_fail(ENAMETOOLONG, "cannot search %s: %m", search->path);
		stpcpy(stpcpy(search->path + length, "/"), entry->d_name);
		err = search_entry(search, fd, entry->d_name);
	}
	return err;
}

static int search_entry(struct search *search, int dir_fd, const char *name)
{
	AUTO(close) int fd = -1;
	struct stat status;

	if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW))
		return 0;
	if (search->is_unwanted(search->path, &status)) {
		fd = path_open(dir_fd, name);
		return fd < 0 ? 0 : hide(search->path, fd);
	}
	/* A cover shows in the mount table, which must not name what is in a closed directory. */
	if (S_ISDIR(status.st_mode) &&
	    (status.st_mode & S_IXOTH || workload_can_open(search->path, &status)))
		return search_directory(search, dir_fd, name);
	return 0;
}

/* Covers each unwanted file at or below `top`. */
static int hide_where(const char *top, unwanted_fn *is_unwanted)
{
	struct search search = { .is_unwanted = is_unwanted };

	snprintf(search.path, sizeof(search.path), "%s", top);
	return search_entry(&search, AT_FDCWD, top);
}

static bool is_private(const char *path, const struct stat *status)
{
	const struct image_file *deciding;

	if ((status->st_mode & (S_ISDIR(status->st_mode) ? S_IXOTH : S_IROTH)) ||
	    !workload_can_open(path, status))
		return false;
	FILE_RULES_FOREACH(rule) {
		if (rule->access != FILE_DENY && path_within(policy_text(rule->path), path))
			return false;
	}
	deciding = evaluate_file_rule(monitor.image, path);
	return deciding && (deciding->flags & FILE_WORLD_READABLE);
}

int hide_private_files(const char *top)
{
	return hide_where(top, is_private);
}

int hide_owners(int fd)
{
	struct mount_attr change = {
		.attr_set = MOUNT_ATTR_IDMAP,
		.userns_fd = (uint64_t)message_fd(&monitor.plan, plan_get("root_only")),
	};
	AUTO(close) int tree = -1;

	if (workload_is_in(0))
		return -EPERM;
	tree = tree_clone(fd, MOUNT_ATTR_RDONLY);
	if (tree >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH, &change, sizeof(change)))
		return -errno;
	return MOVE_FD(tree);
}

static bool is_one_of(const char *type, const char *const *types)
{
	for (; *types; types++)
		if (streq(type, *types))
			return true;
	return false;
}

static int tame_mount(const struct mount_entry *mount)
{
	static const char *const covered[] = { "proc", "bpf", "devpts", "mqueue", NULL };
	static const char *const read_only[] = { "cgroup", "cgroup2", "sysfs", NULL };
	bool covers = is_one_of(mount->type, covered);
	AUTO(close) int fd = -1;
	struct statx status;
	int err;

	if ((!covers && !is_one_of(mount->type, read_only)) || streq(mount->point, "/proc") ||
	    streq(mount->point, "/dev/pts") ||
	    !policy_grants(mount->point, covers ? FILE_READ : FILE_WRITE))
		return 0;
	fd = hide_open(mount->point);
	if (fd < 0 || (identify(fd, &status) == 0 && status.stx_mnt_id != mount->id))
		return 0;
	if (covers)
		return hide(mount->point, fd);
	err = tree_restrict(fd, MOUNT_ATTR_RDONLY);
	return err ? monitor_fail(err, "cannot make %s read-only: %m", mount->point) : 0;
}

int hide_kernel_interfaces(const struct mount_table *mounts)
{
	int err = policy_grants("/dev", FILE_READ) ? hide_where("/dev", is_raw_device) : 0;

	FILE_RULES_FOREACH(rule) {
		const char *path = policy_text(rule->path);

		if (!err && rule->origin == FILE_FROM_POLICY && rule->access != FILE_DENY &&
		    after_prefix(path, "/dev/") && !(rule->flags & FILE_PRIVATE))
			err = hide_where(path, is_raw_device);
	}
	for (size_t i = 0; !err && i < mounts->count; i++)
		err = tame_mount(&mounts->entries[i]);
	return err;
}
