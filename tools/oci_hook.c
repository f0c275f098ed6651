// SPDX-License-Identifier: Apache-2.0
/*
 * `oci-hook`, for a runtime's createRuntime stage. The runtime has mounts still to make then, which
 * no sandbox may. So the hook only checks that the container can be confined, and leaves a keeper
 * behind that attaches it when its first program is about to be executed.
 */
#include "common/cgroup.h"
#include "common/file.h"
#include "common/instance.h"
#include "common/trust.h"
#include "tools/client.h"
#include "tools/container.h"
#include "tools/oci_environment.h"
#include "tools/oci_stderr.h"
#include "tools/oci_trust.h"

#include <sha2.h>
#include <sys/pidfd.h>

#define ANNOTATION_PREFIX "osbpf."
#define ANNOTATION_SANDBOX ANNOTATION_PREFIX "sandbox"
#define ANNOTATION_KEY ANNOTATION_PREFIX "key"
#define KEY_LENGTH 32
#define PROC_PATH_SIZE sizeof("/proc/2147483647/ns/mnt")

/* With these, crun may run the workload in its own process and never call execve(). */
static const char *const handler_annotations[] = { "run.oci.handler", "module.wasm.image/variant" };

struct container {
	const char *sandbox;
	const json_t *annotations;
	pid_t pid; /* the runtime's set-up process, which becomes the container's first */
	int pidfd;
	char cgroup[PATH_MAX];
	json_t *variables;
};

static void container_clear_at_scope_end(struct container *container)
{
	close_at_scope_end(&container->pidfd);
	json_decref(container->variables);
}

#define refuse(...) (report(__VA_ARGS__), EXIT_FAILURE)

/* The CA is random for each instance, and so unknown to whoever built an image. */
static int key_read(char key[SHA256_DIGEST_STRING_LENGTH])
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/" TRUST_DIRECTORY "/" TRUST_CERTIFICATE, instance_dir());
	if (!SHA256File(path, key))
		return refuse("cannot read %s: %m; `osbpf start` makes it", path);
	key[KEY_LENGTH] = '\0';
	return 0;
}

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
		if (is_ours(name) && !streq(name, ANNOTATION_SANDBOX) &&
		    !streq(name, ANNOTATION_KEY))
			return refuse("unknown annotation '%s'; there are " ANNOTATION_SANDBOX
				      " and " ANNOTATION_KEY,
				      name);
	for (size_t i = 0; i < ARRAY_SIZE(handler_annotations); i++)
		if (json_object_get(container->annotations, handler_annotations[i]))
			return refuse("a container with the annotation %s cannot be confined",
				      handler_annotations[i]);
	container->sandbox = json_get_string(container->annotations, ANNOTATION_SANDBOX);
	return container->sandbox ? 0
				  : refuse("name a sandbox in the annotation " ANNOTATION_SANDBOX);
}

/* Whether a link in /proc/PID leads where this process's own does. */
static bool shares_with_us(pid_t pid, const char *link)
{
	char our_path[PROC_PATH_SIZE], their_path[PROC_PATH_SIZE];
	struct stat ours, theirs;

	snprintf(our_path, sizeof(our_path), "/proc/self/%s", link);
	snprintf(their_path, sizeof(their_path), "/proc/%d/%s", pid, link);
	return stat(our_path, &ours) == 0 && stat(their_path, &theirs) == 0 &&
	       ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

static int open_in_proc(pid_t pid, const char *name)
{
	char path[PROC_PATH_SIZE];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static int find_process(const json_t *state, struct container *container)
{
	const char *status = json_get_string(state, "status") ?: "";
	json_int_t pid = json_get_integer(state, "pid");

	/* At this stage runc says the one and crun the other. Later ones give a pid of 0 or 1. */
	if ((!streq(status, "creating") && !streq(status, "created")) || pid <= 1 || pid > INT_MAX)
		return refuse("this hook belongs in the createRuntime stage");
	container->pid = (pid_t)pid;
	container->pidfd = pidfd_open(container->pid, 0);
	if (container->pidfd < 0)
		return refuse("cannot find the container's process %d: %m", container->pid);
	return 0;
}

static int find_cgroup(const json_t *state, struct container *container)
{
	AUTO(close) int proc_fd = open_in_proc(container->pid, ".");
	int err = proc_fd < 0 ? -errno : cgroup_of_process(proc_fd, container->cgroup);

	if (err)
		return refuse("cannot find the container's cgroup: %s", strerror(-err));
	container_widen_to_scope(json_get_string(state, "id") ?: "", container->cgroup);
	return 0;
}

static int request_attach(const struct container *container, bool dry_run,
			  struct message *ret_reply)
{
	AUTO(message_clear) struct message request = client_request("attach");

	if (json_object_update_new(request.body,
				   json_pack("{ss ss sb sb}", "name", container->sandbox, "cgroup",
					     container->cgroup, "decrypt", true, "dry_run",
					     dry_run)))
		return refuse("the cgroup %s is not valid UTF-8", container->cgroup);
	return client_call(&request, CLIENT_NEEDS_RUNNING, ret_reply);
}

static int check_confinable(const struct container *container)
{
	AUTO(message_clear) struct message reply = {};
	int status;

	if (shares_with_us(container->pid, "ns/mnt"))
		return refuse("the container has no mount namespace of its own");
	status = request_attach(container, true, &reply);
	if (!status && json_get_integer(reply.body, "processes") != 1)
		return refuse("the container shares its cgroup %s with other processes",
			      container->cgroup);
	return status;
}

/* Podman copies an image's annotations to the container, so an image can name a sandbox itself. */
static int check_key(const struct container *container)
{
	char key[SHA256_DIGEST_STRING_LENGTH];
	int status = key_read(key);

	if (!status && !streq(key, json_get_string(container->annotations, ANNOTATION_KEY) ?: ""))
		return refuse(
			"'%s' has credentials, so the container also needs the annotation " ANNOTATION_KEY
			"=$(osbpf oci-hook --key)",
			container->sandbox);
	return status;
}

static int gather_variables(struct container *container)
{
	AUTO(message_clear) struct message request = client_request("credential-variables");
	AUTO(message_clear) struct message reply = {};
	int status;

	json_object_set_new(request.body, "name", json_string(container->sandbox));
	status = client_call(&request, CLIENT_NEEDS_RUNNING, &reply);
	if (status)
		return status;
	container->variables = json_incref(json_object_get(reply.body, "variables"));
	status = json_object_size(container->variables) > 0 ? check_key(container) : 0;
	if (!status && oci_trust_add_variables(container->variables))
		return refuse("out of memory");
	return status;
}

static int confine(const struct container *container)
{
	AUTO(close) int root_fd = open_in_proc(container->pid, "root");

	/* By now that may be a terminal. */
	oci_stderr_borrow(container->pidfd);
	if (root_fd < 0)
		return refuse("cannot open the container's root: %m");
	return oci_trust_mount(container->pidfd, root_fd) ?: request_attach(container, false, NULL);
}

/* Any way out of here but the release of the first process kills the container. */
static int keep(const struct container *container)
{
	struct held_exec exec;
	bool confined = false;
	int err;

	while (!(err = oci_trace_next_exec(container->pid, &exec))) {
		bool first_process = exec.tid == container->pid;

		/* createContainer hooks are the host's programs; startContainer hooks the image's.
		 */
		if (!confined && (first_process || !shares_with_us(exec.tid, "root"))) {
			if (confine(container))
				return refuse(
					"the container cannot be confined, and is not started");
			confined = true;
		}
		err = first_process ? oci_environment_set(&exec, container->variables) : 0;
		if (err)
			return refuse("cannot add to the container's environment: %s",
				      strerror(-err));
		oci_trace_release(&exec);
	}
	if (err == -ECHILD)
		return 0;
	oci_stderr_borrow(container->pidfd);
	return refuse("lost track of the runtime (%s); only crun and runc are supported",
		      strerror(-err));
}

/* The runtime waits until nothing holds the hook's output, and the engine until nothing holds its.
 */
static void drop_descriptors(struct container *container)
{
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);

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
		setsid();
		signal(SIGCHLD, SIG_DFL);
		err = oci_trace_start(container->pid);
		if (fd_write_all(ready[1], &err, sizeof(err)) || err)
			_exit(EXIT_FAILURE);
		drop_descriptors(container);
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
	struct container container = { .annotations = json_object_get(state, "annotations"),
				       .pidfd = -1 };
	bool discarded;
	int status;

	if (!json_get_string(state, "id"))
		return refuse("standard input is not the state of an OCI container: %s",
			      state ? "it has no id" : error.text);
	if (!asks_for_osbpf(container.annotations))
		return 0;
	if (find_process(state, &container))
		return EXIT_FAILURE;
	discarded = oci_stderr_is_discarded();
	if (discarded)
		oci_stderr_borrow(container.pidfd);
	status = read_annotations(&container) ?: find_cgroup(state, &container)
		 ?: check_confinable(&container) ?: gather_variables(&container)
		 ?: start_keeper(&container);
	if (status && discarded)
		oci_stderr_refer_from_log();
	return status;
}

static error_t parse_option(int key, char *argument UNUSED, struct argp_state *state)
{
	if (key != 'k')
		return ARGP_ERR_UNKNOWN;
	*(bool *)state->input = true;
	return 0;
}

static int oci_hook_main(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ "key", 'k',
		  .doc = "Print the value of " ANNOTATION_KEY
			 ", which a container needs to join a sandbox that has credentials" },
		{},
	};
	const struct argp argp = {
		options, parse_option,
		.doc = "Confine a container in the sandbox that its annotation " ANNOTATION_SANDBOX
		       " names. A runtime calls this in its createRuntime stage, with the "
		       "container's state on standard input."
	};
	char key[SHA256_DIGEST_STRING_LENGTH];
	bool print_key = false;

	argp_parse(&argp, argc, argv, 0, NULL, &print_key);
	if (!print_key)
		return run_hook();
	return key_read(key) ?: puts(key) < 0;
}

COMMAND("oci-hook", "Confine a container as its runtime starts it", oci_hook_main);
