/* SPDX-License-Identifier: Apache-2.0 */
/* HTTP/2 on either side of the proxy, on nghttp2. Each stream is a leg. Both take the wire. */
#pragma once

#include "controller/proxy/pool.h"

/* Serves the session's client, starting with bytes that were already read. */
void http2_serve(struct session *session, const char *data, size_t length);

struct upstream *http2_upstream_new(struct wire *wire);
