// SPDX-License-Identifier: Apache-2.0
#include "controller/worker.h"

#include "common/text.h"
#include "controller/controller.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

static void record_outcome(json_t *body, int err, const char *text)
{
	json_object_set_new(body, "errno", json_integer(-err));
	json_object_set_new(body, "error", text_to_json(text));
}

/* Another caller may be waiting for one of them to close. */
static void close_all_but(int a, int b)
{
	const int kept[] = { MIN(a, b), MAX(a, b), INT_MAX };
	int first = STDERR_FILENO + 1;

	for (size_t i = 0; i < ARRAY_SIZE(kept); i++) {
		if (kept[i] > first)
			close_range((unsigned int)first, (unsigned int)kept[i] - 1, 0);
		if (kept[i] >= first && kept[i] < INT_MAX)
			first = kept[i] + 1;
	}
}

static _Noreturn void work(const struct job *job, int socket)
{
	struct message result = { .body = json_object() };
	struct failure failure = { "" };

	prctl(PR_SET_NAME, "osbpf-worker");
	signal(SIGTERM, SIG_DFL);
	signal(SIGINT, SIG_DFL);
	/* In case the controller dies first. */
	alarm(2 * WORKER_SECONDS_MAX);
	close_all_but(socket, job->kept_fd);
	record_outcome(result.body, job->run(job->context, &result, &failure), failure.text);
	_exit(channel_send(socket, result.body, result.fds, result.fd_count) ? EXIT_FAILURE : 0);
}

int worker_start(const struct job *job, struct failure *failure, struct worker *ret_worker)
{
	AUTO(close) int ours = -1;
	AUTO(close) int theirs = -1;
	int ends[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
		return fail(failure, errno, "cannot make a link to a worker: %m");
	ours = ends[0];
	theirs = ends[1];
	pid = fork();
	if (pid < 0)
		return fail(failure, errno, "cannot start a worker: %m");
	if (pid == 0)
		work(job, theirs);
	*ret_worker = (struct worker){ pid, MOVE_FD(ours) };
	return 0;
}

bool worker_wait(const struct worker *worker, int milliseconds)
{
	struct pollfd result = { worker->socket, POLLIN, 0 };

	return TEMP_FAILURE_RETRY(poll(&result, 1, milliseconds)) > 0;
}

static void reap(evutil_socket_t pidfd, short what UNUSED, void *pid)
{
	waitpid((pid_t)(intptr_t)pid, NULL, WNOHANG);
	close(pidfd);
}

void worker_finish(struct worker *worker, struct message *ret_result)
{
	AUTO(close) int socket = MOVE_FD(worker->socket);
	AUTO(close) int pidfd = pidfd_open(worker->pid, 0);
	int err = channel_receive(socket, ret_result);

	if (err) {
		*ret_result = (struct message){ .body = json_object() };
		record_outcome(
			ret_result->body, err == -EAGAIN ? -ETIMEDOUT : -EIO,
			err == -EAGAIN
				? "the policy took too long to compile or prove; does it name a path on a file system that hangs?"
				: "the process that compiles and proves policies died, or its answer was too large");
	}
	/* Not awaited here: a hung file system can keep even a killed process. */
	kill(worker->pid, SIGKILL);
	if (pidfd >= 0 && !event_base_once(controller.events, pidfd, EV_READ, reap,
					   (void *)(intptr_t)worker->pid, NULL))
		pidfd = -1;
	worker->pid = 0;
}

int worker_outcome(const struct message *result, struct failure *failure)
{
	int error = (int)json_get_integer(result->body, "errno");
	const char *text = json_get_string(result->body, "error");

	if (!text)
		return fail(failure, ENOMEM, "%m");
	return error ? fail(failure, error, "%s", text) : 0;
}

int worker_run(const struct job *job, struct failure *failure, struct message *result)
{
	struct worker worker;
	int err = worker_start(job, failure, &worker);

	if (err)
		return err;
	worker_wait(&worker, WORKER_SECONDS_BLOCKING * 1000);
	worker_finish(&worker, result);
	return worker_outcome(result, failure);
}
