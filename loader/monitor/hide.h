/* SPDX-License-Identifier: Apache-2.0 */
/* Covers what a Landlock grant reaches but the policy does not mean. */
#pragma once

#include "loader/monitor/mounts.h"

/*
 * Opens a path in order to restrict it, and for nothing else, with root's rights: a workload that
 * had closed a directory above it could open that again once the path had been passed over.
 */
int hide_open(const char *path);

/*
 * For a path that the caller could not see at the load, and must not learn of now: it uses root's
 * rights only in directories that the workload owns.
 */
int hide_open_unseen(const char *path);

/* A tree of the same kind as `fd` that cannot be opened. */
int hide_cover(int fd);

/* Lets a path below the cover be reached, but nothing be listed, so that it can be mounted on. */
int hide_add_way(int cover, const char *path, bool is_directory);

int hide_attach(int cover, int fd);

/*
 * Landlock grants a directory wherever it is mounted. Covers the other places that show the denied
 * directory `fd`, unless the policy grants them.
 */
int hide_aliases(const char *path, int fd);

/*
 * Returns a tree of `fd` in which no file seems to belong to the workload's user or groups, so that
 * only what anyone may read is readable. Fails where the file system has no ID-mapped mounts.
 */
int hide_owners(int fd);

/* For those file systems: covers each such file that is there now. */
int hide_private_files(const char *top);

/* Covers raw devices and the host's processes, and makes cgroups read-only, in granted trees. */
int hide_kernel_interfaces(const struct mount_table *mounts);
