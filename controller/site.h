/* SPDX-License-Identifier: Apache-2.0 */
/* What the administrator of a shared host allows each user. Root is exempt from all of it. */
#pragma once

#include "controller/core.h"

int site_start(struct failure *failure);

/* For the next policy of `sandbox`, or of a new one if that is NULL. */
int site_admit_policy(struct request *request, const struct sandbox *sandbox,
		      const struct draft *draft);

/* For one more command or attachment; `sandbox` is NULL if it is yet to be made. */
int site_admit_member(struct request *request, const struct sandbox *sandbox);
