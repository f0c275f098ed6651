// SPDX-License-Identifier: Apache-2.0
#include "tools/offline.h"

enum {
	OPTION_BINARY = 256,
	OPTION_BACKEND,
};

static const struct argp_option options[] = {
	{ .name = "binary", OPTION_BINARY, "LISTED=ACTUAL", .doc = "As for `osbpf load`" },
	{ .name = "backend",
	  OPTION_BACKEND,
	  "bpf-lsm|landlock",
	  .doc = "Also refuse what this back end cannot enforce" },
	{},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct offline *offline = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = offline;
		return 0;
	case OPTION_BINARY:
		if (!strchr(argument, '='))
			argp_error(state, "--binary takes LISTED=ACTUAL");
		offline_add_alias(offline, argument);
		return 0;
	case OPTION_BACKEND:
		offline->context.landlock = streq(argument, "landlock");
		if (!offline->context.landlock && !streq(argument, "bpf-lsm"))
			argp_error(state, "--backend is bpf-lsm or landlock");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const char *plural(uint32_t count)
{
	return count == 1 ? "" : "s";
}

static int check_main(int argc, char **argv)
{
	const struct argp_child children[] = { { .argp = &offline_argp }, {} };
	const struct argp argp = {
		options, parse_option, "POLICY...",
		"Validate a policy, and point out what is probably a mistake. Later files are merged in.",
		.children = children
	};
	AUTO(offline_clear) struct offline offline = { .context.lint = true };
	AUTO(image_unref) struct image *image = NULL;
	uint32_t paths = 0;
	int status;

	argp_parse(&argp, argc, argv, 0, NULL, &offline);
	status = offline_compile(&offline, offline.files.items, offline.files.count, &image);
	if (status)
		return status;
	for (uint32_t i = 0; i < image->file_count; i++)
		paths += image->files[i].origin == FILE_FROM_POLICY;
	printf("ok: %u path%s, %u network rule%s, %u endpoint%s\n", paths, plural(paths),
	       image->rule_count, plural(image->rule_count), image->endpoint_count,
	       plural(image->endpoint_count));
	return 0;
}

COMMAND("check", "Validate a policy", check_main);
