// SPDX-License-Identifier: Apache-2.0
#include "common/account.h"

#include <grp.h>
#include <pwd.h>
#include <sys/syscall.h>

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

void account_clear(struct account *account)
{
	free(MOVE(account->groups));
	account->group_count = 0;
}

/*
 * Raw system calls, because libc's change every thread. The real and saved ids stay root's, so
 * the user can neither signal nor trace the thread meanwhile.
 */
void account_enter(const struct account *account)
{
	if (syscall(SYS_setgroups, account->group_count, account->groups) ||
	    syscall(SYS_setresgid, -1, account->gid, -1) ||
	    syscall(SYS_setresuid, -1, account->uid, -1))
		abort();
}

void account_leave(void)
{
	int saved = errno;

	if (syscall(SYS_setresuid, -1, 0, -1) || syscall(SYS_setresgid, -1, 0, -1) ||
	    syscall(SYS_setgroups, 0, NULL))
		abort();
	errno = saved;
}
