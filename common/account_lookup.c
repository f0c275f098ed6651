// SPDX-License-Identifier: Apache-2.0
/* Apart from account.c, because the statically linked monitor cannot use the name service. */
#include "common/account.h"

#include <grp.h>
#include <pwd.h>

int account_lookup(uid_t uid, struct account *ret_account)
{
	const struct passwd *user = getpwuid(uid);
	AUTO(free) gid_t *groups = NULL;
	int count = 0;

	if (!user)
		return -ESRCH;
	getgrouplist(user->pw_name, user->pw_gid, NULL, &count);
	groups = calloc((size_t)count, sizeof(*groups));
	if (!groups)
		return -ENOMEM;
	if (getgrouplist(user->pw_name, user->pw_gid, groups, &count) < 0)
		return -EAGAIN;

	*ret_account = (struct account){ uid, user->pw_gid, MOVE(groups), (size_t)count };
	return 0;
}
