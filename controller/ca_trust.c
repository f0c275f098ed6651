/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/ca_trust.h"

#include "common/file.h"
#include "common/openssl.h"
#include "common/trust.h"

#include <endian.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>

/*
 * Java's own store format, because it is the one that a JVM reads without a password, and that
 * OpenSSL 3.0 cannot mark a PKCS #12 entry as trusted for it.
 */
#define JKS_MAGIC 0xfeedfeedU
#define JKS_VERSION 2
#define JKS_TRUSTED_CERTIFICATE 2
/* The closing digest covers the customary password, "changeit" in UTF-16, and a fixed phrase. */
#define JKS_DIGEST_PREFIX "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"

struct stores {
	BIO *bundle;
	BIO *java_entries;
	uint32_t count;
	bool failed;
};

static void put(struct stores *stores, BIO *output, const void *data, size_t size)
{
	stores->failed |= BIO_write(output, data, (int)size) != (int)size;
}

static void put_u32(struct stores *stores, BIO *output, uint32_t value)
{
	put(stores, output, &(uint32_t){ htobe32(value) }, sizeof(value));
}

static void put_string(struct stores *stores, const char *text)
{
	put(stores, stores->java_entries, &(uint16_t){ htobe16(strlen(text)) }, sizeof(uint16_t));
	put(stores, stores->java_entries, text, strlen(text));
}

static void add_certificate(struct stores *stores, const unsigned char *der, long size)
{
	const uint64_t creation_time = 0;
	char alias[sizeof("root-4294967295")];

	snprintf(alias, sizeof(alias), "root-%u", stores->count++);
	put_u32(stores, stores->java_entries, JKS_TRUSTED_CERTIFICATE);
	put_string(stores, alias);
	put(stores, stores->java_entries, &creation_time, sizeof(creation_time));
	put_string(stores, "X.509");
	put_u32(stores, stores->java_entries, (uint32_t)size);
	put(stores, stores->java_entries, der, (size_t)size);
	stores->failed |= !PEM_write_bio(stores->bundle, PEM_STRING_X509, "", der, size);
}

/* Takes certificates only: the host's file may hold a key too, and these files are public. */
static void add_host_roots(struct stores *stores)
{
	const char *path = getenv(X509_get_default_cert_file_env());
	AUTO(BIO_free) BIO *input = BIO_new_file(path ?: X509_get_default_cert_file(), "re");
	unsigned char *der;
	long size;

	while (input && PEM_bytes_read_bio(&der, &size, NULL, PEM_STRING_X509, input, NULL, NULL)) {
		add_certificate(stores, der, size);
		OPENSSL_free(der);
	}
	ERR_clear_error();
}

static int write_public(int directory_fd, const char *name, BIO *contents, size_t skipped)
{
	char *data = NULL;
	size_t size = (size_t)BIO_get_mem_data(contents, &data);

	return file_replace(directory_fd, name, data + skipped, size - skipped, 0644,
			    SURVIVES_CRASH);
}

static int write_java_store(int directory_fd, struct stores *stores)
{
	AUTO(BIO_free) BIO *output = BIO_new(BIO_s_mem());
	unsigned char digest[SHA_DIGEST_LENGTH];
	char *data = NULL;
	long size = BIO_get_mem_data(stores->java_entries, &data);

	put(stores, output, JKS_DIGEST_PREFIX, sizeof(JKS_DIGEST_PREFIX) - 1);
	put_u32(stores, output, JKS_MAGIC);
	put_u32(stores, output, JKS_VERSION);
	put_u32(stores, output, stores->count);
	put(stores, output, data, (size_t)size);
	size = BIO_get_mem_data(output, &data);
	stores->failed |= !SHA1((unsigned char *)data, (size_t)size, digest);
	put(stores, output, digest, sizeof(digest));
	if (stores->failed)
		return -ENOMEM;
	return write_public(directory_fd, TRUST_JAVA_STORE, output, sizeof(JKS_DIGEST_PREFIX) - 1);
}

int ca_trust_write(int state_fd, X509 *ca)
{
	AUTO(close) int directory_fd = directory_ensure(state_fd, TRUST_DIRECTORY, 0755);
	AUTO(BIO_free) BIO *bundle = BIO_new(BIO_s_mem());
	AUTO(BIO_free) BIO *java_entries = BIO_new(BIO_s_mem());
	struct stores stores = { .bundle = bundle, .java_entries = java_entries };
	unsigned char *der = NULL;
	int size, err;

	if (directory_fd < 0)
		return directory_fd;
	size = i2d_X509(ca, &der);
	if (size <= 0)
		return -ENOMEM;
	add_certificate(&stores, der, size);
	OPENSSL_free(der);

	err = stores.failed ? -ENOMEM : write_public(directory_fd, TRUST_CERTIFICATE, bundle, 0);
	if (err)
		return err;

	add_host_roots(&stores);
	return write_java_store(directory_fd, &stores)
		       ?: write_public(directory_fd, TRUST_BUNDLE, bundle, 0);
}
