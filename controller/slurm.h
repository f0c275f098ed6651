/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "controller/sandbox.h"
#include "policy-compiler/image.h"

/* A new {"partitions", "max_nodes", "max_minutes"}, or NULL without a `slurm` section. */
json_t *slurm_describe_limits(const struct image *image);

/* Tells whoever stops a sandbox that can submit jobs that those go on. */
void slurm_notice_jobs(struct request *request, const struct sandbox *sandbox);
