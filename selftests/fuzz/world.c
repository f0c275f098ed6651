// SPDX-License-Identifier: Apache-2.0
#include "selftests/fuzz/world.h"

#include "common/channel.h"
#include "common/file.h"
#include "common/openssl.h"
#include "controller/proxy/question.h"
#include "controller/proxy/tls.h"

#include <openssl/pem.h>

/* As many as the proxy may take without a word: to read, to resolve and to connect. */
#define QUIET_TURNS 3

#define VALID_SECONDS (365L * 24 * 60 * 60)

static int controller_end;
static EVP_PKEY *root_key;
static X509 *root;
static char *leaf;

static X509 *certify(EVP_PKEY *key)
{
	X509 *certificate = must(X509_new());
	X509_NAME *name = X509_get_subject_name(certificate);

	require(X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
					   (const unsigned char *)"localhost", -1, -1, 0));
	require(X509_set_issuer_name(certificate, name) && X509_set_pubkey(certificate, key));
	require(X509_gmtime_adj(X509_getm_notBefore(certificate), -VALID_SECONDS));
	require(X509_gmtime_adj(X509_getm_notAfter(certificate), VALID_SECONDS));
	require(X509_sign(certificate, root_key, EVP_sha256()));
	return certificate;
}

static char *pem_of(X509 *certificate)
{
	AUTO(BIO_free) BIO *text = must(BIO_new(BIO_s_mem()));

	require(PEM_write_bio_X509(text, certificate));
	return must(bio_to_string(text));
}

static void make_root(void)
{
	AUTO(free) char *text = NULL;
	char path[sizeof("/proc/self/fd/2147483647")];

	root_key = must(EVP_EC_gen(SN_X9_62_prime256v1));
	root = certify(root_key);
	text = pem_of(root);
	snprintf(path, sizeof(path), "/proc/self/fd/%d",
		 memfd_from_bytes("root", text, strlen(text)));
	setenv("SSL_CERT_FILE", path, true);
}

static void make_leaf(void)
{
	AUTO(BIO_free) BIO *text = must(BIO_new_mem_buf(tls_public_key(), -1));
	AUTO(EVP_PKEY_free) EVP_PKEY *key = must(PEM_read_bio_PUBKEY(text, NULL, NULL, NULL));
	AUTO(X509_free) X509 *certificate = certify(key);

	leaf = pem_of(certificate);
}

void world_start_proxy(void)
{
	int ends[2];

	isolate_network();
	/* Outside a test, cmocka would only exit. */
	setenv("CMOCKA_TEST_ABORT", "1", true);
	make_root();
	require(proxy_fixture_set_up(NULL) == 0);
	make_leaf();
	require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
	questions_init(ends[0]);
	controller_end = ends[1];
}

/* One answer does for a name, a certificate and the advisor. */
static bool answer_question(void)
{
	AUTO(message_clear) struct message question = {};
	AUTO(json_decref) json_t *answer = NULL;
	int err = channel_receive(controller_end, &question);

	if (err == -EAGAIN)
		return false;
	answer = json_pack("{ss si si s{ss}}", "certificate", leaf, "address", SYNTHETIC_ADDRESS,
			   "status", 200, "body", "status", "approved");
	require(err == 0 && channel_send(controller_end, answer, NULL, 0) == 0);
	return true;
}

void world_settle(bool (*collect)(void))
{
	for (int quiet = 0; quiet < QUIET_TURNS;) {
		bool answered;

		proxy_fixture_turn();
		answered = answer_question();
		quiet = collect() || answered ? 0 : quiet + 1;
	}
}

static SSL_CTX *context_new(const SSL_METHOD *method)
{
	SSL_CTX *context = must(SSL_CTX_new(method));

	SSL_CTX_set_mode(context,
			 SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	return context;
}

SSL_CTX *world_tls_client(void)
{
	return context_new(TLS_client_method());
}

static int choose_http2(UNUSED SSL *ssl, const unsigned char **ret_name, unsigned char *ret_length,
			const unsigned char *offer, unsigned int size, UNUSED void *context)
{
	*ret_length = strlen("h2");
	*ret_name = memmem(offer, size, "h2", *ret_length);
	return *ret_name ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

SSL_CTX *world_tls_server(bool prefers_http2)
{
	SSL_CTX *context = context_new(TLS_server_method());

	require(SSL_CTX_use_cert_and_key(context, root, root_key, NULL, 1));
	if (prefers_http2)
		SSL_CTX_set_alpn_select_cb(context, choose_http2, NULL);
	return context;
}
