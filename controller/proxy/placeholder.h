/* SPDX-License-Identifier: Apache-2.0 */
/* Finds placeholders in text and writes secrets in their place, encoded as the place needs. */
#pragma once

#include "controller/proxy/keyring.h"

enum placement {
	IN_TEXT,
	IN_PATH,
	IN_FORM, /* or a query */
	IN_JSON,
};

struct substitution {
	const struct keyring *keyring;
	/* Whether the secret may go where this text is going. */
	bool (*permits)(struct substitution *substitution, const struct credential *credential);
	/* After an error: the key of the placeholder, inside the text. */
	const char *key;
	int key_length;
};

bool placeholder_present(const char *text, size_t length);

/* Appends the result to `out`. -ENOKEY for an unknown placeholder, -EACCES if not permitted. */
int placeholder_substitute(struct substitution *substitution, const char *text, size_t length,
			   enum placement placement, struct buffer *out);
