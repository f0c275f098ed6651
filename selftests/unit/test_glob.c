// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/glob.h"
#include "selftests/unit/policy_fixture.h"

#include <fnmatch.h>

/* Accepts the set of ids, as a mask. */
static uint32_t accept_mask(void *context UNUSED, const uint32_t *ids, uint32_t count)
{
	uint32_t mask = 0;

	while (count--)
		mask |= 1U << ids[count];
	return mask;
}

static const struct glob_acceptor acceptor = { accept_mask, NULL, 100000 };

static uint32_t run(const struct cell_table *table, uint32_t start, const char *text)
{
	return automaton_accept(
		&table->cells.items[automaton_run(table->cells.items, start, text, strlen(text))]);
}

static void dialects(void **state UNUSED)
{
	static const struct {
		enum glob_dialect dialect;
		const char *pattern, *match, *miss;
	} cases[] = {
		{ GLOB_PATH, "/a/*", "/a/b.c", "/a/b/c" },
		{ GLOB_PATH, "/a/**", "/a/", "/a" },
		{ GLOB_PATH, "/a/**/z", "/a/z", "/az" },
		{ GLOB_PATH, "/a/**/z", "/a/b/c/z", "/a/bz" },
		{ GLOB_PATH, "/**/a/**/a", "/x/a/a", "/a" },
		{ GLOB_PATH, "**/node", "/usr/bin/node", "/usr/bin/mynode" },
		{ GLOB_PATH, "/f/**.txt", "/f/a.txt", "/f/d/a.txt" },
		{ GLOB_PATH, "/{a,b{c,d},}/x", "/bd/x", "/b/x" },
		{ GLOB_PATH, "/a?", "/a\xc3\xa9", "/a/" },
		{ GLOB_PATH, "/a??", "/a\xc3\xa9z", "/a\xc3\xa9" },
		{ GLOB_PATH, "/[!a-c]", "/d", "//" },
		{ GLOB_PATH, "/[]{]\\*", "/{*", "/]a" },
		{ GLOB_DOTTED, "*.x.com", "a.x.com", "a.b.x.com" },
		{ GLOB_DOTTED, "**.x.com", "a.b.x.com", "x.com" },
		{ GLOB_DOTTED, "*", "a/b", "1.2" },
		{ GLOB_LOOSE, "v*", "v1.2/3", "w" },
		{ GLOB_LOOSE, "a.**.z", "a.z", "az" },
		{ GLOB_SELECTOR, "/v1/**", "/v1", "/v12" },
		{ GLOB_SELECTOR, "/a*z", "/a/b/z", "/a/b" },
		{ GLOB_LITERAL, "/a?[", "/a?[", "/ab[" },
	};
	AUTO(glob_compiler_free) struct glob_compiler *compiler = glob_compiler_new();
	AUTO(free) struct cell_table table = { 0 };
	uint32_t starts[ARRAY_SIZE(cases)];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct glob glob = { .pattern = cases[i].pattern, .dialect = cases[i].dialect };

		assert_int_equal(glob_compile(compiler, &glob, 1, &acceptor, &table, &starts[i]),
				 0);
	}
	assert_int_equal(starts[0], AUTOMATON_START);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		if (!run(&table, starts[i], cases[i].match) ||
		    run(&table, starts[i], cases[i].miss))
			fail_msg("%s", cases[i].pattern);
}

/* Without `**` and braces, a path glob is what fnmatch() says. */
static void many_at_once_agree_with_fnmatch(void **state UNUSED)
{
	AUTO(glob_compiler_free) struct glob_compiler *compiler = glob_compiler_new();
	AUTO(free) struct cell_table table = { 0 };
	uint64_t seed = 1;
	size_t matches = 0;

	for (int round = 0; round < 200; round++) {
		char patterns[6][64] = { 0 };
		struct glob globs[ARRAY_SIZE(patterns)];
		uint32_t start;

		for (uint32_t id = 0; id < ARRAY_SIZE(globs); id++) {
			char *end = patterns[id];

			for (uint32_t left = 1 + fixture_random(&seed, 4); left--;)
				end = stpcpy(end, FIXTURE_PICK(&seed, "a", "b", "/", "a*", "/*",
							       "?", "[ab]", "[!a]"));
			globs[id] = (struct glob){ .pattern = patterns[id],
						   .dialect = GLOB_PATH,
						   .id = id };
		}
		assert_int_equal(
			glob_compile(compiler, globs, ARRAY_SIZE(globs), &acceptor, &table, &start),
			0);
		for (int i = 0; i < 200; i++) {
			char text[8] = { 0 };

			for (uint32_t left = fixture_random(&seed, sizeof(text) - 1); left--;)
				text[left] = "abc/"[fixture_random(&seed, 4)];
			for (uint32_t id = 0; id < ARRAY_SIZE(globs); id++) {
				bool expected = fnmatch(patterns[id], text, FNM_PATHNAME) == 0;

				if (expected != (run(&table, start, text) >> id & 1))
					fail_msg("%s on %s", patterns[id], text);
				matches += expected;
			}
		}
	}
	assert_true(matches > 1000);
}

static void unsound_patterns_are_named(void **state UNUSED)
{
	assert_null(glob_problem("/a,b}/[{]/\\{"));
	assert_non_null(strstr(glob_problem("/a[b"), "never closed"));
	assert_non_null(strstr(glob_problem("/a{b,{c}"), "never closed"));
	assert_non_null(strstr(glob_problem("[z-a]"), "backwards"));
	assert_non_null(strstr(glob_problem("a\\"), "backslash"));
	assert_non_null(strstr(glob_problem("{a,b,c}{a,b,c}{a,b,c}{a,b,c}{a,b,c}{a,b,c}"), "256"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(dialects),
		cmocka_unit_test(many_at_once_agree_with_fnmatch),
		cmocka_unit_test(unsound_patterns_are_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
