// SPDX-License-Identifier: Apache-2.0
/* Says what is enforced, on whom, and by which back end. */
#include "controller/core.h"

#include "common/cgroup.h"
#include "common/text.h"
#include "controller/events.h"
#include "controller/marks.h"
#include "controller/proxy_link.h"
#include "controller/slurm.h"
#include "loader/kernel.h"

#include <pwd.h>
#include <utlist.h>

static const char *backend_name(bool uses_lsm)
{
	return uses_lsm ? "bpf-lsm" : "landlock";
}

/* Landlock never sees the changes that a read-only mount refuses. */
static const char *file_denials_logged(const struct sandbox *sandbox)
{
	if (sandbox->uses_lsm)
		return "all";
	return events_landlock_is_logged() ? "some" : "none";
}

static json_t *describe_text(const struct image *image, text_ref text)
{
	return text_to_json(image_text(image, text));
}

static json_t *describe_location(const struct image *image, struct location at)
{
	return at.line ? json_sprintf("%s:%u", image_source_name(image, at), at.line) : json_null();
}

static json_t *describe_numbers(const struct image *image, struct span span)
{
	json_t *numbers = json_array();

	for (uint32_t i = 0; i < span.count; i++)
		json_array_append_new(numbers, json_integer(image_words(image, span)[i]));
	return numbers;
}

static json_t *describe_files(const struct image *image)
{
	json_t *files = json_array();

	for (const struct image_file *file = image->files; file < image->files + image->file_count;
	     file++)
		json_array_append_new(files, json_pack("{s:o,s:s,s:s,s:b,s:b,s:o}", "path",
						       describe_text(image, file->path), "access",
						       file_access_name(file->access), "origin",
						       file_origin_name(file->origin), "private",
						       file->flags & FILE_PRIVATE, "absent",
						       file->kind == FILE_ABSENT, "at",
						       describe_location(image, file->at)));
	return files;
}

static json_t *describe_endpoint(const struct image *image, const struct image_endpoint *endpoint)
{
	json_t *allow = json_array();
	json_t *deny = json_array();

	for (uint32_t i = 0; i < endpoint->matchers.count; i++) {
		const struct image_matcher *matcher =
			&image->matchers[endpoint->matchers.first + i];

		json_array_append_new(matcher->denies ? deny : allow,
				      describe_text(image, matcher->summary));
	}
	return json_pack(
		"{s:o,s:o,s:o,s:s,s:b,s:s,s:o,s:o}", "host", describe_text(image, endpoint->host),
		"ports", describe_numbers(image, endpoint->ports), "path",
		describe_text(image, endpoint->selector), "protocol",
		protocol_name(endpoint->protocol), "tls_skip", endpoint->tls_skip, "enforcement",
		endpoint->audit ? "audit" : "enforce", "allow", allow, "deny", deny);
}

static json_t *describe_rule(const struct image *image, const struct image_rule *rule)
{
	json_t *endpoints = json_array();
	json_t *binaries = json_array();

	for (uint32_t i = 0; i < rule->endpoints.count; i++)
		json_array_append_new(
			endpoints,
			describe_endpoint(image, &image->endpoints[rule->endpoints.first + i]));
	for (uint32_t i = 0; i < rule->binaries.count; i++)
		json_array_append_new(
			binaries,
			describe_text(
				image,
				image->binaries[image_words(image, rule->binaries)[i]].pattern));
	return json_pack("{s:o,s:o,s:o,s:o,s:o}", "key", describe_text(image, rule->key), "name",
			 describe_text(image, rule->name), "at", describe_location(image, rule->at),
			 "endpoints", endpoints, "binaries", binaries);
}

static json_t *describe_texts(const struct image *image, struct span span)
{
	json_t *texts = json_array();

	for (uint32_t i = 0; i < span.count; i++)
		json_array_append_new(texts, describe_text(image, image_words(image, span)[i]));
	return texts;
}

static json_t *describe_flows(const struct image *image)
{
	json_t *flows = json_array();

	for (uint32_t bit = 0; bit < image->flow_count; bit++) {
		const struct image_flow *flow = &image->flows[bit];
		json_t *kept = json_array();

		for (uint32_t i = 0; i < image->rule_count; i++)
			if (!(image->rules[i].closed_by >> bit & 1))
				json_array_append_new(kept,
						      describe_text(image, image->rules[i].key));
		json_array_append_new(flows,
				      json_pack("{s:o,s:o,s:o,s:o}", "key",
						describe_text(image, flow->key), "after_reading",
						describe_texts(image, flow->sources),
						"keep_network", kept, "close_writes",
						describe_texts(image, flow->closed_paths)));
	}
	return flows;
}

static json_t *describe_policy(const struct image *image)
{
	json_t *rules = json_array();
	json_t *execs = json_array();
	json_t *sockets = json_array();

	for (uint32_t i = 0; i < image->rule_count; i++)
		json_array_append_new(rules, describe_rule(image, &image->rules[i]));
	for (uint32_t i = 0; i < image->exec_count; i++)
		json_array_append_new(
			execs, json_pack("{s:o,s:s}", "pattern",
					 describe_text(image, image->execs[i].pattern), "verdict",
					 image->execs[i].denies ? "deny" : "allow"));
	for (uint32_t i = 0; i < image->socket_count; i++)
		json_array_append_new(sockets, describe_text(image, image->sockets[i].path));
	return json_pack("{s:o?,s:o,s:o,s:o,s:o,s:o,s:o}", "slurm", slurm_describe_limits(image),
			 "files", describe_files(image), "flow_rules", describe_flows(image),
			 "rules", rules, "exec", execs, "unix_sockets", sockets, "listen",
			 describe_numbers(image, image->settings->listen_ports));
}

static int collect_pid(pid_t pid, void *pids)
{
	return json_array_append_new(pids, json_integer(pid));
}

static json_t *describe_members(const struct sandbox *sandbox, json_int_t *process_count)
{
	json_t *members = json_array();
	const struct member *member;

	DL_FOREACH(sandbox->members, member) {
		json_t *pids = json_array();

		cgroup_for_each_process(member->path, collect_pid, pids);
		*process_count += (json_int_t)json_array_size(pids);
		json_array_append_new(members, json_pack("{s:s,s:o,s:o,s:O}", "kind",
							 member_kind_name(member->kind), "cgroup",
							 text_to_json(member->path), "pids", pids,
							 "details", member->details));
	}
	return members;
}

static json_t *describe_counters(const volatile struct osbpf_counters *counters)
{
	return json_pack("{s:I,s:I,s:I,s:I,s:I,s:I}", "connections_allowed",
			 (json_int_t)counters->connections_allowed, "connections_denied",
			 (json_int_t)counters->connections_denied, "files_denied",
			 (json_int_t)counters->files_denied, "execs_denied",
			 (json_int_t)counters->execs_denied, "others_denied",
			 (json_int_t)counters->others_denied, "events_lost",
			 (json_int_t)counters->events_lost);
}

static json_t *describe_owner(uid_t owner)
{
	static uid_t last_uid;
	static json_t *last_name;

	/* A directory service can take milliseconds, and one user may have a thousand sandboxes. */
	if (!last_name || last_uid != owner) {
		const struct passwd *user = getpwuid(owner);

		json_decref(last_name);
		last_name = user ? text_to_json(user->pw_name) : json_sprintf("%u", owner);
		last_uid = owner;
	}
	return json_incref(last_name);
}

static json_t *describe_settings(json_t *settings)
{
	json_t *boundary = json_object_get(settings, "boundary");
	json_t *shown = json_copy(settings);

	if (boundary)
		json_object_set(shown, "boundary", json_object_get(boundary, "name"));
	return shown;
}

static json_t *describe_sandbox(const struct sandbox *sandbox)
{
	const volatile struct osbpf_sandbox *row =
		kernel_sandbox_row(controller.kernel, sandbox->id);
	json_int_t process_count = 0;
	json_t *members = describe_members(sandbox, &process_count);

	return json_pack(
		"{s:s,s:I,s:o,s:s,s:I,s:s,s:b,s:b,s:o?,s:s,s:o,s:I,s:o,s:o,s:o?}", "name",
		sandbox->name, "id", (json_int_t)sandbox->id, "owner",
		describe_owner(sandbox->owner), "backend", backend_name(sandbox->uses_lsm),
		"revision", (json_int_t)sandbox->revision, "hash", sandbox->image->settings->hash,
		"transient", sandbox->transient, "quarantined", row && row->quarantined, "fault",
		sandbox->fault ? text_to_json(sandbox->fault) : NULL, "file_denials_logged",
		file_denials_logged(sandbox), "settings", describe_settings(sandbox->settings),
		"processes", process_count, "members", members, "marks", marks_describe(sandbox),
		"counters", row ? describe_counters(&row->counters) : NULL);
}

static json_t *describe_controller(void)
{
	return json_pack("{s:s,s:i,s:i,s:o,s:s,s:s?}", "version", OSBPF_VERSION, "pid", getpid(),
			 "proxy_pid", proxy_link_pid(controller.proxy), "state_dir",
			 text_to_json(controller.state_dir), "backend",
			 backend_name(kernel_lsm(controller.kernel)), "backend_reason",
			 kernel_lsm(controller.kernel) ? NULL
						       : kernel_lsm_absence(controller.kernel));
}

static int report_one(struct request *request)
{
	struct sandbox *sandbox;
	json_t *status;
	int err = sandbox_find_any(request, &sandbox);

	if (err)
		return err;
	status = describe_sandbox(sandbox);
	if (!sandbox->fault)
		json_object_set_new(status, "policy", describe_policy(sandbox->image));
	return json_object_set_new(request->reply.body, "status", status) ? -ENOMEM : 0;
}

static int handle_status(struct request *request)
{
	json_t *sandboxes;

	members_reap_all();
	if (json_object_get(request->message.body, "name"))
		return report_one(request);

	sandboxes = json_array();
	for (const struct sandbox *box = sandbox_first(); box; box = sandbox_next(box))
		if (caller_controls(&request->caller, box->owner))
			json_array_append_new(sandboxes, describe_sandbox(box));
	return json_object_set_new(request->reply.body, "status",
				   json_pack("{s:o,s:o}", "controller", describe_controller(),
					     "sandboxes", sandboxes))
		       ? -ENOMEM
		       : 0;
}

REQUEST_HANDLER("status", handle_status);
