/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/leg.h"

#include "controller/proxy/judge.h"
#include "controller/proxy/log.h"
#include "controller/proxy/pipeline.h"
#include "controller/proxy/pool.h"

#include <utlist.h>

#define SPARE_EXCHANGES_MAX 256
#define ARENA_CHUNK_SIZE 8000
#define ATTEMPTS_MAX 3

static struct exchange *spare_exchanges;
static unsigned int spare_count;

static void *arena_chunk(long size)
{
	return must(malloc((size_t)size));
}

static void destroy(struct exchange *exchange)
{
	obstack_free(&exchange->arena, NULL);
	free(exchange);
}

void exchanges_drop_spares(void)
{
	for (; spare_exchanges; spare_count--)
		destroy(MOVE_LEAVING(spare_exchanges, spare_exchanges->next));
}

static void release(struct task *task)
{
	struct exchange *exchange = CONTAINER_OF(task, struct exchange, release);

	pipeline_destroy(exchange);
	buffer_clear(&exchange->outgoing_body);
	exchange->session->tenant->exchanges--;
	session_unref(exchange->session);

	if (!RECYCLES || spare_count == SPARE_EXCHANGES_MAX) {
		destroy(exchange);
		return;
	}
	obstack_free(&exchange->arena, exchange->arena_start);
	LL_PREPEND(spare_exchanges, exchange);
	spare_count++;
}

struct exchange *exchange_new(struct session *session)
{
	struct exchange *exchange = spare_exchanges;

	if (exchange) {
		spare_exchanges = exchange->next;
		spare_count--;
	} else {
		exchange = must(malloc(sizeof(*exchange)));
		obstack_specify_allocation(&exchange->arena, ARENA_CHUNK_SIZE, 0, arena_chunk,
					   free);
	}
	memset(exchange, 0, offsetof(struct exchange, arena));
	exchange->arena_start = obstack_alloc(&exchange->arena, 1);
	for (enum direction direction = REQUEST; direction < DIRECTIONS; direction++) {
		head_init(&exchange->heads[direction], &exchange->arena);
		head_init(&exchange->trailers[direction], &exchange->arena);
	}
	exchange->session = session_ref(session);
	exchange->references = 1;
	exchange->release.run = release;
	exchange->replayable = true;
	exchange->outgoing_body.account = &session->tenant->buffered_size;
	DL_APPEND(session->exchanges, exchange);
	session->tenant->exchanges++;
	return exchange;
}

void exchange_attach_client(struct exchange *exchange, struct leg *client)
{
	exchange->legs[REQUEST] = client;
	client->exchange = exchange;
	client->direction = REQUEST;
}

void exchange_ref(struct exchange *exchange)
{
	exchange->references++;
}

void exchange_unref(struct exchange *exchange)
{
	if (--exchange->references == 0)
		task_schedule(&exchange->release);
}

static void detach(struct exchange *exchange, enum direction direction)
{
	struct leg *leg = MOVE(exchange->legs[direction]);

	if (!leg)
		return;
	leg->exchange = NULL;
	leg->ops->detach(leg);
}

/* Each leg knows whether its own peer has had a whole message, so this also ends one that has. */
void exchange_abort(struct exchange *exchange)
{
	if (exchange->over)
		return;
	exchange->over = true;
	DL_DELETE(exchange->session->exchanges, exchange);
	detach(exchange, RESPONSE);
	pool_forget(exchange);
	detach(exchange, REQUEST);
	exchange_unref(exchange);
}

static struct leg *receiver(const struct exchange *exchange, enum direction direction)
{
	return exchange->legs[direction == REQUEST ? RESPONSE : REQUEST];
}

static void forget_outgoing_body(struct exchange *exchange)
{
	exchange->replayable = false;
	buffer_clear(&exchange->outgoing_body);
}

void exchange_emit_head(struct exchange *exchange, enum direction direction, struct head *head)
{
	struct leg *client = exchange->legs[REQUEST];

	if (direction == REQUEST) {
		exchange->outgoing = head;
		judge_log_allowed(exchange);
		pool_assign(exchange);
		return;
	}
	if (!status_is_interim(head->status))
		exchange->responding = true;
	if (head->status == STATUS_SWITCHING_PROTOCOLS) {
		exchange->upgraded = true;
		exchange->ended[REQUEST] = false;
	}
	client->ops->head(client, head);
}

void exchange_emit_data(struct exchange *exchange, enum direction direction, const char *data,
			size_t length)
{
	struct leg *leg = receiver(exchange, direction);

	if (exchange->ended[direction])
		return;
	if (direction == REQUEST && exchange->replayable) {
		if (leg && exchange->outgoing_body.length + length > BACKLOG_MAX)
			forget_outgoing_body(exchange);
		else
			buffer_append(&exchange->outgoing_body, data, length);
	}
	if (leg)
		leg->ops->data(leg, data, length);
}

void exchange_emit_end(struct exchange *exchange, enum direction direction, struct head *trailers)
{
	struct leg *leg = receiver(exchange, direction);

	if (exchange->ended[direction])
		return;
	exchange->ended[direction] = true;
	if (direction == REQUEST)
		exchange->outgoing_trailers = trailers;
	if (leg)
		leg->ops->end(leg, trailers);

	/* An upstream that has said yes may still be reading; one that has said no is not. */
	if (exchange->ended[RESPONSE] &&
	    (exchange->ended[REQUEST] ||
	     exchange->heads[RESPONSE].status >= STATUS_MULTIPLE_CHOICES))
		exchange_abort(exchange);
}

void exchange_attach_upstream(struct exchange *exchange, struct leg *upstream)
{
	struct buffer *body = &exchange->outgoing_body;

	exchange->legs[RESPONSE] = upstream;
	exchange->attempts++;
	upstream->exchange = exchange;
	upstream->direction = RESPONSE;

	upstream->ops->head(upstream, exchange->outgoing);
	if (upstream->exchange && body->length)
		upstream->ops->data(upstream, body->data, body->length);
	if (upstream->exchange && exchange->ended[REQUEST])
		upstream->ops->end(upstream, exchange->outgoing_trailers);
	if (upstream->exchange && exchange->hung_up)
		upstream->ops->hang_up(upstream);
	if (body->length >= BACKLOG_MAX)
		forget_outgoing_body(exchange);
}

void exchange_answer(struct exchange *exchange, struct head *head, const char *body, size_t length)
{
	if (!exchange->over && !exchange->responding) {
		const char *method = exchange->request.method;

		head->content_length = (int64_t)length;
		head->has_body = length && !(method && streq(method, "HEAD"));
		exchange_emit_head(exchange, RESPONSE, head);
		if (head->has_body)
			exchange_emit_data(exchange, RESPONSE, body, length);
		exchange_emit_end(exchange, RESPONSE, NULL);
	}
	exchange_abort(exchange);
}

void exchange_respond(struct exchange *exchange, unsigned int status, const char *content_type,
		      const char *body, size_t length)
{
	struct head head;

	head_init(&head, &exchange->arena);
	head.status = status;
	if (content_type)
		head_add(&head, "Content-Type", content_type);
	exchange_answer(exchange, &head, body, length);
}

static void got_response_head(struct exchange *exchange)
{
	struct head *head = &exchange->heads[RESPONSE];

	forget_outgoing_body(exchange);
	if (head->status == STATUS_SWITCHING_PROTOCOLS &&
	    !(exchange->outgoing->upgrade && exchange->ended[REQUEST] && head->upgrade)) {
		exchange_fail(exchange, "it switched protocols unasked");
	} else if (status_is_interim(head->status)) {
		if (exchange->filters[RESPONSE]) {
			head->field_count = 0;
			head->reason = NULL;
		}
		exchange_emit_head(exchange, RESPONSE, head);
		head_init(head, &exchange->arena);
	} else {
		pipeline_head(exchange, exchange->filters[RESPONSE], RESPONSE, head);
	}
}

void leg_got_head(struct leg *leg)
{
	struct exchange *exchange = leg->exchange;

	if (!exchange)
		return;
	if (leg->direction == RESPONSE)
		got_response_head(exchange);
	else if (judge_request(exchange))
		pipeline_head(exchange, exchange->filters[REQUEST], REQUEST,
			      &exchange->heads[REQUEST]);
}

void leg_got_data(struct leg *leg, const char *data, size_t length)
{
	struct exchange *exchange = leg->exchange;

	if (exchange)
		pipeline_data(exchange, exchange->filters[leg->direction], leg->direction, data,
			      length);
}

void leg_got_end(struct leg *leg)
{
	struct exchange *exchange = leg->exchange;
	struct head *trailers;

	if (!exchange)
		return;
	trailers = &exchange->trailers[leg->direction];
	pipeline_end(exchange, exchange->filters[leg->direction], leg->direction,
		     trailers->field_count ? trailers : NULL);
}

void leg_got_hang_up(struct leg *leg)
{
	struct leg *upstream;

	if (!leg->exchange)
		return;
	leg->exchange->hung_up = true;
	upstream = leg->exchange->legs[RESPONSE];
	if (upstream)
		upstream->ops->hang_up(upstream);
}

bool leg_must_wait(const struct leg *leg)
{
	struct leg *other;

	if (!leg->exchange)
		return false;
	other = receiver(leg->exchange, leg->direction);
	return other ? other->ops->is_congested(other)
		     : leg->exchange->outgoing_body.length >= BACKLOG_MAX;
}

void leg_drained(struct leg *leg)
{
	struct leg *other = leg->exchange ? receiver(leg->exchange, leg->direction) : NULL;

	if (other)
		other->ops->resume(other);
}

bool exchange_is_idempotent(const struct exchange *exchange)
{
	static const char *const methods[] = { "GET", "HEAD", "OPTIONS", "PUT", "DELETE", "TRACE" };

	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		if (streq(exchange->outgoing->method, methods[i]))
			return true;
	return false;
}

void leg_failed(struct leg *leg, enum loss loss, const char *reason)
{
	struct exchange *exchange = leg->exchange;

	if (!exchange)
		return;
	if (leg->direction == REQUEST || exchange->hung_up ||
	    (exchange->ended[RESPONSE] && !exchange->upgraded)) {
		exchange_abort(exchange);
	} else if (exchange->replayable && exchange->attempts < ATTEMPTS_MAX &&
		   (loss == LOSS_UNPROCESSED ||
		    (loss == LOSS_STALE && exchange_is_idempotent(exchange)))) {
		detach(exchange, RESPONSE);
		head_init(&exchange->heads[RESPONSE], &exchange->arena);
		pool_assign(exchange);
	} else {
		exchange_fail(exchange, reason);
	}
}

void exchange_reroute(struct exchange *exchange, const struct destination *destination)
{
	struct head *head = &exchange->heads[REQUEST];

	exchange->rerouted = true;
	exchange->destination = *destination;
	exchange->destination.host = head_copy(head, destination->host, strlen(destination->host));
	head->authority = judge_authority(head, destination);
}

void exchange_set_summary(struct exchange *exchange, const char *summary)
{
	exchange->summary = obstack_copy0(&exchange->arena, summary, strlen(summary));
}

void *exchange_allocate(struct exchange *exchange, size_t size)
{
	return memset(obstack_alloc(&exchange->arena, size), 0, size);
}

struct session *exchange_session(const struct exchange *exchange)
{
	return exchange->session;
}

struct head *exchange_request(struct exchange *exchange)
{
	return &exchange->heads[REQUEST];
}

const struct policy_request *exchange_policy_request(const struct exchange *exchange)
{
	return &exchange->request;
}

const struct decision *exchange_decision(const struct exchange *exchange)
{
	return &exchange->decision;
}

bool exchange_is_over(const struct exchange *exchange)
{
	return exchange->over;
}
