/* SPDX-License-Identifier: Apache-2.0 */
/* DNS over TCP: messages with a length in front, answered one at a time. */
#include "controller/proxy/dns.h"

#include "controller/proxy/wire.h"

struct dns_stream {
	struct dns_asker asker;
	struct tenant *tenant;
	struct wire *wire; /* NULL once closed. */
	struct buffer input;
	bool asking;
	struct task advance;
	struct osbpf_flow flow;
};

static void close_stream(struct dns_stream *stream, void (*close_wire)(struct wire *))
{
	close_wire(MOVE(stream->wire));
	task_schedule(&stream->advance);
}

static void advance(struct task *task)
{
	struct dns_stream *stream = CONTAINER_OF(task, struct dns_stream, advance);
	const uint8_t *data = (const uint8_t *)stream->input.data;
	size_t size;

	if (stream->asking)
		return;
	if (!stream->wire) {
		buffer_clear(&stream->input);
		tenant_unref(stream->tenant);
		free(stream);
		return;
	}
	if (wire_is_congested(stream->wire))
		return;

	size = stream->input.length < sizeof(uint16_t) ? 0
						       : (size_t)(data[0] << CHAR_BIT | data[1]);
	if (stream->input.length >= sizeof(uint16_t) + size) {
		stream->asking = true;
		wire_set_deadline(stream->wire, OPENING_TIMEOUT);
		dns_query(stream->tenant, &stream->flow, data + sizeof(uint16_t), size,
			  &stream->asker);
		buffer_consume(&stream->input, sizeof(uint16_t) + size);
	} else if (stream->wire->ended) {
		close_stream(stream, wire_close);
	} else {
		wire_resume(stream->wire);
	}
}

static void on_answer(struct dns_asker *asker, const uint8_t *packet, size_t size)
{
	struct dns_stream *stream = CONTAINER_OF(asker, struct dns_stream, asker);

	stream->asking = false;
	task_schedule(&stream->advance);
	if (!packet) {
		close_stream(stream, wire_reset);
	} else if (stream->wire) {
		wire_write(stream->wire, &(uint16_t){ htons(size) }, sizeof(uint16_t));
		wire_write(stream->wire, packet, size);
	}
}

static void advance_soon(struct wire *wire)
{
	task_schedule(&((struct dns_stream *)wire->owner)->advance);
}

static void on_received(struct wire *wire, const char *data, size_t length)
{
	buffer_append(&((struct dns_stream *)wire->owner)->input, data, length);
	wire_pause(wire);
	advance_soon(wire);
}

static void on_failed(struct wire *wire, UNUSED const char *reason)
{
	close_stream(wire->owner, wire_reset);
}

void dns_serve_stream(struct tenant *tenant, int fd, const struct osbpf_flow *flow)
{
	static const struct wire_ops ops = {
		.received = on_received,
		.ended = advance_soon,
		.failed = on_failed,
		.drained = advance_soon,
	};
	struct dns_stream *stream = NEW(struct dns_stream);

	stream->asker.answer = on_answer;
	stream->advance.run = advance;
	stream->flow = *flow;
	stream->tenant = tenant_ref(tenant);
	stream->input.account = &tenant->buffered_size;
	stream->wire = wire_new(tenant, fd, &ops, stream);
	wire_set_deadline(stream->wire, OPENING_TIMEOUT);
}
