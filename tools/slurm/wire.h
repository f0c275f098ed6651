/* SPDX-License-Identifier: Apache-2.0 */
/* Scripts, arguments and variables need not be UTF-8, so in JSON each byte is one character. */
#pragma once

#include "common/json.h"
#include "tools/slurm/options.h"

/* NULL for NULL, both ways. */
json_t *wire_from_text(const char *text);
const char *wire_to_text(const json_t *string, struct arena *arena);

/* The lists end with NULL. */
json_t *wire_from_list(const char *const *list);
const char *const *wire_to_list(const json_t *array, struct arena *arena);
