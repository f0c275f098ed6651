/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/pipeline.h"

#include "controller/proxy/leg.h"

void exchange_add_filter(struct exchange *exchange, struct filter *filter,
			 const struct filter_ops *ops)
{
	struct filter *last = exchange->filters[RESPONSE];

	*filter = (struct filter){ .ops = ops, .exchange = exchange, .next[RESPONSE] = last };
	*(last ? &last->next[REQUEST] : &exchange->filters[REQUEST]) = filter;
	exchange->filters[RESPONSE] = filter;
}

void filter_collect(struct filter *filter, enum direction direction, struct head *head,
		    size_t limit)
{
	struct exchange *exchange = filter->exchange;
	struct head go_ahead;

	filter->collections[direction] =
		(struct collection){ .state = COLLECTION_FILLING, .limit = limit, .head = head };

	if (direction != REQUEST || exchange->over || !head_find(head, "expect"))
		return;
	head_remove(head, "expect");
	head_init(&go_ahead, head->arena);
	go_ahead.status = STATUS_CONTINUE;
	exchange_emit_head(exchange, RESPONSE, &go_ahead);
}

static void release_collection(struct filter *filter, enum direction direction, bool whole)
{
	struct collection *collection = &filter->collections[direction];
	struct head *head = collection->head;
	struct buffer *body = &collection->body;

	filter->exchange->session->tenant->collected_size -= body->length;
	collection->state = whole ? COLLECTION_OFF : COLLECTION_OVERFLOWED;
	filter->ops->collected(filter, direction, head, body, whole);

	/* The length of an answer to HEAD is not that of its body. */
	if (whole && (head->has_body || body->length)) {
		head->has_body = true;
		head->content_length = (int64_t)body->length;
	}
	filter_pass_head(filter, direction, head);
	filter_pass_data(filter, direction, body->data, body->length);
	buffer_clear(body);
}

static void collect(struct filter *filter, enum direction direction, const char *data,
		    size_t length)
{
	struct collection *collection = &filter->collections[direction];
	struct tenant *tenant = filter->exchange->session->tenant;

	buffer_append(&collection->body, data, length);
	tenant->collected_size += length;
	if (collection->body.length > collection->limit)
		release_collection(filter, direction, false);
	else if (tenant->collected_size > SANDBOX_COLLECTED_SIZE_MAX)
		exchange_refuse(
			filter->exchange,
			&(struct refusal){
				.status = STATUS_UNAVAILABLE,
				.error = "limit_exceeded",
				.detail =
					"the sandbox has too many bodies waiting to be inspected" });
}

void pipeline_head(struct exchange *exchange, struct filter *filter, enum direction direction,
		   struct head *head)
{
	if (exchange->over)
		return;
	while (filter && !filter->ops->head)
		filter = filter->next[direction];
	if (filter)
		filter->ops->head(filter, direction, head);
	else
		exchange_emit_head(exchange, direction, head);
}

void pipeline_data(struct exchange *exchange, struct filter *filter, enum direction direction,
		   const char *data, size_t length)
{
	if (exchange->over || length == 0)
		return;

	for (; filter; filter = filter->next[direction]) {
		struct collection *collection = &filter->collections[direction];

		if (collection->state == COLLECTION_FILLING) {
			collect(filter, direction, data, length);
			return;
		}
		if (collection->state == COLLECTION_OFF && filter->ops->data) {
			filter->ops->data(filter, direction, data, length);
			return;
		}
	}
	exchange_emit_data(exchange, direction, data, length);
}

void pipeline_end(struct exchange *exchange, struct filter *filter, enum direction direction,
		  struct head *trailers)
{
	for (; filter && !exchange->over; filter = filter->next[direction]) {
		struct collection *collection = &filter->collections[direction];

		if (collection->state == COLLECTION_FILLING) {
			release_collection(filter, direction, true);
		} else if (collection->state == COLLECTION_OVERFLOWED) {
			collection->state = COLLECTION_OFF;
		} else if (filter->ops->end) {
			filter->ops->end(filter, direction, trailers);
			return;
		}
	}
	if (!exchange->over)
		exchange_emit_end(exchange, direction, trailers);
}

void filter_pass_head(struct filter *filter, enum direction direction, struct head *head)
{
	pipeline_head(filter->exchange, filter->next[direction], direction, head);
}

void filter_pass_data(struct filter *filter, enum direction direction, const char *data,
		      size_t length)
{
	pipeline_data(filter->exchange, filter->next[direction], direction, data, length);
}

void filter_pass_end(struct filter *filter, enum direction direction, struct head *trailers)
{
	pipeline_end(filter->exchange, filter->next[direction], direction, trailers);
}

void pipeline_reloaded(struct exchange *exchange)
{
	for (struct filter *filter = exchange->filters[REQUEST]; filter && !exchange->over;
	     filter = filter->next[REQUEST])
		if (filter->ops->reloaded)
			filter->ops->reloaded(filter);
}

void pipeline_destroy(struct exchange *exchange)
{
	struct filter *next;

	for (struct filter *filter = MOVE(exchange->filters[REQUEST]); filter; filter = next) {
		next = filter->next[REQUEST];
		for (enum direction direction = REQUEST; direction < DIRECTIONS; direction++) {
			struct buffer *body = &filter->collections[direction].body;

			exchange->session->tenant->collected_size -= body->length;
			buffer_clear(body);
		}
		if (filter->ops->destroy)
			filter->ops->destroy(filter);
	}
}
