/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A matcher's tests on query parameters and tool arguments. Every listed key must be present; an
 * allow needs all of its values to match, and a deny one. A value that cannot be judged, because
 * servers would disagree on what it is, fails an allow and meets a deny.
 */
#pragma once

#include "common/json.h"
#include "policy-compiler/image.h"
#include "policy-compiler/target.h"

#define ARGUMENT_KEY_MAX 255

/* True when there are no globs. */
bool globs_match(const struct image *image, const struct image_globs *globs, const char *text);

bool query_meets(const struct image *image, const struct image_matcher *matcher,
		 const struct target *target);
bool arguments_meet(const struct image *image, const struct image_matcher *matcher,
		    const json_t *arguments);
