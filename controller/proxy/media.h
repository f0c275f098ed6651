/* SPDX-License-Identifier: Apache-2.0 */
/* What a message's head says about its body. */
#pragma once

#include "controller/proxy/head.h"

enum media {
	MEDIA_UNSTATED,
	MEDIA_JSON,
	MEDIA_GRAPHQL,
	MEDIA_FORM,
	MEDIA_TEXT,
	MEDIA_GRPC, /* or another stream of messages with its five-byte prefix */
	MEDIA_OTHER,
};

enum media media_of(const struct head *head);

/* Whether any Content-Encoding other than "identity" applies. */
bool media_is_encoded(const struct head *head);

/* Whether any Content-Type names a character set that is not UTF-8. */
bool media_has_other_charset(const struct head *head);

size_t head_count(const struct head *head, const char *name);

/* Replaces every field of that name. Keeps the pointers, as head_add() does. */
void head_set(struct head *head, const char *name, const char *value);
