/* SPDX-License-Identifier: Apache-2.0 */
/* The variables that point clients at the instance's CA: each is its prefix, then a file's path. */
#pragma once

#include "common/trust.h"

static const struct {
	const char *name;
	const char *prefix;
	const char *file;
} trust_variables[] = {
	{ "SSL_CERT_FILE", "", TRUST_BUNDLE },
	{ "CURL_CA_BUNDLE", "", TRUST_BUNDLE },
	{ "REQUESTS_CA_BUNDLE", "", TRUST_BUNDLE },
	{ "PIP_CERT", "", TRUST_BUNDLE },
	{ "GIT_SSL_CAINFO", "", TRUST_BUNDLE },
	{ "AWS_CA_BUNDLE", "", TRUST_BUNDLE },
	{ "CARGO_HTTP_CAINFO", "", TRUST_BUNDLE },
	{ "CONDA_SSL_VERIFY", "", TRUST_BUNDLE },
	{ "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "", TRUST_BUNDLE },
	{ "NODE_EXTRA_CA_CERTS", "", TRUST_CERTIFICATE },
	{ "DENO_CERT", "", TRUST_CERTIFICATE },
	{ "JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore=", TRUST_JAVA_STORE },
};
