/* SPDX-License-Identifier: Apache-2.0 */
/* Carries out the controller's commands; see protocol.h. The process ends when the socket does. */
#pragma once

#include "common/failure.h"

void commands_init(void);

/* Those that are waiting. */
void commands_run(void);

/* Answers a command that asked for it, with the failure's words if `result` is not 0. */
void command_confirm(int result, const struct failure *failure);
