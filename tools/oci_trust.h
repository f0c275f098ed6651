/* SPDX-License-Identifier: Apache-2.0 */
/* Gives a container the instance's CA, in mounts of its own: its image is never written. */
#pragma once

#include "common/json.h"

/*
 * Mounts the trust directory at TRUST_CONTAINER_DIRECTORY, and the bundle over the image's own.
 * `root_fd` is the root of the process behind `pidfd`. Reports errors, and returns an exit status.
 */
int oci_trust_mount(int pidfd, int root_fd);

/* Adds the variables that name those files to an object of NAME: value. */
int oci_trust_add_variables(json_t *variables);
