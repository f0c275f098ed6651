// SPDX-License-Identifier: Apache-2.0
/* squeue and scancel, which are given no job but the sandbox's: those of its user with its tag. */
#include "common/file.h"
#include "tools/slurm/request.h"

#include <sys/mman.h>

/* Above every id that Slurm gives out. Of two, squeue does not say that they are unknown. */
#define NO_JOBS "2147483646,2147483647"
#define NOTE_SIZE 4096
#define MESSAGES_SIZE_MAX (16U << 20)

struct own_jobs {
	/* As a user names them: an array by one id. Both are sorted. */
	word_vector jobs;
	word_vector with_elements;
};

static void own_jobs_clear_at_scope_end(struct own_jobs *own)
{
	free(own->jobs.items);
	free(own->with_elements.items);
}

static void read_job(const char *line, const char *tag, struct own_jobs *own)
{
	uint32_t job, element;

	if (!slurm_take_number(&line, &job) || !(line = after_prefix(line, " ")) ||
	    !slurm_take_number(&line, &element) || !(line = after_prefix(line, " ")) ||
	    !(line = after_prefix(line, tag)) || (*line != ' ' && *line != '\n'))
		return;
	vector_push(&own->jobs, job);
	vector_push(&own->with_elements, job);
	vector_push(&own->with_elements, element);
}

/* `filters` are options of squeue. */
static int list_jobs(struct slurm_request *request, const slurm_words *filters,
		     struct own_jobs *own)
{
	static const char *const fixed[] = { "--me", "--all", "--noheader", "--format=%F %A %k" };
	AUTO(real_clear)
	struct real_command squeue = {
		.name = "squeue",
		.stdio = { request->stdio[STDIN_FILENO], REAL_CAPTURE,
			   request->stdio[STDERR_FILENO] },
	};
	AUTO(free) char *line = NULL;
	size_t size = 0;
	int err;

	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
		vector_push(&squeue.arguments, fixed[i]);
	if (!filters)
		vector_push(&squeue.arguments, "--states=all");
	else
		VECTOR_FOREACH(filter, filters)
			vector_push(&squeue.arguments, *filter);
	err = real_start(&squeue, &request->failure);
	if (err)
		return err;
	while (getline(&line, &size, squeue.output) > 0)
		read_job(line, request->tag, own);
	if (real_wait(&squeue))
		return fail(&request->failure, EIO, "cannot list the sandbox's jobs");
	own->jobs.count = words_sort_unique(own->jobs.items, own->jobs.count);
	own->with_elements.count =
		words_sort_unique(own->with_elements.items, own->with_elements.count);
	return 0;
}

static int compare_ids(const void *a, const void *b)
{
	return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

/* Takes the id off the front of the text, if it is one of the sandbox's. */
static bool take_own_id(const struct own_jobs *own, const char **text)
{
	uint32_t id;

	return slurm_take_number(text, &id) && own->with_elements.count &&
	       bsearch(&id, own->with_elements.items, own->with_elements.count, sizeof(id),
		       compare_ids);
}

/*
 * JOB, JOB_ELEMENT or JOB_*, each perhaps with .STEP; or JOB_[ELEMENTS]. Only scancel is given a
 * comma, in those brackets, where it cannot add another job.
 */
static bool is_own(const struct own_jobs *own, const char *text)
{
	const char *rest;
	uint32_t number;

	if (!take_own_id(own, &text))
		return false;
	if ((rest = after_prefix(text, "_[")))
		return streq(rest + strspn(rest, "0123456789,-"), "]");
	text = after_prefix(text, "_*") ?: text;
	for (const char *mark = "_."; *mark; mark++) {
		if (*text != *mark)
			continue;
		text++;
		if (!slurm_take_number(&text, &number))
			return false;
	}
	return !*text;
}

/* squeue splits at every comma, and scancel only outside brackets. */
static void split_ids(struct slurm_request *request, const char *list, slurm_words *ids)
{
	const char *stops = request->call.command == SLURM_SCANCEL ? ",[" : ",";

	for (const char *end;; list = end + 1) {
		end = list + strcspn(list, stops);
		if (*end == '[')
			end = strchrnul(strchrnul(end, ']'), ',');
		vector_push(ids, arena_text(&request->arena, list, (size_t)(end - list)));
		if (!*end)
			return;
	}
}

static slurm_words asked_ids(struct slurm_request *request)
{
	const char *jobs =
		slurm_option(&request->options, "jobs") ?: slurm_option(&request->options, "job");
	slurm_words ids = { 0 };

	if (jobs)
		split_ids(request, jobs, &ids);
	for (const char *const *operand = request->options.operands; *operand; operand++)
		split_ids(request, *operand, &ids);
	return ids;
}

/* The words are the same whether or not such a job exists. */
static int refuse_id(struct slurm_request *request, const char *id)
{
	return fail(&request->failure, EINVAL,
		    "Invalid job id specified: \"%.40s\" is no job of this sandbox", id);
}

int slurm_show_jobs(struct slurm_request *request)
{
	AUTO(real_clear) struct real_command command = request_command(request);
	AUTO(own_jobs_clear) struct own_jobs own = { 0 };
	AUTO(free) slurm_words asked = asked_ids(request);
	AUTO(free) char *list = NULL;
	int err = list_jobs(request, NULL, &own);
	size_t size;
	FILE *stream;

	if (err)
		return err;
	/* A loop that polls one job takes this for its end; of a list, squeue skips unknown ids. */
	if (asked.count == 1 && !is_own(&own, asked.items[0]))
		return refuse_id(request, asked.items[0]);
	stream = open_memstream(&list, &size);
	if (!stream)
		return fail(&request->failure, errno, "%m");
	fputs("--jobs=" NO_JOBS, stream);
	VECTOR_FOREACH(id, &asked)
		if (is_own(&own, *id))
			fprintf(stream, ",%s", *id);
	for (uint32_t i = 0; !asked.count && i < own.jobs.count; i++)
		fprintf(stream, ",%u", own.jobs.items[i]);
	if (fclose(stream))
		return fail(&request->failure, ENOMEM, "%m");
	vector_push(&command.arguments, list);
	/* It loads the caller's jobs alone, rather than the cluster's. */
	if (!slurm_option(&request->options, "user"))
		vector_push(&command.arguments, "--me");
	return request_run(request, &command);
}

/*
 * With no ids, scancel takes all jobs that pass its filters; so squeue is asked which those may be.
 * The state is left to scancel: to squeue, a job whose nodes are booting is not RUNNING.
 */
static int choose_by_filters(struct slurm_request *request, slurm_words *ids)
{
	static const char *const names[] = { "account", "name", "nodelist", "partition", "qos" };
	AUTO(own_jobs_clear) struct own_jobs own = { 0 };
	AUTO(free) slurm_words filters = { 0 };
	int err;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const char *value = slurm_option(&request->options, names[i]);

		if (value)
			vector_push(&filters,
				    arena_format(&request->arena, "--%s=%s", names[i], value));
	}
	if (!filters.count && !slurm_option(&request->options, "state") &&
	    !slurm_option(&request->options, "user") && !slurm_option(&request->options, "me"))
		return fail(&request->failure, EINVAL, "No job identification provided");
	err = list_jobs(request, &filters, &own);
	VECTOR_FOREACH(job, &own.jobs)
		vector_push(ids, arena_format(&request->arena, "%u", *job));
	return err;
}

static int check_ids(struct slurm_request *request, const slurm_words *ids)
{
	AUTO(own_jobs_clear) struct own_jobs own = { 0 };
	int err = list_jobs(request, NULL, &own);

	VECTOR_FOREACH(id, ids)
		if (!err && !is_own(&own, *id))
			err = refuse_id(request, *id);
	return err;
}

/*
 * Given the id of a job that has just ended, scancel fails, which it would not have done for the
 * filters alone. With --quiet, that is the only failure of which it says nothing.
 */
static int cancel_chosen(struct slurm_request *request, struct real_command *command)
{
	AUTO(close) int messages = memfd_create("messages", MFD_CLOEXEC);
	AUTO(free) char *text = NULL;
	size_t size = 0;
	int status, err;

	if (messages < 0)
		return fail(&request->failure, errno, "%m");
	command->stdio[STDERR_FILENO] = messages;
	vector_push(&command->arguments, "--quiet");
	status = request_run(request, command);
	err = lseek(messages, 0, SEEK_SET) ? -errno
					   : fd_read_all(messages, MESSAGES_SIZE_MAX, &text, &size);
	if (err)
		return fail(&request->failure, err, "cannot read scancel's messages: %m");
	dprintf(request->stdio[STDERR_FILENO], "%s", text);
	return status == EXIT_FAILURE && !size ? EXIT_SUCCESS : status;
}

int slurm_cancel_jobs(struct slurm_request *request)
{
	AUTO(real_clear) struct real_command command = request_command(request);
	AUTO(free) slurm_words ids = asked_ids(request);
	const char *state = slurm_option(&request->options, "state");
	bool is_by_id = ids.count > 0;
	char note[NOTE_SIZE] = "job";
	int err = is_by_id ? check_ids(request, &ids) : choose_by_filters(request, &ids);

	if (err || !ids.count)
		return err;
	if (state)
		snprintf(note, sizeof(note), "if %.40s, job", state);
	VECTOR_FOREACH(id, &ids) {
		size_t length = strlen(note);

		vector_push(&command.arguments, *id);
		snprintf(note + length, sizeof(note) - length, " %s", *id);
	}
	err = request_note(request, 0, note);
	return err ?: (is_by_id ? request_run : cancel_chosen)(request, &command);
}

/* KIND:ID[+MINUTES][:ID...], or `singleton`. Other kinds change the job that they name. */
static int check_condition(struct slurm_request *request, const struct own_jobs *own,
			   char *condition)
{
	static const char *const kinds[] = { "after",	"afterany",   "aftercorr",
					     "afterok", "afternotok", "singleton" };
	const char *kind = strsep(&condition, ":");
	size_t i = 0;

	while (i < ARRAY_SIZE(kinds) && !streq(kind, kinds[i]))
		i++;
	if (i == ARRAY_SIZE(kinds))
		return fail(&request->failure, EINVAL,
			    "--dependency=%.40s is not allowed under an osbpf policy", kind);
	for (char *id; (id = strsep(&condition, ":"));)
		if (!is_own(own, strsep(&id, "+")))
			return fail(&request->failure, EINVAL,
				    "--dependency names a job that is not this sandbox's");
	return 0;
}

int slurm_check_dependency(struct slurm_request *request)
{
	const char *given = slurm_option(&request->options, "dependency");
	AUTO(own_jobs_clear) struct own_jobs own = { 0 };
	char *rest;
	int err;

	if (!given)
		return 0;
	rest = arena_format(&request->arena, "%s", given);
	err = list_jobs(request, NULL, &own);
	for (char *condition; !err && (condition = strsep(&rest, ",?"));)
		err = check_condition(request, &own, condition);
	return err;
}
