// SPDX-License-Identifier: Apache-2.0
/* Many processes, as cheaply as they can be had. */
#include "selftests/probe/probe.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define STACK_SIZE 16384L

static int idle(void *context UNUSED)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pause();
}

/* start_crowd COUNT: they share the probe's memory, and end with it. */
PROBE(start_crowd, 1)
{
	int count = probe_number(args[0]);
	char *stacks = mmap(NULL, count * STACK_SIZE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (stacks == MAP_FAILED)
		return -1;
	for (int i = 1; i <= count; i++)
		if (clone(idle, stacks + i * STACK_SIZE,
			  CLONE_VM | CLONE_FS | CLONE_FILES | SIGCHLD, NULL) < 0)
			return -1;
	return 0;
}
