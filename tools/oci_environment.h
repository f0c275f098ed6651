/* SPDX-License-Identifier: Apache-2.0 */
/* Sets variables for a container's program. A hook runs too late to change config.json. */
#pragma once

#include "common/json.h"
#include "tools/oci_trace.h"

/* `variables` is an object of NAME: value. -E2BIG if the container has too many of its own. */
int oci_environment_set(const struct held_call *exec, const json_t *variables);
