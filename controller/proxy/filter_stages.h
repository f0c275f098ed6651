/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The filters that filter.c chooses from, in the order in which a request meets them. What is
 * judged is already redacted, and no filter that can quote a request sees it with secrets in.
 *
 * A `refusal` that one of these fills in lasts until the next call.
 */
#pragma once

#include "controller/proxy/keyring.h"
#include "controller/proxy/media.h"
#include "controller/proxy/placeholder.h"
#include "controller/proxy/session.h"
#include "controller/proxy/status.h"
#include "policy-compiler/body.h"

/* `type` begins with a `struct filter filter`. */
#define ADD_FILTER(exchange, type, ops)                                                            \
	({                                                                                         \
		__typeof__(type) *added_ = exchange_allocate(exchange, sizeof(type));              \
		exchange_add_filter(exchange, &added_->filter, ops);                               \
		added_;                                                                            \
	})

static inline struct keyring *exchange_keyring(const struct exchange *exchange)
{
	return exchange_session(exchange)->tenant->policy.keyring;
}

static inline const struct image *exchange_image(const struct exchange *exchange)
{
	return exchange_session(exchange)->policy.image;
}

/* The endpoint that binds the provider to this request and program, or NULL. */
static inline const struct image_endpoint *exchange_binding(const struct exchange *exchange,
							    const char *provider)
{
	return evaluate_binding(&exchange_session(exchange)->policy,
				exchange_policy_request(exchange), provider);
}

/* Sets the refusal's detail. */
void refusal_explain(struct refusal *refusal, const char *format, ...) PRINTF_LIKE(2);
/* exchange_refuse() under the request's rule. */
void refuse_request(struct exchange *exchange, unsigned int status, const char *error,
		    const char *format, ...) PRINTF_LIKE(4);

/* filter_redact.c */

void redaction_install(struct exchange *exchange);
/* Applies the connection's middleware. A NULL payload is one that could not be read. */
bool redaction_apply(struct exchange *exchange, struct buffer *payload, struct refusal *refusal);

/* filter_inspect.c */

#define SUMMARY_MAX 256

/* Judges the operations that a reader visits, and keeps the worst verdict. */
struct judge {
	struct body_reader reader;
	struct exchange *exchange;
	struct decision decision;
	char summary[SUMMARY_MAX]; /* Of the operation that decided. */
};

void inspection_install(struct exchange *exchange);
void judge_init(struct judge *judge, struct exchange *exchange);
/* Whether the operations may pass. Logs a violation that does. */
bool judge_conclude(const struct judge *judge, struct refusal *refusal);

/* filter_websocket.c */

struct credentials;
struct scrub;

/* The filters that it calls on come later in the chain, so it is told of them afterwards. */
struct message_helpers {
	struct scrub *scrub;
	struct credentials *credentials; /* Only if client text is rewritten. */
};

struct message_helpers *messages_install(struct exchange *exchange);

/* filter_scrub.c */

bool exchange_carries_login(const struct exchange *exchange);

/* With `passes_encoded`, a successful response keeps its Content-Encoding and is not read. */
struct scrub *scrub_install(struct exchange *exchange, bool passes_encoded);
/* Every secret that the sandbox has had during this exchange. */
const struct echoes *scrub_echoes(const struct scrub *scrub);
void scrub_add_exact(struct scrub *scrub, const char *text, const char *replacement);

/* filter_credentials.c */

enum rewrite {
	REWRITE_NOTHING,
	REWRITE_HEAD,
	REWRITE_HEAD_AND_BODY,
};

bool credentials_in_head(const struct head *head);
/* With no `scrub`, no secret may be used. Ends the exchange if one that it used is revoked. */
struct credentials *credentials_install(struct exchange *exchange, struct scrub *scrub,
					enum rewrite rewrite);
bool credentials_rewrite(struct credentials *credentials, struct buffer *text,
			 enum placement placement, struct refusal *refusal);
/* The secret under a key, if it may go where this request goes. */
const char *credentials_take(struct credentials *credentials, const char *key,
			     struct refusal *refusal);
void credentials_log_use(struct exchange *exchange, const char *provider, const char *what);

/* filter_sign.c */

void signing_install(struct exchange *exchange, struct credentials *credentials,
		     const struct image_endpoint *endpoint);

/* filter_route.c */

void route_install(struct exchange *exchange);
