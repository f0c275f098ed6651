/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Providers on disk, readable by root alone: secrets/UID/NAME. A record is a JSON object of
 *   "name", "id", "file", "profile" (its text),
 *   "endpoints" [{"host", "port"}],
 *   "credentials" [{"name", "variables" [name], "value", "style", "header"}]: those with a value.
 */
#pragma once

#include "common/failure.h"
#include "common/json.h"

#define PROVIDERS_PER_OWNER_MAX 256

/* -EINVAL if the owner has no such provider. */
int provider_store_read(uid_t owner, const char *name, json_t **ret_record,
			struct failure *failure);
int provider_store_write(uid_t owner, json_t *record, struct failure *failure);
int provider_store_remove(uid_t owner, const char *name, struct failure *failure);

/* An array of the names, sorted. */
int provider_store_list(uid_t owner, json_t **ret_names, struct failure *failure);
