// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/question.h"

#include "policy-compiler/graphql.h"
#include "policy-compiler/jsonrpc.h"

#include <ctype.h>
#include <sys/stat.h>

#define HTTP_PORT 80
#define HTTPS_PORT 443

/* Where a connection or request goes. */
struct destination {
	char name[HOST_NAME_LENGTH_MAX + 1];
	bool is_address;
	struct in6_addr address;
	uint16_t port;
	const char *target;
};

struct inquiry {
	const struct question *question;
	const struct image *image;
	const struct view *view;
	struct destination destination;
	struct policy_connection connection;
	struct policy_request request;
	struct body_reader reader;
	size_t operations;
	uint32_t marks;
	struct answer answer;
};

#define say(inquiry, ...)                                                                          \
	((inquiry)->answer.detail = arena_format((inquiry)->view->arena, __VA_ARGS__))
#define malformed(inquiry, ...) (say(inquiry, __VA_ARGS__), -EINVAL)

const char *question_kind_name(enum question_kind kind)
{
	static const char *const names[] = {
		[QUESTION_NONE] = "",		[QUESTION_CONNECT] = "connect",
		[QUESTION_REQUEST] = "request", [QUESTION_READ] = "read",
		[QUESTION_WRITE] = "write",	[QUESTION_EXEC] = "exec",
		[QUESTION_SOCKET] = "socket",	[QUESTION_LISTEN] = "listen",
	};

	return names[kind];
}

void identity_add_program(struct policy_identity *identity, const struct image *image,
			  const struct view *view, const char *path)
{
	policy_identity_add(identity, image, path, PATH_INVOKED);
	policy_identity_add(identity, image, view_resolve(view, path).path, PATH_REAL);
}

/* Turns an answer into a denial, for a cause that the evaluator does not know of. */
static void overrule(struct inquiry *inquiry)
{
	inquiry->answer.decision.verdict = POLICY_DENY;
	inquiry->answer.decision.reason = POLICY_NO_RULE;
}

static int parse_port(const char *text, uint16_t *ret_port)
{
	char *end;
	unsigned long port = strtoul(text, &end, 10);

	if (!isdigit((unsigned char)*text) || *end || !port || port > UINT16_MAX)
		return -EINVAL;
	*ret_port = (uint16_t)port;
	return 0;
}

/* The destination's port is the default, if it has one. */
static int parse_authority(struct inquiry *inquiry, const char *text, size_t length)
{
	struct destination *destination = &inquiry->destination;
	char *host = arena_text(inquiry->view->arena, text, length);
	char *colon = strrchr(strrchr(host, ']') ?: host, ':');

	if (colon)
		*colon = '\0';
	if (colon ? parse_port(colon + 1, &destination->port) : !destination->port)
		return malformed(inquiry, "%s needs a port from 1 to 65535, as in example.com:443",
				 inquiry->question->subject);
	destination->is_address = address_parse(host, &destination->address) == 0;
	if (destination->is_address)
		snprintf(destination->name, sizeof(destination->name), "%s", host);
	else if (host_name_normalise(host, strlen(host), destination->name))
		return malformed(inquiry, "\"%s\" is neither a host name nor an address", host);
	return 0;
}

static int parse_destination(struct inquiry *inquiry)
{
	const char *text = inquiry->question->subject, *separator = strstr(text, "://"), *target;
	const char *scheme;

	if (inquiry->question->kind == QUESTION_CONNECT)
		return parse_authority(inquiry, text, strlen(text));
	scheme =
		separator ? arena_text(inquiry->view->arena, text, (size_t)(separator - text)) : "";
	if (strcasecmp(scheme, "https") == 0 || strcasecmp(scheme, "wss") == 0)
		inquiry->destination.port = HTTPS_PORT;
	else if (strcasecmp(scheme, "http") == 0 || strcasecmp(scheme, "ws") == 0)
		inquiry->destination.port = HTTP_PORT;
	if (!separator || !inquiry->destination.port)
		return malformed(inquiry, "\"%s\" is not a URL such as https://example.com/path",
				 text);
	text = separator + strlen("://");
	target = text + strcspn(text, "/?#");
	inquiry->destination.target =
		*target == '/' ? target : arena_format(inquiry->view->arena, "/%s", target);
	return parse_authority(inquiry, text, (size_t)(target - text));
}

/* Names an endpoint that nearly matched, since that is where the fix goes. */
static void hint_at_endpoint(struct inquiry *inquiry)
{
	const struct image *image = inquiry->image;
	const struct image_endpoint *nearest = NULL;
	bool has_port = false;

	SPAN_FOREACH(host, image->words, inquiry->connection.hosts) {
		SPAN_FOREACH(id, image->words, image->hosts[*host].endpoints) {
			if (has_port)
				break;
			nearest = &image->endpoints[*id];
			has_port =
				image_words_have(image, nearest->ports, inquiry->destination.port);
		}
	}
	if (nearest)
		say(inquiry, "%s; %s (%s:%u) has the host, but not %s", inquiry->answer.detail,
		    image_rule_name(image, nearest), image_source_name(image, nearest->at),
		    nearest->at.line, has_port ? "the binary" : "the port");
}

/* With no address given, the name has a public one, and within the ranges if they hold any. */
static bool reaches_public(const struct inquiry *inquiry)
{
	const struct image *image = inquiry->image;
	struct in6_addr address;

	address_parse(ADDRESS_PUBLIC_SAMPLE, &address);
	if (evaluate_address(&inquiry->connection, &address))
		return true;
	SPAN_FOREACH(host, image->words, inquiry->connection.hosts)
		SPAN_FOREACH(id, image->words, image->hosts[*host].endpoints)
			SPAN_FOREACH(range, image->ranges, image->endpoints[*id].ranges)
				if (address_classify(&range->first) == ADDRESS_PUBLIC &&
				    evaluate_address(&inquiry->connection, &range->first))
					return true;
	return false;
}

static int check_resolution(struct inquiry *inquiry)
{
	const char *given = inquiry->question->resolves_to;
	struct in6_addr address;

	if (inquiry->destination.is_address || inquiry->connection.loopback)
		return 0;
	if (given && address_parse(given, &address))
		return malformed(inquiry, "\"%s\" is not an address", given);
	if (given ? evaluate_address(&inquiry->connection, &address) : reaches_public(inquiry))
		return 0;
	overrule(inquiry);
	say(inquiry, "%s at %s: %s%s", inquiry->destination.name, given ?: "a public address",
	    policy_reason_text(POLICY_ADDRESS_REFUSED), given ? "" : "; try --resolves-to");
	return 0;
}

static int ask_connection(struct inquiry *inquiry, const struct policy_identity *identity)
{
	const struct destination *to = &inquiry->destination;
	const struct policy_connection *connection = &inquiry->connection;
	struct decision *decision = &inquiry->answer.decision;

	*decision = to->is_address
			    ? evaluate_connect_address(inquiry->image, identity, &to->address,
						       to->port, &inquiry->connection)
			    : evaluate_connect(inquiry->image, identity, to->name, to->port,
					       &inquiry->connection);
	if (decision->verdict == POLICY_DENY) {
		say(inquiry, "%s:%u: %s", to->name, to->port, policy_reason_text(decision->reason));
		if (decision->reason == POLICY_WRONG_PORT_OR_BINARY)
			hint_at_endpoint(inquiry);
		return 0;
	}
	say(inquiry, "%s:%u, %s", to->name, to->port,
	    connection->route == ROUTE_DIRECT	 ? "direct from the kernel"
	    : connection->stream != STREAM_SNIFF ? "relayed unread"
	    : connection->inspected		 ? "and each request is then judged"
						 : "with no request rules");
	return check_resolution(inquiry);
}

static void describe_request(struct inquiry *inquiry, const char *what)
{
	const struct decision *decision = &inquiry->answer.decision;

	if (decision->matcher)
		say(inquiry, "%s %s %s", what,
		    decision->matcher->denies ? "is blocked by the deny rule" : "matches",
		    image_text(inquiry->image, decision->matcher->summary));
	else
		say(inquiry, "%s: %s", what, policy_reason_text(decision->reason));
}

static int severity_of(enum policy_verdict verdict)
{
	return verdict == POLICY_DENY ? 2 : verdict == POLICY_AUDIT;
}

static void judge_operation(struct body_reader *reader, const struct operation *operation)
{
	static const char *const types[] = { GRAPHQL_TYPE_NAMES };
	struct inquiry *inquiry = CONTAINER_OF(reader, struct inquiry, reader);
	struct decision decision =
		evaluate_operation(&inquiry->connection, &inquiry->request, operation);
	const struct graphql_operation *graphql = &operation->graphql;
	struct arena *arena = inquiry->view->arena;
	const char *what = "a text message";

	if (severity_of(decision.verdict) <
	    severity_of(inquiry->answer.decision.verdict) + (inquiry->operations++ > 0))
		return;
	if (operation->kind == OPERATION_GRAPHQL && graphql->persisted_id)
		what = arena_format(arena, "persisted query %s", graphql->persisted_id);
	else if (operation->kind == OPERATION_GRAPHQL)
		what = arena_format(arena, "%s { %s%s }", types[graphql->type],
				    graphql->field_count ? graphql->fields[0] : "",
				    graphql->field_count > 1 ? " ..." : "");
	else if (operation->kind != OPERATION_WEBSOCKET_TEXT)
		what = arena_format(arena, "%s%s%s", operation->rpc.method,
				    operation->rpc.tool ? " " : "", operation->rpc.tool ?: "");
	inquiry->answer.decision = decision;
	describe_request(inquiry, what);
}

static int read_mcp_body(struct inquiry *inquiry, const struct image_endpoint *endpoint,
			 const json_t *body)
{
	const json_t *params = json_object_get(body, "params");
	struct mcp_request request = {
		.body = body,
		.version_header = inquiry->question->mcp_version,
		.method_header = json_get_string(body, "method"),
		.name_header = json_get_string(params, "name") ?: json_get_string(params, "uri"),
		.revisions = endpoint->mcp_revisions,
		.strict_tool_names = endpoint->mcp_strict_tool_names,
	};

	for (int revision = 0; !inquiry->question->mcp_version && revision < MCP_REVISION_COUNT;
	     revision++)
		if (endpoint->mcp_revisions & 1U << revision &&
		    (!request.version_header || revision < MCP_2026_07_28))
			request.version_header = mcp_revision_name(revision);
	return mcp_read(&inquiry->reader, &request);
}

static int read_body(struct inquiry *inquiry, const struct image_endpoint *endpoint)
{
	struct body_reader *reader = &inquiry->reader;
	const char *text = inquiry->question->body;
	AUTO(json_decref) json_t *body = NULL;
	int err;

	if (!text && endpoint->protocol == PROTOCOL_MCP && !streq(inquiry->request.method, "POST"))
		return read_mcp_body(inquiry, endpoint, NULL);
	if (!text)
		return body_malformed(reader,
				      "the endpoint judges what a request asks for; give --body");
	if (strlen(text) > endpoint->max_body_bytes)
		return body_malformed(reader, "the body is over the endpoint's limit of %u bytes",
				      endpoint->max_body_bytes);
	err = body_parse_json(reader, text, strlen(text), &body);
	if (endpoint->protocol == PROTOCOL_MCP)
		return err ?: read_mcp_body(inquiry, endpoint, body);
	if (endpoint->protocol == PROTOCOL_JSON_RPC)
		return err ?: jsonrpc_read(reader, body);
	if (err)
		return graphql_read_document(reader, text, strlen(text), NULL);
	return endpoint->protocol == PROTOCOL_WEBSOCKET ? graphql_read_message(reader, body)
							: graphql_read_request(reader, body);
}

static void ask_request(struct inquiry *inquiry, struct target *target)
{
	const char *text = inquiry->destination.target, *method = inquiry->question->method;
	struct decision *decision = &inquiry->answer.decision;
	bool is_message = streq(method, WEBSOCKET_TEXT_METHOD);

	if (inquiry->connection.route == ROUTE_DIRECT || inquiry->connection.stream != STREAM_SNIFF)
		return;
	if (target_parse(target, text, strlen(text))) {
		overrule(inquiry);
		say(inquiry, "%s", target->refusal);
		return;
	}
	inquiry->request =
		(struct policy_request){ is_message ? "GET" : method, target, is_message };
	*decision = evaluate_request(&inquiry->connection, &inquiry->request);
	if (decision->reason == POLICY_UPGRADE_REQUIRED) {
		inquiry->request.upgrade = true;
		*decision = evaluate_request(&inquiry->connection, &inquiry->request);
	}
	describe_request(inquiry, arena_format(inquiry->view->arena, "%s %s",
					       inquiry->request.method, target->path));
	if (decision->verdict == POLICY_DENY || !decision->needs_operations ||
	    (inquiry->request.upgrade && !is_message))
		return;

	if (is_message && !decision->graphql_messages) {
		judge_operation(&inquiry->reader,
				&(struct operation){ .kind = OPERATION_WEBSOCKET_TEXT });
	} else if (read_body(inquiry, decision->endpoint)) {
		overrule(inquiry);
		say(inquiry, "%s", inquiry->reader.failure.text);
	}
}

static int ask_as(struct inquiry *inquiry, struct policy_identity *identity)
{
	struct target target;
	int err;

	identity->marks = inquiry->marks;
	err = ask_connection(inquiry, identity);

	inquiry->operations = 0;
	if (!err && inquiry->question->kind == QUESTION_REQUEST &&
	    inquiry->answer.decision.verdict != POLICY_DENY)
		ask_request(inquiry, &target);
	return err;
}

static int ask_as_any_binary(struct inquiry *inquiry)
{
	const struct image *image = inquiry->image;
	int err = ask_as(inquiry, &(struct policy_identity){ 0 });
	struct answer best = inquiry->answer;

	for (uint32_t id = 0; !err && inquiry->connection.hosts.count && id < image->binary_count &&
			      best.decision.verdict != POLICY_ALLOW;
	     id++) {
		err = ask_as(inquiry, &(struct policy_identity){ .binaries = { id }, .count = 1 });
		if (err ||
		    (!inquiry->connection.first &&
		     inquiry->answer.decision.reason != POLICY_FLOW_CLOSED) ||
		    (best.decision.rule && severity_of(inquiry->answer.decision.verdict) >=
						   severity_of(best.decision.verdict)))
			continue;
		say(inquiry, "%s, for %s", inquiry->answer.detail,
		    image_text(image, image->binaries[id].pattern));
		best = inquiry->answer;
	}
	if (!err)
		inquiry->answer = best;
	return err;
}

static int ask_network(struct inquiry *inquiry)
{
	const struct question *question = inquiry->question;
	struct policy_identity identity = { 0 };

	if (parse_destination(inquiry))
		return -EINVAL;
	for (size_t i = 0; i < question->binary_count; i++)
		identity_add_program(&identity, inquiry->image, inquiry->view,
				     question->binaries[i]);
	return question->binary_count ? ask_as(inquiry, &identity) : ask_as_any_binary(inquiry);
}

/* Why a grant does not hold for this very file after all, or NULL. */
static const char *exception_to(const struct image *image, const struct image_file *rule,
				const char *asked, const struct view_path *file)
{
	const char *entry = after_prefix(asked, "/proc/");

	/* No process has a number in the sandbox before it runs. */
	if (entry && *entry >= '0' && *entry <= '9')
		return "another process's entries are never granted; its own are in /proc/self";
	if (rule->flags & FILE_WORLD_READABLE && file->kind != FILE_ABSENT &&
	    !(file->mode & S_IROTH))
		return "the baseline grants only what anyone may read there";
	if (rule->flags & FILE_OWN_CGROUP)
		return "the baseline grants only the workload's own cgroup there";
	if (rule->flags & FILE_PRIVATE && rule->path == image->settings->home)
		return "your home is not granted; `run` puts a private one in its place";
	if (rule->flags & FILE_PRIVATE && rule->flags & FILE_RUN_ONLY &&
	    file->kind != FILE_ABSENT && !streq(file->path, image_text(image, rule->path)))
		return "the host's file is not granted; `run` gives a private directory there";
	return NULL;
}

/* Overrules an allow, if some of these marks are set. */
static void close_if_marked(struct inquiry *inquiry, uint32_t marks, const char *subject)
{
	if (inquiry->answer.decision.verdict == POLICY_DENY || !(marks & inquiry->marks))
		return;
	inquiry->answer.decision = evaluate_closed(inquiry->image, marks & inquiry->marks);
	say(inquiry, "%s: %s", subject, policy_reason_text(POLICY_FLOW_CLOSED));
}

static void ask_file(struct inquiry *inquiry)
{
	struct view_path file = view_resolve(inquiry->view, inquiry->question->subject);
	const struct image_file *rule = evaluate_file_rule(inquiry->image, file.path);
	struct decision *decision = &inquiry->answer.decision;
	enum question_kind kind = inquiry->question->kind;
	const char *exception;

	*decision = kind == QUESTION_EXEC
			    ? evaluate_exec(inquiry->image, file.path)
			    : evaluate_file(inquiry->image, file.path,
					    kind == QUESTION_WRITE ? FILE_WRITE : FILE_READ);
	if (!rule) {
		say(inquiry, "no path in the policy covers %s", file.path);
		return;
	}
	exception = decision->verdict == POLICY_ALLOW
			    ? exception_to(inquiry->image, rule, inquiry->question->subject, &file)
			    : NULL;
	if (exception) {
		overrule(inquiry);
		say(inquiry, "%s: %s", file.path, exception);
	} else if (decision->rule != image_text(inquiry->image, rule->listed)) {
		say(inquiry, "%s: %s in process.exec", file.path,
		    policy_reason_text(decision->reason));
	} else {
		say(inquiry, "%s is %s, by the %s%s", file.path,
		    rule->access == FILE_DENY ? "denied" : file_access_name(rule->access),
		    rule->origin == FILE_FROM_PROTECTED ? "guard on osbpf's own files"
							: file_origin_name(rule->origin),
		    rule->flags & FILE_PRIVATE ? "; under `run` it is the sandbox's own" : "");
	}
	if (kind == QUESTION_WRITE)
		close_if_marked(inquiry, rule->write_closed_by, file.path);
	else if (rule->marks && decision->verdict == POLICY_ALLOW)
		say(inquiry, "%s; reading it sets off the flow rule %s", inquiry->answer.detail,
		    evaluate_closed(inquiry->image, rule->marks).rule);
}

static int ask_socket(struct inquiry *inquiry)
{
	const char *subject = inquiry->question->subject;
	struct decision *decision = &inquiry->answer.decision;
	uint16_t port;

	if (inquiry->question->kind == QUESTION_SOCKET) {
		subject = *subject == '@' ? subject : view_resolve(inquiry->view, subject).path;
		*decision = evaluate_unix_socket(inquiry->image, subject);
	} else if (parse_port(subject, &port)) {
		return malformed(inquiry, "\"%s\" is not a port from 1 to 65535", subject);
	} else {
		*decision = evaluate_listen(inquiry->image, port);
	}
	say(inquiry, "%s: %s", subject, policy_reason_text(decision->reason));
	close_if_marked(inquiry, UINT32_MAX, subject);
	return 0;
}

int question_ask(const struct question *question, const struct image *image,
		 const struct view *view, struct answer *answer)
{
	struct inquiry inquiry = {
		.question = question, .image = image, .view = view, .reader.visit = judge_operation
	};
	int err = 0;

	for (size_t i = 0; i < question->read_count; i++) {
		const struct image_file *rule = evaluate_file_rule(
			image, view_resolve(view, question->after_reading[i]).path);

		inquiry.marks |= rule && rule->access != FILE_DENY ? rule->marks : 0;
	}
	if (question->kind == QUESTION_CONNECT || question->kind == QUESTION_REQUEST)
		err = ask_network(&inquiry);
	else if (question->kind == QUESTION_SOCKET || question->kind == QUESTION_LISTEN)
		err = ask_socket(&inquiry);
	else
		ask_file(&inquiry);
	*answer = inquiry.answer;
	return err;
}
