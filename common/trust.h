/* SPDX-License-Identifier: Apache-2.0 */
/* The files through which clients trust the instance's CA. All are public, and world-readable. */
#pragma once

/* Relative to the state directory. Holds nothing secret. */
#define TRUST_DIRECTORY "ca"
/* The same directory in a container, whose /dev can be added to even if its root is read-only. */
#define TRUST_CONTAINER_DIRECTORY "/dev/osbpf"

/* The CA alone: NODE_EXTRA_CA_CERTS, DENO_CERT. */
#define TRUST_CERTIFICATE "ca.pem"
/* The host's roots and the CA: SSL_CERT_FILE, REQUESTS_CA_BUNDLE, GIT_SSL_CAINFO and the like. */
#define TRUST_BUNDLE "bundle.pem"
/* The same, for -Djavax.net.ssl.trustStore. It needs no password. */
#define TRUST_JAVA_STORE "truststore.jks"
