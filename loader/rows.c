// SPDX-License-Identifier: Apache-2.0
#include "loader/rows.h"

#include <bpf/bpf.h>

#define KEYS_AT_FIRST 256

int rows_write(int map_fd, const void *keys, const void *values, uint32_t count)
{
	int err = count ? bpf_map_update_batch(map_fd, keys, values, &count, NULL) : 0;

	/* A trie has its own word for it. */
	return err == -ENOSPC ? -E2BIG : err;
}

/* The kernel starts over when the last key has gone, so a key may come twice. */
static int read_keys(int map_fd, size_t key_size, char **keys, size_t *ret_count)
{
	size_t capacity = 0;

	for (size_t count = 0;; count++) {
		char *next;
		int err;

		if (count == capacity) {
			capacity = MAX(2 * capacity, KEYS_AT_FIRST);
			next = reallocarray(*keys, capacity, key_size);
			if (!next)
				return -ENOMEM;
			*keys = next;
		}
		next = *keys + count * key_size;
		err = bpf_map_get_next_key(map_fd, count ? next - key_size : NULL, next);
		if (err) {
			*ret_count = count;
			return err == -ENOENT ? 0 : err;
		}
	}
}

int rows_visit(int map_fd, size_t key_size, bool (*visit)(const void *key, void *context),
	       void *context)
{
	AUTO(free) char *keys = NULL;
	size_t count = 0;
	int err = read_keys(map_fd, key_size, &keys, &count);

	if (err)
		return err;
	for (size_t i = 0; i < count; i++)
		if (visit(keys + i * key_size, context))
			bpf_map_delete_elem(map_fd, keys + i * key_size);
	return 0;
}
