/* SPDX-License-Identifier: Apache-2.0 */
/* Answers requests to http://policy.local by putting them to the controller. */
#pragma once

#include "controller/proxy/exchange.h"

/* False, having done nothing, if the request is for another host. */
bool advisor_install(struct exchange *exchange);
