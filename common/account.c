// SPDX-License-Identifier: Apache-2.0
#include "common/account.h"

#include <sys/syscall.h>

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
