/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One sandbox's pool of synthetic addresses. The kernel's map is the lasting copy. Allowed and
 * refused names age out separately, so a flood of refused names never evicts an allowed one.
 */
#pragma once

#include "loader/pins.h"

#define POOL_ALLOWED_MAX 4096
#define POOL_REFUSED_MAX 256

struct image;
struct pool_entry;

/* Set the first two fields and zero the rest. */
struct name_pool {
	const struct pins *pins;
	uint32_t sandbox;
	uint32_t cursor;
	struct pool_entry *by_name;
	/* Refused and allowed names, each with the one asked for longest ago first. */
	struct pool_queue {
		struct pool_entry *entries;
		uint32_t count;
	} queues[2];
};

/* Takes in a row that an earlier controller wrote. */
int pool_adopt(struct name_pool *pool, __be32 address, const struct osbpf_name *row);

/* Finds or adds the row's name, under the published image and generation. -E2BIG: a map is full. */
int pool_address(struct name_pool *pool, const struct image *image, uint32_t generation,
		 const struct osbpf_name *row, __be32 *ret_address);

/* Returns false if that queue is empty. */
bool pool_evict_oldest(struct name_pool *pool, uint32_t generation, bool allowed);

/* Writes what the image makes of each name, under a generation that is not yet published. */
int pool_classify(const struct name_pool *pool, const struct image *image, uint32_t generation);

/* Once that generation is published: moves each name to the queue that it now belongs in. */
void pool_requeue(struct name_pool *pool, const struct image *image);

/* Frees the pool, and with `erase` its rows too. */
void pool_clear(struct name_pool *pool, bool erase);
