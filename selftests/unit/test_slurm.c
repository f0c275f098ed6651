// SPDX-License-Identifier: Apache-2.0
/* The policy's `slurm` section, and the options that a call may give. */
#include "selftests/unit/policy_fixture.h"

/* cmocka has one too. */
#undef fail
#include "tools/slurm/options.h"

#define NOTHING ((const char *const[]){ NULL })

static struct slurm_options options;
static struct failure failure;

/* What Slurm would be given, with a space after each word; or NULL for a refusal. */
static const char *check(struct slurm_call call)
{
	const struct slurm_limits limits = { WORDS("short", "gpu"), 4, 120 };
	AUTO(free) slurm_words words = { 0 };
	const char *line = "";

	call.arguments = call.arguments ?: NOTHING;
	call.environment = call.environment ?: NOTHING;
	if (slurm_options_parse(&call, &fixture.arena, &options, &failure) ||
	    (call.command == SLURM_SBATCH &&
	     slurm_options_limit(&options, &limits, &fixture.arena, &failure)))
		return NULL;
	slurm_options_write(&options, &fixture.arena, &words);
	VECTOR_FOREACH(word, &words)
		line = arena_format(&fixture.arena, "%s%s ", line, *word);
	return line;
}

#define CALL(...) ((struct slurm_call){ __VA_ARGS__ })
#define SBATCH(...) CALL(.arguments = WORDS(__VA_ARGS__))

static void assert_gives(struct slurm_call call, const char *words)
{
	const char *line = check(call);

	if (!line || !strstr(line, words))
		assert_string_equal(line ?: failure.text, words);
}

static void assert_refused(struct slurm_call call, const char *words)
{
	const char *line = check(call);

	if (line || !strstr(failure.text, words))
		assert_string_equal(line ?: failure.text, words);
}

static void times_are_read_as_slurm_reads_them(void **state UNUSED)
{
	static const struct {
		const char *text;
		uint32_t minutes;
	} cases[] = {
		{ "90", 90 },	    { "2:01", 3 },    { "1:30:00", 90 },    { "1-2", 1560 },
		{ "1-2:03", 1563 }, { "0-0:0:1", 1 }, { "0", 0 },	    { "0:00:00", 0 },
		{ "", 0 },	    { "-1", 0 },      { "UNLIMITED", 0 },   { "1:2:3:4", 0 },
		{ "1:", 0 },	    { "1-2-3", 0 },   { "999999999-0", 0 }, { "4294967297", 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint32_t minutes = 0;

		assert_int_equal(slurm_parse_time(cases[i].text, &minutes),
				 cases[i].minutes ? 0 : -EINVAL);
		assert_int_equal(minutes, cases[i].minutes);
	}
}

static void the_section_is_compiled(void **state UNUSED)
{
	const struct image *image =
		fixture_compile("slurm: {partitions: [b, a], max_nodes: 8, max_time: 4:00:00}");
	const struct image_slurm *slurm = &image->settings->slurm;

	assert_string_equal(image_text(image, *image_words(image, slurm->partitions)), "b");
	assert_int_equal(slurm->partitions.count, 2);
	assert_int_equal(slurm->nodes_max, 8);
	assert_int_equal(slurm->minutes_max, 240);
	assert_int_equal(fixture_compile("version: 1")->settings->slurm.partitions.count, 0);

	fixture_assert_refused("slurm: {max_nodes: 2}", "needs `partitions`");
	fixture_assert_refused("slurm: {partitions: ['a,b']}", "no partition's name");
	fixture_assert_refused("slurm: {partitions: [a], max_time: 0}", "`max_time` needs");
	fixture_assert_refused("slurm: {partitions: [a], max_nodes: 0}", "max_nodes");
	fixture_assert_refused("{slurm: {partitions: [a]}, unix_sockets: [/run]}", "reaches munge");
	fixture_create("/data/", 0755);
	fixture_assert_refused("{slurm: {partitions: [a]}, filesystem_policy: {read_only: [/data]},"
			       " flow_rules: {f: {after_reading: [/data]}}}",
			       "escape the marks");
}

static void every_job_is_given_its_limits(void **state UNUSED)
{
	assert_string_equal(check(SBATCH("job.sh")), "--nodes=1-1 --time=120 --partition=short ");
	assert_gives(SBATCH("-n", "900"), "--nodes=1-4 ");
	assert_gives(SBATCH("-N2-4"), "--nodes=2-4 ");
	assert_gives(SBATCH("-t", "2:00:00"), "--time=120 ");
	assert_gives(SBATCH("-pgpu,short"), "--partition=gpu,short ");
	assert_refused(SBATCH("-N5"), "max_nodes");
	assert_refused(SBATCH("-N1-5"), "max_nodes");
	assert_refused(SBATCH("-N1k"), "--nodes takes");
	assert_refused(SBATCH("-N1-0"), "--nodes takes");
	assert_refused(SBATCH("-t2:00:01"), "max_time");
	assert_refused(SBATCH("-t0"), "max_time");
	assert_refused(SBATCH("-pshort,long"), "\"long\"");
	assert_refused(SBATCH("-pshort,"), "slurm.partitions");
}

static void only_listed_options_pass(void **state UNUSED)
{
	assert_gives(SBATCH("-HW", "--mem", "1G"), "--mem=1G ");
	assert_refused(SBATCH("--export-file=/etc/x"), "--export-file is not allowed");
	assert_refused(SBATCH("--comment=x"), "--comment");
	assert_refused(SBATCH("--mail-user=a@b"), "--mail-user");
	assert_gives(CALL(.arguments = WORDS("--mail-user=a@b"), .by_person = true), "a@b");
	assert_refused(SBATCH("-HF", "file"), "-F is not allowed");
	assert_refused(SBATCH("--part=long"), "--part ");
	assert_refused(SBATCH("-w", "./file"), "takes only");
	assert_refused(SBATCH("-J", "$(id)"), "takes only");
	assert_refused(SBATCH("--hold=x"), "takes no value");
	assert_refused(SBATCH("-J"), "needs a value");
	assert_refused(CALL(SLURM_SRUN, .arguments = WORDS("--task-prolog=x", "true")),
		       "--task-prolog");
	assert_refused(CALL(SLURM_SCANCEL, .arguments = WORDS("7", "--ctld")), "--ctld");
	assert_null(strstr(check(SBATCH("-o/etc/x", "--export=NONE", "-D/")), "/"));
}

static void what_follows_the_script_is_its_own(void **state UNUSED)
{
	assert_null(strstr(check(SBATCH("job.sh", "--hold", ":", "--uid=0")), "hold"));
	assert_string_equal(options.operands[3], "--uid=0");
	assert_null(options.operands[4]);
}

static void scripts_and_variables_are_checked_too(void **state UNUSED)
{
	const char *script =
		"#!/bin/sh\n\n  # x\n#SBATCH -J 'a' -c 2 # -c 9\n#SBATCH -o \"a b\\\"#\"#x\n"
		"true\n#SBATCH --uid=0\n";

	assert_gives(CALL(.script = script), "--cpus-per-task=2 --job-name=a ");
	assert_string_equal(slurm_option(&options, "output"), "a b\"#");
	assert_gives(CALL(.script = script, .environment = WORDS("SBATCH_JOB_NAME=b")), "name=b ");
	assert_gives(CALL(.script = script, .environment = WORDS("SBATCH_JOB_NAME=b"),
			  .arguments = WORDS("-Jc")),
		     "name=c ");
	assert_refused(CALL(.script = "#!/bin/sh\n#SBATCH --get-user-env"), "#SBATCH line");
	assert_refused(CALL(.script = "#!/bin/sh\n#SLURM -N9"), "max_nodes");
	assert_refused(CALL(.script = "#!/bin/sh\n#SBATCH hetjob"), "not an option");
	assert_refused(CALL(.script = "#!/bin/sh\n#SBATCH -J 'a"), "not closed");
	assert_refused(CALL(.script = "#!/bin/sh\r\n"), "DOS");
	assert_refused(CALL(.script = "#!/bin/sh\n#PBS -q long"), "--ignore-pbs");
	assert_gives(CALL(.script = "#!/bin/sh\n#PBS -q long\n#SBATCH --ignore-pbs"), "=short ");
	assert_refused(CALL(.script = ""), "first line");
	assert_refused(CALL(.environment = WORDS("SBATCH_GET_USER_ENV=1")), "SBATCH_GET_USER_ENV");
	assert_refused(CALL(.environment = WORDS("SBATCH_TIMELIMIT=121")), "max_time");
}

#define SCRIPT(line) .script = "#!/bin/sh\n#SBATCH " line

static void assert_gives_only(struct slurm_call call, const char *given, const char *absent)
{
	assert_gives(call, given);
	assert_null(strstr(check(call), absent));
}

static void options_meet_as_they_do_in_slurm(void **state UNUSED)
{
	const char *const *memory = WORDS("SBATCH_MEM_PER_NODE=1G");

	assert_gives_only(CALL(SCRIPT("--requeue"), .arguments = WORDS("--no-requeue")),
			  "--no-requeue", "--requeue");
	assert_gives_only(SBATCH("--no-requeue", "--requeue"), "--requeue", "--no-requeue");
	assert_gives_only(CALL(SCRIPT("-s"), .arguments = WORDS("--exclusive")), "--exclusive",
			  "--over");
	assert_gives_only(CALL(SCRIPT("--mem-per-cpu=2G"), .environment = memory), "cpu=2G", "1G");
	assert_gives_only(CALL(SCRIPT("--mem=2G"), .environment = memory), "--mem=1G", "2G");
	assert_gives(SBATCH("--mem=1G", "--mem-per-cpu=2G"), "--mem=1G --mem-per-cpu=2G");
	assert_gives(CALL(SCRIPT("--mail-type=BEGIN --mail-type=NONE --mail-type=END"),
			  .arguments = WORDS("--mail-type=FAIL")),
		     "--mail-type=FAIL,BEGIN,END ");
}

static void variables_are_read_as_slurm_reads_them(void **state UNUSED)
{
	const char *const *format = WORDS("SQUEUE_FORMAT=%i");

	assert_gives(CALL(.environment = WORDS("SBATCH_WAIT=yes")), "--wait");
	assert_gives(CALL(.environment = WORDS("SBATCH_EXCLUSIVE=")), "--exclusive ");
	assert_gives_only(CALL(.environment = WORDS("SBATCH_WAIT=false")), "short", "--wait");
	assert_gives_only(CALL(SCRIPT("--requeue"), .environment = WORDS("SBATCH_REQUEUE=0")),
			  "short", "requeue");
	assert_gives(CALL(.environment = WORDS("SLURM_HINT=a")), "--hint=a ");
	assert_gives(CALL(.environment = WORDS("SBATCH_HINT=b", "SLURM_HINT=a")), "--hint=b ");
	assert_gives(CALL(SLURM_SQUEUE, .environment = format), "--format=%i");
	assert_gives_only(CALL(SLURM_SQUEUE, WORDS("-l"), format), "--long", "--format");
	assert_gives(
		CALL(SLURM_SCANCEL, .environment = WORDS("SCANCEL_STATE=PD", "SCANCEL_BATCH=T")),
		"--batch --state=PD");
	assert_refused(CALL(SLURM_SCANCEL, .environment = WORDS("SCANCEL_WCKEY=a")),
		       "SCANCEL_WCKEY");
}

static void quotes_and_task_numbers_are_not_misread(void **state UNUSED)
{
	AUTO(free) slurm_words items = { 0 };

	assert_true(slurm_split_export("ALL,\"A=a,b\",B='c,d',C", &fixture.arena, &items));
	assert_int_equal(items.count, 4);
	assert_string_equal(items.items[1], "A=a,b");
	assert_string_equal(items.items[2], "B='c,d'");
	assert_refused(SBATCH("--export=A=it's"), "not closed");
	assert_refused(CALL(SLURM_SRUN, WORDS("-i0", "cat")), "cannot name a task");
	assert_non_null(check(CALL(SLURM_SRUN, WORDS("-i./0", "cat"))));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		POLICY_TEST(times_are_read_as_slurm_reads_them),
		POLICY_TEST(the_section_is_compiled),
		POLICY_TEST(every_job_is_given_its_limits),
		POLICY_TEST(only_listed_options_pass),
		POLICY_TEST(what_follows_the_script_is_its_own),
		POLICY_TEST(scripts_and_variables_are_checked_too),
		POLICY_TEST(options_meet_as_they_do_in_slurm),
		POLICY_TEST(variables_are_read_as_slurm_reads_them),
		POLICY_TEST(quotes_and_task_numbers_are_not_misread),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
