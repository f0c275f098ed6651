// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/memory.h"

#include <stdalign.h>
#include <stdarg.h>

#define ARENA_CHUNK_SIZE (32U << 10)
#define VECTOR_FIRST_CAPACITY 16U
#define INTERNER_FIRST_SLOTS 64U
#define INSERTION_SORT_MAX 16

struct arena_chunk {
	struct arena_chunk *previous;
	uint64_t bytes[];
};

static void *must_have(void *block)
{
	if (!block) {
		fputs("osbpf: out of memory while compiling a policy\n", stderr);
		abort();
	}
	return block;
}

static void *arena_take(struct arena *arena, size_t size)
{
	size = roundup(size, alignof(uint64_t));
	if (!arena->next || size > arena->left) {
		size_t room = MAX(size, ARENA_CHUNK_SIZE);
		struct arena_chunk *chunk = must_have(malloc(sizeof(*chunk) + room));

		chunk->previous = arena->chunks;
		*arena = (struct arena){ chunk, (char *)chunk->bytes, room };
	}
	arena->next += size;
	arena->left -= size;
	return arena->next - size;
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
	return size ? memcpy(arena_take(arena, size), data, size) : NULL;
}

char *arena_text(struct arena *arena, const char *text, size_t length)
{
	char *copy = arena_take(arena, length + 1);

	memcpy(copy, text, length);
	copy[length] = '\0';
	return copy;
}

char *arena_format(struct arena *arena, const char *format, ...)
{
	AUTO(free) char *text = NULL;
	va_list arguments;
	int length;

	va_start(arguments, format);
	length = vasprintf(&text, format, arguments);
	va_end(arguments);
	return arena_text(arena, must_have(length < 0 ? NULL : text), (size_t)length);
}

void arena_clear(struct arena *arena)
{
	while (arena->chunks)
		free(MOVE_LEAVING(arena->chunks, arena->chunks->previous));
	*arena = (struct arena){ 0 };
}

void *vector_grow(void *items, uint32_t *capacity, size_t wanted, size_t item_size)
{
	size_t room = MAX(MAX(wanted, 2 * (size_t)*capacity), VECTOR_FIRST_CAPACITY);

	*capacity = (uint32_t)room;
	return must_have(room > UINT32_MAX ? NULL : reallocarray(items, room, item_size));
}

static int compare_words(const void *a, const void *b)
{
	return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

uint32_t words_sort_unique(uint32_t *words, uint32_t count)
{
	uint32_t kept = 0;

	if (count > INSERTION_SORT_MAX)
		qsort(words, count, sizeof(*words), compare_words);
	for (uint32_t i = 1; i < count; i++)
		for (uint32_t j = i; j > 0 && words[j - 1] > words[j]; j--)
			words[j] = MOVE_LEAVING(words[j - 1], words[j]);
	for (uint32_t i = 0; i < count; i++)
		if (!kept || words[kept - 1] != words[i])
			words[kept++] = words[i];
	return kept;
}

uint32_t hash_bytes(const void *data, size_t size)
{
	const unsigned char *bytes = data;
	const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
	uint64_t hash = size;
	uint32_t word;

	for (; size >= sizeof(word); size -= sizeof(word), bytes += sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		hash = (hash ^ (hash >> 32) ^ word) * golden_ratio;
	}
	while (size--)
		hash = (hash ^ (hash >> 32) ^ *bytes++) * golden_ratio;
	return (uint32_t)(hash >> 32);
}

/* A slot holds an id plus one. At most half are in use. */
static void interner_grow(struct interner *interner)
{
	uint32_t count = MAX(4 * interner->slot_count, INTERNER_FIRST_SLOTS);

	free(interner->slots);
	interner->slots = must_have(calloc(count, sizeof(*interner->slots)));
	interner->slot_count = count;
	for (uint32_t id = 0; id < interner->keys.count; id++) {
		uint32_t slot = interner->keys.items[id].hash;

		while (interner->slots[slot & (count - 1)])
			slot++;
		interner->slots[slot & (count - 1)] = id + 1;
	}
}

uint32_t intern(struct interner *interner, const void *key, size_t size)
{
	struct interned entry = { interner->bytes.count, (uint32_t)size, hash_bytes(key, size) };
	uint32_t *slot;

	if (!interner->slots || 2 * interner->keys.count >= interner->slot_count)
		interner_grow(interner);
	for (uint32_t i = entry.hash; *(slot = &interner->slots[i & (interner->slot_count - 1)]);
	     i++) {
		const struct interned *known = &interner->keys.items[*slot - 1];

		if (known->hash == entry.hash && known->size == size &&
		    (!size || memcmp(interner_key(interner, *slot - 1), key, size) == 0))
			return *slot - 1;
	}
	vector_reserve(&interner->bytes, size);
	if (size)
		memcpy(interner->bytes.items + entry.offset, key, size);
	interner->bytes.count += entry.size;
	*slot = vector_push(&interner->keys, entry) + 1;
	return *slot - 1;
}

bool intern_new(struct interner *interner, const void *key, size_t size, uint32_t *ret_id)
{
	uint32_t known = interner->keys.count;

	*ret_id = intern(interner, key, size);
	return *ret_id == known;
}

void interner_reset(struct interner *interner)
{
	interner->bytes.count = 0;
	interner->keys.count = 0;
	if (interner->slot_count == INTERNER_FIRST_SLOTS) {
		memset(interner->slots, 0, INTERNER_FIRST_SLOTS * sizeof(*interner->slots));
	} else {
		free(MOVE(interner->slots));
		interner->slot_count = 0;
	}
}

void interner_clear(struct interner *interner)
{
	free(interner->bytes.items);
	free(interner->keys.items);
	free(interner->slots);
	*interner = (struct interner){ 0 };
}
