/* SPDX-License-Identifier: Apache-2.0 */
/* The proxy in this process, between socket pairs and a loopback upstream. */
#pragma once

#include "bpf/abi.h"
#include "controller/proxy/tenant.h"

#define PROXY_FIXTURE_BINARY "/opt/client"
#define PROXY_FIXTURE_SOCKETS 400
#define PROXY_FIXTURE_TENANT 1
#define PROXY_FIXTURE_TURNS_MAX 100000

struct proxy_fixture {
	int listener; /* The upstream's; non-blocking. */
	uint16_t port;
	struct osbpf_sandbox kernel_rows[PROXY_FIXTURE_TENANT + 1];
	unsigned int denials; /* That were logged. */
};

extern struct proxy_fixture proxy_fixture;

int proxy_fixture_set_up(void **state);

/* One turn of the proxy's loop, which never blocks. */
void proxy_fixture_turn(void);

/* What the kernel would say of PROXY_FIXTURE_BINARY dialling the host at the upstream's port. */
struct osbpf_flow proxy_fixture_flow(const char *host);

/* Returns the client's end of a new connection. */
int proxy_fixture_connect(uint32_t tenant, const struct osbpf_flow *flow);

/* Removes the tenant. Once every peer has gone, it must hold nothing. */
void proxy_fixture_assert_released(uint32_t id);
