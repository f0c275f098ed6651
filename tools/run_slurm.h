/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "common/channel.h"

/* Acts on a monitor's "slurm" message: see loader/monitor/slurm.h. */
void run_slurm_hear(const struct message *message);
