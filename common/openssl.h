/* SPDX-License-Identifier: Apache-2.0 */
/* Scope-bound cleanup for OpenSSL's objects. */
#pragma once

#include "common/util.h"

#include <openssl/x509.h>

DEFINE_AUTO(BIGNUM *, BN_free)
DEFINE_AUTO(BIO *, BIO_free)
DEFINE_AUTO(EVP_PKEY *, EVP_PKEY_free)
DEFINE_AUTO(X509 *, X509_free)
DEFINE_AUTO(X509_EXTENSION *, X509_EXTENSION_free)

/* A copy of the text in a memory BIO, which the caller frees; or NULL. */
static inline char *bio_to_string(BIO *bio)
{
	char *data = NULL;
	long length = BIO_get_mem_data(bio, &data);

	return length > 0 ? strndup(data, (size_t)length) : NULL;
}
