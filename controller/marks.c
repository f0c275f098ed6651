// SPDX-License-Identifier: Apache-2.0
/* Stored as marks/ID: {"format", "marks": what marks_describe() gives}. */
#include "controller/marks.h"

#include "common/file.h"
#include "common/text.h"
#include "controller/events.h"
#include "loader/kernel.h"
#include "policy-compiler/image.h"

#define MARKS_DIRECTORY "marks"
#define MARKS_FORMAT 1
#define MARKS_FILE_SIZE_MAX (1U << 20)
#define MARKS_PATH_SIZE sizeof(MARKS_DIRECTORY "/4294967295")

_Static_assert(FLOWS_MAX <= OSBPF_FLOW_RULES_MAX, "each flow rule has a bit");

static const char *rule_key(const struct image *image, uint32_t rule)
{
	return image_text(image, image->flows[rule].key);
}

/* `flow_count` if the image has no such rule. */
static uint32_t rule_named(const struct image *image, const char *key)
{
	uint32_t rule = 0;

	while (rule < image->flow_count && !streq(rule_key(image, rule), key))
		rule++;
	return rule;
}

static const char *stored_path(const struct sandbox *sandbox, char path[MARKS_PATH_SIZE])
{
	snprintf(path, MARKS_PATH_SIZE, MARKS_DIRECTORY "/%u", sandbox->id);
	return path;
}

uint32_t marks_of(const struct sandbox *sandbox)
{
	const volatile struct osbpf_sandbox *row =
		kernel_sandbox_row(controller.kernel, sandbox->id);

	return row ? row->marks : 0;
}

static struct osbpf_read cause_of(const struct sandbox *sandbox, uint32_t rule)
{
	struct osbpf_read read = { .path = "a guarded file" };

	kernel_mark_cause(controller.kernel, sandbox->id, rule, &read);
	return read;
}

json_t *marks_describe(const struct sandbox *sandbox)
{
	uint32_t marks = marks_of(sandbox);
	json_t *described = json_array();

	for (uint32_t rule = 0; rule < sandbox->image->flow_count; rule++) {
		struct osbpf_read read;

		if (!(marks & (1U << rule)))
			continue;
		read = cause_of(sandbox, rule);
		json_array_append_new(
			described, json_pack("{ss so si}", "rule", rule_key(sandbox->image, rule),
					     "path", text_to_json(read.path), "pid", read.pid));
	}
	return described;
}

const char *marks_cite(const struct sandbox *sandbox, uint32_t marks, char text[MARK_CITATION_SIZE])
{
	uint32_t set = marks_of(sandbox) & (marks ?: UINT32_MAX);
	uint32_t rule = set ? (uint32_t)__builtin_ctz(set) : UINT32_MAX;

	text[0] = '\0';
	if (rule < sandbox->image->flow_count) {
		struct osbpf_read read = cause_of(sandbox, rule);

		snprintf(text, MARK_CITATION_SIZE, "flow rule %.*s: pid %u read %s",
			 OSBPF_LABEL_SIZE, rule_key(sandbox->image, rule), read.pid, read.path);
	}
	return text;
}

static int store(const struct sandbox *sandbox)
{
	AUTO(json_decref)
	json_t *record =
		json_pack("{si so}", "format", MARKS_FORMAT, "marks", marks_describe(sandbox));
	AUTO(close) int directory = directory_ensure(controller.state_fd, MARKS_DIRECTORY, S_IRWXU);
	AUTO(free) char *text = json_dumps(record, JSON_COMPACT);
	char path[MARKS_PATH_SIZE];

	if (directory < 0 || !text)
		return text ? directory : -ENOMEM;
	return file_replace(directory, basename(stored_path(sandbox, path)), text, strlen(text),
			    S_IRUSR | S_IWUSR, SURVIVES_POWER_LOSS);
}

void marks_changed(struct sandbox *sandbox)
{
	int err;

	kernel_cut_closed(controller.kernel, sandbox->id);
	err = sandbox->fault ? 0 : store(sandbox);
	if (err)
		controller_warn("cannot store the marks of '%s': %s", sandbox->name,
				strerror(-err));
}

void marks_set(struct sandbox *sandbox, uint32_t marks, pid_t pid, const char *path)
{
	marks &= ~marks_of(sandbox);
	for (uint32_t rule = 0; rule < sandbox->image->flow_count; rule++) {
		if (!(marks & (1U << rule)))
			continue;
		kernel_mark(controller.kernel, sandbox->id, rule, pid, path);
		events_note(AUDIT_KIND_POLICY, sandbox, NULL, "mark",
			    "flow rule %s: pid %d held %s when it was attached",
			    rule_key(sandbox->image, rule), pid, path);
	}
	if (marks)
		marks_changed(sandbox);
}

int marks_restore(const struct sandbox *sandbox, const struct image *image, struct failure *failure)
{
	AUTO(json_decref) json_t *record = NULL;
	AUTO(free) char *text = NULL;
	char path[MARKS_PATH_SIZE];
	const json_t *mark;
	size_t index;
	int err = file_read(controller.state_fd, stored_path(sandbox, path), MARKS_FILE_SIZE_MAX,
			    &text, NULL);

	if (err != -ENOENT) {
		record = err ? NULL : json_loads(text, 0, NULL);
		if (json_get_integer(record, "format") != MARKS_FORMAT)
			return fail(failure, err ?: EBADMSG, "cannot read its marks from %s/%s: %m",
				    controller.state_dir, path);
	}
	json_array_foreach(json_object_get(record, "marks"), index, mark) {
		uint32_t rule = rule_named(image, json_get_string(mark, "rule") ?: "");

		if (rule == image->flow_count)
			return fail(
				failure, EINVAL,
				"'%s' is marked by the flow rule '%s', which the policy must keep",
				sandbox->name, json_get_string(mark, "rule") ?: "");
		kernel_mark(controller.kernel, sandbox->id, rule,
			    (pid_t)json_get_integer(mark, "pid"),
			    json_get_string(mark, "path") ?: "");
	}
	return 0;
}

void marks_forget(const struct sandbox *sandbox)
{
	char path[MARKS_PATH_SIZE];

	unlinkat(controller.state_fd, stored_path(sandbox, path), 0);
}

static bool same_rule_keys(const struct image *a, const struct image *b)
{
	for (uint32_t rule = 0; rule < MIN(a->flow_count, b->flow_count); rule++)
		if (!streq(rule_key(a, rule), rule_key(b, rule)))
			return false;
	return a->flow_count == b->flow_count;
}

int marks_check_reload(const struct sandbox *sandbox, const struct image *image,
		       struct failure *failure)
{
	/* After a reboot or a fault, the disk knows best what is marked. */
	if (!sandbox->image || sandbox->fault)
		return marks_restore(sandbox, image, failure);
	if (same_rule_keys(sandbox->image, image))
		return 0;
	/* In this order, since only a process inside can set a mark. */
	if (sandbox_is_occupied(sandbox))
		return fail(
			failure, EBUSY,
			"flow rules cannot be added, dropped or renamed while processes are inside '%s'",
			sandbox->name);
	if (marks_of(sandbox))
		return fail(
			failure, EBUSY,
			"flow rules cannot be added, dropped or renamed while '%s' is marked; see `osbpf unmark`",
			sandbox->name);
	return 0;
}

static int choose_marks(struct request *request, const struct sandbox *sandbox, uint32_t *ret_marks)
{
	const char *key = json_get_string(request->message.body, "rule");
	uint32_t rule = key ? rule_named(sandbox->image, key) : 0;

	if (key && rule == sandbox->image->flow_count)
		return request_reject(request, "'%s' has no flow rule '%s'", sandbox->name, key);
	*ret_marks = marks_of(sandbox) & (key ? 1U << rule : UINT32_MAX);
	if (!*ret_marks)
		return request_fail(request, EALREADY, "'%s' has no such mark", sandbox->name);
	return 0;
}

/* A process inside could still hold what it read, in memory or behind a descriptor. */
static int handle_unmark(struct request *request)
{
	struct sandbox *sandbox = NULL;
	char citation[MARK_CITATION_SIZE];
	uint32_t marks = 0;
	int err = sandbox_find(request, &sandbox) ?: sandbox_check_changeable(request, sandbox);

	err = err ?: sandbox_check_joinable(request, sandbox);
	err = err ?: choose_marks(request, sandbox, &marks);
	if (err)
		return err;
	if (sandbox_is_occupied(sandbox))
		return request_fail(
			request, EBUSY,
			"processes are inside '%s' and may hold what they read; end or detach them first",
			sandbox->name);

	/* Denials that are still queued cite the reads. */
	events_sync();
	for (uint32_t left = marks; left; left &= left - 1)
		events_note(AUDIT_KIND_POLICY, sandbox, &request->caller, "unmark", "%s",
			    marks_cite(sandbox, left, citation));
	kernel_unmark(controller.kernel, sandbox->id, marks);
	err = store(sandbox);
	return err ? request_fail(request, err, "the marks would return after a restart: %m") : 0;
}

REQUEST_HANDLER("unmark", handle_unmark);
