/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An exchange as the codecs and the pool see it. A leg is one side: it reports what its peer
 * sends, and is told what to send. Any report can end the exchange and so detach the leg; reports
 * from a detached leg are ignored.
 */
#pragma once

#include "controller/proxy/session.h"
#include "controller/proxy/status.h"

struct leg;

struct leg_ops {
	void (*head)(struct leg *leg, const struct head *head);
	void (*data)(struct leg *leg, const char *data, size_t length);
	void (*end)(struct leg *leg, const struct head *trailers);
	bool (*is_congested)(struct leg *leg);
	/* The other side has room again. */
	void (*resume)(struct leg *leg);
	/* Upstream legs: the client has closed its half of the connection, after the request. */
	void (*hang_up)(struct leg *leg);
	/* The leg is free. If it was given no end, its peer must see an error. */
	void (*detach)(struct leg *leg);
};

struct leg {
	const struct leg_ops *ops;
	struct exchange *exchange; /* NULL once detached. */
	enum direction direction;  /* That which it reports. */
};

struct exchange {
	struct session *session;
	struct leg *legs[DIRECTIONS];
	struct filter *filters[DIRECTIONS]; /* The first that each direction meets. */
	/* Filled by the legs. The request's path is the raw target until it is judged. */
	struct head heads[DIRECTIONS];
	struct head trailers[DIRECTIONS];

	struct policy_request request;
	const char *override; /* Another method that the request asks to be taken for, or NULL. */
	struct decision decision;
	const char *summary;
	struct destination destination;
	bool routed; /* It has the filter of an inference route, which will reroute it. */
	bool rerouted;
	bool http2_client;
	bool violation_logged;
	bool refused; /* And logged as such. */

	bool ended[DIRECTIONS]; /* The end has passed every filter. */
	bool responding;
	bool upgraded;
	bool hung_up;
	bool over;

	/* The request as it left the filters, kept until it can be sent, or sent again. */
	struct head *outgoing;
	struct head *outgoing_trailers;
	struct buffer outgoing_body;
	bool replayable;
	unsigned int attempts;

	/* The pool's. */
	struct origin *origin;
	struct dial *dial;
	struct peer peer;
	struct exchange *prev_waiting, *next_waiting;

	unsigned int references;
	struct task release;
	struct exchange *prev, *next;

	/* What follows is not cleared when an exchange is used again. */
	struct obstack arena;
	void *arena_start;
	struct target target;
};

/* Attach the client's leg at once. */
struct exchange *exchange_new(struct session *session);

/* Frees those that are kept for reuse. */
void exchanges_drop_spares(void);
void exchange_attach_client(struct exchange *exchange, struct leg *client);

/* Keeps the memory, for a leg that has more to send after it is detached. */
void exchange_ref(struct exchange *exchange);
void exchange_unref(struct exchange *exchange);

/* Reports exchange->heads[leg->direction]. */
void leg_got_head(struct leg *leg);
void leg_got_data(struct leg *leg, const char *data, size_t length);
/* With exchange->trailers[leg->direction], if that has fields. */
void leg_got_end(struct leg *leg);
void leg_got_hang_up(struct leg *leg);

/* Whether to stop reading until ->resume. */
bool leg_must_wait(const struct leg *leg);
/* The leg is no longer congested. */
void leg_drained(struct leg *leg);

enum loss {
	LOSS_FINAL,
	LOSS_STALE,	  /* A connection that had served before closed without a word. */
	LOSS_UNPROCESSED, /* The upstream says that it did nothing. */
};

/* The leg's peer is gone. A request is sent again if that is safe. */
void leg_failed(struct leg *leg, enum loss loss, const char *reason);

/* For the pool: sends what has been kept of the request, and the rest as it comes. */
void exchange_attach_upstream(struct exchange *exchange, struct leg *upstream);
/* Logs that an allowed request came to nothing, and tells the client. */
void exchange_fail(struct exchange *exchange, const char *reason);
bool exchange_is_idempotent(const struct exchange *exchange);

/* For the filter chain: what comes out of either end of it. */
void exchange_emit_head(struct exchange *exchange, enum direction direction, struct head *head);
void exchange_emit_data(struct exchange *exchange, enum direction direction, const char *data,
			size_t length);
void exchange_emit_end(struct exchange *exchange, enum direction direction, struct head *trailers);

/* Answers in the upstream's place with this head, whose length it sets. */
void exchange_answer(struct exchange *exchange, struct head *head, const char *body, size_t length);

extern const struct refusal too_many_exchanges;
