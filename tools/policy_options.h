/* SPDX-License-Identifier: Apache-2.0 */
/* What `load` and `run` both say about a sandbox's policy. */
#pragma once

#include "tools/client.h"

/*
 * An argp child for --workdir, --mount, --binary, --gpu, --backend, --provider and --boundary. Its
 * input is the request (struct message *), whose "settings" it fills for sandbox_load().
 */
extern const struct argp policy_options_argp;

/* Reads a policy file into the request. Returns an exit status, as in client.h. */
int policy_options_add_file(struct message *request, const char *path);

/* From an argp parser: passes a policy file as the "boundary" of `object`, or exits. */
void policy_options_set_boundary(struct message *request, json_t *object, const char *path);
