// SPDX-License-Identifier: Apache-2.0
/*
 * The `logs` request. Root only has the log brought up to date, and reads the files. Anyone else
 * is sent the blocks of their own sandboxes, and then the end of the stream.
 */
#include "controller/audit/reader.h"
#include "controller/events_source.h"

#include <sys/socket.h>
#include <utlist.h>

#define STREAMS_PER_USER_MAX 32
/* Read in one turn of the event loop. */
#define SLICE_BYTES (1U << 20)
#define FOLLOW_INTERVAL_US 200000

struct stream {
	int socket;
	uid_t owner;
	bool follow;
	struct audit_reader *reader;
	/* In the reader's buffer, until the socket has room for it. */
	struct audit_block *pending;
	struct event *wait;
	struct stream *prev, *next;
};

static struct stream *streams;

static void stream_free(struct stream *stream)
{
	if (!stream)
		return;
	if (stream->prev)
		DL_DELETE(streams, stream);
	if (stream->wait)
		event_free(stream->wait);
	audit_reader_free(stream->reader);
	request_close_socket(stream->socket);
	free(stream);
}
DEFINE_AUTO(struct stream *, stream_free)

/* Each packet is a block, or one of these: 0 at the end of the log, else why a part is missing. */
static int send_status(const struct stream *stream, int32_t status)
{
	return send(stream->socket, &status, sizeof(status), MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* 1 if there is more to send, 0 at the end of the log. */
static int send_slice(struct stream *stream)
{
	for (size_t done = 0; done < SLICE_BYTES; done += MOVE(stream->pending)->size) {
		const struct audit_block *block;

		if (!stream->pending) {
			int result = audit_reader_next(stream->reader, &stream->pending);

			if (result == -EBADMSG)
				return send_status(stream, result) ?: 1;
			if (result <= 0)
				return result;
		}
		block = stream->pending;
		if (block->label.sandbox && block->label.owner == stream->owner &&
		    send(stream->socket, block, block->size, MSG_NOSIGNAL) < 0)
			return errno == EAGAIN ? 1 : -errno;
	}
	return 1;
}

static void on_ready(evutil_socket_t fd, short what, void *context);

static int wait_for(struct stream *stream, short what)
{
	static const struct timeval interval = { .tv_usec = FOLLOW_INTERVAL_US };

	event_assign(stream->wait, controller.events, stream->socket, what, on_ready, stream);
	return event_add(stream->wait, what == EV_READ ? &interval : NULL);
}

static void on_ready(UNUSED evutil_socket_t fd, short what, void *context)
{
	AUTO(stream_free) struct stream *stream = context;
	int result;

	/* The command sends nothing, so this is its end closing. */
	if (what & EV_READ)
		return;
	result = send_slice(stream);
	if (result < 0 || (result == 0 && !stream->follow)) {
		if (send_status(stream, result) != -EAGAIN || result < 0)
			return;
		result = 1;
	}
	if (wait_for(stream, result ? EV_WRITE : EV_READ) == 0)
		stream = NULL;
}

static int start_stream(struct request *request)
{
	const json_t *body = request->message.body;
	AUTO(stream_free) struct stream *stream = NULL;
	const struct stream *other;
	unsigned int open = 0;

	DL_FOREACH(streams, other)
		open += other->owner == request->caller.peer.uid;
	if (open >= STREAMS_PER_USER_MAX)
		return request_fail(request, EBUSY, "you are already reading the log %d times over",
				    STREAMS_PER_USER_MAX);

	stream = malloc(sizeof(*stream));
	if (!stream)
		return request_fail(request, ENOMEM, "%m");
	*stream = (struct stream){
		.socket = -1,
		.owner = request->caller.peer.uid,
		.follow = json_get_flag(body, "follow"),
		.wait = event_new(controller.events, -1, 0, NULL, NULL),
	};
	if (!stream->wait ||
	    audit_reader_open(events_directory_fd(), 0, (uint64_t)json_get_integer(body, "since"),
			      &stream->reader))
		return request_fail(request, ENOMEM, "%m");

	stream->socket = request_take_socket(request);
	if (stream->socket < 0)
		return stream->socket;
	/* A block must fit in one packet, whatever this host's default is. */
	setsockopt(stream->socket, SOL_SOCKET, SO_SNDBUFFORCE, &(int){ 4 * AUDIT_BLOCK_MAX },
		   sizeof(int));
	DL_APPEND(streams, stream);
	if (wait_for(stream, EV_WRITE) == 0)
		stream = NULL;
	return 0;
}

static int handle_logs(struct request *request)
{
	bool is_root = caller_is_root(&request->caller);

	if (is_root && json_get_flag(request->message.body, "commit"))
		events_commit();
	else
		events_sync();
	return is_root ? 0 : start_stream(request);
}
REQUEST_HANDLER("logs", handle_logs);
