/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "common/channel.h"

/* Sends a `run` request, and stays with the workload. Returns the exit status. */
int run_command(struct message *request);
