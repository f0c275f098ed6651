/* SPDX-License-Identifier: Apache-2.0 */
/* A company's proxy, through which upstreams are reached, as the usual variables name it. */
#pragma once

#include "common/failure.h"
#include "controller/proxy/authority.h"
#include "controller/proxy/exchange.h"
#include "controller/proxy/resolver.h"

struct company_proxy {
	struct authority authority;
	bool tls;
	/* Header lines for each request to it: the login, or "". */
	char *fields;
	char *login; /* In base64, or NULL. */
};

/* Reads https_proxy, http_proxy, all_proxy and no_proxy, in either case. */
int company_init(struct failure *failure);

/* NULL to connect directly. The addresses are for the ranges in the bypass list. */
const struct company_proxy *company_proxy_for(const struct destination *destination,
					      bool plain_http, const struct resolution *resolution);
/* The login that goes along with each plain HTTP request, in base64; or NULL. */
const char *company_plain_login(void);
