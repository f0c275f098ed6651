// SPDX-License-Identifier: Apache-2.0
/*
 * Requests to a real controller, and the proxy's questions to it, as one JSON object a line. Each
 * is answered, in words that are safe to print and hold no secret, and every sandbox can be
 * unloaded afterwards. Lines of `====` set off the files that go with each request. No verb that
 * acts on a process, a cgroup or a socket is ever sent.
 */
#include "common/file.h"
#include "controller/ca.h"
#include "controller/proxy_answers.h"
#include "selftests/fuzz/fuzz.h"

#include <sched.h>
#include <sys/mount.h>

/* For start(), so that the parts come up as they do in the product. */
int controller_main(int argc, char **argv);
#define main controller_main
#include "controller/main.c" /* NOLINT(bugprone-suspicious-include) */
#undef main

#define STATE_DIR "/run"
#define FILES_MAX 2
#define REQUESTS_MAX 12
#define TEXT_MAX 512
/* All that shows here of a crash in the process that compiles. */
#define WORKER_DIED " died,"
/* Is sent in place of `true` as the credential named "key". */
#define SECRET "Zq7xW2vK9p"
/* Stands for the id of the first sandbox, which differs from run to run. */
#define ID_MARK "$ID"

static const char *const harmless_verbs[] = {
	"activity",
	"fleet",
	"inference-clear",
	"inference-set",
	"load",
	"logs",
	"proposals-decide",
	"proposals-list",
	"provider-add",
	"provider-attach",
	"provider-detach",
	"provider-list",
	"provider-remove",
	"quarantine",
	"site",
	"status",
	"unload",
	"unmark",
};

static struct ca *authority;

int LLVMFuzzerInitialize(UNUSED int *argc, UNUSED char ***argv)
{
	struct failure failure;

	/* The state and the pins go with the process, however it ends. */
	isolate_network();
	require(unshare(CLONE_NEWNS) == 0 &&
		mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
	require(mount("state", STATE_DIR, "tmpfs", 0, "mode=711") == 0);
	setenv(INSTANCE_VARIABLE, STATE_DIR, true);
	signal(SIGPIPE, SIG_IGN);
	controller.state_dir = STATE_DIR;
	controller.state_fd = open(STATE_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (start(&failure) || ca_open(&failure, &authority))
		property_broken(__FILE__, __LINE__, failure.text);
	signal(SIGINT, SIG_DFL);
	signal(SIGTERM, SIG_DFL);
	return 0;
}

static void check_lines(const json_t *lines)
{
	for (size_t i = 0; i < json_array_size(lines); i++)
		require(is_printable(json_string_value(json_array_get(lines, i))));
}

static void check_reply(const json_t *reply)
{
	AUTO(free) char *text = json_dumps(reply, 0);

	reached_if(json_array_size(json_object_get(reply, "providers")), "provider");
	reached_if(json_get_integer(reply, "address"), "name");
	reached_if(text && strstr(text, "\"approved\""), "approval");
	require(text && !strstr(text, SECRET));
	require(!strstr(text, WORKER_DIED));
	require(is_printable(json_get_string(reply, "error") ?: ""));
	check_lines(json_object_get(reply, "notices"));
	check_lines(json_object_get(reply, "diagnostics"));
}

/* Takes the body, and returns the reply. */
static json_t *ask(json_t *body, const int *fds, size_t fd_count)
{
	AUTO(message_clear) struct message reply = {};
	AUTO(close) int socket = instance_connect();

	require(channel_send(socket, body, fds, fd_count) == 0);
	json_decref(body);
	while (recv(socket, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN)
		event_base_loop(controller.events, EVLOOP_ONCE);
	require(channel_receive(socket, &reply) == 0);
	check_reply(reply.body);
	return MOVE(reply.body);
}

static void insist(json_t *body)
{
	AUTO(json_decref) json_t *reply = ask(body, NULL, 0);

	if (json_get_string(reply, "error"))
		property_broken(__FILE__, __LINE__, json_get_string(reply, "error"));
}

/* As the controller would receive the bytes; NULL if it would refuse them. */
static json_t *receive_line(struct input line)
{
	AUTO(buffer_clear) struct buffer packet = {};
	AUTO(message_clear) struct message message = {};
	char id[sizeof("4294967295")];
	int ends[2];

	snprintf(id, sizeof(id), "%u", sandbox_first() ? sandbox_first()->id : 0);
	while (line.size) {
		struct input part = input_until(&line, ID_MARK);

		buffer_append(&packet, part.data, part.size);
		append_text(&packet, line.size ? id : "");
	}
	require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
	send(ends[0], packet.data, packet.length, 0);
	channel_receive(ends[1], &message);
	close(ends[0]);
	close(ends[1]);
	return MOVE(message.body);
}

static void take_line(struct input line, const int *fds, size_t fd_count)
{
	AUTO(json_decref) json_t *body = receive_line(line);
	const char *verb = json_get_string(body, "verb");
	json_t *values = json_object_get(body, "values");

	if (body && !verb && sandbox_first()) {
		AUTO(json_decref) json_t *answer = NULL;

		json_object_set_new(body, "sandbox", json_integer(sandbox_first()->id));
		answer = proxy_answer(authority, body);
		check_reply(answer);
	}
	if (json_is_true(json_object_get(values, "key")))
		json_object_set_new(values, "key", json_string(SECRET));
	for (size_t i = 0; verb && i < ARRAY_SIZE(harmless_verbs); i++)
		if (streq(verb, harmless_verbs[i]))
			json_decref(ask(json_incref(body), fds, fd_count));
}

static void clear_state(void)
{
	AUTO(json_decref) json_t *listing = NULL;
	const json_t *provider;
	size_t i;

	while (sandbox_first())
		require(sandbox_remove(sandbox_first()) == 0);
	listing = ask(json_pack("{ss}", "verb", "provider-list"), NULL, 0);
	json_array_foreach(json_object_get(listing, "providers"), i, provider)
		insist(json_pack("{ss sO}", "verb", "provider-remove", "provider",
				 json_object_get(provider, "name")));
	insist(json_pack("{ss s{sn si si}}", "verb", "site", "changes", "boundary", "sandboxes",
			 INT_MAX, "endpoints", INT_MAX));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = INPUT(data, size), lines = input_until(&input, "\n====\n");
	pid_t proxy = proxy_link_pid(controller.proxy);
	int fds[FILES_MAX];
	size_t fd_count = 0;

	/* libFuzzer learns these from comparisons. */
	if (memmem(data, size, SECRET, strlen(SECRET) / 2) ||
	    memmem(data, size, WORKER_DIED, strlen(WORKER_DIED)))
		return -1;
	while (input.size && fd_count < FILES_MAX) {
		struct input text = input_until(&input, "\n====\n");

		fds[fd_count++] = memfd_from_bytes("file", text.data, text.size);
	}
	for (int i = 0; i < REQUESTS_MAX && lines.size; i++)
		take_line(input_until(&lines, "\n"), fds, fd_count);
	while (fd_count)
		close(fds[--fd_count]);
	clear_state();
	require(proxy_link_pid(controller.proxy) == proxy);
	return 0;
}

/* A run is slow, and most changes to bytes only break the JSON. So most change one value instead.
 */

static json_t *mutate_text(const char *text)
{
	char room[TEXT_MAX];
	size_t size = strnlen(text, sizeof(room));

	memcpy(room, text, size);
	return json_stringn(room, LLVMFuzzerMutate((uint8_t *)room, size, sizeof(room)));
}

/* Returns a new value, or NULL to have it left out. */
static json_t *mutate_value(json_t *value, unsigned int *seed)
{
	static const char *const others[] = {
		"null",	       "true", "-1", "0",      "4294967296", "0.5", "\"\"",
		"\"\\u001b\"", "[]",   "{}", "[null]", "[{}]",	     ""
	};
	size_t count = json_object_size(value) + json_array_size(value);
	size_t chosen = (size_t)rand_r(seed) % (count ?: 1);
	const char *key;
	json_t *member;

	if (json_is_string(value) && rand_r(seed) % 2)
		return mutate_text(json_string_value(value));
	if (!count || rand_r(seed) % 4 == 0)
		return json_loads(others[(size_t)rand_r(seed) % ARRAY_SIZE(others)],
				  JSON_DECODE_ANY, NULL);
	if (json_is_array(value))
		json_array_set_new(value, chosen,
				   mutate_value(json_array_get(value, chosen), seed));
	json_object_foreach(value, key, member) {
		if (chosen--)
			continue;
		if (json_object_set_new(value, key, mutate_value(member, seed)))
			json_object_del(value, key);
		break;
	}
	return json_incref(value);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t size_max, unsigned int seed)
{
	const uint8_t *before = memrchr(data, '\n', (size_t)rand_r(&seed) % (size + 1));
	size_t start = before ? (size_t)(before + 1 - data) : 0;
	struct input rest = INPUT(data + start, size - start), line = input_until(&rest, "\n");
	AUTO(json_decref) json_t *request = json_loadb(line.data, line.size, 0, NULL);
	AUTO(json_decref) json_t *changed = request ? mutate_value(request, &seed) : NULL;
	AUTO(free) char *text = json_dumps(changed, JSON_COMPACT);
	size_t length = text ? strlen(text) : 0;

	if (!text || size - line.size + length > size_max)
		return LLVMFuzzerMutate(data, size, size_max);
	memmove(data + start + length, line.data + line.size, size - start - line.size);
	mempcpy(data + start, text, length);
	return size - line.size + length;
}
