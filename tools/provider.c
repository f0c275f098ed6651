/* SPDX-License-Identifier: Apache-2.0 */
#include "common/file.h"
#include "common/text.h"
#include "policy-compiler/compile.h"
#include "policy-compiler/profile.h"
#include "tools/client.h"

#include <sys/prctl.h>

#define OPERANDS_MAX 2

enum {
	OPTION_PROFILE = 256,
	OPTION_FROM_ENV,
	OPTION_JSON,
};

struct arguments {
	const struct action *action;
	json_t *body;
	const char *profile;
	bool from_env;
	bool json;
};

struct action {
	const char *name;
	const char *verb;
	const char *operands[OPERANDS_MAX + 1]; /* The request's keys for them. */
	int (*run)(struct message *request, const struct arguments *arguments);
};

static int check_rule(const char *file, const char *text, size_t size, const char *provider,
		      struct diagnostics *diagnostics)
{
	const struct policy_source source = {
		.kind = SOURCE_RULE,
		.name = file,
		.text = text,
		.size = size,
		.rule_key = PROVIDER_RULE_PREFIX,
		.provider = provider,
	};
	/* Each sandbox compiles it again, with its own home. */
	const struct policy_context context = { .root_fd = -1,
						.home = "/home/user",
						.offline = true };
	AUTO(image_unref) struct image *image = NULL;

	return policy_compile(&source, 1, &context, diagnostics, &image);
}

static int read_secret(json_t *values, const struct profile_credential *credential, bool from_env)
{
	const char *first = credential->variables->items[0].text;

	NODE_FOREACH(variable, credential->variables) {
		const char *value =
			from_env && credential->discovered ? getenv(variable->text) : NULL;

		if (!value || !*value)
			continue;
		if (json_object_set_new(values, credential->name, json_string(value)) == 0)
			return 0;
		report("the value of %s is not UTF-8", variable->text);
		return EXIT_USAGE;
	}
	if (!credential->required)
		return 0;

	if (!from_env)
		report("the profile needs a secret: export %s and give --from-env", first);
	else if (getenv("SUDO_UID"))
		report("%s is not set; sudo drops it unless given --preserve-env=%s", first, first);
	else
		report("%s is not set; export it first", first);
	return EXIT_USAGE;
}

static int add_profile(json_t *body, const struct arguments *arguments)
{
	AUTO(diagnostics_clear) struct diagnostics diagnostics = { 0 };
	AUTO(profile_free) struct profile *profile = NULL;
	const char *file = arguments->profile;
	AUTO(free) char *text = NULL;
	size_t size;
	int status = 0;
	int err = file_read(AT_FDCWD, file, DOCUMENT_SIZE_MAX, &text, &size);

	if (err) {
		report("cannot read %s: %s", file, strerror(-err));
		return EXIT_USAGE;
	}
	err = profile_parse(file, text, size, &diagnostics, &profile);
	if (!err)
		err = check_rule(file, text, size, json_get_string(body, "provider"), &diagnostics);
	if (err) {
		diagnostics_print(&diagnostics, stderr);
		return EXIT_USAGE;
	}
	if (json_object_set_new(body, "profile", json_stringn(text, size))) {
		report("%s is not UTF-8", file);
		return EXIT_USAGE;
	}
	json_object_set_new(body, "file", text_to_json(file));

	json_object_set_new(body, "values", json_object());
	for (size_t i = 0; i < profile->credential_count; i++)
		status = read_secret(json_object_get(body, "values"), &profile->credentials[i],
				     arguments->from_env)
				 ?: status;
	if (!status && profile->credential_count &&
	    !json_object_size(json_object_get(body, "values")))
		report("none of the profile's optional secrets was given");
	return status;
}

static int add(struct message *request, const struct arguments *arguments)
{
	AUTO(message_clear) struct message reply = { 0 };
	int status;

	prctl(PR_SET_DUMPABLE, 0);
	status = add_profile(request->body, arguments);
	if (!status)
		status = client_call(request, CLIENT_MAY_START, &reply);
	if (!status)
		printf("%s provider %s\n",
		       json_get_flag(reply.body, "replaced") ? "replaced" : "added",
		       json_get_string(request->body, "provider"));
	return status;
}

static void print_names(const char *label, const json_t *names)
{
	printf("  %-10s", label);
	for (size_t i = 0; i < json_array_size(names); i++) {
		const json_t *item = json_array_get(names, i);

		putchar(' ');
		text_print(stdout, json_string_value(item) ?: json_get_string(item, "host"));
		if (json_is_object(item))
			printf(":%lld", json_get_integer(item, "port"));
	}
	puts(json_array_size(names) ? "" : " -");
}

static int list(struct message *request, const struct arguments *arguments)
{
	AUTO(message_clear) struct message reply = { 0 };
	const json_t *providers, *provider;
	size_t i;
	int status = client_call(request, CLIENT_MAY_START, &reply);

	if (status)
		return status;
	providers = json_object_get(reply.body, "providers");
	if (arguments->json) {
		print_json(providers);
		return 0;
	}
	if (json_array_size(providers) == 0)
		puts("no providers");
	json_array_foreach(providers, i, provider) {
		printf("%s (profile %s)\n", json_get_string(provider, "name"),
		       json_get_string(provider, "profile"));
		print_names("variables", json_object_get(provider, "variables"));
		print_names("endpoints", json_object_get(provider, "endpoints"));
		print_names("sandboxes", json_object_get(provider, "sandboxes"));
	}
	return 0;
}

static int change_store(struct message *request, UNUSED const struct arguments *arguments)
{
	return client_call(request, CLIENT_MAY_START, NULL);
}

static int change_sandbox(struct message *request, UNUSED const struct arguments *arguments)
{
	return client_call(request, CLIENT_NEEDS_RUNNING, NULL);
}

static const struct action actions[] = {
	{ "add", "provider-add", { "provider" }, add },
	{ "list", "provider-list", { NULL }, list },
	{ "remove", "provider-remove", { "provider" }, change_store },
	{ "attach", "provider-attach", { "name", "provider" }, change_sandbox },
	{ "detach", "provider-detach", { "name", "provider" }, change_sandbox },
};

static const struct argp_option options[] = {
	{ "profile", OPTION_PROFILE, "FILE", .doc = "add: the profile, in OpenShell's format" },
	{ "from-env", OPTION_FROM_ENV,
	  .doc = "add: read the secrets from the profile's variables" },
	{ "json", OPTION_JSON, .doc = "list: print JSON" },
	{},
};

static void take_operand(struct argp_state *state, struct arguments *arguments, const char *text)
{
	if (arguments->action) {
		const char *key = arguments->action->operands[state->arg_num - 1];

		/* It is not repeated: it could be a secret that the user meant to pass. */
		if (!key)
			argp_error(state, "too many arguments");
		else
			client_set_argument(state, arguments->body, key, text);
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++)
		if (streq(text, actions[i].name))
			arguments->action = &actions[i];
	if (!arguments->action)
		argp_error(state, "give add, list, remove, attach or detach");
}

static void check_arguments(struct argp_state *state, const struct arguments *arguments)
{
	const struct action *action = arguments->action;

	if (!action || action->operands[state->arg_num - 1])
		argp_usage(state);
	else if (action->run == add && !arguments->profile)
		argp_error(state, "add needs --profile FILE");
	else if (action->run != add && (arguments->profile || arguments->from_env))
		argp_error(state, "--profile and --from-env belong to add");
	else if (action->run != list && arguments->json)
		argp_error(state, "--json belongs to list");
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key == OPTION_PROFILE)
		arguments->profile = argument;
	else if (key == OPTION_FROM_ENV)
		arguments->from_env = true;
	else if (key == OPTION_JSON)
		arguments->json = true;
	else if (key == ARGP_KEY_ARG)
		take_operand(state, arguments, argument);
	else if (key == ARGP_KEY_END)
		check_arguments(state, arguments);
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static int provider_main(int argc, char **argv)
{
	const struct argp argp = {
		options,
		parse_option,
		"add NAME --profile FILE [--from-env]\nlist [--json]\nremove NAME\n"
		"attach SANDBOX NAME\ndetach SANDBOX NAME",
		.doc = "Keep secrets that sandboxes use but never see. Adding a name again rotates "
		       "its secrets, and removing it revokes them, in running sandboxes too.",
	};
	AUTO(message_clear) struct message request = client_request("provider");
	struct arguments arguments = { .body = request.body };

	argp_parse(&argp, argc, argv, 0, NULL, &arguments);
	if (!arguments.action)
		return EXIT_USAGE;
	json_object_set_new(request.body, "verb", json_string(arguments.action->verb));
	return arguments.action->run(&request, &arguments);
}

COMMAND("provider", "Manage credentials", provider_main);
