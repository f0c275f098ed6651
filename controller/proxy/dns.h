/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Answers a sandbox's DNS queries with synthetic addresses, which the kernel maps back to names.
 * No query is passed on, and only an allowed name is ever resolved.
 */
#pragma once

#include "bpf/abi.h"
#include "controller/proxy/tenant.h"

/* Where an answer goes. `answer` is called once; with NULL if there is none to give. */
struct dns_asker {
	void (*answer)(struct dns_asker *asker, const uint8_t *packet, size_t size);
};

void dns_query(struct tenant *tenant, const struct osbpf_flow *flow, const uint8_t *packet,
	       size_t size, struct dns_asker *asker);

/* Takes a connection to port 53. */
void dns_serve_stream(struct tenant *tenant, int fd, const struct osbpf_flow *flow);
