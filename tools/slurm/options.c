// SPDX-License-Identifier: Apache-2.0
#include "tools/slurm/options.h"

#include <ctype.h>

#define VALUE_LENGTH_MAX 65536
#define SCRIPT_WORDS_MAX 4096
#define BLANKS " \t\v\f\r"
#define MAIL_TYPES_LENGTH_MAX 1024

enum option_flag {
	SBATCH = 1 << SLURM_SBATCH,
	SRUN = 1 << SLURM_SRUN,
	SQUEUE = 1 << SLURM_SQUEUE,
	SCANCEL = 1 << SLURM_SCANCEL,
	JOB = SBATCH | SRUN,
	QUERY = SQUEUE | SCANCEL,
	/* osbpf acts on it, and Slurm never sees it. */
	OWN = 1 << SLURM_COMMAND_COUNT,
	PERSON_ONLY = OWN << 1,
};

/* Words and expressions reach a site's prologs and mail programs, which are often scripts. */
enum value_kind {
	NONE,
	OPTIONAL_WORD,
	WORD,
	EXPRESSION,
	TEXT,
};

static const struct option {
	const char *name;
	char letter;
	unsigned int flags;
	enum value_kind kind;
	const char *variable; /* what follows SBATCH_ and its kin, if it is not the name */
} table[] = {
	// clang-format off
	{ "help",             'h', JOB | OWN,         NONE, NULL },
	{ "help",             0,   QUERY | OWN,       NONE, NULL },
	{ "version",          'V', JOB | QUERY | OWN, NONE, NULL },

	{ "chdir",            'D', JOB | OWN,    TEXT, NULL },
	{ "error",            'e', JOB | OWN,    TEXT, NULL },
	{ "export",           0,   JOB | OWN,    TEXT, "EXPORT_ENV" },
	{ "input",            'i', JOB | OWN,    TEXT, NULL },
	{ "open-mode",        0,   JOB | OWN,    WORD, NULL },
	{ "output",           'o', JOB | OWN,    TEXT, NULL },
	{ "ignore-pbs",       0,   SBATCH | OWN, NONE, NULL },
	{ "parsable",         0,   SBATCH | OWN, NONE, NULL },
	{ "quiet",            'Q', SBATCH | OWN, NONE, NULL },
	{ "wrap",             0,   SBATCH | OWN, TEXT, NULL },

	{ "constraint",       'C', JOB, EXPRESSION,    NULL },
	{ "cores-per-socket", 0,   JOB, WORD,          NULL },
	{ "cpus-per-gpu",     0,   JOB, WORD,          NULL },
	{ "cpus-per-task",    'c', JOB, WORD,          NULL },
	{ "distribution",     'm', JOB, EXPRESSION,    NULL },
	{ "exclude",          'x', JOB, EXPRESSION,    NULL },
	{ "exclusive",        0,   JOB, OPTIONAL_WORD, NULL },
	{ "gpu-bind",         0,   JOB, WORD,          NULL },
	{ "gpus",             'G', JOB, WORD,          NULL },
	{ "gpus-per-node",    0,   JOB, WORD,          NULL },
	{ "gpus-per-task",    0,   JOB, WORD,          NULL },
	{ "gres",             0,   JOB, WORD,          NULL },
	{ "gres-flags",       0,   JOB, WORD,          NULL },
	{ "hint",             0,   JOB, WORD,          NULL },
	{ "job-name",         'J', JOB, WORD,          NULL },
	{ "mem",              0,   JOB, WORD,          "MEM_PER_NODE" },
	{ "mem-bind",         0,   JOB, WORD,          NULL },
	{ "mem-per-cpu",      0,   JOB, WORD,          NULL },
	{ "mem-per-gpu",      0,   JOB, WORD,          NULL },
	{ "nodelist",         'w', JOB, EXPRESSION,    NULL },
	{ "nodes",            'N', JOB, WORD,          NULL },
	{ "ntasks",           'n', JOB, WORD,          NULL },
	{ "ntasks-per-core",  0,   JOB, WORD,          NULL },
	{ "ntasks-per-gpu",   0,   JOB, WORD,          NULL },
	{ "ntasks-per-node",  0,   JOB, WORD,          NULL },
	{ "ntasks-per-socket", 0,  JOB, WORD,          NULL },
	{ "overcommit",       'O', JOB, NONE,          NULL },
	{ "oversubscribe",    's', JOB, NONE,          NULL },
	{ "sockets-per-node", 0,   JOB, WORD,          NULL },
	{ "threads-per-core", 0,   JOB, WORD,          NULL },
	{ "time",             't', JOB, WORD,          "TIMELIMIT" },

	{ "account",          'A', SBATCH | QUERY, WORD,          NULL },
	{ "partition",        'p', SBATCH | QUERY, WORD,          NULL },
	{ "qos",              'q', SBATCH | QUERY, WORD,          NULL },
	{ "array",            'a', SBATCH,         WORD,          "ARRAY_INX" },
	{ "begin",            'b', SBATCH,         WORD,          NULL },
	{ "dependency",       'd', SBATCH,         EXPRESSION,    NULL },
	{ "hold",             'H', SBATCH,         NONE,          NULL },
	{ "kill-on-invalid-dep", 0, SBATCH,        WORD,          NULL },
	{ "licenses",         'L', SBATCH,         WORD,          NULL },
	{ "mail-type",        0,   SBATCH,         WORD,          NULL },
	{ "mincpus",          0,   SBATCH,         WORD,          NULL },
	{ "nice",             0,   SBATCH,         OPTIONAL_WORD, NULL },
	{ "no-requeue",       0,   SBATCH,         NONE,          NULL },
	{ "requeue",          0,   SBATCH,         NONE,          NULL },
	{ "signal",           0,   SBATCH,         WORD,          NULL },
	{ "test-only",        0,   SBATCH,         NONE,          NULL },
	{ "tmp",              0,   SBATCH,         WORD,          NULL },
	{ "use-min-nodes",    0,   SBATCH,         NONE,          NULL },
	{ "wait",             'W', SBATCH,         NONE,          NULL },

	/* A job's name, mailed to any address, would carry data out. */
	{ "mail-user",        0,   SBATCH | PERSON_ONLY,       WORD, NULL },
	{ "reservation",      0,   SBATCH | PERSON_ONLY,       WORD, NULL },
	{ "wckey",            0,   SBATCH | PERSON_ONLY,       WORD, NULL },
	{ "osbpf-policy",     0,   SBATCH | PERSON_ONLY | OWN, TEXT, NULL },

	{ "cpu-bind",         0,   SRUN,           WORD,          NULL },
	{ "exact",            0,   SRUN,           NONE,          NULL },
	{ "kill-on-bad-exit", 'K', SRUN,           OPTIONAL_WORD, NULL },
	{ "label",            'l', SRUN,           NONE,          NULL },
	{ "overlap",          0,   SRUN,           NONE,          NULL },
	{ "quiet",            'Q', SRUN | SCANCEL, NONE,          NULL },
	{ "relative",         'r', SRUN,           WORD,          NULL },
	{ "unbuffered",       'u', SRUN,           NONE,          NULL },
	{ "wait",             'W', SRUN,           WORD,          NULL },

	{ "me",               0,   QUERY,        NONE,       NULL },
	{ "name",             'n', QUERY,        WORD,       "NAMES" },
	{ "nodelist",         'w', QUERY,        EXPRESSION, NULL },
	{ "user",             'u', QUERY,        WORD,       "USERS" },
	{ "all",              'a', SQUEUE,       NONE,       NULL },
	{ "array",            'r', SQUEUE,       NONE,       NULL },
	{ "format",           'o', SQUEUE,       TEXT,       NULL },
	{ "Format",           'O', SQUEUE,       TEXT,       "FORMAT2" },
	{ "job",              0,   SQUEUE | OWN, WORD,       NULL },
	{ "jobs",             'j', SQUEUE | OWN, WORD,       NULL },
	{ "long",             'l', SQUEUE,       NONE,       NULL },
	{ "noconvert",        0,   SQUEUE,       NONE,       NULL },
	{ "noheader",         'h', SQUEUE,       NONE,       NULL },
	{ "sort",             'S', SQUEUE,       WORD,       NULL },
	{ "start",            0,   SQUEUE,       NONE,       NULL },
	{ "states",           't', SQUEUE,       WORD,       NULL },
	{ "batch",            'b', SCANCEL,      NONE,       NULL },
	{ "full",             'f', SCANCEL,      NONE,       NULL },
	{ "signal",           's', SCANCEL,      WORD,       NULL },
	{ "state",            't', SCANCEL,      WORD,       NULL },
	// clang-format on
};
_Static_assert(ARRAY_SIZE(table) <= SLURM_OPTIONS_MAX, "a value for each option");

#define TABLE_FOREACH(option)                                                                      \
	for (const struct option *(option) = table; (option) < table + ARRAY_SIZE(table);          \
	     (option)++)

struct pair {
	const char *one, *other;
};

/* Each undoes the other. */
static const struct pair opposites[] = {
	{ "requeue", "no-requeue" },
	{ "exclusive", "oversubscribe" },
	{ "me", "user" },
};

/* A variable for one is void beside an option for the other. Slurm judges any other meeting. */
static const struct pair rivals[] = {
	{ "mem", "mem-per-cpu" },
	{ "mem", "mem-per-gpu" },
	{ "mem-per-cpu", "mem-per-gpu" },
	{ "hint", "threads-per-core" },
	{ "hint", "ntasks-per-core" },
	{ "hint", "cpu-bind" },
	{ "format", "Format" },
	{ "format", "long" },
	{ "format", "start" },
	{ "Format", "long" },
	{ "Format", "start" },
};

/* The value of a flag that a variable has turned off, until all places have been read. */
static const char turned_off[] = "off";

struct parser {
	struct arena *arena;
	const struct slurm_call *call;
	struct slurm_options options;
	const char *place; /* for messages */
	enum slurm_origin origin;
	struct failure *failure;
};

const char *const *slurm_words_keep(slurm_words *words, struct arena *arena)
{
	const char *const *kept;

	vector_push(words, NULL);
	kept = arena_copy(arena, words->items, words->count * sizeof(*words->items));
	free(words->items);
	*words = (slurm_words){ 0 };
	return kept;
}

static bool is_offered(const struct option *option, enum slurm_command command, bool by_person)
{
	return option->flags & 1U << command && (by_person || !(option->flags & PERSON_ONLY));
}

/* By long name if there is one, else by letter. */
static const struct option *find(const struct parser *parser, const char *name, size_t length,
				 char letter)
{
	TABLE_FOREACH(option)
	{
		/* A script that names a policy was not going to be confined otherwise. */
		bool by_person = parser->call->by_person &&
				 (parser->origin != SLURM_FROM_SCRIPT || option->flags & OWN);

		if (is_offered(option, parser->call->command, by_person) &&
		    (name ? strlen(option->name) == length && !memcmp(option->name, name, length)
			  : option->letter == letter))
			return option;
	}
	return NULL;
}

static int refuse(struct parser *parser, const char *dashes, const char *name, size_t length)
{
	return fail(parser->failure, EINVAL, "%s%.*s%s is not allowed under an osbpf policy",
		    dashes, (int)MIN(length, 80), name, parser->place);
}

/* Where `options` has a value for the other of the pair; NULL if nowhere. */
static const char **find_partner(const struct parser *parser, struct slurm_options *options,
				 const struct option *option, const struct pair *pair)
{
	const char *name = streq(option->name, pair->one)     ? pair->other
			   : streq(option->name, pair->other) ? pair->one
							      : NULL;
	const struct option *partner = name ? find(parser, name, strlen(name), 0) : NULL;

	return partner && options->values[partner - table] ? &options->values[partner - table]
							   : NULL;
}

static const char **find_opposite(const struct parser *parser, struct slurm_options *options,
				  const struct option *option)
{
	const char **value = NULL;

	for (size_t i = 0; !value && i < ARRAY_SIZE(opposites); i++)
		value = find_partner(parser, options, option, &opposites[i]);
	return value;
}

static void set(const struct parser *parser, struct slurm_options *found,
		const struct option *option, const char *value)
{
	const char **opposite = find_opposite(parser, found, option);

	if (opposite)
		*opposite = NULL;
	found->values[option - table] = value;
}

/* They add up, from every place. In one list, NONE would void the rest. */
static int add_mail_types(struct parser *parser, const char **types, const char *more)
{
	if (!*types || strcasestr(*types, "NONE"))
		*types = more;
	else if (strlen(*types) + strlen(more) >= MAIL_TYPES_LENGTH_MAX)
		return fail(parser->failure, EINVAL,
			    "--mail-type takes at most %d characters in all",
			    MAIL_TYPES_LENGTH_MAX);
	else if (!strcasestr(more, "NONE"))
		*types = arena_format(parser->arena, "%s,%s", *types, more);
	return 0;
}

static int store(struct parser *parser, struct slurm_options *found, const struct option *option,
		 const char *value)
{
	const char *allowed =
		option->kind == EXPRESSION ? SLURM_EXPRESSION_CHARACTERS : SLURM_WORD_CHARACTERS;
	size_t length = value ? strlen(value) : 0;

	if (option->kind == NONE ? value != NULL : option->kind != OPTIONAL_WORD && !length)
		return fail(parser->failure, EINVAL, "--%s%s %s", option->name, parser->place,
			    option->kind == NONE ? "takes no value" : "needs a value");
	if (length > VALUE_LENGTH_MAX && !streq(option->name, "wrap"))
		return fail(parser->failure, EINVAL, "--%s%s takes at most %d characters",
			    option->name, parser->place, VALUE_LENGTH_MAX);
	if (value && option->kind != TEXT && value[strspn(value, allowed)])
		return fail(parser->failure, EINVAL, "--%s%s takes only letters, digits and %s",
			    option->name, parser->place, strchr(allowed, '_'));
	if (value && streq(option->name, "mail-type"))
		return add_mail_types(parser, &parser->options.values[option - table], value);
	set(parser, found, option, value ?: "");
	return 0;
}

static const char *take_value(const struct option *option, const char *const **next)
{
	return option->kind > OPTIONAL_WORD && **next ? *(*next)++ : NULL;
}

static int read_long(struct parser *parser, struct slurm_options *found, const char *name,
		     const char *const **next)
{
	size_t length = strcspn(name, "=");
	const struct option *option = find(parser, name, length, 0);

	if (!option)
		return refuse(parser, "--", name, length);
	return store(parser, found, option,
		     name[length] ? name + length + 1 : take_value(option, next));
}

static int read_letters(struct parser *parser, struct slurm_options *found, const char *letters,
			const char *const **next)
{
	int err = 0;

	for (; !err && *letters; letters++) {
		const struct option *option = find(parser, NULL, 0, *letters);

		if (!option)
			return refuse(parser, "-", letters, 1);
		if (option->kind != NONE)
			return store(parser, found, option,
				     letters[1] ? letters + 1 : take_value(option, next));
		err = store(parser, found, option, NULL);
	}
	return err;
}

/* The places are read in order of rank, so this keeps what an earlier one gave. */
static void merge(struct parser *parser, const struct slurm_options *found)
{
	for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
		if (!found->values[i] || parser->options.values[i] ||
		    find_opposite(parser, &parser->options, &table[i]))
			continue;
		parser->options.values[i] = found->values[i];
		parser->options.origins[i] = parser->origin;
	}
}

/* What follows a script or a command is its own; options may follow job ids. */
static int read_words(struct parser *parser, const char *const *next, slurm_words *operands)
{
	struct slurm_options found = { 0 };
	bool has_ended = false;
	int err = 0;

	while (!err && *next) {
		const char *word = *next++;

		if (has_ended || word[0] != '-' || !word[1]) {
			vector_push(operands, word);
			has_ended |= (JOB & 1U << parser->call->command) != 0;
		} else if (streq(word, "--")) {
			has_ended = true;
		} else if (word[1] == '-') {
			err = read_long(parser, &found, word + 2, &next);
		} else {
			err = read_letters(parser, &found, word + 1, &next);
		}
	}
	merge(parser, &found);
	return err;
}

static bool spells(const char *variable, size_t length, const char *name)
{
	for (size_t i = 0; i < length; i++)
		if (!name[i] ||
		    variable[i] != (name[i] == '-' ? '_' : toupper((unsigned char)name[i])))
			return false;
	return !name[length];
}

static const struct option *find_variable(const struct parser *parser, const char *name,
					  size_t length)
{
	TABLE_FOREACH(option)
	{
		if (is_offered(option, parser->call->command, parser->call->by_person) &&
		    !streq(option->name, "wrap") &&
		    (spells(name, length, option->name) ||
		     (option->variable && spells(name, length, option->variable))))
			return option;
	}
	return NULL;
}

/* Each command has its own rule. */
static bool turns_on(enum slurm_command command, const char *value)
{
	char *end;

	if (command == SLURM_SQUEUE)
		return true;
	if (command == SLURM_SCANCEL)
		return strcasecmp(value, "true") == 0 || strcasecmp(value, "T") == 0;
	return !*value || strcasecmp(value, "yes") == 0 || (strtol(value, &end, 10) && !*end);
}

/* `entry` is NAME=VALUE, and `name` points past its prefix. */
static int read_variable(struct parser *parser, struct slurm_options *found, const char *entry,
			 const char *name)
{
	size_t length = strcspn(name, "=");
	const struct option *option = find_variable(parser, name, length);
	const char *value = name + length + 1;

	if (!name[length] || (!*value && (!option || option->kind > OPTIONAL_WORD)))
		return 0;
	if (!option)
		return refuse(parser, "", entry, strcspn(entry, "="));
	if (option->kind != NONE)
		return store(parser, found, option, value);
	set(parser, found, option, turns_on(parser->call->command, value) ? "" : turned_off);
	return 0;
}

static int read_variables(struct parser *parser, const char *start)
{
	struct slurm_options found = { 0 };
	int err = 0;

	for (const char *const *entry = parser->call->environment; !err && *entry; entry++)
		if (after_prefix(*entry, start))
			err = read_variable(parser, &found, *entry, strchr(*entry, '_') + 1);
	merge(parser, &found);
	return err;
}

/* Slurm's commands never get this environment; but see add_step_variables() in submit.c. */
static int read_environment(struct parser *parser)
{
	/* How the entries begin, in order of rank. */
	static const char *const starts[SLURM_COMMAND_COUNT][4] = {
		[SLURM_SBATCH] = { "SBATCH_", "SLURM_HINT=" },
		[SLURM_SRUN] = { "SRUN_", "SLURM_EXPORT_ENV=", "SLURM_OPEN_MODE=" },
		[SLURM_SQUEUE] = { "SQUEUE_" },
		[SLURM_SCANCEL] = { "SCANCEL_" },
	};
	int err = 0;

	parser->place = " (in the environment)";
	parser->origin = SLURM_FROM_ENVIRONMENT;
	for (const char *const *start = starts[parser->call->command]; !err && *start; start++)
		err = read_variables(parser, *start);
	return err;
}

/* Splits in place, with sbatch's quotes, escapes and comments. */
static int split_line(struct parser *parser, char *line, slurm_words *words)
{
	for (line += strspn(line, BLANKS); *line && *line != '#'; line += strspn(line, BLANKS)) {
		char *word = line, *out = line;
		char quote = 0;

		for (; *line && (quote || !strchr(BLANKS "#", *line)); line++) {
			if (*line == '\\' && line[1])
				*out++ = *++line;
			else if (quote ? *line == quote : *line == '"' || *line == '\'')
				quote = (char)(quote ? 0 : *line);
			else
				*out++ = *line;
		}
		if (quote)
			return fail(parser->failure, EINVAL, "a %c%s is not closed", quote,
				    parser->place);
		if (words->count == SCRIPT_WORDS_MAX)
			return fail(parser->failure, EINVAL, "#SBATCH lines hold at most %d words",
				    SCRIPT_WORDS_MAX);
		line = *line == '#' ? strchr(line, '\0') : line + (*line != '\0');
		*out = '\0';
		vector_push(words, word);
	}
	return 0;
}

static int read_script(struct parser *parser, const char *script, struct arena *arena)
{
	AUTO(free) slurm_words words = { 0 };
	AUTO(free) slurm_words strays = { 0 };
	char *rest = arena_text(arena, script, strlen(script));
	bool has_foreign_lines = false;
	int err = 0;

	parser->place = " (in an #SBATCH line)";
	parser->origin = SLURM_FROM_SCRIPT;
	if (!after_prefix(script, "#!"))
		return fail(parser->failure, EINVAL,
			    "the script's first line must be #! and the path of an interpreter");
	if (strstr(script, "\r\n"))
		return fail(parser->failure, EINVAL,
			    "the script has DOS line breaks (\\r\\n), which no shell can run");
	for (char *line; !err && (line = strsep(&rest, "\n"));) {
		const char *words_at =
			after_prefix(line, "#SBATCH") ?: after_prefix(line, "#SLURM");

		has_foreign_lines |= after_prefix(line, "#PBS") || after_prefix(line, "#BSUB");
		if (words_at)
			err = split_line(parser, line + (words_at - line), &words);
		else if (!strchr("#", line[strspn(line, BLANKS)]))
			break;
	}
	err = err ?: read_words(parser, slurm_words_keep(&words, arena), &strays);
	if (!err && has_foreign_lines &&
	    (slurm_option(&parser->options, "ignore-pbs") ?: turned_off) == turned_off)
		return fail(parser->failure, EINVAL,
			    "#PBS and #BSUB lines are not read; use #SBATCH, or give --ignore-pbs");
	if (!err && strays.count)
		return fail(parser->failure, EINVAL, "\"%.80s\"%s is not an option",
			    strays.items[0], parser->place);
	return err;
}

static bool is_outranked(struct parser *parser, const struct option *option)
{
	struct slurm_options *options = &parser->options;

	if (options->origins[option - table] != SLURM_FROM_ENVIRONMENT)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(rivals); i++) {
		const char **rival = find_partner(parser, options, option, &rivals[i]);

		if (rival && options->origins[rival - options->values] != SLURM_FROM_ENVIRONMENT)
			return true;
	}
	return false;
}

static void drop_void_variables(struct parser *parser)
{
	for (size_t i = 0; i < ARRAY_SIZE(table); i++)
		if (parser->options.values[i] == turned_off || is_outranked(parser, &table[i]))
			parser->options.values[i] = NULL;
}

bool slurm_split_export(const char *value, struct arena *arena, slurm_words *items)
{
	while (*value) {
		bool in_single = false, in_double = false;
		size_t length = 0, margin;

		/* To Slurm, neither kind of quote hides the other. */
		for (; value[length] && (in_single || in_double || value[length] != ',');
		     length++) {
			in_single ^= value[length] == '\'';
			in_double ^= value[length] == '"';
		}
		if (in_single || in_double)
			return false;
		margin = length > 1 && strchr("'\"", *value) && value[length - 1] == *value;
		vector_push(items, arena_text(arena, value + margin, length - 2 * margin));
		value += length + (value[length] != '\0');
	}
	return true;
}

/* Slurm never sees these options, and so cannot refuse them. */
static int check_own_values(struct parser *parser)
{
	static const char *const streams[] = { "input", "output", "error" };
	const char *mode = slurm_option(&parser->options, "open-mode");
	AUTO(free) slurm_words items = { 0 };

	if (mode && !strchr("aAtT", *mode))
		return fail(parser->failure, EINVAL, "--open-mode is append or truncate");
	if (!slurm_split_export(slurm_option(&parser->options, "export") ?: "", parser->arena,
				&items))
		return fail(parser->failure, EINVAL, "a quote in --export is not closed");
	for (size_t i = 0; parser->call->command == SLURM_SRUN && i < ARRAY_SIZE(streams); i++) {
		const char *path = slurm_option(&parser->options, streams[i]);

		if (path && !path[strspn(path, "0123456789")])
			return fail(
				parser->failure, EINVAL,
				"--%s cannot name a task under an osbpf policy; for a file, write ./%.20s",
				streams[i], path);
	}
	return 0;
}

int slurm_options_parse(const struct slurm_call *call, struct arena *arena,
			struct slurm_options *ret_options, struct failure *failure)
{
	struct parser parser = { .arena = arena, .call = call, .place = "", .failure = failure };
	AUTO(free) slurm_words operands = { 0 };
	int err = read_words(&parser, call->arguments, &operands) ?: read_environment(&parser);

	if (!err && call->command == SLURM_SBATCH && call->script &&
	    !slurm_option(&parser.options, "wrap"))
		err = read_script(&parser, call->script, arena);
	drop_void_variables(&parser);
	err = err ?: check_own_values(&parser);
	if (err)
		return err;
	parser.options.operands = slurm_words_keep(&operands, arena);
	*ret_options = parser.options;
	return 0;
}

const char *slurm_option(const struct slurm_options *options, const char *name)
{
	TABLE_FOREACH(option)
	{
		if (options->values[option - table] && streq(option->name, name))
			return options->values[option - table];
	}
	return NULL;
}

const char *slurm_callers_option(const struct slurm_options *options, const char *name)
{
	TABLE_FOREACH(option)
	{
		if (options->origins[option - table] == SLURM_FROM_SCRIPT &&
		    streq(option->name, name))
			return NULL;
	}
	return slurm_option(options, name);
}

static void set_for_sbatch(struct slurm_options *options, const char *name, const char *value)
{
	TABLE_FOREACH(option)
	{
		if (option->flags & SBATCH && streq(option->name, name))
			options->values[option - table] = value;
	}
}

static int limit_partitions(struct slurm_options *options, const struct slurm_limits *limits,
			    struct arena *arena, struct failure *failure)
{
	const char *given = slurm_option(options, "partition") ?: limits->partitions[0];
	char *rest = arena_text(arena, given, strlen(given));

	for (const char *name; (name = strsep(&rest, ","));) {
		const char *const *listed = limits->partitions;

		while (*listed && !streq(*listed, name))
			listed++;
		if (!*listed)
			return fail(failure, EINVAL,
				    "the policy's `slurm.partitions` lacks \"%.80s\"", name);
	}
	set_for_sbatch(options, "partition", given);
	return 0;
}

/* With no --nodes, these let Slurm choose a number; otherwise a job has one. */
static bool may_spread(const struct slurm_options *options)
{
	return slurm_option(options, "ntasks") || slurm_option(options, "gpus") ||
	       slurm_option(options, "nodelist");
}

static int limit_nodes(struct slurm_options *options, const struct slurm_limits *limits,
		       struct arena *arena, struct failure *failure)
{
	const char *text = slurm_option(options, "nodes");
	uint32_t least = 1, most = 1;

	if (text) {
		bool is_sound = slurm_take_number(&text, &least);

		most = least;
		if (is_sound && *text == '-') {
			text++;
			is_sound = slurm_take_number(&text, &most);
		}
		if (!is_sound || *text || !least || most < least)
			return fail(failure, EINVAL,
				    "--nodes takes a number, or a range such as 2-4");
	} else if (may_spread(options)) {
		most = limits->nodes_max;
		set_for_sbatch(options, "use-min-nodes", "");
	}
	if (most > limits->nodes_max)
		return fail(failure, EINVAL,
			    "%u nodes are more than the policy's `slurm.max_nodes`, %u", most,
			    limits->nodes_max);
	set_for_sbatch(options, "nodes", arena_format(arena, "%u-%u", least, most));
	return 0;
}

static int limit_time(struct slurm_options *options, const struct slurm_limits *limits,
		      struct arena *arena, struct failure *failure)
{
	const char *text = slurm_option(options, "time");
	uint32_t minutes = limits->minutes_max;

	if (text && (slurm_parse_time(text, &minutes) || minutes > limits->minutes_max))
		return fail(failure, EINVAL,
			    "--time=%.80s is not a time within the policy's `slurm.max_time`, "
			    "%u minutes",
			    text, limits->minutes_max);
	set_for_sbatch(options, "time", arena_format(arena, "%u", minutes));
	return 0;
}

int slurm_options_limit(struct slurm_options *options, const struct slurm_limits *limits,
			struct arena *arena, struct failure *failure)
{
	int err = limit_partitions(options, limits, arena, failure);

	err = err ?: limit_nodes(options, limits, arena, failure);
	return err ?: limit_time(options, limits, arena, failure);
}

void slurm_options_write(const struct slurm_options *options, struct arena *arena,
			 slurm_words *words)
{
	TABLE_FOREACH(option)
	{
		const char *value = options->values[option - table];

		if (value && !(option->flags & OWN))
			vector_push(words, arena_format(arena, "--%s%s%s", option->name,
							*value ? "=" : "", value));
	}
}

void slurm_options_list(enum slurm_command command, slurm_words *names)
{
	TABLE_FOREACH(option)
	{
		if (is_offered(option, command, false))
			vector_push(names, option->name);
	}
}
