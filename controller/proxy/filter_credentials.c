/* SPDX-License-Identifier: Apache-2.0 */
/* Puts secrets in place of placeholders, towards the endpoints and programs they are bound to. */
#include "controller/proxy/authority.h"
#include "controller/proxy/encoding.h"
#include "controller/proxy/filter_stages.h"
#include "controller/proxy/log.h"

#define BASIC_SCHEME "Basic "
#define REWRITTEN_BODY_MAX (256U << 10)
/* Of the secrets in one head, body or message: short placeholders must not fill the memory. */
#define INSERTED_SIZE_MAX (128U << 10)

enum permission {
	PERMITTED,
	NOT_BOUND,
	NEEDS_TLS,
	TOO_MANY,
};

struct use {
	const char *provider;
	const char *key;
	bool logged;
	struct use *next;
};

struct credentials {
	struct filter filter;
	struct substitution substitution;
	struct scrub *scrub;
	enum rewrite rewrite;
	struct use *uses;
	size_t inserted;
	enum permission permission; /* The latest answer of permits(). */
};

void credentials_log_use(struct exchange *exchange, const char *provider, const char *what)
{
	struct audit_event event =
		exchange_event(exchange, AUDIT_KIND_CREDENTIAL, AUDIT_VERDICT_ALLOWED);

	event.rule = audit_string(provider);
	event.detail = audit_string(what);
	proxy_log(&event);
}

static void log_uses(struct credentials *credentials)
{
	for (struct use *use = credentials->uses; use && !use->logged; use = use->next) {
		credentials_log_use(credentials->filter.exchange, use->provider, use->key);
		use->logged = true;
	}
}

static void remember_use(struct credentials *credentials, const struct credential *credential)
{
	struct exchange *exchange = credentials->filter.exchange;
	struct head *head = exchange_request(exchange);
	struct use *use;

	for (use = credentials->uses; use; use = use->next)
		if (streq(use->key, credential->key))
			return;
	use = exchange_allocate(exchange, sizeof(*use));
	use->provider = head_copy(head, credential->provider, strlen(credential->provider));
	use->key = head_copy(head, credential->key, strlen(credential->key));
	use->next = credentials->uses;
	credentials->uses = use;
}

/* Whether port 80 is all that the host is bound on, so that plain HTTP must be what was meant. */
static bool is_bound_on_http_alone(const struct policy_connection *connection)
{
	const struct image *image = connection->image;

	SPAN_FOREACH(host, image->words, connection->hosts)
		SPAN_FOREACH(id, image->words, image->hosts[*host].bound)
			SPAN_FOREACH(port, image->words, image->endpoints[*id].ports)
				if (*port != PORT_HTTP)
					return false;
	return true;
}

/* The client decides whether TLS is used upstream, and must not strip it from a secret. */
static enum permission permission_of(const struct exchange *exchange, const char *provider)
{
	const struct image_endpoint *binding = exchange_binding(exchange, provider);
	const struct session *session = exchange_session(exchange);

	if (!binding)
		return NOT_BOUND;
	return session->destination.tls || session->policy.loopback ||
			       binding->allow_plaintext_credentials ||
			       is_bound_on_http_alone(&session->policy)
		       ? PERMITTED
		       : NEEDS_TLS;
}

static bool permits(struct substitution *substitution, const struct credential *credential)
{
	struct credentials *credentials =
		CONTAINER_OF(substitution, struct credentials, substitution);

	credentials->inserted += strlen(credential->value);
	credentials->permission =
		!credentials->scrub ? NOT_BOUND
		: credentials->inserted > INSERTED_SIZE_MAX
			? TOO_MANY
			: permission_of(credentials->filter.exchange, credential->provider);
	if (credentials->permission != PERMITTED)
		return false;
	remember_use(credentials, credential);
	return true;
}

static void explain(const struct credentials *credentials, int err, const char *key, int key_length,
		    struct refusal *refusal)
{
	const struct exchange *exchange = credentials->filter.exchange;

	*refusal = (struct refusal){ .rule = exchange_decision(exchange)->rule };
	if (err == -ENOKEY) {
		refusal->status = STATUS_INTERNAL_ERROR;
		refusal->error = "credential_unavailable";
		refusal_explain(refusal, "no provider of this sandbox has %.*s", key_length, key);
		return;
	}
	if (credentials->permission == TOO_MANY) {
		refusal->status = STATUS_CONTENT_TOO_LARGE;
		refusal->error = "limit_exceeded";
		refusal_explain(refusal, "the placeholders stand for over %u KiB of secrets",
				INSERTED_SIZE_MAX >> 10);
		return;
	}
	refusal->error = "credential_endpoint_mismatch";
	refusal->flags = AUDIT_FLAG_SUSPICIOUS;
	refusal_explain(
		refusal, "%.*s %s", key_length, key,
		credentials->permission == NEEDS_TLS
			? "is not sent without TLS, unless its endpoint has allow_plaintext_credentials: true"
			: "is not bound to this host, path and program by its provider's profile");
}

const char *credentials_take(struct credentials *credentials, const char *key,
			     struct refusal *refusal)
{
	const struct credential *credential =
		keyring_find(exchange_keyring(credentials->filter.exchange), key, strlen(key));

	if (!credential || !permits(&credentials->substitution, credential)) {
		explain(credentials, credential ? -EACCES : -ENOKEY, key, (int)strlen(key),
			refusal);
		return NULL;
	}
	log_uses(credentials);
	return credential->value;
}

static bool substitute(struct credentials *credentials, struct buffer *text,
		       enum placement placement, struct refusal *refusal)
{
	struct substitution *substitution = &credentials->substitution;
	AUTO(buffer_clear) struct buffer out = { 0 };
	int err;

	if (!placeholder_present(text->data, text->length))
		return true;
	substitution->keyring = exchange_keyring(credentials->filter.exchange);
	err = placeholder_substitute(substitution, text->data, text->length, placement, &out);
	if (err)
		explain(credentials, err, substitution->key, substitution->key_length, refusal);
	else
		buffer_swap(text, &out);
	return !err;
}

bool credentials_rewrite(struct credentials *credentials, struct buffer *text,
			 enum placement placement, struct refusal *refusal)
{
	credentials->inserted = 0;
	if (!substitute(credentials, text, placement, refusal))
		return false;
	log_uses(credentials);
	return true;
}

static bool mentions_placeholder(const char *text)
{
	return text && placeholder_present(text, strlen(text));
}

/* The base64 of Basic credentials that hold a placeholder, which it decodes; else NULL. */
static const char *basic_with_placeholder(const struct field *field, struct buffer *decoded)
{
	const char *digits;

	if (strncasecmp(field->value, BASIC_SCHEME, strlen(BASIC_SCHEME)) != 0)
		return NULL;
	digits = field->value + strlen(BASIC_SCHEME);
	digits += strspn(digits, " ");
	if (!append_base64_decoded(decoded, digits, strlen(digits)) ||
	    !placeholder_present(decoded->data, decoded->length))
		return NULL;
	return digits;
}

bool credentials_in_head(const struct head *head)
{
	for (uint32_t i = 0; i < head->field_count; i++) {
		AUTO(buffer_clear) struct buffer decoded = { 0 };
		const struct field *field = &head->fields[i];

		if (placeholder_present(field->value, field->value_length) ||
		    basic_with_placeholder(field, &decoded))
			return true;
	}
	return mentions_placeholder(head->path) || mentions_placeholder(head->query);
}

static bool rewrite_string(struct credentials *credentials, struct head *head, const char **text,
			   enum placement placement, struct refusal *refusal)
{
	AUTO(buffer_clear) struct buffer copy = { 0 };

	if (!mentions_placeholder(*text))
		return true;
	append_text(&copy, *text);
	if (!substitute(credentials, &copy, placement, refusal))
		return false;
	*text = head_copy(head, copy.data, copy.length);
	return true;
}

static bool rewrite_field(struct credentials *credentials, struct head *head, struct field *field,
			  struct refusal *refusal)
{
	AUTO(buffer_clear) struct buffer decoded = { 0 };
	AUTO(buffer_clear) struct buffer encoded = { 0 };
	const char *digits = basic_with_placeholder(field, &decoded);
	const char *value = field->value;

	if (digits) {
		if (!substitute(credentials, &decoded, IN_TEXT, refusal))
			return false;
		/* In https://$TOKEN@host, the client took the placeholder's colon for the
		 * separator. */
		if (!memchr(decoded.data, ':', decoded.length))
			append_text(&decoded, ":");
		append_base64(&encoded, decoded.data, decoded.length);
		scrub_add_exact(credentials->scrub, buffer_text(&encoded), digits);
		value = head_printf(head, BASIC_SCHEME "%s", buffer_text(&encoded));
	} else if (!rewrite_string(credentials, head, &value, IN_TEXT, refusal)) {
		return false;
	}
	field_set_value(field, value);
	return true;
}

static bool rewrite_head(struct credentials *credentials, struct head *head,
			 struct refusal *refusal)
{
	for (uint32_t i = 0; i < head->field_count; i++)
		if (!field_is(&head->fields[i], "cookie") &&
		    !rewrite_field(credentials, head, &head->fields[i], refusal))
			return false;
	return rewrite_string(credentials, head, &head->path, IN_PATH, refusal) &&
	       rewrite_string(credentials, head, &head->query, IN_FORM, refusal);
}

static bool has_text_body(const struct head *head)
{
	enum media media = media_of(head);

	return head->has_body && !media_is_encoded(head) &&
	       (media == MEDIA_JSON || media == MEDIA_FORM || media == MEDIA_TEXT);
}

static void on_collected(struct filter *filter, UNUSED enum direction direction, struct head *head,
			 struct buffer *body, bool whole)
{
	struct credentials *credentials = CONTAINER_OF(filter, struct credentials, filter);
	enum media media = media_of(head);
	enum placement placement = media == MEDIA_JSON	 ? IN_JSON
				   : media == MEDIA_FORM ? IN_FORM
							 : IN_TEXT;
	struct refusal refusal;

	if (!whole && placeholder_present(body->data, body->length))
		refuse_request(filter->exchange, STATUS_INTERNAL_ERROR, "credential_unavailable",
			       "placeholders are replaced only in bodies of up to %u KiB",
			       REWRITTEN_BODY_MAX >> 10);
	else if (!rewrite_head(credentials, head, &refusal) ||
		 !credentials_rewrite(credentials, body, placement, &refusal))
		exchange_refuse(filter->exchange, &refusal);
}

static void on_head(struct filter *filter, enum direction direction, struct head *head)
{
	struct credentials *credentials = CONTAINER_OF(filter, struct credentials, filter);
	struct refusal refusal;

	if (direction == RESPONSE || credentials->rewrite == REWRITE_NOTHING) {
		filter_pass_head(filter, direction, head);
	} else if (credentials->rewrite == REWRITE_HEAD_AND_BODY && has_text_body(head)) {
		filter_collect(filter, direction, head, REWRITTEN_BODY_MAX);
	} else if (rewrite_head(credentials, head, &refusal)) {
		log_uses(credentials);
		filter_pass_head(filter, direction, head);
	} else {
		exchange_refuse(filter->exchange, &refusal);
	}
}

/* A stream that a secret opened must not outlive the right to it. A rotation leaves it alone. */
static void on_reloaded(struct filter *filter)
{
	struct credentials *credentials = CONTAINER_OF(filter, struct credentials, filter);

	for (const struct use *use = credentials->uses; use; use = use->next) {
		if (keyring_find(exchange_keyring(filter->exchange), use->key, strlen(use->key)) &&
		    permission_of(filter->exchange, use->provider) == PERMITTED)
			continue;
		refuse_request(filter->exchange, STATUS_INTERNAL_ERROR, "credential_unavailable",
			       "%s was revoked", use->key);
		return;
	}
}

struct credentials *credentials_install(struct exchange *exchange, struct scrub *scrub,
					enum rewrite rewrite)
{
	static const struct filter_ops ops = {
		.head = on_head,
		.collected = on_collected,
		.reloaded = on_reloaded,
	};
	struct credentials *credentials = ADD_FILTER(exchange, struct credentials, &ops);

	credentials->substitution.permits = permits;
	credentials->scrub = scrub;
	credentials->rewrite = rewrite;
	return credentials;
}
