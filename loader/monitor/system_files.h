/* SPDX-License-Identifier: Apache-2.0 */
/* The files of /etc that a workload sees in place of the host's. */
#pragma once

/* The workload's HOME. */
const char *system_files_home(void);

/*
 * Adds layers for passwd and group, which name the workload's ids with no name service, and for
 * the CA bundle, which is all that some clients read. The files live in a tmpfs that is mounted
 * at `hiding_place`, for a later layer to cover.
 */
int system_files_add(const char *hiding_place);
