/* SPDX-License-Identifier: Apache-2.0 */
/* AWS Signature Version 4, in the Authorization header. */
#pragma once

#include "controller/proxy/head.h"

#include <time.h>

#define SIGV4_PAYLOAD_HEADER "x-amz-content-sha256"

struct sigv4 {
	const char *access_key;
	const char *secret_key;
	const char *session_token; /* Or NULL. */
	const char *region;
	const char *service;
	const char *payload_hash; /* In hex, or a keyword such as UNSIGNED-PAYLOAD. */
	time_t time;
};

/* Removes the client's signature from the headers and, if it presigned the URL, from the query. */
void sigv4_strip(struct head *head);

/* Signs a stripped request, and writes its path in the spelling that was signed. */
void sigv4_sign(struct head *head, const struct sigv4 *signing);

/* These return strings in the head's arena. The region is NULL if the host does not tell it. */
const char *sigv4_hash(struct head *head, const char *data, size_t length);
const char *sigv4_region_of(struct head *head, const char *host);
