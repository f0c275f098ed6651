/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Relays between the caller's terminal and the workload's. The workload never holds the caller's,
 * so it can neither type into it nor read from it once the command has ended or been suspended.
 */
#pragma once

#include "common/util.h"

#include <poll.h>
#include <termios.h>

#define RELAY_BUFFER_SIZE 4096
#define RELAY_POLL_COUNT 2

struct relay {
	int master; /* -1 while there is no terminal, which makes every call do nothing */
	int outer;  /* the caller's terminal, for output and size */
	bool has_input;
	bool foreground;
	/* Stdout is a pipe, so a neighbour such as a pager may be using the terminal too. */
	bool shared;
	bool raw;
	bool suspend_typed; /* in the latest input */
	struct termios saved;
	char typed[RELAY_BUFFER_SIZE];
	size_t typed_size;
};

/* Takes the descriptor. */
void relay_start(struct relay *relay, int master);

/* Fills in what to wait for, and returns for how many milliseconds. */
int relay_prepare(struct relay *relay, struct pollfd ret_polls[RELAY_POLL_COUNT]);
void relay_transfer(struct relay *relay, const struct pollfd polls[RELAY_POLL_COUNT]);
void relay_resize(const struct relay *relay);

/* Shows the waiting output and gives the terminal its modes back, until relay_prepare(). */
void relay_pause(struct relay *relay);
