// SPDX-License-Identifier: Apache-2.0
/*
 * Runs a command attached, to audit only, to a sandbox that grants next to nothing; so all that
 * the command needs turns up in the log.
 */
#include "common/account.h"
#include "common/file.h"
#include "common/instance.h"
#include "common/trust_variables.h"
#include "tools/client.h"
#include "tools/lesson.h"
#include "tools/log_query.h"

#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define SIGNAL_STATUS_BASE 128
#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127

/* The one rule has web traffic decrypted, so that its methods are seen. */
static const char observing_policy[] =
	"version: 1\n"
	"filesystem_policy: {include_workdir: false}\n"
	"network_policies:\n"
	"  learning:\n"
	"    binaries: [{path: '/**'}]\n"
	"    endpoints:\n"
	"      - {ports: [80, 443], allowed_ips: [0.0.0.0/0, '::/0'], allow_encoded_slash: true}\n";

struct study {
	const char *output;
	char **command;
	char name[sizeof("learn-4294967295")];
	char workdir[PATH_MAX], home[PATH_MAX];
	uid_t user; /* the one behind sudo, as for `run` */
	pid_t child;
	struct lesson lesson;
	uint64_t missed;
};

static volatile sig_atomic_t signalled_child;

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct study *study = state->input;

	if (key == 'o')
		study->output = argument;
	else if (key == ARGP_KEY_ARGS)
		study->command = state->argv + state->next;
	else if (key == ARGP_KEY_SUCCESS && (!study->output || !study->command))
		argp_error(state, "give -o FILE and a command");
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static int look_around(struct study *study)
{
	const char *sudo_uid = geteuid() ? NULL : getenv("SUDO_UID");
	const char *home = sudo_uid ? NULL : getenv("HOME");
	const struct passwd *entry;

	study->user = sudo_uid ? (uid_t)strtoul(sudo_uid, NULL, 10) : geteuid();
	if (!home && (entry = getpwuid(study->user)))
		home = entry->pw_dir;
	if (!home || !realpath(home, study->home))
		snprintf(study->home, sizeof(study->home), "/nonexistent");
	snprintf(study->name, sizeof(study->name), "learn-%d", getpid());
	study->lesson = (struct lesson){ .workdir = study->workdir, .home = study->home };
	if (getcwd(study->workdir, sizeof(study->workdir)))
		return 0;
	report("cannot find the current directory: %m");
	return EXIT_FAILURE;
}

static struct message request_about(const struct study *study, const char *verb, json_t *fields)
{
	struct message request = client_request(verb);

	json_object_set_new(request.body, "name", json_string(study->name));
	json_object_update_new(request.body, fields);
	return request;
}

static int load(struct study *study)
{
	AUTO(message_clear)
	struct message request =
		request_about(study, "load",
			      json_pack("{s:s, s:s}", "default_workdir", study->workdir,
					"default_home", study->home));
	int fd = memfd_from_bytes("osbpf-policy", observing_policy, strlen(observing_policy));

	json_append(request.body, "sources",
		    json_pack("{s:s, s:o}", "name", "learning", "fd", client_add_fd(&request, fd)));
	return client_call(&request, CLIENT_MAY_START, NULL);
}

static int attach(struct study *study)
{
	AUTO(message_clear) struct message query = request_about(study, "status", json_object());
	AUTO(message_clear)
	struct message request = request_about(
		study, "attach", json_pack("{s:b, s:b}", "audit", true, "decrypt", true));
	AUTO(message_clear) struct message reply = {};
	int status = client_call(&query, CLIENT_NEEDS_RUNNING, &reply);

	if (status)
		return status;
	study->lesson.saw_files = streq(
		json_get_string(json_object_get(reply.body, "status"), "backend") ?: "", "bpf-lsm");
	json_object_set_new(request.body, "network_only", json_boolean(!study->lesson.saw_files));
	json_object_set_new(request.body, "pid",
			    client_add_fd(&request, pidfd_open(study->child, 0)));
	return client_call(&request, CLIENT_NEEDS_RUNNING, NULL);
}

static int unload(const struct study *study)
{
	AUTO(message_clear)
	struct message request = request_about(study, "unload", json_pack("{s:b}", "kill", true));

	return client_call(&request, CLIENT_NEEDS_RUNNING, NULL);
}

static int prepare_child(const struct study *study)
{
	AUTO(account_clear) struct account account = {};
	char state[PATH_MAX], value[2 * PATH_MAX];
	int err;

	if (!realpath(instance_dir(), state))
		return -errno;
	for (size_t i = 0; i < ARRAY_SIZE(trust_variables); i++) {
		snprintf(value, sizeof(value), "%s%s/" TRUST_DIRECTORY "/%s",
			 trust_variables[i].prefix, state, trust_variables[i].file);
		if (setenv(trust_variables[i].name, value, true))
			return -errno;
	}
	if (study->user == geteuid())
		return 0;
	err = account_lookup(study->user, &account);
	if (!err && (setgroups(account.group_count, account.groups) || setgid(account.gid) ||
		     setuid(account.uid) || setenv("HOME", study->home, true)))
		err = -errno;
	return err;
}

/* Says when it is ready, waits to be let go, and sends an errno if it cannot run the command. */
static _Noreturn void be_child(const struct study *study, int channel)
{
	int err = prepare_child(study);

	if (write(channel, &err, sizeof(err)) < 0 || err || read(channel, &err, sizeof(err)) <= 0)
		_exit(EXIT_FAILURE);
	execvp(study->command[0], study->command);
	err = -errno;
	_exit(write(channel, &err, sizeof(err)) < 0 || err != -ENOENT ? EXIT_NOT_EXECUTABLE
								      : EXIT_NOT_FOUND);
}

static void pass_on(int signal)
{
	if (signalled_child)
		kill(signalled_child, signal);
}

/* Returns 0 once the command runs. */
static int start(struct study *study)
{
	AUTO(close) int channel = -1;
	int ends[2], err = 0;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ||
	    (study->child = fork()) < 0) {
		report("cannot start a process: %m");
		return EXIT_FAILURE;
	}
	close(ends[study->child ? 1 : 0]);
	if (!study->child)
		be_child(study, ends[1]);
	channel = ends[0];

	/* The terminal signals the command itself; this process has yet to clean up. */
	signal(SIGINT, SIG_IGN);
	signal(SIGQUIT, SIG_IGN);
	signalled_child = study->child;
	signal(SIGTERM, pass_on);
	signal(SIGHUP, pass_on);

	if (read(channel, &err, sizeof(err)) > 0 && !err) {
		if (attach(study))
			return EXIT_FAILURE;
		report("learning: the command is NOT confined, and nothing that it does is refused");
		if (!study->lesson.saw_files)
			report("without BPF-LSM, files cannot be observed: only the network is learned");
		if (send(channel, &err, sizeof(err), MSG_NOSIGNAL) > 0 &&
		    !read(channel, &err, sizeof(err)))
			return 0;
	}
	report("cannot run %s: %s", study->command[0], strerror(-err ?: ECHILD));
	return err == -ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

static int wait_for_child(const struct study *study)
{
	int status = 0;

	if (study->child > 0)
		TEMP_FAILURE_RETRY(waitpid(study->child, &status, 0));
	signalled_child = 0;
	return WIFSIGNALED(status) ? SIGNAL_STATUS_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

static void take_event(UNUSED const struct audit_label *label, const struct audit_event *event,
		       UNUSED uint64_t sequence, void *context)
{
	struct study *study = context;

	if (event->kind == AUDIT_KIND_LOST || event->flags & AUDIT_FLAG_COUNT_ONLY)
		study->missed += event->count;
	else
		lesson_add(&study->lesson, event);
}

static int write_policy(struct study *study, FILE *out)
{
	AUTO(json_decref) json_t *omissions = NULL;
	const json_t *omission;
	size_t i;

	/* Not before now, so that a failure leaves an earlier policy as it was. */
	if (ftruncate(fileno(out), 0) == 0 || errno == EINVAL)
		omissions = lesson_write(&study->lesson, out);
	if (!omissions || fflush(out)) {
		report("cannot write %s: %m", study->output);
		return EXIT_FAILURE;
	}
	json_array_foreach(omissions, i, omission)
		report("left out %s", json_string_value(omission));
	if (study->missed)
		report("%llu events came too fast to record, so the policy may lack something",
		       (unsigned long long)study->missed);
	report("wrote %s; try it with `osbpf run --policy %s -- ...`", study->output,
	       study->output);
	return 0;
}

static int learn_main(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ .name = "output", 'o', "FILE", .doc = "Where to write the policy" },
		{},
	};
	static const struct argp argp = {
		options, parse_option, "-o FILE -- COMMAND...",
		.doc = "Run a trusted command once, NOT confined, and write a policy that lets it do the same."
	};
	struct study study = { 0 };
	struct log_query query = { .name = study.name,
				   .by_owner = true,
				   .since_ns = audit_now(),
				   .visit = take_event,
				   .context = &study };
	AUTO(fclose) FILE *out = NULL;
	int status, command_status;

	argp_parse(&argp, argc, argv, ARGP_IN_ORDER, NULL, &study);
	out = fopen(study.output, "ae");
	if (!out) {
		report("cannot write %s: %m", study.output);
		return EXIT_FAILURE;
	}
	status = look_around(&study) ?: load(&study);
	if (status)
		return status;

	query.owner = study.user;
	status = start(&study);
	command_status = wait_for_child(&study);
	status = unload(&study) ?: status ?: log_query_run(&query) ?: write_policy(&study, out);
	lesson_clear(&study.lesson);
	if (!status && command_status)
		report("the command failed, so it may not have shown all that it needs");
	return status ?: command_status;
}
COMMAND("learn", "Write a policy from one run of a trusted command", learn_main);
