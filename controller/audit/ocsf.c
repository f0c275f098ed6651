// SPDX-License-Identifier: Apache-2.0
/*
 * A record as an OCSF 1.8.0 event. Written straight into the line: building each as a jansson
 * object is many times slower. Every text goes through line_add_quoted().
 */
#include "controller/audit/format.h"

#include <arpa/inet.h>
#include <sys/utsname.h>

#define OCSF_VERSION "1.8.0"
#define CLASSES_PER_CATEGORY 1000
#define ACTIVITIES_PER_CLASS 100
#define ACTIVITY_OTHER 99
#define PRODUCT "{\"name\":\"osbpf\",\"vendor_name\":\"osbpf\",\"version\":\"" OSBPF_VERSION "\"}"

enum severity {
	SEVERITY_INFORMATIONAL = 1,
	SEVERITY_LOW,
	SEVERITY_MEDIUM,
	SEVERITY_HIGH,
};

struct activity {
	const char *operation; /* "" is for an event without one */
	unsigned int id;
	const char *name;
};

struct class
{
	unsigned int uid;
	const char *name;
	/* Up to one with no operation, which is for all the rest. */
	const struct activity *activities;
	void (*add_objects)(struct audit_line *, const struct audit_event *);
};

static void add_key(struct audit_line *line, const char *key)
{
	line_add(line, line->text[line->size - 1] == '{' ? "\"" : ",\"");
	line_add(line, key);
	line_add(line, "\":");
}

static void add_number(struct audit_line *line, const char *key, uint64_t number)
{
	add_key(line, key);
	line_add_number(line, number);
}

static void add_text(struct audit_line *line, const char *key, struct audit_text text)
{
	add_key(line, key);
	line_add_quoted(line, text);
}

static void add_optional(struct audit_line *line, const char *key, struct audit_text text)
{
	if (text.size)
		add_text(line, key, text);
}

/* For osbpf's own words only. */
static void add_word(struct audit_line *line, const char *key, const char *word)
{
	add_key(line, key);
	line_add(line, "\"");
	line_add(line, word);
	line_add(line, "\"");
}

static void open_object(struct audit_line *line, const char *key)
{
	add_key(line, key);
	line_add(line, "{");
}

static void close_object(struct audit_line *line)
{
	line_add(line, "}");
}

static struct audit_text last_component(struct audit_text path)
{
	const char *slash = path.size > 1 ? memrchr(path.data, '/', path.size - 1) : NULL;

	return slash ? audit_bytes(slash + 1, (size_t)(path.data + path.size - slash - 1)) : path;
}

static void add_file(struct audit_line *line, const char *key, struct audit_text path)
{
	open_object(line, key);
	add_text(line, "name", last_component(path));
	add_text(line, "path", path);
	add_number(line, "type_id", 0);
	close_object(line);
}

static void add_program(struct audit_line *line, struct audit_text path)
{
	if (!path.size)
		return;
	add_text(line, "name", last_component(path));
	add_file(line, "file", path);
}

static void add_actor(struct audit_line *line, const struct audit_event *event)
{
	const char *end = event->ancestors.data + event->ancestors.size;

	open_object(line, "actor");
	open_object(line, "process");
	add_number(line, "pid", event->pid);
	add_program(line, event->binary);
	if (event->ancestors.size) {
		add_key(line, "lineage");
		for (const char *path = event->ancestors.data; path < end;) {
			size_t size = strnlen(path, (size_t)(end - path));

			line_add(line, path == event->ancestors.data ? "[" : ",");
			line_add_quoted(line, audit_bytes(path, size));
			path += size + 1;
		}
		line_add(line, "]");
	}
	close_object(line);
	close_object(line);
}

static void add_file_objects(struct audit_line *line, const struct audit_event *event)
{
	add_file(line, "file", event->target);
	if (event->path.size)
		add_file(line, "file_result", event->path);
}

static void add_exec_objects(struct audit_line *line, const struct audit_event *event)
{
	open_object(line, "process");
	add_number(line, "pid", event->pid);
	add_program(line, event->target);
	close_object(line);
}

/* The target is the other process's id, where there is one. */
static void add_process_objects(struct audit_line *line, const struct audit_event *event)
{
	char target[sizeof("4294967295")] = "";

	if (event->target.size && event->target.size < sizeof(target))
		memcpy(target, event->target.data, event->target.size);
	open_object(line, "process");
	add_number(line, "pid", (uint32_t)strtoul(target, NULL, 10) ?: event->pid);
	close_object(line);
}

static const char *endpoint_key(struct audit_text target)
{
	char text[INET6_ADDRSTRLEN] = "";
	struct in6_addr address;

	if (!target.size || target.data[0] == '/' || target.data[0] == '@')
		return "name";
	if (target.size < sizeof(text))
		memcpy(text, target.data, target.size);
	return inet_pton(strchr(text, ':') ? AF_INET6 : AF_INET, text, &address) == 1 ? "ip"
										      : "domain";
}

static void add_endpoint(struct audit_line *line, const struct audit_event *event)
{
	open_object(line, "dst_endpoint");
	add_text(line, endpoint_key(event->target), event->target);
	if (event->port)
		add_number(line, "port", event->port);
	close_object(line);
}

static void add_dns_objects(struct audit_line *line, const struct audit_event *event)
{
	open_object(line, "query");
	add_text(line, "hostname", event->target);
	close_object(line);
	line_add(line, ",\"dst_endpoint\":{\"svc_name\":\"osbpf\",\"port\":53}");
}

static const struct activity *activity_of(const struct activity *table, struct audit_text operation)
{
	while (table->operation && !audit_text_is(operation, table->operation))
		table++;
	return table;
}

static const struct activity http_activities[] = {
	{ "GET", 3, "Get" },	   { "POST", 6, "Post" },   { "CONNECT", 1, "Connect" },
	{ "DELETE", 2, "Delete" }, { "HEAD", 4, "Head" },   { "OPTIONS", 5, "Options" },
	{ "PUT", 7, "Put" },	   { "TRACE", 8, "Trace" }, { "PATCH", 9, "Patch" },
	{ .id = ACTIVITY_OTHER },
};

static void add_http_objects(struct audit_line *line, const struct audit_event *event)
{
	static struct audit_line url;

	add_endpoint(line, event);
	open_object(line, "http_request");
	/* The schema lists the methods that this may be; any other is in activity_name. */
	if (activity_of(http_activities, event->operation)->operation)
		add_text(line, "http_method", event->operation);
	if (event->target.size) {
		url.size = 0;
		audit_format_raw_url(&url, event);
		open_object(line, "url");
		add_text(line, "url_string", audit_bytes(url.text, url.size));
		add_word(line, "scheme", event->flags & AUDIT_FLAG_TLS ? "https" : "http");
		add_text(line, "hostname", event->target);
		add_number(line, "port", event->port);
		add_optional(line, "path", event->path);
		close_object(line);
	}
	close_object(line);
}

static void add_lifecycle_objects(struct audit_line *line, UNUSED const struct audit_event *event)
{
	line_add(line, ",\"app\":" PRODUCT);
}

static const struct activity file_activities[] = {
	{ "read", 2, "Read" },
	{ "write", 3, "Update" },
	{ "truncate", 3, "Update" },
	{ "create", 1, "Create" },
	{ "create-in", 1, "Create" },
	{ "link", 1, "Create" },
	{ "delete", 4, "Delete" },
	{ "delete-in", 4, "Delete" },
	{ "rename", 5, "Rename" },
	{ "move-in", 5, "Rename" },
	{ "set-times", 6, "Set Attributes" },
	{ "set-attribute", 6, "Set Attributes" },
	{ "chmod", 7, "Set Security" },
	{ "chown", 7, "Set Security" },
	{ "mount", 12, "Mount" },
	{ .id = ACTIVITY_OTHER },
};

static const struct activity connect_activities[] = {
	{ "", 1, "Open" },	   { "connect", 1, "Open" }, { "send", 6, "Traffic" },
	{ "listen", 7, "Listen" }, { .id = ACTIVITY_OTHER },
};

static const struct activity lifecycle_activities[] = {
	{ "start", 3, "Start" },   { "run", 3, "Start" },    { "stop", 4, "Stop" },
	{ "unload", 2, "Remove" }, { .id = ACTIVITY_OTHER },
};

static const struct activity launch[] = { { NULL, 1, "Launch" } };
static const struct activity query[] = { { NULL, 1, "Query" } };
static const struct activity logged[] = { { NULL, 1, "Log" } };
static const struct activity other[] = { { .id = ACTIVITY_OTHER } };

static const struct class classes[AUDIT_KIND_COUNT] = {
	[AUDIT_KIND_FILE] = { 1001, "File System Activity", file_activities, add_file_objects },
	[AUDIT_KIND_EXEC] = { 1007, "Process Activity", launch, add_exec_objects },
	[AUDIT_KIND_PROCESS] = { 1007, "Process Activity", other, add_process_objects },
	[AUDIT_KIND_CONNECT] = { 4001, "Network Activity", connect_activities, add_endpoint },
	[AUDIT_KIND_DNS] = { 4003, "DNS Activity", query, add_dns_objects },
	[AUDIT_KIND_REQUEST] = { 4002, "HTTP Activity", http_activities, add_http_objects },
	[AUDIT_KIND_CREDENTIAL] = { 4002, "HTTP Activity", http_activities, add_http_objects },
	[AUDIT_KIND_POLICY] = { 5019, "Device Config State Change", logged, NULL },
	[AUDIT_KIND_LIFECYCLE] = { 6002, "Application Lifecycle", lifecycle_activities,
				   add_lifecycle_objects },
	[AUDIT_KIND_LOST] = { 0, "Base Event", other, NULL },
};

static void add_classification(struct audit_line *line, const struct audit_event *event)
{
	const struct class *class = &classes[event->kind];
	const struct activity *activity = activity_of(class->activities, event->operation);

	add_number(line, "class_uid", class->uid);
	add_word(line, "class_name", class->name);
	add_number(line, "category_uid", class->uid / CLASSES_PER_CATEGORY);
	add_number(line, "activity_id", activity->id);
	if (activity->name || !event->operation.size)
		add_word(line, "activity_name", activity->name ?: audit_kind_names[event->kind]);
	else
		add_text(line, "activity_name", event->operation);
	add_number(line, "type_uid", class->uid * ACTIVITIES_PER_CLASS + activity->id);
}

static enum severity severity_of(const struct audit_event *event)
{
	if (event->flags & AUDIT_FLAG_SUSPICIOUS)
		return SEVERITY_HIGH;
	if (event->verdict == AUDIT_VERDICT_DENIED || event->kind == AUDIT_KIND_LOST)
		return SEVERITY_MEDIUM;
	return event->verdict == AUDIT_VERDICT_ALLOWED ? SEVERITY_INFORMATIONAL : SEVERITY_LOW;
}

static void add_outcome(struct audit_line *line, const struct audit_event *event)
{
	bool denied = event->verdict == AUDIT_VERDICT_DENIED;

	add_number(line, "severity_id", severity_of(event));
	line_add(line, denied || event->verdict == AUDIT_VERDICT_FAILED
			       ? ",\"status_id\":2,\"status\":\"Failure\""
			       : ",\"status_id\":1,\"status\":\"Success\"");
	add_optional(line, "status_detail", event->reason);
	if (event->kind >= AUDIT_KIND_POLICY)
		return;

	line_add(line, denied ? ",\"action_id\":2,\"action\":\"Denied\""
				",\"disposition_id\":2,\"disposition\":\"Blocked\""
			      : ",\"action_id\":1,\"action\":\"Allowed\""
				",\"disposition_id\":1,\"disposition\":\"Allowed\"");
	if (event->flags & AUDIT_FLAG_SUSPICIOUS)
		line_add(line, ",\"is_alert\":true");
	if (event->rule.size) {
		open_object(line, "firewall_rule");
		add_text(line, "name", event->rule);
		add_word(line, "type", audit_origin_names[event->origin]);
		close_object(line);
	}
}

static void add_times(struct audit_line *line, const struct audit_event *event)
{
	add_number(line, "time", event->time_ns / AUDIT_MILLISECOND);
	add_number(line, "count", event->count);
	if (event->span_ns) {
		add_number(line, "start_time", event->time_ns / AUDIT_MILLISECOND);
		add_number(line, "end_time", (event->time_ns + event->span_ns) / AUDIT_MILLISECOND);
	}
}

static void add_origin(struct audit_line *line, uint64_t sequence)
{
	static struct utsname host;

	if (!host.sysname[0])
		uname(&host);
	line_add(line, ",\"metadata\":{\"version\":\"" OCSF_VERSION "\",\"product\":" PRODUCT
		       ",\"profiles\":[\"host\",\"security_control\"]");
	add_number(line, "sequence", sequence);
	close_object(line);
	open_object(line, "device");
	add_text(line, "hostname", audit_string(host.nodename));
	add_number(line, "type_id", 0);
	close_object(line);
}

static void add_sandbox(struct audit_line *line, const struct audit_label *label,
			const struct audit_event *event)
{
	open_object(line, "unmapped");
	add_word(line, "kind", audit_kind_names[event->kind]);
	add_word(line, "verdict", audit_verdict_names[event->verdict]);
	add_optional(line, "operation", event->operation);
	add_optional(line, "detail", event->detail);
	if (label->sandbox) {
		add_text(line, "sandbox", audit_string(label->name));
		add_number(line, "owner", label->owner);
	}
	close_object(line);
	if (!label->sandbox)
		return;

	open_object(line, "policy");
	add_text(line, "name", audit_string(label->name));
	line_add(line, ",\"version\":\"");
	line_add_number(line, label->revision);
	line_add(line, "\",\"uid\":\"");
	line_add_hex(line, label->policy_hash, sizeof(label->policy_hash));
	line_add(line, "\"}");
}

void audit_format_ocsf(struct audit_line *line, const struct audit_label *label,
		       const struct audit_event *event, uint64_t sequence)
{
	static struct audit_line message;

	message.size = 0;
	audit_format_message(&message, event);

	line_add(line, "{");
	add_classification(line, event);
	add_times(line, event);
	add_text(line, "message", audit_bytes(message.text, message.size));
	add_outcome(line, event);
	if (event->pid || event->kind < AUDIT_KIND_POLICY)
		add_actor(line, event);
	if (classes[event->kind].add_objects)
		classes[event->kind].add_objects(line, event);
	add_sandbox(line, label, event);
	add_origin(line, sequence);
	close_object(line);
}
