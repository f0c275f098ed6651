/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/command.h"

#include "common/channel.h"
#include "common/text.h"
#include "controller/proxy/keyring.h"
#include "controller/proxy/listener.h"
#include "controller/proxy/protocol.h"
#include "controller/proxy/tenant.h"

#include <fcntl.h>

static int set_sandbox(const struct message *message, struct failure *failure)
{
	json_t *filters = json_object_get(message->body, "filters");
	struct tenant_policy policy = {
		.decrypt_attached = json_get_flag(message->body, "decrypt"),
		.quarantined = json_get_flag(message->body, "quarantined"),
	};
	int err = message->fd_count == 1 ? image_map(message->fds[0], &policy.image) : -EBADF;

	if (!err && filters)
		err = keyring_new(filters, &policy.keyring);
	if (err) {
		image_unref(policy.image);
		return fail(failure, err, "the proxy cannot take the policy: %m");
	}
	tenant_set((uint32_t)json_get_integer(message->body, "id"), &policy);
	return 0;
}

static int run(struct message *message, struct failure *failure)
{
	const char *type = json_get_string(message->body, "type") ?: "";
	uint64_t netns = (uint64_t)json_get_integer(message->body, "netns");

	if (streq(type, "sandbox"))
		return set_sandbox(message, failure);
	if (streq(type, "remove"))
		tenant_remove((uint32_t)json_get_integer(message->body, "id"));
	else if (streq(type, "listen") && message->fd_count == 1)
		listener_add(netns, MOVE_FD(message->fds[0]));
	else if (streq(type, "unlisten"))
		listeners_remove(netns);
	else
		return fail(failure, EBADMSG, "the proxy does not know the command \"%s\"", type);
	return 0;
}

void command_confirm(int result, const struct failure *failure)
{
	AUTO(json_decref)
	json_t *reply = json_pack("{so*}", "error", result ? text_to_json(failure->text) : NULL);

	if (channel_send(PROXY_COMMAND_FD, reply, NULL, 0))
		_exit(EXIT_FAILURE);
}

void commands_run(void)
{
	for (;;) {
		AUTO(message_clear) struct message message = {};
		int err = channel_receive(PROXY_COMMAND_FD, &message);
		struct failure failure;

		if (err == -EAGAIN)
			return;
		if (err)
			_exit(err == -ECONNRESET ? EXIT_SUCCESS : EXIT_FAILURE);

		err = run(&message, &failure);
		if (json_get_flag(message.body, "confirm"))
			command_confirm(err, &failure);
		else if (err)
			fprintf(stderr, "osbpf-proxy: %s\n", failure.text);
	}
}

static void on_command(UNUSED int fd, UNUSED short events, UNUSED void *context)
{
	commands_run();
}

void commands_init(void)
{
	static struct event event;

	fcntl(PROXY_COMMAND_FD, F_SETFL, O_NONBLOCK);
	event_assign(&event, loop_events, PROXY_COMMAND_FD, EV_READ | EV_PERSIST, on_command, NULL);
	event_add(&event, NULL);
}
