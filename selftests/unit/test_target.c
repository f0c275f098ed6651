// SPDX-License-Identifier: Apache-2.0
#include "selftests/unit/policy_fixture.h"

static struct target target;

static int parse(const char *text)
{
	return target_parse(&target, text, strlen(text));
}

static void paths_become_canonical(void **state UNUSED)
{
	static const char *const cases[][2] = {
		{ "/", "/" },
		{ "//a///b/", "/a/b/" },
		{ "/a/./b/../c", "/a/c" },
		{ "/a/b/..", "/a/" },
		{ "/a/.", "/a/" },
		{ "/a/%2e%2E/b", "/b" },
		{ "/a/..;x/b;y=1", "/b" },
		{ "/a%3bx/b", "/a/b" },
		{ "/%61%2a%c3%a9%20\"", "/a*%C3%A9%20%22" },
		{ "/%252e%252e/a", "/%252e%252e/a" },
		{ "/a%2fb/...", "/a%2Fb/..." },
		{ "HTTP://h:1", "/" },
		{ "https://h/a?b/../c", "/a" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(parse(cases[i][0]), 0);
		assert_string_equal(target.path, cases[i][1]);
		assert_int_equal(target.path_length, strlen(cases[i][1]));
		/* What is forwarded must mean the same if it is parsed again. */
		assert_int_equal(parse(cases[i][1]), 0);
		assert_string_equal(target.path, cases[i][1]);
	}
	assert_int_equal(parse("http://h:1?q=%zz?"), 0);
	assert_int_equal(target.authority_length, strlen("h:1"));
	assert_string_equal(target.query, "q=%zz?");
}

static void ambiguous_targets_are_refused(void **state UNUSED)
{
	static const char *const cases[] = {
		"",
		"*",
		"a",
		"ftp://h/",
		"/a b",
		"/a#b",
		"/\x01",
		"/\xc3\xa9",
		"/%",
		"/%2",
		"/%zz",
		"/%00",
		"/%7f",
		"/;%0a",
		"/..",
		"/a/../..",
		"/a%2F..",
		"/.%2Fa",
		"/a%2f%2e%2e%2fb",
	};
	char longest[TARGET_PATH_MAX + 2] = "/";

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		if (parse(cases[i]) != -EINVAL || !target.refusal)
			fail_msg("%s", cases[i]);
	memset(longest + 1, '"', TARGET_PATH_MAX - 1);
	assert_int_equal(parse(longest), 0);
	longest[TARGET_PATH_MAX] = 'a';
	assert_int_equal(parse(longest), -EINVAL);
}

static void host_names_have_one_form(void **state UNUSED)
{
	static const char *const bad[] = { "",	  ".",	 "a..b", ".a",	    "a..",
					   "a b", "*.a", "a/b",	 "\xc3\xa9" };
	char name[HOST_NAME_LENGTH_MAX + 1];

	assert_int_equal(host_name_normalise("A_b-1.Example.", strlen("A_b-1.Example."), name), 0);
	assert_string_equal(name, "a_b-1.example");
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(host_name_normalise(bad[i], strlen(bad[i]), name), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(paths_become_canonical),
		cmocka_unit_test(ambiguous_targets_are_refused),
		cmocka_unit_test(host_names_have_one_form),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
