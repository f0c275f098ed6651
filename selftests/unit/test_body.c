/* SPDX-License-Identifier: Apache-2.0 */
/* The GraphQL, JSON-RPC and MCP readers. Bodies are written with ' for ". */
#include "policy-compiler/graphql.h"
#include "policy-compiler/jsonrpc.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define ALL_REVISIONS ((1U << MCP_REVISION_COUNT) - 1)
#define RPC "{'jsonrpc':'2.0','id':1,"
#define META "'_meta':{'io.modelcontextprotocol/protocolVersion':'2026-07-28'}"

static char seen[1024];
static size_t visits;

#define NOTE(...) snprintf(seen + strlen(seen), sizeof(seen) - strlen(seen), __VA_ARGS__)

static void note(UNUSED struct body_reader *from, const struct operation *operation)
{
	const struct graphql_operation *graphql = &operation->graphql;
	const struct rpc_operation *rpc = &operation->rpc;

	NOTE("%s", visits++ ? "; " : "");
	if (operation->kind != OPERATION_GRAPHQL) {
		NOTE("%s%s%s%s", rpc->method, rpc->tool ? " " : "", rpc->tool ?: "",
		     json_get_string(rpc->arguments, "path") ?: "");
	} else if (graphql->persisted_id) {
		NOTE("#%s", graphql->persisted_id);
	} else {
		NOTE("%c %s:", "qms"[graphql->type], graphql -> name);
		for (size_t i = 0; i < graphql->field_count; i++)
			NOTE(" %s", graphql->fields[i]);
	}
}

static struct body_reader reader = { .visit = note };

static const char *outcome(int err)
{
	static char result[sizeof(seen)];

	snprintf(result, sizeof(result), "%s",
		 err == -EBADMSG ? "malformed"
		 : err		 ? strerrorname_np(-err)
				 : seen);
	seen[0] = '\0';
	visits = 0;
	return result;
}

static int parse(const char *quoted, json_t **ret_json)
{
	AUTO(free) char *text = strdup(quoted);

	for (char *quote = text; (quote = strchr(quote, '\''));)
		*quote = '"';
	return body_parse_json(&reader, text, strlen(text), ret_json);
}

/* In a block of its own size, so that the sanitizer sees any read past the end. */
static const char *document_part(const char *text, size_t length, const char *name)
{
	AUTO(free) char *exact = memcpy(malloc(length + !length), text, length);

	return outcome(graphql_read_document(&reader, exact, length, name));
}

static const char *document(const char *text, const char *name)
{
	return document_part(text, strlen(text), name);
}

static const char *read_with(int (*read_json)(struct body_reader *, const json_t *),
			     const char *text)
{
	AUTO(json_decref) json_t *json = NULL;
	int err = parse(text, &json);

	return outcome(err ?: read_json(&reader, json));
}

static const char *mcp(struct mcp_request request, const char *text)
{
	AUTO(json_decref) json_t *json = NULL;
	int err = text ? parse(text, &json) : 0;

	request.body = json;
	request.revisions = request.revisions ?: ALL_REVISIONS;
	return outcome(err ?: mcp_read(&reader, &request));
}

static void root_fields_are_found_behind_aliases_and_fragments(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "{a{x} b}", "q : a b" },
		{ "mutation M($v: [In!] = {a: \"}\"}) @d(x: 1) { safe: drop(id: -1.5e+3) {id} }",
		  "m M: drop" },
		{ "query { ...F } fragment F on Q { a ... on Q { b ... @skip(if: true) { c } } ...G }"
		  "fragment G on Q { d ...F ...G }",
		  "q : a b c d" },
		{ "subscription query { query, mutation: fragment }", "s query: query fragment" },
		{ "\ufeff# } mutation\r\n{ a(s: \"\"\"x \\\"\"\" } \n b\"\"\", t: \"\\\\\") c }",
		  "q : a c" },
		{ "{a} fragment Unused on M { drop }", "q : a" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_string_equal(document(cases[i][0], NULL), cases[i][1]);
		for (size_t length = 0; length < strlen(cases[i][0]); length++)
			document_part(cases[i][0], length, NULL);
	}
}

static void the_name_selects_among_operations(UNUSED void **state)
{
	const char *both = "query A {a} mutation B {b}";

	assert_string_equal(document(both, "A"), "q A: a");
	assert_string_equal(document(both, "B"), "m B: b");
	assert_string_equal(document(both, NULL), "q A: a; m B: b");
	assert_string_equal(document(both, "C"), "malformed");
	assert_string_equal(document("query A {...F} query B {...F} fragment F on Q {f}", NULL),
			    "q A: f; q B: f");
}

static void ambiguous_documents_are_refused(UNUSED void **state)
{
	static const char *const cases[] = {
		"",
		"{}",
		"{a",
		"{a}}",
		"{a(x: ]}",
		"{a(x: \"\n\")}",
		"{...Missing}",
		"{...F} fragment F on Q {...F}",
		"{...F} fragment F on Q {a} fragment F on Q {b}",
		"query A {a} mutation A {b}",
		"fragment F on Q {a}",
		"type Query {a: Int}",
		"{a #\rb\n}",
		"{a #\u2028b\n}",
		"{caf\u00e9}",
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(document(cases[i], NULL), "malformed");
	assert_string_equal(document_part("{a}\0{b}", 7, NULL), "malformed");
}

static void large_documents_need_no_stack_and_no_blow_up(UNUSED void **state)
{
	enum {
		COUNT = 20000
	};
	AUTO(free) char *text = malloc(COUNT * 64);
	char *end = stpcpy(text, "{...F0}");

	for (int i = 0; i < COUNT; i++)
		end += sprintf(end, "fragment F%d on Q{...F%d ...F%d}", i, i + 1, i + 1);
	sprintf(end, "fragment F%d on Q{last}", COUNT);
	assert_string_equal(document(text, NULL), "q : last");

	end = text;
	for (int i = 0; i < COUNT; i++)
		end = stpcpy(end, "{a");
	memset(end, '}', COUNT);
	end[COUNT] = '\0';
	assert_string_equal(document(text, NULL), "malformed");
}

static void graphql_requests(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "{'query':'{a}','operationName':null,'variables':{'n':99999999999999999999}}",
		  "q : a" },
		{ "[{'query':'{a}'},{'query':'mutation{b}'}]", "q : a; m : b" },
		{ "{'extensions':{'persistedQuery':{'version':1,'sha256Hash':'abc'}}}", "#abc" },
		{ "{'documentId':'d1'}", "#d1" },
		{ "{'query':'{a}','id':'other'}", "#other; q : a" },
		{ "{'query':'{a}','extensions':{'persistedQuery':{'sha256Hash':'abc'}}}",
		  "#abc; q : a" },
		{ "{'query':'{__typename}','extensions':{'persistedQuery':{'sha256Hash':"
		  "'ecf4edb46db40b5132295c0291d62fb65d6759a9eedfa4d5d612dd5ec54a6b38'}}}",
		  "q : __typename" },
		{ "{'query':'{a}','query':'mutation{b}'}", "malformed" },
		{ "{'query':'{a}','QUERY':'mutation{b}'}", "malformed" },
		{ "{'query':'{a}','exten\u017fions':{}}", "malformed" },
		{ "{'query':'{a}\\u0000'}", "malformed" },
		{ "{'query':['{a}']}", "malformed" },
		{ "{'query':'{a}','id':7}", "malformed" },
		{ "{}", "malformed" },
		{ "[]", "malformed" },
		{ "[[{'query':'{a}'}]]", "malformed" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(read_with(graphql_read_request, cases[i][0]), cases[i][1]);
}

static void graphql_websocket_messages(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "{'type':'connection_init','payload':{}}", "" },
		{ "{'type':'subscribe','id':'1','payload':{'query':'subscription{a}'}}", "s : a" },
		{ "{'type':'start','id':'1','payload':{'query':'mutation{a}'}}", "m : a" },
		{ "{'type':'ping','Type':'subscribe'}", "malformed" },
		{ "{'type':'subscribe'}", "malformed" },
		{ "{'query':'mutation{a}'}", "malformed" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(read_with(graphql_read_message, cases[i][0]), cases[i][1]);
}

static void json_rpc_messages(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ RPC "'method':'get','params':[1]}", "get" },
		{ "[" RPC "'method':'a'}," RPC "'method':'b'}]", "a; b" },
		{ "[" RPC "'method':'a'}," RPC "'result':1}]", "a; " },
		{ RPC "'method':'a','Method':'b'}", "malformed" },
		{ RPC "'method':'a','m\\u0065thod':'b'}", "malformed" },
		{ RPC "'method':'a','result':1}", "malformed" },
		{ RPC "'method':5}", "malformed" },
		{ "{'method':'a'}", "malformed" },
		{ RPC "'method':'a'} " RPC "'method':'b'}", "malformed" },
		{ "[]", "malformed" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(read_with(jsonrpc_read, cases[i][0]), cases[i][1]);
}

static void mcp_revisions(UNUSED void **state)
{
	struct mcp_request request = { .revisions = 1U << MCP_2025_11_25 };
	const char *batch = "[" RPC "'method':'ping'}," RPC "'method':'tools/list'}]";

	assert_string_equal(mcp(request, RPC "'method':'initialize'}"), "initialize");
	assert_string_equal(mcp(request, RPC "'method':'ping'}"), "EACCES");
	request.version_header = "2024-01-01";
	assert_string_equal(mcp(request, RPC "'method':'ping'}"), "EPROTONOSUPPORT");
	request.version_header = "2025-11-25";
	assert_string_equal(mcp(request, RPC "'method':'tasks/get'}"), "tasks/get");
	assert_string_equal(mcp(request, RPC "'result':{}}"), "");
	assert_string_equal(mcp(request, NULL), "");
	assert_string_equal(mcp(request, batch), "malformed");

	request = (struct mcp_request){ 0 };
	assert_string_equal(mcp(request, batch), "ping; tools/list");
	assert_string_equal(mcp(request, RPC "'method':'tasks/get'}"), "malformed");
	assert_string_equal(mcp(request, "[" RPC "'method':'initialize'}]"), "malformed");
}

static void mcp_tool_calls(UNUSED void **state)
{
#define CALL(params) RPC "'method':'tools/call','params':{" params "}}"
	struct mcp_request request = { .strict_tool_names = true };

	assert_string_equal(mcp(request, CALL("'name':'cat','arguments':{'path':'/a'}")),
			    "tools/call cat/a");
	assert_string_equal(mcp(request, CALL("'name':'a b'")), "malformed");
	assert_string_equal(mcp(request, CALL("'name':'cat','NAME':'rm'")), "malformed");
	assert_string_equal(mcp(request, CALL("'name':'cat','arguments':'{}'")), "malformed");
	assert_string_equal(mcp(request, CALL("")), "malformed");
	assert_string_equal(mcp((struct mcp_request){ 0 }, CALL("'name':'a b'")), "tools/call a b");

	request.version_header = "2026-07-28";
	request.method_header = "tools/call";
	assert_string_equal(mcp(request, CALL("'name':'cat'," META)), "malformed");
	request.name_header = "cat";
	assert_string_equal(mcp(request, CALL("'name':'cat'," META)), "tools/call cat");
	assert_string_equal(mcp(request, CALL("'name':'rm'," META)), "malformed");
	assert_string_equal(mcp(request, CALL("'name':'cat'")), "malformed");
	assert_string_equal(mcp(request, RPC "'method':'tools/list','params':{" META "}}"),
			    "malformed");
	assert_string_equal(mcp(request, NULL), "malformed");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(root_fields_are_found_behind_aliases_and_fragments),
		cmocka_unit_test(the_name_selects_among_operations),
		cmocka_unit_test(ambiguous_documents_are_refused),
		cmocka_unit_test(large_documents_need_no_stack_and_no_blow_up),
		cmocka_unit_test(graphql_requests),
		cmocka_unit_test(graphql_websocket_messages),
		cmocka_unit_test(json_rpc_messages),
		cmocka_unit_test(mcp_revisions),
		cmocka_unit_test(mcp_tool_calls),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
