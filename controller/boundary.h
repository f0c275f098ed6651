/* SPDX-License-Identifier: Apache-2.0 */
/* Holds a compiled policy to a boundary: another policy, which it must be proved not to exceed. */
#pragma once

#include "common/account.h"
#include "common/failure.h"
#include "common/json.h"
#include "policy-compiler/compile.h"

/*
 * `boundary` comes from sandbox_source(), and is compiled under `context` with the account's
 * rights. With no image, it is only compiled. -EINVAL: it has an error, or the image is not within.
 */
int boundary_check(const json_t *boundary, const struct image *image,
		   const struct policy_context *context, const struct account *account,
		   struct failure *failure);
