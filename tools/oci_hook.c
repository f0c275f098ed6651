// SPDX-License-Identifier: Apache-2.0
/*
 * `oci-hook`, for a runtime's createRuntime stage. The runtime has mounts still to make then, which
 * no sandbox may. So the hook only checks that the container can be confined, and leaves a keeper
 * behind. That reserves the cgroup when the runtime changes root, and attaches it when the
 * container's first program is about to be executed.
 */
#include "common/cgroup.h"
#include "common/file.h"
#include "tools/client.h"
#include "tools/container.h"
#include "tools/oci_environment.h"
#include "tools/oci_root.h"
#include "tools/oci_stderr.h"
#include "tools/oci_trust.h"

#include <sys/pidfd.h>

#define ANNOTATION_PREFIX "osbpf."
#define ANNOTATION_SANDBOX ANNOTATION_PREFIX "sandbox"
#define PROC_PATH_SIZE sizeof("/proc/2147483647/cmdline")

/* With these, crun may run the workload in its own process and never call execve(). */
static const char *const handler_annotations[] = { "run.oci.handler", "module.wasm.image/variant" };

enum phase {
	PHASE_ON_HOST,
	PHASE_RESERVED,
	PHASE_CONFINED,
};

struct container {
	const json_t *state, *annotations;
	json_t *config, *variables;
	const char *ticket;
	char *sandbox;
	pid_t pid; /* the runtime's set-up process, which becomes the container's first */
	int pidfd;
	char cgroup[PATH_MAX];
	char *runtime_arguments; /* an argz */
	size_t runtime_arguments_size;
};

static void container_clear_at_scope_end(struct container *container)
{
	close_at_scope_end(&container->pidfd);
	json_decref(container->config);
	json_decref(container->variables);
	free(container->sandbox);
	free(container->runtime_arguments);
}

#define refuse(...) (report(__VA_ARGS__), EXIT_FAILURE)

static bool is_ours(const char *annotation)
{
	return after_prefix(annotation, ANNOTATION_PREFIX);
}

static bool asks_for_osbpf(const json_t *annotations)
{
	const char *name;
	json_t *value;

	json_object_foreach((json_t *)annotations, name, value)
		if (is_ours(name))
			return true;
	return false;
}

static int read_annotations(struct container *container)
{
	const char *name;
	json_t *value;

	json_object_foreach((json_t *)container->annotations, name, value)
		if (is_ours(name) && !streq(name, ANNOTATION_SANDBOX))
			return refuse("unknown annotation '%s'; did you mean " ANNOTATION_SANDBOX
				      "?",
				      name);
	for (size_t i = 0; i < ARRAY_SIZE(handler_annotations); i++)
		if (json_object_get(container->annotations, handler_annotations[i]))
			return refuse("a container with the annotation %s cannot be confined",
				      handler_annotations[i]);
	container->ticket = json_get_string(container->annotations, ANNOTATION_SANDBOX) ?: "";
	if (!strchr(container->ticket, ':'))
		return refuse("the annotation " ANNOTATION_SANDBOX
			      " takes the output of `osbpf oci-hook --ticket NAME`");
	container->sandbox = strndup(container->ticket, strcspn(container->ticket, ":"));
	return container->sandbox ? 0 : refuse("%m");
}

/* Others, crun as krun or crun-wasm among them, may start the workload without an execve(). */
static int check_runtime(const struct container *container)
{
	const char *name = basename(container->runtime_arguments);

	if (streq(name, "crun") || streq(name, "runc"))
		return 0;
	return refuse("only the containers of crun and runc can be confined, not those of '%s'",
		      name);
}

static int check_mount_namespace(const struct container *container)
{
	char path[PROC_PATH_SIZE];
	struct stat ours, theirs;

	snprintf(path, sizeof(path), "/proc/%d/ns/mnt", container->pid);
	if (stat("/proc/self/ns/mnt", &ours) < 0 || stat(path, &theirs) < 0)
		return refuse("cannot examine %s: %m", path);
	if (ours.st_ino == theirs.st_ino)
		return refuse("the container has no mount namespace of its own");
	return 0;
}

static int read_config(struct container *container)
{
	char path[PATH_MAX];
	json_error_t error;

	snprintf(path, sizeof(path), "%s/config.json",
		 json_get_string(container->state, "bundle") ?: ".");
	container->config = json_load_file(path, JSON_DECODE_INT_AS_REAL, &error);
	return container->config ? 0 : refuse("cannot read %s: %s", path, error.text);
}

static int open_in_proc(pid_t pid, const char *name)
{
	char path[PROC_PATH_SIZE];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static int find_process(struct container *container)
{
	const char *status = json_get_string(container->state, "status") ?: "";
	json_int_t pid = json_get_integer(container->state, "pid");
	char path[PROC_PATH_SIZE];
	int err;

	/* At this stage runc says the one and crun the other. Later ones give a pid of 0 or 1. */
	if ((!streq(status, "creating") && !streq(status, "created")) || pid <= 1 || pid > INT_MAX)
		return refuse("this hook belongs in the createRuntime stage");
	container->pid = (pid_t)pid;
	container->pidfd = pidfd_open(container->pid, 0);
	if (container->pidfd < 0)
		return refuse("cannot find the container's process %d: %m", container->pid);
	snprintf(path, sizeof(path), "/proc/%d/cmdline", getppid());
	err = file_read(AT_FDCWD, path, SIZE_MAX, &container->runtime_arguments,
			&container->runtime_arguments_size);
	return err ? refuse("cannot read %s: %s", path, strerror(-err)) : 0;
}

static int find_cgroup(struct container *container)
{
	AUTO(close) int proc_fd = open_in_proc(container->pid, ".");
	int err = proc_fd < 0 ? -errno : cgroup_of_process(proc_fd, container->cgroup);

	if (err)
		return refuse("cannot find the container's cgroup: %s", strerror(-err));
	container_widen_to_scope(json_get_string(container->state, "id") ?: "", container->cgroup);
	return 0;
}

/* Each of the requests takes the fields that it needs. */
static int ask(const struct container *container, const char *verb, struct message *ret_reply)
{
	AUTO(message_clear) struct message request = client_request(verb);

	if (json_object_update_new(request.body,
				   json_pack("{ss ss ss sb sb}", "name", container->sandbox,
					     "ticket", container->ticket, "cgroup",
					     container->cgroup, "decrypt", true, "dry_run",
					     streq(verb, "attach"))))
		return refuse("the cgroup %s is not valid UTF-8", container->cgroup);
	return client_call(&request, CLIENT_NEEDS_RUNNING, ret_reply);
}

static int present_ticket(struct container *container)
{
	AUTO(message_clear) struct message reply = {};
	int status = ask(container, "container-admit", &reply);

	if (status)
		return status;
	container->variables = json_incref(json_object_get(reply.body, "variables"));
	return oci_trust_add_variables(container->variables) ? refuse("out of memory") : 0;
}

static int rehearse_attach(const struct container *container)
{
	AUTO(message_clear) struct message reply = {};
	int status = ask(container, "attach", &reply);

	if (!status && json_get_integer(reply.body, "processes") != 1)
		return refuse("the container shares its cgroup %s with other processes",
			      container->cgroup);
	return status;
}

static int reserve(const struct container *container)
{
	oci_stderr_borrow(container->pidfd);
	return ask(container, "container-reserve", NULL);
}

static int confine(const struct container *container)
{
	AUTO(close) int root_fd = open_in_proc(container->pid, "root");
	struct failure failure;

	/* By now that may be a terminal. */
	oci_stderr_borrow(container->pidfd);
	if (root_fd < 0)
		return refuse("cannot open the container's root: %m");
	if (oci_root_check_volumes(root_fd, json_object_get(container->config, "mounts"), &failure))
		return refuse("%s", failure.text);
	return oci_trust_mount(container->pidfd, root_fd)
		       ?: ask(container, "container-start", NULL);
}

/*
 * What is executed before the change of root is a createContainer hook, and the host's program.
 * After it comes the image's: a startContainer hook, or the container's own.
 */
static int advance(const struct container *container, const struct held_call *call,
		   enum phase *phase)
{
	bool first_process = call->tid == container->pid;
	int err;

	if (*phase == PHASE_ON_HOST && first_process) {
		if (reserve(container))
			return EXIT_FAILURE;
		*phase = PHASE_RESERVED;
	}
	if (*phase == PHASE_RESERVED && call->is_exec) {
		if (confine(container))
			return EXIT_FAILURE;
		*phase = PHASE_CONFINED;
	}
	err = first_process && call->is_exec ? oci_environment_set(call, container->variables) : 0;
	return err ? refuse("cannot add to the container's environment: %s", strerror(-err)) : 0;
}

/* Any way out of here but the release of the first process kills the container. */
static int keep(const struct container *container)
{
	enum phase phase = PHASE_ON_HOST;
	struct held_call call;
	int err;

	while (!(err = oci_trace_next_call(container->pid, &call))) {
		if (advance(container, &call, &phase))
			return refuse("the container cannot be confined, and is not started");
		if (call.is_exec)
			oci_trace_release(&call);
		else
			oci_trace_resume(&call);
	}
	if (err == -ECHILD)
		return 0;
	oci_stderr_borrow(container->pidfd);
	return refuse("lost track of the runtime: %s", strerror(-err));
}

/* The runtime waits until nothing holds the hook's output, and the engine until nothing holds its.
 */
static void drop_descriptors(struct container *container, int null)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	container->pidfd = dup2(container->pidfd, STDERR_FILENO + 1);
	closefrom(container->pidfd + 1);
}

/* Returns once the container is held. */
static int start_keeper(struct container *container)
{
	int ready[2], err = -ECHILD;
	pid_t keeper = pipe2(ready, O_CLOEXEC) < 0 ? -1 : fork();

	if (keeper < 0)
		return refuse("cannot start a process: %m");
	if (keeper == 0) {
		int null = open("/dev/null", O_RDWR | O_CLOEXEC);

		if (null < 0)
			_exit(refuse("cannot open /dev/null: %m"));
		setsid();
		signal(SIGCHLD, SIG_DFL);
		err = oci_trace_start(container->pid);
		if (fd_write_all(ready[1], &err, sizeof(err)) || err)
			_exit(EXIT_FAILURE);
		drop_descriptors(container, null);
		_exit(keep(container));
	}
	close(ready[1]);
	if (TEMP_FAILURE_RETRY(read(ready[0], &err, sizeof(err))) < 0)
		err = -errno;
	close(ready[0]);
	return err ? refuse("cannot hold the container's first process with ptrace: %s",
			    strerror(-err))
		   : 0;
}

static int run_hook(void)
{
	json_error_t error;
	AUTO(json_decref) json_t *state = json_loadf(stdin, JSON_REJECT_DUPLICATES, &error);
	AUTO(container_clear)
	struct container container = { .state = state,
				       .annotations = json_object_get(state, "annotations"),
				       .pidfd = -1 };
	bool discarded;
	int status;

	if (!json_get_string(state, "id"))
		return refuse("standard input is not the state of an OCI container: %s",
			      state ? "it has no id" : error.text);
	if (!asks_for_osbpf(container.annotations))
		return 0;
	if (find_process(&container))
		return EXIT_FAILURE;
	discarded = oci_stderr_is_discarded();
	if (discarded)
		oci_stderr_borrow(container.pidfd);
	status = read_annotations(&container) ?: check_runtime(&container);
	status = status ?: check_mount_namespace(&container) ?: read_config(&container);
	status = status ?: find_cgroup(&container) ?: present_ticket(&container);
	status = status ?: rehearse_attach(&container) ?: start_keeper(&container);
	if (status && discarded)
		oci_stderr_refer_from_log(container.runtime_arguments,
					  container.runtime_arguments_size);
	return status;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	if (key != 't')
		return ARGP_ERR_UNKNOWN;
	client_set_argument(state, state->input, "name", argument);
	return 0;
}

static int oci_hook_main(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ "ticket", 't', "NAME",
		  .doc = "Print the value of " ANNOTATION_SANDBOX
			 " that admits a container to that sandbox" },
		{},
	};
	const struct argp argp = {
		options, parse_option,
		.doc = "Confine a container in the sandbox that its annotation " ANNOTATION_SANDBOX
		       " names. A runtime calls this in its createRuntime stage, with the "
		       "container's state on standard input."
	};
	AUTO(message_clear) struct message request = client_request("container-ticket");
	AUTO(message_clear) struct message reply = {};
	int status;

	argp_parse(&argp, argc, argv, 0, NULL, request.body);
	if (!json_object_get(request.body, "name"))
		return run_hook();
	status = client_call(&request, CLIENT_NEEDS_RUNNING, &reply);
	if (!status)
		puts(json_get_string(reply.body, "ticket") ?: "");
	return status;
}

COMMAND("oci-hook", "Confine a container as its runtime starts it", oci_hook_main);
