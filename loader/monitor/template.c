// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/template.h"

#include "common/channel.h"
#include "loader/spawn.h"

#include <linux/sched.h>
#include <signal.h>
#include <sys/syscall.h>

/* Returns true in the child. */
static bool fork_monitor(const struct message *order)
{
	AUTO(json_decref) json_t *answer = NULL;
	AUTO(close) int pidfd = -1;
	/* Being born in a cgroup is free; moving there waits for an RCU grace period. */
	struct clone_args arguments = {
		.flags = CLONE_NEWPID | CLONE_PIDFD | CLONE_INTO_CGROUP,
		.pidfd = (uintptr_t)&pidfd,
		.exit_signal = SIGCHLD,
		.cgroup = (uint64_t)order->fds[TEMPLATE_FD_CGROUP],
	};
	long pid = syscall(SYS_clone3, &arguments, sizeof(arguments));

	if (pid == 0)
		return true;
	answer = pid < 0 ? json_pack("{s:i}", "errno", errno) : json_pack("{s:i}", "pid", (int)pid);
	channel_send(order->fds[TEMPLATE_FD_LINK], answer, &pidfd, pid > 0);
	return false;
}

void template_serve(void)
{
	/* The kernel reaps the monitors. */
	signal(SIGCHLD, SIG_IGN);
	for (;;) {
		AUTO(message_clear) struct message order = {};

		if (channel_receive(SPAWN_LINK_FD, &order) || order.fd_count != TEMPLATE_FD_COUNT)
			exit(EXIT_SUCCESS);
		if (!fork_monitor(&order))
			continue;
		if (dup2(order.fds[TEMPLATE_FD_LINK], SPAWN_LINK_FD) < 0)
			exit(EXIT_FAILURE);
		signal(SIGCHLD, SIG_DFL);
		return;
	}
}
