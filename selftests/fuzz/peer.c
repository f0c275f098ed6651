// SPDX-License-Identifier: Apache-2.0
#include "selftests/fuzz/peer.h"

#include <openssl/err.h>
#include <sys/socket.h>

void peer_open(struct peer_socket *peer, int fd, SSL_CTX *tls)
{
	/* A reset leaves no port waiting. */
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		   sizeof(struct linger));
	peer->stream = peer->socket = must(BIO_new_socket(fd, BIO_CLOSE));
	if (tls)
		peer->stream = BIO_push(must(BIO_new_ssl(tls, !SSL_CTX_get0_certificate(tls))),
					peer->socket);
}

static uint64_t traffic(const struct peer_socket *peer)
{
	return BIO_number_read(peer->socket) + BIO_number_written(peer->socket);
}

bool peer_pump(struct peer_socket *peer)
{
	static char data[SSL3_RT_MAX_PLAIN_LENGTH];
	uint64_t before = traffic(peer);
	size_t length;

	if (!peer->stream)
		return false;
	if (peer->flushed < peer->sent.length &&
	    BIO_write_ex(peer->stream, peer->sent.data + peer->flushed,
			 peer->sent.length - peer->flushed, &length) > 0)
		peer->flushed += length;
	if (!peer->is_stalled && BIO_read_ex(peer->stream, data, sizeof(data), &length) > 0)
		buffer_append(&peer->received, data, length);
	/* The proxy shares the queue. */
	ERR_clear_error();
	return traffic(peer) != before;
}

void peer_end_stream(struct peer_socket *peer)
{
	if (!peer->stream)
		return;
	BIO_ssl_shutdown(peer->stream);
	ERR_clear_error();
	shutdown((int)BIO_get_fd(peer->socket, NULL), SHUT_WR);
}

void peer_hang_up(struct peer_socket *peer)
{
	/* This closes the socket first, so that freeing TLS cannot say goodbye. */
	if (peer->socket)
		BIO_set_fd(peer->socket, -1, BIO_NOCLOSE);
	BIO_free_all(MOVE(peer->stream));
	peer->socket = NULL;
	ERR_clear_error();
}

void peer_clear(struct peer_socket *peer)
{
	peer_hang_up(peer);
	buffer_clear(&peer->sent);
	buffer_clear(&peer->received);
	*peer = (struct peer_socket){};
}
