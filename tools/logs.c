// SPDX-License-Identifier: Apache-2.0
#include "controller/audit/format.h"
#include "controller/audit/verify.h"
#include "tools/command.h"
#include "tools/log_query.h"
#include "tools/log_summary.h"

#include <ctype.h>
#include <inttypes.h>
#include <pwd.h>
#include <time.h>

#define OUTPUT_BUFFER_SIZE (64U << 10)

enum long_option {
	OPTION_UNTIL = 256,
	OPTION_VERDICT,
	OPTION_SUMMARY,
	OPTION_VERIFY,
};

struct arguments {
	struct log_query query;
	bool json, summary, verify;
};

static const struct argp_option options[] = {
	{ .name = "denied", 'd', .doc = "Only denials; the same as --verdict denied" },
	{ .name = "verdict", OPTION_VERDICT, "LIST", .doc = "Of allowed, denied, audited, failed" },
	{ .name = "kind",
	  'k',
	  "LIST",
	  .doc = "Of file, exec, process, connect, dns, request, credential, policy, lifecycle, lost" },
	{ .name = "since",
	  's',
	  "TIME",
	  .doc = "An age (30s, 5m, 2h, 7d), a time (2026-01-31, 2026-01-31T09:30:00Z) or @SECONDS" },
	{ .name = "until", OPTION_UNTIL, "TIME", .doc = "As --since" },
	{ .name = "follow", 'f', .doc = "Go on printing events as they happen" },
	{ .name = "json", 'j', .doc = "Print one OCSF event a line" },
	{ .name = "summary", OPTION_SUMMARY, .doc = "Print totals and the commonest violations" },
	{ .name = "verify", OPTION_VERIFY, .doc = "Check the whole log for edits and gaps (root)" },
	{},
};

/* This and the next give seconds since the epoch, or a negative number. */
static double parse_age(const char *text)
{
	static const char units[] = "smhdw";
	static const double seconds[] = { 1, 60, 60 * 60, 24 * 60 * 60, 7 * 24 * 60 * 60 };
	double age = 0;

	do {
		char *end;
		double amount = strtod(text, &end);
		const char *unit =
			isdigit((unsigned char)*text) && *end ? strchr(units, *end) : NULL;

		if (!unit)
			return -1;
		age += amount * seconds[unit - units];
		text = end + 1;
	} while (*text);
	return MAX((double)audit_now() / AUDIT_SECOND - age, 0);
}

/* Local time, unless it ends in Z or an offset. */
static double parse_date(const char *text)
{
	static const char *const formats[] = { "%FT%T", "%F %T", "%FT%R", "%F %R", "%F" };

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		struct tm parts = { .tm_isdst = -1 }, zone = { 0 };
		char *rest = strptime(text, formats[i], &parts);
		double fraction;

		if (!rest)
			continue;
		fraction = *rest == '.' ? strtod(rest, &rest) : 0;
		if (!*rest)
			return (double)mktime(&parts) + fraction;
		rest = strptime(rest, "%z", &zone);
		if (rest && !*rest)
			return (double)(timegm(&parts) - zone.tm_gmtoff) + fraction;
	}
	return -1;
}

static uint64_t parse_time(const struct argp_state *state, const char *text)
{
	double seconds;
	char *end;

	if (text[0] == '@' && isdigit((unsigned char)text[1])) {
		seconds = strtod(text + 1, &end);
		seconds = *end ? -1 : seconds;
	} else {
		seconds = MAX(parse_age(text), parse_date(text));
	}
	if (seconds < 0 || seconds > (double)INT64_MAX / AUDIT_SECOND)
		argp_error(state,
			   "'%s' is not a time; give an age such as 5m, or 2026-01-31T09:30:00Z",
			   text);
	return MAX((uint64_t)(seconds * AUDIT_SECOND), 1);
}

static uint32_t parse_words(const struct argp_state *state, char *list, const char *what,
			    const char *const *names, size_t count)
{
	uint32_t mask = 0;

	for (const char *word; (word = strsep(&list, ","));) {
		size_t i = 0;

		while (i < count && !streq(word, names[i]))
			i++;
		if (i == count)
			argp_error(state, "'%s' is not a %s; --help lists them", word, what);
		mask |= 1U << i;
	}
	return mask;
}

static void parse_name(const struct argp_state *state, char *text, struct log_query *query)
{
	char *slash = strchr(text, '/'), *end;
	const struct passwd *user;

	query->name = slash ? slash + 1 : text;
	if (!slash)
		return;
	*slash = '\0';
	user = getpwnam(text);
	query->by_owner = true;
	query->owner = user ? user->pw_uid : (uid_t)strtoul(text, &end, 10);
	if (!user && (*end || end == text))
		argp_error(state, "there is no user '%s'", text);
}

static void check_combination(const struct argp_state *state, const struct arguments *arguments)
{
	const struct log_query *query = &arguments->query;

	if (query->follow && (arguments->summary || query->until_ns))
		argp_error(state, "--follow goes with neither --summary nor --until");
	if (arguments->verify &&
	    (query->name || query->kinds || query->verdicts || query->since_ns || query->until_ns ||
	     query->follow || arguments->summary))
		argp_error(state, "--verify checks the whole log, and goes only with --json");
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct arguments *arguments = state->input;
	struct log_query *query = &arguments->query;

	if (key == 'd')
		query->verdicts |= 1U << AUDIT_VERDICT_DENIED;
	else if (key == OPTION_VERDICT)
		query->verdicts |= parse_words(state, argument, "verdict", audit_verdict_names,
					       AUDIT_VERDICT_COUNT);
	else if (key == 'k')
		query->kinds |=
			parse_words(state, argument, "kind", audit_kind_names, AUDIT_KIND_COUNT);
	else if (key == 's')
		query->since_ns = parse_time(state, argument);
	else if (key == OPTION_UNTIL)
		query->until_ns = parse_time(state, argument);
	else if (key == 'f')
		query->follow = true;
	else if (key == 'j')
		arguments->json = true;
	else if (key == OPTION_SUMMARY)
		arguments->summary = true;
	else if (key == OPTION_VERIFY)
		arguments->verify = true;
	else if (key == ARGP_KEY_ARG && state->arg_num == 0)
		parse_name(state, argument, query);
	else if (key == ARGP_KEY_END)
		check_combination(state, arguments);
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static void print_event(const struct audit_label *label, const struct audit_event *event,
			uint64_t sequence, void *context)
{
	static struct audit_line line;
	const struct arguments *arguments = context;

	line.size = 0;
	if (arguments->json)
		audit_format_ocsf(&line, label, event, sequence);
	else
		audit_format_text(&line, label, event);
	line_add(&line, "\n");
	fwrite_unlocked(line.text, 1, line.size, stdout);
}

static void print_proof(const struct audit_proof *proof, bool json)
{
	static struct audit_line hash;
	uint64_t last = proof->head.sequence - 1;

	line_add_hex(&hash, proof->head.hash, sizeof(proof->head.hash));
	if (json) {
		AUTO(json_decref)
		json_t *object = json_pack("{s:b, s:I, s:I, s:s}", "intact", true, "first",
					   (json_int_t)proof->first_sequence, "last",
					   (json_int_t)last, "hash", line_string(&hash));

		print_json(object);
	} else {
		printf("intact: records %" PRIu64 " to %" PRIu64 ", chain hash %s\n",
		       proof->first_sequence, last, line_string(&hash));
	}
}

static int verify(bool json)
{
	AUTO(close) int dir_fd = -1;
	struct audit_proof proof;
	struct failure failure;
	int err;

	if (geteuid()) {
		report("only root can verify the log, which holds everyone's events");
		return EXIT_FAILURE;
	}
	if (log_open_directory(true, &dir_fd))
		return EXIT_FAILURE;
	err = audit_verify(dir_fd, &proof, &failure);
	if (!err) {
		print_proof(&proof, json);
		return 0;
	}
	if (json) {
		AUTO(json_decref)
		json_t *object = json_pack("{s:b, s:s}", "intact", false, "problem", failure.text);

		print_json(object);
	}
	report("%s", failure.text);
	return EXIT_FAILURE;
}

static int logs_main(int argc, char **argv)
{
	static const struct argp argp = {
		options, parse_option, "[[USER/]NAME]",
		.doc = "Show the audit log, or one sandbox's part of it."
	};
	static char buffer[OUTPUT_BUFFER_SIZE];
	struct arguments arguments = { .query = { .visit = print_event, .context = &arguments } };
	struct log_query *query = &arguments.query;
	struct log_summary summary = { 0 };
	int status;

	argp_parse(&argp, argc, argv, 0, NULL, &arguments);
	if (arguments.verify)
		return verify(arguments.json);
	if (arguments.summary) {
		query->visit = log_summary_add;
		query->context = &summary;
	}

	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	status = log_query_run(query);
	log_summary_finish(&summary, arguments.json);
	fflush(stdout);
	if (query->lost)
		report("%" PRIu64 " events were lost and may be missing here; see --kind lost",
		       query->lost);
	if (!status && query->name && !query->name_seen && !query->since_ns)
		report("the log has no events of a sandbox named '%s'", query->name);
	return status;
}
COMMAND("logs", "Show the audit log", logs_main);
