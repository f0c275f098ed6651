/* SPDX-License-Identifier: Apache-2.0 */
/* Puts a request's head to the policy. */
#pragma once

#include "controller/proxy/exchange.h"

/* Makes the head canonical and installs its filters; or refuses the exchange and returns false. */
bool judge_request(struct exchange *exchange);

/* After a reload. `old_middlewares` is the session's mask under the old image. */
void judge_again(struct exchange *exchange, uint32_t old_middlewares);

void judge_log_allowed(struct exchange *exchange);

/* The destination as `Host` spells it, in the head's arena. */
const char *judge_authority(struct head *head, const struct destination *destination);
