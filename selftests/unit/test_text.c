// SPDX-License-Identifier: Apache-2.0
#include "common/text.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void expect(const char *text, size_t room, const char *wanted)
{
	AUTO(free) char *out = malloc(room);

	assert_int_equal(text_escape(out, room, text, strlen(text)), strlen(wanted));
	assert_string_equal(out, wanted);
}

static void printable_text_stays(void **state UNUSED)
{
	expect("/data/Zoë/患者 🧬.vcf", 64, "/data/Zoë/患者 🧬.vcf");
}

static void what_a_terminal_would_act_on_is_escaped(void **state UNUSED)
{
	expect("a\nb\x1b[2J\x7f", 64, "a\\x0ab\\x1b[2J\\x7f");
	expect("\xc2\x9b", 64, "\\xc2\\x9b");
	expect("\xe2\x80\x8f", 64, "\\xe2\\x80\\x8f");
}

static void invalid_sequences_are_escaped(void **state UNUSED)
{
	expect("\xc0\xaf", 64, "\\xc0\\xaf");
	expect("\xed\xa0\x80", 64, "\\xed\\xa0\\x80");
	expect("\xf4\x90\x80\x80", 64, "\\xf4\\x90\\x80\\x80");
	expect("\xff\xe6\x82", 64, "\\xff\\xe6\\x82");
}

static void a_cut_falls_between_characters(void **state UNUSED)
{
	expect("a患", 4, "a");
	expect("a患", 5, "a患");
	expect("a\n", 5, "a");
	expect("a", 1, "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(printable_text_stays),
		cmocka_unit_test(what_a_terminal_would_act_on_is_escaped),
		cmocka_unit_test(invalid_sequences_are_escaped),
		cmocka_unit_test(a_cut_falls_between_characters),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
