/* SPDX-License-Identifier: Apache-2.0 */
/* One request on the control socket: a connection carries one, named by its "verb". */
#pragma once

#include "common/channel.h"
#include "common/registry.h"
#include "controller/caller.h"
#include "controller/controller.h"

struct request {
	struct caller caller;
	struct message message;
	/* Sent when the request ends. Descriptors put in it are closed afterwards. */
	struct message reply;
	/* The words for a negative result. */
	struct failure failure;
	/* Makes the command exit 2 rather than 1. */
	bool bad_input;
	/* Non-blocking. A handler that goes on talking takes it with request_take_socket(). */
	int socket;
};

/*
 * `handle` returns 0 or a negative errno, and the reply is sent; the request is then freed. The
 * message is the caller's word: check every field.
 */
struct request_handler {
	const char *verb;
	int (*handle)(struct request *request);
};

#define REQUEST_HANDLER(verb, function)                                                            \
	static const struct request_handler function##_handler = { verb, function };               \
	REGISTER(request_handlers, function##_handler)

#define request_fail(request, error, ...) fail(&(request)->failure, error, __VA_ARGS__)

/* A usage or policy error. */
#define request_reject(request, ...)                                                               \
	((request)->bad_input = true, request_fail(request, EINVAL, __VA_ARGS__))

/* A line that the command prints on stderr after "osbpf: ", whether or not the request fails. */
void request_notice(struct request *request, const char *format, ...) PRINTF_LIKE(2);

/*
 * Sends the reply as it stands, as a success, and returns the socket, which the handler now owns
 * (or a negative errno). Later messages on it may use the keys "error" (string), "bad_input" and
 * "notices" (strings), which client_receive() prints.
 */
int request_take_socket(struct request *request);

/* Serves requests from the event loop. */
int requests_start(struct failure *failure);
void requests_stop(void);
