// SPDX-License-Identifier: Apache-2.0
/* The `activity` request: counts and recent violations, for `top`, `metrics` and `run`. */
#include "common/text.h"
#include "controller/audit/format.h"
#include "controller/audit/rule.h"
#include "controller/events_settings.h"
#include "controller/proposals.h"

static json_t *describe_violation(const struct audit_event *event)
{
	static struct audit_line action, fix;
	const uint64_t last_ns = event->time_ns + event->span_ns;

	action.size = fix.size = 0;
	audit_format_action(&action, event);
	line_add_advice(&fix, event);
	return json_pack("{s:s, s:s, s:s, s:o, s:o, s:s, s:I, s:I}", "kind",
			 audit_kind_names[event->kind], "verdict",
			 audit_verdict_names[event->verdict], "action", line_string(&action),
			 "binary", text_to_json(event->binary.data), "reason",
			 text_to_json(event->reason.data), "fix", line_string(&fix), "count",
			 (json_int_t)event->count, "last_ns", (json_int_t)last_ns);
}

static json_t *describe_recent(const struct source *source, uint64_t since_ns)
{
	json_t *list = json_array();

	for (size_t i = 0; i < ARRAY_SIZE(source->recent); i++) {
		const struct audit_event *event = source->recent[i];

		if (event && event->time_ns + event->span_ns >= since_ns)
			json_array_append_new(list, describe_violation(event));
	}
	return list;
}

static json_t *describe_counts(const struct source *source)
{
	json_t *list = json_array();

	for (size_t kind = 0; kind < AUDIT_KIND_LOST; kind++)
		for (size_t verdict = 0; verdict < AUDIT_VERDICT_COUNT; verdict++)
			if (source->counts[kind][verdict])
				json_array_append_new(
					list,
					json_pack("{s:s, s:s, s:I}", "kind", audit_kind_names[kind],
						  "verdict", audit_verdict_names[verdict], "count",
						  (json_int_t)source->counts[kind][verdict]));
	return list;
}

static json_t *describe_source(const struct source *source, const json_t *since)
{
	const struct audit_label *label = &source->audit.label;
	json_t *entry =
		json_pack("{s:I, s:s, s:I, s:I, s:o}", "id", (json_int_t)label->sandbox, "name",
			  label->name, "owner", (json_int_t)label->owner, "revision",
			  (json_int_t)label->revision, "counts", describe_counts(source));

	json_object_set_new(
		entry, "lost",
		json_integer((json_int_t)source->counts[AUDIT_KIND_LOST][AUDIT_VERDICT_FAILED]));
	if (since)
		json_object_set_new(entry, "recent",
				    describe_recent(source, (uint64_t)json_integer_value(since)));
	return entry;
}

/* With "id", that sandbox alone, even if it has just gone. With "since", violations too. */
static int handle_activity(struct request *request)
{
	const json_t *since = json_object_get(request->message.body, "since");
	uint32_t id = (uint32_t)json_get_integer(request->message.body, "id");
	json_t *reply = request->reply.body;

	events_sync();
	for (const struct source *source = source_by_id(id); source;
	     source = id ? NULL : source_next(source))
		if (caller_controls(&request->caller, source->audit.label.owner) &&
		    (id || !source->removed_ns))
			json_append(reply, "sources", describe_source(source, since));
	if (json_get_flag(request->message.body, "proposals"))
		json_object_set_new(reply, "proposals",
				    proposals_list(&request->caller, NULL, false));
	json_object_set_new(reply, "unforwarded", json_integer((json_int_t)settings_unforwarded()));
	return 0;
}
REQUEST_HANDLER("activity", handle_activity);
