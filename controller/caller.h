/* SPDX-License-Identifier: Apache-2.0 */
/* Who is at the other end of a control connection, as the kernel tells it. */
#pragma once

#include "common/account.h"
#include "common/failure.h"

struct caller {
	pid_t pid;
	/* The peer's /proc/PID: its root, cwd, ns/, cgroup and limits, safe from pid reuse. */
	int proc_fd;
	/* The rights that requests are served with: uid 0 under sudo. */
	struct account peer;
	/* Whom the peer acts for: the user behind sudo, else the same as `peer`. Owns what it
	 * makes. */
	struct account user;
};

/* Refuses a peer that is neither root nor in the group, or that is inside a sandbox. */
int caller_identify(int socket, struct caller *ret_caller, struct failure *failure);

/* For what the controller does unasked, with a user's rights. Clear it even after a failure. */
int caller_impersonate(uid_t uid, struct caller *caller);

/* Only root is believed about acting for someone else. */
int caller_act_for(struct caller *caller, uid_t uid);

void caller_clear(struct caller *caller);

static inline bool caller_is_root(const struct caller *caller)
{
	return caller->peer.uid == 0;
}

/* Whether the caller may see and change what belongs to `owner`. */
static inline bool caller_controls(const struct caller *caller, uid_t owner)
{
	return caller_is_root(caller) || caller->peer.uid == owner;
}
