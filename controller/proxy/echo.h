/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Takes secrets back out of what a server sends: as they are, and percent-encoded, escaped for
 * JSON or HTML, in hex, or at any offset of base64. Fed with bytes, in pieces of any size.
 */
#pragma once

#include "controller/proxy/memory.h"

/* Anything shorter would also be found in ordinary text. */
#define ECHO_SECRET_MIN 8

/* The spellings to look for, and what to put in their place. */
struct echoes;

struct echoes *echoes_new(void);
void echoes_free(struct echoes *echoes);
void echoes_add_secret(struct echoes *echoes, const char *secret, const char *placeholder);
/* One spelling only. */
void echoes_add_exact(struct echoes *echoes, const char *text, const char *replacement);

/* Set the first two members and zero the rest. */
struct scrubber {
	const struct echoes *echoes;
	bool keeps_length; /* Cuts each replacement, or pads it with '*', to fit. */
	struct buffer held;
};

/* Appends what is settled to `out`. A last word that may go on in the next piece is held back. */
void scrubber_feed(struct scrubber *scrubber, const char *data, size_t length, struct buffer *out);
/* Appends the rest. The scrubber then holds no memory, and can be fed again. */
void scrubber_flush(struct scrubber *scrubber, struct buffer *out);

/* Scrubs a whole message in place. Returns whether it changed. */
bool echoes_scrub(const struct echoes *echoes, struct buffer *message);
