// SPDX-License-Identifier: Apache-2.0
/*
 * sbatch and srun. Slurm gets a stub, a clean environment and no path of the caller's, so nothing
 * that it does before the sandbox exists, prologs included, is the caller's to steer. The real
 * script, variables and files travel as inert data, for task.c to take into the sandbox.
 */
#include "common/file.h"
#include "tools/run_launch.h"
#include "tools/slurm/protocol.h"
#include "tools/slurm/request.h"
#include "tools/slurm/streams.h"
#include "tools/slurm/wire.h"

/* Half of what the kernel lets one variable hold. */
#define PART_SIZE 65536
#define JOB_ID_LINE_SIZE 256

static const char stub[] =
	"#!/bin/sh\n"
	"[ -z \"$" SLURM_LAUNCHER_VARIABLE "\" ] || exec \"$" SLURM_LAUNCHER_VARIABLE "\" task\n"
	"why=\"osbpf: $SLURMD_NODENAME lacks the SPANK plugin, so nothing was run\"\n"
	"echo \"$why\" >&2\n"
	"[ -n \"$SLURM_STEP_ID\" ] ||\n"
	"\tscontrol update \"JobId=$SLURM_JOB_ID\" \"Comment=$" SLURM_TAG_VARIABLE " $why\"\n"
	"exit 125\n";

static bool is_named(const slurm_words *names, const char *entry)
{
	VECTOR_FOREACH(name, names) {
		const char *rest = after_prefix(entry, *name);

		if (rest && *rest == '=')
			return true;
	}
	return false;
}

/* A person's environment holds secrets, so ALL is what `osbpf run` would pass on. */
static json_t *choose_environment(struct slurm_request *request)
{
	AUTO(free) slurm_words items = { 0 };
	slurm_words variables = { 0 };
	bool all = false;

	slurm_split_export(slurm_option(&request->options, "export") ?: "ALL", &request->arena,
			   &items);
	VECTOR_FOREACH(item, &items)
		all |= strcasecmp(*item, "ALL") == 0;
	for (const char *const *entry = request->call.environment; *entry; entry++)
		if ((all && (!request->call.by_person || launch_inherits(*entry))) ||
		    is_named(&items, *entry))
			vector_push(&variables, *entry);
	VECTOR_FOREACH(item, &items)
		if (strchr(*item, '='))
			vector_push(&variables, *item);
	return wire_from_list(slurm_words_keep(&variables, &request->arena));
}

/* A step has its job's. */
static const char *submit_directory(const struct slurm_request *request)
{
	for (const char *const *entry = request->call.environment; *entry; entry++)
		if (request->call.command == SLURM_SRUN &&
		    after_prefix(*entry, "SLURM_SUBMIT_DIR="))
			return strchr(*entry, '=') + 1;
	return request->directory;
}

static json_t *describe_task(struct slurm_request *request)
{
	const char *directory = slurm_option(&request->options, "chdir") ?: request->directory;
	const struct slurm_streams streams = streams_choose(&request->call, &request->options);
	json_t *policy = request->policy;
	json_t *task;

	if (*directory != '/')
		directory = arena_format(&request->arena, "%s/%s", request->directory, directory);
	task = json_pack(
		"{s:O,s:O,s:O,s:o,s:o,s:i,s:o*,s:o,s:o,s:b}", "sources",
		json_object_get(policy, "sources"), "settings", json_object_get(policy, "settings"),
		"state", json_object_get(policy, "state"), "arguments",
		wire_from_list(request->options.operands), "environment",
		choose_environment(request), "umask", (int)request->umask, "script",
		wire_from_text(request->call.script), "directory", wire_from_text(directory),
		"submitted_in", wire_from_text(submit_directory(request)), "append",
		streams.append || request->site_appends);
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		if (streams.patterns[fd] && !streams.opened_by_caller[fd])
			json_object_set_new(task, stream_names[fd],
					    wire_from_text(streams.patterns[fd]));
	return task;
}

static int add_task(struct slurm_request *request, struct real_command *command)
{
	AUTO(json_decref) json_t *task = describe_task(request);
	AUTO(free) char *text = json_dumps(task, JSON_COMPACT);
	size_t size = text ? strlen(text) : 0;

	if (!text)
		return fail(&request->failure, ENOMEM, "%m");
	if (size > SLURM_TASK_SIZE_MAX)
		return fail(
			&request->failure, E2BIG,
			"the script, arguments, environment and policy take %zu bytes, of at most %u",
			size, SLURM_TASK_SIZE_MAX);
	for (size_t part = 0; part * PART_SIZE < size; part++)
		vector_push(&command->variables,
			    arena_format(&request->arena, SLURM_TASK_VARIABLE "=%.*s", part,
					 PART_SIZE, text + part * PART_SIZE));
	vector_push(&command->variables,
		    arena_format(&request->arena, SLURM_TAG_VARIABLE "=%s", request->tag));
	if (getenv(request->call.command == SLURM_SBATCH ? SLURM_TAG_VARIABLE
							 : SLURM_NESTED_VARIABLE))
		vector_push(&command->variables, SLURM_NESTED_VARIABLE "=1");
	vector_push(&command->arguments, "--export=ALL");
	vector_push(&command->arguments, "--chdir=/");
	return 0;
}

/* Slurm would name it after the stub. */
static void add_default_name(struct slurm_request *request, struct real_command *command)
{
	const char *otherwise = slurm_option(&request->options, "wrap") ? "wrap" : command->name;
	char *name = arena_format(&request->arena, "%.*s", NAME_MAX,
				  basename(request->options.operands[0] ?: otherwise));

	if (slurm_option(&request->options, "job-name"))
		return;
	for (char *at = name; *(at += strspn(at, SLURM_NAME_CHARACTERS));)
		*at = '_';
	vector_push(&command->arguments, arena_format(&request->arena, "--job-name=%s", name));
}

static int check_submitter(struct slurm_request *request)
{
	const char *host = json_get_string(request->policy, "undiverted");

	/* Or a job could outlive every reload and quarantine by submitting itself again. */
	if (getenv(SLURM_NESTED_VARIABLE))
		return fail(&request->failure, EINVAL,
			    "under an osbpf policy, a job that a job submitted can submit no more");
	if (host)
		return fail(&request->failure, EINVAL,
			    "jobs have no inference route, so they would reach %s itself; "
			    "take that host out of the other rules",
			    host);
	return 0;
}

static int apply_limits(struct slurm_request *request)
{
	const json_t *given = json_object_get(request->policy, "limits");
	const struct slurm_limits limits = {
		.partitions = wire_to_list(json_object_get(given, "partitions"), &request->arena),
		.nodes_max = (uint32_t)json_get_integer(given, "max_nodes"),
		.minutes_max = (uint32_t)json_get_integer(given, "max_minutes"),
	};

	return slurm_options_limit(&request->options, &limits, &request->arena, &request->failure)
		       ?: slurm_check_dependency(request);
}

/* Slurm does not open the files, so its JobFileAppend would have no effect. */
static int read_site_open_mode(struct slurm_request *request)
{
	AUTO(real_clear)
	struct real_command scontrol = {
		.name = "scontrol",
		.stdio = { request->stdio[STDIN_FILENO], REAL_CAPTURE,
			   request->stdio[STDERR_FILENO] },
	};
	AUTO(free) char *line = NULL;
	size_t size = 0;
	bool has_answered = false;
	int err;

	if (slurm_option(&request->options, "open-mode"))
		return 0;
	vector_push(&scontrol.arguments, "show");
	vector_push(&scontrol.arguments, "config");
	err = real_start(&scontrol, &request->failure);
	if (err)
		return err;
	while (getline(&line, &size, scontrol.output) > 0) {
		const char *value = after_prefix(line, "JobFileAppend ");

		has_answered |= value != NULL;
		request->site_appends |= value && value[strspn(value, " =")] != '0';
	}
	real_wait(&scontrol);
	return has_answered
		       ? 0
		       : fail(&request->failure, EIO, "cannot ask Slurm for its JobFileAppend");
}

/* The line is the id, perhaps with a semicolon and a cluster; or else some option's help. */
static void announce_job(struct slurm_request *request, const char *line)
{
	int output = request->stdio[STDOUT_FILENO];
	int length = (int)strspn(line, "0123456789");

	if (!length || !strchr(";\n", line[length])) {
		dprintf(output, "%s", line);
		return;
	}
	request_note(request, 0, arena_format(&request->arena, "job %.*s", length, line));
	request_follow_caller(request);
	if (slurm_option(&request->options, "quiet"))
		return;
	if (slurm_option(&request->options, "parsable"))
		dprintf(output, "%s", line);
	else
		dprintf(output, "Submitted batch job %.*s\n", length, line);
}

int slurm_submit_job(struct slurm_request *request)
{
	static const char *const fixed[] = { "--parsable", "--input=/dev/null",
					     "--output=/dev/null", "--error=/dev/null",
					     ("--" SLURM_PLUGIN_OPTION) };
	AUTO(real_clear) struct real_command command = { 0 };
	AUTO(close) int script = memfd_from_bytes("stub", stub, strlen(stub));
	char line[JOB_ID_LINE_SIZE];
	int err = request->call.by_person ? 0 : check_submitter(request) ?: apply_limits(request);

	if (err)
		return err;
	if (!request->call.script)
		return fail(&request->failure, EINVAL, "give a script");
	if (script < 0 || lseek(script, 0, SEEK_SET))
		return fail(&request->failure, script < 0 ? script : errno, "%m");
	command = request_command(request);
	command.stdio[STDIN_FILENO] = script;
	command.stdio[STDOUT_FILENO] = REAL_CAPTURE;
	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
		vector_push(&command.arguments, fixed[i]);
	vector_push(&command.arguments,
		    arena_format(&request->arena, "--comment=%s", request->tag));
	add_default_name(request, &command);
	err = read_site_open_mode(request) ?: add_task(request, &command);
	/* Also beforehand, since the workload can end this process before sbatch has answered. */
	err = err ?: request_note(request, 0, request->options.operands[0] ?: "a script");
	err = err ?: real_start(&command, &request->failure);
	if (err)
		return err;
	while (fgets(line, sizeof(line), command.output))
		announce_job(request, line);
	return real_wait(&command);
}

/* Whether it is one that srun reads in place of an option that a sandbox may give. */
static bool shapes_step(const char *entry)
{
	static const char *const names[] = {
		"CPU_BIND=",
		"CPUS_PER_GPU=",
		"DISTRIBUTION=",
		"EXACT=",
		"EXCLUSIVE=",
		"GPU_BIND=",
		"GPUS=",
		"GPUS_PER_NODE=",
		"GPUS_PER_TASK=",
		"GRES=",
		"GRES_FLAGS=",
		"HINT=",
		"KILL_BAD_EXIT=",
		"LABELIO=",
		"MEM_BIND=",
		"MEM_PER_CPU=",
		"MEM_PER_GPU=",
		"MEM_PER_NODE=",
		"NPROCS=",
		"NTASKS=",
		"NTASKS_PER_GPU=",
		"NTASKS_PER_NODE=",
		"OVERCOMMIT=",
		"OVERLAP=",
		"THREADS_PER_CORE=",
		"TIMELIMIT=",
		"UNBUFFEREDIO=",
		"WAIT=",
	};
	const char *name = after_prefix(entry, "SLURM_");

	for (size_t i = 0; name && i < ARRAY_SIZE(names); i++)
		if (after_prefix(name, names[i]))
			return true;
	return false;
}

/* The caller may set or unset those; the rest are as Slurm gave them to the job. */
static int add_step_variables(struct slurm_request *request, struct real_command *command)
{
	for (char **entry = environ; *entry; entry++)
		if (after_prefix(*entry, "SLURM_") && !after_prefix(*entry, "SLURM_CONF=") &&
		    !shapes_step(*entry))
			vector_push(&command->variables, *entry);
	for (const char *const *entry = request->call.environment; *entry; entry++) {
		const char *allowed = after_prefix(*entry, "SLURM_DISTRIBUTION=")
					      ? SLURM_WORD_CHARACTERS "*"
					      : SLURM_WORD_CHARACTERS;

		if (!shapes_step(*entry))
			continue;
		if ((*entry)[strspn(*entry, allowed)])
			return fail(&request->failure, EINVAL,
				    "%.*s takes only letters, digits and %s",
				    (int)strcspn(*entry, "="), *entry, strchr(allowed, '_'));
		vector_push(&command->variables, *entry);
	}
	return 0;
}

int slurm_start_step(struct slurm_request *request)
{
	AUTO(real_clear) struct real_command command = request_command(request);
	const char *job = getenv("SLURM_JOB_ID");
	int err;

	/* The launcher put both in this process's environment, which the workload cannot reach. */
	if (!getenv(SLURM_TAG_VARIABLE) || !job)
		return fail(&request->failure, EINVAL,
			    "under an osbpf policy, srun works only inside a job; use sbatch");
	if (json_get_flag(request->policy, "has_flow_rules"))
		return fail(&request->failure, EINVAL,
			    "a step would escape the marks of `flow_rules`");
	if (!request->options.operands[0])
		return fail(&request->failure, EINVAL, "give a command");
	request->call.script = NULL;
	add_default_name(request, &command);
	err = add_step_variables(request, &command) ?: add_task(request, &command);
	if (err)
		return err;
	vector_push(&command.arguments, arena_format(&request->arena, "--jobid=%s", job));
	/* The others open sockets and descriptors that no sandbox would be given. */
	vector_push(&command.arguments, "--mpi=none");
	vector_push(&command.arguments, "/bin/sh");
	vector_push(&command.arguments, "-c");
	vector_push(&command.arguments, stub);
	err = request_note(
		request, 0,
		arena_format(&request->arena, "%s in job %s", request->options.operands[0], job));
	return err ?: request_run(request, &command);
}
