/* SPDX-License-Identifier: Apache-2.0 */
/* One request on the control socket: a connection carries one, named by its "verb". */
#pragma once

#include "common/channel.h"
#include "common/registry.h"
#include "controller/caller.h"
#include "controller/controller.h"
#include "controller/worker.h"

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
	bool repeatable;
};

#define HANDLER(verb, function, repeatable)                                                        \
	static const struct request_handler function##_handler = { verb, function, repeatable };   \
	REGISTER(request_handlers, function##_handler)

#define REQUEST_HANDLER(verb, function) HANDLER(verb, function, false)

/*
 * For a handler that changes nothing until its last request_run_job() has succeeded, and gives up
 * when one fails. While a slow job runs, others are served; then it is called again from the top.
 */
#define REPEATABLE_HANDLER(verb, function) HANDLER(verb, function, true)

/*
 * Runs the job in a worker, unless this request has done so with equal `inputs`: all that the
 * result depends on, whose reference is taken. The result lasts until the next call, and
 * worker_outcome() says how the job went.
 */
int request_run_job(struct request *request, json_t *inputs, const struct job *job,
		    const struct message **ret_result);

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

/*
 * Queues a request as if the user had sent it from the controller's root; `caller.pid` is 0, and
 * no one hears the reply. Takes the reference to the body.
 */
void request_submit(uid_t user, json_t *body);

/* Closes such a socket, without waiting for whatever its peer may have left in it. */
void request_close_socket(int socket);

/* Serves requests from the event loop. */
int requests_start(struct failure *failure);
void requests_stop(void);
