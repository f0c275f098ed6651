// SPDX-License-Identifier: Apache-2.0
#include "controller/events_kernel.h"

#include "common/audit_wire.h"
#include "common/file.h"
#include "controller/marks.h"
#include "controller/netns.h"
#include "loader/kernel.h"
#include "loader/landlock_report.h"
#include "policy-compiler/evaluate.h"

#include <bpf/libbpf.h>
#include <inttypes.h>
#include <signal.h>
#include <time.h>

/* More records than the ring holds. */
#define DRAIN_MAX 16384
#define NUMBER_SIZE sizeof("18446744073709551615")

static struct {
	struct ring_buffer *ring;
	void (*take)(struct audit_event *, void *);
	uint64_t boot_ns; /* since the epoch */
	unsigned int drained;
} state;

/* An event, and the texts that its record does not hold ready. */
struct translation {
	struct audit_event event;
	char ancestors[OSBPF_CHAIN_SIZE];
	char address[ADDRESS_TEXT_MAX];
	char detail[64];
	char rule[PATH_MAX];
	char citation[MARK_CITATION_SIZE];
	char path[OSBPF_EVENT_TARGET_MAX + 1];
};

static struct audit_text bounded_text(const char *text, size_t size)
{
	return audit_bytes(text, strnlen(text, size));
}

static struct audit_text format_text(char *out, size_t size, const char *format, ...)
	PRINTF_LIKE(3);

static struct audit_text format_text(char *out, size_t size, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(out, size, format, arguments);
	va_end(arguments);
	return audit_string(out);
}

static void name_process(struct translation *out, const char *chain, size_t size, size_t current)
{
	char *next = out->ancestors;

	for (size_t at = 0; at < size;) {
		struct audit_text record = bounded_text(chain + at, size - at);

		if (!record.size || at + record.size == size)
			break;
		if (at == current)
			out->event.binary = audit_bytes(record.data + 1, record.size - 1);
		if (record.data[0] == OSBPF_CHAIN_REAL)
			next = mempcpy(next, record.data + 1, record.size);
		at += record.size + 1;
	}
	out->event.ancestors = audit_bytes(out->ancestors, (size_t)(next - out->ancestors));
}

static const char *reason_text(enum osbpf_reason reason)
{
	switch (reason) {
	case OSBPF_REASON_NO_RULE:
		return policy_reason_text(POLICY_NO_RULE);
	case OSBPF_REASON_RULE:
		return policy_reason_text(POLICY_DENY_RULE);
	case OSBPF_REASON_NEVER:
		return "no policy can allow this";
	case OSBPF_REASON_NO_IDENTITY:
		return "what this process has executed is not fully known";
	case OSBPF_REASON_LIMIT:
		return "a limit in the kernel was reached";
	case OSBPF_REASON_NO_PROXY:
		return "no proxy listens in this network namespace yet";
	case OSBPF_REASON_QUARANTINE:
		return "the sandbox is in quarantine";
	case OSBPF_REASON_MARK:
		return "a flow rule has closed this route";
	}
	return NULL;
}

static void describe_network(struct translation *out, const struct osbpf_event *record)
{
	struct address_range peer = { .prefix_length = ADDRESS_BITS };

	out->event.port = (uint16_t)record->peer.port;
	if (record->detail == IPPROTO_UDP)
		out->event.detail = audit_string("UDP");
	else if (record->detail && record->detail != IPPROTO_TCP)
		out->event.detail = format_text(out->detail, sizeof(out->detail), "IP protocol %u",
						record->detail);
	if (out->event.target.size || !record->peer.port)
		return;
	memcpy(&peer.first, &record->peer.address, sizeof(peer.first));
	out->event.target = audit_string(address_range_format(&peer, out->address));
}

/* Landlock never says which rule it was, so under both back ends the evaluator is asked. */
static void describe_file(struct translation *out, const struct osbpf_event *record)
{
	const struct sandbox *sandbox = sandbox_by_id(record->sandbox);
	const volatile struct osbpf_sandbox *row =
		kernel_sandbox_row(controller.kernel, record->sandbox);
	struct audit_event *event = &out->event;
	struct decision decision;

	if (!sandbox || !row || record->reason > OSBPF_REASON_RULE ||
	    (sandbox->uses_lsm && row->generation != record->generation))
		return;
	*(char *)mempcpy(out->path, event->target.data, event->target.size) = '\0';
	if (out->path[0] != '/')
		return;

	if (record->kind == OSBPF_EVENT_EXEC)
		decision = evaluate_exec(sandbox->image, out->path);
	else
		decision = evaluate_file(sandbox->image, out->path,
					 audit_text_is(event->operation, "read") ? FILE_READ
										 : FILE_WRITE);
	if (decision.verdict == POLICY_ALLOW) {
		event->flags &= ~AUDIT_FLAG_NO_RULE;
		event->reason = audit_string("outside what the rule for this path covers");
		return;
	}
	event->reason = audit_string(policy_reason_text(decision.reason));
	event->flags = decision.reason == POLICY_DENY_RULE ? 0 : AUDIT_FLAG_NO_RULE;
	event->rule = decision.at.line ? format_text(out->rule, sizeof(out->rule), "%s:%u",
						     image_source_name(sandbox->image, decision.at),
						     decision.at.line)
				       : audit_string(decision.rule);
}

static void describe_process(struct translation *out, const struct osbpf_event *record)
{
	struct audit_event *event = &out->event;
	const char *signal_name = sigabbrev_np((int)record->detail);

	if (record->other_pid)
		event->target =
			format_text(out->address, sizeof(out->address), "%u", record->other_pid);
	if (audit_text_is(event->operation, "signal") && signal_name)
		event->detail = format_text(out->detail, sizeof(out->detail), "SIG%s", signal_name);
	else if (record->detail || audit_text_is(event->operation, "capability"))
		event->detail =
			format_text(out->detail, sizeof(out->detail), "number %u", record->detail);
}

/* A policy event, so that no quota can leave it out. */
static void describe_mark(struct translation *out, const struct osbpf_event *record)
{
	struct sandbox *sandbox = sandbox_by_id(record->sandbox);

	out->event.operation = audit_string("mark");
	if (!sandbox)
		return;
	marks_changed(sandbox);
	out->event.reason = audit_string(marks_cite(sandbox, record->detail, out->citation));
}

static void cite_read(struct translation *out, const struct osbpf_event *record)
{
	const struct sandbox *sandbox = sandbox_by_id(record->sandbox);

	if (sandbox && *marks_cite(sandbox, record->marks, out->citation))
		out->event.reason =
			format_text(out->path, sizeof(out->path), "closed by %s", out->citation);
}

static void translate(struct translation *out, const struct osbpf_event *record)
{
	static const struct {
		enum audit_kind kind;
		void (*describe)(struct translation *, const struct osbpf_event *);
	} kinds[] = {
		[OSBPF_EVENT_NETWORK] = { AUDIT_KIND_CONNECT, describe_network },
		[OSBPF_EVENT_FILE] = { AUDIT_KIND_FILE, describe_file },
		[OSBPF_EVENT_EXEC] = { AUDIT_KIND_EXEC, describe_file },
		[OSBPF_EVENT_PROCESS] = { AUDIT_KIND_PROCESS, describe_process },
		[OSBPF_EVENT_MARK] = { AUDIT_KIND_POLICY, describe_mark },
		[OSBPF_EVENT_UNIX] = { AUDIT_KIND_CONNECT, NULL },
	};
	size_t kind = record->kind < ARRAY_SIZE(kinds) ? record->kind : OSBPF_EVENT_PROCESS;
	const char *target = (const char *)(record + 1), *rule = target + record->target_length;

	out->event = (struct audit_event){
		.sandbox = record->sandbox,
		.kind = kinds[kind].kind,
		.pid = record->pid,
		.operation = bounded_text(record->operation, sizeof(record->operation)),
		.target = bounded_text(target, record->target_length),
		.rule = bounded_text(rule, record->rule_length),
		.origin = AUDIT_ORIGIN_KERNEL,
		.time_ns = state.boot_ns + record->time,
		.count = 1,
	};
	if (record->verdict != OSBPF_ALLOWED) {
		out->event.verdict = record->verdict == OSBPF_AUDITED ? AUDIT_VERDICT_AUDITED
								      : AUDIT_VERDICT_DENIED;
		out->event.flags = record->reason == OSBPF_REASON_NO_RULE ? AUDIT_FLAG_NO_RULE : 0;
		out->event.reason = audit_string(reason_text(record->reason));
	}
	name_process(out, rule + record->rule_length, record->chain_length, record->chain_current);
	if (kinds[kind].describe)
		kinds[kind].describe(out, record);
	if (record->reason == OSBPF_REASON_MARK)
		cite_read(out, record);
}

static bool is_whole(const struct osbpf_event *record, size_t size)
{
	return size >= sizeof(*record) && record->target_length <= OSBPF_EVENT_TARGET_MAX &&
	       record->chain_length <= OSBPF_CHAIN_SIZE &&
	       size >= sizeof(*record) + record->target_length + record->rule_length +
			       record->chain_length;
}

static int on_record(void *context, void *data, size_t size)
{
	const struct osbpf_event *record = data;
	struct translation translation;

	if (is_whole(record, size)) {
		translate(&translation, record);
		if (record->reason == OSBPF_REASON_NO_PROXY)
			netns_rescan();
	} else {
		translation.event = audit_lost_event(0, 1, "a kernel record was malformed");
	}
	state.take(&translation.event, context);
	return ++state.drained < DRAIN_MAX ? 0 : -EAGAIN;
}

int kernel_events_open(void (*take)(struct audit_event *, void *))
{
	state.take = take;
	state.ring = ring_buffer__new(kernel_events_fd(controller.kernel), on_record, NULL, NULL);
	return state.ring ? 0 : -errno;
}

void kernel_events_close(void)
{
	ring_buffer__free(MOVE(state.ring));
}

void kernel_events_drain(void)
{
	struct timespec uptime;

	clock_gettime(CLOCK_BOOTTIME, &uptime);
	state.boot_ns =
		audit_now() - (uint64_t)uptime.tv_sec * AUDIT_SECOND - (uint64_t)uptime.tv_nsec;
	state.drained = 0;
	ring_buffer__consume(state.ring);
}

/* The kernel's count outlives the controller, so a file says how much of it is in the log. */
struct marker_name {
	char text[sizeof("lost.") + NUMBER_SIZE];
};

static struct marker_name marker_name(const struct source *source)
{
	struct marker_name name;

	snprintf(name.text, sizeof(name.text), "lost.%u", source->audit.label.sandbox);
	return name;
}

static uint64_t reported_earlier(const struct source *source, uint64_t lost)
{
	AUTO(free) char *text = NULL;
	uint64_t reported;

	if (file_read(events_directory_fd(), marker_name(source).text, NUMBER_SIZE, &text, NULL))
		return 0;
	reported = strtoull(text, NULL, 10);
	return reported <= lost ? reported : 0;
}

void kernel_events_report_losses(struct source *source)
{
	uint32_t id = source->audit.label.sandbox;
	const volatile struct osbpf_sandbox *row =
		id ? kernel_sandbox_row(controller.kernel, id) : NULL;
	uint64_t lost = row ? row->counters.events_lost : 0;
	struct sandbox *sandbox;
	struct audit_event event;
	char text[NUMBER_SIZE];

	if (lost && !source->kernel_lost)
		source->kernel_lost = reported_earlier(source, lost);
	if (lost <= source->kernel_lost)
		return;

	/* The news of a mark may be among them. */
	sandbox = sandbox_by_id(id);
	if (sandbox && marks_of(sandbox))
		marks_changed(sandbox);

	event = audit_lost_event(id, lost - source->kernel_lost, "the kernel's ring was full");
	event.origin = AUDIT_ORIGIN_KERNEL;
	state.take(&event, NULL);
	source->kernel_lost = lost;
	snprintf(text, sizeof(text), "%" PRIu64, lost);
	file_replace(events_directory_fd(), marker_name(source).text, text, strlen(text),
		     S_IRUSR | S_IWUSR, SURVIVES_CRASH);
}

void kernel_events_forget(const struct source *source)
{
	if (source->kernel_lost)
		unlinkat(events_directory_fd(), marker_name(source).text, 0);
}

bool events_landlock_is_logged(void)
{
	static bool tried;
	static int err;

	if (!tried) {
		tried = true;
		err = landlock_report_start(kernel_pin_dir(controller.kernel));
		if (err && err != -EOPNOTSUPP)
			controller_warn("cannot log Landlock's denials: %s", strerror(-err));
	}
	return !err;
}

void events_watch_landlock(void)
{
	events_landlock_is_logged();
}
