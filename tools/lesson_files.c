// SPDX-License-Identifier: Apache-2.0
/* Grants are held as an object from each path to whether it is written. */
#include "tools/lesson.h"

#include "controller/audit/rule.h"

#include <limits.h>

/* This many grants in one directory become one grant on it. */
#define SIBLINGS_MERGED 3

static bool to_parent(char *path)
{
	char *slash = strrchr(path, '/');

	if (!slash || streq(path, "/"))
		return false;
	slash[slash == path] = '\0';
	return true;
}

static void grant(json_t *grants, const char *path, bool writes)
{
	if (writes || !json_object_get(grants, path))
		json_object_set_nocheck(grants, path, json_boolean(writes));
}

void lesson_add_file(struct lesson *lesson, const struct audit_event *event)
{
	struct audit_text needed = rule_path_for_event(event);
	bool reads = event->kind == AUDIT_KIND_EXEC || audit_text_is(event->operation, "read");
	char path[AUDIT_TEXT_MAX + 1];

	if (event->target.data[0] != '/' || path_within(event->target.data, "/proc")) {
		lesson_omit(lesson, event->target.data, "no rule can name it");
		return;
	}
	/* What the command made in a private directory, it will make there again. */
	if (needed.size < event->target.size && !audit_text_is(event->operation, "delete"))
		grant(lesson_branch(lesson->seen, "made"), event->target.data, true);

	snprintf(path, sizeof(path), "%.*s", (int)needed.size, needed.data);
	while (!rule_is_printable(audit_string(path)) && to_parent(path))
		;
	grant(lesson_branch(lesson->seen, "files"), path, !reads);
}

/* `run` gives a sandbox its own, so what is made directly in them needs no rule. */
static bool is_private(const struct lesson *lesson, const char *path)
{
	return streq(path, "/tmp") || streq(path, "/dev/shm") || streq(path, lesson->home) ||
	       path_within(path, "/dev/pts") || streq(path, "/dev/ptmx");
}

static bool was_made_in_private(const struct lesson *lesson, const char *path)
{
	const json_t *made = json_object_get(lesson->seen, "made");
	char above[AUDIT_TEXT_MAX + 1];
	bool is_made;

	snprintf(above, sizeof(above), "%s", path);
	do {
		is_made = json_object_get(made, above);
		if (!to_parent(above))
			return false;
	} while (!is_made || !is_private(lesson, above));
	return true;
}

static bool is_covered(const json_t *grants, const char *path, bool writes)
{
	char above[AUDIT_TEXT_MAX + 1];

	snprintf(above, sizeof(above), "%s", path);
	while (to_parent(above)) {
		const json_t *wider = json_object_get(grants, above);

		if (wider && (!writes || json_is_true(wider)))
			return true;
	}
	return false;
}

static void prune(json_t *grants)
{
	const char *path;
	json_t *writes;
	void *next;

	json_object_foreach_safe(grants, next, path,
				 writes) if (is_covered(grants, path, json_is_true(writes)))
		json_object_del(grants, path);
}

/* Directories that hold many unrelated things are never granted for a few of them. */
static bool may_generalise(const struct lesson *lesson, const char *directory)
{
	const char *in_home =
		path_within(directory, lesson->home) ? directory + strlen(lesson->home) : NULL;

	if (!strchr(directory + 1, '/') || path_within(lesson->home, directory) ||
	    path_within(lesson->workdir, directory) || path_within(directory, "/dev") ||
	    path_within(directory, "/etc") || streq(directory, "/var/lib"))
		return false;
	return !in_home || (strchr(in_home + 1, '/') && !streq(in_home, "/.local/share"));
}

static bool merge_siblings(const struct lesson *lesson, json_t *grants, bool writes)
{
	AUTO(json_decref) json_t *counts = json_object();
	char parent[AUDIT_TEXT_MAX + 1];
	bool merged = false;
	const json_t *value;
	const char *path;

	json_object_foreach(grants, path, value) {
		snprintf(parent, sizeof(parent), "%s", path);
		if (json_is_true(value) == writes && to_parent(parent))
			json_object_set_new_nocheck(
				counts, parent, json_integer(json_get_integer(counts, parent) + 1));
	}
	json_object_foreach(counts, path, value) {
		if (json_integer_value(value) >= SIBLINGS_MERGED && may_generalise(lesson, path)) {
			grant(grants, path, writes);
			merged = true;
		}
	}
	prune(grants);
	return merged;
}

/* Anything in the working directory stands for all of it: a project's files come and go. */
static json_t *select_grants(struct lesson *lesson, bool has_workdir)
{
	json_t *grants = json_object();
	const json_t *writes;
	const char *path;

	json_object_foreach(lesson_branch(lesson->seen, "files"), path, writes) {
		if (has_workdir && path_within(path, lesson->workdir))
			grant(grants, lesson->workdir, json_is_true(writes));
		else if (is_private(lesson, path) || was_made_in_private(lesson, path))
			continue;
		else if (path_within(lesson->home, path))
			lesson_omit(lesson, path, "granting it would give away the home directory");
		else
			grant(grants, path, json_is_true(writes));
	}
	prune(grants);
	return grants;
}

static int by_path(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void list_grants(const struct lesson *lesson, json_t *grants, json_t *section)
{
	AUTO(free) const char **paths = calloc(json_object_size(grants) + 1, sizeof(char *));
	const json_t *writes;
	const char *path;
	size_t count = 0;

	if (!paths)
		abort();
	json_object_foreach(grants, path, writes)
		paths[count++] = path;
	qsort(paths, count, sizeof(char *), by_path);
	for (size_t i = 0; i < count; i++) {
		bool in_home = path_within(paths[i], lesson->home) && !streq(lesson->home, "/");

		json_append(section, json_get_flag(grants, paths[i]) ? "read_write" : "read_only",
			    json_sprintf("%s%s", in_home ? "~" : "",
					 paths[i] + (in_home ? strlen(lesson->home) : 0)));
	}
}

json_t *lesson_files(struct lesson *lesson)
{
	bool has_workdir =
		!path_within(lesson->home, lesson->workdir) && !is_private(lesson, lesson->workdir);
	AUTO(json_decref) json_t *grants = select_grants(lesson, has_workdir);
	bool writes_workdir = has_workdir && json_get_flag(grants, lesson->workdir);
	json_t *section = json_pack("{s:b}", "include_workdir", writes_workdir);

	while (merge_siblings(lesson, grants, true) || merge_siblings(lesson, grants, false))
		;
	if (writes_workdir)
		json_object_del(grants, lesson->workdir);
	list_grants(lesson, grants, section);
	return section;
}
