// SPDX-License-Identifier: Apache-2.0
/* Records as text, as OCSF and as advice, with texts that a hostile workload chose. */
#include "controller/audit/format.h"
#include "controller/audit/rule.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static struct audit_line line;
static const struct audit_label label = { .sandbox = 1, .revision = 2, .name = "box" };

static struct audit_event refused_post(void)
{
	return (struct audit_event){
		.kind = AUDIT_KIND_REQUEST,
		.verdict = AUDIT_VERDICT_DENIED,
		.flags = AUDIT_FLAG_TLS | AUDIT_FLAG_NO_RULE,
		.port = 443,
		.pid = 7,
		.operation = audit_string("POST"),
		.binary = audit_string("/usr/bin/curl"),
		.target = audit_string("api.example"),
		.path = audit_string("/v1"),
		.rule = audit_string("api"),
		.reason = audit_string("no"),
		.time_ns = 1800000000012 * AUDIT_MILLISECOND,
		.count = 3,
	};
}

static const char *as_text(const struct audit_event *event)
{
	line.size = 0;
	audit_format_text(&line, &label, event);
	return line_string(&line);
}

static const char *as_advice(const struct audit_event *event)
{
	line.size = 0;
	line_add_advice(&line, event);
	return line_string(&line);
}

static void test_the_text_form(UNUSED void **state)
{
	struct audit_event event = refused_post();

	assert_string_equal(as_text(&event),
			    "2027-01-15T08:00:00.012Z box DENIED POST https://api.example/v1 "
			    "by /usr/bin/curl(7) x3 [rule api]: no");
	event.target = audit_string("2001:db8::1");
	event.port = 8443;
	assert_non_null(strstr(as_text(&event), " https://[2001:db8::1]:8443/v1 "));
}

static void test_a_name_cannot_pose_as_other_fields(UNUSED void **state)
{
	const struct audit_event event = {
		.operation = audit_string("read"),
		.target = audit_string("/a\" by /bin/x(1)\n\033[2J"),
		.count = 1,
	};

	assert_non_null(strstr(as_text(&event), "read \"/a\\x22 by /bin/x(1)\\x0a\\x1b[2J\""));
}

static void check_both_forms(const struct audit_event *event)
{
	AUTO(json_decref) json_t *parsed = NULL;
	json_error_t error;

	for (const char *at = as_text(event); *at; at++)
		assert_true((uint8_t)*at >= ' ' && *at != '\x7f');
	line.size = 0;
	audit_format_ocsf(&line, &label, event, 1);
	assert_null(memchr(line.text, '\n', line.size));
	parsed = json_loadb(line.text, line.size, JSON_REJECT_DUPLICATES, &error);
	if (!parsed)
		fail_msg("%s in %.300s", error.text, line.text);
	assert_int_equal(json_get_integer(parsed, "count"), event->count);
}

static void test_any_bytes_stay_text(UNUSED void **state)
{
	static const char awkward[] = "\"\\/\n\033\x7f\xff\xc3\xa9\xe2\x80\xae :{}a1";
	static char bytes[AUDIT_TEXT_MAX];
	unsigned int seed = 1;

	for (unsigned int round = 0; round < 2000; round++) {
		struct audit_event event = {
			.kind = round % AUDIT_KIND_COUNT,
			.verdict = (unsigned int)rand_r(&seed) % AUDIT_VERDICT_COUNT,
			.flags = (uint8_t)rand_r(&seed),
			.port = (uint16_t)(rand_r(&seed) % 2),
			.pid = (uint32_t)rand_r(&seed) % 2,
			.count = round + 1,
		};

		for (size_t i = 0; i < 64; i++)
			bytes[i] = awkward[(size_t)rand_r(&seed) % sizeof(awkward)];
		for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++)
			if (rand_r(&seed) % 4)
				event.texts[i] = audit_bytes(bytes + i, (size_t)rand_r(&seed) % 32);
		check_both_forms(&event);
	}
}

static void test_the_largest_event_fits(UNUSED void **state)
{
	static char bytes[AUDIT_TEXT_MAX];

	memset(bytes, '\033', sizeof(bytes));
	for (enum audit_kind kind = 0; kind < AUDIT_KIND_COUNT; kind++) {
		struct audit_event event = { .kind = kind, .pid = 1, .count = 1 };

		for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++)
			event.texts[i] = audit_bytes(bytes, sizeof(bytes));
		check_both_forms(&event);
	}
}

static void test_advice_is_never_wider_than_the_event(UNUSED void **state)
{
	static const enum audit_field chosen[] = { AUDIT_FIELD_OPERATION, AUDIT_FIELD_BINARY,
						   AUDIT_FIELD_TARGET, AUDIT_FIELD_PATH };
	struct audit_event event = refused_post();

	assert_string_equal(
		as_advice(&event),
		"add a rule to network_policies: {endpoints: [{host: api.example, "
		"port: 443, protocol: rest, rules: [{allow: {method: POST, path: /v1}}]}], "
		"binaries: [{path: /usr/bin/curl}]}");
	for (size_t i = 0; i < ARRAY_SIZE(chosen); i++) {
		event = refused_post();
		event.texts[chosen[i]] = audit_string("/**");
		assert_null(rule_for_event(&event));
	}
	event = refused_post();
	event.flags = 0;
	assert_string_equal(as_advice(&event), "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_text_form),
		cmocka_unit_test(test_a_name_cannot_pose_as_other_fields),
		cmocka_unit_test(test_any_bytes_stay_text),
		cmocka_unit_test(test_the_largest_event_fits),
		cmocka_unit_test(test_advice_is_never_wider_than_the_event),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
