// SPDX-License-Identifier: Apache-2.0
#include "controller/audit/rule.h"

#include "common/inference.h"
#include "common/text.h"

#include <ctype.h>
#include <strings.h>

bool rule_is_printable(struct audit_text text)
{
	char escaped[AUDIT_TEXT_MAX + 1];

	return text_escape(escaped, sizeof(escaped), text.data, text.size) &&
	       audit_text_is(text, escaped);
}

bool rule_is_literal(struct audit_text text)
{
	for (const char *special = "*?[]{}\\"; text.size && *special; special++)
		if (memchr(text.data, *special, text.size))
			return false;
	return rule_is_printable(text);
}

static bool is_unix_socket(const struct audit_event *event)
{
	return event->target.data[0] == '/' || event->target.data[0] == '@';
}

json_t *rule_for_event(const struct audit_event *event)
{
	bool is_request = event->kind == AUDIT_KIND_REQUEST;
	json_t *endpoint;

	if (!event->port || !rule_is_literal(event->target) || !rule_is_literal(event->binary) ||
	    event->binary.data[0] != '/' || event->detail.size)
		return NULL;
	if (is_request ? !rule_is_literal(event->operation) || !rule_is_literal(event->path)
		       : event->kind != AUDIT_KIND_CONNECT ||
				 (event->operation.size &&
				  !audit_text_is(event->operation, "connect")))
		return NULL;

	endpoint = json_pack("{s:s%, s:i}", "host", event->target.data, event->target.size, "port",
			     event->port);
	if (is_request)
		json_object_update_new(endpoint,
				       json_pack("{s:s, s:[{s:{s:s%, s:s%}}]}", "protocol", "rest",
						 "rules", "allow", "method", event->operation.data,
						 event->operation.size, "path", event->path.data,
						 event->path.size));
	return json_pack("{s:[o], s:[{s:s%}]}", "endpoints", endpoint, "binaries", "path",
			 event->binary.data, event->binary.size);
}

struct audit_text rule_path_for_event(const struct audit_event *event)
{
	static const char *const on_entries[] = { "create", "delete", "rename", "link" };
	struct audit_text path = event->target;
	const char *slash = path.size ? memrchr(path.data, '/', path.size) : NULL;

	for (size_t i = 0; slash && i < ARRAY_SIZE(on_entries); i++)
		if (audit_text_is(event->operation, on_entries[i]))
			path.size = MAX((size_t)(slash - path.data), 1);
	return path;
}

static void add_scalar(struct audit_line *line, const char *text)
{
	static const char *const keywords[] = { "true", "false", "null", "yes", "no", "on", "off" };
	bool plain = isalpha((unsigned char)text[0]) || text[0] == '/';

	for (const char *at = text; *at; at++)
		plain &= isalnum((unsigned char)*at) || strchr("/._+-", *at);
	for (size_t i = 0; i < ARRAY_SIZE(keywords); i++)
		plain &= strcasecmp(text, keywords[i]) != 0;
	if (plain)
		line_add(line, text);
	else
		line_add_quoted(line, audit_string(text));
}

void line_add_yaml(struct audit_line *line, const json_t *value)
{
	const json_t *item;
	const char *key;
	size_t i = 0;

	if (json_is_object(value)) {
		line_add(line, "{");
		json_object_foreach((json_t *)value, key, item) {
			line_add(line, i++ ? ", " : "");
			add_scalar(line, key);
			line_add(line, ": ");
			line_add_yaml(line, item);
		}
		line_add(line, "}");
	} else if (json_is_array(value)) {
		line_add(line, "[");
		json_array_foreach(value, i, item) {
			line_add(line, i ? ", " : "");
			line_add_yaml(line, item);
		}
		line_add(line, "]");
	} else if (json_is_string(value)) {
		add_scalar(line, json_string_value(value));
	} else {
		char text[sizeof("-1.7976931348623157e+308")];

		line_add_bytes(
			line, text,
			MIN(json_dumpb(value, text, sizeof(text), JSON_ENCODE_ANY), sizeof(text)));
	}
}

static void add_listing(struct audit_line *line, struct audit_text item, const char *list)
{
	line_add(line, "add ");
	line_add_word(line, item);
	line_add(line, " to ");
	line_add(line, list);
}

static void add_network_advice(struct audit_line *line, const struct audit_event *event)
{
	AUTO(json_decref) json_t *rule = rule_for_event(event);

	if (rule) {
		line_add(line, "add a rule to network_policies: ");
		line_add_yaml(line, rule);
	} else if (event->kind == AUDIT_KIND_DNS) {
		add_listing(line, event->target, "the endpoints of a rule in network_policies");
	} else if (event->kind == AUDIT_KIND_REQUEST && event->detail.size) {
		add_listing(line, event->detail, "the rules of its endpoint");
	} else if (is_unix_socket(event)) {
		add_listing(line, event->target, "unix_sockets");
	} else if (audit_text_is(event->operation, "accept")) {
		line_add(line, "add ");
		line_add_number(line, event->port);
		line_add(line, " to listen");
	}
}

bool rule_could_allow(const struct audit_event *event)
{
	/* No rule opens a host for as long as an inference route diverts it. */
	return event->flags & AUDIT_FLAG_NO_RULE && event->target.size &&
	       !audit_text_is(event->rule, INFERENCE_RULE);
}

void line_add_advice(struct audit_line *line, const struct audit_event *event)
{
	if (!rule_could_allow(event))
		return;
	if (audit_is_network(event->kind))
		add_network_advice(line, event);
	else if (event->kind == AUDIT_KIND_EXEC)
		add_listing(
			line, event->target,
			"filesystem_policy.read_only, and to process.exec.allow if there is one");
	else if (event->kind == AUDIT_KIND_FILE)
		add_listing(line, rule_path_for_event(event),
			    audit_text_is(event->operation, "read")
				    ? "filesystem_policy.read_only"
				    : "filesystem_policy.read_write");
}
