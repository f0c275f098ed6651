/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Memory in the proxy. Everything that a peer can make it hold is bounded, so running out ends
 * the process: traffic fails closed and the controller starts another.
 */
#pragma once

#include "common/util.h"
#include <string.h>

/* Returns its argument, the result of an allocation, unless that is NULL. */
void *must(void *allocated) __attribute__((returns_nonnull));

#define NEW(type) ((type *)must(calloc(1, sizeof(type))))

/* Recycling would hide a use after free from the sanitizer. */
#ifdef __SANITIZE_ADDRESS__
#define RECYCLES false
#else
#define RECYCLES true
#endif

/* A queue of bytes. All zero is empty, and an empty one holds no memory. */
struct buffer {
	char *data; /* The first byte not yet consumed. */
	size_t length;
	char *block;
	size_t capacity;
	size_t *account; /* If set, a total that the capacity counts towards. */
};

/* The slow half of buffer_reserve(). */
char *buffer_make_room(struct buffer *buffer, size_t length);

/* Returns room for `length` more bytes after the last. The caller adds what it used to ->length. */
static inline char *buffer_reserve(struct buffer *buffer, size_t length)
{
	if (buffer->block &&
	    (size_t)(buffer->data - buffer->block) + buffer->length + length <= buffer->capacity)
		return buffer->data + buffer->length;
	return buffer_make_room(buffer, length);
}

static inline void buffer_append(struct buffer *buffer, const void *data, size_t length)
{
	if (length == 0)
		return;
	memcpy(buffer_reserve(buffer, length), data, length);
	buffer->length += length;
}

void buffer_consume(struct buffer *buffer, size_t length);
void buffer_clear(struct buffer *buffer);

void buffers_drop_spares(void);
