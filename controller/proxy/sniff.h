/* SPDX-License-Identifier: Apache-2.0 */
/* Tells a protocol by a client's first bytes. */
#pragma once

#include <stddef.h>

enum sniff {
	SNIFF_MAYBE_TLS,
	SNIFF_MAYBE_HTTP1,
	SNIFF_MAYBE_HTTP2,
	SNIFF_TLS,
	SNIFF_HTTP1,
	SNIFF_HTTP2,
	SNIFF_OTHER,
};

/* There is at least one byte. A MAYBE needs more of them. */
enum sniff sniff(const char *data, size_t length);
