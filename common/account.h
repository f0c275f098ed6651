/* SPDX-License-Identifier: Apache-2.0 */
/* A user with their groups, and root's way of touching files with only that user's rights. */
#pragma once

#include "common/util.h"

#include <sys/types.h>

#define ACCOUNT_NOBODY 65534

struct account {
	uid_t uid;
	gid_t gid;
	gid_t *groups; /* owned */
	size_t group_count;
};

/* From the user and group databases; -ESRCH for an unknown user. */
int account_lookup(uid_t uid, struct account *ret_account);

void account_clear(struct account *account);
#define account_clear_at_scope_end account_clear

/*
 * Until account_leave(), the calling thread, which must be root's, has the account's file rights
 * and no capability. Neither call nests. Both abort rather than go on with the wrong rights.
 */
void account_enter(const struct account *account);
void account_leave(void);
