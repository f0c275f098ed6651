// SPDX-License-Identifier: Apache-2.0
#include "controller/audit/journal.h"

#include <uthash.h>

#define ENTRIES_MAX 2048
#define TEXTS_SIZE (512U << 10)
#define FOLD_SLOTS (4 * ENTRIES_MAX)
/* Bounds the work for events made to collide; they only fold less well. */
#define FOLD_PROBES 4
/* Up to this many records keep one order across sandboxes, at the price of more blocks. */
#define INTERLEAVED_MAX 64

/* A class may write this fraction of the log at once, and earns the whole log in this time. */
#define QUOTA_FRACTION 16
#define QUOTA_REFILL_SECONDS (14ULL * 24 * 60 * 60)

struct entry {
	struct audit_event event;
	struct audit_source *source;
	uint32_t slot;
};

struct audit_journal {
	struct audit_store *store;
	audit_observer *observer;
	struct audit_block *block;
	size_t count, texts_used;
	struct entry *order[ENTRIES_MAX];
	struct entry *slots[FOLD_SLOTS];
	struct entry entries[ENTRIES_MAX];
	char texts[TEXTS_SIZE];
};

int audit_journal_new(struct audit_store *store, audit_observer *observer,
		      struct audit_journal **ret_journal)
{
	AUTO(audit_journal_free) struct audit_journal *journal = calloc(1, sizeof(*journal));

	if (!journal || !(journal->block = malloc(AUDIT_BLOCK_MAX)))
		return -ENOMEM;
	journal->store = store;
	journal->observer = observer;
	*ret_journal = MOVE(journal);
	return 0;
}

void audit_journal_free(struct audit_journal *journal)
{
	if (journal)
		free(journal->block);
	free(journal);
}

bool audit_journal_is_empty(const struct audit_journal *journal)
{
	return journal->count == 0;
}

static enum audit_class class_of(const struct audit_event *event)
{
	if (!audit_is_violation(event))
		return AUDIT_CLASS_ROUTINE;
	return audit_is_network(event->kind) ? AUDIT_CLASS_NETWORK_VIOLATION
					     : AUDIT_CLASS_LOCAL_VIOLATION;
}

/* What an operator did, and counts, are written whatever the workload has spent. */
static bool is_charged(const struct audit_event *event)
{
	return event->kind < AUDIT_KIND_POLICY && !(event->flags & AUDIT_FLAG_COUNT_ONLY);
}

static bool is_over_quota(const struct audit_journal *journal, struct audit_source *source,
			  const struct audit_event *event)
{
	uint64_t limit = journal->store->size_limit;

	if (event->time_ns >= source->refilled_ns + AUDIT_SECOND) {
		uint64_t seconds = (event->time_ns - source->refilled_ns) / AUDIT_SECOND;
		uint64_t earned =
			MIN(seconds, QUOTA_REFILL_SECONDS) * (limit / QUOTA_REFILL_SECONDS);

		for (size_t i = 0; i < AUDIT_CLASS_COUNT; i++)
			source->spent[i] -= MIN(source->spent[i], earned);
		source->refilled_ns += seconds * AUDIT_SECOND;
	}
	return source->spent[class_of(event)] > limit / QUOTA_FRACTION;
}

static uint32_t fold_hash(const struct audit_event *event)
{
	uint32_t numbers[] = {
		event->sandbox, event->pid, event->port, event->kind, event->verdict, 0, 0
	};
	uint32_t hash;

	HASH_VALUE(event->target.data, event->target.size, numbers[5]);
	HASH_VALUE(event->path.data, event->path.size, numbers[6]);
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the key is all set. */
	HASH_VALUE(numbers, sizeof(numbers), hash);
	return hash;
}

static void keep(struct audit_journal *journal, struct audit_source *source,
		 const struct audit_event *event, uint32_t slot)
{
	struct entry *entry = &journal->entries[journal->count];

	*entry = (struct entry){ .event = *event, .source = source, .slot = slot };
	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++) {
		struct audit_text *text = &entry->event.texts[i];

		if (!text->size)
			continue;
		text->size = MIN(text->size, AUDIT_TEXT_MAX);
		text->data = memcpy(journal->texts + journal->texts_used, text->data, text->size);
		journal->texts_used += text->size;
	}
	journal->slots[slot] = journal->order[journal->count++] = entry;
}

void audit_journal_add(struct audit_journal *journal, struct audit_source *source,
		       const struct audit_event *event)
{
	struct audit_event bare;
	uint32_t hash, slot = 0;

	if (journal->count == ENTRIES_MAX ||
	    journal->texts_used > TEXTS_SIZE - AUDIT_FIELD_COUNT * AUDIT_TEXT_MAX)
		audit_journal_flush(journal);

	if (is_charged(event) && is_over_quota(journal, source, event)) {
		bare = (struct audit_event){
			.sandbox = event->sandbox,
			.kind = event->kind,
			.verdict = event->verdict,
			.flags = AUDIT_FLAG_COUNT_ONLY,
			.origin = event->origin,
			.time_ns = event->time_ns,
			.count = event->count,
		};
		event = &bare;
	}

	hash = fold_hash(event);
	for (uint32_t probe = 0; probe < FOLD_PROBES; probe++) {
		struct entry *entry = journal->slots[slot = (hash + probe) % FOLD_SLOTS];

		if (!entry)
			break;
		if (entry->event.pid == event->pid &&
		    audit_text_equal(entry->event.ancestors, event->ancestors) &&
		    !audit_event_compare(&entry->event, event)) {
			audit_event_fold(&entry->event, event);
			return;
		}
	}
	keep(journal, source, event, slot);
}

static int by_time(const void *left, const void *right)
{
	const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;

	if (a->event.time_ns != b->event.time_ns)
		return a->event.time_ns < b->event.time_ns ? -1 : 1;
	return (a > b) - (a < b);
}

static int by_sandbox_then_time(const void *left, const void *right)
{
	uint32_t a = (*(struct entry *const *)left)->source->label.sandbox;
	uint32_t b = (*(struct entry *const *)right)->source->label.sandbox;

	return (a > b) - (a < b) ?: by_time(left, right);
}

static void sort_entries(struct audit_journal *journal)
{
	__auto_type compare = journal->count <= INTERLEAVED_MAX ? by_time : by_sandbox_then_time;

	for (size_t i = 1; i < journal->count; i++) {
		if (compare(&journal->order[i - 1], &journal->order[i]) > 0) {
			qsort(journal->order, journal->count, sizeof(struct entry *), compare);
			return;
		}
	}
}

/* Writes one block from the entries at `*next`, and moves that past them. */
static int write_block(struct audit_journal *journal, size_t *next)
{
	struct entry **entries = journal->order + *next;
	struct audit_source *source = entries[0]->source;
	size_t overhead = sizeof(struct audit_block), taken = 0;
	struct audit_cursor cursor;
	int err;

	audit_block_begin(journal->block, &source->label, &cursor);
	for (; *next + taken < journal->count && entries[taken]->source == source; taken++) {
		const struct audit_event *event = &entries[taken]->event;
		size_t size = audit_block_add(journal->block, &cursor, event);

		if (!size)
			break;
		if (is_charged(event))
			source->spent[class_of(event)] += size + MOVE_LEAVING(overhead, 0);
	}
	*next += taken;

	err = audit_store_append(journal->store, journal->block);
	for (size_t i = 0; i < taken; i++)
		journal->observer(source, &entries[i]->event,
				  err ? 0 : journal->block->sequence + i);
	return err;
}

int audit_journal_flush(struct audit_journal *journal)
{
	int err = 0;

	sort_entries(journal);
	for (size_t next = 0; next < journal->count;)
		err = write_block(journal, &next) ?: err;

	for (size_t i = 0; i < journal->count; i++)
		journal->slots[journal->entries[i].slot] = NULL;
	journal->count = journal->texts_used = 0;
	return err;
}
