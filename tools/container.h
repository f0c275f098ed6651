/* SPDX-License-Identifier: Apache-2.0 */
/* Finds a container's cgroup by the name that its engine or runtime gave it. */
#pragma once

#include "common/failure.h"

#include <limits.h>

/* The cgroup of the one running container with that id, which may be cut short as `ps` shows it. */
int container_find(const char *id, char ret_cgroup[PATH_MAX], struct failure *failure);

/*
 * Under systemd a runtime may keep the container's first process below the container's scope, and
 * start others beside it. Cuts such a path back to the scope.
 */
void container_widen_to_scope(const char *id, char *cgroup);
