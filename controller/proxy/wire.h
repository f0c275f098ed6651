/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A connected socket, under any TLS, as a stream of plain bytes. It has one owner at a time, who
 * ends with wire_close() or wire_reset() and hears nothing afterwards. Calls to a wire never call
 * its owner back, except where they say so. An idle wire holds no buffer.
 */
#pragma once

#include "controller/proxy/limits.h"
#include "controller/proxy/tls.h"

#include <netinet/in.h>

/* The upstream's, inside that of a company proxy. */
#define WIRE_LAYERS_MAX 2
#define WIRE_READ_SIZE (256U << 10)

struct tenant;
struct wire;

/* `received`, `ended` and `failed` are required. */
struct wire_ops {
	/* The connection, or the latest TLS handshake, is complete. */
	void (*ready)(struct wire *wire);
	/* All must be taken. What was already read arrives even after wire_pause(). */
	void (*received)(struct wire *wire, const char *data, size_t length);
	/* For an owner that splices: called in place of reading, where the tenant allows it. */
	void (*readable)(struct wire *wire);
	/* The peer will send no more. */
	void (*ended)(struct wire *wire);
	/* Also for a deadline that has passed. The owner must let go of the wire. */
	void (*failed)(struct wire *wire, const char *reason);
	/* Asks for output, after wire_flush_soon(). Returns whether there is more. */
	bool (*produce)(struct wire *wire);
	/* All that was written has been sent. */
	void (*drained)(struct wire *wire);
};

struct wire {
	const struct wire_ops *ops;
	void *owner;
	int fd;
	bool connecting;
	bool paused;
	bool watched; /* For input. Pausing leaves it set until input comes, to spare epoll_ctl().
		       */
	bool blocked; /* Waiting for room to send. */
	bool ended;
	bool broken; /* Sending failed. What the peer sent before that is still read. */
	bool closing;
	enum {
		WIRE_WRITING,
		WIRE_SHUTTING,
		WIRE_SHUT
	} output_state;
	unsigned int layer_count;
	struct tls *layers[WIRE_LAYERS_MAX]; /* From the socket upwards. */
	struct buffer output;
	struct task flush, send;
	bool has_more; /* To produce. */
	struct tenant *tenant;
	struct event input_event, output_event, deadline;
};

/* Takes the non-blocking socket, and counts it against the tenant. */
struct wire *wire_new(struct tenant *tenant, int fd, const struct wire_ops *ops, void *owner);
/* NULL and errno if it fails at once. */
struct wire *wire_connect(struct tenant *tenant, const struct in6_addr *address, uint16_t port,
			  const struct wire_ops *ops, void *owner);

void wire_hand_over(struct wire *wire, const struct wire_ops *ops, void *owner);

/* Takes `tls`, and goes on with its handshake, given bytes that came early. Calls the owner. */
void wire_start_tls(struct wire *wire, struct tls *tls, const char *data, size_t length);
/* The topmost layer, or NULL. */
struct tls *wire_tls(const struct wire *wire);

void wire_write(struct wire *wire, const void *data, size_t length);
void wire_flush_soon(struct wire *wire);
bool wire_is_congested(const struct wire *wire);

void wire_pause(struct wire *wire);
void wire_resume(struct wire *wire);

/* For an owner that reads by itself: recv() or splice() gave 0 or -1. Calls the owner. */
void wire_read_stopped(struct wire *wire, ssize_t result);

/* 0 lifts it. */
void wire_set_deadline(struct wire *wire, unsigned int milliseconds);

/* Ends the output, after what is waiting. */
void wire_shutdown(struct wire *wire);
/* Sends what is waiting, then closes in order. Accepts NULL, as wire_reset() does. */
void wire_close(struct wire *wire);
/* The same, without waiting for the end of a peer that has said that it will send no more. */
void wire_close_expected(struct wire *wire);
/* Closes at once, so that the peer sees an error and not an end. */
void wire_reset(struct wire *wire);
