/* SPDX-License-Identifier: Apache-2.0 */
/* Writes a message as HTTP/1.1, with framing of its own making. */
#pragma once

#include "controller/proxy/head.h"
#include "controller/proxy/wire.h"

enum framing {
	FRAMING_NONE,
	FRAMING_LENGTH,
	FRAMING_CHUNKS,
	FRAMING_CLOSE,
};

struct http1_writer {
	struct wire *wire;
	enum framing framing;
	int64_t remaining;
	bool complete;
};

/* `forward_fields`, if not NULL, are lines for a company proxy, which is given the whole URL. */
void http1_write_request(struct http1_writer *writer, const struct head *head, bool keep_alive,
			 const char *forward_fields);

/* What the client's request allows of its response. */
struct http1_terms {
	bool is_http10;
	bool asked_head;
	bool keep_alive; /* Cleared if only closing can mark the end. */
};

void http1_write_response(struct http1_writer *writer, const struct head *head,
			  struct http1_terms *terms);

/* These return false, and write nothing, if the body is not as long as the head said. */
bool http1_write_data(struct http1_writer *writer, const char *data, size_t length);
bool http1_write_end(struct http1_writer *writer, const struct head *trailers);

/* Whether servers expect this method to have a body. */
bool method_takes_body(const char *method);
