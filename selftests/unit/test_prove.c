// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/fleet.h"
#include "policy-compiler/prove.h"
#include "selftests/unit/policy_fixture.h"

#define FILES(lists) "filesystem_policy: {" lists "}\n"
#define ALLOW(method, path) "{allow: {method: " method ", path: '" path "'}}"
#define RULES(list) POLICY_API("rules: [" list "]")
#define GRAPHQL(fields) POLICY_API("protocol: graphql, " fields)
#define MCP(rule) POLICY_API("protocol: mcp, rules: [{allow: {method: tools/call, " rule "}}]")

static void assert_confirmed(const struct proof *proof, struct image *candidate,
			     struct image *boundary)
{
	struct image *kept = MOVE_LEAVING(fixture.image, candidate);

	assert_int_not_equal(fixture_ask(proof->counterexample), POLICY_DENY);
	fixture.image = boundary;
	assert_denied(fixture_ask(proof->counterexample));
	fixture.image = kept;
}

/* `words` are expected in the counterexample, or else in the reason. */
static void assert_proof(const char *candidate_text, const char *boundary_text,
			 enum proof_result expected, const char *words)
{
	AUTO(image_unref) struct image *candidate = NULL;
	AUTO(proof_clear) struct proof proof = { 0 };
	const char *shown;

	fixture_compile(candidate_text);
	candidate = MOVE(fixture.image);
	policy_prove(candidate, fixture_compile(boundary_text), &fixture.context, &proof);
	shown = proof.counterexample.kind ? proof_command_line(&proof) : proof.reason ?: "";
	if (proof.result != expected || !strstr(shown, words))
		fail_msg("%s\nin %s\ngave %d: %s", candidate_text, boundary_text, proof.result,
			 shown);
	if (proof.counterexample.kind)
		assert_confirmed(&proof, candidate, fixture.image);
}

/* The narrow one is within the wide one, which exceeds it. */
static void assert_narrower(const char *narrow, const char *wide, const char *words)
{
	assert_proof(narrow, wide, PROOF_WITHIN, "");
	assert_proof(wide, narrow, PROOF_EXCEEDS, words);
}

static void files_and_programs(void **state UNUSED)
{
	fixture_create("/etc/shadow", 0600);
	assert_narrower(FILES("read_only: [/data/a/b]"), FILES("read_only: [/data]"),
			"--read /data");
	assert_narrower(FILES("read_only: [/data]"), FILES("read_write: [/data]"), "--write /data");
	assert_narrower(FILES("read_write: [/data], deny: [/data/keys]"),
			FILES("read_write: [/data]"), "--read /data/keys");
	assert_narrower(FILES(""), "version: 1", "--read /work");
	assert_narrower(FILES(""), FILES("read_only: [/etc]"), "--read /etc/shadow");
	assert_narrower("process: {exec: {deny: ['**/curl']}}",
			"process: {exec: {deny: ['/usr/bin/curl']}}", "/curl");
	assert_narrower("process: {exec: {allow: ['/usr/bin/git*']}}",
			"process: {exec: {allow: ['/usr/*/g*']}}", "--exec /usr/");
	assert_narrower("unix_sockets: [/run/a/s]", "unix_sockets: [/run/a]", "--socket /run/a");
	assert_narrower("listen: [1]", "listen: [1, 2]", "--listen 2");
	assert_narrower("version: 1", "slurm: {partitions: [a]}", "partition a");
	assert_narrower("slurm: {partitions: [b]}", "slurm: {partitions: [b, a]}", "partition a");
	assert_narrower("slurm: {partitions: [a]}", "slurm: {partitions: [a], max_nodes: 2}",
			"nodes to 1");
	assert_narrower("slurm: {partitions: [a]}", "slurm: {partitions: [a], max_time: '60:01'}",
			"minutes to 60");
	assert_narrower("resources: {pids: 5}", "version: 1", "limits pids to 5");
}

static void hosts_addresses_and_binaries(void **state UNUSED)
{
	assert_narrower(POLICY_WITH("{host: '*.a.example', port: 1}"),
			POLICY_WITH("{host: '**.a.example', port: 1}"),
			"--connect a.a.a.example:1");
	assert_narrower(POLICY_WITH("{host: a.example, port: 1}"),
			POLICY_WITH("{host: a.example, ports: [1, 2]}"), "a.example:2");
	/* An exact name may be internal, and a wildcard may not. */
	assert_proof(POLICY_WITH("{host: x.a.example, port: 1}"),
		     POLICY_WITH("{host: '*.a.example', port: 1}"), PROOF_EXCEEDS,
		     "--resolves-to 10.");
	assert_narrower(POLICY_WITH("{port: 1, allowed_ips: [10.0.0.0/9, 10.192.0.0/10]}"),
			POLICY_WITH("{port: 1, allowed_ips: [10.0.0.0/8]}"), "10.128.0.0");
	assert_proof(POLICY_WITH("{port: 1, allowed_ips: [10.0.0.0/8]}"),
		     POLICY_WITH("{port: 1, allowed_ips: [10.0.0.0/9, 10.128.0.0/9]}"),
		     PROOF_WITHIN, "");
	assert_narrower(
		POLICY_API(""),
		"network_policies: {r: {binaries: ['/usr/bin/*'], endpoints: [{host: api.example, port: 443}]}}",
		"--binary /usr/bin/a");
}

static void a_symlink_hides_no_program(void **state UNUSED)
{
#define FOR(binary)                                                                                \
	"network_policies: {r: {binaries: ['" binary "'], endpoints: [{host: h.example, port: 1}]}}"
	fixture_link("/bin", "usr/bin");
	fixture_link("/usr/bin/fetch", "curl");
	fixture_link("/work/.sh", "/usr/bin/curl");
	assert_narrower(FOR("/usr/bin/a*"), FOR("/bin/*"), "--binary /usr/bin/b");
	assert_narrower("process: {exec: {deny: ['/work/*.sh']}}", "version: 1", "/work/a.sh");
	assert_proof(FOR("/usr/bin/fetch"), FOR("/usr/bin/curl"), PROOF_WITHIN, "");
	assert_proof("process: {exec: {allow: [/usr/bin/fetch]}}",
		     "process: {exec: {allow: [/usr/bin/curl]}}", PROOF_WITHIN, "");
	/* The workload can put any program in this link's place. */
	assert_proof(FOR("/work/.sh"), FOR("/usr/bin/curl"), PROOF_UNDECIDED, "h.example");
}

static void a_name_gives_nothing_away_unseen(void **state UNUSED)
{
#define LOOK_UPS(binaries)                                                                         \
	"network_policies: {r: {binaries: [" binaries                                              \
	"], endpoints: [{host: '*.out.example', port: 1, protocol: tcp}]}}"
	assert_proof(POLICY_WITH("{host: '{*.out.example,1.1.1.1}', port: 1}"), "version: 1",
		     PROOF_UNDECIDED, "matches the address");
	assert_proof(LOOK_UPS("relative"), "version: 1", PROOF_UNDECIDED, "look up");
	assert_proof(LOOK_UPS(""), "version: 1", PROOF_WITHIN, "");
	assert_int_equal(evaluate_name(fixture_compile(LOOK_UPS("")), "a.out.example"),
			 NAME_REFUSED);
	assert_int_equal(evaluate_name(fixture_compile(LOOK_UPS("/a")), "a.out.example"),
			 NAME_DIRECT);
}

static void what_needs_no_rule_is_compared_too(void **state UNUSED)
{
	assert_proof(MCP("tool: t"), RULES(ALLOW("GET", "/**") "," ALLOW("POST", "/**")),
		     PROOF_EXCEEDS, "--request DELETE");
	assert_proof(POLICY_API("protocol: mcp, rules: [{allow: {method: ping}}],"
				"deny_rules: [{method: ping}]"),
		     RULES(ALLOW("GET", "/**") "," ALLOW("DELETE", "/**")), PROOF_EXCEEDS,
		     "result");
	assert_proof(
		POLICY_API("protocol: websocket, access: read-only"),
		POLICY_API("protocol: websocket, rules: [{allow: {operation_type: query}}," ALLOW(
			"GET", "/**") "]"),
		PROOF_UNDECIDED, "binary messages");
}

static void requests(void **state UNUSED)
{
	assert_narrower(POLICY_API("access: read-only"), POLICY_API(""), "--request POST");
	assert_narrower(POLICY_API("access: read-only"),
			POLICY_API("access: read-only, enforcement: audit"), "--request POST");
	assert_narrower(RULES(ALLOW("GET", "/a/*/c")), RULES(ALLOW("GET", "/a/**")), "/a/");
	assert_proof(RULES(ALLOW("GET", "/v[12]")),
		     RULES(ALLOW("GET", "/v1") "," ALLOW("GET", "/v2")), PROOF_WITHIN, "");
	assert_narrower(
		POLICY_API("access: full, deny_rules: [{method: PUT, path: /a, query: {f: 'y*'}}]"),
		POLICY_API("access: full, deny_rules: [{method: PUT, path: /a, query: {f: yes}}]"),
		"/a?f=y");
	/* Each value has an allow, but no allow has both. */
	assert_narrower(RULES("{allow: {method: GET, path: /, query: {k: a}}},"
			      "{allow: {method: GET, path: /, query: {k: b}}}"),
			RULES("{allow: {method: GET, path: /, query: {k: {any: [a, b]}}}}"), "&k=");
	assert_narrower(POLICY_API(""), POLICY_API("allow_encoded_slash: true"), "%2F");
	assert_narrower(POLICY_API(""), POLICY_API("tls: skip"), "%2F");
}

static void an_ancestor_can_bring_a_deny(void **state UNUSED)
{
#define TWO_RULES(more)                                                                                           \
	"network_policies: {a: {binaries: [/a], endpoints: [{host: h.example, port: 1, access: read-only}]}" more \
	"}"
	assert_proof(
		TWO_RULES(""),
		TWO_RULES(
			", b: {binaries: [/b], endpoints: [{host: h.example, port: 1, access: full,"
			"deny_rules: [{method: GET, path: /x}]}]}"),
		PROOF_EXCEEDS, "--binary /b --request GET https://h.example:1/x");
}

static void other_protocols(void **state UNUSED)
{
	assert_narrower(POLICY_API("protocol: websocket, access: read-only"),
			POLICY_API("protocol: websocket, access: full"), "WEBSOCKET_TEXT");
	assert_narrower(GRAPHQL("access: read-only"), GRAPHQL("access: read-write"), "mutation");
	assert_narrower(GRAPHQL("rules: [{allow: {operation_type: query, fields: [a]}},"
				"{allow: {operation_type: query, fields: [b]}}]"),
			GRAPHQL("rules: [{allow: {operation_type: query, fields: [a, b]}}]"),
			"query {");
	assert_narrower(POLICY_API("protocol: json-rpc, rules: [{allow: {method: ping}}]"),
			POLICY_API("protocol: json-rpc, rules: [{allow: {method: '*'}}]"),
			"jsonrpc");
	assert_narrower(MCP("tool: read_file"), MCP("tool: 'read_*'"), "\"read_\"");
	assert_narrower(MCP("tool: t, arguments: {path: '/a/b/**'}"),
			MCP("tool: t, arguments: {path: '/a/**'}"), "\"/a/\"");
	assert_narrower(
		MCP("tool: t"),
		POLICY_API(
			"protocol: mcp, mcp: {allow_all_known_mcp_methods: true}, rules: [{allow: {tool: t}}]"),
		"jsonrpc");
	assert_narrower(GRAPHQL("access: full"), POLICY_API("protocol: rest, access: full"),
			"--request");
}

static void flow_rules(void **state UNUSED)
{
#define FLOW(fields)                                                                               \
	FILES("read_only: [/d], read_write: [/o]") "flow_rules: {f: {" fields "}}\n" POLICY_API("")
	assert_narrower(FLOW("after_reading: [/d]"), FLOW("after_reading: [/d/a]"),
			"--after-reading /d");
	assert_narrower(FLOW("after_reading: [/d]"), FLOW("after_reading: [/d], keep_network: [r]"),
			"--connect");
	assert_narrower(FLOW("after_reading: [/d], close_writes: [/o/a]"),
			FLOW("after_reading: [/d]"), "--write /o/a");
}

static void what_cannot_be_shown_is_undecided(void **state UNUSED)
{
	AUTO(proof_clear) struct proof proof = { .steps_max = 100 };
	const struct image *image;

	assert_proof("process: {run_as_user: 5}", "version: 1", PROOF_UNDECIDED, "accounts");
	assert_proof(POLICY_API(""), POLICY_API("protocol: rest, access: full"), PROOF_UNDECIDED,
		     "not HTTP");
	assert_proof(
		POLICY_API(""),
		POLICY_API(
			"") "\nnetwork_middlewares: {m: {middleware: openshell/regex, endpoints: {include: ['**']}}}",
		PROOF_UNDECIDED, "redact");
	image = fixture_compile(POLICY_API("access: read-only"));
	assert_int_equal(policy_prove(image, image, &fixture.context, &proof), PROOF_UNDECIDED);
	assert_non_null(strstr(proof.reason, "budget"));
}

/*
 * The property test. A policy is drawn from a list of numbers, so changing a few of them gives a
 * near neighbour: pairs of unrelated policies would nearly all exceed each other at once.
 */

#define GENES 256
#define PAIRS 250
#define ACCESSES_PER_PAIR 500

struct genome {
	uint64_t genes[GENES];
	size_t next;
};

#define GENE(genome) (&(uint64_t){ (genome)->genes[(genome)->next++] })
#define DRAW(genome, ...) FIXTURE_PICK(GENE(genome), __VA_ARGS__)
#define FORMAT(...) arena_format(&fixture.arena, __VA_ARGS__)

static const char *draw_matcher(struct genome *genome)
{
	const char *method = DRAW(genome, "GET", "POST", "'*'");
	const char *path = DRAW(genome, "/**", "/a", "/a/*", "/a/**", "/*/b", "/**/b", "/[ab]",
				"/a?", "/{a,b}/");

	return FORMAT("{method: %s, path: '%s'%s}", method, path,
		      DRAW(genome, "", "", "", ", query: {k: 'x*'}", ", query: {k: {any: [x, y]}}",
			   ", query: {k: '*', j: y}"));
}

static const char *draw_endpoint(struct genome *genome)
{
	const char *host =
		DRAW(genome, "host: x.h.example", "host: x.h.example", "host: '*.h.example'",
		     "host: '**.h.example'", "host: 10.0.0.1", "allowed_ips: [10.0.0.0/8]");
	const char *ports = DRAW(genome, "[1]", "[1]", "[1, 2]");
	const char *options = DRAW(genome, "", "", "", "", ", path: '/a/**', enforcement: audit",
				   ", path: '/a', allow_encoded_slash: true", ", path: '/b*/b'");
	const char *first = draw_matcher(genome), *second = draw_matcher(genome),
		   *deny = draw_matcher(genome);
	const char *kinds[] = {
		"",
		", access: read-only",
		FORMAT(", access: full, deny_rules: [%s]", deny),
		FORMAT(", rules: [{allow: %s}, {allow: %s}]", first, second),
		FORMAT(", rules: [{allow: %s}], deny_rules: [%s]", first, deny),
	};

	return FORMAT("{%s, ports: %s%s%s}", host, ports, options,
		      kinds[fixture_random(GENE(genome), ARRAY_SIZE(kinds))]);
}

static const char *draw_policy(struct genome *genome)
{
	const char *parts[4], *text;

	genome->next = 0;
	for (size_t i = 0; i < 3; i++)
		parts[i] = DRAW(genome, "", "/d", "/d/a", "/d/a/b", "/d/b", "/usr/bin");
	parts[3] = DRAW(genome, "deny: []", "deny: ['**/b']", "allow: ['/usr/**', '/d/*']",
			"deny: ['/d/a*/*']");
	text = FORMAT("filesystem_policy: {read_only: [%s], read_write: [%s], deny: [%s]}\n"
		      "process: {exec: {%s}}\nnetwork_policies:\n",
		      parts[0], parts[1], parts[2], parts[3]);
	for (size_t i = 0; i < 3; i++) {
		const char *binary = DRAW(genome, "/d/a", "/d/b", "/d/*", "**/a");

		text = FORMAT("%s  r%zu: {binaries: ['%s'], endpoints: [%s]}\n", text, i, binary,
			      draw_endpoint(genome));
	}
	parts[0] = DRAW(genome, "/d", "/d/a", "/d/b");
	parts[1] = DRAW(genome, "", "r0", "r0, r1", "r1, r2");
	return FORMAT("%sflow_rules: {f: {after_reading: [%s], keep_network: [%s]}}", text,
		      parts[0], parts[1]);
}

static struct question draw_access(uint64_t *seed)
{
	struct question question = { .kind = QUESTION_REQUEST,
				     .binary_count = 1 + fixture_random(seed, 2) };
	const char *host = FIXTURE_PICK(seed, "x.h.example", "x.h.example", "y.h.example",
					"y.x.h.example", "10.0.0.1", "10.9.0.1", "other.example");
	const char *port = FIXTURE_PICK(seed, "1", "1", "2");
	const char *path =
		FIXTURE_PICK(seed, "/", "/a", "/a/", "/b", "/b/", "/ab", "/a/b", "/a/b/", "/b/b",
			     "/a/c/b", "/bc/d/b", "/a%2Fb", "/a/%2F", "/a;%2F", "/c");

	if (!fixture_random(seed, 5))
		return (struct question){
			.kind = QUESTION_READ + fixture_random(seed, 3),
			.subject =
				FIXTURE_PICK(seed, "/d", "/d/a", "/d/b", "/d/c", "/d/a/b", "/d/a/c",
					     "/d/ab/c", "/d/a/b/c", "/usr/bin/b", "/usr/b"),
		};
	for (size_t i = 0; i < question.binary_count; i++)
		question.binaries[i] = FIXTURE_PICK(seed, "/d/a", "/d/b", "/d/c", "/e/a");
	question.after_reading[0] = FIXTURE_PICK(seed, "/d/c", "/d/a/c", "/d/b");
	question.read_count = fixture_random(seed, 2);
	question.method = FIXTURE_PICK(seed, "GET", "HEAD", "POST", "OPTIONS", "LOCK");
	question.resolves_to = FIXTURE_PICK(seed, "11.0.0.1", "10.1.1.1", "192.168.0.1");
	question.subject = FORMAT("https://%s:%s%s%s", host, port, path,
				  FIXTURE_PICK(seed, "", "", "?k=x", "?k=y", "?k=xz", "?k=x.z",
					       "?k=x&k=y", "?k=z&j=y", "?k=x&k=z&j=y", "?k=%zz"));
	return question;
}

static const char *draw_body_rules(struct genome *genome, uint32_t protocol)
{
	const char *rules[4][3]; /* by protocol: two allows and a deny */

	for (size_t i = 0; i < ARRAY_SIZE(*rules); i++) {
		rules[0][i] = DRAW(genome, "method: GET, path: '/**'", "method: POST, path: '/**'",
				   "method: '*', path: /a", "method: DELETE, path: '/**'");
		rules[1][i] =
			DRAW(genome, "operation_type: query", "operation_type: '*', fields: [a]",
			     "operation_type: mutation, fields: ['a*', b]",
			     "operation_type: query, operation_name: N");
		rules[2][i] = DRAW(genome, "method: ping", "method: tools/call, tool: t",
				   "method: tools/call, tool: 't*'", "method: tools/list",
				   "method: tools/call, tool: t, arguments: {p: '/a/**'}");
		rules[3][i] = DRAW(genome, "method: ping", "method: '*'", "method: tools/call");
	}
	return FORMAT("rules: [{allow: {%s}}, {allow: {%s}}], deny_rules: [{%s}]",
		      rules[protocol][0], rules[protocol][1], rules[protocol][2]);
}

static const char *draw_body_policy(struct genome *genome)
{
	static const char *const protocols[] = { "rest", "graphql", "mcp", "json-rpc" };
	const char *text = "network_policies:\n";

	genome->next = 0;
	for (size_t i = 0; i < 2; i++) {
		uint32_t protocol = fixture_random(GENE(genome), ARRAY_SIZE(protocols));
		const char *binary = DRAW(genome, "/d/a", "/d/b", "/d/*");
		const char *path = DRAW(genome, "/**", "/a", "/a/**");
		const char *mode = DRAW(genome, "enforce", "enforce", "enforce", "audit");

		text = FORMAT(
			"%s  r%zu: {binaries: ['%s'], endpoints: [{host: h.example, port: 443, "
			"protocol: %s, path: '%s', enforcement: %s, %s}]}\n",
			text, i, binary, protocols[protocol], path, mode,
			draw_body_rules(genome, protocol));
	}
	return text;
}

static struct question draw_body_access(uint64_t *seed)
{
#define RPC(members) "{\"jsonrpc\":\"2.0\",\"id\":1," members "}"
#define CALL(tool, arguments)                                                                      \
	RPC("\"method\":\"tools/call\",\"params\":{\"name\":\"" tool                               \
	    "\",\"arguments\":{" arguments "}}")
	struct question question = { .kind = QUESTION_REQUEST,
				     .binary_count = 1 + fixture_random(seed, 2) };

	for (size_t i = 0; i < question.binary_count; i++)
		question.binaries[i] = FIXTURE_PICK(seed, "/d/a", "/d/b", "/d/c");
	question.subject =
		FORMAT("https://h.example%s", FIXTURE_PICK(seed, "/a", "/a/", "/a/b", "/b"));
	question.method = FIXTURE_PICK(seed, "POST", "POST", "POST", "POST", "GET", "DELETE");
	if (streq(question.method, "POST"))
		question.body = FIXTURE_PICK(
			seed, "{a}", "{a b}", "query N {c}", "mutation {ab b}", "mutation N {a c}",
			RPC("\"method\":\"ping\""), RPC("\"method\":\"tools/list\""),
			RPC("\"method\":\"other\""), RPC("\"result\":{}"), CALL("t", ""),
			CALL("tt", ""), CALL("u", ""), CALL("t", "\"p\":\"/a/b\""),
			CALL("t", "\"p\":[\"/a/b\",\"/b\"]"), CALL("t", "\"p\":\"/a/..\""));
	return question;
}

struct family {
	const char *(*draw_policy)(struct genome *genome);
	struct question (*draw_access)(uint64_t *seed);
	const char *doubt; /* the only cause for which a pair may be undecided */
};

static void assert_no_access_exceeds(const struct family *family, struct image *candidate,
				     struct image *boundary, uint64_t seed, const char *texts)
{
	for (size_t i = 0; i < ACCESSES_PER_PAIR; i++) {
		struct question access = family->draw_access(&seed);
		bool allowed;

		fixture.image = candidate;
		allowed = fixture_ask(access) != POLICY_DENY &&
			  (!access.read_count ||
			   fixture_file(QUESTION_READ, access.after_reading[0]) == POLICY_ALLOW);
		fixture.image = boundary;
		if (allowed && fixture_ask(access) == POLICY_DENY)
			fail_msg("\"within\", but %s %s\n%s", access.subject, fixture.answer.detail,
				 texts);
	}
}

static void assert_proofs_agree(const struct family *family)
{
	uint64_t seed = strtoull(getenv("OSBPF_SEED") ?: "1", NULL, 10);
	size_t results[PROOF_UNDECIDED + 1] = { 0 };

	for (size_t pairs = 0; pairs < PAIRS; arena_clear(&fixture.arena)) {
		AUTO(image_unref) struct image *candidate = NULL;
		AUTO(proof_clear) struct proof proof = { 0 };
		const char *ours, *theirs;
		struct genome genome;

		for (size_t i = 0; i < GENES; i++)
			genome.genes[i] = fixture_random(&seed, UINT32_MAX);
		ours = family->draw_policy(&genome);
		for (uint32_t changes = 1 + fixture_random(&seed, 6); changes--;)
			genome.genes[fixture_random(&seed, genome.next)] += seed;
		theirs = family->draw_policy(&genome);
		if (streq(ours, theirs) || fixture_try(ours))
			continue;
		candidate = MOVE(fixture.image);
		if (fixture_try(theirs))
			continue;

		pairs++;
		results[policy_prove(candidate, fixture.image, &fixture.context, &proof)]++;
		if (proof.result == PROOF_EXCEEDS)
			assert_confirmed(&proof, candidate, fixture.image);
		else if (proof.result == PROOF_WITHIN)
			assert_no_access_exceeds(family, candidate, fixture.image, seed,
						 FORMAT("%s\n%s", ours, theirs));
		else if (!strstr(proof.reason, family->doubt))
			fail_msg("undecided: %s\n%s\n%s", proof.reason, ours, theirs);
		proof_clear(&proof);
		assert_int_equal(policy_prove(candidate, candidate, &fixture.context, &proof),
				 PROOF_WITHIN);
	}
	print_message("within %zu, exceeds %zu, undecided %zu\n", results[PROOF_WITHIN],
		      results[PROOF_EXCEEDS], results[PROOF_UNDECIDED]);
	assert_true(results[PROOF_WITHIN] > PAIRS / 10 && results[PROOF_EXCEEDS] > PAIRS / 10);
}

static void proofs_agree_with_the_evaluator(void **state UNUSED)
{
	assert_proofs_agree(&(struct family){ draw_policy, draw_access, "not HTTP" });
}

static void proofs_agree_on_what_bodies_ask_for(void **state UNUSED)
{
	assert_proofs_agree(
		&(struct family){ draw_body_policy, draw_body_access, "the candidate" });
}

static json_t *report_on(const char *const *texts)
{
	static const char *const names[] = { "a", "b", "c" };
	struct fleet_member members[ARRAY_SIZE(names)];
	size_t count = 0;
	json_t *report;

	for (; texts[count]; count++) {
		members[count] =
			(struct fleet_member){ names[count], fixture_compile(texts[count]) };
		fixture.image = NULL;
	}
	report = fleet_report(members, count);
	while (count--)
		image_unref((struct image *)members[count].image);
	return report;
}

static void assert_findings(const char *const *texts, const char *expected)
{
	AUTO(json_decref) json_t *report = report_on(texts);
	AUTO(free) char *findings = json_dumps(json_object_get(report, "findings"), JSON_COMPACT);

	assert_string_equal(findings, expected);
}

static void a_fleet_leaks_through_its_channels(void **state UNUSED)
{
#define READER(more) FILES("read_only: [/data], " more)
#define FINDING(sender)                                                                            \
	"[{\"reader\":\"a\",\"path\":\"/data\",\"sender\":\"" sender                               \
	"\",\"destination\":\"api.example:443\"}]"
	assert_findings(
		WORDS(READER("read_write: [/out]"), FILES("read_only: [/out/x]") POLICY_API("")),
		FINDING("b"));
	assert_findings(
		WORDS(READER("read_write: [/out]"), FILES("read_only: [/out]") "listen: [80]",
		      FILES("") POLICY_WITH(
			      "{host: localhost, port: 80}, {host: api.example, port: 443}")),
		"[{\"reader\":\"a\",\"path\":\"/data\",\"sender\":\"c\",\"destination\":\"api.example:443\"},"
		"{\"reader\":\"b\",\"path\":\"/out\",\"sender\":\"c\",\"destination\":\"api.example:443\"}]");
	/* The wrong way round; a private /tmp; and a reader that could send it alone. */
	assert_findings(
		WORDS(READER("deny: [/data/x]"), FILES("read_write: [/data/x]") POLICY_API("")),
		"[]");
	assert_findings(
		WORDS(READER("read_write: [/tmp]"), FILES("read_write: [/tmp]") POLICY_API("")),
		"[]");
	assert_findings(WORDS(READER("read_write: [/out]") POLICY_API(""),
			      FILES("read_only: [/out]") POLICY_API("")),
			"[]");
}

static void a_marked_sandbox_that_can_still_write_is_reported(void **state UNUSED)
{
#define MARKED(closed)                                                                             \
	READER("read_write: [/out]")                                                               \
	"flow_rules: {f: {after_reading: [/data], close_writes: [" closed "]}}"
	const char *sender = FILES("read_only: [/out]") POLICY_API("");
	AUTO(json_decref) json_t *open = report_on(WORDS(MARKED("/out/a"), sender));
	AUTO(json_decref) json_t *shut = report_on(WORDS(MARKED("/out"), sender));

	assert_string_equal(
		json_get_string(json_array_get(json_object_get(open, "marked"), 0), "path"),
		"/out");
	assert_int_equal(json_array_size(json_object_get(shut, "marked")), 0);
	assert_int_equal(json_array_size(json_object_get(shut, "findings")), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		POLICY_TEST(files_and_programs),
		POLICY_TEST(hosts_addresses_and_binaries),
		POLICY_TEST(a_symlink_hides_no_program),
		POLICY_TEST(a_name_gives_nothing_away_unseen),
		POLICY_TEST(what_needs_no_rule_is_compared_too),
		POLICY_TEST(requests),
		POLICY_TEST(an_ancestor_can_bring_a_deny),
		POLICY_TEST(other_protocols),
		POLICY_TEST(flow_rules),
		POLICY_TEST(what_cannot_be_shown_is_undecided),
		POLICY_TEST(proofs_agree_with_the_evaluator),
		POLICY_TEST(proofs_agree_on_what_bodies_ask_for),
		POLICY_TEST(a_fleet_leaks_through_its_channels),
		POLICY_TEST(a_marked_sandbox_that_can_still_write_is_reported),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
