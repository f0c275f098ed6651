// SPDX-License-Identifier: Apache-2.0
#include "tools/slurm/streams.h"

#include <sys/utsname.h>

/* Slurm's own. */
#define WIDTH_MAX 10U
#define NO_ARRAY_TASK "4294967294"

const char *const stream_names[STDIO_COUNT] = { "input", "output", "error" };

struct slurm_streams streams_choose(const struct slurm_call *call,
				    const struct slurm_options *options)
{
	struct slurm_streams streams = {
		.append = strspn(slurm_option(options, "open-mode") ?: "", "aA") > 0,
	};
	const char *defaults[STDIO_COUNT] = { NULL };

	if (call->command == SLURM_SBATCH) {
		defaults[STDIN_FILENO] = "/dev/null";
		defaults[STDOUT_FILENO] =
			slurm_option(options, "array") ? "slurm-%A_%a.out" : "slurm-%j.out";
	}
	for (int fd = 0; fd < STDIO_COUNT; fd++) {
		const char *pattern = slurm_option(options, stream_names[fd]) ?: defaults[fd];

		if (!pattern && fd == STDERR_FILENO)
			pattern = streams.patterns[STDOUT_FILENO];
		else if (pattern && strcasecmp(pattern, "none") == 0)
			pattern = "/dev/null";
		else if (pattern && call->command == SLURM_SRUN &&
			 (strcasecmp(pattern, "all") == 0 || streq(pattern, "-")))
			pattern = NULL;
		streams.patterns[fd] = pattern;
		streams.opened_by_caller[fd] =
			pattern && call->command == SLURM_SRUN && !strchr(pattern, '%');
	}
	return streams;
}

static const char *short_host_name(struct arena *arena)
{
	struct utsname host = {};

	uname(&host);
	return arena_text(arena, host.nodename, strcspn(host.nodename, "."));
}

static const char *value_of(char letter, struct arena *arena)
{
	const char *job = getenv("SLURM_JOB_ID") ?: "";
	const char *step = getenv("SLURM_STEP_ID");

	switch (letter) {
	case '%':
		return "%";
	case 'A':
		return getenv("SLURM_ARRAY_JOB_ID") ?: job;
	case 'a':
		return getenv("SLURM_ARRAY_TASK_ID") ?: NO_ARRAY_TASK;
	case 'J':
		return step ? arena_format(arena, "%s.%s", job, step) : job;
	case 'j':
		return job;
	case 'N':
		return short_host_name(arena);
	case 'n':
		return getenv("SLURM_NODEID");
	case 's':
		return step ?: "batch";
	case 't':
		return getenv("SLURM_PROCID");
	case 'u':
		return getenv("SLURM_JOB_USER");
	case 'x':
		return getenv("SLURM_JOB_NAME");
	default:
		return NULL;
	}
}

const char *stream_expand(const char *pattern, struct arena *arena)
{
	AUTO(free) VECTOR(char) path = { 0 };
	/* One backslash anywhere turns every replacement off. */
	bool is_literal = strchr(pattern, '\\');

	for (; *pattern; pattern++) {
		const char *letter = pattern + 1, *value = NULL;
		uint32_t width = 0;

		if (*pattern == '%' && !is_literal) {
			slurm_take_number(&letter, &width);
			value = value_of(*letter, arena);
		}
		if (!value) {
			if (*pattern != '\\')
				vector_push(&path, *pattern);
			continue;
		}
		for (size_t digits = strspn(value, "0123456789");
		     digits && !strchr("Nux", *letter) && digits < MIN(width, WIDTH_MAX); digits++)
			vector_push(&path, '0');
		while (*value)
			vector_push(&path, *value++);
		pattern = letter;
	}
	return path.count ? arena_text(arena, path.items, path.count) : "";
}

bool stream_is_per_task(const char *pattern)
{
	for (const char *at = pattern; (at = strchr(at, '%')); at += *at != '\0') {
		at += 1 + strspn(at + 1, "0123456789");
		if (*at == 't')
			return !strchr(pattern, '\\');
	}
	return false;
}
