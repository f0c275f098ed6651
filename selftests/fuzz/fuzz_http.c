// SPDX-License-Identifier: Apache-2.0
/*
 * Whole conversations through the proxy, in HTTP/1.1 and HTTP/2. Whatever reaches an upstream
 * parses to requests that the policy allows, a secret goes only where it is bound and never comes
 * back, and all that was taken is released. The input is a digit for the policy, one for the
 * transport, then steps: each is `~`, a letter (see take_step) and any bytes to send.
 */
#include "common/advisor.h"
#include "controller/proxy/keyring.h"
#include "policy-compiler/graphql.h"
#include "selftests/fuzz/received.h"
#include "selftests/fuzz/world.h"

#include <ctype.h>

#define PEERS_MAX 8
#define STEPS_MAX 24
/* Enough to fill a socket and congest the proxy behind it. */
#define SENT_MAX (320U << 10)
#define SECRET "Zq7xW2vK9p"
/* An upstream sends the secret in place of this. */
#define SECRET_MARK "$$$$$$$$$$"

#define BACK_END "host.docker.internal"
#define BOUND "credential_binding: {provider: p}, "

enum policy {
	POLICY_PLAIN,
	POLICY_REDACTING,
	POLICY_ROUTED,
	/* Under these, and the reloads that they allow, anything may pass. */
	POLICY_OBSERVED,
	POLICY_OPEN,
	POLICY_RELAYED,
	POLICY_COUNT,
};

enum transport {
	TRANSPORT_PLAIN,
	TRANSPORT_TLS_TO_HTTP1,
	TRANSPORT_TLS_TO_HTTP2,
	TRANSPORT_COUNT,
};

struct side {
	struct peer_socket peers[PEERS_MAX];
	size_t count, current;
	SSL_CTX *tls[TRANSPORT_COUNT];
};

static struct tenant_policy policies[POLICY_COUNT];
static enum policy policy;
static enum transport transport;
static struct side clients, upstreams;

static struct image *compile_localhost(const char *const *endpoints, const char *sections)
{
	AUTO(buffer_clear) struct buffer text = {};
	char start[sizeof(", {host: localhost, port: 65535, ")];
	char back_end[sizeof("{host: " BACK_END ", port: 65535}")];

	snprintf(start, sizeof(start), ", {host: localhost, port: %u, ", proxy_fixture.port);
	snprintf(back_end, sizeof(back_end), "{host: " BACK_END ", port: %u}", proxy_fixture.port);
	append_text(&text, "{host: " ADVISOR_HOST ", port: 80, access: full}, ");
	append_text(&text, back_end);
	for (; *endpoints; endpoints++) {
		append_text(&text, start);
		append_text(&text, *endpoints);
		append_text(&text, "}");
	}
	return compile_endpoints(buffer_text(&text), sections);
}

static struct keyring *make_keyring(bool has_route)
{
	static const char *const keys[] = { "KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY" };
	AUTO(json_decref) json_t *document = json_object();
	struct keyring *keyring;

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		json_append(document, "credentials",
			    json_pack("{ss ss ss ss+}", "provider", "p", "key", keys[i], "value",
				      SECRET, "placeholder", "openshell:resolve:env:", keys[i]));
	if (has_route)
		json_object_set_new(document, "route",
				    json_pack("{ss ss ss ss si sb ss ss}", "provider", "p", "model",
					      "pinned", "vendor_host", "localhost", "host",
					      BACK_END, "port", proxy_fixture.port, "tls", false,
					      "base_path", "/model", "secret", SECRET));
	require(keyring_new(document, &keyring) == 0);
	return keyring;
}

int LLVMFuzzerInitialize(UNUSED int *argc, UNUSED char ***argv)
{
	static const char *const judged[] = {
		"path: '/a/**', access: read-write, deny_rules: [{path: /a/shut}]",
		"path: '/key/**', " BOUND
		"access: read-write, request_body_credential_rewrite: true",
		"path: /keyws, " BOUND
		"protocol: websocket, access: read-write, websocket_credential_rewrite: true",
		"path: /key3, " BOUND
		"access: read-write, credential_signing: sigv4, signing_service: s3, signing_region: r",
		"path: /gql, protocol: graphql, access: read-only",
		"path: /sub, protocol: websocket, rules: [{allow: {method: GET, path: /sub}}, {allow: {operation_type: query}}]",
		"path: /rpc, protocol: json-rpc, rules: [{allow: {method: ping}}]",
		"path: /mcp, protocol: mcp, mcp: {versions: ['2025-03-26', '2026-07-28']}, rules: [{allow: {method: ping}}]",
		NULL,
	};
	const char *const open[] = { "protocol: rest, access: full", NULL };

	world_start_proxy();
	for (int i = TRANSPORT_TLS_TO_HTTP1; i < TRANSPORT_COUNT; i++) {
		clients.tls[i] = world_tls_client();
		upstreams.tls[i] = world_tls_server(i == TRANSPORT_TLS_TO_HTTP2);
	}
	policies[POLICY_PLAIN] =
		(struct tenant_policy){ compile_localhost(judged, ""), make_keyring(false) };
	policies[POLICY_REDACTING] = (struct tenant_policy){
		compile_localhost(
			judged,
			"network_middlewares: {m: {middleware: openshell/regex, "
			"endpoints: {include: [localhost]}, config: {patterns: ['MRN-\\d+']}}}"),
		make_keyring(false)
	};
	policies[POLICY_ROUTED] =
		(struct tenant_policy){ compile_localhost(open, ""), make_keyring(true) };
	policies[POLICY_OBSERVED] = policies[POLICY_PLAIN];
	policies[POLICY_OPEN].image = compile_localhost((const char *[]){ "", NULL }, "");
	policies[POLICY_RELAYED].image =
		compile_localhost((const char *[]){ "tls: skip", NULL }, "");
	return 0;
}

/* What arrives */

static bool holds(const struct buffer *buffer, const char *text)
{
	return buffer->length && memmem(buffer->data, buffer->length, text, strlen(text));
}

static void require_query(UNUSED struct body_reader *reader, const struct operation *operation)
{
	require(operation->graphql.type == GRAPHQL_QUERY && !operation->graphql.persisted_id);
}

static void check_body(const char *path, const struct buffer *body)
{
	AUTO(json_decref)
	json_t *json = json_loadb(body->data, body->length, JSON_DECODE_INT_AS_REAL, NULL);
	struct body_reader reader = { .visit = require_query };

	if (streq(path, "/gql"))
		require((json ? graphql_read_request(&reader, json)
			      : graphql_read_document(&reader, body->data, body->length, NULL)) ==
			0);
	if (streq(path, "/rpc") || streq(path, "/mcp"))
		for (size_t i = 0; i < (json_array_size(json) ?: 1); i++)
			require(json &&
				streq(json_get_string(json_array_get(json, i) ?: json, "method")
					      ?: "ping",
				      "ping"));
	if (after_prefix(path, "/model/"))
		require(streq(json_get_string(json, "model") ?: "", "pinned") || !json);
	if (policy == POLICY_REDACTING)
		require(!holds(body, "MRN-1"));
}

static void check_request(struct received_request *request)
{
	static const char *const whole_paths[] = { "/gql", "/sub", "/rpc", "/mcp" };
	static struct target target;
	const char *method = buffer_text(&request->method), *text = buffer_text(&request->target);
	bool is_bound = after_prefix(text, policy == POLICY_ROUTED ? "/model/" : "/key"),
	     is_listed = is_bound;

	require(strncasecmp(buffer_text(&request->host), "localhost", strlen("localhost")) == 0 ||
		(policy == POLICY_ROUTED && after_prefix(request->host.data, BACK_END)));
	require(is_bound || !(holds(&request->target, SECRET) || holds(&request->fields, SECRET) ||
			      holds(&request->body, SECRET)));
	require(target_parse(&target, text, strlen(text)) == 0 && after_prefix(text, target.path));
	require(!streq(method, "DELETE") || (streq(target.path, "/mcp") && request->fields.length));
	require(!streq(method, "CONNECT") && !target.has_encoded_slash);
	for (size_t i = 0; i < ARRAY_SIZE(whole_paths); i++)
		is_listed |= path_within(target.path, whole_paths[i]);
	require(is_listed || (after_prefix(target.path, "/a/") && policy != POLICY_ROUTED));
	require(!streq(target.path, "/a/shut") && !streq(target.path, "/a/shut/"));
	reached_if(holds(&request->body, SECRET), "secret");
	reached_if(holds(&request->body, "[REDACTED]"), "redaction");
	reached_if(holds(&request->body, "pinned"), "route");
	reached_if(holds(&request->fields, "Signature="), "signing");
	reached_if(holds(&request->fields, "from 2 to 1"), "downgrade");
	reached_if(holds(&request->fields, "from 1 to 2"), "upgrade");
	reached_if(request->body.length > BACKLOG_MAX, "bulk");
	reached_if(streq(target.path, "/gql"), "graphql");
	reached_if(streq(method, "DELETE"), "mcp");
	if (request->is_whole && request->body.length)
		check_body(target.path, &request->body);
}

static void add_peer(struct side *side, int fd, bool is_plain)
{
	if (side->count == PEERS_MAX) {
		close(fd);
		return;
	}
	side->current = side->count++;
	peer_open(&side->peers[side->current], fd, is_plain ? NULL : side->tls[transport]);
}

static bool collect(void)
{
	int fd = accept4(proxy_fixture.listener, NULL, NULL, SOCK_NONBLOCK);
	bool moved = fd >= 0;

	if (moved)
		add_peer(&upstreams, fd, policy == POLICY_ROUTED);
	for (size_t i = 0; i < PEERS_MAX; i++) {
		moved |= peer_pump(&upstreams.peers[i]);
		moved |= peer_pump(&clients.peers[i]);
	}
	return moved;
}

/* What is sent */

static void load_policy(enum policy chosen)
{
	tenant_set(TENANT, &(struct tenant_policy){ image_ref(policies[chosen].image),
						    keyring_ref(policies[chosen].keyring) });
}

static void add_client(bool to_advisor)
{
	struct osbpf_flow flow = proxy_fixture_flow(to_advisor ? ADVISOR_HOST : "localhost");

	flow.origin.dialled.port = to_advisor ? ADVISOR_PORT : proxy_fixture.port;
	flow.origin.flags = policy == POLICY_OBSERVED ? OSBPF_BINDING_AUDIT : 0;
	add_peer(&clients, proxy_fixture_connect(TENANT, &flow), to_advisor);
	world_settle(collect);
}

static void send_bytes(struct side *side, struct input bytes, size_t piece_size, size_t times)
{
	struct peer_socket *peer = &side->peers[side->current];
	AUTO(buffer_clear) struct buffer text = {};
	char *mark;

	buffer_append(&text, bytes.data, bytes.size);
	while (side == &upstreams && text.length &&
	       (mark = memmem(text.data, text.length, SECRET_MARK, strlen(SECRET))))
		mempcpy(mark, SECRET, strlen(SECRET));
	while (--times && text.length && peer->sent.length < SENT_MAX)
		buffer_append(&peer->sent, text.data, text.length);
	for (bytes.data = text.data; bytes.size;) {
		struct input piece = input_take(&bytes, piece_size);

		buffer_append(&peer->sent, piece.data, piece.size);
		peer_pump(peer);
		if (bytes.size)
			proxy_fixture_turn();
	}
}

/* A small letter is for the current client, and a capital for the current upstream. */
static void take_step(struct input step)
{
	uint8_t letter = input_byte(&step);
	struct side *side = isupper(letter) ? &upstreams : &clients;
	size_t piece_size = SIZE_MAX, times = 1;

	if (!side->count)
		return;
	switch (tolower(letter)) {
	case 'n': /* A new client. */
	case 'a': /* One for the advisor. */
		add_client(tolower(letter) == 'a');
		break;
	case 'o': /* Another peer becomes the current one. */
		side->current = (side->current + 1) % side->count;
		break;
	case 'p': /* In pieces, of as many bytes as the next digit. */
		piece_size = input_byte(&step) % 16 ?: 1;
		break;
	case 'm': /* Many times: two to the power of the next digit. */
		times <<= input_byte(&step) % 16;
		break;
	case 's': /* It stops reading, or starts again. */
		side->peers[side->current].is_stalled ^= true;
		break;
	case 'r': /* After a reload. */
		load_policy(policy >= POLICY_OBSERVED ? input_byte(&step) % POLICY_COUNT : policy);
		break;
	default:
		break;
	}
	send_bytes(side, step, piece_size, times);
	if (tolower(letter) == 'e') /* Then the end of the stream. */
		peer_end_stream(&side->peers[side->current]);
	if (tolower(letter) == 'x') /* Then it is gone. */
		peer_hang_up(&side->peers[side->current]);
	if (tolower(letter) != 'q') /* Quickly: the next step comes before the proxy's turn. */
		world_settle(collect);
}

static void hang_up(struct side *side)
{
	for (size_t i = 0; i < side->count; i++)
		peer_clear(&side->peers[i]);
	side->count = side->current = 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = INPUT(data, size);

	/* libFuzzer learns it from comparisons. */
	if (memmem(data, size, SECRET, strlen(SECRET) / 2))
		return -1;
	policy = input_byte(&input) % POLICY_COUNT;
	transport = input_byte(&input) % TRANSPORT_COUNT;
	load_policy(policy);
	add_client(false);
	input_until(&input, "~");
	for (int i = 0; i < STEPS_MAX && input.size; i++)
		take_step(input_until(&input, "~"));
	world_settle(collect);

	for (size_t i = 0; policy < POLICY_OBSERVED && i < upstreams.count; i++) {
		const struct peer_socket *peer = &upstreams.peers[i];

		received_requests(INPUT(peer->received.data, peer->received.length),
				  holds(&peer->sent, "101"), check_request);
	}
	for (size_t i = 0; policy < POLICY_OBSERVED && i < clients.count; i++) {
		require(!holds(&clients.peers[i].received, SECRET));
		reached_if(holds(&clients.peers[i].received, "\x81\x19openshell"), "websocket");
		reached_if(holds(&clients.peers[i].received, "approved"), "advisor");
	}
	hang_up(&clients);
	hang_up(&upstreams);
	world_settle(collect);
	hang_up(&upstreams);
	proxy_fixture_assert_released(TENANT);
	return 0;
}
