/* SPDX-License-Identifier: Apache-2.0 */
/* Takes from the proxy all that it does not need, before it reads a byte from a sandbox. */
#pragma once

#include "common/failure.h"

/* Becomes `nobody`, with no capability, no core file and a short list of system calls. */
int confine_self(struct failure *failure);
