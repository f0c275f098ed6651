/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A sandbox's inference route. Its setting is {"provider", "model"}, perhaps with "host" (a
 * vendor's, to divert) and "url" (the back end's, in place of the profile's first endpoint).
 */
#pragma once

#include "common/failure.h"
#include "common/json.h"

/*
 * Appends both halves of the route's rule, as provider_rules() lists them: to the route, and from
 * it to the back end. They share a key, so a flow rule keeps or closes them together.
 */
int inference_add_rules(uid_t owner, const json_t *setting, json_t *rules, struct failure *failure);

/* The "route" of a keyring. -EINVAL is the caller's mistake. */
int inference_route(uid_t owner, const json_t *setting, json_t **ret_route,
		    struct failure *failure);
