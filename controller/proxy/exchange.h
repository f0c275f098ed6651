/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One request and its response, whatever HTTP version either side speaks:
 *
 *     client codec <-> filter <-> ... <-> filter <-> upstream codec
 *
 * Each direction carries a head, any amount of data, then an end with optional trailers. After a
 * 101 response, which comes after the request's end, both directions carry data again: the bytes
 * of the new protocol, whose end is a half-close. Data is always accepted; the core stops reading
 * from a side while the other is congested. Nothing is freed inside a call, so a filter may go on
 * using its state after it has refused or aborted; whatever it passes on after that is dropped.
 *
 * This header is the filters' view. The codecs' is leg.h.
 */
#pragma once

#include "common/audit_event.h"
#include "controller/proxy/head.h"
#include "controller/proxy/memory.h"

struct decision;
struct exchange;
struct filter;
struct policy_request;
struct session;

enum direction {
	REQUEST,
	RESPONSE,
	DIRECTIONS,
};

/* Where a request is sent. */
struct destination {
	const char *host; /* A lower-case name, or an address without brackets. */
	uint16_t port;
	bool tls;
};

/* A member that is NULL passes its event on unchanged. Any other must pass on what it wants to. */
struct filter_ops {
	/* Interim (1xx) responses other than 101 are not shown, and lose their fields. */
	void (*head)(struct filter *filter, enum direction direction, struct head *head);
	void (*data)(struct filter *filter, enum direction direction, const char *data,
		     size_t length);
	void (*end)(struct filter *filter, enum direction direction, struct head *trailers);
	/* See filter_collect(). */
	void (*collected)(struct filter *filter, enum direction direction, struct head *head,
			  struct buffer *body, bool whole);
	/*
	 * The sandbox's image or filter settings were replaced, and the request is still allowed.
	 * Pointers into the old ones die on return; the exchange's verdict is already the new one.
	 */
	void (*reloaded)(struct filter *filter);
	/* The exchange is over, for whatever reason. */
	void (*destroy)(struct filter *filter);
};

/* Embed it in the filter's state. All but `ops` and `exchange` is the core's. */
struct filter {
	const struct filter_ops *ops;
	struct exchange *exchange;
	struct filter *next[DIRECTIONS];
	struct collection {
		enum {
			COLLECTION_OFF,
			COLLECTION_FILLING,
			COLLECTION_OVERFLOWED
		} state;
		size_t limit;
		struct head *head;
		struct buffer body;
	} collections[DIRECTIONS];
};

/*
 * Appends a filter on the upstream side: requests meet filters in the order of adding, responses
 * in reverse. Only for filters_install() of filter.h, which the core calls once for each request
 * whose head the policy lets through, before anything is sent or dialled.
 */
void exchange_add_filter(struct exchange *exchange, struct filter *filter,
			 const struct filter_ops *ops);

void filter_pass_head(struct filter *filter, enum direction direction, struct head *head);
void filter_pass_data(struct filter *filter, enum direction direction, const char *data,
		      size_t length);
void filter_pass_end(struct filter *filter, enum direction direction, struct head *trailers);

/*
 * Call from ->head in place of filter_pass_head(). The core gathers the body (answering
 * `Expect: 100-continue` itself) and calls ->collected once, in place of ->data and ->end:
 * - `whole`: the filter may change the head and the buffer. On return the core sets the length
 *   and passes on head, body and end.
 * - otherwise the body is over `limit`, and the buffer has only its start. Unless the filter
 *   refuses, the message streams on as it is.
 */
void filter_collect(struct filter *filter, enum direction direction, struct head *head,
		    size_t limit);

/* Zeroed memory that lasts until after ->destroy. */
void *exchange_allocate(struct exchange *exchange, size_t size);

/* The client's connection: sandbox, process, host and port, and the policy's match. */
struct session *exchange_session(const struct exchange *exchange);
struct head *exchange_request(struct exchange *exchange);
/* The request as the client sent it, whatever filters have done since; and the verdict on it. */
const struct policy_request *exchange_policy_request(const struct exchange *exchange);
const struct decision *exchange_decision(const struct exchange *exchange);

/* An event about the request as the client sent it, for proxy_log(). */
struct audit_event exchange_event(const struct exchange *exchange, enum audit_kind kind,
				  enum audit_verdict verdict);
/*
 * The core logs an allowed request as its head leaves the last filter. This adds what the body
 * asked for, such as "tools/call search". The text is copied.
 */
void exchange_set_summary(struct exchange *exchange, const char *summary);

/*
 * Sends the request to the back end of the session's route, and sets its authority to match.
 * Call it before passing on the head. The host is copied.
 */
void exchange_reroute(struct exchange *exchange, const struct destination *destination);

struct refusal {
	unsigned int status; /* 403 if zero. */
	const char *error;   /* If NULL, "policy_denied", with all the keys of that body. */
	const char *detail;  /* For the client and the log. Never a secret. */
	const char *rule;    /* The rule that refused, or NULL. */
	uint8_t flags;	     /* AUDIT_FLAG_NO_RULE, AUDIT_FLAG_SUSPICIOUS */
};

/*
 * Logs a denial, with the method and path that the client sent, answers with a JSON body and
 * drops the upstream side. Once a response has begun, aborts in place of answering.
 */
void exchange_refuse(struct exchange *exchange, const struct refusal *refusal);
/* Logs a violation that is let through (`enforcement: audit`), or one that the filter answers. */
void exchange_log_violation(struct exchange *exchange, const struct refusal *refusal,
			    bool enforced);
/* Answers in the upstream's place. The response meets no filter. */
void exchange_respond(struct exchange *exchange, unsigned int status, const char *content_type,
		      const char *body, size_t length);
/* Resets both sides, so that neither takes what it has for a complete message. */
void exchange_abort(struct exchange *exchange);
/* Whether it was refused, answered locally, aborted or completed. */
bool exchange_is_over(const struct exchange *exchange);
