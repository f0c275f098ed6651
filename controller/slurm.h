/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "common/json.h"
#include "policy-compiler/image.h"

/* A new {"partitions", "max_nodes", "max_minutes"}, or NULL without a `slurm` section. */
json_t *slurm_describe_limits(const struct image *image);
