// SPDX-License-Identifier: Apache-2.0
/* What the Slurm broker asks: the policy that a job is to take along, and entries in the log. */
#include "controller/slurm.h"

#include "common/inference.h"
#include "common/slurm.h"
#include "controller/core.h"
#include "controller/events.h"
#include "controller/provider.h"

json_t *slurm_describe_limits(const struct image *image)
{
	const struct image_slurm *slurm = &image->settings->slurm;
	json_t *limits;

	if (!slurm->partitions.count)
		return NULL;
	limits = json_pack("{s:I,s:I}", "max_nodes", (json_int_t)slurm->nodes_max, "max_minutes",
			   (json_int_t)slurm->minutes_max);
	SPAN_FOREACH(name, image->words, slurm->partitions)
		json_append(limits, "partitions", json_string(image_text(image, *name)));
	return limits;
}

void slurm_notice_jobs(struct request *request, const struct sandbox *sandbox)
{
	if (sandbox->image && sandbox->image->settings->slurm.partitions.count)
		request_notice(
			request,
			"this does not reach the Slurm jobs of '%s'; their user ends them with "
			"`squeue --me -ho '%%F %%k' | grep -F ' osbpf:%s:' | cut -d' ' -f1 | "
			"xargs -r scancel`",
			sandbox->name, sandbox->name);
}

/* A provider's rules go along without its secrets, since they may narrow what others allow. */
static int add_provider_rules(struct request *request, const struct sandbox *sandbox,
			      json_t *sources)
{
	AUTO(json_decref) json_t *rules = NULL;
	int err = provider_rules(sandbox->owner, sandbox->settings, &rules, &request->failure);
	const json_t *rule;
	size_t i;

	json_array_foreach(rules, i, rule) {
		const json_t *text = json_object_get(rule, "text");
		json_t *source;

		if (!after_prefix(json_get_string(rule, "key") ?: "", "_provider_"))
			continue;
		source = sandbox_source("provider", json_get_string(rule, "file"),
					json_string_value(text), json_string_length(text));
		if (json_array_append_new(sources, source) ||
		    json_object_set(source, "key", json_object_get(rule, "key")) ||
		    json_object_set(source, "provider", json_object_get(rule, "provider")))
			return -ENOMEM;
	}
	return err;
}

/* No route goes along, so a job would get what other rules allow of a host that one diverts. */
static json_t *find_undiverted_host(const struct sandbox *sandbox)
{
	const char *host = json_get_string(json_object_get(sandbox->settings, "inference"), "host");
	const struct image *image = sandbox->image;
	const struct span hosts = host ? image_hosts_of_name(image, host) : (struct span){ 0 };

	SPAN_FOREACH(id, image->words, hosts)
		SPAN_FOREACH(index, image->words, image->hosts[*id].endpoints)
			if (!streq(image_text(image,
					      image->rules[image->endpoints[*index].rule].key),
				   INFERENCE_RULE))
				return json_string(host);
	return NULL;
}

/* Landlock skips a read_only entry that is absent, and so would let a job create the path. */
static bool needs_lsm(const struct sandbox *sandbox)
{
	const struct image *image = sandbox->image;
	bool needs = streq(json_get_string(sandbox->settings, "backend") ?: "", "bpf-lsm");

	for (const struct image_file *file = image->files; file < image->files + image->file_count;
	     file++)
		needs |= file->origin == FILE_FROM_POLICY && file->flags & FILE_NARROWS &&
			 file->kind == FILE_ABSENT;
	return needs && sandbox->uses_lsm;
}

/* "sources" and "settings" are as another controller's `run` takes them. */
static int describe(struct request *request, const struct sandbox *sandbox)
{
	static const char *const carried[] = { "workdir", "home", "mounts", "binaries", "gpu" };
	AUTO(json_decref) json_t *sources = json_copy(sandbox->sources);
	AUTO(json_decref) json_t *settings = json_object();
	int err = add_provider_rules(request, sandbox, sources);

	for (size_t i = 0; !err && i < ARRAY_SIZE(carried); i++) {
		json_t *value = json_object_get(sandbox->settings, carried[i]);

		if (value && json_object_set(settings, carried[i], value))
			err = -ENOMEM;
	}
	if (!err && needs_lsm(sandbox) &&
	    json_object_set_new(settings, "backend", json_string("bpf-lsm")))
		err = -ENOMEM;
	if (err)
		return err;
	return json_object_update_new(request->reply.body,
				      json_pack("{s:o*,s:s,s:b,s:s,s:b,s:o*,s:O,s:O}", "undiverted",
						find_undiverted_host(sandbox), "name",
						sandbox->name, "transient", sandbox->transient,
						"state", controller.state_dir, "has_flow_rules",
						sandbox->image->flow_count != 0, "limits",
						slurm_describe_limits(sandbox->image), "sources",
						sources, "settings", settings))
		       ? -ENOMEM
		       : 0;
}

static int find_by_id(struct request *request, struct sandbox **ret_sandbox)
{
	struct sandbox *sandbox =
		sandbox_by_id((uint32_t)json_get_integer(request->message.body, "id"));

	if (!sandbox || !caller_controls(&request->caller, sandbox->owner))
		return request_fail(request, ENOENT, "the sandbox is gone");
	*ret_sandbox = sandbox;
	return 0;
}

/* Of the sandbox with that "id"; or of policy files, which are admitted as for a `run`. */
static int handle_slurm(struct request *request)
{
	struct sandbox *sandbox;
	int err;

	if (json_object_get(request->message.body, "id"))
		return find_by_id(request, &sandbox)
			       ?: sandbox_check_joinable(request, sandbox) ?: describe(request, sandbox);
	err = sandbox_load(request, SANDBOX_TRANSIENT, &sandbox);
	if (err)
		return err;
	err = describe(request, sandbox);
	sandbox_remove(sandbox);
	return err;
}

static int handle_note(struct request *request)
{
	const json_t *body = request->message.body;
	json_int_t command = json_get_integer(body, "command");
	json_int_t error = json_get_integer(body, "errno");
	struct audit_text text = audit_string(json_get_string(body, "text"));
	struct audit_event event = { .kind = AUDIT_KIND_PROCESS, .rule = audit_string("slurm") };
	struct sandbox *sandbox;
	int err = find_by_id(request, &sandbox);

	if (err || command < 0 || command >= SLURM_COMMAND_COUNT)
		return err ?: -EBADMSG;
	event.sandbox = sandbox->id;
	event.operation = audit_string(slurm_command_names[command]);
	if (error) {
		event.verdict = error == EINVAL ? AUDIT_VERDICT_DENIED : AUDIT_VERDICT_FAILED;
		event.reason = text;
	} else {
		event.target = text;
	}
	events_record(&event);
	return 0;
}

REPEATABLE_HANDLER("slurm", handle_slurm);
REQUEST_HANDLER("slurm-note", handle_note);
