/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/confine.h"

#include "common/account.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/bpf.h>
#include <seccomp.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define WRITING_FLAGS (O_ACCMODE | O_CREAT | O_TRUNC)

static const int free_calls[] = {
	SCMP_SYS(accept4),	   SCMP_SYS(brk),
	SCMP_SYS(clock_gettime),   SCMP_SYS(close),
	SCMP_SYS(connect),	   SCMP_SYS(epoll_ctl),
	SCMP_SYS(epoll_pwait),	   SCMP_SYS(epoll_pwait2),
	SCMP_SYS(epoll_wait),	   SCMP_SYS(exit_group),
	SCMP_SYS(fcntl),	   SCMP_SYS(fstat),
	SCMP_SYS(futex),	   SCMP_SYS(getpeername),
	SCMP_SYS(getpid),	   SCMP_SYS(getrandom),
	SCMP_SYS(getsockname),	   SCMP_SYS(getsockopt),
	SCMP_SYS(gettid),	   SCMP_SYS(gettimeofday),
	SCMP_SYS(lseek),	   SCMP_SYS(madvise),
	SCMP_SYS(memfd_create),	   SCMP_SYS(mremap),
	SCMP_SYS(munmap),	   SCMP_SYS(newfstatat),
	SCMP_SYS(pread64),	   SCMP_SYS(read),
	SCMP_SYS(recvfrom),	   SCMP_SYS(recvmsg),
	SCMP_SYS(restart_syscall), SCMP_SYS(rt_sigaction),
	SCMP_SYS(rt_sigprocmask),  SCMP_SYS(rt_sigreturn),
	SCMP_SYS(sendmsg),	   SCMP_SYS(sendto),
	SCMP_SYS(setsockopt),	   SCMP_SYS(shutdown),
	SCMP_SYS(splice),	   SCMP_SYS(statx),
	SCMP_SYS(sysinfo),	   SCMP_SYS(time),
	SCMP_SYS(uname),	   SCMP_SYS(write),
	SCMP_SYS(writev),
};

static int filter_calls(void)
{
	const struct {
		int call;
		struct scmp_arg_cmp condition;
	} narrow_calls[] = {
		{ SCMP_SYS(bpf), SCMP_A0(SCMP_CMP_EQ, BPF_MAP_LOOKUP_ELEM) },
		{ SCMP_SYS(bpf), SCMP_A0(SCMP_CMP_EQ, BPF_MAP_LOOKUP_AND_DELETE_ELEM) },
		{ SCMP_SYS(mmap), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0) },
		{ SCMP_SYS(openat), SCMP_A2(SCMP_CMP_MASKED_EQ, WRITING_FLAGS, O_RDONLY) },
		{ SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, AF_INET) },
		{ SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, AF_INET6) },
		{ SCMP_SYS(tgkill), SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid()) },
	};
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
	int err = filter ? 0 : -ENOMEM;

	for (size_t i = 0; !err && i < ARRAY_SIZE(free_calls); i++)
		err = seccomp_rule_add(filter, SCMP_ACT_ALLOW, free_calls[i], 0);
	for (size_t i = 0; !err && i < ARRAY_SIZE(narrow_calls); i++)
		err = seccomp_rule_add(filter, SCMP_ACT_ALLOW, narrow_calls[i].call, 1,
				       narrow_calls[i].condition);
	/* This also sets no_new_privs. */
	err = err ?: seccomp_load(filter);
	seccomp_release(filter);
	return err;
}

static int drop_capabilities(void)
{
	cap_t none = cap_init();
	int err = none && cap_set_proc(none) == 0 ? 0 : -1;

	cap_free(none);
	return err;
}

int confine_self(struct failure *failure)
{
	int err;

	/* It holds secrets: no core file, and no reading of its memory by others of its user. */
	if (setrlimit(RLIMIT_CORE, &(struct rlimit){}) || setgroups(0, NULL) ||
	    setresgid(ACCOUNT_NOBODY, ACCOUNT_NOBODY, ACCOUNT_NOBODY) ||
	    setresuid(ACCOUNT_NOBODY, ACCOUNT_NOBODY, ACCOUNT_NOBODY) || drop_capabilities() ||
	    prctl(PR_SET_DUMPABLE, 0))
		return fail(failure, errno, "the proxy cannot drop its privileges: %m");

	err = filter_calls();
	return err ? fail(failure, err, "the proxy cannot install its seccomp filter: %m") : 0;
}
