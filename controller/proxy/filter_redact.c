/* SPDX-License-Identifier: Apache-2.0 */
/* Middleware: redacts what the workload sends. */
#include "controller/proxy/filter_stages.h"
#include "controller/proxy/redactor.h"

struct redaction {
	struct filter filter;
};

static bool run_middleware(const struct image *image, const struct image_middleware *middleware,
			   struct buffer *payload, size_t *budget)
{
	for (uint32_t i = 0; i < middleware->patterns.count; i++)
		if (redact(image_text(image, image_words(image, middleware->patterns)[i]), payload,
			   budget))
			return false;
	return true;
}

bool redaction_apply(struct exchange *exchange, struct buffer *payload, struct refusal *refusal)
{
	const struct policy_connection *connection = &exchange_session(exchange)->policy;
	const struct image *image = connection->image;
	size_t budget = REDACTION_BUDGET;

	if (payload && payload->length > REDACTION_PAYLOAD_MAX)
		payload = NULL;

	for (uint32_t i = 0; i < image->middleware_count; i++) {
		const struct image_middleware *middleware = &image->middlewares[i];

		if (!(connection->middlewares & 1U << i) ||
		    (payload && run_middleware(image, middleware, payload, &budget)))
			continue;

		*refusal = (struct refusal){ .error = "middleware_failed",
					     .rule = image_text(image, middleware->name) };
		if (payload)
			refusal_explain(refusal, "a pattern needs too much work on this payload");
		else
			refusal_explain(refusal,
					"cannot redact a payload that is compressed or over %u KiB",
					REDACTION_PAYLOAD_MAX >> 10);
		if (!middleware->fail_open)
			return false;
		exchange_log_violation(exchange, refusal, false);
	}
	return true;
}

static bool apply_or_refuse(struct filter *filter, struct buffer *payload)
{
	struct refusal refusal;

	if (redaction_apply(filter->exchange, payload, &refusal))
		return true;
	exchange_refuse(filter->exchange, &refusal);
	return false;
}

static void on_head(struct filter *filter, enum direction direction, struct head *head)
{
	if (direction == REQUEST && !media_is_encoded(head))
		filter_collect(filter, direction, head, REDACTION_PAYLOAD_MAX);
	else if (direction == RESPONSE || apply_or_refuse(filter, NULL))
		filter_pass_head(filter, direction, head);
}

static void on_collected(struct filter *filter, UNUSED enum direction direction,
			 UNUSED struct head *head, struct buffer *body, bool whole)
{
	apply_or_refuse(filter, whole ? body : NULL);
}

void redaction_install(struct exchange *exchange)
{
	static const struct filter_ops ops = { .head = on_head, .collected = on_collected };

	ADD_FILTER(exchange, struct redaction, &ops);
}
