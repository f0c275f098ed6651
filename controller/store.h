/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Sandboxes and members on disk, in the root-only directory sandboxes/:
 *
 *   ID.sandbox    JSON: name, owner, settings and policy files. All that outlives a reboot.
 *   ID.image      what is enforced, so that a restart resolves no path again
 *   CGROUP.member JSON: one cgroup of a sandbox
 */
#pragma once

#include "controller/sandbox.h"

int store_open(struct failure *failure);

int store_save_sandbox(const struct sandbox *sandbox, struct failure *failure);
void store_remove_sandbox(const struct sandbox *sandbox);

int store_save_member(const struct member *member);
void store_remove_member(const struct member *member);

/*
 * Hands each stored sandbox to `take`, oldest first. It has no image if the stored one is from
 * another boot or release. A record that cannot be read is an error, and is left as it is.
 */
int store_read_sandboxes(int (*take)(struct sandbox *sandbox, struct failure *failure),
			 struct failure *failure);

/* Tracks the members of this boot, once their sandboxes are in the table. */
int store_read_members(struct failure *failure);
