/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Makes one upstream connection: resolves the host, checks every address against the session's
 * policy, races them, passes any company proxy, and verifies the upstream's certificate.
 */
#pragma once

#include "controller/proxy/session.h"
#include "controller/proxy/wire.h"

struct dial;

/* What it points to lasts until the dial is done or cancelled; `resume` need not. */
struct dial_plan {
	struct session *session;
	struct destination destination;

	unsigned int applications; /* For ALPN. */
	bool may_forward; /* Plain HTTP/1.1, which a company proxy takes without a tunnel. */
	SSL_SESSION *resume;
};

/* One of the first three is set. */
struct dial_result {
	struct wire *wire; /* To be handed over at once. */
	const struct refusal *refusal;
	const char *reason;
	struct peer peer;
	const char *forward_fields; /* See http1_write_request(). */
};

/* `done` is called once, and never from within this call. The dial is gone by then. */
struct dial *dial_start(const struct dial_plan *plan,
			void (*done)(void *context, const struct dial_result *result),
			void *context);
void dial_cancel(struct dial *dial);
