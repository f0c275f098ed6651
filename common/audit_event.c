// SPDX-License-Identifier: Apache-2.0
#include "common/audit_event.h"

#include <time.h>

const char *const audit_kind_names[AUDIT_KIND_COUNT] = {
	[AUDIT_KIND_FILE] = "file",
	[AUDIT_KIND_EXEC] = "exec",
	[AUDIT_KIND_PROCESS] = "process",
	[AUDIT_KIND_CONNECT] = "connect",
	[AUDIT_KIND_DNS] = "dns",
	[AUDIT_KIND_REQUEST] = "request",
	[AUDIT_KIND_CREDENTIAL] = "credential",
	[AUDIT_KIND_POLICY] = "policy",
	[AUDIT_KIND_LIFECYCLE] = "lifecycle",
	[AUDIT_KIND_LOST] = "lost",
};

const char *const audit_verdict_names[AUDIT_VERDICT_COUNT] = {
	[AUDIT_VERDICT_ALLOWED] = "allowed",
	[AUDIT_VERDICT_DENIED] = "denied",
	[AUDIT_VERDICT_AUDITED] = "audited",
	[AUDIT_VERDICT_FAILED] = "failed",
};

const char *const audit_origin_names[AUDIT_ORIGIN_COUNT] = {
	[AUDIT_ORIGIN_CONTROLLER] = "controller",
	[AUDIT_ORIGIN_KERNEL] = "kernel",
	[AUDIT_ORIGIN_PROXY] = "proxy",
	[AUDIT_ORIGIN_MONITOR] = "monitor",
};

static uint64_t numbers_of(const struct audit_event *event)
{
	return (uint64_t)event->kind << 40 | (uint64_t)event->verdict << 32 |
	       (uint64_t)event->origin << 24 | (uint64_t)event->flags << 16 | event->port;
}

int audit_event_compare(const struct audit_event *a, const struct audit_event *b)
{
	if (a->sandbox != b->sandbox)
		return a->sandbox < b->sandbox ? -1 : 1;
	if (numbers_of(a) != numbers_of(b))
		return numbers_of(a) < numbers_of(b) ? -1 : 1;
	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++) {
		struct audit_text left = a->texts[i], right = b->texts[i];
		int order;

		if (i == AUDIT_FIELD_ANCESTORS)
			continue;
		if (left.size != right.size)
			return left.size < right.size ? -1 : 1;
		if (left.size && (order = memcmp(left.data, right.data, left.size)))
			return order;
	}
	return 0;
}

void audit_event_fold(struct audit_event *kept, const struct audit_event *repeat)
{
	uint64_t end = MAX(kept->time_ns + kept->span_ns, repeat->time_ns + repeat->span_ns);

	kept->time_ns = MIN(kept->time_ns, repeat->time_ns);
	kept->span_ns = end - kept->time_ns;
	kept->count += repeat->count;
}

struct audit_event *audit_event_copy(const struct audit_event *event)
{
	size_t size = sizeof(*event);
	struct audit_event *copy;
	char *next;

	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++)
		size += event->texts[i].size + 1;
	copy = malloc(size);
	if (!copy)
		return NULL;

	*copy = *event;
	next = (char *)(copy + 1);
	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++) {
		copy->texts[i].data = next;
		next = mempcpy(next, event->texts[i].data ?: "", event->texts[i].size);
		*next++ = '\0';
	}
	return copy;
}

uint64_t audit_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * AUDIT_SECOND + (uint64_t)now.tv_nsec;
}
