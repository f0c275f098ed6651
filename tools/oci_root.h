/* SPDX-License-Identifier: Apache-2.0 */
/* Looks into a container's root, where the image chose every link. */
#pragma once

#include "common/failure.h"
#include "common/json.h"

#include <linux/openat2.h>

/* Opens a path as if there were no other root, with more RESOLVE_ flags if given. O_PATH. */
int oci_root_open(int root_fd, const char *path, uint64_t resolve);

/*
 * A runtime mounts a volume wherever the image's links lead, and a file has the rights of where it
 * is. Fails if that has moved one of config.json's `mounts` from where the policy expects it.
 */
int oci_root_check_volumes(int root_fd, const json_t *mounts, struct failure *failure);
