/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A sandbox's inference route. Its setting is {"provider", "model"}, perhaps with "host" (a
 * vendor's, to divert) and "url" (the back end's, in place of the profile's first endpoint).
 */
#pragma once

#include "common/failure.h"
#include "common/json.h"

/* The rule that lets calls reach the route, as provider_rules() lists it; NULL without memory. */
json_t *inference_rule(const json_t *setting);

/* The "route" of a keyring. -EINVAL is the caller's mistake. */
int inference_route(uid_t owner, const json_t *setting, json_t **ret_route,
		    struct failure *failure);
