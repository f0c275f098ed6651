/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/filter.h"

#include "controller/proxy/filter_advisor.h"
#include "controller/proxy/filter_stages.h"

#include <stdarg.h>

struct credential_options {
	bool rewrites_body;
	bool rewrites_messages;
	const struct image_endpoint *signer;
};

static char detail[FAILURE_TEXT_MAX];

void refusal_explain(struct refusal *refusal, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	refusal->detail = detail;
}

void refuse_request(struct exchange *exchange, unsigned int status, const char *error,
		    const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	exchange_refuse(exchange, &(struct refusal){
					  .status = status,
					  .error = error,
					  .detail = detail,
					  .rule = exchange_decision(exchange)->rule,
				  });
}

static void add_options(struct credential_options *options, const struct image_endpoint *endpoint)
{
	if (!endpoint)
		return;
	options->rewrites_body |= endpoint->body_credential_rewrite;
	options->rewrites_messages |= endpoint->websocket_credential_rewrite;
	if (endpoint->signing != SIGNING_NONE)
		options->signer = endpoint;
}

/* The policy's endpoint may set them, or that of a provider which is bound here. */
static struct credential_options credential_options(const struct exchange *exchange, bool is_bound)
{
	const struct keyring *keyring = exchange_keyring(exchange);
	struct credential_options options = { 0 };

	add_options(&options, exchange_decision(exchange)->endpoint);
	for (size_t i = 0; is_bound && i < keyring->credential_count; i++)
		add_options(&options, exchange_binding(exchange, keyring->credentials[i].provider));
	return options;
}

static void install_secrets(struct exchange *exchange, bool is_bound,
			    const struct credential_options *options,
			    struct message_helpers *helpers)
{
	const struct head *head = exchange_request(exchange);
	struct credentials *credentials;

	/* Even a request with no placeholder: an earlier one may have left a secret there. */
	if (is_bound || exchange_carries_login(exchange))
		helpers->scrub = scrub_install(exchange, options->signer != NULL);

	/* The keys that sign never travel, so a signed request has no placeholder replaced. */
	if (options->signer) {
		credentials = credentials_install(exchange, helpers->scrub, REWRITE_NOTHING);
		signing_install(exchange, credentials, options->signer);
	} else if (options->rewrites_body || options->rewrites_messages ||
		   credentials_in_head(head)) {
		credentials = credentials_install(exchange, helpers->scrub,
						  options->rewrites_body ? REWRITE_HEAD_AND_BODY
									 : REWRITE_HEAD);
		if (options->rewrites_messages)
			helpers->credentials = credentials;
	}
}

void filters_install(struct exchange *exchange)
{
	const struct policy_connection *connection = &exchange_session(exchange)->policy;
	const struct decision *decision = exchange_decision(exchange);
	const struct head *head = exchange_request(exchange);
	bool is_bound = connection->has_provider && exchange_keyring(exchange);
	struct credential_options options = credential_options(exchange, is_bound);
	bool judges_messages =
		decision->endpoint && decision->endpoint->protocol == PROTOCOL_WEBSOCKET;
	bool reads_messages = judges_messages || connection->middlewares;
	struct message_helpers no_messages = { 0 }, *helpers = &no_messages;

	if (advisor_install(exchange))
		return;
	if (connection->middlewares && head->has_body)
		redaction_install(exchange);
	if (decision->needs_operations && !judges_messages)
		inspection_install(exchange);

	if (exchange_session(exchange)->route) {
		scrub_install(exchange, false);
		route_install(exchange);
		return;
	}

	if (head->upgrade && strcasecmp(head->upgrade, "websocket") == 0) {
		if (reads_messages || is_bound)
			helpers = messages_install(exchange);
	} else if (head->upgrade && reads_messages) {
		refuse_request(exchange, 0, NULL, "only an upgrade to WebSocket can be inspected");
		return;
	}
	install_secrets(exchange, is_bound, &options, helpers);
}
