// SPDX-License-Identifier: Apache-2.0
/*
 * The two steps in which the OCI hook confines a container. While its runtime is setting it up,
 * the cgroup is reserved: the runtime may do anything there but execute a program, so an `exec` or
 * a health check that comes early fails. At the container's start the reservation becomes an
 * attach.
 */
#include "controller/attach_private.h"

#include "common/cgroup.h"
#include "loader/kernel.h"

static int find_target(struct attachment *attachment)
{
	struct request *request = attachment->request;
	int err = sandbox_find(request, &attachment->sandbox);

	err = err ?: attach_parse_target(request, &attachment->pid, attachment->cgroup);
	return !err && attachment->pid ? request_reject(request, "a container is a cgroup") : err;
}

static int reserve(const struct attachment *attachment)
{
	const struct osbpf_binding binding = {
		.sandbox = attachment->sandbox->id,
		.flags = OSBPF_BINDING_ATTACHED | OSBPF_BINDING_RESERVED,
	};
	struct request *request = attachment->request;
	AUTO(json_decref)
	json_t *details = json_pack("{sb sb}", MEMBER_RESERVED, true, "by_root",
				    caller_is_root(&request->caller));
	struct member *member;
	int err = details ? member_add(attachment->sandbox, MEMBER_ATTACHED_CGROUP,
				       attachment->cgroup, details, &member)
			  : -ENOMEM;

	if (err)
		return request_fail(request, err, "cannot record %s: %m", attachment->cgroup);
	err = kernel_bind(controller.kernel, member->path, &binding, &request->failure);
	if (err)
		member_remove(member);
	return err;
}

static int handle_reserve(struct request *request)
{
	struct attachment attachment = { .request = request };
	int err = find_target(&attachment);

	if (!err && !attachment.sandbox->uses_lsm)
		err = request_fail(request, EOPNOTSUPP, "only BPF-LSM can confine a container");
	err = err ?: sandbox_check_joinable(request, attachment.sandbox);
	err = err ?: attach_check_target(&attachment);
	process_list_clear(&attachment.processes);
	return err ?: reserve(&attachment);
}

REQUEST_HANDLER("container-reserve", handle_reserve);

/* The cgroup is frozen while it is neither reserved nor attached, and stays so after a failure. */
static int handle_start(struct request *request)
{
	struct attachment attachment = { .request = request };
	struct member *member;
	int err = find_target(&attachment);

	if (err)
		return err;
	member = member_containing(attachment.cgroup);
	if (!member || member->sandbox != attachment.sandbox || !member_is_reserved(member) ||
	    !streq(member->path, attachment.cgroup) ||
	    json_get_flag(member->details, "by_root") != caller_is_root(&request->caller))
		return request_fail(request, ENOENT, "%s is not reserved for '%s'",
				    attachment.cgroup, attachment.sandbox->name);
	err = sandbox_check_joinable(request, attachment.sandbox);
	if (err)
		return err;
	err = cgroup_freeze(attachment.cgroup, true) ?: member_remove(member);
	if (err)
		return request_fail(request, err, "cannot pause %s: %m", attachment.cgroup);
	err = attach_handle(request);
	if (!err && (err = cgroup_freeze(attachment.cgroup, false)))
		return request_fail(request, err, "cannot resume %s: %m", attachment.cgroup);
	return err;
}

REQUEST_HANDLER("container-start", handle_start);
