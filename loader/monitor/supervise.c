// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/supervise.h"

#include "loader/monitor/exec_watch.h"
#include "loader/monitor/monitor.h"
#include "loader/monitor/narrowing_watch.h"
#include "loader/monitor/syscall_watch.h"
#include "loader/monitor/unix_sockets.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#define STILL_RUNNING (-1)

enum source {
	SOURCE_STARTUP,
	SOURCE_EXECS,
	SOURCE_SYSCALLS,
	SOURCE_SESSION,
	SOURCE_CHILDREN,
	SOURCE_NARROWING,
	SOURCE_COUNT = SOURCE_NARROWING + NARROWING_POLL_COUNT,
};

/* Returns the command's exit status, or STILL_RUNNING. */
static int reap(int children, pid_t command)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	if (read(children, &info, sizeof(info)) < 0)
		return STILL_RUNNING;
	while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0) {
		if (pid != command)
			continue;
		if (WIFEXITED(status))
			return WEXITSTATUS(status);
		if (WIFSIGNALED(status))
			return RUN_EXIT_SIGNAL_BASE + WTERMSIG(status);
		/* Never waits: a workload that stops itself again and again must not block this. */
		AUTO(json_decref) json_t *body = json_pack("{s:i}", "stopped", WSTOPSIG(status));

		channel_send(plan_fd(SPAWN_FD_SESSION), body, NULL, 0);
	}
	return STILL_RUNNING;
}

static int hear_caller(pid_t command)
{
	AUTO(message_clear) struct message message = {};
	int err = channel_receive(plan_fd(SPAWN_FD_SESSION), &message);
	int number;

	if (err)
		return err == -EAGAIN ? STILL_RUNNING : RUN_EXIT_SIGNAL_BASE + SIGKILL;
	number = (int)json_get_integer(message.body, "signal");
	if (!json_get_flag(message.body, "group") || kill(-command, number))
		kill(command, number);
	return STILL_RUNNING;
}

static int wait_for_command(struct workload *workload, int children)
{
	int status = STILL_RUNNING;

	while (status == STILL_RUNNING) {
		struct pollfd polls[SOURCE_COUNT] = {
			[SOURCE_STARTUP] = { .fd = workload->startup, POLLIN },
			[SOURCE_EXECS] = { .fd = exec_watch_fd(), POLLIN },
			[SOURCE_SYSCALLS] = { .fd = workload->listener, POLLIN },
			[SOURCE_SESSION] = { .fd = plan_fd(SPAWN_FD_SESSION), POLLIN },
			[SOURCE_CHILDREN] = { .fd = children, POLLIN },
		};

		narrowing_watch_prepare(&polls[SOURCE_NARROWING]);
		if (poll(polls, SOURCE_COUNT, unix_sockets_retry()) <= 0)
			continue;
		if (narrowing_watch_check(&polls[SOURCE_NARROWING])) {
			kill(-1, SIGKILL);
			monitor_notice("%s", monitor.failure.text);
			return RUN_EXIT_FAILED;
		}
		if (polls[SOURCE_STARTUP].revents) {
			/* The reason for a failed start comes before the exit status. */
			workload_hear(workload);
			continue;
		}
		if (polls[SOURCE_EXECS].revents)
			exec_watch_answer();
		if (polls[SOURCE_SYSCALLS].revents & POLLIN)
			syscall_watch_answer(workload->listener);
		else if (polls[SOURCE_SYSCALLS].revents)
			close_at_scope_end(&workload->listener);
		if (polls[SOURCE_CHILDREN].revents)
			status = reap(children, workload->pid);
		if (polls[SOURCE_SESSION].revents && status == STILL_RUNNING)
			status = hear_caller(workload->pid);
	}
	return status;
}

int supervise(struct workload *workload)
{
	AUTO(close) int children = -1;
	int status = RUN_EXIT_FAILED;
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	children = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	if (children < 0)
		monitor_notice("cannot watch the command: %m");
	else
		status = wait_for_command(workload, children);

	/* From pid 1, this reaches exactly the processes of its namespace. None can then fork. */
	if (waitpid(-1, NULL, WNOHANG | __WALL) >= 0) {
		kill(-1, SIGKILL);
		while (waitpid(-1, NULL, __WALL) >= 0)
			continue;
	}
	return status;
}
