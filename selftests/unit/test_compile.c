// SPDX-License-Identifier: Apache-2.0
#include "selftests/unit/policy_fixture.h"

#define FORMAT(...) arena_format(&fixture.arena, __VA_ARGS__)
#define AT "{host: api.example, port: 443, "
#define REDACTOR(fields)                                                                               \
	"network_middlewares: {m: {middleware: openshell/regex, endpoints: {include: ['**']}, " fields \
	"}}\n"

static void faults_are_located_and_explained(void **state UNUSED)
{
	static const char *const cases[][2] = {
		{ "", "is empty" },
		{ "[a]", "needs a map" },
		{ "version: 2", "p.yaml:1:10: `version` must be 1" },
		{ "version: 1\nnetwork_policy: {}",
		  "p.yaml:2:1: unknown key `network_policy`; did you mean `network_policies`?" },
		{ "a: 1\na: 2", "already on line 1" },
		{ "process:\n\ta: 1", "not tabs" },
		{ "version: 1\n---\nversion: 1", "second YAML document" },
		{ "preset: &a {}\nprocess: {<<: *a}", "merge keys" },
		{ "preset: &a [*a]", "no finished anchor" },
		{ "listen: [*.example]", "quotes" },
		{ "version: \"\\0\"", "NUL" },
		{ "version: 1\n# caf\xe9\n", "p.yaml:2:" },
		{ "\"\\e[2J\": 1", "\\x1b[2J" },
		{ "process:", "has no value" },
		{ "```yaml\nversion: 1", "Markdown fence" },
		{ "version:\xc2\xa0"
		  "1\nlisten: []",
		  "no-break space" },
		{ "version:\u00a01\n\n# a\n\nlisten: []",
		  "1:9: invalid YAML; replace this no-break" },
		{ "filesystem_policy: {deny: [/a\u00a0]}", "no-break or zero-width" },
		{ "process: {run_as_user: \u201cme\u201d}", "typographic quote" },
		{ "flow_rules: {f: {close_writes: [/a]}}", "needs paths under `after_reading`" },
		{ "flow_rules: {f: {after_reading: [/a], keep_network: [r]}}", "not a key of" },
		{ "flow_rules: {f: {after_reading: [/tmp/a]}}", "makes private" },
		{ "filesystem_policy: {include_workdir: 'true'}", "without quotes" },
		{ "filesystem_policy: {read_only: /usr}", "needs a list" },
		{ "filesystem_policy: {read_only: [usr]}", "must start with /" },
		{ "filesystem_policy: {read_only: [/a/../b]}", ".. component" },
		{ "filesystem_policy: {read_write: [/]}", "cannot be read_write" },
		{ "filesystem_policy: {deny: ['/work/*.pem']}", "looks like a glob" },
		{ "process: {run_as_user: 00}", "never runs a workload as root" },
		{ "process: {run_as_group: 4294967295}", "whole number" },
		{ "process: {exec: {deny: [curl]}}", "**/curl" },
		{ "resources: {memory: 12}", "at least 1M" },
		{ "network_policies: {_provider_a: {}}", "reserved" },
		{ POLICY_WITH("{host: a.example}"), "needs `port`" },
		{ POLICY_WITH("{port: 1}"), "needs `host`" },
		{ POLICY_WITH("{host: 'https://a.example', port: 1}"), "no scheme" },
		{ POLICY_WITH("{host: 010.0.0.1, port: 1}"), "leading zeros" },
		{ POLICY_WITH("{host: '*.com', port: 1}"), "three labels" },
		{ POLICY_WITH("{host: 'a.**.com', port: 1}"), "whole first label" },
		{ POLICY_WITH("{host: 'a.b*.com', port: 1}"), "must be a whole label" },
		{ POLICY_WITH("{host: 10.0.0.1, port: 1, protocol: tcp}"), "needs a host name" },
		{ POLICY_API("ports: [80]"), "not both" },
		{ POLICY_API("allowed_ips: [169.254.0.0/24]"), "link-local" },
		{ POLICY_API("allowed_ips: [10.0.0.0/33]"), "neither an address" },
		{ "id: x", "unknown key `id`; expected one of" },
		{ POLICY_API("access: readonly"), "did you mean `read-only`?" },
		{ POLICY_API("protocol: rest"), "allows no request" },
		{ POLICY_API("rules: []"), "allows no request" },
		{ POLICY_API("deny_rules: [{path: /a}]"), "allows no request" },
		{ POLICY_API("access: full, rules: [{allow: {method: GET, path: /}}]"),
		  "not both" },
		{ POLICY_API("rules: [{allow: {}}]"), "is empty" },
		{ POLICY_API("rules: [{deny: {path: /}}]"), "deny_rules" },
		{ POLICY_API("rules: [{allow: {tool: a}}]"), "no meaning in a rest rule" },
		{ POLICY_API("rules: [{allow: {method: GET, path: /, query: {a: {any: []}}}}]"),
		  "empty list" },
		{ POLICY_API("access: full, deny_rules: [{path: '/a?b=c'}]"),
		  "no request has the path" },
		{ POLICY_API("tls: skip, access: read-only"), "cannot be enforced" },
		{ POLICY_API("tls: skip, credential_binding: {provider: p}"), "allow_uninspected" },
		{ POLICY_API("protocol: sql, rules: [{allow: {command: SELECT}}]"),
		  "cannot be enforced" },
		{ POLICY_API("protocol: tcp, access: full"), "no meaning with `protocol: tcp`" },
		{ POLICY_API("mcp: {versions: ['2025-11-25']}"), "needs the `protocol`" },
		{ POLICY_API("protocol: mcp, access: full"), "no meaning" },
		{ POLICY_API("protocol: mcp, rules: [{allow: {method: '*'}}]"),
		  "glob under tools/" },
		{ POLICY_API("protocol: mcp, rules: [{allow: {tool: a}}]"), "method: tools/call" },
		{ POLICY_API(
			  "protocol: mcp, rules: [{allow: {method: 'tools/*'}}, {allow: {method: tools/call, tool: a}}]"),
		  "limits nothing" },
		{ POLICY_API("protocol: graphql, rules: [{allow: {fields: [a]}}]"),
		  "`operation_type` is missing" },
		{ POLICY_API("credential_signing: sigv4"), "signing_service" },
		{ POLICY_WITH(
			  "{host: '*.a.example', port: 1, tls: skip}, {host: 'b.*.example', port: 1}"),
		  "differ in `tls`" },
		{ POLICY_WITH(AT "allowed_ips: [10.0.0.0/8]}," AT "}"), "differ in `allowed_ips`" },
		{ POLICY_WITH(AT "access: read-only, path: '/a*'}," AT
				 "access: read-only, path: '/*b', enforcement: audit}"),
		  "differ in `enforcement`" },
		{ REDACTOR("config: {patterns: ['(']}"), "bad regular expression" },
		{ REDACTOR("") POLICY_API("tls: skip"), "fail-closed middleware" },
		{ "network_middlewares: {m: {middleware: mine}}", "external middleware" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		fixture_assert_refused(cases[i][0], cases[i][1]);
	fixture_try("listen: [0]\nprocess: {user: a}\n" POLICY_WITH("{}, {port: x, host: a}"));
	assert_int_equal(fixture.diagnostics.count, 4);
}

static void near_misses_are_accepted(void **state UNUSED)
{
	fixture_compile(
		POLICY_API("tls: passthrough, protocol: REST, access: full, rules: [], path: ''"));
	fixture_compile(POLICY_API("tls: skip, access: read-only, enforcement: audit"));
	fixture_compile(POLICY_WITH(AT "access: read-only, path: /a}," AT
				       "access: read-only, path: /b, enforcement: audit}"));
	fixture_compile(POLICY_WITH(AT "tls: skip}, {port: 443, allowed_ips: [10.0.0.0/8]}"));
	fixture_compile(REDACTOR("on_error: fail_open") POLICY_API("tls: skip"));
	fixture_compile("resources: {memory: 1.5G, cpu: 250m, pids: 9}");
	assert_int_equal(fixture.image->settings->memory_bytes, 3ULL << 29);
	assert_int_equal(fixture.image->settings->cpu_millicores, 250);
}

static void files_as_people_save_them_mean_the_same(void **state UNUSED)
{
	static const char *const forms[] = {
		"\xef\xbb\xbf"
		"network_policies:\r\n  r:\r\n    endpoints: # caf\xc3\xa9\r\n    - host: api.example\r\n"
		"      port: 443\r\n      access: read-only\r\n    binaries:\r\n    - path: /usr/bin/curl\r\n",
		"{\n\t\"network_policies\": {\"r\": {\"binaries\": [{\"path\": \"\\/usr\\/bin\\/curl\"}],\n"
		"\t\"endpoints\": [{\"host\": \"api.example\", \"port\": 443, \"access\": \"read-only\"}]}}}",
		"---\npreset: {e: &e {host: API.Example., port: '443', access: Read-Only}}\n"
		"network_policies: {r: {endpoints: [*e], binaries: [{path: //usr/bin/curl/, harness: true}]}}\n---\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		fixture_compile(forms[i]);
		assert_allowed(fixture_request("GET", "/", NULL));
		assert_denied(fixture_request("POST", "/", NULL));
	}
}

static void each_cause_of_a_warning_is_one_line(void **state UNUSED)
{
	static const char *const cases[][2] = {
		{ "network_policies: {a: {}, b: {}, c: {}}",
		  "grants nothing (and 2 more like it)" },
		{ "network_policies: {a: {binaries: [curl], endpoints: [" AT "}]}}",
		  "never matches" },
		{ "network_policies: {a: {binaries: [/work/tool], endpoints: [" AT "}]}}",
		  "can write in /work" },
		{ "network_policies: {a: {binaries: ['**/tool'], endpoints: [" AT "}]}}",
		  "can put any program" },
		{ "network_policies: {a: {binaries: [/usr/bin/python3.11], endpoints: [" AT "}]}}",
		  "runs any code" },
		{ POLICY_WITH("{host: '*.co.uk', port: 1}, {host: '*.github.io', port: 1}"),
		  "public suffix" },
		{ POLICY_WITH("{host: a.example, port: 6443}"), "control plane" },
		{ POLICY_WITH("{host: 169.254.1.1, port: 1}"), "never reached" },
		{ POLICY_API("rules: [{allow: {method: GTE, path: /}}]"),
		  "not a usual HTTP method" },
		{ POLICY_API("rules: [{allow: {method: GET}}]"), "no `path`" },
		{ POLICY_API("rules: [{allow: {method: GET, path: 'v1/*'}}]"), "no request has" },
		{ POLICY_API("path: '/a/**', rules: [{allow: {method: GET, path: '/b/*'}}]"),
		  "outside the endpoint's path" },
		{ POLICY_API(
			  "rules: [{allow: {method: GET, path: /a/b}}], deny_rules: [{path: '/a/**'}]"),
		  "never applies" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		fixture.context.lint = false;
		fixture_compile(cases[i][0]);
		assert_int_equal(fixture.diagnostics.count, 0);
		fixture.context.lint = true;
		fixture_compile(cases[i][0]);
		if (fixture.diagnostics.count != 1 || !fixture_said(cases[i][1]))
			fail_msg("%s", cases[i][0]);
	}
	fixture_compile(
		"network_policies: {a: {binaries: [/bin/sh], endpoints: [{host: '*.example.com', port: 1, access: read-only}]}}");
	assert_int_equal(fixture.diagnostics.count, 0);
}

static void later_files_are_merged_in(void **state UNUSED)
{
	struct policy_source sources[] = {
		fixture_source(
			SOURCE_FILE, "a",
			"filesystem_policy: {read_only: [/a]}\n" POLICY_API("access: read-only")),
		fixture_source(SOURCE_FILE, "b",
			       "filesystem_policy: {read_only: [/b]}\n" POLICY_API(
				       "access: full, deny_rules: [{path: /x}]")),
		fixture_source(SOURCE_PROPOSAL, "c",
			       POLICY_WITH(AT "access: read-write}, {host: new.example, port: 1}")),
	};

	assert_int_equal(fixture_try_sources(sources, ARRAY_SIZE(sources)), 0);
	assert_allowed(fixture_file(QUESTION_READ, "/a"));
	assert_allowed(fixture_file(QUESTION_READ, "/b"));
	assert_int_equal(fixture_said("`r` replaces"), 1);
	assert_allowed(fixture_request("DELETE", "/", NULL));
	assert_denied(fixture_request("GET", "/x", NULL));
	assert_allowed(fixture_connect("new.example:1", NULL));
	assert_denied(fixture_connect("new.example:1", "10.0.0.1"));

	sources[2] = fixture_source(SOURCE_PROPOSAL, "c", "filesystem_policy: {read_only: [/c]}");
	assert_int_equal(fixture_try_sources(sources, ARRAY_SIZE(sources)), -EINVAL);
}

static void a_reload_keeps_the_sections_that_it_omits(void **state UNUSED)
{
	struct policy_source sources[] = {
		fixture_source(
			SOURCE_FILE, "a",
			"filesystem_policy: {read_only: [/a]}\nresources: {pids: 7}\n" POLICY_API(
				"")),
		fixture_source(SOURCE_FILE, "b", "version: 1"),
		fixture_source(SOURCE_FILE, "c", "version: 1"),
	};
	AUTO(image_unref) struct image *first = NULL;
	AUTO(free) char *difference = NULL;

	assert_int_equal(fixture_try_sources(sources, 1), 0);
	first = MOVE(fixture.image);
	sources[0].kind = SOURCE_INHERITED;
	assert_int_equal(fixture_try_sources(sources, 2), 0);
	assert_int_equal(image_diff_fixed(first, fixture.image, &difference), 0);
	assert_denied(fixture_connect("api.example:443", NULL));

	sources[1] = fixture_source(SOURCE_FILE, "b", "filesystem_policy: {read_only: [/b]}");
	assert_int_equal(fixture_try_sources(sources, 2), 0);
	assert_int_equal(image_diff_fixed(first, fixture.image, &difference), 1);
	assert_string_equal(difference, "- read_only: /a\n+ read_only: /b\n");

	/* The first file still gives `resources`, but its files must not come back. */
	for (size_t i = 0; i < 2; i++) {
		sources[i].kind = SOURCE_INHERITED;
		sources[i].sections = fixture.image->sources[i].sections;
	}
	assert_int_equal(fixture_try_sources(sources, 3), 0);
	assert_int_equal(fixture.image->settings->pids_max, 7);
	assert_denied(fixture_file(QUESTION_READ, "/a"));
	assert_allowed(fixture_file(QUESTION_READ, "/b"));
}

static void an_image_is_passed_by_descriptor(void **state UNUSED)
{
	AUTO(image_unref) struct image *original = NULL;

	fixture_compile("version: 1");
	assert_string_equal(fixture.image->settings->hash,
			    "1a6ddd3533d91cae4b3742d4294fb07ee863a4d667fe598f01365bd68a18bcfd");
	fixture_compile(POLICY_API(""));
	original = MOVE(fixture.image);
	assert_int_equal(write(original->fd, "x", 1), -1);
	assert_int_equal(image_map(original->fd, &fixture.image), 0);
	assert_allowed(fixture_connect("api.example:443", NULL));
}

/* The item `count` times, each with its number for the one `#` that it may have. */
static const char *repeat(const char *item, size_t count)
{
	const char *mark = strchr(item, '#');
	AUTO(free) char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	for (size_t i = 0; i < count; i++) {
		if (mark)
			fprintf(stream, "%.*s%zu%s", (int)(mark - item), item, i, mark + 1);
		else
			fputs(item, stream);
	}
	assert_int_equal(fclose(stream), 0);
	return arena_text(&fixture.arena, text, size);
}

static void large_policies_load(void **state UNUSED)
{
	fixture_compile(FORMAT(POLICY_WITH("%s"),
			       repeat("{host: h#.example, port: 1, access: read-only},\n", 10000)));
	assert_allowed(fixture_connect("h9999.example:1", NULL));
	assert_denied(fixture_connect("h10000.example:1", NULL));
	/* Together these would need 2 to the 60th states. */
	fixture_compile(FORMAT(POLICY_API("access: full, deny_rules: [%s]"),
			       repeat("{path: '/**/s#/**'},", 60)));
	assert_denied(fixture_request("GET", "/a/s59/b", NULL));
	assert_allowed(fixture_request("GET", "/a/s60/b", NULL));
}

static void limits_are_errors(void **state UNUSED)
{
	const char *bomb = "preset:\n  a0: &a0 [x]\n";

	for (int i = 1; i < 12; i++)
		bomb = FORMAT("%s  a%d: &a%d [%s]\n", bomb, i, i,
			      repeat(FORMAT("*a%d,", i - 1), 9));
	fixture_assert_refused(bomb, "aliases expanded");
	fixture_assert_refused(repeat("[", 100000), "levels deep");
	fixture_assert_refused(repeat(" ", DOCUMENT_SIZE_MAX + 1), "larger than 4 MiB");
	fixture_assert_refused(FORMAT(POLICY_API("rules: [{allow: {method: GET, path: '/*a%s'}}]"),
				      repeat("[ab]", 30)),
			       "too many automaton states");
	fixture_assert_refused(
		FORMAT("network_policies: {r: {binaries: [%s], endpoints: [{host: a, ports: [%s]}]}}",
		       repeat("/b#,", 2000), repeat("1#,", 1000)),
		"multiply out");
	fixture_assert_refused(
		FORMAT(POLICY_WITH("%s"), repeat("{host: '{a,b#}*.x.example', port: 1},", 9)),
		"more than 8 hosts");
	fixture_assert_refused(FORMAT("filesystem_policy: {deny: [%s]}", repeat("/a", 33)),
			       "32 components");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		POLICY_TEST(faults_are_located_and_explained),
		POLICY_TEST(near_misses_are_accepted),
		POLICY_TEST(files_as_people_save_them_mean_the_same),
		POLICY_TEST(each_cause_of_a_warning_is_one_line),
		POLICY_TEST(later_files_are_merged_in),
		POLICY_TEST(a_reload_keeps_the_sections_that_it_omits),
		POLICY_TEST(an_image_is_passed_by_descriptor),
		POLICY_TEST(large_policies_load),
		POLICY_TEST(limits_are_errors),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
