// SPDX-License-Identifier: Apache-2.0
#include "controller/events_source.h"

#include "policy-compiler/image.h"

_Static_assert(SANDBOX_NAME_MAX < AUDIT_NAME_SIZE, "a label holds any name");
_Static_assert(IMAGE_HASH_SIZE == 2 * AUDIT_HASH_SIZE + 1, "a label holds the policy's hash");

static struct source instance_source, *sources;

struct source *source_by_id(uint32_t id)
{
	struct source *source = &instance_source;

	if (id)
		HASH_FIND(hh, sources, &id, sizeof(id), source);
	return source;
}

struct source *source_next(const struct source *source)
{
	return source == &instance_source ? sources : source->hh.next;
}

static struct audit_label label_of(const struct sandbox *sandbox)
{
	const char *hex = sandbox->image->settings->hash;
	struct audit_label label = {
		.sandbox = sandbox->id,
		.owner = sandbox->owner,
		.revision = sandbox->revision,
	};

	memcpy(label.name, sandbox->name, strlen(sandbox->name));
	for (size_t i = 0; i < AUDIT_HASH_SIZE; i++)
		label.policy_hash[i] = (uint8_t)strtoul(
			(const char[]){ hex[2 * i], hex[2 * i + 1], '\0' }, NULL, 16);
	return label;
}

bool source_is_current(const struct source *source, const struct sandbox *sandbox)
{
	struct audit_label label = label_of(sandbox);

	return memcmp(&label, &source->audit.label, sizeof(label)) == 0;
}

struct source *source_label(const struct sandbox *sandbox)
{
	struct source *source = source_by_id(sandbox->id);

	if (!source) {
		source = calloc(1, sizeof(*source));
		if (!source)
			return NULL;
		source->audit.label.sandbox = sandbox->id;
		HASH_ADD(hh, sources, audit.label.sandbox, sizeof(sandbox->id), source);
	}
	source->audit.label = label_of(sandbox);
	return source;
}

static uint64_t end_of(const struct audit_event *event)
{
	return event->time_ns + event->span_ns;
}

static void remember(struct audit_event **recent, const struct audit_event *event)
{
	struct audit_event **stalest = recent, *copy;

	for (struct audit_event **slot = recent; slot < recent + RECENT_MAX; slot++) {
		if (!*slot) {
			stalest = slot;
			break;
		}
		if (audit_event_compare(*slot, event) == 0) {
			audit_event_fold(*slot, event);
			(*slot)->pid = event->pid;
			return;
		}
		if (end_of(*slot) < end_of(*stalest))
			stalest = slot;
	}
	copy = audit_event_copy(event);
	if (copy) {
		free(*stalest);
		*stalest = copy;
	}
}

void source_count(struct source *source, const struct audit_event *event)
{
	source->counts[event->kind][event->verdict] += event->count;
	if (audit_is_violation(event))
		remember(source->recent + (audit_is_network(event->kind) ? RECENT_MAX : 0), event);
}

static void forget_recent(struct source *source)
{
	json_decref(MOVE(source->proposals));
	for (size_t i = 0; i < ARRAY_SIZE(source->recent); i++)
		free(MOVE(source->recent[i]));
}

static void source_free(struct source *source)
{
	HASH_DEL(sources, source);
	forget_recent(source);
	free(source);
}

bool sources_expire(uint64_t before_ns)
{
	struct source *source, *next;
	bool others = false;

	HASH_ITER(hh, sources, source, next) {
		if (source->removed_ns >= before_ns) {
			others = true;
		} else if (source->removed_ns) {
			instance_source.unwritten += source->unwritten;
			source_free(source);
		}
	}
	return others;
}

void sources_free(void)
{
	struct source *source, *next;

	HASH_ITER(hh, sources, source, next)
		source_free(source);
	forget_recent(&instance_source);
}
