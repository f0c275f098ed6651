/* SPDX-License-Identifier: Apache-2.0 */
/* Whole-map operations. Each is safe beside other threads and programs that use the map. */
#pragma once

#include "common/util.h"

/* Adds or replaces rows. A full map is -E2BIG. */
int rows_write(int map_fd, const void *keys, const void *values, uint32_t count);

/*
 * Visits each key that the map holds throughout the call, and deletes the row if `visit` returns
 * true. The visitor may change or delete rows itself.
 */
int rows_visit(int map_fd, size_t key_size, bool (*visit)(const void *key, void *context),
	       void *context);
