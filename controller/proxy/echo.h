/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Takes secrets back out of what a server sends: as they are, in either case, percent-encoded,
 * escaped for JSON or HTML, in hex, or at any offset of base64. Fed with bytes, in any pieces.
 */
#pragma once

#include "common/secret.h"
#include "controller/proxy/memory.h"

/* The spellings to look for, and what to put in their place. */
struct echoes;

struct echoes *echoes_new(void);
void echoes_free(struct echoes *echoes);
void echoes_add_secret(struct echoes *echoes, const char *secret, const char *placeholder);
/* One spelling only. */
void echoes_add_exact(struct echoes *echoes, const char *text, const char *replacement);
void echoes_merge(struct echoes *echoes, const struct echoes *from);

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

/* Scrubs a whole message in place. */
void echoes_scrub(const struct echoes *echoes, struct buffer *message, bool keeps_length);
bool echoes_occur(const struct echoes *echoes, const char *text, size_t length);
