/* SPDX-License-Identifier: Apache-2.0 */
/* The controller's answers to the questions of controller/proxy/protocol.h. */
#pragma once

#include "common/json.h"

struct ca;

/* Returns a new object, which is empty for a refusal; NULL if memory has run out. */
json_t *proxy_answer(struct ca *ca, const json_t *question);
