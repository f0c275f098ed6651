/* SPDX-License-Identifier: Apache-2.0 */
/* Passes bytes, half-closes and resets between a client and its upstream, without reading them. */
#pragma once

#include "controller/proxy/session.h"
#include "controller/proxy/wire.h"

/* Makes the one pipe that all relays splice through. */
int relay_init(void);

/* Takes both wires. The upstream's address is the session's latest `peer`. */
void relay_start(struct session *session, struct wire *upstream);
