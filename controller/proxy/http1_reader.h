/* SPDX-License-Identifier: Apache-2.0 */
/* Turns HTTP/1.x bytes into the reports of a leg, one message at a time. It does no I/O. */
#pragma once

#include "controller/proxy/leg.h"

#include <llhttp.h>

struct http1_reader {
	llhttp_t parser;
	struct leg *leg;
	struct buffer token;
	struct field field;
	size_t head_size;
	unsigned int codings;
	const char *connection_options;

	bool head_done;
	bool complete; /* The caller reports the end, once it has seen to the bytes after it. */
	bool keep_alive;
	bool is_http10;
	const char *error;
	unsigned int error_status;
};

/* Makes ready for a message of the leg's exchange. The reader starts zeroed. */
void http1_reader_begin(struct http1_reader *reader, struct leg *leg);
void http1_reader_clear(struct http1_reader *reader);

/* Returns how much it took: all, unless the message is complete, in error or no longer wanted. */
size_t http1_reader_feed(struct http1_reader *reader, const char *data, size_t length);

/* The peer has closed. Returns whether that completes the message. */
bool http1_reader_finish(struct http1_reader *reader);
