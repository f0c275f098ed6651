// SPDX-License-Identifier: Apache-2.0
/* Hands a sandbox's stored sources and settings to the compiler. */
#include "controller/core.h"

#include "common/file.h"
#include "common/text.h"
#include "common/trust.h"
#include "controller/advisor.h"
#include "controller/boundary.h"
#include "controller/provider.h"
#include "loader/kernel.h"

#include <resolv.h>

#define PATH_PAIRS_MAX 256
#define SOURCE_LABELS_SIZE_MAX (4 * PATH_MAX)

struct inputs {
	struct policy_source sources[POLICY_SOURCES_MAX];
	size_t source_count;
	/* The first sources are the draft's, whose texts are decoded copies. */
	size_t decoded_count;
	struct policy_mount mounts[PATH_PAIRS_MAX];
	struct policy_alias aliases[PATH_PAIRS_MAX];
	json_t *provider_rules;
};

static void inputs_clear_at_scope_end(struct inputs *inputs)
{
	for (size_t i = 0; i < inputs->decoded_count; i++)
		free((char *)inputs->sources[i].text);
	json_decref(inputs->provider_rules);
}

void draft_clear(struct draft *draft)
{
	json_decref(MOVE(draft->settings));
	json_decref(MOVE(draft->sources));
	image_unref(MOVE(draft->image));
}

int draft_choose_backend(struct draft *draft, struct failure *failure)
{
	const char *forced = json_get_string(draft->settings, "backend") ?: "";

	draft->uses_lsm = kernel_lsm(controller.kernel) && !streq(forced, "landlock");
	if (streq(forced, "bpf-lsm") && !draft->uses_lsm)
		return fail(failure, EOPNOTSUPP, "BPF-LSM is not available: %s; see `osbpf doctor`",
			    kernel_lsm_absence(controller.kernel));
	return 0;
}

json_t *sandbox_source(const char *kind, const char *name, const char *text, size_t size)
{
	size_t encoded_size = (size + 2) / 3 * 4 + 1;
	AUTO(free) char *encoded = malloc(encoded_size);

	if (!encoded || b64_ntop((const uint8_t *)text, size, encoded, encoded_size) < 0)
		return NULL;
	return json_pack("{s:s,s:s,s:s}", "kind", kind, "name", name, "base64", encoded);
}

size_t sandbox_sources_size(const json_t *sources)
{
	const json_t *source;
	size_t i, size = 0;

	json_array_foreach(sources, i, source)
		size += json_string_length(json_object_get(source, "base64")) / 4 * 3;
	return size;
}

/* A Slurm job brings its sources as its submitter's controller stored them. */
static int receive_stored(struct request *request, const json_t *given, const char *name,
			  json_t **ret_source)
{
	const char *key = json_get_string(given, "key");
	json_t *source =
		json_pack("{s:s,s:s,s:s,s:I,s:s*,s:s*}", "kind", json_get_string(given, "kind"),
			  "name", name, "base64", json_get_string(given, "base64"), "sections",
			  json_get_integer(given, "sections"), "key", key, "provider",
			  json_get_string(given, "provider"));

	/* No boundary is about the other reserved keys. */
	if (!source || (key && !after_prefix(key, "_provider_")) ||
	    json_dumpb(source, NULL, 0, 0) > json_string_length(json_object_get(source, "base64")) +
						     SOURCE_LABELS_SIZE_MAX) {
		json_decref(source);
		return request_reject(request, "cannot read %s", name);
	}
	*ret_source = source;
	return 0;
}

int sandbox_source_receive(struct request *request, const json_t *given, json_t **ret_source)
{
	int fd = message_fd(&request->message, json_object_get(given, "fd"));
	/* Root is shown it, so the command's own escaping is not relied on. */
	char name[PATH_MAX];
	const char *raw = json_get_string(given, "name") ?: "policy";
	AUTO(free) char *text = NULL;
	json_t *source;
	size_t size;
	int err = memfd_read(fd, SANDBOX_SOURCES_SIZE_MAX, &text, &size);

	text_escape(name, sizeof(name), raw, strlen(raw));
	if (json_object_get(given, "base64"))
		return receive_stored(request, given, name, ret_source);
	if (err || !(source = sandbox_source("file", name, text, size)))
		return request_fail(request, err ?: ENOMEM, "cannot read %s: %m", name);
	*ret_source = source;
	return 0;
}

int sandbox_source_decode(const json_t *stored, struct policy_source *ret_source)
{
	const char *encoded = json_get_string(stored, "base64") ?: "?";
	const char *kind = json_get_string(stored, "kind") ?: "";
	size_t capacity = strlen(encoded) + 1;
	AUTO(free) char *text = calloc(1, capacity);
	int size = text ? b64_pton(encoded, (uint8_t *)text, capacity) : -1;

	if (size < 0)
		return text ? -EBADMSG : -ENOMEM;
	*ret_source = (struct policy_source){
		.kind = streq(kind, "inherited")	 ? SOURCE_INHERITED
			: json_get_string(stored, "key") ? SOURCE_RULE
			: streq(kind, "proposal")	 ? SOURCE_PROPOSAL
							 : SOURCE_FILE,
		.name = json_get_string(stored, "name") ?: "",
		.text = MOVE(text),
		.size = (size_t)size,
		.sections = (uint32_t)json_get_integer(stored, "sections"),
		.rule_key = json_get_string(stored, "key"),
		.provider = json_get_string(stored, "provider"),
	};
	return 0;
}

static int gather_sources(const struct draft *draft, uid_t owner, struct inputs *inputs,
			  struct failure *failure)
{
	int err = provider_rules(owner, draft->settings, &inputs->provider_rules, failure);
	const json_t *item;
	size_t i;

	if (err)
		return err;
	if (json_get_flag(draft->settings, "advisor") &&
	    json_array_append_new(inputs->provider_rules, advisor_rule()))
		return fail(failure, ENOMEM, "%m");
	if (json_array_size(draft->sources) + json_array_size(inputs->provider_rules) >
	    POLICY_SOURCES_MAX)
		return fail(failure, EINVAL, "a sandbox has at most %d policy files and providers",
			    POLICY_SOURCES_MAX);

	json_array_foreach(draft->sources, i, item) {
		err = sandbox_source_decode(item, &inputs->sources[i]);
		if (err)
			return fail(failure, err, "cannot read a stored policy file: %m");
		inputs->source_count = ++inputs->decoded_count;
	}
	json_array_foreach(inputs->provider_rules, i, item)
		inputs->sources[inputs->source_count++] = (struct policy_source){
			.kind = SOURCE_RULE,
			.name = json_get_string(item, "file"),
			.text = json_get_string(item, "text"),
			.size = json_string_length(json_object_get(item, "text")),
			.rule_key = json_get_string(item, "key"),
			.provider = json_get_string(item, "provider"),
			.binary = json_get_string(item, "binary"),
		};
	return 0;
}

static int gather_paths(const json_t *settings, struct inputs *inputs,
			struct policy_context *context, struct failure *failure)
{
	const json_t *mounts = json_object_get(settings, "mounts");
	const json_t *binaries = json_object_get(settings, "binaries");
	json_t *item;
	size_t i;

	context->mounts = inputs->mounts;
	context->mount_count = json_array_size(mounts);
	context->aliases = inputs->aliases;
	context->alias_count = json_array_size(binaries);
	if (MAX(context->mount_count, context->alias_count) > PATH_PAIRS_MAX)
		return fail(failure, EINVAL, "--mount and --binary are each taken at most %d times",
			    PATH_PAIRS_MAX);

	json_array_foreach(mounts, i, item) {
		struct policy_mount *mount = &inputs->mounts[i];

		if (json_unpack(item, "{s:s,s:s!}", "host", &mount->host, "inside",
				&mount->inside) ||
		    mount->host[0] != '/' || mount->inside[0] != '/')
			return fail(failure, EINVAL, "--mount takes two absolute paths");
	}
	json_array_foreach(binaries, i, item)
		if (json_unpack(item, "{s:s,s:s!}", "listed", &inputs->aliases[i].listed, "actual",
				&inputs->aliases[i].actual))
			return fail(failure, EINVAL, "--binary takes two paths");
	return 0;
}

/* Each source keeps only the sections that it gave, so that a replaced one never comes back. */
static int keep_used_sources(struct draft *draft)
{
	AUTO(json_decref) json_t *given = MOVE_LEAVING(draft->sources, json_array());
	json_t *source;
	size_t i;

	json_array_foreach(given, i, source) {
		const struct image_source *outcome = &draft->image->sources[i];
		AUTO(json_decref) json_t *copy = json_copy(source);

		if (!outcome->used && streq(json_get_string(source, "kind") ?: "", "inherited"))
			continue;
		if (json_object_set_new(copy, "sections", json_integer(outcome->sections)) ||
		    json_array_append(draft->sources, copy))
			return -ENOMEM;
	}
	return 0;
}

struct policy_context sandbox_base_context(void)
{
	static char trust_dir[PATH_MAX];
	static const char *const readable[] = { trust_dir };

	snprintf(trust_dir, sizeof(trust_dir), "%s/" TRUST_DIRECTORY, controller.state_dir);
	return (struct policy_context){
		.root_fd = -1,
		.protected_paths = &controller.state_dir,
		.protected_count = 1,
		.readable_paths = readable,
		.readable_count = ARRAY_SIZE(readable),
	};
}

int fail_as_diagnosed(struct failure *failure, int error, const struct diagnostics *diagnostics)
{
	for (size_t i = 0; i < diagnostics->count; i++)
		if (diagnostics->items[i].severity == SEVERITY_ERROR)
			return fail(failure, error, "%s", diagnostics->items[i].text);
	return fail(failure, error, "cannot compile the policy: %m");
}

/* Everything that the worker needs. */
struct compilation {
	const struct draft *draft;
	struct viewpoint viewpoint;
	struct policy_context context;
	struct inputs inputs;
};

static void compilation_clear_at_scope_end(struct compilation *compilation)
{
	inputs_clear_at_scope_end(&compilation->inputs);
}

static int prepare(struct compilation *compilation, uid_t owner, struct failure *failure)
{
	const struct draft *draft = compilation->draft;
	struct policy_context *context = &compilation->context;

	*context = sandbox_base_context();
	context->root_fd = compilation->viewpoint.root_fd;
	context->foreign_links = view_is_image(draft->settings, context->root_fd);
	context->workdir = json_get_string(draft->settings, "workdir");
	context->home = json_get_string(draft->settings, "home");
	context->gpu = json_get_flag(draft->settings, "gpu");
	context->landlock = !draft->uses_lsm;
	return gather_sources(draft, owner, &compilation->inputs, failure)
		       ?: gather_paths(draft->settings, &compilation->inputs, context, failure);
}

/* The result has "diagnostics", and "refused" if one is an error; else the image's descriptor. */
static int compile(void *context, struct message *result, struct failure *failure)
{
	const struct compilation *compilation = context;
	const json_t *boundary = json_object_get(compilation->draft->settings, "boundary");
	const struct account *account = compilation->viewpoint.account;
	AUTO(diagnostics_clear) struct diagnostics diagnostics = {};
	AUTO(image_unref) struct image *image = NULL;
	int err;

	account_enter(account);
	err = policy_compile(compilation->inputs.sources, compilation->inputs.source_count,
			     &compilation->context, &diagnostics, &image);
	account_leave();
	for (size_t i = 0; i < diagnostics.count; i++)
		json_append(result->body, "diagnostics", text_to_json(diagnostics.items[i].text));
	if (diagnostics.totals[SEVERITY_ERROR])
		json_object_set_new(result->body, "refused", json_true());
	if (err)
		return fail_as_diagnosed(failure, err, &diagnostics);
	if (boundary)
		err = boundary_check(boundary, image, &compilation->context, account, failure);
	if (!err)
		result->fds[result->fd_count++] = MOVE_FD(image->fd);
	return err;
}

static int take_image(struct draft *draft, const struct message *result, struct failure *failure)
{
	AUTO(close) int fd = fcntl(result->fds[0], F_DUPFD_CLOEXEC, 0);
	int err = fd < 0 ? -errno : image_map(fd, &draft->image);

	if (err)
		return fail(failure, err, "cannot map the compiled policy: %m");
	draft->image->fd = MOVE_FD(fd);
	return keep_used_sources(draft);
}

int draft_compile(struct draft *draft, uid_t owner, struct viewpoint viewpoint,
		  struct failure *failure)
{
	AUTO(compilation_clear) struct compilation compilation = { draft, .viewpoint = viewpoint };
	const struct job job = { compile, &compilation, viewpoint.root_fd };
	AUTO(message_clear) struct message result = {};

	return prepare(&compilation, owner, failure)
		       ?: worker_run(&job, failure, &result) ?: take_image(draft, &result, failure);
}

int draft_compile_for(struct request *request, struct draft *draft, uid_t owner, int root_fd)
{
	AUTO(close) int own_root_fd = openat(request->caller.proc_fd, "root", O_PATH | O_CLOEXEC);
	struct viewpoint viewpoint = { &request->caller.peer, root_fd < 0 ? own_root_fd : root_fd };
	AUTO(compilation_clear) struct compilation compilation = { draft, .viewpoint = viewpoint };
	const struct job job = { compile, &compilation, viewpoint.root_fd };
	const struct message *result;
	json_t *diagnostic;
	struct statx root;
	size_t i;
	int err;

	if (viewpoint.root_fd < 0 ||
	    statx(viewpoint.root_fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
		  STATX_INO | STATX_MNT_ID, &root))
		return request_fail(request, errno, "cannot open the caller's root: %m");
	err = prepare(&compilation, owner, &request->failure);
	err = err
		      ?: request_run_job(
				 request,
				 json_pack("[O,O,O,b,I,I,I]", draft->settings, draft->sources,
					   compilation.inputs.provider_rules, draft->uses_lsm,
					   (json_int_t)owner, (json_int_t)root.stx_mnt_id,
					   (json_int_t)root.stx_ino),
				 &job, &result);
	if (!err) {
		json_array_foreach(json_object_get(result->body, "diagnostics"), i, diagnostic)
			json_append(request->reply.body, "diagnostics", json_incref(diagnostic));
		if (json_get_flag(result->body, "refused"))
			return request_reject(request,
					      "the policy is refused, and nothing has changed");
		err = worker_outcome(result, &request->failure)
			      ?: take_image(draft, result, &request->failure);
	}
	request->bad_input = err == -EINVAL;
	return err;
}
