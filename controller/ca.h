/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The instance's certificate authority. Its key never leaves the controller: the proxy sends a
 * public key and gets leaf certificates for it. The public files are named in common/trust.h.
 */
#pragma once

#include "common/failure.h"

struct ca;

/* Loads the CA from the state directory, or makes it, and brings the public files up to date. */
int ca_open(struct failure *failure, struct ca **ret_ca);
void ca_free(struct ca *ca);
DEFINE_AUTO(struct ca *, ca_free)

/* Certifies a PEM public key for one host name or address. The caller frees the PEM result. */
int ca_issue(struct ca *ca, const char *host, const char *public_key, char **ret_certificate);
