/* SPDX-License-Identifier: Apache-2.0 */
/* The proxy in this process, under the sanitizers, between socket pairs and a loopback upstream. */
#include "common/failure.h"
#include "controller/proxy/dns.h"
#include "controller/proxy/session.h"
#include "policy-compiler/compile.h"
#include "selftests/unit/proxy_fixture.h"

#include <llhttp.h>
#include <nghttp2/nghttp2.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TENANT PROXY_FIXTURE_TENANT
#define PEERS_MAX 6
#define STORM_STEPS 60000

#define INSPECTED "access: read-write"
#define HOST "Host: localhost\r\n"
#define SCRIPT(text) { text, sizeof(text) - 1 }

/* HTTP/2 frames: length, type, flags, stream. Fields are HPACK literals or static entries. */
#define SETTINGS "\0\0\0\4\0\0\0\0\0"
#define TARGET "\x86\x84\x01\x09localhost"
#define GET(stream) "\0\0\x0e\1\5\0\0\0" stream "\x82" TARGET
#define POST(stream) "\0\0\x0e\1\4\0\0\0" stream "\x83" TARGET
#define DELETE(stream) "\0\0\x15\1\5\0\0\0" stream "\x02\006DELETE" TARGET
#define UNFINISHED(stream) "\0\0\x15\1\1\0\0\0" stream "\x02\006DELETE" TARGET
#define ANSWER(stream) "\0\0\1\1\4\0\0\0" stream "\x88"
#define DATA(stream, last) "\0\0\2\0" last "\0\0\0" stream "hi"
#define TRAILERS(stream) "\0\0\5\1\5\0\0\0" stream "\0\1a\1b"
#define REFUSE(stream) "\0\0\4\3\0\0\0\0" stream "\0\0\0\7"
#define GOAWAY "\0\0\x08\7\0\0\0\0\0\0\0\0\1\0\0\0\0"

struct script {
	const char *text;
	size_t size;
};

static const struct script client_scripts[] = {
	SCRIPT("GET /a HTTP/1.1\r\n" HOST "\r\nHEAD /b HTTP/1.1\r\n" HOST
	       "\r\nDELETE / HTTP/1.1\r\n" HOST "\r\n"),
	SCRIPT("POST / HTTP/1.1\r\n" HOST "Content-Length: 4\r\n\r\nbodyDELETE / HTTP/1.1\r\n" HOST
	       "\r\n"),
	SCRIPT("PUT / HTTP/1.1\r\n" HOST
	       "Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
	       "2\r\nhi\r\n0\r\nA: b\r\n\r\nGET / HTTP/1.0\r\n\r\n"),
	SCRIPT("GET / HTTP/1.1\r\n" HOST "Connection: upgrade\r\nUpgrade: websocket\r\n\r\nframes"),
	SCRIPT(NGHTTP2_CLIENT_MAGIC SETTINGS GET("\1") POST("\3") DATA("\3", "\0") DELETE("\5")
		       TRAILERS("\3") POST("\7") REFUSE("\7") GET("\x09")),
	SCRIPT("SSH-2.0-client\r\n"),
};

static const struct script http1_scripts[] = {
	SCRIPT("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"),
	SCRIPT("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	       "2\r\nhi\r\n0\r\nA: b\r\n\r\n"),
	SCRIPT("HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nframes"),
	SCRIPT("HTTP/1.0 404 Gone\r\n\r\nto the end"),
};

static const struct script http2_scripts[] = {
	SCRIPT(SETTINGS ANSWER("\1") DATA("\1", "\0") ANSWER("\3") TRAILERS("\1") DATA("\3", "\1")),
	SCRIPT(SETTINGS REFUSE("\1") GOAWAY),
};

struct peer_socket {
	int fd;
	struct script unsent;
	bool heard;
	llhttp_t parser; /* Of what an upstream is sent. */
};

static unsigned int seed = 1, requests_seen, deletes_seen;

static unsigned int pick(unsigned int count)
{
	return (unsigned int)rand_r(&seed) % count;
}

static void load_sections(uint32_t tenant, const char *fields, const char *sections)
{
	AUTO(diagnostics_clear) struct diagnostics diagnostics = {};
	struct tenant_policy policy = {};
	char text[FAILURE_TEXT_MAX];
	struct policy_source source = { .name = "test", .text = text };

	source.size = (size_t)snprintf(
		text, sizeof(text),
		"network_policies: {test: {binaries: [{path: " PROXY_FIXTURE_BINARY "}], "
		"endpoints: [{host: localhost, port: %u, %s}]}}\n%s",
		proxy_fixture.port, fields, sections);
	assert_int_equal(policy_compile(&source, 1,
					&(struct policy_context){ .root_fd = -1, .offline = true },
					&diagnostics, &policy.image),
			 0);
	tenant_set(tenant, &policy);
}

static void load_policy(uint32_t tenant, const char *fields)
{
	load_sections(tenant, fields, "");
}

static int connect_client(uint32_t tenant)
{
	struct osbpf_flow flow = proxy_fixture_flow("localhost");

	return proxy_fixture_connect(tenant, &flow);
}

static void gather(int fd, struct buffer *received)
{
	ssize_t length = read(fd, buffer_reserve(received, BUFSIZ), BUFSIZ);

	received->length += (size_t)MAX(length, 0);
}

/* Sends the text a byte a turn, and checks what comes out at the other end. */
static void trickle(int *from, const char *text, int *to, const char *expected)
{
	struct buffer received = {};

	for (int i = 0;
	     i < PROXY_FIXTURE_TURNS_MAX && (*text || received.length < strlen(expected)); i++) {
		if (*text)
			assert_int_equal(write(*from, text++, 1), 1);
		proxy_fixture_turn();
		if (*to < 0)
			*to = accept4(proxy_fixture.listener, NULL, NULL, SOCK_NONBLOCK);
		gather(*to, &received);
	}
	buffer_append(&received, "", 1);
	assert_string_equal(received.data, expected);
	buffer_clear(&received);
}

static void test_messages_may_be_split_anywhere(UNUSED void **state)
{
	int client, upstream = -1;

	load_policy(TENANT, INSPECTED);
	client = connect_client(TENANT);
	trickle(&client,
		"POST /a/../b?c HTTP/1.1\r\nName:  value \r\n" HOST "Content-Length: 2\r\n\r\nhi",
		&upstream,
		"POST /b?c HTTP/1.1\r\n" HOST "Name: value\r\nContent-Length: 2\r\n\r\nhi");
	trickle(&upstream,
		"HTTP/1.1 201 Made\r\nKeep-Alive: 5\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nA: b\r\n\r\n",
		&client,
		"HTTP/1.1 201 Made\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nA: b\r\n\r\n");
	close(client);
	close(upstream);
	proxy_fixture_assert_released(TENANT);
}

static bool is_open(int fd)
{
	return read(fd, &(char){ 0 }, 1) < 0 && errno == EAGAIN;
}

static void test_nothing_read_after_a_mark_is_forwarded(UNUSED void **state)
{
	static const char *const endpoints[] = { INSPECTED, "tls: skip" };
	const char *head = "PUT / HTTP/1.1\r\n" HOST "Content-Length: 9\r\n\r\na";

	for (size_t i = 0; i < ARRAY_SIZE(endpoints); i++) {
		int client, upstream = -1;

		proxy_fixture.kernel_rows[TENANT].marks = 0;
		load_sections(TENANT, endpoints[i],
			      "flow_rules: {data: {after_reading: [/opt/data]}}");
		client = connect_client(TENANT);
		trickle(&client, head, &upstream, head);

		proxy_fixture.kernel_rows[TENANT].marks = 1;
		assert_int_equal(write(client, "b", 1), 1);
		proxy_fixture_turn();
		assert_int_equal(poll(&(struct pollfd){ upstream, POLLIN, 0 }, 1, -1), 1);
		assert_true(read(upstream, &(char){ 0 }, 1) < 0 && errno == ECONNRESET);
		close(client);
		close(upstream);
		proxy_fixture_assert_released(TENANT);
	}
}

static int note_timer(UNUSED const struct event_base *base, const struct event *event, void *timers)
{
	if (event_pending(event, EV_TIMEOUT, NULL))
		buffer_append(timers, (const void *)&event, sizeof(void *));
	return 0;
}

/* As if any length of time had passed. */
static void expire_timers(void)
{
	struct buffer timers = {};

	event_base_foreach_event(loop_events, note_timer, &timers);
	for (size_t i = 0; i < timers.length / sizeof(void *); i++)
		event_active(((struct event **)timers.data)[i], EV_TIMEOUT, 0);
	buffer_clear(&timers);
	proxy_fixture_turn();
}

static void test_silence_ends_only_an_unfinished_head(UNUSED void **state)
{
	const char *request = "GET / HTTP/1.1\r\n" HOST "\r\n";
	const char *reply = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na";
	int client, upstream = -1;

	load_policy(TENANT, INSPECTED);
	client = connect_client(TENANT);
	trickle(&client, request, &upstream, request);
	expire_timers();
	trickle(&upstream, reply, &client, reply);
	expire_timers();
	trickle(&upstream, "b", &client, "b");

	trickle(&client, "GET /", &upstream, "");
	assert_true(is_open(client));
	expire_timers();
	assert_false(is_open(client));
	close(client);
	close(upstream);
	proxy_fixture_assert_released(TENANT);
}

static void say(int client, struct script script)
{
	char ignored[BUFSIZ];

	assert_int_equal(write(client, script.text, script.size), script.size);
	do
		proxy_fixture_turn();
	while (read(client, ignored, sizeof(ignored)) > 0);
}

/* A head that is refused, or that nghttp2 finds malformed, has ended too. */
static void test_silence_ends_only_an_unfinished_http2_head(UNUSED void **state)
{
	static const struct script endings[] = {
		SCRIPT("\0\0\0\x09\4\0\0\0\1"),
		SCRIPT("\0\0\5\x09\4\0\0\0\1\0\1A\1b"),
	};

	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		int client;

		load_policy(TENANT, INSPECTED);
		client = connect_client(TENANT);
		say(client, (struct script)SCRIPT(NGHTTP2_CLIENT_MAGIC SETTINGS UNFINISHED("\1")));
		say(client, endings[i]);
		expire_timers();
		say(client, (struct script)SCRIPT(UNFINISHED("\3")));
		assert_true(is_open(client));
		expire_timers();
		assert_false(is_open(client));
		close(client);
		proxy_fixture_assert_released(TENANT);
	}
}

/* An HTTP/2 connection outlives the refusal of the host that its first request names. */
static void test_a_refused_connection_keeps_nothing_of_an_old_image(UNUSED void **state)
{
	static const char opening[] =
		NGHTTP2_CLIENT_MAGIC "\0\0\0\4\0\0\0\0\0"
				     "\0\0\16\1\5\0\0\0\1\202\206\204\101\11localhost";
	struct osbpf_flow flow = proxy_fixture_flow("");
	int client;

	proxy_fixture.kernel_rows[TENANT].marks = 1;
	load_sections(TENANT, INSPECTED, "flow_rules: {data: {after_reading: [/opt/data]}}");
	client = proxy_fixture_connect(TENANT, &flow);
	assert_int_equal(write(client, opening, sizeof(opening) - 1), sizeof(opening) - 1);
	proxy_fixture_turn();
	assert_string_equal(tenant_find(TENANT)->sessions->rule, "data");

	load_policy(TENANT, INSPECTED);
	assert_null(tenant_find(TENANT)->sessions->rule);
	proxy_fixture.kernel_rows[TENANT].marks = 0;
	close(client);
	proxy_fixture_assert_released(TENANT);
}

static void test_unanswered_dns_bytes_are_counted(UNUSED void **state)
{
	struct osbpf_flow flow = proxy_fixture_flow("");
	int ends[2];

	load_policy(TENANT, INSPECTED);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	dns_serve_stream(tenant_find(TENANT), ends[0], &flow);
	assert_int_equal(write(ends[1], "\377\377", 2), 2);
	proxy_fixture_turn();
	assert_true(tenant_find(TENANT)->buffered_size > 0);
	close(ends[1]);
	proxy_fixture_assert_released(TENANT);
}

static void test_an_unfinished_handshake_is_counted(UNUSED void **state)
{
	int client;

	load_policy(TENANT, INSPECTED);
	client = connect_client(TENANT);
	say(client, (struct script)SCRIPT("\26\3\1\1\0\1"));
	assert_true(tenant_find(TENANT)->buffered_size >= TLS_HANDSHAKE_COST);
	close(client);
	proxy_fixture_assert_released(TENANT);
}

static void test_a_sandbox_cannot_fill_the_memory(UNUSED void **state)
{
	const char *request = "GET / HTTP/1.1\r\n" HOST "\r\n";
	int client, upstream = -1;

	load_policy(TENANT, INSPECTED);
	client = connect_client(TENANT);
	trickle(&client, request, &upstream, request);

	tenant_find(TENANT)->buffered_size += SANDBOX_BUFFERED_SIZE_MAX;
	assert_int_equal(write(client, request, 1), 1);
	proxy_fixture_turn();
	assert_false(is_open(client));
	tenant_find(TENANT)->buffered_size -= SANDBOX_BUFFERED_SIZE_MAX;
	close(client);
	close(upstream);
	proxy_fixture_assert_released(TENANT);
}

static void test_a_sandbox_cannot_take_every_socket(UNUSED void **state)
{
	int greedy[PROXY_FIXTURE_SOCKETS], modest, served = 0;

	load_policy(TENANT, INSPECTED);
	load_policy(TENANT + 1, INSPECTED);
	for (size_t i = 0; i < ARRAY_SIZE(greedy); i++) {
		greedy[i] = connect_client(TENANT);
		proxy_fixture_turn();
		served += is_open(greedy[i]);
	}
	modest = connect_client(TENANT + 1);
	assert_int_equal(served,
			 PROXY_FIXTURE_SOCKETS * SANDBOX_SOCKET_SHARE / (SANDBOX_SOCKET_SHARE + 1));
	assert_true(is_open(modest));

	for (size_t i = 0; i < ARRAY_SIZE(greedy); i++)
		close(greedy[i]);
	close(modest);
	proxy_fixture_assert_released(TENANT);
	proxy_fixture_assert_released(TENANT + 1);
}

/* Sends the next piece of the script, now and then with a byte changed; or ends the connection. */
static void misbehave(struct peer_socket *peer)
{
	size_t wanted = 1 + pick(80), length = MIN(wanted, peer->unsent.size);
	char piece[BUFSIZ];

	if (pick(length ? 60 : 6) == 0) {
		if (pick(3) == 0)
			shutdown(peer->fd, SHUT_WR);
		else
			close_at_scope_end(&peer->fd);
	} else if (length) {
		memcpy(piece, peer->unsent.text, length);
		if (pick(20) == 0)
			piece[pick(length)] = (char)pick(UCHAR_MAX + 1);
		send(peer->fd, piece, length, MSG_NOSIGNAL);
		peer->unsent =
			(struct script){ peer->unsent.text + length, peer->unsent.size - length };
	}
}

static void act_as_client(struct peer_socket *peer)
{
	char ignored[BUFSIZ];

	if (peer->fd < 0)
		*peer = (struct peer_socket){
			.fd = connect_client(TENANT),
			.unsent = client_scripts[pick(ARRAY_SIZE(client_scripts))],
		};
	recv(peer->fd, ignored, sizeof(ignored), 0);
	misbehave(peer);
}

static int on_request(llhttp_t *parser)
{
	requests_seen++;
	deletes_seen += parser->method == HTTP_DELETE;
	return 0;
}

static void act_as_upstream(struct peer_socket *peer)
{
	static const llhttp_settings_t settings = { .on_headers_complete = on_request };
	char data[BUFSIZ];
	ssize_t length;

	if (peer->fd < 0) {
		*peer = (struct peer_socket){ .fd = accept4(proxy_fixture.listener, NULL, NULL,
							    SOCK_NONBLOCK) };
		llhttp_init(&peer->parser, HTTP_REQUEST, &settings);
	}
	length = recv(peer->fd, data, sizeof(data), 0);
	if (length > 0) {
		llhttp_execute(&peer->parser, data, (size_t)length);
		if (!peer->heard && memcmp(data, "PRI", MIN(length, 3)) == 0)
			peer->unsent = http2_scripts[pick(ARRAY_SIZE(http2_scripts))];
		else if (peer->unsent.size == 0)
			peer->unsent = http1_scripts[pick(ARRAY_SIZE(http1_scripts))];
		peer->heard = true;
	}
	if (peer->fd >= 0)
		misbehave(peer);
}

static void storm(const char *const *policies, unsigned int policy_count)
{
	struct peer_socket clients[PEERS_MAX], upstreams[2 * PEERS_MAX];

	requests_seen = deletes_seen = proxy_fixture.denials = 0;
	for (size_t i = 0; i < ARRAY_SIZE(upstreams); i++)
		clients[i % PEERS_MAX].fd = upstreams[i].fd = -1;
	for (int step = 0; step < STORM_STEPS; step++) {
		if (step % 500 == 0)
			load_policy(TENANT, policies[pick(policy_count)]);
		act_as_client(&clients[pick(ARRAY_SIZE(clients))]);
		for (int i = 0; i < 4; i++)
			act_as_upstream(&upstreams[pick(ARRAY_SIZE(upstreams))]);
		if (pick(2))
			proxy_fixture_turn();
	}
	for (size_t i = 0; i < ARRAY_SIZE(upstreams); i++) {
		close_at_scope_end(&clients[i % PEERS_MAX].fd);
		close_at_scope_end(&upstreams[i].fd);
	}
	proxy_fixture_assert_released(TENANT);
	assert_true(requests_seen > 100 && proxy_fixture.denials > 100);
}

static void test_no_mishap_lets_a_denied_request_through(UNUSED void **state)
{
	static const char *const policies[] = { INSPECTED, "access: read-only" };

	storm(policies, ARRAY_SIZE(policies));
	assert_int_equal(deletes_seen, 0);
}

static void test_no_mishap_leaks_under_any_policy(UNUSED void **state)
{
	static const char *const policies[] = {
		"protocol: rest, access: full",
		"tls: skip",
		"enforcement: audit",
		"protocol: graphql, access: full",
		"protocol: websocket, access: read-only",
	};

	storm(policies, ARRAY_SIZE(policies));
	assert_true(deletes_seen > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_messages_may_be_split_anywhere),
		cmocka_unit_test(test_nothing_read_after_a_mark_is_forwarded),
		cmocka_unit_test(test_silence_ends_only_an_unfinished_head),
		cmocka_unit_test(test_silence_ends_only_an_unfinished_http2_head),
		cmocka_unit_test(test_a_refused_connection_keeps_nothing_of_an_old_image),
		cmocka_unit_test(test_unanswered_dns_bytes_are_counted),
		cmocka_unit_test(test_an_unfinished_handshake_is_counted),
		cmocka_unit_test(test_a_sandbox_cannot_fill_the_memory),
		cmocka_unit_test(test_a_sandbox_cannot_take_every_socket),
		cmocka_unit_test(test_no_mishap_lets_a_denied_request_through),
		cmocka_unit_test(test_no_mishap_leaks_under_any_policy),
	};

	return cmocka_run_group_tests(tests, proxy_fixture_set_up, NULL);
}
