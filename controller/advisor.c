// SPDX-License-Identifier: Apache-2.0
#include "controller/advisor.h"

#include "common/advisor.h"
#include "controller/audit/format.h"
#include "controller/core.h"
#include "controller/events_source.h"
#include "controller/proposals.h"

#define DENIALS_DEFAULT 10
#define OPERATIONS_MAX 8
#define INTENT_MAX 500
/* A workload gets this fraction of the controller's time, and may run this far ahead. */
#define TIME_FRACTION 10
#define DEBT_MAX_NS (5 * AUDIT_SECOND)

enum status {
	STATUS_OK = 200,
	STATUS_ACCEPTED = 202,
	STATUS_BAD_REQUEST = 400,
	STATUS_NOT_FOUND = 404,
	STATUS_TOO_MANY_REQUESTS = 429,
};

json_t *advisor_rule(void)
{
	return json_pack("{s:s, s:s, s:o}", "key", ADVISOR_RULE_KEY, "file", "advisor", "text",
			 json_sprintf("{binaries: ['/**'], endpoints: [{host: " ADVISOR_HOST
				      ", port: %d, protocol: rest, access: full}]}",
				      ADVISOR_PORT));
}

static json_t *reply(enum status status, json_t *body)
{
	return json_pack("{s:i, s:o}", "status", status, "body", body) ?: json_object();
}

static json_t *refuse(enum status status, const char *error, const char *detail)
{
	return reply(status, json_pack("{s:s, s:s}", "error", error, "detail", detail));
}

static void write_source(FILE *out, const json_t *stored)
{
	struct policy_source source;

	if (sandbox_source_decode(stored, &source))
		return;
	if (ftell(out) > 0)
		fputs("\n---\n", out);
	if (source.kind == SOURCE_INHERITED)
		fputs("# The network rules of this document have been replaced.\n", out);
	fwrite(source.text, 1, source.size, out);
	free((char *)source.text);
}

static json_t *get_policy(const struct sandbox *sandbox)
{
	AUTO(free) char *text = NULL;
	const json_t *source;
	size_t i, size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return json_object();
	json_array_foreach(sandbox->sources, i, source)
		write_source(out, source);
	if (fclose(out))
		return json_object();
	return reply(STATUS_OK,
		     json_pack("{s:s, s:s%}", "format", "yaml", "policy_yaml", text, size));
}

static int newest_first(const void *left, const void *right)
{
	const struct audit_event *a = *(struct audit_event *const *)left;
	const struct audit_event *b = *(struct audit_event *const *)right;
	uint64_t a_end = a ? a->time_ns + a->span_ns : 0, b_end = b ? b->time_ns + b->span_ns : 0;

	return (a_end < b_end) - (a_end > b_end);
}

static json_t *get_denials(const struct source *source, const char *query)
{
	static struct audit_line line;
	const struct audit_event *recent[ARRAY_SIZE(source->recent)];
	const char *last = after_prefix(query, "last=");
	size_t wanted = last ? strtoul(last, NULL, 10) : DENIALS_DEFAULT;
	json_t *denials = json_array();

	events_sync();
	memcpy(recent, source->recent, sizeof(recent));
	qsort(recent, ARRAY_SIZE(recent), sizeof(struct audit_event *), newest_first);
	for (size_t i = 0; i < MIN(wanted, ARRAY_SIZE(recent)) && recent[i]; i++) {
		line.size = 0;
		audit_format_text(&line, &source->audit.label, recent[i]);
		json_array_append_new(denials, json_string(line_string(&line)));
	}
	return reply(STATUS_OK, json_pack("{s:o}", "denials", denials));
}

static void submit_operation(const struct sandbox *sandbox, const json_t *operation,
			     const char *intent, json_t *outcome)
{
	json_t *rule = json_object_get(json_object_get(operation, "addRule"), "rule");
	struct failure failure = { "only addRule, with a rule, can be proposed" };
	const json_t *proposal;

	/* The log names a rule by its proposal, not by what the workload would have it called. */
	json_object_del(rule, "name");
	proposal = rule ? proposals_submit(sandbox, rule, intent, &failure) : NULL;
	if (proposal)
		json_append(outcome, "accepted_chunk_ids",
			    json_incref(json_object_get(proposal, "id")));
	else
		json_append(outcome, "rejection_reasons", json_string(failure.text));
}

static json_t *post_proposals(const struct sandbox *sandbox, const char *text)
{
	AUTO(json_decref) json_t *body = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
	const json_t *operations = json_object_get(body, "operations"), *operation;
	uint64_t deadline = audit_now() + AUDIT_SECOND;
	char intent[INTENT_MAX + 1];
	json_t *outcome;
	size_t i;

	_Static_assert(OPERATIONS_MAX == 8, "as the message says");
	if (!json_array_size(operations) || json_array_size(operations) > OPERATIONS_MAX)
		return refuse(
			STATUS_BAD_REQUEST, "invalid_proposal",
			"send JSON with intent_summary and 1 to 8 operations, "
			"each {\"addRule\": {\"rule\": {\"endpoints\": [], \"binaries\": []}}}");
	snprintf(intent, sizeof(intent), "%s", json_get_string(body, "intent_summary") ?: "");
	outcome = json_pack("{s:[], s:[]}", "accepted_chunk_ids", "rejection_reasons");
	json_array_foreach(operations, i, operation) {
		if (audit_now() < deadline)
			submit_operation(sandbox, operation, intent, outcome);
		else
			json_append(
				outcome, "rejection_reasons",
				json_string(
					"the earlier rules took too long; send this one again"));
	}
	return reply(STATUS_ACCEPTED, outcome);
}

static json_t *get_proposal(const struct sandbox *sandbox, const char *id)
{
	const json_t *proposal = proposals_find(sandbox, id);

	if (!proposal)
		return refuse(STATUS_NOT_FOUND, "not_found", "this sandbox has no such proposal");
	return reply(STATUS_OK, json_pack("{s:s, s:s, s:s*}", "chunk_id", id, "status",
					  json_get_string(proposal, "status"), "reason",
					  json_get_string(proposal, "reason")));
}

static json_t *route(const struct sandbox *sandbox, const struct source *source,
		     const json_t *question)
{
	const char *method = json_get_string(question, "method") ?: "";
	const char *path = json_get_string(question, "path") ?: "";
	const char *id = after_prefix(path, ADVISOR_PROPOSALS_PATH "/");

	if (streq(method, "POST") && streq(path, ADVISOR_PROPOSALS_PATH))
		return post_proposals(sandbox, json_get_string(question, "body") ?: "");
	if (streq(method, "GET") && id)
		return get_proposal(sandbox, id);
	if (streq(method, "GET") && streq(path, "/v1/policy/current"))
		return get_policy(sandbox);
	if (streq(method, "GET") && streq(path, "/v1/denials"))
		return get_denials(source, json_get_string(question, "query") ?: "");
	return refuse(
		STATUS_NOT_FOUND, "not_found",
		"there are GET /v1/policy/current, GET /v1/denials?last=N, POST /v1/proposals, "
		"GET /v1/proposals/ID and GET /v1/proposals/ID/wait?timeout=SECONDS");
}

json_t *advisor_answer(const struct sandbox *sandbox, const json_t *question)
{
	struct source *source = source_by_id(sandbox->id);
	uint64_t start = audit_now();
	json_t *answer;

	if (!source || !json_get_flag(sandbox->settings, "advisor"))
		return refuse(STATUS_NOT_FOUND, "feature_disabled",
			      "the sandbox was not loaded with --advisor");
	if (source->advisor_debt_ns > start + DEBT_MAX_NS)
		return refuse(STATUS_TOO_MANY_REQUESTS, "rate_limited",
			      "try again in a few seconds");

	answer = route(sandbox, source, question);
	source->advisor_debt_ns = MAX(source->advisor_debt_ns, start) +
				  TIME_FRACTION * (MAX(audit_now(), start) - start);
	return answer;
}
