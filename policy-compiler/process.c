// SPDX-License-Identifier: Apache-2.0
/* `process`, `resources`, `unix_sockets` and `listen`. */
#include "policy-compiler/builder.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/un.h>

#define ID_MAX 4294967294
#define PIDS_MAX 4194304
#define MEMORY_BYTES_MIN (1U << 20)
#define MILLICORES_MIN 10
#define MILLICORES_MAX 4096000
#define EXEC_SPARE_STATES 65536
#define ACCOUNT_NAME_MAX 32
#define ACCOUNT_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-@"

struct unit {
	const char *suffix;
	double scale;
};

static const struct unit memory_units[] = {
	{ "", 1 },	   { "B", 1 },	      { "K", 0x1p10 },	 { "M", 0x1p20 },
	{ "G", 0x1p30 },   { "T", 0x1p40 },   { "Ki", 0x1p10 },	 { "Mi", 0x1p20 },
	{ "Gi", 0x1p30 },  { "Ti", 0x1p40 },  { "KiB", 0x1p10 }, { "MiB", 0x1p20 },
	{ "GiB", 0x1p30 }, { "TiB", 0x1p40 }, { "KB", 1e3 },	 { "MB", 1e6 },
	{ "GB", 1e9 },	   { "TB", 1e12 },    { NULL, 0 },
};
static const struct unit cpu_units[] = { { "", 1000 }, { "m", 1 }, { "%", 10 }, { NULL, 0 } };

static int read_account(struct builder *builder, const struct node *node, text_ref *account)
{
	const char *name;
	int64_t id;

	if (!node)
		return 0;
	if (node_read_text(node, builder->diagnostics, &name))
		return -EINVAL;
	if (streq(name, "root") || !name[strspn(name, "0")])
		return reject(builder, node,
			      "osbpf never runs a workload as root; write `%s: sandbox`",
			      node->key->text);
	if (isdigit((unsigned char)*name) || *name == '-') {
		if (node_read_integer(node, 1, ID_MAX, builder->diagnostics, &id))
			return -EINVAL;
		name = arena_format(&builder->arena, "%" PRId64, id);
	} else if (name[strspn(name, ACCOUNT_CHARACTERS)] || strlen(name) > ACCOUNT_NAME_MAX ||
		   name[strlen(name) - 1] == '.') {
		return reject(builder, node, "`%s` needs `sandbox`, an account's name or a number",
			      node->key->text);
	}
	*account = strcasecmp(name, "sandbox") == 0 ? 0 : builder_text(builder, name);
	if (*account)
		builder->settings.items->run_as_at = builder_location(builder, node->at);
	return 0;
}

/* Rules see real paths, and `nc` or `python3` is usually a link to a program of another name. */
static void add_command_links(struct builder *builder, glob_vector *globs, const char *pattern,
			      uint32_t id)
{
	static const char *const directories[] = { "/usr/local/sbin", "/usr/local/bin", "/usr/sbin",
						   "/usr/bin" };
	const char *name = after_prefix(pattern, "**/");

	for (size_t i = 0; name && !strpbrk(name, "*?[{\\") && i < ARRAY_SIZE(directories); i++)
		builder_add_program(builder, globs,
				    arena_format(&builder->arena, "%s/%s", directories[i], name),
				    false, id, true);
}

static int read_exec_pattern(struct builder *builder, const struct node *node, bool denies,
			     glob_vector *globs)
{
	const char *pattern = node->text ?: "";
	uint32_t id;

	if (*pattern && !strchr(pattern, '/') && !streq(pattern, "**"))
		return reject(
			builder, node,
			"\"%.80s\" is not a path; write \"**/%.80s\" to match it in any directory",
			pattern, pattern);
	if (!after_prefix(pattern, "**") && builder_read_path(builder, node, &pattern))
		return -EINVAL;
	if (glob_problem(pattern))
		return reject(builder, node, "bad pattern \"%.80s\": %s", pattern,
			      glob_problem(pattern));
	if (denies && *pattern == '/' &&
	    view_resolve(&builder->view, pattern).kind == FILE_DIRECTORY)
		return reject(builder, node,
			      "%.200s is a directory; add /** to deny the programs below it",
			      pattern);
	builder_fix(builder, denies ? "exec.deny" : "exec.allow", pattern);
	id = vector_push(&builder->execs,
			 (struct image_exec){ builder_text(builder, pattern), denies,
					      builder_location(builder, node->at) });
	builder_add_program(builder, globs, pattern, strpbrk(pattern, "*?[{"), id, denies);
	if (denies)
		add_command_links(builder, globs, pattern, id);
	return 0;
}

static void read_exec(struct builder *builder, const struct node *section, glob_vector *globs)
{
	if (node_expect_map(section, WORDS("allow", "deny"), builder->diagnostics))
		return;
	NODE_FOREACH(list, section) {
		bool denies = streq(list->key->text, "deny");

		builder->settings.items->exec_allowlist |= !denies;
		if (!node_expect_list(list, builder->diagnostics))
			NODE_FOREACH(node, list)
				read_exec_pattern(builder, node, denies, globs);
	}
}

static uint32_t accept_exec(void *context, const uint32_t *ids, uint32_t count)
{
	const struct builder *builder = context;

	for (uint32_t i = 0; i < count; i++)
		if (builder->execs.items[ids[i]].denies)
			return (ids[i] + 1) << 1 | 1;
	return (ids[0] + 1) << 1;
}

static void read_process(struct builder *builder)
{
	const struct glob_acceptor acceptor = { accept_exec, builder, EXEC_SPARE_STATES };
	struct image_settings *settings = builder->settings.items;
	AUTO(free) glob_vector globs = { 0 };
	struct position at = { 0 };
	uint32_t start;

	VECTOR_FOREACH(section, &builder->sections[SECTION_PROCESS]) {
		if (node_expect_map(*section, WORDS("run_as_user", "run_as_group", "exec"),
				    builder->diagnostics))
			continue;
		at = (*section)->at;
		read_account(builder, node_given(*section, "run_as_user"), &settings->run_as_user);
		read_account(builder, node_given(*section, "run_as_group"),
			     &settings->run_as_group);
		read_exec(builder, node_get(*section, "exec"), &globs);
	}
	if (settings->run_as_user)
		builder_fix(builder, "run_as_user", builder_string(builder, settings->run_as_user));
	if (settings->run_as_group)
		builder_fix(builder, "run_as_group",
			    builder_string(builder, settings->run_as_group));
	if (settings->exec_allowlist)
		builder_fix(builder, "exec", "only what is allowed");
	builder_glob_error(builder,
			   glob_compile(builder->globs, globs.items, globs.count, &acceptor,
					&builder->exec_table, &start),
			   at, "the `exec` patterns");
}

/* A decimal number and a unit. */
static int read_quantity(const struct node *node, const struct unit *units, double least,
			 double most, uint64_t *ret_value)
{
	const char *text, *suffix;
	double number;
	char *end;

	if (!node)
		return 0;
	text = node->kind == NODE_SCALAR ? node->text : "";
	suffix = text + strspn(text, "0123456789.");
	number = strtod(text, &end);
	if (end != suffix)
		return -EINVAL;
	for (suffix += *suffix == ' '; units->suffix; units++) {
		double value = number * units->scale;

		if (strcasecmp(suffix, units->suffix) == 0 && value >= least && value <= most) {
			*ret_value = (uint64_t)(2 * value + 1) / 2;
			return 0;
		}
	}
	return -EINVAL;
}

static void fix_limit(struct builder *builder, const char *setting, uint64_t value)
{
	if (value)
		builder_fix(builder, setting, arena_format(&builder->arena, "%" PRIu64, value));
}

static void read_resources(struct builder *builder)
{
	struct image_settings *settings = builder->settings.items;
	int64_t pids = 0;

	VECTOR_FOREACH(section, &builder->sections[SECTION_RESOURCES]) {
		const struct node *memory = node_get(*section, "memory");
		const struct node *cpu = node_get(*section, "cpu");

		node_expect_map(*section, WORDS("pids", "memory", "cpu"), builder->diagnostics);
		node_read_integer(node_get(*section, "pids"), 1, PIDS_MAX, builder->diagnostics,
				  &pids);
		if (read_quantity(memory, memory_units, MEMORY_BYTES_MIN, 0x1p60,
				  &settings->memory_bytes))
			(void)reject(builder, memory,
				     "`memory` needs a size of at least 1M, such as 512M or 4G");
		if (read_quantity(cpu, cpu_units, MILLICORES_MIN, MILLICORES_MAX,
				  &settings->cpu_millicores))
			(void)reject(builder, cpu,
				     "`cpu` needs 0.01 to 4096 cores, such as 2, 0.5 or 500m");
	}
	settings->pids_max = (uint64_t)pids;
	fix_limit(builder, "pids", settings->pids_max);
	fix_limit(builder, "memory (bytes)", settings->memory_bytes);
	fix_limit(builder, "cpu (millicores)", settings->cpu_millicores);
}

static int read_socket(struct builder *builder, const struct node *node)
{
	bool is_abstract = node->kind == NODE_SCALAR && *node->text == '@';
	const char *path = node->text;

	if (is_abstract && strlen(path) > sizeof((struct sockaddr_un){ 0 }.sun_path))
		return reject(builder, node, "no socket has so long a name");
	if (!is_abstract && builder_read_path(builder, node, &path))
		return -EINVAL;
	if (strchr(path, '*'))
		return reject(builder, node, "`unix_sockets` takes no globs; list the directory");
	builder_fix(builder, "unix_sockets", path);
	if (!is_abstract) {
		struct view_path resolved = view_resolve(&builder->view, path);
		const char *link = view_writable_link(&builder->view, &resolved);

		if (link) {
			builder_remark(
				builder, CAUSE_WRITABLE_LINK, node->at,
				"%s is skipped: the sandbox could point the symlink %s elsewhere; list the real path",
				path, link);
			return 0;
		}
		if (builder->context->foreign_links && resolved.links &&
		    !(path_within(path, "/var/run") &&
		      streq(resolved.path, after_prefix(path, "/var")))) {
			builder_remark(
				builder, CAUSE_UNUSABLE_PATH, node->at,
				"%s is skipped: a link in the container leads it to %s; list the real path",
				path, resolved.path);
			return 0;
		}
		path = resolved.path;
	}
	vector_push(&builder->sockets,
		    (struct image_socket){ builder_text(builder, path),
					   builder_location(builder, node->at) });
	return 0;
}

static void read_sockets(struct builder *builder)
{
	uint32_t first_port;
	int64_t port;

	VECTOR_FOREACH(section, &builder->sections[SECTION_SOCKETS])
		if (!node_expect_list(*section, builder->diagnostics))
			NODE_FOREACH(node, *section)
				read_socket(builder, node);

	first_port = builder->words.count;
	VECTOR_FOREACH(section, &builder->sections[SECTION_LISTEN]) {
		if (node_expect_list(*section, builder->diagnostics))
			continue;
		NODE_FOREACH(node, *section)
			if (!node_read_integer(node, 1, UINT16_MAX, builder->diagnostics, &port))
				vector_push(&builder->words, (uint32_t)port);
	}
	builder->settings.items->listen_ports = builder_sorted_words(builder, first_port);
}

void compile_process(struct builder *builder)
{
	read_process(builder);
	read_resources(builder);
	read_sockets(builder);
}
