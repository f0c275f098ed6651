// SPDX-License-Identifier: Apache-2.0
#include "selftests/unit/policy_fixture.h"

#define request(method, url) fixture_request(method, url, NULL)
#define post(body) fixture_request("POST", "/", body)
#define message(body) fixture_request("WEBSOCKET_TEXT", "/", body)
#define RPC(method) "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"" method "\"}"
#define CALL(tool, arguments)                                                                      \
	"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"" tool     \
	"\",\"arguments\":" arguments "}}"

static struct policy_connection connect_to(const char *name, uint16_t port)
{
	struct policy_identity identity = { 0 };
	struct policy_connection connection;

	policy_identity_add(&identity, fixture.image, "/usr/bin/curl", PATH_REAL);
	assert_allowed(evaluate_connect(fixture.image, &identity, name, port, &connection).verdict);
	return connection;
}

static enum policy_verdict connect_as(const char *binary, const char *ancestor)
{
	return fixture_ask((struct question){ QUESTION_CONNECT,
					      "h.example:1",
					      { binary, ancestor },
					      ancestor ? 2 : 1,
					      .method = NULL });
}

static void binaries_match_by_real_path_link_alias_or_ancestor(void **state UNUSED)
{
	const struct policy_alias alias = { "/usr/local/bin/agent", "/opt/agent/run" };
	struct policy_identity identity = { 0 };

	fixture_link("/usr/bin/python3", "python3.11");
	fixture_link("/lib", "usr/lib");
	fixture.context.aliases = &alias;
	fixture.context.alias_count = 1;
	fixture_compile(
		"network_policies: {r: {endpoints: [{host: h.example, port: 1}],"
		"binaries: ['/lib/jvm/*', /usr/bin/python3, /usr/local/bin/agent, '/a?']}}");
	assert_allowed(connect_as("/usr/bin/python3.11", NULL));
	assert_allowed(connect_as("/usr/lib/jvm/java", NULL));
	assert_allowed(connect_as("/opt/agent/run", NULL));
	assert_denied(connect_as("/ab", NULL));
	assert_denied(connect_as("/usr/bin/curl", NULL));
	assert_allowed(connect_as("/usr/bin/curl", "/usr/bin/python3"));
	/* Anyone can start a program as /lib/jvm/x by way of a link or `..`. */
	policy_identity_add(&identity, fixture.image, "/lib/jvm/java", PATH_INVOKED);
	assert_int_equal(identity.count, 0);
}

static void too_many_binaries_deny(void **state UNUSED)
{
	struct policy_identity identity = { 0 };
	struct policy_connection connection;

	fixture_compile(POLICY_API(""));
	for (uint32_t id = 0; id <= BINARY_MATCHES_MAX; id++) {
		policy_identity_add_binary(&identity, id);
		assert_int_equal(
			evaluate_connect(fixture.image, &identity, "api.example", 443, &connection)
				.verdict,
			id < BINARY_MATCHES_MAX ? POLICY_ALLOW : POLICY_DENY);
	}
}

static void each_kind_of_host_has_its_reach(void **state UNUSED)
{
	static const char *const never[] = { "127.0.0.1",   "::1",     "::ffff:127.0.0.2",
					     "169.254.1.1", "fe80::1", "0.0.0.0",
					     "::" };

	fixture_compile(POLICY_WITH(
		"{host: Exact.Example., ports: [1, 6443]}, {host: '*.wild.example', ports: [1, 6443]},"
		"{host: ranged.example, port: 1, allowed_ips: [10.1.0.0/16, '::/0']},"
		"{port: 2, allowed_ips: [0.0.0.0/0]}"));
	assert_allowed(fixture_connect("exact.example:1", "10.0.0.1"));
	assert_denied(fixture_connect("exact.example:6443", NULL));
	assert_allowed(fixture_connect("a.wild.example:6443", NULL));
	assert_denied(fixture_connect("a.wild.example:1", "100.64.0.1"));
	assert_denied(fixture_connect("a.wild.example:1", "fd00::1"));
	assert_allowed(fixture_connect("ranged.example:1", "::ffff:10.1.2.3"));
	assert_allowed(fixture_connect("ranged.example:1", "2001:db8::1"));
	assert_denied(fixture_connect("ranged.example:1", "11.0.0.1"));
	assert_allowed(fixture_connect("anything.example:2", NULL));
	assert_allowed(fixture_connect("11.0.0.1:2", NULL));
	assert_denied(fixture_connect("[2001:db8::1]:2", NULL));
	for (size_t i = 0; i < ARRAY_SIZE(never); i++) {
		struct in6_addr address;

		assert_denied(fixture_connect("exact.example:1", never[i]));
		assert_denied(fixture_connect("ranged.example:1", never[i]));
		assert_denied(fixture_connect("anything.example:2", never[i]));
		/* The kernel goes by this table alone. */
		assert_int_equal(address_parse(never[i], &address), 0);
		assert_int_equal(image_hosts_of_address(fixture.image, &address).count, 0);
	}
}

static void routes_and_streams(void **state UNUSED)
{
	fixture_compile(POLICY_WITH(
		"{host: db.example, port: 1, protocol: tcp}, {host: raw.example, port: 1, tls: skip, access: full},"
		"{host: 10.0.0.1, port: 1}, {host: 10.0.0.1, port: 2, access: read-only},"
		"{ports: [2], allowed_ips: [10.0.0.0/8]}, {host: localhost, port: 3},"
		"{host: host.openshell.internal, port: 4}, {host: full.example, port: 1, protocol: rest, access: full}"));
	assert_int_equal(connect_to("db.example", 1).route, ROUTE_DIRECT);
	assert_int_equal(evaluate_name(fixture.image, "db.example"), NAME_DIRECT);
	assert_int_equal(connect_to("raw.example", 1).stream, STREAM_TLS_SKIP);
	assert_int_equal(connect_to("10.0.0.1", 1).route, ROUTE_DIRECT);
	assert_int_equal(connect_to("10.0.0.1", 2).route, ROUTE_PROXY);
	assert_int_equal(connect_to("10.0.0.2", 2).route, ROUTE_DIRECT);
	assert_int_equal(connect_to("named.example", 2).route, ROUTE_PROXY);
	assert_int_equal(connect_to("127.0.0.1", 3).route, ROUTE_DIRECT);
	assert_denied(fixture_connect("127.0.0.2:3", NULL));
	assert_denied(fixture_connect("127.0.0.1:4", NULL));
	assert_true(connect_to("host.openshell.internal", 4).loopback);
	assert_true(connect_to("10.0.0.1", 2).restricted);
	assert_false(connect_to("full.example", 1).restricted);
}

static void a_file_means_what_it_says(void **state UNUSED)
{
	fixture_compile(POLICY_API("access: read-only"));
	assert_allowed(request("GET", "/"));
	assert_denied(request("POST", "/"));
	fixture_compile(POLICY_API("path: '/v1/**'"));
	assert_allowed(request("DELETE", "/v1/a"));
	assert_denied(request("GET", "/v2/a"));
	fixture_compile(POLICY_API(
		"access: full, deny_rules: [{method: GET, path: /admin}, {path: '/caf\xc3\xa9 %62/*'},"
		"{method: PUT}, {method: POST, path: /q, query: {v: 'x*'}}]"));
	assert_allowed(request("GET", "/admin/a"));
	assert_denied(request("HEAD", "/admin/"));
	assert_denied(request("LOCK", "/caf%c3%a9%20b/x/"));
	assert_denied(request("PUT", "/any"));
	assert_allowed(request("POST", "/q?v=y&w=x"));
	assert_denied(request("POST", "/q?v=y&%76=x1.2"));
	assert_denied(request("POST", "/q?v=%zz"));
}

static void selectors_pick_the_deciding_endpoint(void **state UNUSED)
{
#define AT "{host: api.example, port: 443, "
	fixture_compile(POLICY_WITH(
		AT
		"access: read-write}," AT
		"path: /graphql, protocol: graphql, access: read-only}," AT
		"path: '/beta/**', enforcement: audit, access: read-only, deny_rules: [{method: GET, path: '**/x'}]}," AT
		"path: /one, access: read-only, deny_rules: [{method: POST, path: /one}]}"));
	assert_allowed(fixture_request("POST", "/graphql", "{ a }"));
	assert_denied(fixture_request("POST", "/graphql", "mutation { a }"));
	assert_denied(fixture_request("POST", "/graphql/", "mutation { a }"));
	assert_int_equal(request("GET", "/beta/x"), POLICY_AUDIT);
	assert_denied(request("GET", "/beta/%2F"));
	assert_allowed(request("GET", "/x"));
	assert_denied(request("POST", "/one/"));
}

static void graphql_operations(void **state UNUSED)
{
#define HASH(id) "{\"extensions\":{\"persistedQuery\":{\"version\":1,\"sha256Hash\":\"" id "\"}}}"
	fixture_compile(POLICY_API(
		"protocol: graphql, persisted_queries: allow_registered, graphql_persisted_queries: {"
		"b: {operation_type: query, fields: [me]}, a: {operation_type: query, fields: [secret]}},"
		"rules: [{allow: {operation_type: query, fields: [me, 'repo*']}}, {allow: {operation_type: mutation, operation_name: 'Safe*'}}],"
		"deny_rules: [{operation_type: '*', fields: [drop]}]"));
	assert_allowed(post("{ me repos }"));
	assert_denied(post("{ me me2: secret }"));
	assert_denied(post("{ me ...F } fragment F on Query { secret }"));
	assert_allowed(post("mutation SafeEdit { edit }"));
	assert_denied(post("mutation Edit { edit }"));
	assert_denied(post("mutation SafeEdit { edit drop }"));
	assert_denied(post("[{\"query\":\"{me}\"},{\"query\":\"{secret}\"},{\"query\":\"{me}\"}]"));
	assert_allowed(post(HASH("b")));
	assert_denied(post(HASH("a")));
	assert_denied(post(HASH("c")));
	assert_denied(fixture_request("PUT", "/", "{ me }"));
}

static void websocket_messages(void **state UNUSED)
{
#define SUBSCRIBE(field)                                                                           \
	"{\"id\":\"1\",\"type\":\"subscribe\",\"payload\":{\"query\":\"subscription{" field "}\"}}"
	fixture_compile(POLICY_API("protocol: websocket, access: read-only"));
	assert_allowed(request("GET", "/"));
	assert_denied(message(NULL));
	fixture_compile(
		POLICY_API("protocol: websocket, rules: [{allow: {method: '*', path: '/**'}}]"));
	assert_allowed(message(NULL));
	assert_denied(request("POST", "/"));
	fixture_compile(POLICY_API("protocol: websocket, rules: [{allow: {method: GET, path: /}},"
				   "{allow: {operation_type: subscription, fields: [news]}}]"));
	assert_allowed(message(SUBSCRIBE("news")));
	assert_denied(message(SUBSCRIBE("mail")));
}

static void json_rpc_and_mcp_methods(void **state UNUSED)
{
	fixture_compile(POLICY_API(
		"protocol: json-rpc, rules: [{allow: {method: '*'}}], deny_rules: [{method: a/b.c}]"));
	assert_allowed(post(RPC("x/y.z")));
	assert_denied(post(RPC("a/b.c")));
	assert_denied(post("{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":1}"));

	fixture_compile(POLICY_API("protocol: mcp, rules: [{allow: {method: 'tools/*'}}]"));
	assert_allowed(post(CALL("any", "{}")));
	assert_allowed(request("GET", "/"));
	assert_denied(post(RPC("tools/extension")));
	assert_denied(post(RPC("ping")));

	fixture_compile(POLICY_API(
		"protocol: mcp, mcp: {allow_all_known_mcp_methods: true},"
		"rules: [{allow: {tool: {any: ['read_*', list]}}}, {allow: {method: x/own}}],"
		"deny_rules: [{params: {name: read_key}}]"));
	assert_allowed(post(RPC("ping")));
	assert_allowed(post(RPC("x/own")));
	assert_denied(post(RPC("x/other")));
	assert_allowed(post(CALL("read_file", "{}")));
	assert_denied(post(CALL("read_key", "{}")));
	assert_denied(post(CALL("write_file", "{}")));
}

static void mcp_tool_arguments(void **state UNUSED)
{
	fixture_compile(POLICY_API(
		"protocol: mcp, rules: [{allow: {method: tools/call, tool: read, arguments: {path: '/work/**'}}},"
		"{allow: {method: tools/call, tool: run}}], deny_rules: [{method: tools/call, tool: run, arguments: {options.force: {any: [true, 1]}}}]"));
	assert_allowed(post(CALL("read", "{\"path\":\"/work/a.b/c\",\"other\":1}")));
	assert_allowed(post(CALL("read", "{\"path\":[\"/work/a\",\"/work/b\"]}")));
	assert_denied(post(CALL("read", "{\"path\":[\"/work/a\",\"/etc\"]}")));
	assert_denied(post(CALL("read", "{\"path\":[]}")));
	assert_denied(post(CALL("read", "{}")));
	assert_denied(post(CALL("read", "{\"path\":\"/work/../etc\"}")));
	assert_denied(post(CALL("read", "{\"path\":\"/work/a\",\"PATH\":\"/etc\"}")));
	assert_allowed(post(CALL("run", "{\"options\":{\"force\":false}}")));
	assert_denied(post(CALL("run", "{\"options\":{\"force\":true}}")));
	assert_denied(post(CALL("run", "{\"options\":[{\"force\":1.0}]}")));
	assert_denied(post(CALL("run", "{\"Options\":{\"force\":true}}")));
	assert_denied(post(CALL("run", "{\"options.force\":true}")));
}

static const struct image_endpoint *binding_of(const char *name, const char *path,
					       const char *provider)
{
	struct policy_connection connection = connect_to(name, 443);
	struct target target;

	assert_int_equal(target_parse(&target, path, strlen(path)), 0);
	return evaluate_binding(&connection, &(struct policy_request){ "GET", &target, false },
				provider);
}

static void providers_and_middleware_are_tied_to_hosts(void **state UNUSED)
{
	struct policy_source sources[] = {
		fixture_source(
			SOURCE_FILE, "p.yaml",
			POLICY_WITH(
				"{host: '*.a.example', port: 443}, {host: b.example, port: 443, credential_binding: {provider: q}}") "\n"
																     "network_middlewares: {m: {middleware: openshell/regex, config: {patterns: ['x+']},"
																     "endpoints: {include: ['*.A.example'], exclude: [y.a.example]}}}"),
		fixture_source(
			SOURCE_RULE, "profile",
			"{id: p, endpoints: [{host: x.a.example, port: 443, path: '/v1/**'}]}"),
	};

	sources[1].rule_key = "_provider_p";
	sources[1].provider = "p";
	assert_int_equal(fixture_try_sources(sources, ARRAY_SIZE(sources)), 0);
	assert_non_null(binding_of("x.a.example", "/v1/a", "p"));
	assert_null(binding_of("x.a.example", "/v2/a", "p"));
	assert_null(binding_of("x.a.example", "/v1/a", "q"));
	assert_null(binding_of("y.a.example", "/v1/a", NULL));
	assert_non_null(binding_of("b.example", "/", "q"));
	assert_int_equal(connect_to("z.a.example", 443).middlewares, 1);
	assert_false(connect_to("y.a.example", 443).restricted);
	assert_int_equal(fixture.image->middlewares->patterns.count, 2);
}

static enum policy_verdict after(const char *read, enum question_kind kind, const char *method,
				 const char *subject)
{
	return fixture_ask((struct question){ kind,
					      subject,
					      { "/usr/bin/curl" },
					      1,
					      .method = method,
					      .after_reading = { read },
					      .read_count = 1 });
}

static void a_read_closes_what_its_flow_rule_does_not_keep(void **state UNUSED)
{
	const struct policy_mount mount = { "/data", "/mnt" };
	const char *policy =
		"filesystem_policy: {read_only: [/data, /mnt], read_write: [/out, /data/vcf/notes]}\nlisten: [1]\n"
		"flow_rules: {f: {after_reading: [/data/vcf], keep_network: [kept, _inference], close_writes: [/out/pub]}}\n"
		"network_policies:\n"
		"  kept: {binaries: [/usr/bin/curl], endpoints: [" AT "access: read-only}]}\n"
		"  lost: {binaries: [/usr/bin/curl], endpoints: [{host: b.example, port: 1}," AT
		"access: full, deny_rules: [{path: /x}]}," AT
		"path: /audit, enforcement: audit, access: read-only}," AT
		"path: /mcp, protocol: mcp, rules: [{allow: {method: ping}}]}]}";

	fixture_create("/data/vcf/", 0755);
	fixture.context.mounts = &mount;
	fixture.context.mount_count = 1;
	fixture_compile(policy);
	for (int marked = 0; marked < 2; marked++) {
		const char *read = marked ? "/data/vcf/notes/a" : "/data/other";

		assert_int_equal(after(read, QUESTION_CONNECT, NULL, "b.example:1") == POLICY_DENY,
				 marked);
		assert_int_equal(after(read, QUESTION_REQUEST, "PUT", "https://api.example/") ==
					 POLICY_DENY,
				 marked);
		assert_int_equal(after(read, QUESTION_REQUEST, "PUT",
				       "https://api.example/audit") == POLICY_DENY,
				 marked);
		assert_int_equal(after(read, QUESTION_REQUEST, "GET", "https://api.example/mcp") ==
					 POLICY_DENY,
				 marked);
		assert_int_equal(after(read, QUESTION_WRITE, NULL, "/out/pub/a") == POLICY_DENY,
				 marked);
		assert_int_equal(after(read, QUESTION_LISTEN, NULL, "1") == POLICY_DENY, marked);
		assert_int_equal(evaluate_name_marked(fixture.image, "b.example", marked) ==
					 NAME_REFUSED,
				 marked);
		assert_allowed(after(read, QUESTION_REQUEST, "GET", "https://api.example/"));
		assert_denied(after(read, QUESTION_REQUEST, "GET", "https://api.example/x"));
		assert_allowed(after(read, QUESTION_WRITE, NULL, "/out/a"));
		assert_denied(after(read, QUESTION_WRITE, NULL, "/data/vcf/a"));
	}
	assert_denied(after("/mnt/vcf/a", QUESTION_CONNECT, NULL, "b.example:1"));
	assert_string_equal(fixture.answer.decision.rule, "f");
	fixture.context.landlock = true;
	fixture_assert_refused(policy, "needs the bpf-lsm back end");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		POLICY_TEST(binaries_match_by_real_path_link_alias_or_ancestor),
		POLICY_TEST(too_many_binaries_deny),
		POLICY_TEST(each_kind_of_host_has_its_reach),
		POLICY_TEST(routes_and_streams),
		POLICY_TEST(a_file_means_what_it_says),
		POLICY_TEST(selectors_pick_the_deciding_endpoint),
		POLICY_TEST(graphql_operations),
		POLICY_TEST(websocket_messages),
		POLICY_TEST(json_rpc_and_mcp_methods),
		POLICY_TEST(mcp_tool_arguments),
		POLICY_TEST(providers_and_middleware_are_tied_to_hosts),
		POLICY_TEST(a_read_closes_what_its_flow_rule_does_not_keep),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
