/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/memory.h"

/* Most buffers hold one small message for an instant, so blocks of this size are recycled. */
#define SMALL_BLOCK_SIZE 4096
#define SPARE_BLOCKS_MAX 128

static char *spare_blocks[SPARE_BLOCKS_MAX];
static size_t spare_count;

void *must(void *allocated)
{
	if (!allocated) {
		fputs("osbpf-proxy: out of memory\n", stderr);
		abort();
	}
	return allocated;
}

void buffers_drop_spares(void)
{
	while (spare_count)
		free(spare_blocks[--spare_count]);
}

static void grow(struct buffer *buffer, size_t needed)
{
	size_t capacity = MAX(MAX(needed, 2 * buffer->capacity), SMALL_BLOCK_SIZE);
	size_t length = buffer->length;
	char *block = capacity == SMALL_BLOCK_SIZE && spare_count ? spare_blocks[--spare_count]
								  : must(malloc(capacity));

	if (length)
		memcpy(block, buffer->data, length);
	buffer_clear(buffer);
	*buffer = (struct buffer){ block, length, block, capacity, buffer->account };
	if (buffer->account)
		*buffer->account += capacity;
}

char *buffer_make_room(struct buffer *buffer, size_t length)
{
	size_t needed = buffer->length + length;
	size_t consumed = (size_t)(buffer->data - buffer->block);

	/* Moving no more than was consumed keeps the cost of a byte constant. */
	if (buffer->block && needed <= buffer->capacity && buffer->length <= consumed)
		buffer->data = memcpy(buffer->block, buffer->data, buffer->length);
	else
		grow(buffer, needed);
	return buffer->data + buffer->length;
}

void buffer_consume(struct buffer *buffer, size_t length)
{
	if (length == buffer->length) {
		buffer_clear(buffer);
		return;
	}
	buffer->data += length;
	buffer->length -= length;
}

void buffer_clear(struct buffer *buffer)
{
	if (!buffer->block)
		return;
	if (buffer->account)
		*buffer->account -= buffer->capacity;
	if (RECYCLES && buffer->capacity == SMALL_BLOCK_SIZE && spare_count < SPARE_BLOCKS_MAX)
		spare_blocks[spare_count++] = buffer->block;
	else
		free(buffer->block);
	*buffer = (struct buffer){ .account = buffer->account };
}
