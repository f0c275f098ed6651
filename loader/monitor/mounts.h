/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Mounting by descriptor, so that what was checked is what gets mounted. A tree is a descriptor
 * for mounts that are attached nowhere yet. Descriptors are returned, or a negative errno.
 */
#pragma once

#include "common/file.h"

#include <sys/mount.h>

/*
 * O_PATH, with the calling thread's rights. The compiler resolved every path, so a symlink on the
 * way has been put there since, perhaps by the workload, and is -ELOOP.
 */
int path_open(int dir_fd, const char *path);

/* Copies the mounts at and below `fd`, and sets MOUNT_ATTR_* flags on the copies. */
int tree_clone(int fd, uint64_t attributes);

/* A new file system. `options` holds keys and values in turn, then NULL. */
int tree_new(const char *type, const char *const *options, unsigned int attributes);

int tree_attach(int tree, int target_fd);

/* Changes the mount whose root is `fd`, and those below it. */
int tree_restrict(int fd, uint64_t attributes);
int tree_set_propagation(int fd, uint64_t propagation);

/* An empty directory or file to mount on, unless something has that name. */
int mount_point_make(int dir_fd, const char *name, bool is_directory, mode_t mode);

/* S_IFDIR and so on; 0 on failure. */
mode_t file_type(int fd);

struct mount_entry {
	uint64_t id;
	const char *device; /* "major:minor" */
	const char *root;   /* the path within its file system */
	const char *point;
	const char *type;
};

/* Includes mounts that others cover. */
struct mount_table {
	struct mount_entry *entries;
	size_t count;
	char *text;
};

int mount_table_read(int proc_fd, struct mount_table *table);
void mount_table_clear(struct mount_table *table);
#define mount_table_clear_at_scope_end mount_table_clear
