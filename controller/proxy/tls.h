/* SPDX-License-Identifier: Apache-2.0 */
/*
 * TLS without I/O: ciphertext is lent to it as input and appended to a buffer as output, so the
 * caller chooses the system calls, and one layer can run inside another.
 */
#pragma once

#include "common/failure.h"
#include "controller/proxy/memory.h"
#include "policy-compiler/target.h"

#include <openssl/ssl.h>

#define TLS_RECORD_MAX SSL3_RT_MAX_PLAIN_LENGTH

/* What ALPN offers, or has chosen. */
enum application {
	APPLICATION_HTTP1 = 1 << 0,
	APPLICATION_HTTP2 = 1 << 1,
	APPLICATION_OTHER = 1 << 2,
};

struct tls {
	SSL *ssl;
	const char *input;
	size_t input_length;
	struct buffer *output;
	struct buffer unsealed; /* Small writes, gathered into one record. */
	bool established;
	size_t *account; /* Is charged for the handshake; NULL after it. */
	struct client_hello *hello;
};

struct client_hello {
	bool has_name;
	char name[HOST_NAME_LENGTH_MAX + 1]; /* Normalised; empty if it is no host name. */
	unsigned int applications;
};

enum tls_result {
	TLS_NEEDS_INPUT,
	TLS_PROGRESS,
	TLS_CLOSED,
	TLS_FAILED, /* See tls_failure(). */
};

/* Opens the host's trust store, so call it while that can still be read. */
int tls_init(struct failure *failure);

/* The PEM public key that every leaf certificate must be for. */
const char *tls_public_key(void);

/* Until the handshake is over, TLS_HANDSHAKE_COST counts towards `account`. */
struct tls *tls_accept(size_t *account);
/* The peer must prove that it is `host`. `resume` is borrowed, and may be NULL. */
struct tls *tls_connect(const char *host, unsigned int applications, SSL_SESSION *resume,
			size_t *account);
void tls_free(struct tls *tls);

/* Takes input up to the end of the ClientHello (TLS_PROGRESS), and answers nothing. */
enum tls_result tls_read_hello(struct tls *tls, struct client_hello *hello);
/* After that, lets the handshake go on. */
void tls_use_certificate(struct tls *tls, X509 *certificate);

/* TLS_PROGRESS once it is complete. */
enum tls_result tls_handshake(struct tls *tls);
/* TLS_PROGRESS with the plaintext of one record. It may write too: an alert. */
enum tls_result tls_read(struct tls *tls, char out[TLS_RECORD_MAX], size_t *ret_length);

/* Whether part of a record has come, and its rest has not. */
bool tls_is_inside_record(const struct tls *tls);

/* These two return false if the connection can send no more. */
bool tls_write(struct tls *tls, const char *data, size_t length);
bool tls_seal(struct tls *tls);
void tls_shutdown(struct tls *tls);

/* Valid until the next failure of any connection. */
const char *tls_failure(const struct tls *tls);

/* One of enum application, or 0. */
unsigned int tls_application(const struct tls *tls);

/* A new reference to what a later connection can resume, or NULL. */
SSL_SESSION *tls_resumable(const struct tls *tls);
