// SPDX-License-Identifier: Apache-2.0
/* Operations for the benchmarks. Times are in nanoseconds. */
#include "selftests/probe/probe.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

#define NANOSECONDS_PER_SECOND 1000000000L
#define NANOSECONDS_PER_MICROSECOND 1000L
#define LANDLOCK_ACCESS_FS_FIRST_ABI ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NANOSECONDS_PER_SECOND + time.tv_nsec;
}

static long children_cpu_time(void)
{
	struct rusage usage;

	getrusage(RUSAGE_CHILDREN, &usage);
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * NANOSECONDS_PER_SECOND +
	       (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * NANOSECONDS_PER_MICROSECOND;
}

/* The arguments are COUNT OPERATION ARGUMENT... */
static long mean_time(long (*read_clock)(void), char **args)
{
	const struct probe_operation *operation = probe_find(args + 1);
	int count = probe_number(args[0]);
	long start = read_clock();

	for (int i = 0; i < count; i++)
		if (operation->perform(args + 2) < 0)
			return -1;
	return (read_clock() - start) / MAX(count, 1);
}

PROBE(time, 2)
{
	return mean_time(now, args);
}

PROBE(children_time, 2)
{
	return mean_time(children_cpu_time, args);
}

/* succeed PATH ARGUMENT...: as exec, but a failure of the program is ECANCELED. */
PROBE(succeed, 1)
{
	long status = probe_spawn(args, true);

	if (status > 0)
		errno = ECANCELED;
	return status ? -1 : 0;
}

PROBE(open_close, 1)
{
	int fd = open(args[0], O_RDONLY);

	return fd < 0 ? -1 : close(fd);
}

/* read_write FD, where the descriptor is one digit so that parsing it costs nothing. */
PROBE(read_write, 1)
{
	int fd = args[0][0] - '0';
	char byte;

	return pread(fd, &byte, 1, 0) < 0 ? -1 : pwrite(fd, &byte, 1, 0);
}

static int filter_system_calls(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog program = { ARRAY_SIZE(code), code };

	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

/* become_peer DIRECTORY: the cheapest sandbox of Landlock and seccomp that grants it. */
PROBE(become_peer, 1)
{
	const struct landlock_ruleset_attr all = { .handled_access_fs =
							   LANDLOCK_ACCESS_FS_FIRST_ABI };
	AUTO(close) int ruleset = (int)syscall(SYS_landlock_create_ruleset, &all, sizeof(all), 0);
	AUTO(close) int directory = open(args[0], O_PATH | O_CLOEXEC);
	const struct landlock_path_beneath_attr rule = { all.handled_access_fs, directory };

	if (syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) ||
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    syscall(SYS_landlock_restrict_self, ruleset, 0))
		return -1;
	return filter_system_calls();
}
