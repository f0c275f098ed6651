// SPDX-License-Identifier: Apache-2.0
/* What a caller may ask of a sandbox's policy: the first load, and each change after it. */
#include "controller/core.h"

#include "common/text.h"
#include "controller/events.h"
#include "controller/site.h"

#include <pwd.h>

#define SETTINGS_SIZE_MAX (256U << 10)

/* The file's name less its ending, with '-' for what a sandbox's name cannot hold. */
static void derive_name(const char *path, char ret_name[SANDBOX_NAME_MAX + 1])
{
	const char *base = basename(path);
	const char *end;
	size_t length = 0;

	base += strspn(base, ".-");
	end = strrchr(base, '.') ?: strchr(base, '\0');
	for (; base < end && length < SANDBOX_NAME_MAX; base++) {
		if (strchr(SANDBOX_NAME_CHARACTERS, *base))
			ret_name[length++] = *base;
		else if (length && ret_name[length - 1] != '-')
			ret_name[length++] = '-';
	}
	ret_name[length] = '\0';
	if (!length || strchr(".-", ret_name[0]))
		snprintf(ret_name, SANDBOX_NAME_MAX + 1, "policy");
}

static int add_given_sources(struct request *request, json_t *sources)
{
	size_t i, limit = sandbox_sources_size(sources) + SANDBOX_SOURCES_SIZE_MAX;
	const json_t *given;

	json_array_foreach(json_object_get(request->message.body, "sources"), i, given) {
		json_t *source;
		int err = i < MESSAGE_FDS_MAX ? sandbox_source_receive(request, given, &source)
					      : -E2BIG;

		if (err || json_array_append_new(sources, source))
			return err ?: -ENOMEM;
		if (sandbox_sources_size(sources) > limit)
			return request_reject(request, "the files together are larger than %u MiB",
					      SANDBOX_SOURCES_SIZE_MAX >> 20);
	}
	return 0;
}

/* The old files stay for the file and process sections that the new ones leave out. */
static json_t *inherit_sources(struct request *request, const struct sandbox *sandbox)
{
	AUTO(json_decref) json_t *sources = json_array();
	json_t *source;
	size_t i;

	json_array_foreach(sandbox ? sandbox->sources : NULL, i, source) {
		const json_t *sections = json_object_get(source, "sections");
		AUTO(json_decref) json_t *copy = json_copy(source);

		if (streq(json_get_string(source, "kind") ?: "", "proposal"))
			request_notice(request, "the approved %s is dropped",
				       json_get_string(source, "name"));
		else if (sections &&
			 !policy_sections_outlast_reload((uint32_t)json_integer_value(sections)))
			continue;
		else if (json_object_set_new(copy, "kind", json_string("inherited")) ||
			 json_array_append(sources, copy))
			return NULL;
	}
	return MOVE(sources);
}

static bool is_absolute(const char *path)
{
	return path && path[0] == '/';
}

static int fix_directories(struct request *request, const json_t *given, json_t *settings)
{
	const json_t *body = request->message.body;
	const char *workdir =
		json_get_string(given, "workdir") ?: json_get_string(body, "default_workdir");
	const char *home = json_get_string(body, "default_home");
	const struct passwd *user;

	if (!is_absolute(workdir))
		return request_reject(request,
				      "the current directory is gone, or its name is not UTF-8; "
				      "give --workdir");
	if (!is_absolute(home) && (user = getpwuid(request->caller.user.uid)))
		home = user->pw_dir;
	if (json_object_set_new(settings, "workdir", json_string(workdir)) ||
	    json_object_set_new(settings, "home",
				json_string(is_absolute(home) ? home : "/nonexistent")))
		return request_fail(request, EILSEQ, "the home directory's name is not UTF-8");
	return 0;
}

static bool setting_differs(const json_t *old_settings, const json_t *new_settings, const char *key)
{
	const json_t *old = json_object_get(old_settings, key);
	const json_t *new = json_object_get(new_settings, key);

	return old != new && !json_equal(old, new);
}

/* The boundary is compiled under the same mounts and aliases, so changing those would move it. */
static int settle_boundary(struct request *request, const struct sandbox *sandbox, json_t *settings)
{
	const json_t *given =
		json_object_get(json_object_get(request->message.body, "settings"), "boundary");
	const json_t *old = json_object_get(sandbox ? sandbox->settings : NULL, "boundary");
	json_t *boundary = NULL;
	int err = given ? sandbox_source_receive(request, given, &boundary) : 0;

	if (err || (given && json_object_set_new(settings, "boundary", boundary)))
		return err ?: -ENOMEM;
	if (json_get_flag(settings, "auto_approve") && !json_object_get(settings, "boundary"))
		return request_reject(
			request, "--auto-approve needs --boundary, the most that it may approve");
	if (sandbox && old &&
	    (setting_differs(old, json_object_get(settings, "boundary"), "base64") ||
	     setting_differs(sandbox->settings, settings, "mounts") ||
	     setting_differs(sandbox->settings, settings, "binaries") ||
	     setting_differs(sandbox->settings, settings, "gpu")))
		return request_reject(
			request,
			"'%s' has a boundary, which fixes --boundary, --mount, --binary and --gpu "
			"until it is unloaded",
			sandbox->name);
	return 0;
}

/* Only these keys are a caller's to give. What a reload leaves out stays, but for one. */
static int merge_settings(struct request *request, const struct sandbox *sandbox, json_t *settings)
{
	static const char *const replaced[] = { "mounts",  "binaries", "gpu",
						"backend", "advisor",  "auto_approve" };
	const json_t *given = json_object_get(request->message.body, "settings");
	const json_t *workdir = json_object_get(given, "workdir");
	json_t *provider;
	size_t i;

	/* Or the rules that a reload drops could come straight back. */
	json_object_del(settings, "auto_approve");
	for (i = 0; i < ARRAY_SIZE(replaced); i++)
		if (json_object_get(given, replaced[i]))
			json_object_set(settings, replaced[i], json_object_get(given, replaced[i]));
	json_array_foreach(json_object_get(given, "providers"), i, provider) {
		if (!json_is_string(provider) || i >= POLICY_SOURCES_MAX)
			return request_reject(request, "--provider takes at most %d names",
					      POLICY_SOURCES_MAX);
		if (!json_array_has(json_object_get(settings, "providers"), provider))
			json_append(settings, "providers", json_incref(provider));
	}

	if (json_dumpb(given, NULL, 0, JSON_COMPACT) > SETTINGS_SIZE_MAX)
		return request_reject(request, "the options are longer than %u KiB",
				      SETTINGS_SIZE_MAX >> 10);
	if (!sandbox)
		return fix_directories(request, given, settings);
	if (workdir && !json_equal(workdir, json_object_get(settings, "workdir")))
		return request_reject(
			request, "the working directory of '%s' is %s; unload it to choose another",
			sandbox->name, json_get_string(settings, "workdir"));
	return 0;
}

/* Running processes keep the mounts, identity and Landlock rules that they started with. */
static int check_fixed_sections(struct request *request, const struct sandbox *sandbox,
				const struct draft *draft)
{
	bool replace = json_get_flag(request->message.body, "replace_filesystem");
	AUTO(free) char *diff = NULL;
	int differs;

	/* No one is there to hear that the paths lead elsewhere by now. */
	if (!request->caller.pid && !image_same_files(sandbox->image, draft->image))
		return -ESTALE;
	if (!sandbox_is_occupied(sandbox))
		return 0;
	if (draft->uses_lsm != sandbox->uses_lsm ||
	    setting_differs(sandbox->settings, draft->settings, "mounts") ||
	    setting_differs(sandbox->settings, draft->settings, "gpu"))
		return request_reject(request,
				      "--backend, --mount and --gpu cannot change while "
				      "processes are inside '%s'",
				      sandbox->name);
	if (replace && sandbox->uses_lsm)
		return 0;

	differs = image_diff_fixed(sandbox->image, draft->image, &diff);
	if (differs <= 0)
		return differs;
	for (char *rest = diff, *line; (line = strsep(&rest, "\n")) && *line;)
		json_append(request->reply.body, "diagnostics", text_to_json(line));
	return request_reject(
		request, "the file or process rules differ, and processes are inside '%s'; %s",
		sandbox->name,
		sandbox->uses_lsm ? "give --replace-filesystem to swap them anyway"
				  : "Landlock cannot swap them, so end those processes first");
}

static int compile_and_swap(struct request *request, struct sandbox *sandbox, struct draft *draft)
{
	AUTO(close) int root_fd = view_open_root(sandbox);

	return sandbox_check_changeable(request, sandbox)
		       ?: draft_choose_backend(draft, &request->failure)
		       ?: draft_compile_for(request, draft, sandbox->owner, root_fd)
		       ?: site_admit_policy(request, sandbox, draft) ?: check_fixed_sections(request, sandbox, draft)
		       ?: sandbox_swap(sandbox, draft, &request->failure);
}

int sandbox_update(struct request *request, struct sandbox *sandbox, json_t *settings)
{
	AUTO(draft_clear)
	struct draft draft = { json_incref(settings), json_incref(sandbox->sources),
			       .image = NULL };

	return compile_and_swap(request, sandbox, &draft);
}

int sandbox_add_source(struct request *request, struct sandbox *sandbox, json_t *source)
{
	AUTO(draft_clear)
	struct draft draft = { json_incref(sandbox->settings), json_copy(sandbox->sources),
			       .image = NULL };

	if (json_array_append(draft.sources, source))
		return -ENOMEM;
	return compile_and_swap(request, sandbox, &draft);
}

/* A name taken from one project's policy.yaml must not lead another project's over it. */
static int check_origin(struct request *request, const struct sandbox *sandbox)
{
	const json_t *origin = json_object_get(request->message.body, "origin");
	const char *earlier = json_get_string(sandbox->settings, "origin");

	if (json_equal(origin, json_object_get(sandbox->settings, "origin")))
		return 0;
	return request_reject(
		request,
		"the sandbox '%s' came from %s; give --name %s to replace its policy, or "
		"another name for a new sandbox",
		sandbox->name, earlier ?: "another file", sandbox->name);
}

static void note_load(const struct request *request, const struct sandbox *sandbox)
{
	const json_t *first = json_array_get(json_object_get(request->message.body, "sources"), 0);

	events_note(AUDIT_KIND_POLICY, sandbox, &request->caller,
		    sandbox->revision == 1 ? "load" : "reload", "%s",
		    json_get_string(first, "name") ?: "the default policy");
}

int sandbox_load(struct request *request, enum sandbox_lifetime lifetime,
		 struct sandbox **ret_sandbox)
{
	const json_t *body = request->message.body;
	const char *given_name = json_get_string(body, "name");
	bool transient = lifetime == SANDBOX_TRANSIENT;
	AUTO(draft_clear) struct draft draft = {};
	char derived[SANDBOX_NAME_MAX + 1];
	uid_t owner = request->caller.user.uid;
	const char *name = transient ? "" : derived;
	struct sandbox *sandbox;
	int err;

	derive_name(json_get_string(body, "named_after") ?: "", derived);
	err = given_name ? sandbox_parse_name(request, given_name, &owner, &name) : 0;
	if (err)
		return err;
	sandbox = sandbox_by_name(owner, name);
	if (sandbox && transient)
		return request_reject(request,
				      "a sandbox '%s' exists; leave out --policy to run in it, "
				      "or choose another name",
				      name);
	if (transient)
		err = site_admit_member(request, NULL);
	else if (sandbox && !given_name)
		err = check_origin(request, sandbox);
	if (err)
		return err;

	draft.settings = sandbox ? json_deep_copy(sandbox->settings) : json_object();
	draft.sources = inherit_sources(request, sandbox);
	if (!draft.settings || !draft.sources)
		return -ENOMEM;
	if (streq(name, derived))
		json_object_set(draft.settings, "origin", json_object_get(body, "origin"));
	err = merge_settings(request, sandbox, draft.settings)
		      ?: settle_boundary(request, sandbox, draft.settings) ?: add_given_sources(request, draft.sources);
	if (err)
		return err;

	if (sandbox)
		err = compile_and_swap(request, sandbox, &draft);
	else
		err = draft_choose_backend(&draft, &request->failure)
			      ?: draft_compile_for(request, &draft, owner, -1)
			      ?: site_admit_policy(request, NULL, &draft) ?: sandbox_create(owner, name, transient, &draft, &request->failure, &sandbox);
	if (err)
		return err;
	note_load(request, sandbox);
	*ret_sandbox = sandbox;
	return 0;
}

static int handle_load(struct request *request)
{
	struct sandbox *sandbox;
	int err;

	if (!json_array_size(json_object_get(request->message.body, "sources")))
		return request_reject(request, "give a policy file");
	err = sandbox_load(request, SANDBOX_LASTING, &sandbox);
	if (err) {
		/* They would speak of a change that has not happened. */
		json_object_del(request->reply.body, "notices");
		return err;
	}
	json_object_set_new(request->reply.body, "name", json_string(sandbox->name));
	return 0;
}

REPEATABLE_HANDLER("load", handle_load);
