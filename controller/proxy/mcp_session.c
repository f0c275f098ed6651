// SPDX-License-Identifier: Apache-2.0
#include "controller/proxy/mcp_session.h"

#include "controller/proxy/media.h"
#include "controller/proxy/session.h"
#include "controller/proxy/status.h"

#include <openssl/sha.h>

#define SESSION_FIELD "mcp-session-id"
#define SESSIONS_MAX 64

/* The latest ones. An older session is left to expire. */
struct mcp_sessions {
	unsigned char digests[SESSIONS_MAX][SHA256_DIGEST_LENGTH];
	unsigned int next;
};

static void identify(struct exchange *exchange, const char *id,
		     unsigned char digest[SHA256_DIGEST_LENGTH])
{
	const struct destination *destination = &exchange_session(exchange)->destination;
	const struct target *target = exchange_policy_request(exchange)->target;
	const char *text =
		head_printf(exchange_request(exchange), "%s %u %s %s %s", destination->host,
			    destination->port, target->path, target->query ?: "", id);

	must(SHA256((const unsigned char *)text, strlen(text), digest));
}

static bool holds(const struct mcp_sessions *sessions, const unsigned char *digest)
{
	for (size_t i = 0; sessions && i < SESSIONS_MAX; i++)
		if (memcmp(sessions->digests[i], digest, SHA256_DIGEST_LENGTH) == 0)
			return true;
	return false;
}

void mcp_session_note(struct exchange *exchange, const struct head *response)
{
	struct tenant *tenant = exchange_session(exchange)->tenant;
	const char *id = head_value(response, SESSION_FIELD);
	struct mcp_sessions *sessions;

	/* A server that only repeats the client's field has opened nothing. */
	if (!id || response->status != STATUS_OK ||
	    head_find(exchange_request(exchange), SESSION_FIELD))
		return;
	sessions = tenant->mcp_sessions = tenant->mcp_sessions ?: NEW(struct mcp_sessions);
	identify(exchange, id, sessions->digests[sessions->next++ % SESSIONS_MAX]);
}

bool mcp_session_is_known(struct exchange *exchange)
{
	const struct head *request = exchange_request(exchange);
	unsigned char digest[SHA256_DIGEST_LENGTH];

	if (head_count(request, SESSION_FIELD) != 1)
		return false;
	identify(exchange, head_value(request, SESSION_FIELD), digest);
	return holds(exchange_session(exchange)->tenant->mcp_sessions, digest);
}
