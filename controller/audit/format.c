// SPDX-License-Identifier: Apache-2.0
#include "controller/audit/format.h"

#define HTTP_PORT 80
#define HTTPS_PORT 443

static void add_raw_authority(struct audit_line *line, struct audit_text host, uint16_t port)
{
	bool is_ipv6 = host.size && memchr(host.data, ':', host.size);

	line_add(line, is_ipv6 ? "[" : "");
	line_add_bytes(line, host.data, host.size);
	line_add(line, is_ipv6 ? "]" : "");
	if (port) {
		line_add(line, ":");
		line_add_number(line, port);
	}
}

void audit_format_raw_url(struct audit_line *line, const struct audit_event *event)
{
	bool tls = event->flags & AUDIT_FLAG_TLS;

	line_add(line, tls ? "https://" : "http://");
	add_raw_authority(line, event->target,
			  event->port == (tls ? HTTPS_PORT : HTTP_PORT) ? 0 : event->port);
	line_add_bytes(line, event->path.data, event->path.size);
}

static void add_field(struct audit_line *line, const char *before, struct audit_text text,
		      const char *after)
{
	if (!text.size)
		return;
	line_add(line, before);
	line_add_word(line, text);
	line_add(line, after);
}

static void add_target(struct audit_line *line, const struct audit_event *event)
{
	static struct audit_line raw;

	raw.size = 0;
	if (event->kind == AUDIT_KIND_REQUEST || event->kind == AUDIT_KIND_CREDENTIAL) {
		audit_format_raw_url(&raw, event);
	} else if (event->port) {
		add_raw_authority(&raw, event->target, event->port);
	} else {
		add_field(line, " ", event->target, "");
		add_field(line, " -> ", event->path, "");
	}
	add_field(line, " ", audit_bytes(raw.text, raw.size), "");
}

void audit_format_action(struct audit_line *line, const struct audit_event *event)
{
	if (event->kind == AUDIT_KIND_CREDENTIAL && event->operation.size)
		line_add(line, "credential for ");
	if (event->operation.size)
		line_add_word(line, event->operation);
	else
		line_add(line,
			 event->kind == AUDIT_KIND_LOST ? "events" : audit_kind_names[event->kind]);

	if (event->flags & AUDIT_FLAG_COUNT_ONLY) {
		line_add(line, " (details not kept: the sandbox is over its quota)");
		return;
	}
	if (event->kind < AUDIT_KIND_POLICY) {
		add_target(line, event);
	} else if (event->target.size) {
		line_add(line, " ");
		line_add_text(line, event->target);
	}
	if (event->detail.size && event->kind < AUDIT_KIND_POLICY) {
		line_add(line, " ");
		line_add_quoted(line, event->detail);
	}
}

static const char *verdict_word(const struct audit_event *event)
{
	static const char *const words[AUDIT_VERDICT_COUNT] = {
		[AUDIT_VERDICT_ALLOWED] = "ALLOWED ",
		[AUDIT_VERDICT_DENIED] = "DENIED ",
		[AUDIT_VERDICT_AUDITED] = "AUDITED ",
		[AUDIT_VERDICT_FAILED] = "FAILED ",
	};

	if (event->kind == AUDIT_KIND_LOST)
		return "LOST ";
	if (event->kind < AUDIT_KIND_POLICY || event->verdict != AUDIT_VERDICT_ALLOWED)
		return words[event->verdict];
	return event->kind == AUDIT_KIND_POLICY ? "POLICY " : "INFO ";
}

/* What an operator did has the user's name as its detail. */
static void add_actor(struct audit_line *line, const struct audit_event *event)
{
	bool is_user = event->kind >= AUDIT_KIND_POLICY && !event->binary.size;
	struct audit_text name = is_user ? event->detail : event->binary;

	if (!event->pid && !event->binary.size)
		return;
	add_field(line, " by ", name.size ? name : audit_string("?"), is_user ? " (pid " : "(");
	line_add_number(line, event->pid);
	line_add(line, ")");
}

void audit_format_message(struct audit_line *line, const struct audit_event *event)
{
	line_add(line, verdict_word(event));
	audit_format_action(line, event);
	add_actor(line, event);
	if (event->count > 1 || event->kind == AUDIT_KIND_LOST) {
		line_add(line, " x");
		line_add_number(line, event->count);
	}
	add_field(line, event->kind == AUDIT_KIND_CREDENTIAL ? " [provider " : " [rule ",
		  event->rule, "]");
	/* Last, so that whatever it quotes cannot pose as another field. */
	if (event->reason.size) {
		line_add(line, ": ");
		line_add_text(line, event->reason);
	}
}

void audit_format_text(struct audit_line *line, const struct audit_label *label,
		       const struct audit_event *event)
{
	line_add_time(line, event->time_ns);
	line_add(line, " ");
	line_add_word(line, audit_string(label->name[0] ? label->name : "-"));
	line_add(line, " ");
	audit_format_message(line, event);
}
