/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/filter_advisor.h"

#include "common/advisor.h"
#include "controller/proxy/filter_stages.h"
#include "controller/proxy/loop.h"
#include "controller/proxy/question.h"
#include "controller/proxy/status.h"

#include <utlist.h>

#define BODY_SIZE_MAX (64U << 10)
/* The proxy can send only what fits in one packet. */
#define QUESTION_SIZE_MAX (15U << 10)
#define WAIT_SUFFIX "/wait"
#define WAIT_SECONDS_MAX 300
#define POLL_MILLISECONDS 250

struct consultation {
	struct filter filter;
	json_t *question;
	uint64_t deadline; /* of a wait for a decision; else 0 */
	struct event timer;
	struct consultation *prev, *next; /* while in the queue */
};

/* One question at a time, so that a workload cannot hold up everyone's DNS and certificates. */
static struct consultation *queue, *asking;
static struct question question;
static bool unanswered;

static void on_answer(struct question *answered, const json_t *answer);

static void dequeue(struct consultation *consultation)
{
	if (!consultation->prev)
		return;
	DL_DELETE(queue, consultation);
	consultation->prev = NULL;
}

static void ask_next(void)
{
	if (unanswered || !queue)
		return;
	asking = queue;
	dequeue(asking);
	unanswered = true;
	question_ask(&question, json_incref(asking->question), on_answer);
}

static void enqueue(UNUSED int fd, UNUSED short events, void *context)
{
	struct consultation *consultation = context;

	DL_APPEND(queue, consultation);
	ask_next();
}

static void conclude(struct consultation *consultation, const json_t *answer)
{
	unsigned int status = (unsigned int)json_get_integer(answer, "status");
	json_t *body = json_object_get(answer, "body");
	const char *state = json_get_string(body, "status");
	AUTO(free) char *text = NULL;

	if (consultation->deadline && state) {
		if (streq(state, "pending") && loop_now() < consultation->deadline) {
			timer_start(&consultation->timer, POLL_MILLISECONDS);
			return;
		}
		json_object_set_new(body, "policy_reloaded",
				    json_boolean(streq(state, "approved")));
		json_object_set_new(body, "timed_out", json_boolean(streq(state, "pending")));
	}
	text = json_dumps(body, JSON_COMPACT);
	exchange_respond(consultation->filter.exchange, text ? status : STATUS_UNAVAILABLE,
			 "application/json", text ?: "{}", strlen(text ?: "{}"));
}

static void on_answer(UNUSED struct question *answered, const json_t *answer)
{
	struct consultation *consultation = MOVE(asking);

	unanswered = false;
	if (consultation && !exchange_is_over(consultation->filter.exchange))
		conclude(consultation, answer);
	ask_next();
}

/* Returns the length of the path without its suffix. */
static size_t start_waiting(struct consultation *consultation, const struct head *head)
{
	const char *timeout = after_prefix(head->query ?: "", "timeout=");
	const char *suffix = strrchr(head->path, '/');

	if (!suffix || !streq(suffix, WAIT_SUFFIX))
		return strlen(head->path);
	consultation->deadline =
		loop_now() + SECONDS(timeout ? MIN(strtoul(timeout, NULL, 10), WAIT_SECONDS_MAX)
					     : WAIT_SECONDS_MAX);
	return (size_t)(suffix - head->path);
}

static void on_collected(struct filter *filter, UNUSED enum direction direction, struct head *head,
			 struct buffer *body, bool whole)
{
	struct consultation *consultation = CONTAINER_OF(filter, struct consultation, filter);
	AUTO(json_decref)
	json_t *parsed = whole && body->length ? json_loadb(body->data, body->length,
							    JSON_REJECT_DUPLICATES, NULL)
					       : NULL;
	/* As text, since its nesting could be too deep for the message that would hold it. */
	AUTO(free) char *compact = json_dumps(parsed, JSON_COMPACT);
	size_t path_length = start_waiting(consultation, head);

	consultation->question =
		json_pack("{s:s, s:I, s:s, s:s, s:s%, s:s*, s:s*}", "type", "advisor", "sandbox",
			  (json_int_t)exchange_session(filter->exchange)->tenant->id, "host",
			  ADVISOR_HOST, "method", head->method, "path", head->path, path_length,
			  "query", head->query, "body", compact);
	if (whole && consultation->question &&
	    json_dumpb(consultation->question, NULL, 0, JSON_ENSURE_ASCII) <= QUESTION_SIZE_MAX)
		enqueue(-1, 0, consultation);
	else
		refuse_request(
			filter->exchange, STATUS_CONTENT_TOO_LARGE, "invalid_proposal",
			"a request to the advisor is UTF-8, of at most %u KiB without spaces",
			QUESTION_SIZE_MAX >> 10);
}

static void on_head(struct filter *filter, enum direction direction, struct head *head)
{
	filter_collect(filter, direction, head, BODY_SIZE_MAX);
}

static void on_destroy(struct filter *filter)
{
	struct consultation *consultation = CONTAINER_OF(filter, struct consultation, filter);

	if (asking == consultation)
		asking = NULL;
	dequeue(consultation);
	event_del(&consultation->timer);
	json_decref(consultation->question);
}

static void drop_head(UNUSED struct filter *filter, UNUSED enum direction direction,
		      UNUSED struct head *head)
{
}

static void drop_data(UNUSED struct filter *filter, UNUSED enum direction direction,
		      UNUSED const char *data, UNUSED size_t length)
{
}

bool advisor_install(struct exchange *exchange)
{
	static const struct filter_ops ops = {
		.head = on_head,
		.collected = on_collected,
		.destroy = on_destroy,
	};
	/* What has been collected is passed on, and must never reach an upstream. */
	static const struct filter_ops dead_end = {
		.head = drop_head,
		.data = drop_data,
		.end = drop_head,
	};
	struct consultation *consultation;

	if (!streq(exchange_session(exchange)->destination.host, ADVISOR_HOST))
		return false;
	consultation = ADD_FILTER(exchange, struct consultation, &ops);
	evtimer_assign(&consultation->timer, loop_events, enqueue, consultation);
	exchange_add_filter(exchange, exchange_allocate(exchange, sizeof(struct filter)),
			    &dead_end);
	return true;
}
