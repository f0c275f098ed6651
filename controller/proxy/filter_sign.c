/* SPDX-License-Identifier: Apache-2.0 */
/* Signs again, with the real keys, what an AWS client signed with placeholders. */
#include "controller/proxy/filter_stages.h"
#include "controller/proxy/sigv4.h"

#define HASHED_BODY_MAX (10U << 20)
#define SHA256_HEX_LENGTH 64
#define UNSIGNED_PAYLOAD "UNSIGNED-PAYLOAD"
#define UNSIGNED_CHUNKS "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
#define SESSION_TOKEN "AWS_SESSION_TOKEN"

struct signer {
	struct filter filter;
	struct credentials *credentials;
	enum signing mode;
	const char *service;
	const char *region;
};

static bool take_keys(struct signer *signer, struct sigv4 *signing, struct refusal *refusal)
{
	struct credentials *credentials = signer->credentials;

	signing->access_key = credentials_take(credentials, "AWS_ACCESS_KEY_ID", refusal);
	if (signing->access_key)
		signing->secret_key =
			credentials_take(credentials, "AWS_SECRET_ACCESS_KEY", refusal);
	if (!signing->secret_key)
		return false;
	if (!keyring_find(exchange_keyring(signer->filter.exchange), SESSION_TOKEN,
			  strlen(SESSION_TOKEN)))
		return true;
	signing->session_token = credentials_take(credentials, SESSION_TOKEN, refusal);
	return signing->session_token;
}

static bool sign(struct signer *signer, struct head *head, const char *payload_hash)
{
	struct sigv4 signing = {
		.region = signer->region,
		.service = signer->service,
		.payload_hash = payload_hash,
		.time = time(NULL),
	};
	struct refusal refusal;

	if (!take_keys(signer, &signing, &refusal)) {
		exchange_refuse(signer->filter.exchange, &refusal);
		return false;
	}
	sigv4_strip(head);
	sigv4_sign(head, &signing);
	return true;
}

/* What stands for the body without reading it, or NULL. AWS checks a hash that the client gave. */
static const char *declared_hash(const struct signer *signer, const char *declared)
{
	if (streq(declared, UNSIGNED_CHUNKS))
		return declared;
	if (signer->mode == SIGNING_SIGV4_NO_BODY ||
	    (signer->mode == SIGNING_SIGV4 && streq(declared, UNSIGNED_PAYLOAD)))
		return UNSIGNED_PAYLOAD;
	if (strspn(declared, "0123456789abcdef") == SHA256_HEX_LENGTH &&
	    !declared[SHA256_HEX_LENGTH])
		return declared;
	return NULL;
}

static void on_request(struct signer *signer, struct head *head)
{
	const char *declared = head_value(head, SIGV4_PAYLOAD_HEADER) ?: "";
	const char *hash = declared_hash(signer, declared);
	struct filter *filter = &signer->filter;

	if (!signer->region)
		refuse_request(filter->exchange, STATUS_INTERNAL_ERROR, "credential_unavailable",
			       "the host names no AWS region; set signing_region");
	else if (after_prefix(declared, "STREAMING-") && !streq(declared, UNSIGNED_CHUNKS))
		refuse_request(filter->exchange, 0, NULL,
			       "a body signed chunk by chunk cannot be signed again; turn off the "
			       "client's chunked signing");
	else if (signer->mode == SIGNING_SIGV4_BODY && streq(declared, UNSIGNED_CHUNKS))
		refuse_request(filter->exchange, 0, NULL,
			       "sigv4:body cannot sign an aws-chunked body; use sigv4");
	else if (!hash)
		filter_collect(filter, REQUEST, head, HASHED_BODY_MAX);
	else if (sign(signer, head, hash))
		filter_pass_head(filter, REQUEST, head);
}

static void on_head(struct filter *filter, enum direction direction, struct head *head)
{
	if (direction == REQUEST)
		on_request(CONTAINER_OF(filter, struct signer, filter), head);
	else
		filter_pass_head(filter, direction, head);
}

static void on_collected(struct filter *filter, UNUSED enum direction direction, struct head *head,
			 struct buffer *body, bool whole)
{
	if (whole)
		sign(CONTAINER_OF(filter, struct signer, filter), head,
		     sigv4_hash(head, body->data, body->length));
	else
		refuse_request(filter->exchange, 0, NULL,
			       "to be signed, a body over %u MiB needs " SIGV4_PAYLOAD_HEADER
			       " or sigv4:no_body",
			       HASHED_BODY_MAX >> 20);
}

void signing_install(struct exchange *exchange, struct credentials *credentials,
		     const struct image_endpoint *endpoint)
{
	static const struct filter_ops ops = { .head = on_head, .collected = on_collected };
	struct signer *signer = ADD_FILTER(exchange, struct signer, &ops);
	const struct image *image = exchange_image(exchange);
	struct head *head = exchange_request(exchange);

	signer->credentials = credentials;
	signer->mode = endpoint->signing;
	signer->service = head_printf(head, "%s", image_text(image, endpoint->signing_service));
	signer->region =
		endpoint->signing_region
			? head_printf(head, "%s", image_text(image, endpoint->signing_region))
			: sigv4_region_of(head, exchange_session(exchange)->destination.host);
}
