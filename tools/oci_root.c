// SPDX-License-Identifier: Apache-2.0
#include "tools/oci_root.h"

#include "common/file.h"

#include <sys/syscall.h>

/* The kernel gives up on a `..` if anything on the host is renamed or mounted meanwhile. */
#define LOOKUP_TRIES 100

/* Engines supply these for every program to read, and images often link them elsewhere. */
static const char *const public_files[] = {
	"/etc/resolv.conf",
	"/etc/hosts",
	"/etc/hostname",
	"/etc/localtime",
};

static const struct {
	const char *link, *target;
} customary_links[] = {
	{ "/var/run", "/run" }, { "/bin", "/usr/bin" },	    { "/sbin", "/usr/sbin" },
	{ "/lib", "/usr/lib" }, { "/lib64", "/usr/lib64" },
};

int oci_root_open(int root_fd, const char *path, uint64_t resolve)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | resolve };
	int fd = -EAGAIN;

	for (int tries = 0; fd == -EAGAIN && tries < LOOKUP_TRIES; tries++) {
		fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
		if (fd < 0)
			fd = -errno;
	}
	return fd;
}

/* 0 unless the path leads to the root of a mount. */
static uint64_t mount_at(int root_fd, const char *path, uint64_t resolve)
{
	AUTO(close) int fd = oci_root_open(root_fd, path, resolve);
	struct statx status;

	if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &status))
		return 0;
	return status.stx_attributes & STATX_ATTR_MOUNT_ROOT ? status.stx_mnt_id : 0;
}

static bool is_in_place(int root_fd, const char *path)
{
	char usual[PATH_MAX];
	uint64_t mount;

	if (mount_at(root_fd, path, RESOLVE_NO_SYMLINKS))
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(public_files); i++)
		if (streq(path, public_files[i]))
			return true;
	for (size_t i = 0; i < ARRAY_SIZE(customary_links); i++) {
		if (!path_within(path, customary_links[i].link))
			continue;
		snprintf(usual, sizeof(usual), "%s%s", customary_links[i].target,
			 after_prefix(path, customary_links[i].link));
		mount = mount_at(root_fd, usual, RESOLVE_NO_SYMLINKS);
		return mount && mount == mount_at(root_fd, path, 0);
	}
	return false;
}

/* Whatever may hold data from outside. A bind mount can give any type. */
static bool is_volume(const json_t *mount)
{
	static const char *const fresh_types[] = { "proc",   "sysfs",  "tmpfs",	 "devpts",
						   "mqueue", "cgroup", "cgroup2" };
	const json_t *option;
	size_t i;

	json_array_foreach(json_object_get(mount, "options"), i, option)
		if (streq(json_string_value(option) ?: "", "bind") ||
		    streq(json_string_value(option) ?: "", "rbind"))
			return true;
	for (i = 0; i < ARRAY_SIZE(fresh_types); i++)
		if (streq(json_get_string(mount, "type") ?: "", fresh_types[i]))
			return false;
	return true;
}

int oci_root_check_volumes(int root_fd, const json_t *mounts, struct failure *failure)
{
	const json_t *mount;
	size_t i;

	json_array_foreach(mounts, i, mount) {
		const char *path = json_get_string(mount, "destination") ?: "";

		if (is_volume(mount) && !is_in_place(root_fd, path))
			return fail(
				failure, ELOOP,
				"the volume %s is not at that path, as when a link in the image leads it elsewhere; mount it at its real path",
				path);
	}
	return 0;
}
