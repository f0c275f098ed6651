// SPDX-License-Identifier: Apache-2.0
/* How `learn` generalises the paths that it saw. */
#include "tools/lesson.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Each access is "OPERATION PATH". */
static void check(const char *const *accesses, const char *expected, size_t omitted)
{
	struct lesson lesson = { "/home/a/project", "/home/a", .saw_files = true };
	AUTO(json_decref) json_t *omissions = NULL;
	AUTO(free) char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	for (; *accesses; accesses++) {
		const char *space = strchr(*accesses, ' ');

		lesson_add(&lesson,
			   &(struct audit_event){
				   .verdict = AUDIT_VERDICT_AUDITED,
				   .flags = AUDIT_FLAG_NO_RULE,
				   .operation = audit_bytes(*accesses, (size_t)(space - *accesses)),
				   .target = audit_string(space + 1),
			   });
	}
	omissions = lesson_write(&lesson, out);
	fclose(out);
	lesson_clear(&lesson);
	assert_string_equal(strstr(text, "  include_workdir"), expected);
	assert_int_equal(json_array_size(omissions), omitted);
}

#define ACCESSES(...) ((const char *const[]){ __VA_ARGS__, NULL })

static void test_the_working_directory_is_granted_whole(UNUSED void **state)
{
	check(ACCESSES("read /home/a/project/x/y"),
	      "  include_workdir: false\n  read_only:\n    - \"~/project\"\n", 0);
	check(ACCESSES("read /home/a/project/x", "create /home/a/project/y"),
	      "  include_workdir: true\n", 0);
}

static void test_siblings_merge_but_a_write_does_not_spread(UNUSED void **state)
{
	check(ACCESSES("read /opt/k/a", "read /opt/k/b", "read /opt/k/c/1", "read /opt/k/c/2",
		       "read /opt/k/c/3", "write /opt/k/log", "read /opt/k/log",
		       "read /srv/x/only"),
	      "  include_workdir: false\n  read_only:\n    - /opt/k\n    - /srv/x/only\n"
	      "  read_write:\n    - /opt/k/log\n",
	      0);
}

static void test_shared_directories_are_never_granted_for_a_few_entries(UNUSED void **state)
{
	check(ACCESSES("read /home/a/.ssh/a", "read /home/a/.ssh/b", "read /home/a/.ssh/c",
		       "read /opt/a", "read /opt/b", "read /opt/c", "read /", "read /home",
		       "read ?lost"),
	      "  include_workdir: false\n  read_only:\n    - \"~/.ssh/a\"\n    - \"~/.ssh/b\"\n"
	      "    - \"~/.ssh/c\"\n    - /opt/a\n    - /opt/b\n    - /opt/c\n",
	      3);
}

static void test_what_is_made_in_private_directories_needs_no_rule(UNUSED void **state)
{
	check(ACCESSES("create /tmp/t", "create /tmp/t/u", "read /tmp/t/u", "delete /tmp/t",
		       "create /home/a/.cache", "write /home/a/.cache/x", "read /tmp/input",
		       "read /data/set/\033x"),
	      "  include_workdir: false\n  read_only:\n    - /data/set\n    - /tmp/input\n", 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_working_directory_is_granted_whole),
		cmocka_unit_test(test_siblings_merge_but_a_write_does_not_spread),
		cmocka_unit_test(test_shared_directories_are_never_granted_for_a_few_entries),
		cmocka_unit_test(test_what_is_made_in_private_directories_needs_no_rule),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
