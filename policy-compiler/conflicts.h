/* SPDX-License-Identifier: Apache-2.0 */
/* When two endpoints of one image would treat a request differently, whatever their rules. */
#pragma once

#include "policy-compiler/image.h"

/* The setting that they differ in, or NULL. */
const char *endpoint_difference(const struct image_endpoint *a, const struct image_endpoint *b);
