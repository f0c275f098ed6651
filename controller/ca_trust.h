/* SPDX-License-Identifier: Apache-2.0 */
/* Writes the files of common/trust.h. */
#pragma once

#include <openssl/x509.h>

/* The host's roots are those of OpenSSL's default file, or of $SSL_CERT_FILE. */
int ca_trust_write(int state_fd, X509 *ca);
