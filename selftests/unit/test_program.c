// SPDX-License-Identifier: Apache-2.0
#include "common/file.h"
#include "common/program.h"
#include "loader/monitor/interpreter.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void assert_finds(const char *name, const char *search, const char *directory,
			 const char *wanted)
{
	char path[PATH_MAX];

	assert_int_equal(program_find(name, search, directory, path), wanted ? 0 : -ENOENT);
	if (wanted)
		assert_string_equal(path, wanted);
}

static void test_searches_as_a_shell_does(void **state UNUSED)
{
	assert_finds("env", "/absent:/usr/bin:/bin", "/", "/usr/bin/env");
	assert_finds("env", "/absent:", "/usr/bin", "/usr/bin/env");
	assert_finds("env", "bin", "/usr", "/usr/bin/env");
	assert_finds("env", "/absent", "/usr/bin", NULL);
	assert_finds("bin", "/usr", "/", NULL);
	assert_finds("", "/usr/bin", "/", NULL);
}

static void test_prefers_what_is_executable(void **state UNUSED)
{
	assert_finds("passwd", "/etc:/usr/bin", "/", "/usr/bin/passwd");
	assert_finds("passwd", "/etc", "/", "/etc/passwd");
}

static void test_a_slash_stops_the_search(void **state UNUSED)
{
	assert_finds("./env", "/bin", "/usr/bin", "/usr/bin/env");
	assert_finds("usr/bin/env", "", "/", "/usr/bin/env");
	assert_finds("./env", "/usr/bin", "/etc", NULL);
}

static void assert_interpreter(const char *text, const char *wanted)
{
	AUTO(close) int fd = memfd_from_bytes("script", text, strlen(text));
	char path[INTERPRETER_SIZE_MAX];

	assert_int_equal(interpreter_of_script(fd, path), wanted != NULL);
	if (wanted)
		assert_string_equal(path, wanted);
}

static void test_reads_the_interpreter_as_the_kernel_does(void **state UNUSED)
{
	assert_interpreter("#!/bin/sh\necho", "/bin/sh");
	assert_interpreter("#! \t/usr/bin/env node\n", "/usr/bin/env");
	assert_interpreter("#!/bin/sh\r\n", "/bin/sh\r");
	assert_interpreter("#!/bin/sh", "/bin/sh");
	assert_interpreter(" #!/bin/sh\n", NULL);
	assert_interpreter("", NULL);
}

static void test_knows_only_the_systems_loaders(void **state UNUSED)
{
	assert_true(interpreter_is_loader("/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"));
	assert_true(interpreter_is_loader("/lib/ld-musl-aarch64.so.1"));
	assert_false(interpreter_is_loader("/tmp/ld-linux-x86-64.so.2"));
	assert_false(interpreter_is_loader("/library/ld-linux-x86-64.so.2"));
	assert_false(interpreter_is_loader("/usr/lib/git-core/git"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_searches_as_a_shell_does),
		cmocka_unit_test(test_prefers_what_is_executable),
		cmocka_unit_test(test_a_slash_stops_the_search),
		cmocka_unit_test(test_reads_the_interpreter_as_the_kernel_does),
		cmocka_unit_test(test_knows_only_the_systems_loaders),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
