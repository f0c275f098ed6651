// SPDX-License-Identifier: Apache-2.0
/*
 * A GraphQL document has the same operations alone, in a request and in a WebSocket message, and
 * so has its outline. JSON has the same operations however it is spelled.
 */
#include "policy-compiler/graphql.h"
#include "selftests/fuzz/fuzz.h"

/* Writes each operation as a document of one line. */
struct outline {
	struct body_reader reader;
	struct buffer text;
};

static struct policy_connection connection;
static struct target target;

int LLVMFuzzerInitialize(UNUSED int *argc, UNUSED char ***argv)
{
	connection = connect_under("protocol: graphql, rules: [{allow: {operation_type: query}}], "
				   "deny_rules: [{operation_type: '*', fields: [keys]}]");
	return target_parse(&target, "/", 1);
}

static void add_operation(struct body_reader *reader, const struct operation *operation)
{
	static const char *const types[] = { "query ", "mutation ", "subscription " };
	struct buffer *text = &CONTAINER_OF(reader, struct outline, reader)->text;
	const struct graphql_operation *graphql = &operation->graphql;
	bool allowed = graphql->type == GRAPHQL_QUERY && !graphql->persisted_id;

	append_text(text, graphql->persisted_id ?: types[graphql->type]);
	append_text(text, graphql->name);
	for (size_t i = 0; i < graphql->field_count; i++) {
		append_text(text, i ? " " : "{");
		append_text(text, graphql->fields[i]);
		allowed &= !streq(graphql->fields[i], "keys");
	}
	append_text(text, "}\n");
	require((evaluate_operation(&connection, &(struct policy_request){ "POST", &target, false },
				    operation)
			 .verdict == POLICY_ALLOW) == allowed);
}

/* These two return the outline for the caller to free, or NULL after a refusal. */
static char *finish(struct outline *outline, int err)
{
	char *text = err ? NULL : must(strdup(buffer_text(&outline->text)));

	require(!err || (err == -EBADMSG && outline->reader.failure.text[0]));
	buffer_clear(&outline->text);
	return text;
}

static char *read_document(const char *text, size_t length, const char *name)
{
	struct outline outline = { .reader.visit = add_operation };

	return finish(&outline, graphql_read_document(&outline.reader, text, length, name));
}

static char *read_json(int (*read)(struct body_reader *, const json_t *), const char *text,
		       size_t length)
{
	struct outline outline = { .reader.visit = add_operation };
	AUTO(json_decref) json_t *json = NULL;

	return finish(&outline, body_parse_json(&outline.reader, text, length, &json)
					?: read(&outline.reader, json));
}

static void require_outline(int (*read)(struct body_reader *, const json_t *), const json_t *json,
			    const char *expected)
{
	AUTO(free) char *text = must(json_dumps(json, JSON_SORT_KEYS | JSON_ENSURE_ASCII));
	AUTO(free) char *outline = read_json(read, text, strlen(text));

	require(outline && streq(outline, expected));
}

static void check_document(struct input document)
{
	AUTO(free) char *outline = read_document(document.data, document.size, NULL);
	AUTO(free) char *again = outline ? read_document(outline, strlen(outline), NULL) : NULL;
	AUTO(json_decref) json_t *message = NULL;

	if (!outline)
		return;
	require(again && streq(again, outline));
	for (struct input lines = INPUT(outline, strlen(outline)); lines.size;) {
		AUTO(free) char *type = input_string(&lines, " ");
		AUTO(free) char *name = input_string(&lines, "{");
		AUTO(free) char *fields = input_string(&lines, "\n");
		AUTO(free) char *chosen = read_document(document.data, document.size, name);

		require(chosen && after_prefix(chosen, type) && strstr(chosen, fields));
	}

	message = json_pack("{ss s{ss%}}", "type", "start", "payload", "query", document.data,
			    document.size);
	if (message && !memchr(document.data, '\0', document.size)) {
		require_outline(graphql_read_message, message, outline);
		require_outline(graphql_read_request, json_object_get(message, "payload"), outline);
	}
}

static void check_json(int (*read)(struct body_reader *, const json_t *), struct input body)
{
	AUTO(free) char *outline = read_json(read, body.data, body.size);
	AUTO(json_decref) json_t *json = outline ? json_loadb(body.data, body.size, 0, NULL) : NULL;

	require(!outline || *outline || read == graphql_read_message);
	if (json)
		require_outline(read, json, outline);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	check_document(INPUT(data, size));
	check_json(graphql_read_request, INPUT(data, size));
	check_json(graphql_read_message, INPUT(data, size));
	return 0;
}
