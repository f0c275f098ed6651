/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The command's side of a request to the controller. Functions that return `int` have printed
 * any error and give an exit status: 0, EXIT_FAILURE or EXIT_USAGE.
 */
#pragma once

#include "common/channel.h"
#include "tools/command.h"

enum client_start {
	CLIENT_NEEDS_RUNNING,
	/* Root starts a controller if none runs. */
	CLIENT_MAY_START,
};

/* Names the verb of an empty request: `struct message request = client_request("load");`. */
struct message client_request(const char *verb);

/* Hands the descriptor to the request; returns its index as a new JSON integer, or NULL. */
json_t *client_add_fd(struct message *request, int fd);

/*
 * Whether there is a controller to ask. One that died and left sandboxes behind counts for root,
 * whose next request starts it again whatever `start` says.
 */
bool client_controller_exists(void);

/* Connects and sends. For verbs that get several replies or go on talking. */
int client_open(const struct message *request, enum client_start start, int *ret_socket);

/* Takes one reply, and prints its notices and its error. `ret_reply` may be NULL. */
int client_receive(int socket, struct message *ret_reply);

/* client_open(), then one client_receive(). */
int client_call(const struct message *request, enum client_start start, struct message *ret_reply);

/* From an argp parser: puts an argument into the request, or exits with a usage error. */
void client_set_argument(const struct argp_state *state, json_t *object, const char *key,
			 const char *value);
