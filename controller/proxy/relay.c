/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/relay.h"

#include <fcntl.h>

#define PIPE_SIZE (1 << 20)
#define SPLICE_SIZE (512U << 10)

struct relay {
	struct session *session;
	struct wire *upstream;
};

/* Empty between calls, so an idle relay holds no pipe and no byte goes to the wrong peer. */
static int pipe_ends[2];

int relay_init(void)
{
	if (pipe2(pipe_ends, O_CLOEXEC | O_NONBLOCK))
		return -errno;
	/* A smaller pipe is only slower. */
	fcntl(pipe_ends[1], F_SETPIPE_SZ, PIPE_SIZE);
	return 0;
}

static struct wire *opposite(const struct wire *wire)
{
	const struct relay *relay = wire->owner;

	return wire == relay->upstream ? relay->session->wire : relay->upstream;
}

static void close_both(struct relay *relay, void (*close_wire)(struct wire *))
{
	close_wire(relay->upstream);
	close_wire(relay->session->wire);
	session_close(relay->session);
	free(relay);
}

static void on_received(struct wire *wire, const char *data, size_t length)
{
	wire_write(opposite(wire), data, length);
	if (wire_is_congested(opposite(wire)))
		wire_pause(wire);
}

static void on_readable(struct wire *wire)
{
	struct wire *sink = opposite(wire);
	ssize_t length, sent;

	if (sink->output.length) {
		wire_pause(wire);
		return;
	}
	length = splice(wire->fd, NULL, pipe_ends[1], NULL, SPLICE_SIZE, SPLICE_F_NONBLOCK);
	if (length <= 0) {
		wire_read_stopped(wire, length);
		return;
	}

	sent = splice(pipe_ends[0], NULL, sink->fd, NULL, (size_t)length, SPLICE_F_NONBLOCK);
	sink->broken |= sent < 0 && errno != EAGAIN;
	length -= MAX(sent, 0);
	if (length == 0)
		return;
	if (read(pipe_ends[0], buffer_reserve(&sink->output, (size_t)length), (size_t)length) !=
	    length)
		abort();
	sink->output.length += (size_t)length;
	wire_flush_soon(sink);
}

static void on_ended(struct wire *wire)
{
	if (opposite(wire)->ended)
		close_both(wire->owner, wire_close);
	else
		wire_shutdown(opposite(wire));
}

static void on_failed(struct wire *wire, UNUSED const char *reason)
{
	close_both(wire->owner, wire_reset);
}

static void on_drained(struct wire *wire)
{
	wire_resume(opposite(wire));
}

void relay_start(struct session *session, struct wire *upstream)
{
	static const struct wire_ops copying = {
		.received = on_received,
		.ended = on_ended,
		.failed = on_failed,
		.drained = on_drained,
	};
	static const struct wire_ops splicing = {
		.received = on_received,
		.readable = on_readable,
		.ended = on_ended,
		.failed = on_failed,
		.drained = on_drained,
	};
	struct wire *client = session->wire;
	const struct wire_ops *ops = wire_tls(client) || wire_tls(upstream) ? &copying : &splicing;
	struct relay *relay = NEW(struct relay);

	*relay = (struct relay){ session, upstream };
	session->relayed = true;
	wire_hand_over(client, ops, relay);
	wire_hand_over(upstream, ops, relay);
	wire_resume(client);
	if (client->ended)
		wire_shutdown(upstream);
}
