/* SPDX-License-Identifier: Apache-2.0 */
/* Where an instance keeps its state, and where osbpf's own programs are. */
#pragma once

#include "common/util.h"

#include <limits.h>

#define INSTANCE_VARIABLE "OSBPF_STATE_DIR"
#define INSTANCE_DEFAULT_DIR "/var/lib/osbpf"
#define INSTANCE_GROUP "osbpf"
#define INSTANCE_SOCKET "control.sock"
/* The exit status of a controller that finds another running, starting or stopping. */
#define INSTANCE_EXIT_BUSY 3

/* As the environment spells it. In the controller and its children it is absolute and real. */
const char *instance_dir(void);

/* Returns a blocking socket to the controller; -ECONNREFUSED when none runs. */
int instance_connect(void);

/* Returns a non-blocking listening socket that replaces any earlier one. */
int instance_listen(int state_fd);

/* The path of `osbpf-controller`, `osbpf-proxy` or `osbpf-monitor`, seen from any program. */
int instance_program(const char *name, char ret_path[PATH_MAX]);
