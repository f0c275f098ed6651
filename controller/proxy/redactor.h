/* SPDX-License-Identifier: Apache-2.0 */
/* Replaces what a regular expression matches in a payload, with a bound on the work done. */
#pragma once

#include "controller/proxy/memory.h"

#define REDACTION_PAYLOAD_MAX (256U << 10)

/* For one payload, in bytes passed over: one pattern must not stall every sandbox's traffic. */
#define REDACTION_BUDGET (64U << 20)

/*
 * Spends from *budget. Bytes that are not UTF-8 match nothing. The payload stays as it was after
 * -E2BIG (too much work) or -EINVAL (not a pattern).
 */
int redact(const char *pattern, struct buffer *payload, size_t *budget);
