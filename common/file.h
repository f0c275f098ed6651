/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Whole-file reads and writes. What is read is NUL-terminated and freed by the caller; input
 * longer than `limit` is -EFBIG; `ret_size` may be NULL. Descriptors are close-on-exec.
 */
#pragma once

#include "common/util.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

DEFINE_AUTO(DIR *, closedir)

int fd_read_all(int fd, size_t limit, char **ret_text, size_t *ret_size);
int fd_write_all(int fd, const void *data, size_t size);

int file_read(int dir_fd, const char *path, size_t limit, char **ret_text, size_t *ret_size);

/* Writes to a file that exists, such as a cgroup's. */
int file_write(int dir_fd, const char *path, const char *text);

enum durability {
	SURVIVES_CRASH, /* of the process; enough for what ends at a reboot anyway */
	SURVIVES_POWER_LOSS,
};

/* Creates or replaces `name` in the directory; a reader sees the old or the new, whole. */
int file_replace(int dir_fd, const char *name, const void *data, size_t size, mode_t mode,
		 enum durability durability);

/* Returns a descriptor for the directory, made if absent. The last component is no symlink. */
int directory_ensure(int dir_fd, const char *name, mode_t mode);

/* Opens a directory for readdir(); NULL and errno on failure. */
DIR *directory_open(int dir_fd, const char *name);

/* The next entry other than "." and "..", or NULL. */
const struct dirent *directory_next(DIR *directory);

/* Returns a sealed memfd that holds the bytes. */
int memfd_from_bytes(const char *name, const void *data, size_t size);

/* Reads a peer's memfd. Any other file is -EBADF, since reading it could block for ever. */
int memfd_read(int fd, size_t limit, char **ret_text, size_t *ret_size);

/* Wipes and frees any heap block. */
void free_secret(void *block);

static inline void free_secret_at_scope_end(void *variable)
{
	free_secret(*(void **)variable);
}
