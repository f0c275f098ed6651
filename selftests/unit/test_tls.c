/* SPDX-License-Identifier: Apache-2.0 */
/* A wire under TLS, against an OpenSSL client at the other end of a socket pair. */
#include "common/openssl.h"
#include "controller/proxy/wire.h"
#include "selftests/unit/proxy_fixture.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>

#include <cmocka.h>

#define HANDSHAKE_TURNS 3
#define TEXT "text"

static struct {
	struct tenant tenant;
	struct wire *wire;
	SSL *client;
	size_t received;
	bool ended, failed;
} pair;

static void on_ready(UNUSED struct wire *wire)
{
}

static void on_received(UNUSED struct wire *wire, UNUSED const char *data, size_t length)
{
	pair.received += length;
}

static void on_ended(UNUSED struct wire *wire)
{
	pair.ended = true;
}

static void on_failed(UNUSED struct wire *wire, UNUSED const char *reason)
{
	pair.failed = true;
	wire_reset(MOVE(pair.wire));
}

static void use_certificate(struct tls *tls)
{
	AUTO(BIO_free) BIO *text = BIO_new_mem_buf(tls_public_key(), -1);
	AUTO(EVP_PKEY_free) EVP_PKEY *key = PEM_read_bio_PUBKEY(text, NULL, NULL, NULL);
	AUTO(EVP_PKEY_free) EVP_PKEY *signer = EVP_EC_gen(SN_X9_62_prime256v1);
	AUTO(X509_free) X509 *certificate = X509_new();

	assert_true(X509_set_pubkey(certificate, key) &&
		    X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
		    X509_gmtime_adj(X509_getm_notAfter(certificate), 0) &&
		    X509_sign(certificate, signer, EVP_sha256()));
	tls_use_certificate(tls, certificate);
}

static void open_pair(int version)
{
	static const struct wire_ops ops = {
		.ready = on_ready, .received = on_received, .ended = on_ended, .failed = on_failed
	};
	SSL_CTX *context = SSL_CTX_new(TLS_client_method());
	struct tls *tls;
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	pair = (typeof(pair)){ .tenant.references = 1, .client = SSL_new(context) };
	SSL_CTX_free(context);
	SSL_set_max_proto_version(pair.client, version);
	SSL_set_fd(pair.client, ends[1]);

	tls = tls_accept(&pair.tenant.buffered_size);
	use_certificate(tls);
	pair.wire = wire_new(&pair.tenant, ends[0], &ops, NULL);
	wire_start_tls(pair.wire, tls, NULL, 0);
	assert_int_equal(pair.tenant.buffered_size, TLS_HANDSHAKE_COST);
	for (int i = 0; i < HANDSHAKE_TURNS; i++) {
		SSL_connect(pair.client);
		proxy_fixture_turn();
	}
	assert_true(tls->established);
	assert_int_equal(pair.tenant.buffered_size, 0);
}

static void close_pair(void)
{
	wire_reset(pair.wire);
	proxy_fixture_turn();
	close(SSL_get_fd(pair.client));
	SSL_free(pair.client);
	ERR_clear_error();
}

/* Sends at most `size` bytes of a record, and returns the size of all of it. */
static size_t send_record(size_t size)
{
	BIO *sealed = BIO_new(BIO_s_mem());
	char *data = NULL;
	size_t length;

	SSL_set0_wbio(pair.client, sealed);
	assert_int_equal(SSL_write(pair.client, TEXT, strlen(TEXT)), strlen(TEXT));
	length = (size_t)BIO_get_mem_data(sealed, &data);
	assert_int_equal(write(SSL_get_fd(pair.client), data, MIN(size, length)),
			 MIN(size, length));
	proxy_fixture_turn();
	return length;
}

static void test_an_end_inside_a_record_is_a_failure(UNUSED void **state)
{
	for (size_t size = 0, whole = SIZE_MAX; size <= whole; size++) {
		open_pair(TLS1_3_VERSION);
		whole = send_record(size);
		shutdown(SSL_get_fd(pair.client), SHUT_WR);
		proxy_fixture_turn();
		assert_int_equal(pair.ended, size == 0 || size == whole);
		assert_int_equal(pair.failed, !pair.ended);
		assert_int_equal(pair.received, size == whole ? strlen(TEXT) : 0);
		close_pair();
	}
}

static void test_a_stray_error_fails_no_connection(UNUSED void **state)
{
	open_pair(TLS1_3_VERSION);
	ERR_raise(ERR_LIB_PEM, PEM_R_NO_START_LINE);
	send_record(1);
	assert_false(pair.failed);
	close_pair();
}

static void test_a_peer_that_would_renegotiate_is_told_no(UNUSED void **state)
{
	open_pair(TLS1_2_VERSION);
	assert_true(SSL_renegotiate(pair.client));
	SSL_do_handshake(pair.client);
	proxy_fixture_turn();
	SSL_do_handshake(pair.client);
	assert_int_equal(ERR_GET_REASON(ERR_peek_error()), SSL_R_NO_RENEGOTIATION);
	close_pair();
}

static void test_an_address_is_expected_however_it_is_written(UNUSED void **state)
{
	static const char *const forms[][2] = {
		{ "192.0.2.1", "192.0.2.1" },
		{ "::ffff:192.0.2.1", "192.0.2.1" },
		{ "[2001:db8::1]", "2001:DB8:0:0:0:0:0:1" },
	};
	size_t charged = 0;

	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		struct tls *tls = tls_connect(forms[i][0], 0, NULL, &charged);
		char *expected = X509_VERIFY_PARAM_get1_ip_asc(SSL_get0_param(tls->ssl));

		assert_string_equal(expected, forms[i][1]);
		OPENSSL_free(expected);
		tls_free(tls);
	}
	assert_int_equal(charged, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_an_end_inside_a_record_is_a_failure),
		cmocka_unit_test(test_a_stray_error_fails_no_connection),
		cmocka_unit_test(test_a_peer_that_would_renegotiate_is_told_no),
		cmocka_unit_test(test_an_address_is_expected_however_it_is_written),
	};

	return cmocka_run_group_tests(tests, proxy_fixture_set_up, NULL);
}
