// SPDX-License-Identifier: Apache-2.0
#include "tools/policy_options.h"

#include "common/file.h"
#include "common/text.h"

#include <limits.h>

/* Well over the compiler's own limit, which gives the better message. */
#define POLICY_READ_SIZE_MAX (16U << 20)

enum {
	OPTION_WORKDIR = 512,
	OPTION_MOUNT,
	OPTION_BINARY,
	OPTION_GPU,
	OPTION_ADVISOR,
	OPTION_AUTO_APPROVE,
	OPTION_BACKEND,
	OPTION_PROVIDER,
	OPTION_BOUNDARY,
};

static const struct argp_option options[] = {
	{ .name = "workdir",
	  OPTION_WORKDIR,
	  "DIR",
	  .doc = "The working directory (default: the current one)" },
	{ .name = "mount",
	  OPTION_MOUNT,
	  "HOST:INSIDE",
	  .doc = "Show HOST at the path INSIDE that the policy names" },
	{ .name = "binary",
	  OPTION_BINARY,
	  "LISTED=ACTUAL",
	  .doc = "Say where a program that the policy lists really is" },
	{ .name = "gpu", OPTION_GPU, .doc = "Grant the GPU devices" },
	{ .name = "advisor",
	  OPTION_ADVISOR,
	  .doc = "Let agents propose rules at http://policy.local" },
	{ .name = "auto-approve",
	  OPTION_AUTO_APPROVE,
	  .doc = "As --advisor, and approve what is proved within --boundary" },
	{ .name = "backend",
	  OPTION_BACKEND,
	  "bpf-lsm|landlock",
	  .doc = "Force the back end that enforces file rules" },
	{ .name = "provider", OPTION_PROVIDER, "NAME", .doc = "Attach a provider's credentials" },
	{ .name = "boundary",
	  OPTION_BOUNDARY,
	  "FILE",
	  .doc = "Refuse any policy, now or later, that exceeds this one" },
	{},
};

static json_t *settings_of(const struct message *request)
{
	if (!json_object_get(request->body, "settings"))
		json_object_set_new(request->body, "settings", json_object());
	return json_object_get(request->body, "settings");
}

static void set_real_path(const struct argp_state *state, json_t *object, const char *key,
			  const char *path)
{
	char real[PATH_MAX];

	if (realpath(path, real))
		client_set_argument(state, object, key, real);
	else
		argp_failure(state, argp_err_exit_status, errno, "%s", path);
}

static void add_mount(const struct argp_state *state, json_t *settings, const char *argument)
{
	const char *separator = strstr(argument, ":/");
	AUTO(free)
	char *host = separator ? strndup(argument, (size_t)(separator - argument)) : NULL;
	json_t *mount;

	if (!host) {
		argp_error(state, "--mount takes HOST:INSIDE, where INSIDE is an absolute path");
		return;
	}
	mount = json_object();
	json_append(settings, "mounts", mount);
	set_real_path(state, mount, "host", host);
	client_set_argument(state, mount, "inside", separator + 1);
}

static void add_binary(const struct argp_state *state, json_t *settings, const char *argument)
{
	const char *separator = strchr(argument, '=');
	AUTO(free)
	char *listed = separator ? strndup(argument, (size_t)(separator - argument)) : NULL;
	json_t *binary;

	if (!listed || !*listed) {
		argp_error(state, "--binary takes LISTED=ACTUAL");
		return;
	}
	binary = json_object();
	json_append(settings, "binaries", binary);
	client_set_argument(state, binary, "listed", listed);
	/* An absolute path may exist only inside the sandbox. */
	(separator[1] == '/' ? client_set_argument : set_real_path)(state, binary, "actual",
								    separator + 1);
}

/* What a new sandbox takes from its surroundings. Under sudo, $HOME may be root's. */
static void add_defaults(json_t *body)
{
	AUTO(free) char *workdir = realpath(".", NULL);

	json_object_set_new(body, "default_workdir", json_string(workdir));
	if (!json_object_get(body, "sudo_uid"))
		json_object_set_new(body, "default_home", json_string(getenv("HOME")));
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	switch (key) {
	case ARGP_KEY_INIT:
		add_defaults(((struct message *)state->input)->body);
		return 0;
	case OPTION_WORKDIR:
		set_real_path(state, settings_of(state->input), "workdir", argument);
		return 0;
	case OPTION_MOUNT:
		add_mount(state, settings_of(state->input), argument);
		return 0;
	case OPTION_BINARY:
		add_binary(state, settings_of(state->input), argument);
		return 0;
	case OPTION_AUTO_APPROVE:
		json_object_set_new(settings_of(state->input), "auto_approve", json_true());
		__attribute__((fallthrough));
	case OPTION_ADVISOR:
		json_object_set_new(settings_of(state->input), "advisor", json_true());
		return 0;
	case OPTION_GPU:
		json_object_set_new(settings_of(state->input), "gpu", json_true());
		return 0;
	case OPTION_BACKEND:
		if (!streq(argument, "bpf-lsm") && !streq(argument, "landlock"))
			argp_error(state, "--backend is bpf-lsm or landlock");
		client_set_argument(state, settings_of(state->input), "backend", argument);
		return 0;
	case OPTION_PROVIDER:
		json_append(settings_of(state->input), "providers", text_to_json(argument));
		return 0;
	case OPTION_BOUNDARY:
		policy_options_set_boundary(state->input, settings_of(state->input), argument);
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

const struct argp policy_options_argp = { options, parse_option, .doc = NULL };

/* Returns what sandbox_source_receive() takes, or NULL after printing why not. */
static json_t *pass_file(struct message *request, const char *path)
{
	AUTO(free) char *text = NULL;
	json_t *index;
	size_t size;
	int err = file_read(AT_FDCWD, path, POLICY_READ_SIZE_MAX, &text, &size);

	if (err) {
		report("cannot read %s: %s", path, strerror(-err));
		return NULL;
	}
	index = client_add_fd(request, memfd_from_bytes("osbpf-policy", text, size));
	if (!index) {
		report("cannot pass on %s: at most %d files can be merged", path, MESSAGE_FDS_MAX);
		return NULL;
	}
	return json_pack("{s:o,s:o}", "name", text_to_json(path), "fd", index);
}

int policy_options_add_file(struct message *request, const char *path)
{
	return json_append(request->body, "sources", pass_file(request, path)) ? EXIT_USAGE : 0;
}

void policy_options_set_boundary(struct message *request, json_t *object, const char *path)
{
	if (json_object_set_new(object, "boundary", pass_file(request, path)))
		exit(argp_err_exit_status);
}
