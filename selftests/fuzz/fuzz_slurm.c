// SPDX-License-Identifier: Apache-2.0
/*
 * The words that Slurm is given are options within the policy's limits, which name no file and
 * parse to themselves. The input is a digit for the command, a line of arguments, a line of
 * variables, and the script.
 */
#include "selftests/fuzz/fuzz.h"
#include "tools/slurm/options.h"

#define NODES_MAX 4
#define MINUTES_MAX 120

static const char *const nothing[] = { NULL };

static const char *const *take_words(struct input *input, struct arena *arena)
{
	slurm_words words = {};

	for (struct input line = input_until(input, "\n"); line.size;) {
		struct input word = input_until(&line, " ");

		vector_push(&words, arena_text(arena, word.data, word.size));
	}
	return slurm_words_keep(&words, arena);
}

/* NULL if the call is refused. */
static const char *const *rewrite(const struct slurm_call *call, struct arena *arena)
{
	const struct slurm_limits limits = { (const char *[]){ "a", "b", NULL }, NODES_MAX,
					     MINUTES_MAX };
	struct failure failure = {};
	struct slurm_options options;
	slurm_words words = {};

	if (slurm_options_parse(call, arena, &options, &failure) ||
	    (call->command == SLURM_SBATCH &&
	     slurm_options_limit(&options, &limits, arena, &failure))) {
		require(failure.text[0]);
		return NULL;
	}
	slurm_options_write(&options, arena, &words);
	return slurm_words_keep(&words, arena);
}

static void check_limits(const char *const *words)
{
	unsigned int stated = 0;

	for (const char *value; *words; words++) {
		if ((value = after_prefix(*words, "--partition=")))
			require(!value[strspn(value, "ab,")] && !strstr(value, "ab"));
		else if ((value = after_prefix(*words, "--nodes=")))
			require(strlen(value) == strlen("1-1") && value[0] > '0' &&
				value[2] <= '0' + NODES_MAX);
		else if ((value = after_prefix(*words, "--time=")))
			require(!strpbrk(value, ":-") &&
				strtoul(value, NULL, 10) - 1 < MINUTES_MAX);
		stated += value != NULL;
	}
	require(stated == 3);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(arena_clear) struct arena arena = {};
	struct input input = INPUT(data, size);
	struct slurm_call call = { .command = input_byte(&input) % SLURM_COMMAND_COUNT };
	const char *const *words, *const *again;

	call.arguments = take_words(&input, &arena);
	call.environment = take_words(&input, &arena);
	call.script = input.size ? arena_text(&arena, input.data, input.size) : NULL;
	words = rewrite(&call, &arena);
	if (!words)
		return 0;
	if (call.command == SLURM_SBATCH)
		check_limits(words);

	again = rewrite(&(struct slurm_call){ call.command, words, nothing }, &arena);
	for (require(again); *words; words++, again++) {
		require(*again && streq(*again, *words) && after_prefix(*words, "--"));
		require(!strpbrk(*words, "/ \n;`$") ||
			strncasecmp(*words, "--format=", strlen("--format=")) == 0);
		require(!after_prefix(*words, "--mail-user") && !after_prefix(*words, "--output"));
	}
	require(!*again);
	return 0;
}
