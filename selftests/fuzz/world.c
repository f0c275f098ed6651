// SPDX-License-Identifier: Apache-2.0
#include "selftests/fuzz/world.h"

#include "common/channel.h"
#include "controller/proxy/question.h"

/* As many as the proxy may take without a word: to read, to resolve and to connect. */
#define QUIET_TURNS 3

static int controller_end;

void world_start_proxy(void)
{
	int ends[2];

	isolate_network();
	/* Outside a test, cmocka would only exit. */
	setenv("CMOCKA_TEST_ABORT", "1", true);
	require(proxy_fixture_set_up(NULL) == 0);
	require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
	questions_init(ends[0]);
	controller_end = ends[1];
}

/* One answer does for a name and for the advisor, and refuses a certificate. */
static bool answer_question(void)
{
	AUTO(message_clear) struct message question = {};
	AUTO(json_decref) json_t *answer = NULL;
	int err = channel_receive(controller_end, &question);

	if (err == -EAGAIN)
		return false;
	answer = json_pack("{si si s{ss}}", "address", SYNTHETIC_ADDRESS, "status", 200, "body",
			   "status", "approved");
	require(err == 0 && channel_send(controller_end, answer, NULL, 0) == 0);
	return true;
}

void world_settle(bool (*collect)(void))
{
	for (int quiet = 0; quiet < QUIET_TURNS;) {
		bool answered;

		proxy_fixture_turn();
		answered = answer_question();
		quiet = collect() || answered ? 0 : quiet + 1;
	}
}

bool world_receive(int *fd, struct buffer *received)
{
	char data[BUFSIZ];
	ssize_t length = *fd < 0 ? 0 : recv(*fd, data, sizeof(data), 0);

	if (length < 0 && errno != EAGAIN)
		close_at_scope_end(fd);
	if (length > 0)
		buffer_append(received, data, (size_t)length);
	return length > 0;
}
