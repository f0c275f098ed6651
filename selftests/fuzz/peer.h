/* SPDX-License-Identifier: Apache-2.0 */
/* A client or an upstream of the proxy, which never blocks and keeps all that passed. */
#pragma once

#include "selftests/fuzz/fuzz.h"

#include <openssl/ssl.h>

/* Starts zeroed. */
struct peer_socket {
	BIO *socket, *stream; /* The same, unless it speaks TLS. NULL once it has hung up. */
	struct buffer sent, received;
	size_t flushed;	 /* Of `sent`. */
	bool is_stalled; /* It reads nothing. */
};

/* Takes the socket. `tls` is a client's or a server's, or NULL. */
void peer_open(struct peer_socket *peer, int fd, SSL_CTX *tls);

/* Sends and receives what it can, and says whether any bytes moved. */
bool peer_pump(struct peer_socket *peer);

void peer_end_stream(struct peer_socket *peer);
void peer_hang_up(struct peer_socket *peer);
void peer_clear(struct peer_socket *peer);
