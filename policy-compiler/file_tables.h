/* SPDX-License-Identifier: Apache-2.0 */
/* Lowers an image's file and unix socket rules to the pages that the LSM programs walk. */
#pragma once

#include "bpf/abi_files.h"
#include "common/failure.h"

struct image;

/* The caller frees the pages. -E2BIG, with words, for a policy past the tables' limits. */
int file_tables_build(const struct image *image, struct failure *failure,
		      struct osbpf_file_page **ret_pages, uint32_t *ret_count);
