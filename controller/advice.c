// SPDX-License-Identifier: Apache-2.0
#include "controller/advice.h"

/* A new entry can only be made by a rule on its directory. */
static struct audit_text path_to_grant(const struct audit_event *event)
{
	struct audit_text path = event->target;
	const char *slash = memrchr(path.data, '/', path.size);

	if (slash && slash != path.data &&
	    (audit_text_is(event->operation, "create") ||
	     audit_text_is(event->operation, "delete") ||
	     audit_text_is(event->operation, "rename") || audit_text_is(event->operation, "link")))
		path.size = (size_t)(slash - path.data);
	return path;
}

static void add_listing(struct audit_line *line, struct audit_text item, const char *list)
{
	line_add(line, "add ");
	line_add_word(line, item);
	line_add(line, " to ");
	line_add(line, list);
}

static void add_connect_fix(struct audit_line *line, const struct audit_event *event)
{
	if (event->target.data[0] == '/' || event->target.data[0] == '@') {
		add_listing(line, event->target, "unix_sockets");
	} else if (audit_text_is(event->operation, "accept")) {
		line_add(line, "add ");
		line_add_number(line, event->port);
		line_add(line, " to listen");
	} else if (event->binary.size && !event->detail.size) {
		line_add(line, "add a network_policies rule with endpoints: [{host: ");
		line_add_word(line, event->target);
		line_add(line, ", port: ");
		line_add_number(line, event->port);
		line_add(line, "}] and binaries: [{path: ");
		line_add_word(line, event->binary);
		line_add(line, "}]");
	}
}

static void add_request_fix(struct audit_line *line, const struct audit_event *event)
{
	if (event->detail.size) {
		line_add(line, "allow ");
		line_add_quoted(line, event->detail);
		line_add(line, " in");
	} else {
		line_add(line, "add allow: {method: ");
		line_add_word(line, event->operation);
		line_add(line, ", path: ");
		line_add_word(line, event->path);
		line_add(line, "} to");
	}
	line_add(line, " the rules of the endpoint ");
	line_add_word(line, event->target);
}

void advice_add_fix(struct audit_line *line, const struct audit_event *event)
{
	if (!(event->flags & AUDIT_FLAG_NO_RULE) || !event->target.size)
		return;

	switch (event->kind) {
	case AUDIT_KIND_FILE:
		add_listing(line, path_to_grant(event),
			    audit_text_is(event->operation, "read")
				    ? "filesystem_policy.read_only"
				    : "filesystem_policy.read_write");
		break;
	case AUDIT_KIND_EXEC:
		add_listing(
			line, event->target,
			"filesystem_policy.read_only, and to process.exec.allow if there is one");
		break;
	case AUDIT_KIND_CONNECT:
		add_connect_fix(line, event);
		break;
	case AUDIT_KIND_DNS:
		add_listing(line, event->target, "the endpoints of a network_policies rule");
		break;
	case AUDIT_KIND_REQUEST:
		add_request_fix(line, event);
		break;
	default:
		break;
	}
}
