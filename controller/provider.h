/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What providers and inference routes add to a sandbox. Its settings name them ("providers" and
 * "inference"), always among the providers of the sandbox's owner. These calls read the root-only
 * store, so they are made with the controller's own credentials.
 */
#pragma once

#include "common/failure.h"
#include "common/json.h"

/*
 * The network rules to compile with the policy, as an array of {"key", "provider", "file", "text"};
 * an inference rule has "binary" for "provider". -EINVAL is the caller's mistake, such as a name
 * that is no provider.
 */
int provider_rules(uid_t owner, const json_t *settings, json_t **ret_rules,
		   struct failure *failure);

/*
 * The secrets and the route that go to the proxy with the image, or NULL if there are none. They
 * go nowhere else.
 */
int provider_keyring(uid_t owner, const json_t *settings, json_t **ret_keyring,
		     struct failure *failure);

/* The placeholders for a workload's environment, as an object of NAME: value. */
int provider_environment(uid_t owner, const json_t *settings, json_t **ret_environment,
			 struct failure *failure);
