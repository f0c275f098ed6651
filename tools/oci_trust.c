// SPDX-License-Identifier: Apache-2.0
#include "tools/oci_trust.h"

#include "common/file.h"
#include "common/instance.h"
#include "common/trust_variables.h"
#include "tools/command.h"
#include "tools/oci_root.h"

#include <sched.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/wait.h>

/* Where Debian, Alpine, Fedora and SUSE keep their roots, for programs that clear the variables. */
static const char *const system_bundles[] = {
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/ssl/cert.pem",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
};

static int clone_read_only(const char *name)
{
	struct mount_attr attributes = {
		.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
			    MOUNT_ATTR_NOEXEC,
		.propagation = MS_PRIVATE,
	};
	AUTO(close) int fd = -1;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/" TRUST_DIRECTORY "/%s", instance_dir(), name);
	fd = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH, &attributes, sizeof(attributes)) < 0)
		return -errno;
	return MOVE_FD(fd);
}

/* A volume is the host's, and a mount made on one can propagate there: this stays off them. */
static int cover_bundle(int root_fd, const char *path, int bundle_fd)
{
	AUTO(close) int fd = oci_root_open(root_fd, path, RESOLVE_NO_XDEV);
	struct stat status;

	if (fd < 0)
		return fd == -EAGAIN ? fd : 0;
	if (fstat(fd, &status) < 0 ||
	    (S_ISREG(status.st_mode) &&
	     move_mount(bundle_fd, "", fd, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH)))
		return -errno;
	return 0;
}

static int mount_directory(int root_fd, int directory_fd, dev_t host_devices,
			   struct failure *failure)
{
	const char *name = after_prefix(TRUST_CONTAINER_DIRECTORY, "/dev/");
	AUTO(close) int dev_fd = oci_root_open(root_fd, "/dev", RESOLVE_NO_SYMLINKS);
	struct stat status;

	if (dev_fd < 0 || fstat(dev_fd, &status) < 0)
		return fail(failure, dev_fd < 0 ? dev_fd : errno, "cannot open its /dev: %m");
	if (status.st_dev == host_devices)
		return fail(failure, EXDEV, "its /dev is the host's; pass single devices instead");
	/* A file system of another user namespace takes files only from that namespace's ids. */
	setfsgid(status.st_gid);
	setfsuid(status.st_uid);
	if ((mkdirat(dev_fd, name, S_IRWXU) < 0 && errno != EEXIST) ||
	    move_mount(directory_fd, "", dev_fd, name, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return fail(failure, errno, "cannot mount " TRUST_CONTAINER_DIRECTORY ": %m");
	return 0;
}

/* Leaves this process in the container's mount namespace. The descriptors go when it ends. */
static int enter_and_mount(int pidfd, int root_fd, struct failure *failure)
{
	int directory_fd = clone_read_only("."), bundle_fds[ARRAY_SIZE(system_bundles)];
	int err = MIN(directory_fd, 0);
	struct stat devices;

	for (size_t i = 0; i < ARRAY_SIZE(system_bundles) && !err; i++) {
		bundle_fds[i] = clone_read_only(TRUST_BUNDLE);
		err = MIN(bundle_fds[i], 0);
	}
	if (err)
		return fail(failure, err, "cannot take %s/" TRUST_DIRECTORY ": %m", instance_dir());
	if (stat("/dev", &devices) < 0 || setns(pidfd, CLONE_NEWNS) < 0)
		return fail(failure, errno, "cannot enter its mount namespace: %m");
	for (size_t i = 0; i < ARRAY_SIZE(system_bundles); i++) {
		err = cover_bundle(root_fd, system_bundles[i], bundle_fds[i]);
		if (err)
			return fail(failure, err, "cannot cover %s: %m", system_bundles[i]);
	}
	return mount_directory(root_fd, directory_fd, devices.st_dev, failure);
}

int oci_trust_mount(int pidfd, int root_fd)
{
	struct failure failure;
	pid_t child = fork();
	int status;

	if (child == 0) {
		if (enter_and_mount(pidfd, root_fd, &failure) == 0)
			_exit(0);
		report("the container cannot be given the CA: %s", failure.text);
		_exit(EXIT_FAILURE);
	}
	if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) {
		report("the container cannot be given the CA: %m");
		return EXIT_FAILURE;
	}
	return status ? EXIT_FAILURE : 0;
}

int oci_trust_add_variables(json_t *variables)
{
	for (size_t i = 0; i < ARRAY_SIZE(trust_variables); i++)
		if (json_object_set_new(variables, trust_variables[i].name,
					json_sprintf("%s" TRUST_CONTAINER_DIRECTORY "/%s",
						     trust_variables[i].prefix,
						     trust_variables[i].file)))
			return -ENOMEM;
	return 0;
}
