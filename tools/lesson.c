// SPDX-License-Identifier: Apache-2.0
#include "tools/lesson.h"

#include "controller/audit/format.h"
#include "controller/audit/rule.h"

#define LINE_WIDTH 100
#define INDENT 2

static struct audit_line line;

json_t *lesson_branch(json_t *object, const char *key)
{
	if (!json_object_get(object, key))
		json_object_set_new_nocheck(object, key, json_object());
	return json_object_get(object, key);
}

void lesson_omit(struct lesson *lesson, const char *what, const char *why)
{
	json_object_set_new_nocheck(lesson_branch(lesson->seen, "omitted"), what, json_string(why));
}

static void omit_event(struct lesson *lesson, const struct audit_event *event)
{
	line.size = 0;
	audit_format_action(&line, event);
	lesson_omit(lesson, line_string(&line), "no rule can allow it");
}

static void add_once(json_t *object, const char *key, json_t *value)
{
	if (json_array_has(json_object_get(object, key), value))
		json_decref(value);
	else
		json_append(object, key, value);
}

void lesson_add(struct lesson *lesson, const struct audit_event *raw)
{
	AUTO(free) struct audit_event *event = audit_event_copy(raw);
	const char *target = event ? event->target.data : "";
	bool is_connection = event && event->kind == AUDIT_KIND_CONNECT;

	lesson->seen = lesson->seen ?: json_object();
	if (!event || event->kind == AUDIT_KIND_DNS || event->kind >= AUDIT_KIND_CREDENTIAL ||
	    event->verdict == AUDIT_VERDICT_FAILED)
		return;

	if (audit_is_violation(event) && !rule_could_allow(event)) {
		omit_event(lesson, event);
		return;
	}
	if (event->kind == AUDIT_KIND_FILE || event->kind == AUDIT_KIND_EXEC)
		lesson_add_file(lesson, event);
	else if (is_connection && (target[0] == '/' || target[0] == '@'))
		add_once(lesson_branch(lesson->seen, "sections"), "unix_sockets",
			 json_string(target));
	else if (is_connection && audit_text_is(event->operation, "accept"))
		add_once(lesson_branch(lesson->seen, "sections"), "listen",
			 json_integer(event->port));
	else if (audit_is_network(event->kind) && !event->detail.size && event->port &&
		 rule_is_literal(event->target) && rule_is_literal(event->binary))
		lesson_add_traffic(lesson, event);
	else
		omit_event(lesson, event);
}

static const char *flow_form(const json_t *value)
{
	line.size = 0;
	line_add_yaml(&line, value);
	return line_string(&line);
}

static void write_members(FILE *out, json_t *object, int indent, bool continues_line);

/* A list's item is one line if it fits. */
static void write_items(FILE *out, const json_t *array, int indent)
{
	json_t *item;
	size_t i;

	json_array_foreach(array, i, item) {
		fprintf(out, "%*s- ", indent, "");
		if (json_is_object(item) &&
		    strlen(flow_form(item)) + (size_t)indent + INDENT > LINE_WIDTH)
			write_members(out, item, indent + INDENT, true);
		else
			fprintf(out, "%s\n", flow_form(item));
	}
}

/* Every key is one that osbpf made, and needs no quotes. */
static void write_members(FILE *out, json_t *object, int indent, bool continues_line)
{
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value) {
		bool nests = json_object_size(value) || json_array_size(value);

		fprintf(out, "%*s%s:%s%s\n", MOVE_LEAVING(continues_line, false) ? 0 : indent, "",
			key, nests ? "" : " ", nests ? "" : flow_form(value));
		write_items(out, value, indent + INDENT);
		if (json_is_object(value))
			write_members(out, value, indent + INDENT, false);
	}
}

json_t *lesson_write(struct lesson *lesson, FILE *out)
{
	AUTO(json_decref) json_t *policy = json_pack("{s:i}", "version", 1);
	AUTO(json_decref) json_t *network = NULL;
	json_t *omissions = json_array();
	const json_t *why;
	const char *what;

	lesson->seen = lesson->seen ?: json_object();
	if (lesson->saw_files)
		json_object_set_new(policy, "filesystem_policy", lesson_files(lesson));
	json_object_update(policy, lesson_branch(lesson->seen, "sections"));
	network = lesson_network(lesson);
	if (json_object_size(network))
		json_object_set(policy, "network_policies", network);

	fputs("# Written by `osbpf learn` from one run of a command. Read it before relying on it.\n",
	      out);
	if (!lesson->saw_files)
		fputs("# Files were not observed: the default applies, which grants the working directory.\n",
		      out);
	write_members(out, policy, 0, false);

	json_object_foreach(lesson_branch(lesson->seen, "omitted"), what, why) {
		line.size = 0;
		line_add_text(&line, audit_string(what));
		json_array_append_new(omissions, json_sprintf("%s: %s", line_string(&line),
							      json_string_value(why)));
	}
	return omissions;
}

void lesson_clear(struct lesson *lesson)
{
	json_decref(MOVE(lesson->seen));
}
