/* SPDX-License-Identifier: Apache-2.0 */
/* Shorthands over jansson. Each getter accepts a NULL or wrongly typed object. */
#pragma once

#include "common/util.h"

#include <jansson.h>

DEFINE_AUTO(json_t *, json_decref)

/* NULL when absent. */
static inline const char *json_get_string(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

/* 0 when absent. */
static inline json_int_t json_get_integer(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static inline bool json_get_flag(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

/* Appends to the array under `key`, made on first use. Takes the reference to `value`. */
static inline int json_append(json_t *object, const char *key, json_t *value)
{
	if (!json_object_get(object, key))
		json_object_set_new(object, key, json_array());
	return json_array_append_new(json_object_get(object, key), value) ? -ENOMEM : 0;
}

static inline bool json_array_has(const json_t *array, const json_t *wanted)
{
	const json_t *item;
	size_t i;

	json_array_foreach(array, i, item)
		if (json_equal(item, wanted))
			return true;
	return false;
}
