/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the readers of request bodies share. A reader visits each operation in turn and returns 0,
 * or a negative errno with the cause in `failure`. Whatever two servers could understand
 * differently is an error: the server must run exactly what was judged.
 */
#pragma once

#include "common/failure.h"
#include "common/json.h"
#include "policy-compiler/operation.h"

struct body_reader {
	void (*visit)(struct body_reader *reader, const struct operation *operation);
	struct failure failure;
};

#define body_malformed(reader, ...) fail(&(reader)->failure, EBADMSG, __VA_ARGS__)

/* Refuses repeated keys and NUL characters. */
int body_parse_json(struct body_reader *reader, const char *text, size_t length, json_t **ret_json);

/*
 * Whether a key may be taken for `name`, which is ASCII, by a decoder that ignores case. Go's
 * does, and also folds the long s and the Kelvin sign.
 */
bool body_key_folds_to(const char *key, const char *name);

/* Refuses an object in which a key is another spelling of one of `names`, ended by NULL. */
int body_check_spelling(struct body_reader *reader, const json_t *object, const char *const *names);
