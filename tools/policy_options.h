/* SPDX-License-Identifier: Apache-2.0 */
/* What `load` and `run` both say about a sandbox's policy. */
#pragma once

#include "tools/client.h"

/*
 * An argp child for --workdir, --mount, --binary, --gpu, --backend and --provider. Its input is
 * the request (struct message *), whose "settings" it fills for sandbox_load().
 */
extern const struct argp policy_options_argp;

/* Reads a policy file into the request. Returns an exit status, as in client.h. */
int policy_options_add_file(struct message *request, const char *path);
