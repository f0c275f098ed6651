/* SPDX-License-Identifier: Apache-2.0 */
/* Lowers an image's file and unix socket rules to the pages that the LSM programs walk. */
#pragma once

#include "bpf/abi_files.h"
#include "common/failure.h"
#include "policy-compiler/image.h"

/* Whether a flow rule has a part in it. */
static inline bool file_is_tainted(const struct image_file *rule)
{
	return rule->marks || rule->write_closed_by;
}

/* The caller frees the pages. -E2BIG, with words, for a policy past the tables' limits. */
int file_tables_build(const struct image *image, struct failure *failure,
		      struct osbpf_file_page **ret_pages, uint32_t *ret_count);
