/* SPDX-License-Identifier: Apache-2.0 */
/* What the proxy talks to, for the targets that run it. */
#pragma once

#include "selftests/fuzz/fuzz.h"
#include "selftests/unit/proxy_fixture.h"

#define TENANT PROXY_FIXTURE_TENANT
/* What the stand-in for the controller gives every name. */
#define SYNTHETIC_ADDRESS 0x7f400001

/* Isolates the network, and starts the proxy with a stand-in for the controller. */
void world_start_proxy(void);

/* Runs the proxy until it falls quiet. `collect` reads what it sent, and says if there was any. */
void world_settle(bool (*collect)(void));

/* Appends what is waiting, and says if there was any. Closes a socket that has been reset. */
bool world_receive(int *fd, struct buffer *received);
