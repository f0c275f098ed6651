/* SPDX-License-Identifier: Apache-2.0 */
/* What the proxy talks to, for the targets that run it. */
#pragma once

#include "selftests/fuzz/peer.h"
#include "selftests/unit/proxy_fixture.h"

#define TENANT PROXY_FIXTURE_TENANT
/* What the stand-in for the controller gives every name. */
#define SYNTHETIC_ADDRESS 0x7f400001

/* Isolates the network, and starts the proxy with a stand-in for the controller. */
void world_start_proxy(void);

/* Runs the proxy until it falls quiet. `collect` reads what it sent, and says if there was any. */
void world_settle(bool (*collect)(void));

/* For peers. A server is trusted as localhost, and chooses HTTP/2 if it is told to and offered it.
 */
SSL_CTX *world_tls_client(void);
SSL_CTX *world_tls_server(bool prefers_http2);
