/* SPDX-License-Identifier: Apache-2.0 */
/* Chooses the filters that a request needs: most need none, and then nothing is allocated. */
#pragma once

#include "controller/proxy/exchange.h"

/* Called once for each request whose head the policy lets through. It may refuse the exchange. */
void filters_install(struct exchange *exchange);
