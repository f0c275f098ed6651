// SPDX-License-Identifier: Apache-2.0
/* The `run` request: confines a new cgroup, and hands it and the caller to a monitor. */
#include "common/cgroup.h"
#include "common/file.h"
#include "controller/events.h"
#include "controller/netns.h"
#include "controller/run_cgroup.h"
#include "controller/run_plan.h"
#include "loader/kernel.h"

/* Lives as long as the monitor. */
struct run {
	uint64_t cgroup_id;
	struct run_limiters limiters;
};

/* Fails harmlessly while a killed monitor's workload is still dying. */
static void release_member(uint64_t cgroup_id)
{
	struct member *member = member_by_cgroup(cgroup_id);

	if (member)
		member_remove(member);
}

static void run_free(struct run *run)
{
	release_member(run->cgroup_id);
	run_limiters_remove(&run->limiters);
	free(run);
}
DEFINE_AUTO(struct run *, run_free)

static void on_monitor_exit(evutil_socket_t pidfd, short events UNUSED, void *run)
{
	close(pidfd);
	run_free(run);
}

/* Without a word from the monitor, the run is cleared away later, when no caller is waiting. */
static void on_link_event(evutil_socket_t link, short events UNUSED, void *cgroup_id)
{
	if (read(link, &(char){ 0 }, 1) > 0)
		release_member((uintptr_t)cgroup_id);
	close(link);
}

/* A loaded sandbox's settings are those of its `load`; saying the same again does no harm. */
static int check_settings(struct request *request, const struct sandbox *sandbox)
{
	static const char *const options[][2] = {
		{ "workdir", "workdir" },	    { "mounts", "mount" },
		{ "binaries", "binary" },	    { "gpu", "gpu" },
		{ "backend", "backend" },	    { "providers", "provider" },
		{ "boundary", "boundary" },	    { "advisor", "advisor" },
		{ "auto_approve", "auto-approve" },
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

/* The file rules may last have been resolved in a container. */
static int use_callers_view(struct request *request, struct sandbox *sandbox)
{
	AUTO(close) int root_fd = openat(request->caller.proc_fd, "root", O_PATH | O_CLOEXEC);

	return root_fd < 0 ? request_fail(request, errno, "cannot open the caller's root: %m")
			   : sandbox_adopt_view(request, sandbox, root_fd);
}

static int find_sandbox(struct request *request, struct sandbox **ret_sandbox)
{
	const json_t *body = request->message.body;
	int err;

	if (!json_get_string(body, "name") || json_array_size(json_object_get(body, "sources")))
		return sandbox_load(request, SANDBOX_TRANSIENT, ret_sandbox);
	err = sandbox_find(request, ret_sandbox);
	err = err ?: sandbox_check_joinable(request, *ret_sandbox);
	err = err ?: check_settings(request, *ret_sandbox);
	return err ?: use_callers_view(request, *ret_sandbox);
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

static int send_plan(struct request *request, const struct sandbox *sandbox, int link)
{
	AUTO(message_clear) struct message plan = {};
	int err = run_plan_fill(request, sandbox, &plan);

	if (err)
		return err;
	/* If the monitor is not there, spawn_await_monitor() has the better message. */
	channel_send(link, plan.body, plan.fds, plan.fd_count);
	return netns_serve(plan.fds[SPAWN_FD_NET_NS], &request->failure);
}

static int confine(struct request *request, const struct member *member, struct run *run,
		   struct message *clearance)
{
	const struct sandbox *sandbox = member->sandbox;
	const struct osbpf_binding binding = { .sandbox = sandbox->id,
					       .flags = sandbox->uses_lsm ? OSBPF_BINDING_FILES
									  : 0 };
	int err = run_clearance_fill(request, member, clearance);

	err = err
		      ?: run_cgroup_add_v1(request, sandbox, basename(member->path), &run->limiters,
					   clearance);
	return err ?: kernel_bind(controller.kernel, member->path, &binding, &request->failure);
}

/* If an event cannot be added, the member is still reaped with all that have ended. */
static void watch_run(struct run **run, int *link, int *pidfd)
{
	if (event_base_once(controller.events, *link, EV_READ, on_link_event,
			    (void *)(uintptr_t)(*run)->cgroup_id, NULL) == 0)
		*link = -1;
	if (event_base_once(controller.events, *pidfd, EV_READ, on_monitor_exit, *run, NULL) == 0) {
		*pidfd = -1;
		*run = NULL;
	}
}

/* The clearance comes last: until then the monitor has no cgroup, and says nothing to the caller.
 */
static int start_workload(struct request *request, const struct member *member, int *link)
{
	AUTO(run_free) struct run *run = calloc(1, sizeof(*run));
	AUTO(message_clear) struct message clearance = {};
	AUTO(close) int session = -1;
	AUTO(close) int pidfd = -1;
	pid_t pid;
	int err = run ? confine(request, member, run, &clearance)
		      : request_fail(request, ENOMEM, "%m");

	if (err)
		return err;
	pidfd = spawn_await_monitor(*link, &pid, &request->failure);
	err = pidfd < 0 ? pidfd : run_inherit_scheduling(request, pid);
	if (err)
		return err;
	json_object_set_new(request->reply.body, "id", json_integer(member->sandbox->id));
	session = request_take_socket(request);
	err = session < 0 ? session
			  : channel_send(*link, clearance.body, clearance.fds, clearance.fd_count);
	if (err)
		return err;
	run->cgroup_id = member->cgroup_id;
	watch_run(&run, link, &pidfd);
	return 0;
}

static int run_in(struct request *request, struct sandbox *sandbox, const char *callers, int *link)
{
	struct member *member;
	int err = send_plan(request, sandbox, *link)
			  ?: add_member(request, sandbox, callers, &member);

	if (err) {
		if (sandbox->transient && !sandbox->members)
			sandbox_remove(sandbox);
		return err;
	}
	err = start_workload(request, member, link);
	if (err)
		member_remove(member);
	else
		events_note(AUDIT_KIND_LIFECYCLE, sandbox, &request->caller, "run", "%s",
			    json_get_string(request->message.body, "program") ?: "");
	return err;
}

static int handle_run(struct request *request)
{
	AUTO(close) int cgroup_fd = -1;
	AUTO(close) int link = -1;
	struct sandbox *sandbox;
	char callers[PATH_MAX];
	int err = cgroup_of_process(request->caller.proc_fd, callers);

	if (err || (cgroup_fd = open(callers, O_PATH | O_CLOEXEC)) < 0)
		return request_fail(request, err ?: errno, "cannot find the caller's cgroup: %m");
	/* First, so that it starts while the controller works. */
	link = spawn_monitor(cgroup_fd, &request->failure);
	if (link < 0)
		return link;
	return find_sandbox(request, &sandbox) ?: run_in(request, sandbox, callers, &link);
}

REPEATABLE_HANDLER("run", handle_run);
