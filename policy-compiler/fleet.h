/* SPDX-License-Identifier: Apache-2.0 */
/* What sandboxes that can talk to each other can do together, and none of them alone. */
#pragma once

#include "common/json.h"
#include "policy-compiler/image.h"

/* Of sandboxes that are linked, directly or not; a larger group is left undecided. */
#define FLEET_GROUP_MAX 64
#define FLEET_CHANNELS_MAX 16384

struct fleet_member {
	const char *name;
	const struct image *image;
};

/*
 * Returns a new object, or NULL when out of memory:
 *   "channels": [{from, to, kind: "path" | "socket" | "port", through}], one for each ordered pair;
 *   "findings": [{reader, path, sender, destination}]: what the reader reads can get to the sender
 *       and out, though no member that reads the path has the destination. One for each pair;
 *   "marked": [{writer, flow, path, reader}]: a path that a flow rule leaves writable, for another;
 *   "undecided": whether some group was too large to search.
 * Paths are the host's, and directories that `run` makes private are no channel.
 */
json_t *fleet_report(const struct fleet_member *members, size_t count);
