/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/ca.h"

#include "common/file.h"
#include "common/openssl.h"
#include "common/trust.h"
#include "controller/ca_trust.h"
#include "controller/controller.h"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

/* Key and certificate share a file, so that a crash cannot leave one without the other. */
#define SECRETS_DIRECTORY "secrets"
#define CA_FILE "ca.key"
#define CA_FILE_SIZE_MAX (64U << 10)

#define CA_LIFETIME_DAYS 3650
#define LEAF_LIFETIME_DAYS 30
/* Certificates are dated back, for clients whose clock is behind. */
#define BACKDATED_DAYS 1
#define SERIAL_BITS 127

/* Given none, OpenSSL asks at the terminal for the passphrase of a PEM that claims to need one. */
static char no_passphrase[] = "";

struct ca {
	EVP_PKEY *key;
	X509 *certificate;
};

struct extension {
	int id;
	const char *value;
};

/* Strict verifiers, such as Python's since 3.13, insist on key usage and key identifiers. */
static const struct extension ca_extensions[] = {
	{ NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
	{ NID_key_usage, "critical,keyCertSign,cRLSign" },
	{ NID_subject_key_identifier, "hash" },
	{ NID_authority_key_identifier, "keyid:always" },
	{},
};

static const struct extension leaf_extensions[] = {
	{ NID_basic_constraints, "critical,CA:FALSE" },
	{ NID_key_usage, "critical,digitalSignature" },
	{ NID_ext_key_usage, "serverAuth" },
	{ NID_subject_key_identifier, "hash" },
	{ NID_authority_key_identifier, "keyid:always" },
	{},
};

static bool add_name_part(X509 *certificate, int part, const char *text)
{
	return X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), part, MBSTRING_ASC,
					  (const unsigned char *)text, -1, -1, 0);
}

static X509 *certificate_begin(EVP_PKEY *key, const char *common_name, int lifetime_days)
{
	AUTO(X509_free) X509 *certificate = X509_new();
	AUTO(BN_free) BIGNUM *serial = BN_new();

	if (!certificate || !serial || !X509_set_version(certificate, X509_VERSION_3) ||
	    !BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) ||
	    !BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) ||
	    !X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATED_DAYS, 0, NULL) ||
	    !X509_time_adj_ex(X509_getm_notAfter(certificate), lifetime_days, 0, NULL) ||
	    !X509_set_pubkey(certificate, key) ||
	    !add_name_part(certificate, NID_organizationName, "osbpf"))
		return NULL;
	if (strlen(common_name) <= ub_common_name &&
	    !add_name_part(certificate, NID_commonName, common_name))
		return NULL;
	return MOVE(certificate);
}

static bool certificate_finish(X509 *certificate, const struct ca *issuer,
			       const struct extension *extensions)
{
	X509V3_CTX context = {};

	if (!X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate)))
		return false;

	X509V3_set_ctx(&context, issuer->certificate, certificate, NULL, NULL, 0);
	for (; extensions->value; extensions++) {
		AUTO(X509_EXTENSION_free)
		X509_EXTENSION *extension =
			X509V3_EXT_nconf_nid(NULL, &context, extensions->id, extensions->value);

		if (!extension || !X509_add_ext(certificate, extension, -1))
			return false;
	}
	return X509_sign(certificate, issuer->key, EVP_sha256()) > 0;
}

/* Built from typed parts: in OpenSSL's text form, a comma in the host would start another name. */
static bool add_host(X509 *certificate, const char *host)
{
	unsigned char address[sizeof(struct in6_addr)];
	ASN1_STRING value = { .data = address, .type = V_ASN1_OCTET_STRING };
	GENERAL_NAME name = { .type = GEN_IPADD, .d.iPAddress = &value };
	GENERAL_NAMES *names = sk_GENERAL_NAME_new_null();
	bool added;

	if (inet_pton(AF_INET, host, address) == 1) {
		value.length = sizeof(struct in_addr);
	} else if (inet_pton(AF_INET6, host, address) == 1) {
		value.length = sizeof(struct in6_addr);
	} else {
		name.type = GEN_DNS;
		value = (ASN1_STRING){ .data = (unsigned char *)host,
				       .length = (int)strlen(host),
				       .type = V_ASN1_IA5STRING };
	}
	added = names && sk_GENERAL_NAME_push(names, &name) > 0 &&
		X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0, 0) == 1;
	sk_GENERAL_NAME_free(names);
	return added;
}

int ca_issue(struct ca *ca, const char *host, const char *public_key, char **ret_certificate)
{
	AUTO(BIO_free) BIO *input = BIO_new_mem_buf(public_key, -1);
	AUTO(BIO_free) BIO *output = BIO_new(BIO_s_mem());
	AUTO(EVP_PKEY_free) EVP_PKEY *key = PEM_read_bio_PUBKEY(input, NULL, NULL, no_passphrase);
	AUTO(X509_free) X509 *leaf = NULL;
	char *text;

	if (!key)
		return -EINVAL;

	leaf = certificate_begin(key, host, LEAF_LIFETIME_DAYS);
	if (!leaf || !add_host(leaf, host) || !certificate_finish(leaf, ca, leaf_extensions) ||
	    !PEM_write_bio_X509(output, leaf) || !(text = bio_to_string(output)))
		return -ENOMEM;

	*ret_certificate = text;
	return 0;
}

static int ca_create(struct ca *ca, int secrets_fd)
{
	AUTO(BIO_free) BIO *output = BIO_new(BIO_s_secmem());
	AUTO(free_secret) char *text = NULL;
	char name[ub_common_name];

	/* Instances have different names, so that a store can hold several. */
	snprintf(name, sizeof(name), "osbpf sandbox CA %08x", arc4random());
	ca->key = EVP_EC_gen(SN_X9_62_prime256v1);
	ca->certificate = ca->key ? certificate_begin(ca->key, name, CA_LIFETIME_DAYS) : NULL;
	if (!ca->certificate || !certificate_finish(ca->certificate, ca, ca_extensions) ||
	    !PEM_write_bio_PrivateKey(output, ca->key, NULL, NULL, 0, NULL, NULL) ||
	    !PEM_write_bio_X509(output, ca->certificate) || !(text = bio_to_string(output)))
		return -ENOMEM;

	return file_replace(secrets_fd, CA_FILE, text, strlen(text), 0600, SURVIVES_POWER_LOSS);
}

static int ca_load(struct ca *ca, int secrets_fd)
{
	AUTO(free_secret) char *text = NULL;
	AUTO(BIO_free) BIO *input = NULL;
	int err = file_read(secrets_fd, CA_FILE, CA_FILE_SIZE_MAX, &text, NULL);

	if (err)
		return err;

	input = BIO_new_mem_buf(text, -1);
	ca->key = PEM_read_bio_PrivateKey(input, NULL, NULL, no_passphrase);
	ca->certificate = PEM_read_bio_X509(input, NULL, NULL, no_passphrase);
	if (!ca->key || !ca->certificate || !X509_check_private_key(ca->certificate, ca->key))
		return -EBADMSG;
	return X509_cmp_current_time(X509_get0_notAfter(ca->certificate)) > 0 ? 0 : -EKEYEXPIRED;
}

int ca_open(struct failure *failure, struct ca **ret_ca)
{
	AUTO(ca_free) struct ca *ca = calloc(1, sizeof(*ca));
	AUTO(close) int secrets_fd = directory_ensure(controller.state_fd, SECRETS_DIRECTORY, 0700);
	int err;

	if (!ca || secrets_fd < 0)
		return fail(failure, ca ? secrets_fd : ENOMEM, "cannot open the CA: %m");

	err = ca_load(ca, secrets_fd);
	if (err == -ENOENT)
		err = ca_create(ca, secrets_fd);
	if (err)
		return fail(failure, err,
			    "cannot use the CA in %s/%s: %m; remove it to get a new one",
			    controller.state_dir, SECRETS_DIRECTORY "/" CA_FILE);

	err = ca_trust_write(controller.state_fd, ca->certificate);
	if (err)
		return fail(failure, err, "cannot write the files in %s/%s: %m",
			    controller.state_dir, TRUST_DIRECTORY);

	*ret_ca = MOVE(ca);
	return 0;
}

void ca_free(struct ca *ca)
{
	if (!ca)
		return;
	EVP_PKEY_free(ca->key);
	X509_free(ca->certificate);
	free(ca);
}
