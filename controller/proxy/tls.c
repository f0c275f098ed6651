/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/tls.h"

#include "common/openssl.h"
#include "controller/proxy/limits.h"
#include "policy-compiler/address.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

/* Writes this large are sealed where they lie, rather than gathered. */
#define DIRECT_WRITE_MIN (TLS_RECORD_MAX / 2)
/* Output that has come to whole records is given room for a turn's worth at once. */
#define BULK_OUTPUT_SIZE (288U << 10)

#define ALPN_HTTP2 "\x02h2"
#define ALPN_HTTP1 "\x08http/1.1"

/* AES-128 first: it is the cheapest where there are AES instructions. */
#define TLS13_CIPHERS "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
#define TLS12_LEAF_CIPHERS "ECDHE+aECDSA+AES128+AESGCM:ECDHE+aECDSA+AESGCM:ECDHE+aECDSA+CHACHA20"

static BIO_METHOD *transport;
static SSL_CTX *accepting, *connecting;
static EVP_PKEY *leaf_key;
static char *leaf_public_key;
/* Parsed at the first use: a store of a few hundred roots takes tens of milliseconds. */
static BIO *unparsed_roots;

static int transport_read(BIO *bio, char *out, size_t size, size_t *ret_length)
{
	struct tls *tls = BIO_get_data(bio);

	if (tls->input_length == 0) {
		BIO_set_retry_read(bio);
		return 0;
	}
	*ret_length = MIN(size, tls->input_length);
	memcpy(out, tls->input, *ret_length);
	tls->input += *ret_length;
	tls->input_length -= *ret_length;
	return 1;
}

static int transport_write(BIO *bio, const char *data, size_t length, size_t *ret_length)
{
	struct tls *tls = BIO_get_data(bio);

	if (tls->output) {
		if (length >= TLS_RECORD_MAX && tls->output->capacity < BULK_OUTPUT_SIZE)
			buffer_reserve(tls->output, BULK_OUTPUT_SIZE);
		buffer_append(tls->output, data, length);
	}
	*ret_length = length;
	return 1;
}

static long transport_control(UNUSED BIO *bio, int command, UNUSED long number, UNUSED void *data)
{
	return command == BIO_CTRL_FLUSH;
}

/* Of one name with its length byte. */
static unsigned int application_of(const unsigned char *name, size_t size)
{
	if (size == strlen(ALPN_HTTP2) && memcmp(name, ALPN_HTTP2, size) == 0)
		return APPLICATION_HTTP2;
	if (size == strlen(ALPN_HTTP1) && memcmp(name, ALPN_HTTP1, size) == 0)
		return APPLICATION_HTTP1;
	return APPLICATION_OTHER;
}

static unsigned int applications_of(const unsigned char *list, size_t size)
{
	unsigned int applications = 0;

	for (size_t at = 0; at < size && at + list[at] < size; at += list[at] + 1U)
		applications |= application_of(list + at, list[at] + 1U);
	return applications;
}

static int choose_application(UNUSED SSL *ssl, const unsigned char **ret_name,
			      unsigned char *ret_length, const unsigned char *list,
			      unsigned int size, UNUSED void *context)
{
	unsigned int offered = applications_of(list, size);
	const char *choice = offered & APPLICATION_HTTP2 ? ALPN_HTTP2 : ALPN_HTTP1;

	if (!(offered & (APPLICATION_HTTP1 | APPLICATION_HTTP2)))
		return SSL_TLSEXT_ERR_NOACK;
	*ret_length = (unsigned char)choice[0];
	*ret_name = (const unsigned char *)choice + 1;
	return SSL_TLSEXT_ERR_OK;
}

/* Steps over a two-byte length, which must be that of all the rest. */
static bool enter_vector(const unsigned char **data, size_t *size)
{
	if (*size < sizeof(uint16_t) ||
	    (size_t)((*data)[0] << CHAR_BIT | (*data)[1]) != *size - sizeof(uint16_t))
		return false;
	*data += sizeof(uint16_t);
	*size -= sizeof(uint16_t);
	return true;
}

/* Exactly one name: with a second, the server might heed the one that was not checked. */
static void read_server_name(const unsigned char *data, size_t size, struct client_hello *hello)
{
	hello->has_name = true;
	if (!enter_vector(&data, &size) || size == 0 || *data != TLSEXT_NAMETYPE_host_name)
		return;
	data++;
	size--;
	if (!enter_vector(&data, &size) ||
	    host_name_normalise((const char *)data, size, hello->name))
		hello->name[0] = '\0';
}

static int on_client_hello(SSL *ssl, UNUSED int *alert, UNUSED void *context)
{
	struct tls *tls = BIO_get_data(SSL_get_rbio(ssl));
	const unsigned char *data;
	size_t size;

	if (!tls->hello)
		return SSL_CLIENT_HELLO_SUCCESS;

	*tls->hello = (struct client_hello){};
	if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &data, &size))
		read_server_name(data, size, tls->hello);
	if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_application_layer_protocol_negotiation,
				      &data, &size) &&
	    enter_vector(&data, &size))
		tls->hello->applications = applications_of(data, size);
	return SSL_CLIENT_HELLO_RETRY;
}

static SSL_CTX *context_new(const SSL_METHOD *method)
{
	SSL_CTX *context = must(SSL_CTX_new(method));

	SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
	SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
	SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_ciphersuites(context, TLS13_CIPHERS);
	return context;
}

int tls_init(struct failure *failure)
{
	const char *chosen_roots = getenv(X509_get_default_cert_file_env());
	AUTO(BIO_free) BIO *text = must(BIO_new(BIO_s_mem()));

	unparsed_roots = BIO_new_file(chosen_roots ?: X509_get_default_cert_file(), "re");
	if (!unparsed_roots && chosen_roots)
		return fail(failure, errno, "cannot read $SSL_CERT_FILE, %s: %m", chosen_roots);
	ERR_clear_error();

	transport = must(BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "osbpf"));
	BIO_meth_set_read_ex(transport, transport_read);
	BIO_meth_set_write_ex(transport, transport_write);
	BIO_meth_set_ctrl(transport, transport_control);

	leaf_key = must(EVP_EC_gen(SN_X9_62_prime256v1));
	PEM_write_bio_PUBKEY(text, leaf_key);
	leaf_public_key = must(bio_to_string(text));

	/* Making a ticket costs more than the signature that resuming would save. */
	accepting = context_new(TLS_server_method());
	SSL_CTX_set_options(accepting, SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE);
	SSL_CTX_set_num_tickets(accepting, 0);
	SSL_CTX_set_cipher_list(accepting, TLS12_LEAF_CIPHERS);
	SSL_CTX_set_client_hello_cb(accepting, on_client_hello, NULL);
	SSL_CTX_set_alpn_select_cb(accepting, choose_application, NULL);

	connecting = context_new(TLS_client_method());
	SSL_CTX_set_verify(connecting, SSL_VERIFY_PEER, NULL);
	SSL_CTX_set_default_verify_dir(connecting);
	return 0;
}

const char *tls_public_key(void)
{
	return leaf_public_key;
}

static struct tls *tls_new(SSL_CTX *context, size_t *account)
{
	struct tls *tls = NEW(struct tls);
	BIO *bio = must(BIO_new(transport));

	BIO_set_data(bio, tls);
	BIO_set_init(bio, 1);
	tls->ssl = must(SSL_new(context));
	SSL_set_bio(tls->ssl, bio, bio);
	tls->account = account;
	*account += TLS_HANDSHAKE_COST;
	return tls;
}

static void refund_handshake(struct tls *tls)
{
	if (tls->account)
		*MOVE(tls->account) -= TLS_HANDSHAKE_COST;
}

struct tls *tls_accept(size_t *account)
{
	struct tls *tls = tls_new(accepting, account);

	SSL_set_accept_state(tls->ssl);
	return tls;
}

static void parse_roots(void)
{
	X509 *root;

	while ((root = PEM_read_bio_X509_AUX(unparsed_roots, NULL, NULL, NULL))) {
		X509_STORE_add_cert(SSL_CTX_get_cert_store(connecting), root);
		X509_free(root);
	}
	ERR_clear_error();
	BIO_free(MOVE(unparsed_roots));
}

/* Addresses go as bytes: OpenSSL parses fewer of their written forms than address_parse(). */
static bool expect_host(SSL *ssl, const char *host)
{
	X509_VERIFY_PARAM *expected = SSL_get0_param(ssl);
	struct in6_addr address;
	size_t size;

	if (address_parse(host, &address) != 0)
		return X509_VERIFY_PARAM_set1_host(expected, host, 0) &&
		       SSL_set_tlsext_host_name(ssl, host);
	size = IN6_IS_ADDR_V4MAPPED(&address) ? sizeof(struct in_addr) : sizeof(address);
	return X509_VERIFY_PARAM_set1_ip(expected, address.s6_addr + sizeof(address) - size, size);
}

struct tls *tls_connect(const char *host, unsigned int applications, SSL_SESSION *resume,
			size_t *account)
{
	const char *offer = applications & APPLICATION_HTTP2 ? ALPN_HTTP2 ALPN_HTTP1 : ALPN_HTTP1;
	struct tls *tls = tls_new(connecting, account);

	if (unparsed_roots)
		parse_roots();

	/* With no name to expect, any trusted certificate would do. */
	if (!expect_host(tls->ssl, host))
		abort();
	SSL_set_hostflags(tls->ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
	if (applications)
		SSL_set_alpn_protos(tls->ssl, (const unsigned char *)offer, strlen(offer));
	if (resume)
		SSL_set_session(tls->ssl, resume);
	SSL_set_connect_state(tls->ssl);
	return tls;
}

void tls_free(struct tls *tls)
{
	if (!tls)
		return;
	/* Otherwise OpenSSL spoils the session of a connection that ended without close_notify. */
	SSL_set_shutdown(tls->ssl, SSL_SENT_SHUTDOWN);
	SSL_free(tls->ssl);
	refund_handshake(tls);
	buffer_clear(&tls->unsealed);
	free(tls);
}

static enum tls_result setback(const struct tls *tls, int returned)
{
	switch (SSL_get_error(tls->ssl, returned)) {
	case SSL_ERROR_WANT_READ:
		return TLS_NEEDS_INPUT;
	case SSL_ERROR_ZERO_RETURN:
		return TLS_CLOSED;
	default:
		return TLS_FAILED;
	}
}

enum tls_result tls_handshake(struct tls *tls)
{
	int returned = SSL_do_handshake(tls->ssl);

	if (returned != 1)
		return setback(tls, returned);
	tls->established = true;
	refund_handshake(tls);
	return TLS_PROGRESS;
}

enum tls_result tls_read_hello(struct tls *tls, struct client_hello *hello)
{
	int returned;

	tls->hello = hello;
	returned = SSL_do_handshake(tls->ssl);
	tls->hello = NULL;
	return SSL_want_client_hello_cb(tls->ssl) ? TLS_PROGRESS : setback(tls, returned);
}

void tls_use_certificate(struct tls *tls, X509 *certificate)
{
	SSL_use_cert_and_key(tls->ssl, certificate, leaf_key, NULL, 1);
}

enum tls_result tls_read(struct tls *tls, char out[TLS_RECORD_MAX], size_t *ret_length)
{
	/* Without read-ahead, OpenSSL keeps back no whole record. */
	if (tls->input_length == 0)
		return TLS_NEEDS_INPUT;
	/* SSL_get_error() would blame this connection for what any other call left in the queue. */
	if (ERR_peek_error())
		ERR_clear_error();
	return SSL_read_ex(tls->ssl, out, TLS_RECORD_MAX, ret_length) ? TLS_PROGRESS
								      : setback(tls, 0);
}

/* SSL_has_pending() overlooks a record of which just the header has come. */
bool tls_is_inside_record(const struct tls *tls)
{
	return SSL_has_pending(tls->ssl) || streq(SSL_rstate_string(tls->ssl), "RB");
}

static bool seal(struct tls *tls, const char *data, size_t length)
{
	size_t written;

	if (SSL_write_ex(tls->ssl, data, length, &written))
		return true;
	ERR_clear_error();
	return false;
}

bool tls_seal(struct tls *tls)
{
	bool sealed;

	if (tls->unsealed.length == 0)
		return true;
	sealed = seal(tls, tls->unsealed.data, tls->unsealed.length);
	buffer_clear(&tls->unsealed);
	return sealed;
}

bool tls_write(struct tls *tls, const char *data, size_t length)
{
	if (length >= DIRECT_WRITE_MIN)
		return tls_seal(tls) && seal(tls, data, length);
	if (tls->unsealed.length + length > TLS_RECORD_MAX && !tls_seal(tls))
		return false;
	buffer_append(&tls->unsealed, data, length);
	return true;
}

void tls_shutdown(struct tls *tls)
{
	if (tls->established && SSL_shutdown(tls->ssl) < 0)
		ERR_clear_error();
}

const char *tls_failure(const struct tls *tls)
{
	long verification = SSL_get_verify_result(tls->ssl);
	const char *reason = ERR_reason_error_string(ERR_peek_error());

	ERR_clear_error();
	if (verification != X509_V_OK)
		return X509_verify_cert_error_string(verification);
	return reason ?: "TLS failed";
}

unsigned int tls_application(const struct tls *tls)
{
	const unsigned char *name;
	unsigned int length;

	SSL_get0_alpn_selected(tls->ssl, &name, &length);
	if (length == 0)
		return 0;
	return length == strlen(&ALPN_HTTP2[1]) && memcmp(name, &ALPN_HTTP2[1], length) == 0
		       ? APPLICATION_HTTP2
		       : APPLICATION_HTTP1;
}

SSL_SESSION *tls_resumable(const struct tls *tls)
{
	SSL_SESSION *session = SSL_get0_session(tls->ssl);

	return session && SSL_SESSION_is_resumable(session) ? SSL_get1_session(tls->ssl) : NULL;
}
