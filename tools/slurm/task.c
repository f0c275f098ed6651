// SPDX-License-Identifier: Apache-2.0
/*
 * Starts one task, as the job's user, by a `run` of this node's controller. The script and the
 * files that the submitter named are only touched inside the sandbox: see loader/monitor/slurm.c.
 */
#include "common/file.h"
#include "common/instance.h"
#include "common/text.h"
#include "tools/run.h"
#include "tools/run_launch.h"
#include "tools/slurm/modes.h"
#include "tools/slurm/protocol.h"
#include "tools/slurm/real.h"
#include "tools/slurm/streams.h"
#include "tools/slurm/wire.h"

#include <sys/mman.h>

#define COMMENT_SIZE_MAX 512

struct task {
	json_t *description; /* see protocol.h */
	const char *script;
	struct arena arena;
};

static void task_clear_at_scope_end(struct task *task)
{
	json_decref(task->description);
	arena_clear(&task->arena);
}

static const char *text_of(struct task *task, const char *key)
{
	return wire_to_text(json_object_get(task->description, key), &task->arena);
}

static json_t *read_description(struct arena *arena)
{
	AUTO(free) VECTOR(char) text = { 0 };

	for (size_t index = 0;; index++) {
		const char *name = arena_format(arena, SLURM_TASK_VARIABLE, index);
		const char *part = getenv(name);

		if (!part)
			return text.count ? json_loadb(text.items, text.count, 0, NULL) : NULL;
		while (*part)
			vector_push(&text, *part++);
		unsetenv(name);
	}
}

static bool is_slurms(const char *entry)
{
	return after_prefix(entry, "SLURM_") || after_prefix(entry, "SLURMD_");
}

/* Which of the node's GPUs, or what share of one, the task was given. */
static bool assigns_gpus(const char *name)
{
	return strstr(name, "_VISIBLE_DEVICES") || streq(name, "GPU_DEVICE_ORDINAL") ||
	       streq(name, "ZE_AFFINITY_MASK") || streq(name, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
}

static const char *name_of(struct task *task, const char *entry)
{
	return arena_text(&task->arena, entry, strcspn(entry, "="));
}

/* Whether the submitter's variable would say something untrue of this task. */
static bool is_stale(struct task *task, const char *entry)
{
	const char *state = json_get_string(task->description, "state") ?: instance_dir();
	const char *name = name_of(task, entry);

	return is_slurms(entry) || streq(name, "PWD") || !strchr(entry, '=') ||
	       (assigns_gpus(name) && getenv(name)) ||
	       (!streq(state, instance_dir()) &&
		strstr(entry, arena_format(&task->arena, "%s/", state)));
}

static char **choose_variables(struct task *task)
{
	const json_t *given = json_object_get(task->description, "environment");
	slurm_words variables = { 0 };

	for (const char *const *entry = wire_to_list(given, &task->arena); *entry; entry++)
		if (!is_stale(task, *entry))
			vector_push(&variables, *entry);
	for (char **entry = environ; *entry; entry++)
		if (is_slurms(*entry) || assigns_gpus(name_of(task, *entry)))
			vector_push(&variables, *entry);
	/* As sbatch does, so that a requeued job keeps its steps' files too. */
	if (json_get_flag(task->description, "append"))
		vector_push(&variables, "SLURM_OPEN_MODE=a");
	vector_push(&variables, arena_format(&task->arena, "SLURM_SUBMIT_DIR=%s",
					     text_of(task, "submitted_in") ?: "/"));
	return (char **)slurm_words_keep(&variables, &task->arena);
}

/* A script takes the place of its name, in the run's private /tmp. */
static void choose_command(struct task *task, struct launch_command *command)
{
	const char *const *given =
		wire_to_list(json_object_get(task->description, "arguments"), &task->arena);
	slurm_words arguments = { 0 };

	command->program = "";
	if (task->script) {
		command->program =
			arena_format(&task->arena, "/tmp/slurm_script.%s", getenv("SLURM_JOB_ID"));
		vector_push(&arguments, command->program);
		given += *given != NULL;
	}
	while (*given)
		vector_push(&arguments, *given++);
	command->arguments = (char **)slurm_words_keep(&arguments, &task->arena);
}

static json_t *describe_job(struct task *task)
{
	AUTO(json_decref) json_t *job = json_pack("{s:b}", "script", task->script != NULL);
	bool is_alone = task->script || streq(getenv("SLURM_STEP_NUM_TASKS") ?: "", "1");

	for (int fd = 0; fd < STDIO_COUNT; fd++) {
		const char *pattern = text_of(task, stream_names[fd]);
		bool append = json_get_flag(task->description, "append");

		/* A task must not empty a file that another has begun to write. */
		append |= pattern && !is_alone && !stream_is_per_task(pattern);
		if (json_append(job, "appends", json_boolean(append)) ||
		    json_append(job, "paths",
				pattern ? json_string(stream_expand(pattern, &task->arena))
					: json_null()))
			return NULL;
	}
	return MOVE(job);
}

/* Every event bears its sandbox's name, and so the job's id. */
static json_t *name_sandbox(const struct task *task)
{
	const char *job = getenv("SLURM_JOB_ID");

	return task->script ? json_sprintf("slurm-%s.batch", job)
			    : json_sprintf("slurm-%s.%s.%s", job, getenv("SLURM_STEP_ID") ?: "",
					   getenv("SLURM_PROCID") ?: "");
}

static int describe_run(struct task *task, struct message *request)
{
	json_t *settings = json_object_get(task->description, "settings");
	struct launch_command command = { .variables = choose_variables(task),
					  .directory = text_of(task, "directory") };
	int err = launch_reserve(request);

	if (!err && task->script) {
		close(request->fds[STDIN_FILENO]);
		request->fds[STDIN_FILENO] =
			memfd_from_bytes("script", task->script, strlen(task->script));
		err = MIN(request->fds[STDIN_FILENO], 0);
	}
	choose_command(task, &command);
	if (!err && (!command.directory || !command.arguments[0]))
		err = -EBADMSG;
	err = err ?: launch_describe(request, &command);
	if (err)
		return err;
	if (json_object_set_new(json_object_get(request->body, "launch"), "job",
				describe_job(task)))
		return -EILSEQ;
	err = json_object_update_new(
		request->body,
		json_pack("{s:o,s:o,s:s,s:O,s:O,s:O,s:O}", "name", name_sandbox(task), "program",
			  text_to_json(command.arguments[0]), "first_policy",
			  getenv(SLURM_TAG_VARIABLE), "sources",
			  json_object_get(task->description, "sources"), "settings", settings,
			  "default_workdir", json_object_get(settings, "workdir"), "default_home",
			  json_object_get(settings, "home")));
	/* Given as a setting, it would also be where the task starts. */
	json_object_del(settings, "workdir");
	return err ? -EBADMSG : 0;
}

static int run_task(struct task *task)
{
	AUTO(message_clear) struct message request = client_request("run");
	int err;

	umask((mode_t)json_get_integer(task->description, "umask"));
	err = describe_run(task, &request);
	if (err)
		report("cannot describe the task: %s", strerror(-err));
	return err ? RUN_EXIT_FAILED : run_command(&request);
}

/* A job that never reached its error file has nowhere else to say why. */
static void explain_in_comment(struct task *task, int messages)
{
	AUTO(real_clear)
	struct real_command scontrol = { .name = "scontrol", .stdio = { 0, 1, 1 } };
	off_t end = lseek(messages, 0, SEEK_END);
	char text[COMMENT_SIZE_MAX + 1] = "";
	ssize_t size = pread(messages, text, COMMENT_SIZE_MAX, MAX(end - COMMENT_SIZE_MAX, 0));
	struct failure failure;

	/* The workload chose parts of it, and epilogs are given the comment. */
	for (ssize_t i = 0; i < size; i++)
		if (!text[i] || !strchr(SLURM_NAME_CHARACTERS "/:,", text[i]))
			text[i] = ' ';
	vector_push(&scontrol.arguments, "update");
	vector_push(&scontrol.arguments,
		    arena_format(&task->arena, "JobId=%s", getenv("SLURM_JOB_ID")));
	vector_push(&scontrol.arguments,
		    arena_format(&task->arena, "Comment=%s %s", getenv(SLURM_TAG_VARIABLE), text));
	if (!real_start(&scontrol, &failure))
		real_wait(&scontrol);
}

static int run_batch_task(struct task *task)
{
	AUTO(close) int messages = memfd_create("messages", MFD_CLOEXEC);
	struct stat kept, now;
	int status;

	if (messages < 0 || fstat(messages, &kept) || dup2(messages, STDERR_FILENO) < 0)
		return RUN_EXIT_FAILED;
	status = run_task(task);
	if (status == RUN_EXIT_FAILED && fstat(STDERR_FILENO, &now) == 0 &&
	    now.st_dev == kept.st_dev && now.st_ino == kept.st_ino)
		explain_in_comment(task, messages);
	return status;
}

int task_main(void)
{
	AUTO(task_clear) struct task task = { 0 };

	task.description = read_description(&task.arena);
	if (!task.description || !getenv("SLURM_JOB_ID") || !getenv(SLURM_TAG_VARIABLE)) {
		report("this is no task of a job that osbpf submitted");
		return RUN_EXIT_FAILED;
	}
	task.script = text_of(&task, "script");
	return task.script ? run_batch_task(&task) : run_task(&task);
}
