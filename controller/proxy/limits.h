/* SPDX-License-Identifier: Apache-2.0 */
/* What one sandbox may take of the proxy. docs/proxy.md lists these. */
#pragma once

#include "controller/proxy/loop.h"

#define SANDBOX_SOCKETS_MAX 65536
/* Nor may it hold more than this many times the descriptors that are still free for others. */
#define SANDBOX_SOCKET_SHARE 3
#define SANDBOX_EXCHANGES_MAX 4096
#define SANDBOX_IDLE_UPSTREAMS_MAX 256
#define SANDBOX_QUERIES_MAX 256
#define SANDBOX_WIDE_WINDOWS_MAX 16
/* Of the buffers that wait for a slow reader, and of unfinished TLS handshakes. */
#define SANDBOX_BUFFERED_SIZE_MAX (512U << 20)
/* About what OpenSSL holds for one: a message buffer, and a record's for each direction. */
#define TLS_HANDSHAKE_COST (64U << 10)
/* Of the bodies that filters are gathering. */
#define SANDBOX_COLLECTED_SIZE_MAX (256U << 20)

/* Names and values, and HEAD_FIELD_COST for each field. */
#define HEAD_SIZE_MAX (64U << 10)
#define HEAD_FIELD_COST 32
#define HEAD_TOO_LARGE "the head is over 64 KiB"

/* A side that has this much waiting to be sent is congested, and is given no more to send. */
#define BACKLOG_MAX (64U << 10)

#define HTTP2_STREAMS_MAX 256
#define HTTP2_WINDOW (256 << 10)
/* For a stream that has shown itself to be a bulk transfer. */
#define HTTP2_WIDE_WINDOW (8 << 20)
/* Of a request that has been answered. More than a wide window, which may be on its way. */
#define HTTP2_DISCARDED_MAX (16U << 20)

/* From the first byte of a TLS handshake or a request head to its last. Silence has no limit. */
#define OPENING_TIMEOUT SECONDS(30)
#define HEAD_UNFINISHED "the head of a request was left unfinished"
/* Resolving, connecting and shaking hands with an upstream. */
#define DIAL_TIMEOUT SECONDS(30)
#define IDLE_UPSTREAM_TIMEOUT SECONDS(60)
