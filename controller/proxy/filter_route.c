/* SPDX-License-Identifier: Apache-2.0 */
/* Sends a model call to the sandbox's back end, with the back end's key and the pinned model. */
#include "common/inference.h"
#include "controller/proxy/encoding.h"
#include "controller/proxy/filter_stages.h"
#include "controller/proxy/model.h"

#include <fnmatch.h>

#define CALL_SIZE_MAX (32U << 20)

struct routing {
	struct filter filter;
	/* Once the call is on its way: whose key it has, where it goes, and what it asks for there.
	 */
	const char *provider;
	struct destination backend;
	const char *target;
};

static bool is_call(const struct head *head)
{
	const char *path = after_prefix(head->path, INFERENCE_BASE_PATH);

	for (size_t i = 0; path && i < ARRAY_SIZE(inference_calls); i++)
		if (streq(head->method, inference_calls[i].method) &&
		    fnmatch(inference_calls[i].path, path, FNM_PATHNAME) == 0)
			return !strstr(path, "%2F");
	return false;
}

/* Any other could carry the caller's key, or choose an account or a model. */
static void keep_listed_fields(struct head *head)
{
	static const char *const listed[] = {
		"accept",	  "accept-encoding", "user-agent", "anthropic-version",
		"anthropic-beta", "openai-beta",
	};
	uint32_t kept = 0;

	for (uint32_t i = 0; i < head->field_count; i++)
		for (size_t j = 0; j < ARRAY_SIZE(listed); j++)
			if (field_is(&head->fields[i], listed[j])) {
				head->fields[kept++] = head->fields[i];
				break;
			}
	head->field_count = kept;
}

static void keep_listed_parameters(struct head *head)
{
	static const char *const listed[] = { "beta",  "api-version", "client_version",
					      "limit", "after_id",    "before_id" };
	AUTO(buffer_clear) struct buffer key = { 0 };
	AUTO(buffer_clear) struct buffer value = { 0 };
	AUTO(buffer_clear) struct buffer query = { 0 };

	for (const char *cursor = head->query; query_next(&cursor, &key, &value);) {
		for (size_t i = 0; i < ARRAY_SIZE(listed); i++) {
			if (!streq(buffer_text(&key), listed[i]))
				continue;
			append_text(&query,
				    head_printf(head, "%s%s=", query.length ? "&" : "", listed[i]));
			append_percent_encoded(&query, value.data, value.length, "");
		}
	}
	head->query = query.length ? head_copy(head, query.data, query.length) : NULL;
}

static void add_key(struct head *head, const struct model_route *route)
{
	bool is_anthropic = head_find(head, "anthropic-version") ||
			    after_prefix(head->path, INFERENCE_BASE_PATH "/messages");
	const char *name = route->header ?: is_anthropic ? "x-api-key" : "authorization";

	head_add(head, head_printf(head, "%s", name),
		 head_printf(head, "%s%s", strcasecmp(name, "authorization") == 0 ? "Bearer " : "",
			     route->secret));
}

static bool pin_model(struct head *head, struct buffer *body, const char *model)
{
	AUTO(buffer_clear) struct buffer pinned = { 0 };

	buffer_reserve(&pinned, body->length + strlen(model) + sizeof("\"model\":\"\","));
	if (model_pin(body->data, body->length, model, &pinned))
		return false;
	buffer_swap(body, &pinned);
	head_add(head, "content-type", "application/json");
	return true;
}

/* Holds the call, as the back end will see it, to the rules of the provider's profile. */
static bool judge_call(const struct routing *routing)
{
	struct exchange *exchange = routing->filter.exchange;
	struct target target;
	const struct policy_request call = { exchange_request(exchange)->method, &target, false };
	struct decision decision = { .verdict = POLICY_DENY, .reason = POLICY_NO_RULE };
	struct refusal refusal = { .rule = INFERENCE_RULE };

	if (target_parse(&target, routing->target, strlen(routing->target)) == 0)
		decision = evaluate_request(&exchange_session(exchange)->backend, &call);
	if (decision.needs_operations)
		decision = (struct decision){ .verdict = POLICY_DENY, .reason = POLICY_NO_RULE };
	if (decision.verdict == POLICY_ALLOW)
		return true;

	refusal_explain(&refusal, "%s %s at the back end, by the profile of provider '%s': %s",
			call.method, target.path, routing->provider,
			policy_reason_text(decision.reason));
	if (decision.verdict == POLICY_AUDIT)
		exchange_log_violation(exchange, &refusal, false);
	else
		exchange_refuse(exchange, &refusal);
	return decision.verdict == POLICY_AUDIT;
}

static void on_collected(struct filter *filter, UNUSED enum direction direction, struct head *head,
			 struct buffer *body, bool whole)
{
	struct routing *routing = CONTAINER_OF(filter, struct routing, filter);
	struct exchange *exchange = filter->exchange;
	const struct model_route *route = exchange_session(exchange)->route;
	const char *path;

	if (!whole) {
		refuse_request(exchange, STATUS_CONTENT_TOO_LARGE, "invalid_inference_request",
			       "a model call may have at most %u MiB", CALL_SIZE_MAX >> 20);
		return;
	}
	keep_listed_fields(head);
	keep_listed_parameters(head);
	if (streq(head->method, "POST") ? !pin_model(head, body, route->model) : body->length > 0) {
		refuse_request(exchange, STATUS_BAD_REQUEST, "invalid_inference_request",
			       "the body must be an uncompressed JSON object, sent by POST");
		return;
	}

	routing->provider = head_printf(head, "%s", route->provider);
	routing->backend = route->destination;
	routing->backend.host = head_printf(head, "%s", route->destination.host);
	path = head_printf(head, "%s%s", route->base_path,
			   head->path + strlen(INFERENCE_BASE_PATH));
	routing->target = head->query ? head_printf(head, "%s?%s", path, head->query) : path;
	if (!judge_call(routing))
		return;

	if (route->secret) {
		add_key(head, route);
		credentials_log_use(exchange, route->provider, "inference");
	}

	head->path = path;
	exchange_set_summary(exchange, head_printf(head, "model %s at %s", route->model,
						   route->destination.host));
	exchange_reroute(exchange, &route->destination);
}

static void on_head(struct filter *filter, enum direction direction, struct head *head)
{
	if (direction == RESPONSE)
		filter_pass_head(filter, direction, head);
	else if (head->upgrade) /* On this status, and no other, Codex turns to HTTP at once. */
		refuse_request(filter->exchange, STATUS_UPGRADE_REQUIRED,
			       "invalid_inference_request",
			       "an inference route does not serve WebSocket; call it over HTTP");
	else if (!is_call(head))
		refuse_request(filter->exchange, 0, NULL,
			       "this host is an inference route, which serves only model calls");
	else
		filter_collect(filter, direction, head, CALL_SIZE_MAX);
}

static bool is_same_place(const struct destination *a, const struct destination *b)
{
	return streq(a->host, b->host) && a->port == b->port && a->tls == b->tls;
}

static void on_reloaded(struct filter *filter)
{
	struct routing *routing = CONTAINER_OF(filter, struct routing, filter);
	const struct model_route *route = exchange_session(filter->exchange)->route;

	if (!route ||
	    (routing->provider && (!streq(routing->provider, route->provider) ||
				   !is_same_place(&routing->backend, &route->destination))))
		refuse_request(filter->exchange, STATUS_INTERNAL_ERROR, "credential_unavailable",
			       "the inference route was withdrawn");
	else if (routing->provider)
		judge_call(routing);
}

void route_install(struct exchange *exchange)
{
	static const struct filter_ops ops = {
		.head = on_head,
		.collected = on_collected,
		.reloaded = on_reloaded,
	};

	ADD_FILTER(exchange, struct routing, &ops);
}
