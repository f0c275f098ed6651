// SPDX-License-Identifier: Apache-2.0
#include "common/file.h"

#include <limits.h>
#include <malloc.h>
#include <sys/mman.h>

#define FIRST_READ_SIZE 4096
#define ALL_SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)

static int read_to_end(int fd, size_t capacity, size_t limit, char **ret_text, size_t *ret_size)
{
	AUTO(free) char *text = malloc(capacity + 1);
	size_t size = 0;
	ssize_t got;

	if (!text)
		return -ENOMEM;
	while ((got = TEMP_FAILURE_RETRY(read(fd, text + size, capacity - size))) > 0) {
		size += (size_t)got;
		if (size > limit)
			return -EFBIG;
		if (size == capacity) {
			char *larger = realloc(text, (capacity *= 2) + 1);

			if (!larger)
				return -ENOMEM;
			text = larger;
		}
	}
	if (got < 0)
		return -errno;

	text[size] = '\0';
	*ret_text = MOVE(text);
	if (ret_size)
		*ret_size = size;
	return 0;
}

int fd_read_all(int fd, size_t limit, char **ret_text, size_t *ret_size)
{
	return read_to_end(fd, FIRST_READ_SIZE, limit, ret_text, ret_size);
}

int fd_write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t put = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));

		if (put < 0)
			return -errno;
		done += (size_t)put;
	}
	return 0;
}

int file_read(int dir_fd, const char *path, size_t limit, char **ret_text, size_t *ret_size)
{
	AUTO(close) int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	return fd < 0 ? -errno : fd_read_all(fd, limit, ret_text, ret_size);
}

int file_write(int dir_fd, const char *path, const char *text)
{
	AUTO(close) int fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC | O_NOCTTY);

	return fd < 0 ? -errno : fd_write_all(fd, text, strlen(text));
}

int file_replace(int dir_fd, const char *name, const void *data, size_t size, mode_t mode,
		 enum durability durability)
{
	bool sync = durability == SURVIVES_POWER_LOSS;
	AUTO(close) int fd = -1;
	char draft[NAME_MAX + 1];
	int err;

	if (snprintf(draft, sizeof(draft), ".%s.new", name) >= (int)sizeof(draft))
		return -ENAMETOOLONG;
	fd = openat(dir_fd, draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
	if (fd < 0)
		return -errno;

	err = fd_write_all(fd, data, size);
	if (!err &&
	    (fchmod(fd, mode) || (sync && fsync(fd)) || renameat(dir_fd, draft, dir_fd, name)))
		err = -errno;
	if (err) {
		unlinkat(dir_fd, draft, 0);
		return err;
	}
	return sync && fsync(dir_fd) ? -errno : 0;
}

int directory_ensure(int dir_fd, const char *name, mode_t mode)
{
	int fd;

	if (mkdirat(dir_fd, name, mode) && errno != EEXIST)
		return -errno;
	fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

DIR *directory_open(int dir_fd, const char *name)
{
	AUTO(close) int fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *directory = fd < 0 ? NULL : fdopendir(fd);

	if (directory)
		fd = -1;
	return directory;
}

const struct dirent *directory_next(DIR *directory)
{
	const struct dirent *entry;

	do
		entry = readdir(directory);
	while (entry && (streq(entry->d_name, ".") || streq(entry->d_name, "..")));
	return entry;
}

int memfd_from_bytes(const char *name, const void *data, size_t size)
{
	AUTO(close) int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	int err;

	if (fd < 0)
		return -errno;
	err = fd_write_all(fd, data, size);
	if (err)
		return err;
	if (fcntl(fd, F_ADD_SEALS, ALL_SEALS) || lseek(fd, 0, SEEK_SET) < 0)
		return -errno;
	return MOVE_FD(fd);
}

int memfd_read(int fd, size_t limit, char **ret_text, size_t *ret_size)
{
	struct stat status;

	if (fcntl(fd, F_GET_SEALS) < 0 || fstat(fd, &status) || lseek(fd, 0, SEEK_SET) < 0)
		return -EBADF;
	if ((size_t)status.st_size > limit)
		return -EFBIG;
	/* One block of the right size leaves no copy of a secret behind. */
	return read_to_end(fd, (size_t)status.st_size + 1, limit, ret_text, ret_size);
}

void free_secret(void *block)
{
	if (block)
		explicit_bzero(block, malloc_usable_size(block));
	free(block);
}
