/* SPDX-License-Identifier: Apache-2.0 */
/* The few lines that `run` prints when its command has ended. */
#pragma once

#include "common/audit_event.h"

/*
 * Says on stderr what the sandbox was refused since `since_ns` (from audit_now()), and how to
 * allow it. Silent if there was nothing, or if no controller answers. The sandbox may be gone.
 */
void denials_print_summary(uint32_t sandbox_id, uint64_t since_ns);
