/* SPDX-License-Identifier: Apache-2.0 */
/* Gets a hook's words to the user. runc passes them on, but crun does not, and a keeper has no one.
 */
#pragma once

#include "common/util.h"

bool oci_stderr_is_discarded(void);

/* Takes the standard error of the process behind `pidfd`, which is also the runtime's at first. */
void oci_stderr_borrow(int pidfd);

/*
 * Adds a line to the file that follows --log in the runtime's arguments (an argz). While that holds
 * only the runtime's "error executing hook", Podman shows it in place of the standard error.
 */
void oci_stderr_refer_from_log(const char *arguments, size_t size);
