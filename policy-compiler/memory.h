/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The compiler's working memory: arenas, growing arrays and tables of dense ids. All start zeroed.
 * The language's limits bound what is asked for, so running out aborts rather than returns.
 */
#pragma once

#include "common/util.h"

/* Blocks that are freed together. */
struct arena {
	struct arena_chunk *chunks;
	char *next;
	size_t left;
};

void *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_text(struct arena *arena, const char *text, size_t length);
char *arena_format(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);
void arena_clear(struct arena *arena);
#define arena_clear_at_scope_end arena_clear

/* Growing moves the items. `items` comes first, so that AUTO(free) releases a vector. */
#define VECTOR(type)                                                                               \
	struct {                                                                                   \
		__typeof__(type) *items;                                                           \
		uint32_t count, capacity;                                                          \
	}

typedef VECTOR(uint32_t) word_vector;

void *vector_grow(void *items, uint32_t *capacity, size_t wanted, size_t item_size);

#define vector_reserve(vector, extra)                                                              \
	do {                                                                                       \
		size_t wanted_ = (size_t)(vector)->count + (extra);                                \
		if (!(vector)->items || wanted_ > (vector)->capacity)                              \
			(vector)->items =                                                          \
				vector_grow((vector)->items, &(vector)->capacity, wanted_,         \
					    sizeof(__typeof__(*(vector)->items)));                 \
	} while (0)

/* Gives the new item's index. */
#define vector_push(vector, ...)                                                                   \
	({                                                                                         \
		__typeof__(*(vector)->items) pushed_ = (__VA_ARGS__);                              \
		vector_reserve(vector, 1);                                                         \
		(vector)->items[(vector)->count] = pushed_;                                        \
		(vector)->count++;                                                                 \
	})

#define vector_sort(vector, compare)                                                               \
	do {                                                                                       \
		if ((vector)->count > 1)                                                           \
			qsort((vector)->items, (vector)->count,                                    \
			      sizeof(__typeof__(*(vector)->items)), compare);                      \
	} while (0)

#define VECTOR_FOREACH(item, vector)                                                               \
	for (__auto_type(item) = (vector)->items;                                                  \
	     (item) && (item) < (vector)->items + (vector)->count; (item)++)

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Sorts in place and drops repeats; returns how many are left. */
uint32_t words_sort_unique(uint32_t *words, uint32_t count);

uint32_t hash_bytes(const void *data, size_t size);

struct interned {
	uint32_t offset, size, hash;
};

/* Numbers distinct byte strings from 0, in order of first appearance. */
struct interner {
	VECTOR(char) bytes; /* the keys, back to back */
	VECTOR(struct interned) keys;
	uint32_t *slots;
	uint32_t slot_count;
};

/* The key must not lie in the interner. A new key's id is the count of keys before the call. */
uint32_t intern(struct interner *interner, const void *key, size_t size);

/* As intern(); returns whether the key is new. */
bool intern_new(struct interner *interner, const void *key, size_t size, uint32_t *ret_id);

/* Valid until the next key is added. */
static inline const void *interner_key(const struct interner *interner, uint32_t id)
{
	return interner->bytes.items + interner->keys.items[id].offset;
}

/* Forgets the keys, but keeps memory for the next use. */
void interner_reset(struct interner *interner);
void interner_clear(struct interner *interner);
#define interner_clear_at_scope_end interner_clear
