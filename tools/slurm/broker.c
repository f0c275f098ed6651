// SPDX-License-Identifier: Apache-2.0
/* Serves each call in a process of its own, under the sandbox's policy as it is at that moment. */
#include "common/channel.h"
#include "common/text.h"
#include "tools/slurm/modes.h"
#include "tools/slurm/protocol.h"
#include "tools/slurm/request.h"
#include "tools/slurm/wire.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>

/* These processes are outside the sandbox's `resources`. Further calls wait their turn. */
#define CALLS_MAX 256

static int read_call(struct slurm_request *request, const struct message *message)
{
	json_int_t command = json_get_integer(message->body, "command");
	struct arena *arena = &request->arena;

	request->directory = wire_to_text(json_object_get(message->body, "directory"), arena);
	if (command < 0 || command >= SLURM_COMMAND_COUNT || !request->directory ||
	    message->fd_count != STDIO_COUNT)
		return fail(&request->failure, EBADMSG, "%m");
	if (json_dumpb(message->body, NULL, 0, JSON_COMPACT) > SLURM_TASK_SIZE_MAX)
		return fail(&request->failure, E2BIG,
			    "the script, arguments and environment take more than %u bytes",
			    SLURM_TASK_SIZE_MAX);
	request->call = (struct slurm_call){
		.command = (enum slurm_command)command,
		.arguments = wire_to_list(json_object_get(message->body, "arguments"), arena),
		.environment = wire_to_list(json_object_get(message->body, "environment"), arena),
		.script = wire_to_text(json_object_get(message->body, "script"), arena),
	};
	request->umask = (mode_t)json_get_integer(message->body, "umask") & ACCESSPERMS;
	memcpy(request->stdio, message->fds, sizeof(request->stdio));
	return slurm_options_parse(&request->call, arena, &request->options, &request->failure);
}

/* A job's own jobs are its submitter's. A sandbox that lasts one run shares its tag with none. */
static const char *choose_tag(struct slurm_request *request, const char *run_seed)
{
	struct utsname host = {};
	const char *seed = run_seed;

	uname(&host);
	if (!json_get_flag(request->policy, "transient"))
		seed = arena_format(&request->arena, "%s:%s", host.nodename,
				    json_get_string(request->policy, "state"));
	return getenv(SLURM_TAG_VARIABLE)
		       ?: request_make_tag(request, json_get_string(request->policy, "name"), seed);
}

static int print_version(struct slurm_request *request)
{
	AUTO(real_clear) struct real_command command = { .name = "sbatch" };

	memcpy(command.stdio, request->stdio, sizeof(command.stdio));
	vector_push(&command.arguments, "--version");
	return request_run(request, &command);
}

static int carry_out(struct slurm_request *request, const char *run_seed)
{
	static int (*const handlers[SLURM_COMMAND_COUNT])(struct slurm_request *request) = {
		[SLURM_SBATCH] = slurm_submit_job,
		[SLURM_SRUN] = slurm_start_step,
		[SLURM_SQUEUE] = slurm_show_jobs,
		[SLURM_SCANCEL] = slurm_cancel_jobs,
	};
	AUTO(json_decref)
	json_t *question =
		json_pack("{s:s,s:I}", "verb", "slurm", "id", (json_int_t)request->sandbox_id);
	int err = request_ask_policy(request, question, NULL, 0);

	if (err)
		return err;
	if (slurm_option(&request->options, "version"))
		return print_version(request);
	/* A step takes nothing but what its job was given. */
	if (request->call.command != SLURM_SRUN && !json_object_get(request->policy, "limits"))
		return fail(&request->failure, EINVAL, "the policy has no `slurm` section");
	request->tag = choose_tag(request, run_seed);
	return handlers[request->call.command](request);
}

static void serve(int connection, uint32_t sandbox_id, const char *run_seed)
{
	AUTO(request_clear)
	struct slurm_request request = { .sandbox_id = sandbox_id, .connection = connection };
	AUTO(message_clear) struct message message = {};
	AUTO(json_decref) json_t *reply = NULL;
	int status;

	if (channel_receive(connection, &message))
		return;
	status = read_call(&request, &message) ?: carry_out(&request, run_seed);
	if (status < 0)
		request_note(&request, status, request.failure.text);
	reply = status < 0 ? json_pack("{s:o}", "error", text_to_json(request.failure.text))
			   : json_pack("{s:i}", "exit", status);
	channel_send(connection, reply, NULL, 0);
}

static bool end_with(pid_t parent)
{
	return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent;
}

int broker_main(uint32_t sandbox_id, pid_t parent)
{
	AUTO(arena_clear) struct arena arena = { 0 };
	const char *run_seed = arena_format(&arena, "%08x%08x", arc4random(), arc4random());
	pid_t self = getpid();
	unsigned int calls = 0;
	sigset_t all;

	/* What Slurm sends to each process of a job is meant for the workload. */
	sigfillset(&all);
	if (sigprocmask(SIG_SETMASK, &all, NULL) || !end_with(parent))
		return EXIT_FAILURE;
	for (;;) {
		AUTO(close) int connection = accept4(SLURM_BROKER_FD, NULL, NULL, SOCK_CLOEXEC);
		pid_t pid;

		if (connection < 0 && errno != ECONNABORTED && errno != EINTR)
			return EXIT_FAILURE;
		while (waitpid(-1, NULL, calls < CALLS_MAX ? WNOHANG : 0) > 0)
			calls--;
		pid = connection < 0 ? -1 : fork();
		if (pid == 0) {
			if (end_with(self))
				serve(connection, sandbox_id, run_seed);
			_exit(EXIT_SUCCESS);
		}
		calls += pid > 0;
	}
}
