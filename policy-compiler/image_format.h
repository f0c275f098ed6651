/* SPDX-License-Identifier: Apache-2.0 */
/* The bytes of an image: this header, then each table of IMAGE_TABLES where the header says. */
#pragma once

#include "policy-compiler/image.h"

/* The last byte is the format's version: raise it when a record changes. */
#define IMAGE_MAGIC "osbpfim\4"
#define IMAGE_ALIGNMENT 8

#define IMAGE_TABLE_EXTENT(type, table, count) struct span table;

struct image_header {
	char magic[sizeof(IMAGE_MAGIC) - 1];
	uint32_t exact_binary_count;
	IMAGE_TABLES(IMAGE_TABLE_EXTENT) /* an offset in bytes, and a count of records */
};
