/* SPDX-License-Identifier: Apache-2.0 */
/* Pins the model of an inference call, leaving every other byte of the call as it was sent. */
#pragma once

#include "controller/proxy/memory.h"

/* Appends the JSON object to `out` with `model` as its only choice. -EBADMSG if it is no object. */
int model_pin(const char *text, size_t length, const char *model, struct buffer *out);
