// SPDX-License-Identifier: Apache-2.0
#include "tools/log_summary.h"

#include "common/text.h"
#include "controller/audit/format.h"
#include "tools/command.h"

#include <inttypes.h>
#include <uthash.h>

#define VIOLATIONS_SHOWN 10
/* Bounds the memory that a flood takes. Violations first seen later count only in the totals. */
#define VIOLATIONS_MAX 20000

struct violation {
	uint64_t count;
	UT_hash_handle hh;
	char text[];
};

struct sandbox_key {
	uint32_t owner;
	char name[AUDIT_NAME_SIZE];
};

struct summary_sandbox {
	struct sandbox_key key;
	uint64_t counts[AUDIT_KIND_COUNT][AUDIT_VERDICT_COUNT];
	struct violation *violations;
	UT_hash_handle hh;
};

static struct summary_sandbox *sandbox_for(struct log_summary *summary,
					   const struct audit_label *label)
{
	struct sandbox_key key = { .owner = label->owner };
	struct summary_sandbox *sandbox;

	memcpy(key.name, label->name, sizeof(key.name));
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the key is all set. */
	HASH_FIND(hh, summary->sandboxes, &key, sizeof(key), sandbox);
	if (sandbox)
		return sandbox;
	sandbox = calloc(1, sizeof(*sandbox));
	if (!sandbox)
		uthash_fatal("out of memory");
	sandbox->key = key;
	HASH_ADD(hh, summary->sandboxes, key, sizeof(key), sandbox);
	return sandbox;
}

static void count_violation(struct summary_sandbox *sandbox, const struct audit_event *event)
{
	static struct audit_line line;
	struct violation *violation;

	line.size = 0;
	line_add(&line, audit_verdict_names[event->verdict]);
	line_add(&line, " ");
	audit_format_action(&line, event);
	if (event->binary.size) {
		line_add(&line, " by ");
		line_add_word(&line, event->binary);
	}

	HASH_FIND(hh, sandbox->violations, line.text, line.size, violation);
	if (!violation && HASH_COUNT(sandbox->violations) < VIOLATIONS_MAX) {
		violation = calloc(1, sizeof(*violation) + line.size + 1);
		if (!violation)
			uthash_fatal("out of memory");
		memcpy(violation->text, line.text, line.size);
		HASH_ADD(hh, sandbox->violations, text, line.size, violation);
	}
	if (violation)
		violation->count += event->count;
}

void log_summary_add(const struct audit_label *label, const struct audit_event *event,
		     UNUSED uint64_t sequence, void *context)
{
	struct summary_sandbox *sandbox = sandbox_for(context, label);

	sandbox->counts[event->kind][event->verdict] += event->count;
	if (audit_is_violation(event))
		count_violation(sandbox, event);
}

static int commonest_first(const struct violation *a, const struct violation *b)
{
	return (a->count < b->count) - (a->count > b->count);
}

static bool has_any(const uint64_t counts[AUDIT_VERDICT_COUNT])
{
	static const uint64_t none[AUDIT_VERDICT_COUNT];

	return memcmp(counts, none, sizeof(none)) != 0;
}

static void print_text(const struct summary_sandbox *sandbox)
{
	const struct violation *violation = sandbox->violations;

	text_print(stdout, sandbox->key.name[0] ? sandbox->key.name : "osbpf itself");
	printf(" (uid %u)\n  %-10s", sandbox->key.owner, "");
	for (size_t verdict = 0; verdict < AUDIT_VERDICT_COUNT; verdict++)
		printf(" %10s", audit_verdict_names[verdict]);
	for (size_t kind = 0; kind < AUDIT_KIND_COUNT; kind++) {
		if (!has_any(sandbox->counts[kind]))
			continue;
		printf("\n  %-10s", audit_kind_names[kind]);
		for (size_t verdict = 0; verdict < AUDIT_VERDICT_COUNT; verdict++)
			printf(" %10" PRIu64, sandbox->counts[kind][verdict]);
	}
	puts(violation ? "\n  commonest violations" : "");
	for (size_t i = 0; violation && i < VIOLATIONS_SHOWN; i++, violation = violation->hh.next)
		printf("  %10" PRIu64 " %s\n", violation->count, violation->text);
	if (sandbox->hh.next)
		putchar('\n');
}

static void print_object(const struct summary_sandbox *sandbox)
{
	const struct violation *violation = sandbox->violations;
	AUTO(json_decref)
	json_t *object =
		json_pack("{s:o, s:I, s:{}, s:[]}", "sandbox", text_to_json(sandbox->key.name),
			  "owner", (json_int_t)sandbox->key.owner, "counts", "violations");

	for (size_t kind = 0; kind < AUDIT_KIND_COUNT; kind++) {
		json_t *counts;

		if (!has_any(sandbox->counts[kind]))
			continue;
		counts = json_object();
		for (size_t verdict = 0; verdict < AUDIT_VERDICT_COUNT; verdict++)
			json_object_set_new(
				counts, audit_verdict_names[verdict],
				json_integer((json_int_t)sandbox->counts[kind][verdict]));
		json_object_set_new(json_object_get(object, "counts"), audit_kind_names[kind],
				    counts);
	}
	for (size_t i = 0; violation && i < VIOLATIONS_SHOWN; i++, violation = violation->hh.next)
		json_append(object, "violations",
			    json_pack("{s:s, s:I}", "what", violation->text, "count",
				      (json_int_t)violation->count));
	print_json(object);
}

static void sandbox_free(struct summary_sandbox *sandbox)
{
	struct violation *violation, *next;

	HASH_ITER(hh, sandbox->violations, violation, next) {
		HASH_DEL(sandbox->violations, violation);
		free(violation);
	}
	free(sandbox);
}

void log_summary_finish(struct log_summary *summary, bool json)
{
	struct summary_sandbox *sandbox, *next;

	HASH_ITER(hh, summary->sandboxes, sandbox, next) {
		HASH_SORT(sandbox->violations, commonest_first);
		(json ? print_object : print_text)(sandbox);
		HASH_DEL(summary->sandboxes, sandbox);
		sandbox_free(sandbox);
	}
}
