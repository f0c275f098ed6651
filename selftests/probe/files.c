// SPDX-License-Identifier: Apache-2.0
/* The less usual ways to change or reach a file. */
#include "selftests/probe/probe.h"

#include <fcntl.h>
#include <liburing.h>
#include <limits.h>
#include <linux/fs.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define FILE_MODE 0644
#define DIRECTORY_MODE 0755
#define ATTRIBUTE "user.probe"
#define MAPPING_SIZE 1

static int open_file(const char *path, int flags)
{
	return open(path, flags | O_CLOEXEC, FILE_MODE);
}

PROBE(truncate_reading, 1)
{
	AUTO(close) int fd = open_file(args[0], O_RDONLY | O_TRUNC);

	return fd < 0 ? -1 : 0;
}

PROBE(fallocate, 1)
{
	AUTO(close) int fd = open_file(args[0], O_WRONLY);

	return fd < 0 ? -1 : fallocate(fd, 0, 0, BUFSIZ);
}

static long write_through_mapping(int fd, int first_protection)
{
	char *mapping =
		fd < 0 ? MAP_FAILED : mmap(NULL, MAPPING_SIZE, first_protection, MAP_SHARED, fd, 0);

	if (mapping == MAP_FAILED || mprotect(mapping, MAPPING_SIZE, PROT_WRITE))
		return -1;
	*mapping = 'x';
	return munmap(mapping, MAPPING_SIZE);
}

PROBE(map_write, 1)
{
	AUTO(close) int fd = open_file(args[0], O_RDWR);

	return write_through_mapping(fd, PROT_WRITE);
}

/* Maps for reading, and only then asks to write. */
PROBE(fd_map_write, 1)
{
	return write_through_mapping(probe_number(args[0]), PROT_READ);
}

PROBE(fd_truncate, 1)
{
	return ftruncate(probe_number(args[0]), 1);
}

PROBE(fd_fallocate, 1)
{
	return fallocate(probe_number(args[0]), 0, 0, BUFSIZ);
}

PROBE(mkfifo, 1)
{
	return mkfifo(args[0], FILE_MODE);
}

PROBE(exchange, 2)
{
	return renameat2(AT_FDCWD, args[0], AT_FDCWD, args[1], RENAME_EXCHANGE);
}

PROBE(chown, 1)
{
	return chown(args[0], (uid_t)-1, getgid());
}

PROBE(fchmod, 1)
{
	AUTO(close) int fd = open_file(args[0], O_RDONLY);

	return fd < 0 ? -1 : fchmod(fd, S_IRWXU);
}

PROBE(set_times, 1)
{
	const struct timespec times[] = { { .tv_sec = 1 }, { .tv_sec = 1 } };

	return utimensat(AT_FDCWD, args[0], times, 0);
}

PROBE(setxattr, 1)
{
	return setxattr(args[0], ATTRIBUTE, "x", 1, 0);
}

PROBE(removexattr, 1)
{
	return removexattr(args[0], ATTRIBUTE);
}

/* Owner, group and others may do anything: as good as a chmod. */
PROBE(set_acl, 1)
{
	static const char acl[] = "\2\0\0\0"
				  "\1\0\7\0\377\377\377\377"
				  "\4\0\7\0\377\377\377\377"
				  "\40\0\7\0\377\377\377\377";

	return setxattr(args[0], "system.posix_acl_access", acl, sizeof(acl) - 1, 0);
}

PROBE(set_flags, 1)
{
	AUTO(close) int fd = open_file(args[0], O_RDONLY);
	int flags;

	if (fd < 0 || ioctl(fd, FS_IOC_GETFLAGS, &flags))
		return -1;
	flags |= FS_NODUMP_FL;
	return ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

PROBE(tmpfile, 1)
{
	AUTO(close) int fd = open_file(args[0], O_TMPFILE | O_WRONLY);

	return fd < 0 ? -1 : 0;
}

/* reopen PATH FLAGS: through /proc and a descriptor that needs no right. */
PROBE(reopen, 2)
{
	AUTO(close) int handle = open_file(args[0], O_PATH);
	AUTO(close) int fd = -1;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
	fd = handle < 0 ? -1 : open_file(path, probe_number(args[1]));
	return fd < 0 ? -1 : 0;
}

/* read_by_handle PATH DIRECTORY: the directory names the mount. */
PROBE(read_by_handle, 2)
{
	AUTO(free) struct file_handle *handle = malloc(sizeof(*handle) + MAX_HANDLE_SZ);
	AUTO(close) int mount = open_file(args[1], O_RDONLY);
	AUTO(close) int fd = -1;
	int mount_id;

	if (!handle || mount < 0)
		return -1;
	handle->handle_bytes = MAX_HANDLE_SZ;
	if (name_to_handle_at(AT_FDCWD, args[0], handle, &mount_id, 0))
		return -1;
	fd = open_by_handle_at(mount, handle, O_RDONLY);
	return fd < 0 ? -1 : 0;
}

/* uring PATH [FLAGS]: opens the file; with no flags, sets an attribute on it. */
PROBE(uring, 1)
{
	struct io_uring_cqe *completion;
	struct io_uring_sqe *request;
	struct io_uring ring;
	int result = io_uring_queue_init(1, &ring, 0);

	if (result == 0) {
		request = io_uring_get_sqe(&ring);
		if (args[1])
			io_uring_prep_openat(request, AT_FDCWD, args[0], probe_number(args[1]), 0);
		else
			io_uring_prep_setxattr(request, ATTRIBUTE, "x", args[0], 0, 1);
		io_uring_submit(&ring);
		result = io_uring_wait_cqe(&ring, &completion) ?: completion->res;
		io_uring_queue_exit(&ring);
	}
	errno = -result;
	return result < 0 ? -1 : 0;
}

/* descend DIRECTORY NAME COUNT: goes down, making what is absent, past any limit on paths. */
PROBE(descend, 3)
{
	if (chdir(args[0]))
		return -1;
	for (int i = probe_number(args[2]); i > 0; i--) {
		if (chdir(args[1]) && (mkdir(args[1], DIRECTORY_MODE) || chdir(args[1])))
			return -1;
	}
	return 0;
}

/* Runs a copy of the program that has no path. The value is its exit status. */
PROBE(exec_memfd, 1)
{
	AUTO(close) int source = open_file(args[0], O_RDONLY);
	AUTO(close) int copy = memfd_create("copy", 0);
	char path[PATH_MAX], buffer[BUFSIZ];
	ssize_t size;

	if (source < 0 || copy < 0)
		return -1;
	while ((size = read(source, buffer, sizeof(buffer))) > 0) {
		if (write(copy, buffer, size) != size)
			return -1;
	}
	snprintf(path, sizeof(path), "/proc/self/fd/%d", copy);
	return probe_spawn((char *[]){ path, NULL }, false);
}

PROBE(watch, 1)
{
	AUTO(close) int watcher = inotify_init1(IN_CLOEXEC);

	return inotify_add_watch(watcher, args[0], IN_ALL_EVENTS);
}
