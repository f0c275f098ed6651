// SPDX-License-Identifier: Apache-2.0
/* `filesystem_policy` and `landlock`, with the working directory and the baseline, as one tree. */
#include "common/file.h"
#include "common/trust.h"
#include "policy-compiler/builder.h"

#define FILE_RULES_MAX 16384
/* What the kernel's rule keys hold. */
#define PATH_COMPONENTS_MAX 32
#define ABSENT_PATHS_NAMED_MAX 8
#define BASELINE_PRIVATE (FILE_PRIVATE | FILE_RUN_ONLY)

struct entry {
	const char *listed;
	struct view_path resolved;
	enum file_access access;
	enum file_origin origin;
	uint32_t flags;
	struct position at;
};

struct tree {
	struct builder *builder;
	VECTOR(struct entry) entries;
	VECTOR(const char *) protected;
};

struct preset_path {
	const char *path;
	enum file_access access;
	uint32_t flags;
};

static const struct preset_path baseline[] = {
	{ "/usr", FILE_READ, 0 },
	{ "/bin", FILE_READ, 0 },
	{ "/sbin", FILE_READ, 0 },
	{ "/lib", FILE_READ, 0 },
	{ "/lib32", FILE_READ, 0 },
	{ "/lib64", FILE_READ, 0 },
	{ "/libx32", FILE_READ, 0 },
	{ "/etc", FILE_READ, FILE_WORLD_READABLE },
	{ "/etc/resolv.conf", FILE_READ, 0 },
	{ "/proc", FILE_READ, 0 },
	{ "/sys/devices/system/cpu", FILE_READ, 0 },
	{ "/sys/fs/cgroup", FILE_READ, FILE_OWN_CGROUP },
	{ TRUST_CONTAINER_DIRECTORY, FILE_READ, 0 },
	{ "/dev/null", FILE_WRITE, 0 },
	{ "/dev/zero", FILE_WRITE, 0 },
	{ "/dev/full", FILE_WRITE, 0 },
	{ "/dev/random", FILE_WRITE, 0 },
	{ "/dev/urandom", FILE_WRITE, 0 },
	{ "/dev/tty", FILE_WRITE, 0 },
	{ "/dev/ptmx", FILE_WRITE, FILE_RUN_ONLY },
	{ "/dev/pts", FILE_WRITE, BASELINE_PRIVATE },
	{ "/dev/shm", FILE_WRITE, BASELINE_PRIVATE },
	{ "/tmp", FILE_WRITE, BASELINE_PRIVATE },
};

/* With every /dev/nvidia*. */
static const struct preset_path gpu_paths[] = {
	{ "/run/nvidia-persistenced", FILE_READ, 0 },
	{ "/usr/lib/wsl", FILE_READ, 0 },
	{ "/dev/dxg", FILE_WRITE, 0 },
	{ "/dev/kfd", FILE_WRITE, 0 },
	{ "/dev/dri", FILE_WRITE, 0 },
};

static void tree_clear_at_scope_end(struct tree *tree)
{
	free(tree->entries.items);
	free(tree->protected.items);
}

static struct entry *add_entry(struct tree *tree, const char *path, enum file_access access,
			       enum file_origin origin)
{
	uint32_t index = vector_push(&tree->entries,
				     (struct entry){
					     .listed = path,
					     .resolved = view_resolve(&tree->builder->view, path),
					     .access = access,
					     .origin = origin,
				     });

	return &tree->entries.items[index];
}

static int read_entry(struct tree *tree, const struct node *node, enum file_access access)
{
	struct builder *builder = tree->builder;
	struct entry *entry;
	const char *path;

	if (builder_read_path(builder, node, &path))
		return -EINVAL;
	builder_fix(builder, file_access_name(access), path);
	entry = add_entry(tree, path, access, FILE_FROM_POLICY);
	entry->at = node->at;
	if (access == FILE_WRITE && streq(entry->resolved.path, "/"))
		return reject(builder, node,
			      "/ cannot be read_write; list the directories below it");
	return 0;
}

static void read_section(struct tree *tree, const struct node *section, bool *include_workdir)
{
	struct diagnostics *diagnostics = tree->builder->diagnostics;

	if (node_expect_map(section, WORDS("include_workdir", "read_only", "read_write", "deny"),
			    diagnostics))
		return;
	node_read_bool(node_get(section, "include_workdir"), diagnostics, include_workdir);
	for (enum file_access access = FILE_DENY; access <= FILE_WRITE; access++) {
		const struct node *list = node_get(section, file_access_name(access));

		if (!list || node_expect_list(list, diagnostics))
			continue;
		if (tree->entries.count + list->count > FILE_RULES_MAX) {
			(void)reject(tree->builder, list, "a policy may list at most %d paths",
				     FILE_RULES_MAX);
			return;
		}
		NODE_FOREACH(node, list)
			read_entry(tree, node, access);
	}
}

static void read_landlock(struct builder *builder)
{
	unsigned int mode = 0;

	VECTOR_FOREACH(section, &builder->sections[SECTION_LANDLOCK])
		if (!node_expect_map(*section, WORDS("compatibility"), builder->diagnostics))
			node_read_word(node_given(*section, "compatibility"),
				       WORDS("best_effort", "hard_requirement", "strict"),
				       builder->diagnostics, &mode);
	builder->settings.items->hard_requirement = mode != 0;
	builder_fix(builder, "compatibility", mode ? "hard_requirement" : "best_effort");
}

/* Whether the policy's own entry that is most specific for the path grants it. */
static bool policy_grants(const struct tree *tree, const char *path)
{
	const struct entry *best = NULL;

	VECTOR_FOREACH(entry, &tree->entries)
		if (entry->origin == FILE_FROM_POLICY && path_within(path, entry->resolved.path) &&
		    (!best || strlen(entry->resolved.path) > strlen(best->resolved.path)))
			best = entry;
	return best && best->access != FILE_DENY;
}

static void add_workdir(struct tree *tree, bool included)
{
	struct builder *builder = tree->builder;
	const char *given = builder->context->workdir, *path;

	builder_fix(builder, "include_workdir", included ? "true" : "false");
	if (!given || *given != '/')
		return;
	path = view_resolve(&builder->view, given).path;
	builder->settings.items->workdir = builder_text(builder, path);
	if (!included)
		return;
	if (!streq(path, "/") && !(builder->home && path_within(builder->home, path)))
		add_entry(tree, path_tidy(&builder->arena, given), FILE_WRITE, FILE_FROM_WORKDIR);
	else if (!policy_grants(tree, path))
		builder_remark(
			builder, CAUSE_WORKDIR, (struct position){ 0 },
			"the working directory %s is not granted, since it holds your home; work in a project directory, or list it in the policy",
			path);
}

static void protect(struct tree *tree, const char *path)
{
	vector_push(&tree->protected,
		    add_entry(tree, path, FILE_DENY, FILE_FROM_PROTECTED)->resolved.path);
}

/* A mount shows a protected path a second time, if it lies in what is mounted. */
static void add_protected(struct tree *tree, const char *given)
{
	struct builder *builder = tree->builder;
	const char *path = view_resolve(&builder->view, given).path;

	protect(tree, path);
	VECTOR_FOREACH(mount, &builder->view.mounts) {
		const char *alias = view_alias(&builder->view, mount, path);

		if (alias)
			protect(tree, alias);
	}
}

static bool is_protected(const struct tree *tree, const char *path)
{
	VECTOR_FOREACH(protected, &tree->protected)
		if (path_within(path, *protected))
			return true;
	return false;
}

static size_t count_components(const char *path)
{
	size_t count = 0;

	for (; *path; path++)
		count += *path == '/';
	return count;
}

const char *path_problem(struct builder *builder, const char *listed,
			 const struct view_path *resolved)
{
	const char *link = view_writable_link(&builder->view, resolved);

	if (link)
		return arena_format(
			&builder->arena,
			"goes through the symlink %s, which the sandbox could point elsewhere; list the real path",
			link);
	if (resolved->per_process)
		return "is a different file for each process";
	if (resolved->kind == FILE_ABSENT && strchr(listed, '*'))
		return "looks like a glob, but file rules take plain paths, which cover all below them";
	return count_components(resolved->path) > PATH_COMPONENTS_MAX
		       ? "has more than 32 components"
		       : NULL;
}

static bool takes_away(const struct view *view, const struct entry *entry)
{
	return entry->access == FILE_DENY ||
	       (entry->access == FILE_READ && view_is_writable(view, entry->resolved.path));
}

/* Leaving out a grant is safe, and lets the rest load; leaving out what narrows one is not. */
static bool is_usable(struct tree *tree, const struct entry *entry)
{
	struct builder *builder = tree->builder;
	const char *link = view_writable_link(&builder->view, &entry->resolved);
	enum cause cause = link ? CAUSE_WRITABLE_LINK : CAUSE_UNUSABLE_PATH;
	const char *problem = path_problem(builder, entry->listed, &entry->resolved);

	if (entry->origin == FILE_FROM_PROTECTED)
		return true;
	if (is_protected(tree, entry->resolved.path)) {
		if (entry->access != FILE_DENY)
			builder_remark(builder, CAUSE_PROTECTED_PATH, entry->at,
				       "%s is osbpf's own, and stays denied", entry->listed);
		return false;
	}
	/* The baseline's /proc already gives a process its own entries. */
	if (entry->resolved.per_process && entry->access == FILE_READ)
		return false;

	if (!problem)
		return true;
	if (takes_away(&builder->view, entry) || builder->settings.items->hard_requirement)
		(void)diagnose(builder->diagnostics, entry->at, "%s %s", entry->listed, problem);
	else
		builder_remark(builder, cause, entry->at, "%s is skipped: it %s", entry->listed,
			       problem);
	return false;
}

static void drop_unusable(struct tree *tree)
{
	struct view *view = &tree->builder->view;
	uint32_t kept = 0;

	/* Narrower entries are left out of account: a planted link could make one up. */
	VECTOR_FOREACH(entry, &tree->entries)
		if (entry->access == FILE_WRITE)
			vector_push(&view->writable, view_host_path(view, entry->resolved.path));
	for (uint32_t i = 0, direct = view->writable.count; i < view->mounts.count; i++)
		for (uint32_t j = 0; j < direct; j++)
			if (path_within(view->mounts.items[i].inside, view->writable.items[j]))
				vector_push(&view->writable, view->mounts.items[i].host);
	VECTOR_FOREACH(entry, &tree->entries)
		if (is_usable(tree, entry))
			tree->entries.items[kept++] = *entry;
	tree->entries.count = kept;
}

static void add_presets(struct tree *tree, const struct preset_path *presets, size_t count,
			enum file_origin origin)
{
	for (size_t i = 0; i < count; i++) {
		struct entry *entry = add_entry(tree, presets[i].path, presets[i].access, origin);

		entry->flags = presets[i].flags;
		if ((entry->resolved.kind == FILE_ABSENT && !(entry->flags & FILE_RUN_ONLY)) ||
		    streq(entry->resolved.path, "/") || is_protected(tree, entry->resolved.path) ||
		    view_writable_link(&tree->builder->view, &entry->resolved))
			tree->entries.count--;
	}
}

static void add_gpu(struct tree *tree)
{
	struct builder *builder = tree->builder;
	AUTO(close) int devices = view_open_directory(&builder->view, "/dev");
	AUTO(closedir) DIR *listing = devices < 0 ? NULL : directory_open(devices, ".");
	const struct dirent *device;

	add_presets(tree, gpu_paths, ARRAY_SIZE(gpu_paths), FILE_FROM_GPU);
	while (listing && (device = directory_next(listing))) {
		struct preset_path preset = { .access = FILE_WRITE };

		if (!after_prefix(device->d_name, "nvidia"))
			continue;
		preset.path = arena_format(&builder->arena, "/dev/%s", device->d_name);
		add_presets(tree, &preset, 1, FILE_FROM_GPU);
	}
}

static void add_baseline(struct tree *tree)
{
	struct builder *builder = tree->builder;
	const struct policy_context *context = builder->context;

	if (builder->home && !policy_grants(tree, builder->home))
		add_presets(tree,
			    &(struct preset_path){ builder->home, FILE_WRITE, BASELINE_PRIVATE }, 1,
			    FILE_FROM_BASELINE);
	add_presets(tree, baseline, ARRAY_SIZE(baseline), FILE_FROM_BASELINE);
	for (size_t i = 0; i < context->readable_count; i++)
		add_entry(tree, context->readable_paths[i], FILE_READ, FILE_FROM_BASELINE);
	if (context->gpu)
		add_gpu(tree);
}

static bool is_linked_grant(const struct entry *entry)
{
	return entry->resolved.links && entry->access != FILE_DENY;
}

/* An implicit grant yields to these; see is_overruled(). */
static bool lies_in_listed_deny(const struct tree *tree, const char *path)
{
	VECTOR_FOREACH(entry, &tree->entries)
		if (entry->access == FILE_DENY && entry->origin == FILE_FROM_POLICY &&
		    path_within(path, entry->resolved.path))
			return true;
	return false;
}

/* What an attached process may do at a path, leaving out the grants that go through a link. */
static enum file_access access_without_links(const struct tree *tree, const char *path)
{
	const bool listed_only = lies_in_listed_deny(tree, path);
	enum file_access access = FILE_DENY;
	size_t longest = 0;

	VECTOR_FOREACH(entry, &tree->entries) {
		size_t length = strlen(entry->resolved.path);

		if (is_linked_grant(entry) || entry->flags & FILE_RUN_ONLY || length < longest ||
		    !path_within(path, entry->resolved.path) ||
		    (listed_only && entry->origin != FILE_FROM_POLICY &&
		     entry->access != FILE_DENY))
			continue;
		access = length > longest ? entry->access : MIN(access, entry->access);
		longest = length;
	}
	return access;
}

/* Else an image could aim a granted name, such as /libx32 or /tmp, at a volume or a denied path. */
static void drop_foreign_links(struct tree *tree)
{
	__typeof__(tree->entries) kept = {};

	VECTOR_FOREACH(entry, &tree->entries) {
		const bool linked = is_linked_grant(entry);
		const enum file_access there =
			linked ? access_without_links(tree, entry->resolved.path) : FILE_DENY;

		if (!linked || entry->access < there)
			vector_push(&kept, *entry);
		else if (entry->access > there && entry->origin == FILE_FROM_POLICY)
			builder_remark(
				tree->builder, CAUSE_UNUSABLE_PATH, entry->at,
				"%s is skipped: a link in the container leads it to %s; list the real path",
				entry->listed, entry->resolved.path);
	}
	free(tree->entries.items);
	tree->entries = kept;
}

/* By path; on one path, the entry that wins comes first. */
static int compare_entries(const void *a, const void *b)
{
	const struct entry *left = a, *right = b;

	return image_path_compare(left->resolved.path, right->resolved.path) ?:
	       COMPARE(left->access != FILE_DENY, right->access != FILE_DENY) ?:
	       COMPARE(left->origin >= FILE_FROM_BASELINE, right->origin >= FILE_FROM_BASELINE) ?:
	       COMPARE(left->access, right->access) ?:
	       COMPARE(left->origin, right->origin) ?:
	       COMPARE(left->at.line, right->at.line);
}

/* Folds the entries for one path into the first of them; returns how many there are. */
static uint32_t settle_tie(struct entry *winner, const struct entry *end)
{
	const struct entry *other = winner;
	bool is_workdir = false;

	for (; other < end && streq(other->resolved.path, winner->resolved.path); other++) {
		is_workdir |= other->origin == FILE_FROM_WORKDIR;
		if (winner->access == FILE_DENY || other->origin != FILE_FROM_BASELINE)
			continue;
		/* The working directory stays visible, even if it is /tmp itself. */
		if (!is_workdir)
			winner->flags |= other->flags & FILE_PRIVATE;
		/* Policies list /dev/urandom as read_only to grant it, not to narrow it. */
		if (other->resolved.kind == FILE_OTHER && other->access > winner->access)
			*winner = *other;
	}
	return (uint32_t)(other - winner);
}

/* An implicit grant yields to a deny above it, and never narrows a grant. */
static bool is_overruled(struct builder *builder, const struct entry *entry,
			 const struct image_file *parent)
{
	if (!parent || entry->origin == FILE_FROM_POLICY || entry->origin == FILE_FROM_PROTECTED)
		return false;
	if (parent->access == FILE_DENY && parent->origin == FILE_FROM_POLICY) {
		if (entry->origin == FILE_FROM_WORKDIR)
			builder_remark(
				builder, CAUSE_WORKDIR, builder_position(builder, parent->at),
				"the working directory %s lies in a denied path, and is not granted",
				entry->listed);
		return true;
	}
	return entry->origin != FILE_FROM_WORKDIR && !(entry->flags & FILE_PRIVATE) &&
	       !(parent->flags & (FILE_PRIVATE | FILE_OWN_CGROUP)) &&
	       parent->access >= entry->access;
}

static bool is_kernel_tree(const char *path)
{
	return path_within(path, "/dev") || path_within(path, "/proc") || path_within(path, "/sys");
}

static void check_for_landlock(struct builder *builder, const struct entry *entry,
			       const struct image_file *parent)
{
	const char *above = builder_string(builder, parent->path);

	if (entry->resolved.kind == FILE_OTHER)
		(void)diagnose(
			builder->diagnostics, entry->at,
			"%s is a file inside the wider grant %s, and Landlock can narrow a grant only for a directory; list its directory, or use the bpf-lsm back end",
			entry->listed, above);
	else if (entry->resolved.kind == FILE_ABSENT && entry->access == FILE_DENY)
		(void)diagnose(
			builder->diagnostics, entry->at,
			"%s is absent, so Landlock cannot deny it inside the wider grant %s; create the directory, or use the bpf-lsm back end",
			entry->listed, above);
}

uint32_t builder_file_above(const struct builder *builder, const char *path)
{
	uint32_t above = builder->files.count - 1;

	while (above != IMAGE_NONE &&
	       !path_within(path, builder_string(builder, builder->files.items[above].path)))
		above = builder->files.items[above].parent;
	return above;
}

static void emit(struct builder *builder, const struct entry *entry)
{
	const char *path = entry->resolved.path;
	uint32_t above = builder_file_above(builder, path), flags = entry->flags;
	const struct image_file *parent = above == IMAGE_NONE ? NULL : &builder->files.items[above];

	if (is_overruled(builder, entry, parent))
		return;

	if (parent && !(parent->flags & FILE_PRIVATE) && entry->access < parent->access) {
		flags |= FILE_NARROWS;
		if (builder->context->landlock && entry->origin == FILE_FROM_POLICY)
			check_for_landlock(builder, entry, parent);
	}
	if (entry->access == FILE_WRITE && entry->resolved.kind == FILE_ABSENT &&
	    !(flags & FILE_PRIVATE) && (!is_kernel_tree(path) || path_within(path, "/dev/shm")))
		flags |= FILE_CREATE;
	vector_push(&builder->files, (struct image_file){
					     .path = builder_text(builder, path),
					     .listed = builder_text(builder, entry->listed),
					     .parent = above,
					     .access = entry->access,
					     .kind = entry->resolved.kind,
					     .origin = entry->origin,
					     .flags = flags,
					     .at = builder_location(builder, entry->at),
				     });
}

static void report_absent(struct builder *builder)
{
	bool fatal = builder->settings.items->hard_requirement;
	struct position first = { 0 };
	const char *names = "";
	size_t count = 0;

	VECTOR_FOREACH(file, &builder->files) {
		if (file->origin != FILE_FROM_POLICY || file->kind != FILE_ABSENT ||
		    file->access == FILE_DENY || file->flags & (FILE_CREATE | FILE_PRIVATE))
			continue;
		if (!count)
			first = builder_position(builder, file->at);
		if (count <= ABSENT_PATHS_NAMED_MAX)
			names = arena_format(&builder->arena, "%s%s%s", names, count ? ", " : "",
					     count < ABSENT_PATHS_NAMED_MAX
						     ? builder_string(builder, file->listed)
						     : "and more");
		count++;
	}
	if (count)
		diagnostics_add(
			builder->diagnostics,
			fatal && !builder->context->offline ? SEVERITY_ERROR : SEVERITY_NOTICE,
			first, "absent on this host, %s: %s; --mount HOST:INSIDE supplies a path",
			fatal ? "which hard_requirement refuses at load" : "so skipped", names);
}

static void summarise(struct builder *builder)
{
	struct image_settings *settings = builder->settings.items;

	settings->gpu = builder->context->gpu;
	settings->home = builder_text(builder, builder->home ?: "");
	VECTOR_FOREACH(file, &builder->files) {
		settings->private_home |=
			file->path == settings->home && file->flags & FILE_PRIVATE;
		/* The last rule above a path is the most specific. */
		if (settings->workdir && path_within(builder_string(builder, settings->workdir),
						     builder_string(builder, file->path)))
			settings->workdir_granted =
				file->access != FILE_DENY && !(file->flags & FILE_PRIVATE);
	}
	VECTOR_FOREACH(mount, &builder->view.mounts)
		vector_push(&builder->mounts,
			    (struct image_mount){ builder_text(builder, mount->host),
						  builder_text(builder, mount->inside) });
}

void compile_files(struct builder *builder)
{
	AUTO(tree_clear) struct tree tree = { .builder = builder };
	bool include_workdir = !builder->sections[SECTION_FILESYSTEM].count;

	read_landlock(builder);
	VECTOR_FOREACH(section, &builder->sections[SECTION_FILESYSTEM])
		read_section(&tree, *section, &include_workdir);
	add_workdir(&tree, include_workdir);
	for (size_t i = 0; i < builder->context->protected_count; i++)
		add_protected(&tree, builder->context->protected_paths[i]);
	drop_unusable(&tree);
	add_baseline(&tree);
	if (builder->context->foreign_links)
		drop_foreign_links(&tree);

	vector_sort(&tree.entries, compare_entries);
	for (uint32_t i = 0; i < tree.entries.count;) {
		struct entry *entry = &tree.entries.items[i];

		i += settle_tie(entry, tree.entries.items + tree.entries.count);
		emit(builder, entry);
	}
	report_absent(builder);
	summarise(builder);
}
