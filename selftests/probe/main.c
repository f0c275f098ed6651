// SPDX-License-Identifier: Apache-2.0
/* Usage: probe OPERATION ARGUMENT..., or the same on each input line, separated by tabs. */
#include "selftests/probe/probe.h"

#include <err.h>
#include <signal.h>

#define WORDS_MAX 32
#define EXIT_USAGE 2

static struct probe_operation *operations;

static const struct probe_operation *find_operation(const char *name)
{
	const struct probe_operation *operation = operations;

	while (operation && !streq(operation->name, name))
		operation = operation->next;
	return operation;
}

void probe_register(struct probe_operation *operation)
{
	if (find_operation(operation->name))
		errx(EXIT_USAGE, "%s is defined twice", operation->name);
	operation->next = operations;
	operations = operation;
}

int probe_number(const char *text)
{
	char *end;
	long number = strtol(text, &end, 0);

	if (end == text || *end)
		errx(EXIT_USAGE, "%s is not a number", text);
	return (int)number;
}

const struct probe_operation *probe_find(char **words)
{
	const struct probe_operation *operation = find_operation(words[0]);

	if (!operation)
		errx(EXIT_USAGE, "unknown operation %s", words[0]);
	for (int i = 1; i <= operation->argument_count; i++)
		if (!words[i])
			errx(EXIT_USAGE, "%s takes %d arguments", words[0],
			     operation->argument_count);
	return operation;
}

/* Prints "ERRNO VALUE". */
static void perform(char **words)
{
	const struct probe_operation *operation = probe_find(words);
	long value;

	errno = 0;
	value = operation->perform(words + 1);
	if (value < 0 && !errno)
		errx(EXIT_USAGE, "%s failed without an errno", words[0]);
	printf("%d %ld\n", value < 0 ? errno : 0, value);
	fflush(stdout);
}

static void perform_line(char *line)
{
	char *words[WORDS_MAX + 1] = {};
	int count = 0;

	line[strcspn(line, "\n")] = '\0';
	do
		words[count++] = strsep(&line, "\t");
	while (line && count < WORDS_MAX);
	perform(words);
}

int main(int argc, char **argv)
{
	AUTO(free) char *line = NULL;
	size_t capacity = 0;

	signal(SIGPIPE, SIG_IGN);
	if (argc > 1)
		perform(argv + 1);
	else
		while (getline(&line, &capacity, stdin) > 0)
			perform_line(line);
	return 0;
}
