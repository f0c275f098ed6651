// SPDX-License-Identifier: Apache-2.0
/*
 * The `attach` and `detach` requests. Processes are frozen while they are attached, so none can
 * open, map or fork anything between the survey and the confinement.
 */
#include "controller/attach_private.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "common/text.h"
#include "controller/events.h"
#include "controller/netns.h"
#include "controller/store.h"
#include "loader/kernel.h"
#include "policy-compiler/image.h"

#include <utlist.h>

/* The reply lists this many of the hosts that need the CA. */
#define CA_HOSTS_LISTED_MAX 200

static int check_sandbox(const struct attachment *attachment)
{
	const struct sandbox *sandbox = attachment->sandbox;
	struct request *request = attachment->request;

	if (attachment->network_only && attachment->pid && !attachment->audit)
		return request_reject(
			request,
			"--network-only takes --cgroup: a process that is moved keeps sockets that only BPF-LSM can stop");
	if (attachment->network_only && sandbox->image->flow_count > 0)
		return request_fail(
			request, EOPNOTSUPP,
			"'%s' has flow rules, and --network-only would not see the reads that they depend on",
			sandbox->name);
	if (sandbox->transient)
		return request_fail(
			request, EINVAL,
			"'%s' lasts only as long as its command; attach to a sandbox from `osbpf load`",
			sandbox->name);
	if (!sandbox->uses_lsm && !attachment->network_only)
		return request_fail(
			request, EOPNOTSUPP,
			"only BPF-LSM can confine the files of a running process, and %s; see `osbpf doctor`, or give --network-only with --cgroup",
			kernel_lsm(controller.kernel)
				? "this sandbox was loaded with --backend landlock"
				: "this host does not run it");
	return sandbox_check_joinable(request, sandbox);
}

/*
 * Offers the sandbox each root that differs from the last one. While it has no process it takes on
 * the first; after that, a root under which its paths would differ is refused.
 */
static int offer_roots(const struct attachment *attachment, struct statx *last, bool first_only)
{
	PROCESS_FOREACH(&attachment->processes, process)
	{
		AUTO(close) int proc_fd = process_open(process->pid);
		AUTO(close) int root_fd = openat(proc_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
		struct statx root;
		int err;

		if (statx(root_fd, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &root) < 0 ||
		    (root.stx_mnt_id == last->stx_mnt_id && root.stx_ino == last->stx_ino))
			continue;
		*last = root;
		err = sandbox_adopt_view(attachment->request, attachment->sandbox, root_fd);
		if (err || first_only)
			return err;
	}
	return 0;
}

static int serve_namespaces(const struct attachment *attachment)
{
	int err = 0;

	PROCESS_FOREACH(&attachment->processes, process)
	err = err ?: netns_serve_process(process->pid, &attachment->request->failure);
	return err;
}

static int bind_members(const struct attachment *attachment)
{
	struct osbpf_binding binding = {
		.sandbox = attachment->sandbox->id,
		.flags = OSBPF_BINDING_ATTACHED |
			 (attachment->network_only ? 0 : OSBPF_BINDING_FILES) |
			 (attachment->audit ? OSBPF_BINDING_AUDIT : 0) |
			 (attachment->decrypt ? OSBPF_BINDING_DECRYPT : 0),
	};
	const struct member *member;
	int err = processes_seed(&attachment->processes);

	if (err)
		return request_fail(attachment->request, err, "cannot record the processes: %m");
	DL_FOREACH(attachment->sandbox->members, member)
		if (!err && member_is_pending(member))
			err = kernel_bind(controller.kernel, member->path, &binding,
					  &attachment->request->failure);
	return err;
}

static int confine(struct attachment *attachment)
{
	struct statx last_root = { 0 };
	int err = offer_roots(attachment, &last_root, true) ?: attach_capture_target(attachment);

	if (!attachment->network_only) {
		err = err ?: offer_roots(attachment, &last_root, false);
		err = err ?: survey_files(attachment);
		err = err ?: survey_spare_stdio(attachment);
	}
	err = err ?: serve_namespaces(attachment);
	err = err ?: bind_members(attachment);
	return err ?: survey_sockets(attachment);
}

static int complete_member(struct member *member)
{
	int err = json_get_flag(member->details, DETAIL_THAW) ? cgroup_freeze(member->path, false)
							      : 0;

	if (err)
		return err;
	json_object_del(member->details, DETAIL_PENDING);
	json_object_del(member->details, DETAIL_THAW);
	err = store_save_member(member);
	if (err)
		json_object_set_new(member->details, DETAIL_PENDING, json_true());
	return err;
}

/* Lets the pending members run: confined if `error` is 0, and else as they were before. */
static int finish(const struct attachment *attachment, int error)
{
	struct member *member, *next;

	DL_FOREACH_SAFE(attachment->sandbox->members, member, next) {
		if (!member_is_pending(member))
			continue;
		if (!error && (error = complete_member(member)))
			request_fail(attachment->request, error, "cannot complete %s: %m",
				     member->path);
		if (error && (attach_release_target(member) || member_remove(member)))
			controller_warn("cannot undo the attach of %s", member->path);
	}
	return error;
}

static bool endpoint_is_decrypted(const struct attachment *attachment,
				  const struct image_endpoint *endpoint)
{
	return !endpoint->tls_skip && endpoint->route == ROUTE_PROXY &&
	       (endpoint->restricts || attachment->decrypt ||
		attachment->sandbox->image->middleware_count > 0);
}

static json_t *hosts_needing_ca(const struct attachment *attachment)
{
	const struct image *image = attachment->sandbox->image;
	AUTO(json_decref) json_t *seen = json_object();
	json_t *hosts = json_array();

	for (uint32_t i = 0; i < image->endpoint_count; i++) {
		const struct image_endpoint *endpoint = &image->endpoints[i];
		const char *host = endpoint->host ? image_text(image, endpoint->host) : "*";

		if (endpoint_is_decrypted(attachment, endpoint) && !json_object_get(seen, host) &&
		    json_array_size(hosts) < CA_HOSTS_LISTED_MAX) {
			json_object_set_new_nocheck(seen, host, json_true());
			json_array_append_new(hosts, text_to_json(host));
		}
	}
	return hosts;
}

static void note_change(struct request *request, const struct sandbox *sandbox,
			const char *operation, pid_t pid, const char *cgroup, const char *manner)
{
	if (pid)
		events_note(AUDIT_KIND_LIFECYCLE, sandbox, &request->caller, operation,
			    "process %d%s", pid, manner);
	else
		events_note(AUDIT_KIND_LIFECYCLE, sandbox, &request->caller, operation, "%s%s",
			    cgroup, manner);
}

/* A service manager asks again before each start of a service. */
static bool is_attached_already(const struct attachment *attachment)
{
	const struct member *member =
		attachment->pid ? NULL : member_containing(attachment->cgroup);

	return member && member->sandbox == attachment->sandbox &&
	       member->kind == MEMBER_ATTACHED_CGROUP && streq(member->path, attachment->cgroup) &&
	       json_get_flag(member->details, "by_root") ==
		       caller_is_root(&attachment->request->caller) &&
	       json_get_flag(member->details, "audit") == attachment->audit &&
	       json_get_flag(member->details, "network_only") == attachment->network_only &&
	       json_get_flag(member->details, "decrypt") == attachment->decrypt;
}

static int attach(struct attachment *attachment)
{
	struct request *request = attachment->request;
	int err = sandbox_find(request, &attachment->sandbox);

	err = err ?: attach_parse_target(request, &attachment->pid, attachment->cgroup);
	err = err ?: check_sandbox(attachment);
	if (!err && is_attached_already(attachment))
		return json_object_set_new(request->reply.body, "unchanged", json_true()) ? -ENOMEM
											  : 0;
	err = err ?: attach_check_target(attachment);
	if (err)
		return err;
	if (attachment->dry_run)
		return (attachment->network_only ? 0 : survey_files(attachment))
			       ?: survey_sockets(attachment);

	err = finish(attachment, confine(attachment));
	if (!err)
		note_change(request, attachment->sandbox, "attach", attachment->pid,
			    attachment->cgroup,
			    attachment->audit	       ? ", to audit only"
			    : attachment->network_only ? ", network only"
						       : "");
	return err;
}

int attach_handle(struct request *request)
{
	const json_t *body = request->message.body;
	struct attachment attachment = {
		.request = request,
		.dry_run = json_get_flag(body, "dry_run"),
		.audit = json_get_flag(body, "audit"),
		.network_only = json_get_flag(body, "network_only"),
		.decrypt = json_get_flag(body, "decrypt"),
	};
	json_t *reply = request->reply.body;
	int err;

	json_object_set_new(reply, "cut", json_array());
	json_object_set_new(reply, "cut_count", json_integer(0));
	err = attach(&attachment);
	if (!err) {
		json_object_set_new(reply, "processes",
				    json_integer((json_int_t)attachment.processes.count));
		json_object_set_new(reply, "needs_ca", hosts_needing_ca(&attachment));
	}
	process_list_clear(&attachment.processes);
	return err;
}

REQUEST_HANDLER("attach", attach_handle);

/* Any process of an attached tree stands for the tree, since its root may have ended. */
static const struct member *member_to_detach(pid_t pid, const char *cgroup)
{
	const struct member *member;
	char path[PATH_MAX];

	if (!pid) {
		member = member_containing(cgroup);
		return member && member->kind != MEMBER_RUN && streq(member->path, cgroup) ? member
											   : NULL;
	}
	member = process_cgroup(pid, path) ? NULL : member_containing(path);
	return member && member->kind == MEMBER_ATTACHED_PID ? member : NULL;
}

static int detach_members(struct request *request, struct sandbox *sandbox, uint64_t cgroup_id,
			  json_int_t tree)
{
	struct member *member, *next;

	DL_FOREACH_SAFE(sandbox->members, member, next) {
		int err;

		if (member->cgroup_id != cgroup_id &&
		    (!tree || json_get_integer(member->details, DETAIL_PID) != tree))
			continue;
		err = attach_release_target(member) ?: member_remove(member);
		if (err)
			return request_fail(
				request, err,
				"the processes are no longer confined, but cannot be moved out of %s: %m",
				member->path);
	}
	return 0;
}

static int refuse_if_quarantined(struct request *request, const struct sandbox *sandbox)
{
	if (!kernel_sandbox_row(controller.kernel, sandbox->id)->quarantined)
		return 0;
	return request_fail(request, EBUSY, "'%s' is in quarantine; release it first",
			    sandbox->name);
}

static int handle_detach(struct request *request)
{
	const struct member *member;
	struct sandbox *sandbox = NULL;
	char cgroup[PATH_MAX] = "";
	pid_t pid = 0;
	int err = sandbox_find_any(request, &sandbox);

	err = err ?: sandbox_check_changeable(request, sandbox);
	err = err ?: refuse_if_quarantined(request, sandbox);
	err = err ?: attach_parse_target(request, &pid, cgroup);
	if (err)
		return err;
	member = member_to_detach(pid, cgroup);
	if (!member || member->sandbox != sandbox)
		return request_fail(
			request, ENOENT,
			"that %s was not attached to '%s'; `osbpf status %s` lists what was",
			pid ? "process" : "cgroup", sandbox->name, sandbox->name);

	note_change(request, sandbox, "detach", pid, cgroup, "");
	return detach_members(request, sandbox, member->cgroup_id,
			      json_get_integer(member->details, DETAIL_PID));
}

REQUEST_HANDLER("detach", handle_detach);
