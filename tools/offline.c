// SPDX-License-Identifier: Apache-2.0
#include "tools/offline.h"

#include "common/file.h"
#include "common/instance.h"
#include "common/trust.h"

enum {
	OPTION_WORKDIR = 512,
	OPTION_MOUNT,
	OPTION_GPU,
};

static const struct argp_option options[] = {
	{ .name = "workdir", OPTION_WORKDIR, "DIR", .doc = "As for `osbpf load`" },
	{ .name = "mount", OPTION_MOUNT, "HOST:INSIDE", .doc = "As for `osbpf load`" },
	{ .name = "gpu", OPTION_GPU, .doc = "As for `osbpf load`" },
	{},
};

const char *offline_absolute(struct offline *offline, const char *path)
{
	AUTO(free) char *directory = *path == '/' ? NULL : realpath(".", NULL);

	return directory ? arena_format(&offline->arena, "%s/%s", directory, path) : path;
}

void offline_add_alias(struct offline *offline, const char *argument)
{
	const char *equals = strchrnul(argument, '=');

	vector_push(&offline->aliases,
		    (struct policy_alias){
			    arena_text(&offline->arena, argument, (size_t)(equals - argument)),
			    offline_absolute(offline, equals + (*equals == '=')),
		    });
}

static void add_mount(const struct argp_state *state, struct offline *offline, const char *argument)
{
	const char *colon = strstr(argument, ":/");

	if (!colon) {
		argp_error(state, "--mount takes HOST:INSIDE, where INSIDE is an absolute path");
		return;
	}
	argument = arena_text(&offline->arena, argument, (size_t)(colon - argument));
	vector_push(&offline->mounts,
		    (struct policy_mount){ offline_absolute(offline, argument), colon + 1 });
}

static void finish_context(struct offline *offline)
{
	AUTO(diagnostics_clear) struct diagnostics diagnostics = { 0 };
	struct policy_context *context = &offline->context;
	AUTO(free) char *workdir = realpath(context->workdir ?: ".", NULL);

	offline->state_dir = offline_absolute(offline, instance_dir());
	offline->trust_dir =
		arena_format(&offline->arena, "%s/" TRUST_DIRECTORY, offline->state_dir);
	context->root_fd = -1;
	context->workdir = workdir ? arena_format(&offline->arena, "%s", workdir)
				   : offline_absolute(offline, context->workdir ?: ".");
	context->home = getenv("HOME");
	context->mounts = offline->mounts.items;
	context->mount_count = offline->mounts.count;
	context->aliases = offline->aliases.items;
	context->alias_count = offline->aliases.count;
	context->protected_paths = &offline->state_dir;
	context->readable_paths = &offline->trust_dir;
	context->protected_count = context->readable_count = 1;
	context->offline = true;
	/* A bad mount is reported when the policy is compiled. */
	view_open(&offline->view, context, &offline->arena, &diagnostics);
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct offline *offline = state->input;

	switch (key) {
	case OPTION_WORKDIR:
		offline->context.workdir = argument;
		return 0;
	case OPTION_MOUNT:
		add_mount(state, offline, argument);
		return 0;
	case OPTION_GPU:
		offline->context.gpu = true;
		return 0;
	case ARGP_KEY_ARG:
		vector_push(&offline->files, argument);
		return 0;
	case ARGP_KEY_END:
		if (!offline->files.count && !offline->files_optional)
			argp_error(state, "give a policy file");
		finish_context(offline);
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

const struct argp offline_argp = { options, parse_option, .doc = NULL };

static int read_source(struct offline *offline, const char *path, struct policy_source *source)
{
	AUTO(free) char *text = NULL;
	int err = file_read(AT_FDCWD, path, DOCUMENT_SIZE_MAX, &text, &source->size);

	if (err == -EFBIG)
		report("%s is larger than %u MiB", path, DOCUMENT_SIZE_MAX >> 20);
	else if (err)
		report("cannot read %s: %s", path, strerror(-err));
	if (err)
		return EXIT_USAGE;
	source->name = path;
	source->text = arena_text(&offline->arena, text, source->size);
	return 0;
}

int offline_compile(struct offline *offline, const char *const *files, size_t count,
		    struct image **ret_image)
{
	AUTO(diagnostics_clear) struct diagnostics diagnostics = { 0 };
	AUTO(free) VECTOR(struct policy_source) sources = { 0 };
	int err;

	for (size_t i = 0; i < count; i++) {
		vector_push(&sources, (struct policy_source){ .kind = SOURCE_FILE });
		if (read_source(offline, files[i], &sources.items[i]))
			return EXIT_USAGE;
	}
	err = policy_compile(sources.items, count, &offline->context, &diagnostics, ret_image);
	if (err || offline->context.lint)
		diagnostics_print(&diagnostics, stderr);
	if (err && err != -EINVAL)
		report("cannot compile the policy: %s", strerror(-err));
	return err ? EXIT_USAGE : 0;
}

void offline_clear(struct offline *offline)
{
	view_close(&offline->view);
	arena_clear(&offline->arena);
	free(offline->files.items);
	free(offline->mounts.items);
	free(offline->aliases.items);
}
