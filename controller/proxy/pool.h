/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds each exchange a connection to its upstream. Connections are shared within a sandbox and
 * never between sandboxes.
 */
#pragma once

#include "controller/proxy/leg.h"
#include "controller/proxy/wire.h"

struct upstream;

struct upstream_ops {
	/* Only for a connection that carries several exchanges at once. */
	bool (*has_room)(struct upstream *upstream);
	struct leg *(*open_leg)(struct upstream *upstream, struct exchange *exchange);
	/* Only while it is idle. */
	void (*close)(struct upstream *upstream);
};

/* A codec sets `ops`; the rest is the pool's. */
struct upstream {
	const struct upstream_ops *ops;
	struct origin *origin;
	struct wire *wire;
	struct peer peer;
	uint64_t idle_since; /* 0 while it is in use. */
	struct upstream *prev, *next;
};

/* Attaches an upstream leg, now or later; or ends the exchange with the reason. */
void pool_assign(struct exchange *exchange);
/* The exchange is over. */
void pool_forget(struct exchange *exchange);

/* The connection carries nothing now. The pool may close it at once. */
void pool_set_idle(struct upstream *upstream);
/* Call before letting go of its wire. */
void pool_remove(struct upstream *upstream);
/* The upstream has asked for HTTP/1.1. */
void pool_avoid_http2(struct upstream *upstream);

void pool_leave(struct session *session);
/* Closes the idle connections to places that no session of the tenant leads to. */
void pool_drop_unused(struct tenant *tenant);
