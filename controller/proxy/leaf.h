/* SPDX-License-Identifier: Apache-2.0 */
/* Certificates for the hosts that the proxy stands in for. The controller signs; this caches. */
#pragma once

#include "controller/proxy/tenant.h"

#include <openssl/x509.h>

/* Starts zeroed. */
struct leaf_wait {
	void (*done)(struct leaf_wait *wait, X509 *certificate);
	struct leaf *leaf;
	struct leaf_wait *prev, *next;
};

/* Calls `done`, perhaps at once, with a borrowed certificate or with NULL. */
void leaf_get(struct leaf_wait *wait, struct tenant *tenant, const char *host,
	      void (*done)(struct leaf_wait *wait, X509 *certificate));
void leaf_cancel(struct leaf_wait *wait);
