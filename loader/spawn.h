/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Starts workloads. Each gets a monitor: a root process that is pid 1 of the workload's PID
 * namespace, stays outside the sandbox's cgroup and outlives the controller.
 */
#pragma once

#include "common/failure.h"
#include "loader/spawn_layout.h"

struct image;

/*
 * Whether Landlock and mounts can enforce the image's file rules. Refuses, naming the entry, one
 * that narrows a wider grant and is not a directory, and a `deny` entry that is absent.
 */
int spawn_check_landlock(const struct image *image, struct failure *failure);
