/* SPDX-License-Identifier: Apache-2.0 */
/* HTTP/1.1 on either side of the proxy. Both take the wire. */
#pragma once

#include "controller/proxy/pool.h"

/* Serves the session's client, starting with bytes that were already read. */
void http1_serve(struct session *session, const char *data, size_t length);

/* See http1_write_request() for `forward_fields`, which is not copied. */
struct upstream *http1_upstream_new(struct wire *wire, const char *forward_fields);
