// SPDX-License-Identifier: Apache-2.0
#include "loader/pins.h"

#include "common/cgroup.h"

#include <bpf/bpf.h>
#include <bpf/identity.skel.h>
#include <bpf/net.skel.h>
#include <ftw.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#define SANDBOXES_SIZE (OSBPF_SANDBOXES_MAX * sizeof(struct osbpf_sandbox))
#define WALK_FDS_MAX 4

DEFINE_AUTO(struct osbpf_identity *, osbpf_identity__destroy)
DEFINE_AUTO(struct osbpf_net *, osbpf_net__destroy)

static const char *const map_names[MAP_COUNT] = {
	[MAP_INSTANCE] = "osbpf_instance",   [MAP_SANDBOXES] = "osbpf_sandboxes",
	[MAP_CGROUPS] = "osbpf_cgroups",     [MAP_PROCESSES] = "osbpf_processes",
	[MAP_SCRIPTS] = "osbpf_scripts",     [MAP_EVENTS] = "osbpf_events",
	[MAP_AUTOMATA] = "osbpf_automata",   [MAP_GRANTS] = "osbpf_grants",
	[MAP_BINARIES] = "osbpf_binaries",   [MAP_PREFIXES] = "osbpf_prefixes",
	[MAP_NAMES] = "osbpf_names",	     [MAP_CLASSES] = "osbpf_classes",
	[MAP_LISTENERS] = "osbpf_listeners", [MAP_FLOWS] = "osbpf_flows",
	[MAP_QUERIES] = "osbpf_queries",     [MAP_DIRECT] = "osbpf_direct",
	[MAP_ATTACHED] = "osbpf_attached",   [MAP_SOCKETS] = "osbpf_sockets",
	[MAP_READS] = "osbpf_reads",
};

static const struct {
	const char *name;
	enum bpf_attach_type type;
} hook_programs[HOOK_COUNT] = {
	{ "osbpf_record_flow", BPF_CGROUP_SOCK_OPS },
	{ "osbpf_getpeername4", BPF_CGROUP_INET4_GETPEERNAME },
	{ "osbpf_getpeername6", BPF_CGROUP_INET6_GETPEERNAME },
	{ "osbpf_recvmsg4", BPF_CGROUP_UDP4_RECVMSG },
	{ "osbpf_recvmsg6", BPF_CGROUP_UDP6_RECVMSG },
	{ "osbpf_sock_release", BPF_CGROUP_INET_SOCK_RELEASE },
	{ "osbpf_sock_create", BPF_CGROUP_INET_SOCK_CREATE },
	{ "osbpf_bind4", BPF_CGROUP_INET4_BIND },
	{ "osbpf_bind6", BPF_CGROUP_INET6_BIND },
	{ "osbpf_connect4", BPF_CGROUP_INET4_CONNECT },
	{ "osbpf_connect6", BPF_CGROUP_INET6_CONNECT },
	{ "osbpf_sendmsg4", BPF_CGROUP_UDP4_SENDMSG },
	{ "osbpf_sendmsg6", BPF_CGROUP_UDP6_SENDMSG },
	{ "osbpf_egress", BPF_CGROUP_INET_EGRESS },
	{ "osbpf_ingress", BPF_CGROUP_INET_INGRESS },
};

static const char *pin_path(const char *directory, const char *name, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%s", directory, name);
	return path;
}

static int pin_open(const char *directory, const char *name, unsigned int flags)
{
	LIBBPF_OPTS(bpf_obj_get_opts, options, .file_flags = flags);
	char path[PATH_MAX];

	return bpf_obj_get_opts(pin_path(directory, name, path), &options);
}

int pins_open_map(const struct pins *pins, enum map_id map, unsigned int flags)
{
	return pin_open(pins->directory, map_names[map], flags);
}

void pins_forget_process(const struct pins *pins, pid_t pid)
{
	struct osbpf_process process;
	struct osbpf_sandbox *row;

	if (bpf_map_lookup_and_delete_elem(pins->maps[MAP_PROCESSES], &pid, &process))
		return;
	row = &pins->sandboxes[process.counted_in % OSBPF_SANDBOXES_MAX];
	if (process.counted_in && row->id == process.counted_in)
		__atomic_fetch_sub(&row->processes, 1, __ATOMIC_RELAXED);
}

static int remove_below_top(const char *path, const struct stat *status UNUSED, int type UNUSED,
			    struct FTW *position)
{
	if (position->level > 0)
		remove(path);
	return 0;
}

static void unpin_all(const char *directory)
{
	nftw(directory, remove_below_top, WALK_FDS_MAX, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

/* Unlinks first, since another mount namespace may hold a copy of the mount. */
void pins_remove(const struct pins *pins)
{
	unpin_all(pins->directory);
	umount2(pins->directory, MNT_DETACH | UMOUNT_NOFOLLOW);
	rmdir(pins->directory);
}

static int mount_bpffs(const char *directory, struct failure *failure)
{
	struct statfs status;

	if ((mkdir(directory, S_IRWXU) < 0 && errno != EEXIST) || statfs(directory, &status) < 0)
		return fail(failure, errno, "cannot make %s: %m", directory);
	if (status.f_type != BPF_FS_MAGIC &&
	    mount("bpf", directory, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700") < 0)
		return fail(failure, errno, "cannot mount a BPF file system on %s: %m", directory);
	return 0;
}

/* A file of its own, so that it can be read whatever the maps' layout. It is made last. */
static const char *version_path(const char *directory, char path[PATH_MAX])
{
	return pin_path(directory, "version", path);
}

static int locate_self(const struct osbpf_identity *identity, struct failure *failure)
{
	uint64_t top = 0;
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &top, .ctx_size_in = sizeof(top));
	int err;

	if (!cgroup_mount())
		return fail(failure, ENOENT,
			    "cgroup v2 is not mounted; try: mount -t cgroup2 none /sys/fs/cgroup");
	err = cgroup_id(cgroup_mount(), &top);
	if (!err)
		err = bpf_prog_test_run_opts(bpf_program__fd(identity->progs.osbpf_locate), &run);
	if (err)
		return fail(failure, err, "cannot locate the controller's cgroup: %m");
	if (!run.retval)
		return fail(failure, ENOENT, "the controller's cgroup is not below %s",
			    cgroup_mount());
	return 0;
}

static int load_failure(struct failure *failure, int error, const char *what)
{
	return fail(
		failure, error,
		"the kernel refused the %s programs: %m (osbpf needs root, and Linux 6.1 or later with BTF and cgroup BPF)",
		what);
}

static int load_identity(const struct bpf_object_open_opts *options, struct failure *failure)
{
	AUTO(osbpf_identity__destroy)
	struct osbpf_identity *identity = osbpf_identity__open_opts(options);
	int err = identity ? osbpf_identity__load(identity) : -errno;
	char path[PATH_MAX];

	if (!identity || err)
		return load_failure(failure, err, "identity");
	err = locate_self(identity, failure);
	if (err)
		return err;

	const struct bpf_program *programs[] = { identity->progs.osbpf_fork,
						 identity->progs.osbpf_exec,
						 identity->progs.osbpf_exit };
	for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
		const char *name = bpf_program__name(programs[i]);
		struct bpf_link *link = bpf_program__attach(programs[i]);

		err = link ? bpf_link__pin(link, pin_path(options->pin_root_path, name, path))
			   : -errno;
		bpf_link__destroy(link);
		if (err)
			return fail(failure, err, "cannot attach %s: %m", name);
	}
	return 0;
}

static int load_net(const struct bpf_object_open_opts *options, struct failure *failure)
{
	AUTO(osbpf_net__destroy) struct osbpf_net *net = osbpf_net__open_opts(options);
	int err = net ? osbpf_net__load(net) : -errno;

	if (!net || err)
		return load_failure(failure, err, "network");
	err = bpf_object__pin_programs(net->obj, options->pin_root_path);
	return err ? fail(failure, err, "cannot pin the network programs: %m") : 0;
}

static int load_unless_pinned(const char *directory, struct failure *failure)
{
	LIBBPF_OPTS(bpf_object_open_opts, options, .pin_root_path = directory);
	char wanted[sizeof("4294967295")], found[sizeof(wanted)] = "", path[PATH_MAX];
	int err;

	snprintf(wanted, sizeof(wanted), "%u", OSBPF_ABI_VERSION);
	if (readlink(version_path(directory, path), found, sizeof(found) - 1) > 0) {
		if (streq(found, wanted))
			return 0;
		return fail(
			failure, EPROTO,
			"%s holds the programs of another version of osbpf; run that version's `osbpf shutdown`, or reboot",
			directory);
	}

	/* Whatever is here, a load that was cut short left, and no cgroup has it. */
	unpin_all(directory);
	err = load_identity(&options, failure) ?: load_net(&options, failure);
	if (!err && symlink(wanted, path) < 0)
		err = fail(failure, errno, "cannot make %s: %m", path);
	if (err)
		unpin_all(directory);
	return err;
}

static void *map_memory(int map_fd, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, map_fd, 0);

	if (memory == MAP_FAILED)
		return NULL;
	/* No child of the controller may keep a way to write policy. */
	madvise(memory, size, MADV_DONTFORK);
	return memory;
}

static int open_pinned(struct pins *pins)
{
	for (int map = 0; map < MAP_COUNT; map++) {
		pins->maps[map] = pins_open_map(pins, map, 0);
		if (pins->maps[map] < 0)
			return pins->maps[map];
	}
	for (int i = 0; i < HOOK_COUNT; i++) {
		pins->hooks[i] = (struct hook){ pin_open(pins->directory, hook_programs[i].name, 0),
						hook_programs[i].type };
		if (pins->hooks[i].program < 0)
			return pins->hooks[i].program;
	}
	pins->instance = map_memory(pins->maps[MAP_INSTANCE], sizeof(*pins->instance));
	if (pins->instance)
		pins->sandboxes = map_memory(pins->maps[MAP_SANDBOXES], SANDBOXES_SIZE);
	return pins->sandboxes ? 0 : -errno;
}

int pins_open(const char *directory, struct failure *failure, struct pins **ret_pins)
{
	AUTO(pins_close) struct pins *pins = calloc(1, sizeof(*pins));
	int err;

	if (!pins)
		return fail(failure, ENOMEM, "%m");
	for (int map = 0; map < MAP_COUNT; map++)
		pins->maps[map] = -1;
	for (int i = 0; i < HOOK_COUNT; i++)
		pins->hooks[i].program = -1;
	pins->directory = strdup(directory);
	if (!pins->directory)
		return fail(failure, ENOMEM, "%m");

	err = mount_bpffs(directory, failure) ?: load_unless_pinned(directory, failure);
	if (err)
		return err;
	err = open_pinned(pins);
	if (err)
		return fail(failure, err, "cannot open the pins in %s: %m", directory);
	*ret_pins = MOVE(pins);
	return 0;
}

void pins_close(struct pins *pins)
{
	if (!pins)
		return;
	if (pins->instance)
		munmap(pins->instance, sizeof(*pins->instance));
	if (pins->sandboxes)
		munmap(pins->sandboxes, SANDBOXES_SIZE);
	for (int map = 0; map < MAP_COUNT; map++)
		close_at_scope_end(&pins->maps[map]);
	for (int i = 0; i < HOOK_COUNT; i++)
		close_at_scope_end(&pins->hooks[i].program);
	free(pins->directory);
	free(pins);
}
