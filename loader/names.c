// SPDX-License-Identifier: Apache-2.0
#include "loader/names.h"

#include "policy-compiler/net_tables.h"

#include <bpf/bpf.h>
#include <uthash.h>
#include <utlist.h>

struct pool_entry {
	UT_hash_handle hh;
	struct pool_entry *prev, *next;
	__be32 address;
	bool allowed;
	uint32_t target_count;
	struct osbpf_address targets[OSBPF_NAME_TARGETS_MAX];
	char name[];
};

static void enqueue(struct name_pool *pool, struct pool_entry *entry, bool allowed)
{
	entry->allowed = allowed;
	DL_APPEND(pool->queues[allowed].entries, entry);
	pool->queues[allowed].count++;
}

static void dequeue(struct name_pool *pool, struct pool_entry *entry)
{
	DL_DELETE(pool->queues[entry->allowed].entries, entry);
	pool->queues[entry->allowed].count--;
}

static void entry_set_targets(struct pool_entry *entry, const struct osbpf_name *row)
{
	entry->target_count = row->target_count;
	memcpy(entry->targets, row->targets, sizeof(entry->targets));
}

static struct pool_entry *entry_add(struct name_pool *pool, __be32 address,
				    const struct osbpf_name *row, bool allowed)
{
	size_t length = strnlen(row->name, sizeof(row->name));
	struct pool_entry *entry = calloc(1, sizeof(*entry) + length + 1);

	if (!entry)
		return NULL;
	entry->address = address;
	memcpy(entry->name, row->name, length);
	entry_set_targets(entry, row);
	HASH_ADD(hh, pool->by_name, name[0], length, entry);
	enqueue(pool, entry, allowed);
	return entry;
}

static void entry_free(struct name_pool *pool, struct pool_entry *entry)
{
	HASH_DEL(pool->by_name, entry);
	dequeue(pool, entry);
	free(entry);
}

static void erase_rows(const struct name_pool *pool, uint32_t generation, __be32 address)
{
	struct osbpf_class_key class_key = { generation, address };
	struct osbpf_name_key name_key = { pool->sandbox, address };

	bpf_map_delete_elem(pool->pins->maps[MAP_CLASSES], &class_key);
	bpf_map_delete_elem(pool->pins->maps[MAP_NAMES], &name_key);
}

bool pool_evict_oldest(struct name_pool *pool, uint32_t generation, bool allowed)
{
	struct pool_entry *oldest = pool->queues[allowed].entries;

	if (!oldest)
		return false;
	erase_rows(pool, generation, oldest->address);
	entry_free(pool, oldest);
	return true;
}

int pool_adopt(struct name_pool *pool, __be32 address, const struct osbpf_name *row)
{
	pool->cursor = MAX(pool->cursor, ntohl(address) - OSBPF_SYNTHETIC_FIRST);
	return entry_add(pool, address, row, false) ? 0 : -ENOMEM;
}

/*
 * Goes round the whole range before an address comes again, so one that a program has cached past
 * its eviction is refused, not taken for another name. Some programs shun .0 and .255.
 */
static __be32 next_address(struct name_pool *pool)
{
	do
		pool->cursor = (pool->cursor + 1) % OSBPF_SYNTHETIC_COUNT;
	while ((uint8_t)pool->cursor == 0 || (uint8_t)pool->cursor == UINT8_MAX);
	return htonl(OSBPF_SYNTHETIC_FIRST + pool->cursor);
}

static int write_class(const struct name_pool *pool, uint32_t generation, __be32 address,
		       const struct osbpf_class *class)
{
	struct osbpf_class_key key = { generation, address };

	return bpf_map_update_elem(pool->pins->maps[MAP_CLASSES], &key, class, BPF_ANY);
}

/* `class` is NULL for a refused name. */
static int add_name(struct name_pool *pool, uint32_t generation, const struct osbpf_name *row,
		    const struct osbpf_class *class, __be32 *ret_address)
{
	struct osbpf_name_key key = { .sandbox = pool->sandbox };
	int err;

	do {
		key.address = next_address(pool);
		err = bpf_map_update_elem(pool->pins->maps[MAP_NAMES], &key, row, BPF_NOEXIST);
	} while (err == -EEXIST);
	if (!err && class)
		err = write_class(pool, generation, key.address, class);
	if (!err && !entry_add(pool, key.address, row, class))
		err = -ENOMEM;
	if (err) {
		erase_rows(pool, generation, key.address);
		return err;
	}
	*ret_address = key.address;
	return 0;
}

static int refresh_name(struct name_pool *pool, struct pool_entry *entry, uint32_t generation,
			const struct osbpf_name *row, const struct osbpf_class *class)
{
	struct osbpf_name_key key = { pool->sandbox, entry->address };
	int err;

	dequeue(pool, entry);
	enqueue(pool, entry, class);
	if (!class || (entry->target_count == row->target_count &&
		       memcmp(entry->targets, row->targets, sizeof(row->targets)) == 0))
		return 0;
	err = bpf_map_update_elem(pool->pins->maps[MAP_NAMES], &key, row, BPF_ANY);
	if (!err)
		err = write_class(pool, generation, entry->address, class);
	if (!err)
		entry_set_targets(entry, row);
	return err;
}

int pool_address(struct name_pool *pool, const struct image *image, uint32_t generation,
		 const struct osbpf_name *row, __be32 *ret_address)
{
	struct osbpf_class class;
	bool allowed = net_classify_name(image, row->name, row->targets, row->target_count, &class);
	uint32_t limit = allowed ? POOL_ALLOWED_MAX : POOL_REFUSED_MAX;
	struct pool_entry *entry;
	int err;

	HASH_FIND_STR(pool->by_name, row->name, entry);
	if (entry) {
		err = refresh_name(pool, entry, generation, row, allowed ? &class : NULL);
		if (!err)
			*ret_address = entry->address;
		return err;
	}

	while (pool->queues[allowed].count >= limit)
		pool_evict_oldest(pool, generation, allowed);
	return add_name(pool, generation, row, allowed ? &class : NULL, ret_address);
}

int pool_classify(const struct name_pool *pool, const struct image *image, uint32_t generation)
{
	int err = 0;

	for (const struct pool_entry *entry = pool->by_name; entry && !err;
	     entry = entry->hh.next) {
		struct osbpf_class class;

		if (net_classify_name(image, entry->name, entry->targets, entry->target_count,
				      &class))
			err = write_class(pool, generation, entry->address, &class);
	}
	return err;
}

void pool_requeue(struct name_pool *pool, const struct image *image)
{
	for (struct pool_entry *entry = pool->by_name; entry; entry = entry->hh.next) {
		bool allowed = image_hosts_of_name(image, entry->name).count > 0;

		if (allowed != entry->allowed) {
			dequeue(pool, entry);
			enqueue(pool, entry, allowed);
		}
	}
}

void pool_clear(struct name_pool *pool, bool erase)
{
	while (pool->by_name) {
		struct osbpf_name_key key = { pool->sandbox, pool->by_name->address };

		if (erase)
			bpf_map_delete_elem(pool->pins->maps[MAP_NAMES], &key);
		entry_free(pool, pool->by_name);
	}
}
