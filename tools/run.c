// SPDX-License-Identifier: Apache-2.0
#include "tools/run.h"

#include "common/text.h"
#include "loader/spawn_session.h"
#include "tools/denials.h"
#include "tools/policy_options.h"
#include "tools/run_launch.h"
#include "tools/run_slurm.h"
#include "tools/run_terminal.h"

#include <limits.h>
#include <signal.h>
#include <sys/signalfd.h>

#define STILL_RUNNING (-1)

enum {
	OPTION_NAME = 'n',
	OPTION_POLICY = 'p',
	OPTION_ENV = 'e'
};

static const struct argp_option options[] = {
	{ .name = "name",
	  OPTION_NAME,
	  "NAME",
	  .doc = "The loaded sandbox; with --policy, the name for the new one" },
	{ .name = "policy",
	  OPTION_POLICY,
	  "FILE",
	  .doc = "Make a sandbox that lasts as long as the command; later files are merged in" },
	{ .name = "env", OPTION_ENV, "NAME[=VALUE]", .doc = "Pass on or set a variable" },
	{},
};

static const int handled_signals[] = { SIGHUP,	SIGINT,	 SIGQUIT, SIGTERM, SIGUSR1,
				       SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH };

struct arguments {
	struct message request;
	struct launch_command command;
	size_t variable_count;
};

static void add_policy(struct message *request, const char *path)
{
	char real[PATH_MAX];

	if (policy_options_add_file(request, path))
		exit(RUN_EXIT_FAILED);
	if (!json_object_get(request->body, "first_policy"))
		json_object_set_new(request->body, "first_policy",
				    text_to_json(realpath(path, real) ?: path));
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &arguments->request;
		return 0;
	case OPTION_NAME:
		client_set_argument(state, arguments->request.body, "name", argument);
		return 0;
	case OPTION_POLICY:
		add_policy(&arguments->request, argument);
		return 0;
	case OPTION_ENV:
		if (*argument == '\0' || *argument == '=')
			argp_error(state, "--env takes NAME or NAME=VALUE");
		arguments->command.variables[arguments->variable_count++] = argument;
		return 0;
	case ARGP_KEY_ARG:
		arguments->command.arguments = &state->argv[state->next - 1];
		state->next = state->argc;
		/* For the log. The arguments may hold secrets. */
		json_object_set_new(arguments->request.body, "program", text_to_json(argument));
		return 0;
	case ARGP_KEY_NO_ARGS:
		argp_error(state, "give a command");
		return EINVAL;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static int open_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(handled_signals); i++)
		if (!launch_ignores_signal(handled_signals[i]))
			sigaddset(&set, handled_signals[i]);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_CLOEXEC);
}

static void forward_signal(int signals, int session, struct relay *relay)
{
	AUTO(json_decref) json_t *body = NULL;
	struct signalfd_siginfo info;
	bool for_group;

	if (read(signals, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo == SIGWINCH || info.ssi_signo == SIGCONT)
		relay_resize(relay);
	if (info.ssi_signo == SIGWINCH && relay->master >= 0)
		return;
	/* A terminal's signals, and job control, are meant for the whole job. */
	for_group = info.ssi_code == SI_KERNEL || info.ssi_signo == SIGTSTP ||
		    info.ssi_signo == SIGCONT;
	body = json_pack("{s:i,s:b}", "signal", (int)info.ssi_signo, "group", for_group);
	channel_send(session, body, NULL, 0);
}

/* The SIGCONT that ends the stop is forwarded like any signal. */
static void stop_with_workload(struct relay *relay, int signal_number)
{
	/* That is no job control, and whoever sent it inside will also end it. */
	if (signal_number == SIGSTOP && relay->master < 0)
		return;
	/* Only the user's own key, which raw mode kept from the rest of the job, stops that too. */
	if (MOVE_LEAVING(relay->suspend_typed, false))
		kill(0, SIGTSTP);
	raise(SIGSTOP);
}

/* Returns the exit status, or STILL_RUNNING. */
static int take_message(int session, struct relay *relay)
{
	AUTO(message_clear) struct message message = {};
	const json_t *line;
	size_t i;
	int err = channel_receive(session, &message);

	if (!err && json_object_get(message.body, "terminal") && message.fd_count == 1) {
		relay_start(relay, MOVE_FD(message.fds[0]));
		return STILL_RUNNING;
	}
	if (!err && json_object_get(message.body, "slurm") && message.fd_count == 1) {
		run_slurm_hear(&message);
		return STILL_RUNNING;
	}
	relay_pause(relay);
	if (err) {
		report("the command's monitor ended, and the command with it: %s", strerror(-err));
		return RUN_EXIT_FAILED;
	}
	json_array_foreach(json_object_get(message.body, "notices"), i, line)
		report("%s", json_string_value(line) ?: "");
	if (json_object_get(message.body, "stopped"))
		stop_with_workload(relay, (int)json_get_integer(message.body, "stopped"));
	if (json_object_get(message.body, "exit"))
		return (int)json_get_integer(message.body, "exit");
	return STILL_RUNNING;
}

static int follow_workload(int session, int signals)
{
	enum {
		POLL_SESSION = RELAY_POLL_COUNT,
		POLL_SIGNALS,
		POLL_COUNT
	};
	struct pollfd polls[POLL_COUNT] = {
		[POLL_SESSION] = { .fd = session, .events = POLLIN },
		[POLL_SIGNALS] = { .fd = signals, .events = POLLIN },
	};
	struct relay relay = { .master = -1 };
	int status = STILL_RUNNING;

	while (status == STILL_RUNNING) {
		if (poll(polls, POLL_COUNT, relay_prepare(&relay, polls)) <= 0)
			continue;
		relay_transfer(&relay, polls);
		if (polls[POLL_SIGNALS].revents)
			forward_signal(signals, session, &relay);
		if (polls[POLL_SESSION].revents)
			status = take_message(session, &relay);
	}
	close_at_scope_end(&relay.master);
	return status;
}

int run_command(struct message *request)
{
	AUTO(message_clear) struct message reply = {};
	AUTO(close) int session = -1;
	AUTO(close) int signals = -1;
	uint64_t start = audit_now();
	int status;

	/* A signal that comes before the answer ends this process, and so the run. */
	if (client_open(request, CLIENT_MAY_START, &session) || client_receive(session, &reply))
		return RUN_EXIT_FAILED;
	signals = open_signals();
	if (signals < 0) {
		report("cannot watch for signals: %m");
		return RUN_EXIT_FAILED;
	}
	status = follow_workload(session, signals);
	denials_print_summary((uint32_t)json_get_integer(reply.body, "id"), start);
	return status;
}

static int run_main(int argc, char **argv)
{
	const struct argp_child children[] = { { .argp = &policy_options_argp }, {} };
	const struct argp argp = {
		options, parse_option, "[--] COMMAND...",
		"Run a command in a loaded sandbox, in one made from --policy, or under the default "
		"policy.\vThe exit status is the command's, or 128 plus the signal that ended it; 125 if "
		"osbpf failed, 126 if the command may not run, 127 if it was not found.",
		.children = children
	};
	AUTO(free) char **variables = calloc((size_t)argc, sizeof(*variables));
	struct arguments arguments = { client_request("run"), .command.variables = variables };
	int err = variables ? launch_reserve(&arguments.request) : -ENOMEM;
	int status;

	argp_err_exit_status = RUN_EXIT_FAILED;
	err = err ?: -argp_parse(&argp, argc, argv, ARGP_IN_ORDER, NULL, &arguments);
	err = err ?: launch_describe(&arguments.request, &arguments.command);
	if (err)
		report("cannot pass the command on: %s", strerror(-err));
	status = err ? RUN_EXIT_FAILED : run_command(&arguments.request);
	message_clear(&arguments.request);
	return status;
}

COMMAND("run", "Run a command inside a sandbox", run_main);
