/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/wire.h"

#include "controller/proxy/tenant.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

/* Closing with input unread sends a reset, which can overtake the answer. So wait for the end. */
#define LINGER_TIMEOUT SECONDS(5)
/* Probes keep a silent stream alive in NAT tables, and find an upstream that has vanished. */
#define KEEPALIVE_IDLE_SECONDS 45

static void discard(struct wire *wire)
{
	event_del(&wire->input_event);
	event_del(&wire->output_event);
	event_del(&wire->deadline);
	close(MOVE_FD(wire->fd));
	/* The task frees it. */
	task_schedule(&wire->flush);
}

static void destroy(struct wire *wire)
{
	for (unsigned int i = 0; i < wire->layer_count; i++)
		tls_free(wire->layers[i]);
	task_cancel(&wire->send);
	buffer_clear(&wire->output);
	tenant_drop_socket(wire->tenant);
	free(wire);
}

static void watch_input(struct wire *wire, bool watched)
{
	if (wire->watched == watched)
		return;
	wire->watched = watched;
	if (watched)
		event_add(&wire->input_event, NULL);
	else
		event_del(&wire->input_event);
}

static void report_failure(struct wire *wire, const char *reason)
{
	if (wire->closing)
		wire_reset(wire);
	else
		wire->ops->failed(wire, reason);
}

static void report_end(struct wire *wire)
{
	wire->ended = true;
	if (wire->closing)
		wire_flush_soon(wire);
	else
		wire->ops->ended(wire);
}

/* Gives bytes to the layer at this height, or to the owner above the last. */
static void deliver(struct wire *wire, unsigned int height, const char *data, size_t length)
{
	char plain[TLS_RECORD_MAX];
	enum tls_result result = TLS_PROGRESS;
	size_t written;
	struct tls *tls;

	if (height == wire->layer_count) {
		wire->ops->received(wire, data, length);
		return;
	}

	tls = wire->layers[height];
	tls->input = data;
	tls->input_length = length;
	if (!tls->established) {
		result = tls_handshake(tls);
		wire_flush_soon(wire);
		if (result == TLS_PROGRESS)
			wire->ops->ready(wire);
	}
	while (result == TLS_PROGRESS && !wire->closing && !wire->ended) {
		written = tls->output->length;
		result = tls_read(tls, plain, &length);
		if (tls->output->length != written)
			wire_flush_soon(wire);
		if (result == TLS_PROGRESS)
			deliver(wire, height + 1, plain, length);
	}
	tls->input_length = 0;

	if (result == TLS_FAILED)
		report_failure(wire, tls_failure(tls));
	else if (result == TLS_CLOSED)
		report_end(wire);
}

/* Many peers end without close_notify, but half a record shows that something was lost. */
static bool is_cut_short(const struct wire *wire)
{
	for (unsigned int i = 0; i < wire->layer_count && !wire->closing; i++)
		if (wire->layers[i]->established && tls_is_inside_record(wire->layers[i]))
			return true;
	return false;
}

void wire_read_stopped(struct wire *wire, ssize_t result)
{
	if (result < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	if (result < 0 || wire->broken)
		report_failure(wire, strerror(result < 0 ? errno : ECONNRESET));
	else if (is_cut_short(wire))
		report_failure(wire, "the connection ended inside a TLS record");
	else
		report_end(wire);
}

static void on_input(int fd, UNUSED short events, void *context)
{
	static char input[WIRE_READ_SIZE];
	struct wire *wire = context;
	ssize_t length;

	if (wire->paused || wire->ended) {
		watch_input(wire, false);
		return;
	}
	if (!wire->closing && !tenant_may_buffer(wire->tenant)) {
		report_failure(wire, "the sandbox has too much data waiting to be read");
		return;
	}
	if (!wire->closing && wire->ops->readable && tenant_may_splice(wire->tenant)) {
		wire->ops->readable(wire);
		return;
	}

	length = recv(fd, input, sizeof(input), 0);
	if (length <= 0) {
		wire_read_stopped(wire, length);
		return;
	}
	tenant_follow_marks(wire->tenant);
	if (!wire->closing)
		deliver(wire, 0, input, (size_t)length);
}

static void seal_layers(struct wire *wire, bool last)
{
	for (unsigned int i = wire->layer_count; i-- > 0;) {
		wire->broken |= !tls_seal(wire->layers[i]);
		if (last)
			tls_shutdown(wire->layers[i]);
	}
}

static void send_output(struct wire *wire)
{
	ssize_t sent;

	if (wire->output.length && !wire->broken) {
		sent = send(wire->fd, wire->output.data, wire->output.length, MSG_NOSIGNAL);
		if (sent > 0)
			buffer_consume(&wire->output, (size_t)sent);
		else if (errno != EAGAIN && errno != EINTR)
			wire->broken = true;
	}
	if (wire->broken)
		buffer_clear(&wire->output);
}

static void finish_output(struct wire *wire)
{
	if (wire->closing && (wire->ended || wire->broken)) {
		discard(wire);
		return;
	}
	if (wire->output_state == WIRE_SHUTTING) {
		shutdown(wire->fd, SHUT_WR);
		wire->output_state = WIRE_SHUT;
	}
	if (wire->closing)
		timer_start(&wire->deadline, LINGER_TIMEOUT);
	else if (wire->broken && wire->ended)
		wire->ops->failed(wire, strerror(EPIPE));
	else if (wire->ops->drained)
		wire->ops->drained(wire);
}

static void send_sealed(struct task *task)
{
	struct wire *wire = CONTAINER_OF(task, struct wire, send);

	/* More was written meanwhile, or the wire is to be freed. */
	if (wire->flush.prev)
		return;
	send_output(wire);

	/* A producer with more to say waits for the next turn too, so that others get theirs. */
	if (wire->output.length || (wire->has_more && !wire->broken)) {
		wire->blocked = true;
		event_add(&wire->output_event, NULL);
	} else {
		finish_output(wire);
	}
}

/*
 * A turn's records are all sealed before any is sent. Each send wakes a peer, which may take the
 * processor and its caches; and that peer finds more to read.
 */
static void flush(struct task *task)
{
	struct wire *wire = CONTAINER_OF(task, struct wire, flush);

	if (wire->fd < 0) {
		destroy(wire);
		return;
	}
	if (wire->blocked)
		return;
	wire->has_more = !wire->closing && wire->ops->produce && wire->ops->produce(wire);
	if (wire->fd < 0)
		return;
	task_cancel(task);
	seal_layers(wire, false);
	task_schedule(&wire->send);
}

static void on_room(int fd, UNUSED short events, void *context)
{
	struct wire *wire = context;
	int error = 0;

	wire->blocked = false;
	if (!wire->connecting) {
		wire_flush_soon(wire);
		return;
	}

	wire->connecting = false;
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	if (error) {
		report_failure(wire, strerror(error));
		return;
	}
	watch_input(wire, true);
	wire->ops->ready(wire);
}

static void on_deadline(UNUSED int fd, UNUSED short events, void *context)
{
	struct wire *wire = context;

	if (wire->closing)
		discard(wire);
	else
		wire->ops->failed(wire, "timed out");
}

static struct wire *wire_allocate(struct tenant *tenant, int fd, const struct wire_ops *ops,
				  void *owner)
{
	struct wire *wire = NEW(struct wire);

	wire->fd = fd;
	wire->tenant = tenant;
	wire->output.account = &tenant->buffered_size;
	wire->flush.run = flush;
	wire->send.run = send_sealed;
	wire_hand_over(wire, ops, owner);
	event_assign(&wire->input_event, loop_events, fd, EV_READ | EV_PERSIST, on_input, wire);
	event_assign(&wire->output_event, loop_events, fd, EV_WRITE, on_room, wire);
	evtimer_assign(&wire->deadline, loop_events, on_deadline, wire);
	tenant_add_socket(tenant);
	return wire;
}

struct wire *wire_new(struct tenant *tenant, int fd, const struct wire_ops *ops, void *owner)
{
	struct wire *wire = wire_allocate(tenant, fd, ops, owner);

	watch_input(wire, true);
	return wire;
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

struct wire *wire_connect(struct tenant *tenant, const struct in6_addr *address, uint16_t port,
			  const struct wire_ops *ops, void *owner)
{
	struct sockaddr_in four = { AF_INET, htons(port), { address->s6_addr32[3] }, {} };
	struct sockaddr_in6 six = { AF_INET6, htons(port), 0, *address, 0 };
	bool is_four = IN6_IS_ADDR_V4MAPPED(address);
	AUTO(close) int fd = -1;
	struct wire *wire;

	fd = socket(is_four ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return NULL;
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	if ((is_four ? connect(fd, &four, sizeof(four)) : connect(fd, &six, sizeof(six))) &&
	    errno != EINPROGRESS)
		return NULL;

	wire = wire_allocate(tenant, MOVE_FD(fd), ops, owner);
	wire->connecting = wire->blocked = true;
	event_add(&wire->output_event, NULL);
	return wire;
}

void wire_hand_over(struct wire *wire, const struct wire_ops *ops, void *owner)
{
	wire->ops = ops;
	wire->owner = owner;
}

struct tls *wire_tls(const struct wire *wire)
{
	return wire->layer_count ? wire->layers[wire->layer_count - 1] : NULL;
}

void wire_start_tls(struct wire *wire, struct tls *tls, const char *data, size_t length)
{
	tls->output = wire->layer_count ? &wire_tls(wire)->unsealed : &wire->output;
	wire->layers[wire->layer_count++] = tls;
	deliver(wire, wire->layer_count - 1, data, length);
}

void wire_write(struct wire *wire, const void *data, size_t length)
{
	if (wire->broken || wire->output_state != WIRE_WRITING)
		return;
	if (wire->layer_count)
		wire->broken = !tls_write(wire_tls(wire), data, length);
	else
		buffer_append(&wire->output, data, length);
	wire_flush_soon(wire);
}

void wire_flush_soon(struct wire *wire)
{
	task_schedule(&wire->flush);
}

bool wire_is_congested(const struct wire *wire)
{
	size_t waiting = wire->output.length;

	for (unsigned int i = 0; i < wire->layer_count; i++)
		waiting += wire->layers[i]->unsealed.length;
	return waiting >= BACKLOG_MAX;
}

void wire_pause(struct wire *wire)
{
	wire->paused = true;
}

void wire_resume(struct wire *wire)
{
	wire->paused = false;
	watch_input(wire, !wire->ended);
}

void wire_set_deadline(struct wire *wire, unsigned int milliseconds)
{
	if (milliseconds)
		timer_start(&wire->deadline, milliseconds);
	else
		event_del(&wire->deadline);
}

void wire_shutdown(struct wire *wire)
{
	if (wire->output_state != WIRE_WRITING)
		return;
	seal_layers(wire, true);
	wire->output_state = WIRE_SHUTTING;
	wire_flush_soon(wire);
}

void wire_close(struct wire *wire)
{
	if (!wire)
		return;
	wire->closing = true;
	if (wire->connecting) {
		discard(wire);
		return;
	}
	wire_set_deadline(wire, 0);
	wire_shutdown(wire);
	wire_flush_soon(wire);
	wire_resume(wire);
}

void wire_close_expected(struct wire *wire)
{
	wire->ended = true;
	wire_close(wire);
}

void wire_reset(struct wire *wire)
{
	const struct linger abortive = { .l_onoff = 1 };

	if (!wire)
		return;
	wire->closing = true;
	if (!wire->connecting) {
		seal_layers(wire, false);
		send_output(wire);
	}
	setsockopt(wire->fd, SOL_SOCKET, SO_LINGER, &abortive, sizeof(abortive));
	discard(wire);
}
