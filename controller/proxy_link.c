/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy_link.h"

#include "common/channel.h"
#include "common/instance.h"
#include "controller/ca.h"
#include "controller/events.h"
#include "controller/proxy/protocol.h"
#include "controller/proxy_answers.h"
#include "loader/flow.h"
#include "loader/kernel.h"
#include "policy-compiler/image.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <utlist.h>

/* A proxy that takes longer over a command is killed, which closes all that it had open. */
#define COMMAND_TIMEOUT_SECONDS 20
/* The first restart is immediate. While the proxy keeps failing, each waits longer. */
#define RESTART_DELAY_STEP_MICROSECONDS 100000
#define RESTART_DELAY_STEPS_MAX 9
#define HEALTHY_LIFETIME_SECONDS 2

_Static_assert(START_FD_AUDIT_RING + AUDIT_QUEUE_FDS == START_FD_FLOWS, "the queue's descriptors");

struct known_sandbox {
	uint32_t id;
	struct image *image;
	json_t *command;
	UT_hash_handle hh;
};

struct known_listener {
	uint64_t netns;
	int fd;
	struct known_listener *next;
};

struct proxy_link {
	struct controller *controller;
	struct ca *ca;
	struct known_sandbox *sandboxes;
	struct known_listener *listeners;
	struct event *restart;
	unsigned int quick_deaths;

	/* Of the running proxy. */
	pid_t pid;
	time_t started;
	int commands; /* Blocking. */
	int questions;
	struct event *question_event;
};

static void end_proxy(struct proxy_link *link, int *ret_status)
{
	if (link->pid) {
		kill(link->pid, SIGKILL);
		TEMP_FAILURE_RETRY(waitpid(link->pid, ret_status, 0));
		link->pid = 0;
	}
	if (link->question_event)
		event_free(MOVE(link->question_event));
	close_at_scope_end(&link->commands);
	close_at_scope_end(&link->questions);
}

static void replace_proxy(struct proxy_link *link, const char *why)
{
	struct timeval delay = {};
	int status = 0;

	end_proxy(link, &status);
	controller_warn("restarting the proxy (wait status %#x): %s", status, why);
	events_note(AUDIT_KIND_LIFECYCLE, NULL, NULL, "proxy-restart", "%s", why);

	if (time(NULL) - link->started > HEALTHY_LIFETIME_SECONDS)
		link->quick_deaths = 0;
	delay.tv_usec = (long)RESTART_DELAY_STEP_MICROSECONDS *
			MIN(link->quick_deaths, RESTART_DELAY_STEPS_MAX);
	link->quick_deaths++;
	event_add(link->restart, &delay);
}

/* The socket also tells of the proxy's death. */
static void on_question(int fd, UNUSED short events, void *context)
{
	AUTO(message_clear) struct message question = {};
	AUTO(json_decref) json_t *answer = NULL;
	struct proxy_link *link = context;
	int err = channel_receive(fd, &question);

	if (err == -EAGAIN)
		return;
	if (!err) {
		answer = proxy_answer(link->ca, question.body);
		err = channel_send(fd, answer, NULL, 0);
	}
	if (err)
		replace_proxy(link, err == -ECONNRESET ? "it ended" : strerror(-err));
}

/* -EPERM, with the proxy's words, if it refuses. Any other error means that it is lost. */
static int call(struct proxy_link *link, json_t *command, const int *fds, size_t fd_count,
		bool confirm, struct failure *failure)
{
	AUTO(message_clear) struct message reply = {};
	int err = json_object_set_new(command, "confirm", json_boolean(confirm)) ? -ENOMEM : 0;

	err = err ?: channel_send(link->commands, command, fds, fd_count);
	if (!err && confirm)
		err = channel_receive(link->commands, &reply);
	if (err)
		return fail(failure, EPIPE, "the proxy does not answer: %s", strerror(-err));
	if (json_get_string(reply.body, "error"))
		return fail(failure, EPERM, "%s", json_get_string(reply.body, "error"));
	return 0;
}

/* A proxy that is down, or is lost in the attempt, learns the outcome when it is started again. */
static int tell(struct proxy_link *link, json_t *command, int fd, bool confirm,
		struct failure *failure)
{
	int err = link->pid ? call(link, command, &fd, fd >= 0, confirm, failure) : 0;

	if (err != -EPIPE)
		return err;
	replace_proxy(link, failure->text);
	return 0;
}

/* Takes the command. */
static void notify(struct proxy_link *link, json_t *command, int fd)
{
	struct failure failure;

	tell(link, command, fd, false, &failure);
	json_decref(command);
}

static void notify_listener(struct proxy_link *link, const struct known_listener *listener)
{
	notify(link, json_pack("{ss sI}", "type", "listen", "netns", (json_int_t)listener->netns),
	       listener->fd);
}

/* It inherits stderr and the environment, which names the trusted roots and any company proxy. */
static int spawn_program(int command_fd, pid_t *ret_pid)
{
	char path[PATH_MAX], name[] = "osbpf-proxy";
	char *arguments[] = { name, NULL };
	posix_spawn_file_actions_t actions;
	int err = instance_program(name, path);

	if (err)
		return err;
	err = posix_spawn_file_actions_init(&actions);
	if (err)
		return -err;
	err = posix_spawn_file_actions_adddup2(&actions, command_fd, PROXY_COMMAND_FD)
		      ?: posix_spawn_file_actions_addclosefrom_np(&actions, PROXY_COMMAND_FD + 1)
		      ?: posix_spawn(ret_pid, path, &actions, NULL, arguments, environ);
	posix_spawn_file_actions_destroy(&actions);
	return -err;
}

static int open_channel(int *ret_ours, int *ret_theirs)
{
	const struct timeval timeout = { .tv_sec = COMMAND_TIMEOUT_SECONDS };
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -errno;
	setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	*ret_ours = ends[0];
	*ret_theirs = ends[1];
	return 0;
}

static int open_start_fds(struct proxy_link *link, struct message *start)
{
	struct flow_maps maps = { -1, -1, -1 };
	int err;

	for (start->fd_count = 0; start->fd_count < START_FD_COUNT; start->fd_count++)
		start->fds[start->fd_count] = -1;
	err = open_channel(&link->questions, &start->fds[START_FD_QUESTIONS])
		      ?: events_open_queue(&start->fds[START_FD_AUDIT_RING])
		      ?: kernel_open_flow_maps(link->controller->kernel, &maps);
	start->fds[START_FD_FLOWS] = maps.flows;
	start->fds[START_FD_QUERIES] = maps.queries;
	start->fds[START_FD_PROCESSES] = maps.processes;
	start->fds[START_FD_SANDBOXES] = kernel_open_sandboxes(link->controller->kernel);
	return err ?: MIN(start->fds[START_FD_SANDBOXES], 0);
}

static int start_proxy(struct proxy_link *link, struct failure *failure)
{
	AUTO(message_clear) struct message start = { .body = json_pack("{ss}", "type", "start") };
	AUTO(close) int their_commands = -1;
	int err;

	link->started = time(NULL);
	err = open_start_fds(link, &start) ?: open_channel(&link->commands, &their_commands)
					   ?: spawn_program(their_commands, &link->pid);
	if (err)
		return fail(failure, err, "cannot start osbpf-proxy: %m");
	close_at_scope_end(&their_commands);

	link->question_event = event_new(link->controller->events, link->questions,
					 EV_READ | EV_PERSIST, on_question, link);
	if (!link->question_event || event_add(link->question_event, NULL) ||
	    fcntl(link->questions, F_SETFL, O_NONBLOCK))
		return fail(failure, ENOMEM, "cannot watch osbpf-proxy: %m");
	return call(link, start.body, start.fds, start.fd_count, true, failure);
}

static void on_restart(UNUSED int fd, UNUSED short events, void *context)
{
	struct proxy_link *link = context;
	struct known_listener *listener;
	struct failure failure;

	if (start_proxy(link, &failure)) {
		replace_proxy(link, failure.text);
		return;
	}
	/* Listeners last: connections have been queuing on them. */
	for (struct known_sandbox *known = link->sandboxes; known; known = known->hh.next)
		tell(link, known->command, known->image->fd, false, &failure);
	LL_FOREACH(link->listeners, listener)
		notify_listener(link, listener);
}

int proxy_link_start(struct controller *owner, struct failure *failure,
		     struct proxy_link **ret_link)
{
	struct proxy_link *link = calloc(1, sizeof(*link));
	int err;

	if (!link)
		return fail(failure, ENOMEM, "cannot start the proxy: %m");
	link->controller = owner;
	link->commands = link->questions = -1;
	link->restart = evtimer_new(owner->events, on_restart, link);
	err = link->restart ? ca_open(failure, &link->ca) ?: start_proxy(link, failure)
			    : fail(failure, ENOMEM, "cannot start the proxy: %m");
	if (err) {
		proxy_link_stop(link);
		return err;
	}
	*ret_link = link;
	return 0;
}

void proxy_link_stop(struct proxy_link *link)
{
	if (!link)
		return;
	end_proxy(link, NULL);
	while (link->sandboxes)
		proxy_link_remove_sandbox(link, link->sandboxes->id);
	while (link->listeners)
		proxy_link_remove_listeners(link, link->listeners->netns);
	if (link->restart)
		event_free(link->restart);
	ca_free(link->ca);
	free(link);
}

pid_t proxy_link_pid(const struct proxy_link *link)
{
	return link->pid;
}

static struct known_sandbox *find_sandbox(const struct proxy_link *link, uint32_t id)
{
	struct known_sandbox *known;

	HASH_FIND(hh, link->sandboxes, &id, sizeof(id), known);
	return known;
}

int proxy_link_set_sandbox(struct proxy_link *link, const struct proxy_sandbox *sandbox,
			   struct failure *failure)
{
	struct known_sandbox *known = find_sandbox(link, sandbox->id);
	AUTO(free) struct known_sandbox *fresh = known ? NULL : calloc(1, sizeof(*fresh));
	AUTO(json_decref) json_t *command = NULL;
	struct image *old_image;
	int err;

	command = json_pack("{ss sI sO* sb sb}", "type", "sandbox", "id", (json_int_t)sandbox->id,
			    "filters", sandbox->filters, "decrypt", sandbox->decrypt_attached,
			    "quarantined", sandbox->quarantined);
	if (!command || (!known && !fresh))
		return fail(failure, ENOMEM, "cannot tell the proxy of the policy: %m");

	/* A new sandbox has no connections to close, so there is nothing to wait for. */
	err = tell(link, command, sandbox->image->fd, known != NULL, failure);
	if (err)
		return err;

	if (!known) {
		known = MOVE(fresh);
		known->id = sandbox->id;
		HASH_ADD(hh, link->sandboxes, id, sizeof(known->id), known);
	}
	old_image = MOVE_LEAVING(known->image, image_ref(sandbox->image));
	image_unref(old_image);
	json_decref(known->command);
	known->command = MOVE(command);
	return 0;
}

void proxy_link_remove_sandbox(struct proxy_link *link, uint32_t id)
{
	struct known_sandbox *known = find_sandbox(link, id);

	if (!known)
		return;
	HASH_DEL(link->sandboxes, known);
	image_unref(known->image);
	json_decref(known->command);
	free(known);
	notify(link, json_pack("{ss sI}", "type", "remove", "id", (json_int_t)id), -1);
}

int proxy_link_add_listener(struct proxy_link *link, uint64_t netns_cookie, int fd)
{
	struct known_listener *listener = malloc(sizeof(*listener));

	if (!listener)
		return -ENOMEM;
	*listener = (struct known_listener){ .netns = netns_cookie, .fd = fd };
	LL_PREPEND(link->listeners, listener);
	notify_listener(link, listener);
	return 0;
}

void proxy_link_remove_listeners(struct proxy_link *link, uint64_t netns_cookie)
{
	struct known_listener *listener, *next;

	LL_FOREACH_SAFE(link->listeners, listener, next) {
		if (listener->netns == netns_cookie) {
			LL_DELETE(link->listeners, listener);
			free(listener);
		}
	}
	notify(link, json_pack("{ss sI}", "type", "unlisten", "netns", (json_int_t)netns_cookie),
	       -1);
}
