/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The head of an HTTP message, or its trailers, in a form that belongs to no HTTP version.
 * Codecs take out what is about one hop or about framing (Host, Content-Length, Connection,
 * Transfer-Encoding, Upgrade and so on) and write it afresh from the members below, so the next
 * hop cannot see other message boundaries than the proxy did.
 */
#pragma once

#include <obstack.h>

#include "common/util.h"

#define LENGTH_UNKNOWN (-1)

/* Both strings end in NUL and hold no other. Names keep the sender's case. */
struct field {
	const char *name;
	const char *value;
	uint32_t name_length;
	uint32_t value_length;
};

struct head {
	struct obstack *arena; /* Owns the fields and all strings, until the exchange ends. */
	struct field *fields;
	uint32_t field_count;
	uint32_t field_capacity;

	bool has_body;		/* If not, the end follows with no data. */
	int64_t content_length; /* Or LENGTH_UNKNOWN. A filter that resizes a body updates it. */
	const char *upgrade;	/* The protocol asked for, or switched to; or NULL. */

	/* Requests. */
	const char *method;
	const char *authority;
	const char *path;  /* Canonical, by the time that filters see it. */
	const char *query; /* Without the '?', as sent; or NULL. */
	bool accepts_trailers;

	/* Responses. */
	unsigned int status;
	const char *reason; /* May be NULL. */
};

void head_init(struct head *head, struct obstack *arena);

/* Names are compared without regard to case. */
bool field_is(const struct field *field, const char *name);
#define FIELD_IS(field, literal)                                                                   \
	((field)->name_length == sizeof(literal) - 1 && field_is(field, literal))
/* The first field of that name, or NULL. */
struct field *head_find(const struct head *head, const char *name);
/* Its value, or NULL. */
const char *head_value(const struct head *head, const char *name);

/*
 * These keep the pointers: pass literals or strings of the arena, free of CR and LF. Adding and
 * removing invalidate pointers to fields.
 */
void head_add(struct head *head, const char *name, const char *value);
void head_add_field(struct head *head, const struct field *field);
void head_remove(struct head *head, const char *name);
void field_set_value(struct field *field, const char *value);

/* Strings in the head's arena. */
char *head_copy(struct head *head, const char *text, size_t length);
char *head_printf(struct head *head, const char *format, ...) PRINTF_LIKE(2);

#define DECIMAL_TEXT_SIZE sizeof("18446744073709551615")

/* Returns the digits, which lie somewhere in `out`. Every message needs this; printf is slow. */
const char *decimal_text(uint64_t number, char out[DECIMAL_TEXT_SIZE]);
