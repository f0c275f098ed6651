// SPDX-License-Identifier: Apache-2.0
/* The proof as a whole, and its parts for files, sockets and limits. */
#include "common/file.h"
#include "common/text.h"
#include "policy-compiler/prover.h"

#include <inttypes.h>
#include <stdarg.h>

#define DOUBT_TEXT_MAX 1024
#define WITNESS_ENTRIES_MAX 4096
#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:@%+,="

/* How much of a tree a rule opens. */
enum level {
	LEVEL_NONE,
	LEVEL_OWN_CGROUP,
	LEVEL_WORLD_READABLE,
	LEVEL_READ,
	LEVEL_WRITE,
};

static const char *keep(struct prover *prover, const char *text)
{
	return text ? arena_text(prover->arena, text, strlen(text)) : NULL;
}

bool prover_confirm(struct prover *prover, const struct question *access)
{
	struct question question = *access;
	AUTO(arena_clear) struct arena scratch = { 0 };
	struct proof *proof = prover->proof;
	struct view view = prover->view;
	struct answer answers[SIDES];
	const struct decision *allowed = &answers[CANDIDATE].decision;

	view.arena = &scratch;
	memcpy(question.after_reading, prover->history.reads, sizeof(question.after_reading));
	question.read_count = prover->history.read_count;
	prover_spend(prover, CONFIRMATION_COST);
	SIDE_FOREACH(side)
		if (question_ask(&question, prover->images[side], &view, &answers[side]) ||
		    (answers[side].decision.verdict == POLICY_DENY) != (side == BOUNDARY))
			return false;
	proof->result = PROOF_EXCEEDS;
	proof->counterexample = question;
	proof->counterexample.subject = keep(prover, question.subject);
	proof->counterexample.body = keep(prover, question.body);
	proof->reason = arena_format(
		prover->arena, "%s%s allows what the boundary denies (%s)", allowed->rule,
		allowed->at.line
			? arena_format(&scratch, " (%s:%u)",
				       image_source_name(prover->images[CANDIDATE], allowed->at),
				       allowed->at.line)
			: "",
		answers[BOUNDARY].detail);
	return true;
}

bool prover_doubt(struct prover *prover, const char *format, ...)
{
	char text[DOUBT_TEXT_MAX];
	va_list arguments;

	if (prover->proof->result != PROOF_WITHIN)
		return false;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	prover->proof->result = PROOF_UNDECIDED;
	prover->proof->reason = keep(prover, text);
	return false;
}

bool prover_offer(struct prover *prover, const struct question *question)
{
	return prover_confirm(prover, question) ||
	       prover_doubt(
		       prover,
		       "the candidate may allow more of %s %s, in a way that no one access shows",
		       question->method ?: question_kind_name(question->kind), question->subject);
}

static enum level level_of(const struct prover *prover, enum side side, const char *path,
			   bool attached)
{
	const struct image *image = prover->images[side];
	const struct image_file *rule = evaluate_file_rule(image, path);

	/* A private home gives nothing of the host's, and is no access that a boundary is about. */
	while (rule && rule->flags & FILE_RUN_ONLY &&
	       (attached || rule->path == image->settings->home))
		rule = rule->parent == IMAGE_NONE ? NULL : &image->files[rule->parent];
	if (!rule || rule->access == FILE_DENY)
		return LEVEL_NONE;
	if (rule->access == FILE_WRITE &&
	    !(evaluate_file_rule(image, path)->write_closed_by & prover->history.marks[side]))
		return LEVEL_WRITE;
	return rule->flags & FILE_OWN_CGROUP	   ? LEVEL_OWN_CGROUP
	       : rule->flags & FILE_WORLD_READABLE ? LEVEL_WORLD_READABLE
						   : LEVEL_READ;
}

static bool confirm_file(struct prover *prover, const char *path)
{
	return prover_confirm(prover,
			      &(struct question){ .kind = QUESTION_READ, .subject = path }) ||
	       prover_confirm(prover,
			      &(struct question){ .kind = QUESTION_WRITE, .subject = path });
}

/* Where the difference hangs on a file's mode or presence, a real file has to show it. */
static bool find_witness_in(struct prover *prover, const char *directory)
{
	AUTO(close) int fd = view_open_directory(&prover->view, directory);
	AUTO(closedir) DIR *listing = fd < 0 ? NULL : directory_open(fd, ".");
	const struct dirent *entry;

	for (int i = 0; listing && i < WITNESS_ENTRIES_MAX && (entry = directory_next(listing));
	     i++)
		if (entry->d_type != DT_LNK &&
		    confirm_file(prover,
				 arena_format(prover->arena, "%s/%s", directory, entry->d_name)))
			return true;
	return prover_doubt(
		prover,
		"the candidate grants the host's %s, and the boundary only the baseline's share of it",
		directory);
}

/* Verdicts change only where a rule of either image begins. */
static bool prove_files(struct prover *prover)
{
	SIDE_FOREACH(side) {
		for (uint32_t i = 0; i < prover->images[side]->file_count; i++) {
			const char *path = image_text(prover->images[side],
						      prover->images[side]->files[i].path);

			if (level_of(prover, CANDIDATE, path, false) <=
				    level_of(prover, BOUNDARY, path, false) &&
			    level_of(prover, CANDIDATE, path, true) <=
				    level_of(prover, BOUNDARY, path, true))
				continue;
			if (confirm_file(prover, path) || find_witness_in(prover, path) ||
			    !prover->steps)
				return true;
		}
	}
	return false;
}

static bool prove_socket(struct prover *prover, const char *path)
{
	return evaluate_unix_socket(prover->images[CANDIDATE], path).verdict != POLICY_DENY &&
	       (prover->history.marks[BOUNDARY] ||
		evaluate_unix_socket(prover->images[BOUNDARY], path).verdict == POLICY_DENY) &&
	       prover_offer(prover, &(struct question){ .kind = QUESTION_SOCKET, .subject = path });
}

static bool prove_sockets(struct prover *prover)
{
	const struct image *candidate = prover->images[CANDIDATE];

	if (prover->history.marks[CANDIDATE])
		return false;

	SIDE_FOREACH(side) {
		const struct image *image = prover->images[side];

		for (uint32_t i = 0; i < image->socket_count; i++)
			if (prove_socket(prover, image_text(image, image->sockets[i].path)))
				return true;
		for (uint32_t i = 0; candidate->socket_count && i < image->file_count; i++)
			if (prove_socket(prover, image_text(image, image->files[i].path)))
				return true;
	}
	SPAN_FOREACH(port, candidate->words, candidate->settings->listen_ports)
		if (prover->history.marks[BOUNDARY] ||
		    evaluate_listen(prover->images[BOUNDARY], (uint16_t)*port).verdict ==
			    POLICY_DENY)
			return prover_offer(
				prover, &(struct question){ .kind = QUESTION_LISTEN,
							    .subject = arena_format(prover->arena,
										    "%u", *port) });
	return false;
}

static bool prove_limit(struct prover *prover, const char *name, uint64_t asked, uint64_t most)
{
	if (!most || (asked && asked <= most))
		return false;
	prover->proof->result = PROOF_EXCEEDS;
	prover->proof->reason = arena_format(
		prover->arena, "the boundary limits %s to %" PRIu64 ", and the candidate %s", name,
		most, asked ? arena_format(prover->arena, "to %" PRIu64, asked) : "not at all");
	return true;
}

static bool prove_slurm(struct prover *prover)
{
	const struct image *candidate = prover->images[CANDIDATE],
			   *boundary = prover->images[BOUNDARY];
	const struct image_slurm *asked = &candidate->settings->slurm,
				 *most = &boundary->settings->slurm;

	if (!asked->partitions.count)
		return false;
	SPAN_FOREACH(partition, candidate->words, asked->partitions) {
		const char *name = image_text(candidate, *partition);
		bool is_listed = false;

		SPAN_FOREACH(listed, boundary->words, most->partitions)
			is_listed |= streq(name, image_text(boundary, *listed));
		if (is_listed)
			continue;
		prover->proof->result = PROOF_EXCEEDS;
		prover->proof->reason =
			arena_format(prover->arena,
				     "the boundary allows no Slurm job in the partition %s", name);
		return true;
	}
	return prove_limit(prover, "a job's nodes", asked->nodes_max, most->nodes_max) ||
	       prove_limit(prover, "a job's minutes", asked->minutes_max, most->minutes_max);
}

static bool prove_settings(struct prover *prover)
{
	const struct image *candidate = prover->images[CANDIDATE],
			   *boundary = prover->images[BOUNDARY];
	const struct image_settings *asked = candidate->settings, *most = boundary->settings;

	if (!streq(image_text(candidate, asked->run_as_user),
		   image_text(boundary, most->run_as_user)) ||
	    !streq(image_text(candidate, asked->run_as_group),
		   image_text(boundary, most->run_as_group)))
		prover_doubt(prover,
			     "the two run as different accounts, whose rights no policy tells");
	return prove_slurm(prover) ||
	       prove_limit(prover, "pids", asked->pids_max, most->pids_max) ||
	       prove_limit(prover, "bytes of memory", asked->memory_bytes, most->memory_bytes) ||
	       prove_limit(prover, "millicores", asked->cpu_millicores, most->cpu_millicores);
}

typedef VECTOR(struct history) history_vector;

/* A read that adds no mark under the boundary can only close more of the candidate. */
static void extend_history(struct prover *prover, struct interner *seen, history_vector *histories)
{
	uint32_t id;

	SIDE_FOREACH(side) {
		for (uint32_t i = 0; i < prover->images[side]->file_count; i++) {
			const char *path = image_text(prover->images[side],
						      prover->images[side]->files[i].path);
			const struct image_file *ours =
				evaluate_file_rule(prover->images[CANDIDATE], path);
			const struct image_file *theirs =
				evaluate_file_rule(prover->images[BOUNDARY], path);
			struct history next = prover->history;

			prover_spend(prover, sizeof(next));
			if (!ours || ours->access == FILE_DENY || !theirs ||
			    !(theirs->marks & ~next.marks[BOUNDARY]))
				continue;
			next.marks[CANDIDATE] |= ours->marks;
			next.marks[BOUNDARY] |= theirs->marks;
			next.reads[next.read_count++] = path;
			if (intern_new(seen, next.marks, sizeof(next.marks), &id))
				vector_push(histories, next);
		}
	}
}

/* Compares the two before any read, and after each set of reads that marks them differently. */
static bool prove_histories(struct prover *prover)
{
	AUTO(interner_clear) struct interner seen = { 0 };
	AUTO(free) history_vector histories = { 0 };

	vector_push(&histories, (struct history){ 0 });
	for (uint32_t i = 0; i < histories.count; i++) {
		prover->history = histories.items[i];
		if (prove_files(prover) || (!i && prove_exec(prover)) || prove_sockets(prover) ||
		    prove_network(prover))
			return true;
		if (prover->images[BOUNDARY]->flow_count)
			extend_history(prover, &seen, &histories);
	}
	return false;
}

enum proof_result policy_prove(const struct image *candidate, const struct image *boundary,
			       const struct policy_context *context, struct proof *proof)
{
	AUTO(diagnostics_clear) struct diagnostics diagnostics = { 0 };
	struct prover prover = {
		.images = { candidate, boundary },
		.proof = proof,
		.arena = &proof->arena,
		.steps = proof->steps_max ?: PROOF_STEPS_DEFAULT,
	};

	proof->result = PROOF_WITHIN;
	if (view_open(&prover.view, context, prover.arena, &diagnostics))
		prover_doubt(&prover, "a mount cannot be resolved");
	else if (!prove_histories(&prover))
		prove_settings(&prover);
	if (!prover.steps)
		prover_doubt(&prover,
			     "the policies are too intricate to compare within the budget");

	view_close(&prover.view);
	SIDE_FOREACH(side)
		free(prover.endpoints[side].items);
	free(prover.paths.items);
	free(prover.methods.items);
	return proof->result;
}

static void add_option(text_vector *words, const char *option, const char *value)
{
	if (!value)
		return;
	vector_push(words, option);
	vector_push(words, value);
}

static void list_arguments(const struct question *question, struct arena *arena, text_vector *words)
{
	if (question->kind == QUESTION_NONE)
		return;
	for (size_t i = 0; i < question->binary_count; i++)
		add_option(words, "--binary", question->binaries[i]);
	vector_push(words, arena_format(arena, "--%s", question_kind_name(question->kind)));
	if (question->kind == QUESTION_REQUEST)
		vector_push(words, question->method);
	vector_push(words, question->subject);
	add_option(words, "--body", question->body);
	add_option(words, "--mcp-version", question->mcp_version);
	add_option(words, "--resolves-to", question->resolves_to);
	for (size_t i = 0; i < question->read_count; i++)
		add_option(words, "--after-reading", question->after_reading[i]);
}

json_t *proof_arguments(const struct proof *proof)
{
	AUTO(arena_clear) struct arena arena = { 0 };
	AUTO(free) text_vector words = { 0 };
	json_t *array;

	list_arguments(&proof->counterexample, &arena, &words);
	array = words.count ? json_array() : NULL;
	VECTOR_FOREACH(word, &words)
		json_array_append_new(array, json_string(*word) ?: text_to_json(*word));
	return array;
}

const char *proof_command_line(struct proof *proof)
{
	AUTO(free) text_vector words = { 0 };
	AUTO(free) VECTOR(char) line = { 0 };

	list_arguments(&proof->counterexample, &proof->arena, &words);
	VECTOR_FOREACH(word, &words) {
		bool quoted = !**word || (*word)[strspn(*word, SHELL_SAFE)];

		if (quoted)
			vector_push(&line, '\'');
		for (const char *at = *word; *at; at++)
			for (const char *out = *at == '\'' ? "'\\''" : (char[]){ *at, 0 }; *out;
			     out++)
				vector_push(&line, *out);
		if (quoted)
			vector_push(&line, '\'');
		vector_push(&line, ' ');
	}
	return line.count ? arena_text(&proof->arena, line.items, line.count - 1) : "";
}

void proof_clear(struct proof *proof)
{
	arena_clear(&proof->arena);
	*proof = (struct proof){ 0 };
}
