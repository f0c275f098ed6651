// SPDX-License-Identifier: Apache-2.0
/* The `run` request: confines a new cgroup, and hands it and the caller to a monitor. */
#include "common/cgroup.h"
#include "common/file.h"
#include "controller/events.h"
#include "controller/netns.h"
#include "controller/run_cgroup.h"
#include "controller/run_plan.h"
#include "loader/kernel.h"

#include <sys/socket.h>
#include <sys/wait.h>

/* Lives until the monitor has been reaped. */
struct run {
	struct spawned_monitor monitor;
	uint64_t cgroup_id;
	struct run_limiters limiters;
};

/* Fails harmlessly while a killed monitor's workload is still dying. */
static void release_cgroups(struct run *run)
{
	struct member *member = member_by_cgroup(run->cgroup_id);

	if (member)
		member_remove(member);
}

static void on_monitor_exit(evutil_socket_t pidfd, short events UNUSED, void *context)
{
	struct run *run = context;
	siginfo_t info;

	waitid(P_PIDFD, (id_t)pidfd, &info, WEXITED | WNOHANG);
	close(pidfd);
	release_cgroups(run);
	run_limiters_remove(&run->limiters);
	free(run);
}

/* This comes before the caller hears of the end, and so before the caller's next request. */
static void on_link_closed(evutil_socket_t link, short events UNUSED, void *context)
{
	struct run *run = context;

	close(link);
	release_cgroups(run);
	if (event_base_once(controller.events, run->monitor.pidfd, EV_READ, on_monitor_exit, run,
			    NULL))
		controller_warn("cannot watch the monitor %d", run->monitor.pid);
}

/* A loaded sandbox's settings are those of its `load`; saying the same again does no harm. */
static int check_settings(struct request *request, const struct sandbox *sandbox)
{
	static const char *const options[][2] = {
		{ "workdir", "workdir" }, { "mounts", "mount" },    { "binaries", "binary" },
		{ "gpu", "gpu" },	  { "backend", "backend" }, { "providers", "provider" },
	};
	const json_t *given = json_object_get(request->message.body, "settings");
	AUTO(json_decref) json_t *settings = json_copy(sandbox->settings);

	json_object_set_new(settings, "backend",
			    json_string(sandbox->uses_lsm ? "bpf-lsm" : "landlock"));
	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		const json_t *value = json_object_get(given, options[i][0]);

		if (value && !json_equal(value, json_object_get(settings, options[i][0])))
			return request_reject(
				request,
				"'%s' was loaded without this --%s; give it to `osbpf load`",
				sandbox->name, options[i][1]);
	}
	return 0;
}

static int find_sandbox(struct request *request, struct sandbox **ret_sandbox)
{
	const json_t *body = request->message.body;
	int err;

	if (!json_get_string(body, "name") || json_array_size(json_object_get(body, "sources")))
		return sandbox_load(request, SANDBOX_TRANSIENT, ret_sandbox);
	err = sandbox_find(request, ret_sandbox);
	err = err ?: sandbox_check_joinable(request, *ret_sandbox);
	return err ?: check_settings(request, *ret_sandbox);
}

static int add_member(struct request *request, struct sandbox *sandbox, const char *callers,
		      struct member **ret_member)
{
	AUTO(json_decref) json_t *details = json_pack("{s:i}", "pid", (int)request->caller.pid);
	char path[PATH_MAX];
	int err = run_cgroup_create(request, sandbox, callers, path);

	if (err)
		return err;
	if (request->caller.user.uid != sandbox->owner)
		json_object_set_new(details, "by_root", json_true());
	err = member_add(sandbox, MEMBER_RUN, path, details, ret_member);
	if (err) {
		rmdir(path);
		return request_fail(request, err, "cannot record the cgroup %s: %m", path);
	}
	return 0;
}

/* No workload can enter the cgroup until the plan is sent, which comes last. */
static int confine_and_start(struct request *request, const struct member *member, struct run *run)
{
	const struct sandbox *sandbox = member->sandbox;
	const struct osbpf_binding binding = { .sandbox = sandbox->id,
					       .flags = sandbox->uses_lsm ? OSBPF_BINDING_FILES
									  : 0 };
	AUTO(message_clear) struct message plan = {};
	int err = run_plan_fill(request, member, &plan);

	err = err
		      ?: run_cgroup_plan_v1(request, sandbox, basename(member->path),
					    &run->limiters, &plan);
	err = err ?: run_inherit_scheduling(request, run->monitor.pid);
	err = err ?: netns_serve(plan.fds[SPAWN_FD_NET_NS], &request->failure);
	err = err ?: kernel_bind(controller.kernel, member->path, &binding, &request->failure);
	if (!err && (err = channel_send(run->monitor.link, plan.body, plan.fds, plan.fd_count)))
		return request_fail(request, err, "the monitor did not start: %m");
	return err;
}

/* The monitor starts first, so that it loads while the controller works. */
static int start_monitor(struct request *request, const char *callers, struct run **ret_run)
{
	AUTO(free) struct run *run = calloc(1, sizeof(*run));
	AUTO(close) int cgroup_fd = open(callers, O_PATH | O_CLOEXEC);
	int err;

	if (!run || cgroup_fd < 0)
		return request_fail(request, errno, "cannot open the caller's cgroup: %m");
	err = spawn_monitor(cgroup_fd, &run->monitor, &request->failure);
	if (err)
		return err;
	if (event_base_once(controller.events, run->monitor.link, EV_READ, on_link_closed, run,
			    NULL)) {
		close(run->monitor.link);
		close(run->monitor.pidfd);
		return request_fail(request, ENOMEM, "cannot watch the monitor: %m");
	}
	*ret_run = MOVE(run);
	return 0;
}

static int start_workload(struct request *request, const char *callers, struct run *run)
{
	struct sandbox *sandbox;
	struct member *member;
	int err = find_sandbox(request, &sandbox);

	if (err)
		return err;
	err = add_member(request, sandbox, callers, &member);
	if (err) {
		if (sandbox->transient && !sandbox->members)
			sandbox_remove(sandbox);
		return err;
	}
	err = confine_and_start(request, member, run);
	if (err) {
		member_remove(member);
		return err;
	}
	run->cgroup_id = member->cgroup_id;
	json_object_set_new(request->reply.body, "id", json_integer(sandbox->id));
	events_note(AUDIT_KIND_LIFECYCLE, sandbox, &request->caller, "run", "%s",
		    json_get_string(request->message.body, "program") ?: "");
	return 0;
}

static int handle_run(struct request *request)
{
	char callers[PATH_MAX];
	struct run *run;
	int err = cgroup_of_process(request->caller.proc_fd, callers);

	if (err)
		return request_fail(request, err, "cannot find the caller's cgroup: %m");
	err = start_monitor(request, callers, &run);
	if (err)
		return err;
	err = start_workload(request, callers, run);
	if (err)
		shutdown(run->monitor.link, SHUT_WR);
	return err;
}

REQUEST_HANDLER("run", handle_run);
