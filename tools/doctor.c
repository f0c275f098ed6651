// SPDX-License-Identifier: Apache-2.0
#include "tools/client.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "common/instance.h"
#include "loader/lsm_support.h"
#include "loader/spawn.h"

#include <ctype.h>
#include <ftw.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#define KERNEL_MIN "6.1"
#define KERNEL_BTF "/sys/kernel/btf/vmlinux"
#define TRIAL_DIR_TEMPLATE "/run/osbpf-doctor-XXXXXX"
#define CONTROLLER_LIST_MAX 4096
#define WALK_DESCRIPTORS 8

enum health {
	HEALTH_OK,
	HEALTH_LIMITED, /* osbpf works, without something */
	HEALTH_UNKNOWN,
	HEALTH_FAILED,
};

static const char *const health_names[] = { "ok", "limited", "unknown", "failed" };

static json_t *note(json_t *checks, const char *name, enum health health, const char *format, ...)
	PRINTF_LIKE(4);

/* Returns the check, for advise(). */
static json_t *note(json_t *checks, const char *name, enum health health, const char *format, ...)
{
	json_t *check;
	va_list arguments;

	va_start(arguments, format);
	check = json_pack("{ss ss so}", "name", name, "state", health_names[health], "finding",
			  json_vsprintf(format, arguments));
	va_end(arguments);
	json_array_append_new(checks, check);
	return check;
}

static void advise(json_t *check, const char *fix)
{
	json_append(check, "fix", json_string(fix));
}

static void check_kernel(json_t *checks)
{
	struct utsname host;

	uname(&host);
	if (strverscmp(host.release, KERNEL_MIN) < 0)
		advise(note(checks, "kernel", HEALTH_FAILED, "Linux %s is too old", host.release),
		       "Install Linux " KERNEL_MIN " or later.");
	else if (access(KERNEL_BTF, F_OK))
		advise(note(checks, "kernel", HEALTH_FAILED, "Linux %s has no " KERNEL_BTF,
			    host.release),
		       "Install a kernel built with CONFIG_DEBUG_INFO_BTF=y.");
	else
		note(checks, "kernel", HEALTH_OK, "Linux %s, with BTF", host.release);
}

/* `run` sets a limit through whichever version of cgroups has its controller. */
static bool has_controller(const char *listing, const char *name)
{
	char row[NAME_MAX];
	const char *end;

	snprintf(row, sizeof(row), "\n%s\t", name);
	end = listing ? strstr(listing, row) : NULL;
	end = end ? strchr(end + 1, '\n') : NULL;
	return end && end[-1] == '1';
}

static bool has_word(const char *words, const char *word)
{
	const size_t length = strlen(word);

	for (const char *at = words; at && (at = strstr(at, word)); at += length) {
		if ((at == words || at[-1] == ' ') && isspace(at[length]))
			return true;
	}
	return false;
}

static void check_cgroups(json_t *checks)
{
	static const char *const limited[] = { "cpu", "memory", "pids" };
	AUTO(free) char *unified = NULL;
	AUTO(free) char *legacy = NULL;
	char path[PATH_MAX];

	if (!cgroup_mount()) {
		advise(note(checks, "cgroups", HEALTH_FAILED, "cgroup v2 is not mounted"),
		       "Boot with systemd.unified_cgroup_hierarchy=1, or mount -t cgroup2.");
		return;
	}
	note(checks, "cgroups", HEALTH_OK, "cgroup v2 is at %s", cgroup_mount());

	snprintf(path, sizeof(path), "%s/cgroup.controllers", cgroup_mount());
	file_read(AT_FDCWD, path, CONTROLLER_LIST_MAX, &unified, NULL);
	file_read(AT_FDCWD, "/proc/cgroups", CONTROLLER_LIST_MAX, &legacy, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(limited); i++) {
		if (has_controller(legacy, limited[i]) || has_word(unified, limited[i]))
			continue;
		advise(note(checks, "resources", HEALTH_LIMITED,
			    "there is no %s controller; a policy that limits it is refused",
			    limited[i]),
		       "Remove cgroup_disable= from the boot parameters, or use another kernel.");
		return;
	}
	note(checks, "resources", HEALTH_OK, "cpu, memory and pids can be limited");
}

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
			struct FTW *position UNUSED)
{
	return remove(path);
}

/* A throwaway instance does the proving, so that asking leaves no daemon and no state behind. */
static int ask_trial_instance(const struct message *request, struct message *ret_reply)
{
	AUTO(message_clear) struct message stop = client_request("shutdown");
	char directory[] = TRIAL_DIR_TEMPLATE;
	AUTO(close) int socket = -1;
	int status;

	if (!mkdtemp(directory) || setenv(INSTANCE_VARIABLE, directory, true)) {
		report("cannot create %s: %m", directory);
		return EXIT_FAILURE;
	}
	status = client_call(request, CLIENT_MAY_START, ret_reply);
	/* The socket closes when the controller has exited. */
	if (!status && !client_open(&stop, CLIENT_NEEDS_RUNNING, &socket) &&
	    !client_receive(socket, NULL))
		recv(socket, &(char){ 0 }, 1, 0);
	nftw(directory, remove_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_MOUNT | FTW_PHYS);
	return status;
}

/* Returns the controller's account of itself; NULL if there was none to ask. */
static json_t *check_controller(json_t *checks)
{
	AUTO(message_clear) struct message request = client_request("status");
	AUTO(message_clear) struct message reply = {};
	const bool exists = client_controller_exists();

	if (!exists && geteuid()) {
		advise(note(checks, "network", HEALTH_UNKNOWN, "no controller runs"),
		       "Run `sudo osbpf doctor`, which loads the programs to prove them.");
		return NULL;
	}
	if (exists ? client_call(&request, CLIENT_NEEDS_RUNNING, &reply)
		   : ask_trial_instance(&request, &reply)) {
		note(checks, "network", HEALTH_FAILED, "the controller failed, as said above");
		return NULL;
	}
	note(checks, "network", HEALTH_OK, "the cgroup programs load");
	return json_incref(json_object_get(json_object_get(reply.body, "status"), "controller"));
}

/* Returns whether it is proved to work. */
static bool check_bpf_lsm(json_t *checks, const json_t *controller)
{
	const char *reason = json_get_string(controller, "backend_reason");
	char parameter[LSM_LIST_MAX];
	json_t *check;

	if (lsm_boot_lacks_bpf(parameter)) {
		check = note(checks, "bpf-lsm", HEALTH_LIMITED,
			     "off: the kernel was booted without it");
		advise(check, "Add this line to /etc/default/grub, run update-grub, and reboot:");
		json_append(
			check, "fix",
			json_sprintf("GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX %s\"", parameter));
	} else if (!controller) {
		note(checks, "bpf-lsm", HEALTH_UNKNOWN, "only a controller can prove it");
		return false;
	} else if (reason) {
		check = note(checks, "bpf-lsm", HEALTH_LIMITED, "%s", reason);
		advise(check, "Use a kernel that runs BPF-LSM programs, such as Debian's own.");
	} else {
		note(checks, "bpf-lsm", HEALTH_OK, "proved by a real denial");
		return true;
	}
	advise(check, "Until then `run` uses Landlock, `attach` needs --network-only,");
	advise(check, "and file rules cannot be swapped under running processes.");
	return false;
}

static void check_landlock(json_t *checks, bool has_bpf_lsm)
{
	struct failure unheard;
	const int abi = spawn_landlock_abi(&unheard);

	if (abi > 0)
		note(checks, "landlock", HEALTH_OK, "ABI %d", abi);
	else
		advise(note(checks, "landlock", has_bpf_lsm ? HEALTH_LIMITED : HEALTH_FAILED,
			    "absent, off or too old"),
		       "Add landlock to the boot parameter that lists the security modules.");
}

static void print_checks(const json_t *checks)
{
	const json_t *check, *line;
	size_t i, j;

	json_array_foreach(checks, i, check) {
		printf("%-10s %-8s %s\n", json_get_string(check, "name"),
		       json_get_string(check, "state"), json_get_string(check, "finding"));
		json_array_foreach(json_object_get(check, "fix"), j, line)
			printf("%20s%s\n", "", json_string_value(line));
	}
}

static bool any_failed(const json_t *checks)
{
	const json_t *check;
	size_t i;

	json_array_foreach(checks, i, check) {
		if (streq(json_get_string(check, "state"), health_names[HEALTH_FAILED]))
			return true;
	}
	return false;
}

static const struct argp_option options[] = {
	{ .name = "json", 'j', .doc = "Print the checks as JSON" },
	{},
};

static error_t parse_option(int key, char *argument UNUSED, struct argp_state *state)
{
	if (key != 'j')
		return ARGP_ERR_UNKNOWN;
	*(bool *)state->input = true;
	return 0;
}

static int doctor_main(int argc, char **argv)
{
	const struct argp argp = {
		options, parse_option,
		.doc = "Say what this host can enforce, and how to fix what it cannot. "
		       "Exits 1 if nothing can be confined here."
	};
	AUTO(json_decref) json_t *checks = json_array();
	AUTO(json_decref) json_t *controller = NULL;
	bool as_json = false;

	argp_parse(&argp, argc, argv, 0, NULL, &as_json);
	check_kernel(checks);
	check_cgroups(checks);
	controller = check_controller(checks);
	check_landlock(checks, check_bpf_lsm(checks, controller));
	if (as_json)
		print_json(checks);
	else
		print_checks(checks);
	return any_failed(checks) ? EXIT_FAILURE : 0;
}

COMMAND("doctor", "Say what this host can enforce, and how to fix what it cannot", doctor_main);
