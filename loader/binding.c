// SPDX-License-Identifier: Apache-2.0
/* Ties cgroups, and the processes and sockets that they already have, to sandboxes. */
#include "common/cgroup.h"
#include "common/file.h"
#include "loader/kernel_private.h"
#include "loader/lsm.h"
#include "loader/rows.h"

#include <bpf/bpf.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

/* The type of a file handle that is a cgroup's id. */
#define FILEID_KERNFS 0xfe

/* -ESTALE once the cgroup has been removed. */
static int cgroup_path_of(uint64_t id, char ret_path[PATH_MAX])
{
	union {
		struct file_handle handle;
		char bytes[sizeof(struct file_handle) + sizeof(id)];
	} key = { .handle = { .handle_bytes = sizeof(id), .handle_type = FILEID_KERNFS } };
	AUTO(close) int mount = open(cgroup_mount(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	char link[sizeof("/proc/self/fd/2147483647")];
	AUTO(close) int fd = -1;

	memcpy(key.handle.f_handle, &id, sizeof(id));
	if (mount >= 0)
		fd = open_by_handle_at(mount, &key.handle, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return realpath(link, ret_path) ? 0 : errno == ENOENT ? -ESTALE : -errno;
}

static uint32_t level_of(const struct kernel *kernel, const char *path)
{
	uint32_t level = kernel->pins->instance->mount_level;

	for (const char *at = path + strlen(cgroup_mount()); *at; at++)
		level += at[0] == '/' && at[1] != '/' && at[1] != '\0';
	return level;
}

static bool has_old_files(const struct osbpf_binding *binding)
{
	return (binding->flags & OSBPF_BINDING_ATTACHED) && (binding->flags & OSBPF_BINDING_FILES);
}

/* The hooks on every read and write are on only while some binding needs them. */
static void watch_only_if_needed(const struct kernel *kernel)
{
	struct failure unheard;

	if (kernel->lsm && kernel->bindings_with_old_files == 0)
		lsm_watch_descriptors(kernel->lsm, false, &unheard);
}

/* Keeps the hints that let programs skip most look-ups in osbpf_cgroups. */
static void hints_change(struct kernel *kernel, const struct osbpf_binding *binding, int change)
{
	struct osbpf_instance *instance = kernel->pins->instance;
	uint64_t bit = UINT64_C(1) << binding->level;

	instance->cgroup_filter[binding->cgroup % OSBPF_CGROUP_FILTER_SIZE] += change;
	kernel->bindings_with_old_files += has_old_files(binding) ? change : 0;
	kernel->bindings_at_level[binding->level] += change;
	if (kernel->bindings_at_level[binding->level])
		instance->cgroup_levels |= bit;
	else
		instance->cgroup_levels &= ~bit;
}

static int binding_read(const struct kernel *kernel, uint64_t cgroup, struct osbpf_binding *ret)
{
	return bpf_map_lookup_elem(kernel_map(kernel, MAP_CGROUPS), &cgroup, ret);
}

bool kernel_is_bound(const struct kernel *kernel, uint64_t cgroup)
{
	struct osbpf_binding binding;

	return binding_read(kernel, cgroup, &binding) == 0;
}

static void detach_programs(const struct kernel *kernel, int cgroup_fd)
{
	const struct hook *hooks = kernel->pins->hooks;

	for (int i = HOOK_COUNT - 1; i >= 0; i--)
		bpf_prog_detach2(hooks[i].program, cgroup_fd, hooks[i].type);
}

/* The cgroup's storage comes with its first program. */
static int attach_programs(struct kernel *kernel, int cgroup_fd,
			   const struct osbpf_binding *binding)
{
	const struct osbpf_attachment attachment = {
		.detachable = binding->flags & OSBPF_BINDING_ATTACHED ? binding->cgroup : 0,
		.sandbox = binding->sandbox,
		.flags = binding->flags,
		.serial = ++kernel->pins->instance->last_serial,
	};
	const struct hook *hooks = kernel->pins->hooks;
	int err = 0;

	for (int i = 0; i < HOOK_COUNT && !err; i++) {
		err = bpf_prog_attach(hooks[i].program, cgroup_fd, hooks[i].type,
				      BPF_F_ALLOW_MULTI);
		if (!err && i == 0)
			err = bpf_map_update_elem(kernel_map(kernel, MAP_ATTACHED),
						  &binding->cgroup, &attachment, BPF_ANY);
	}
	return err;
}

void idle_cgroup_remove(struct kernel *kernel)
{
	uint64_t id = MOVE_LEAVING(kernel->pins->instance->idle_cgroup, 0);
	char path[PATH_MAX];

	if (id && cgroup_path_of(id, path) == 0)
		rmdir(path);
}

/*
 * The kernel patches its own code when a hook gets its first program or loses its last, which
 * makes a binding take 15 times as long. An empty cgroup with the programs on spares each `run`
 * that. Only speed depends on it.
 */
void idle_cgroup_make(struct kernel *kernel)
{
	AUTO(close) int self = open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC);
	char path[PATH_MAX + sizeof("/osbpf-idle-XXXXXX")];
	AUTO(close) int fd = -1;
	uint64_t id;

	idle_cgroup_remove(kernel);
	if (cgroup_of_process(self, path))
		return;
	sprintf(strchr(path, '\0'), "/osbpf-idle-XXXXXX");
	if (!mkdtemp(path) || cgroup_id(path, &id))
		return;
	kernel->pins->instance->idle_cgroup = id;
	fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	attach_programs(kernel, fd, &(struct osbpf_binding){ .cgroup = id });
}

/* The row goes in last and comes out first: where it exists, everything is enforced. */
static int bind_cgroup(struct kernel *kernel, int cgroup_fd, const struct osbpf_binding *binding)
{
	int err = attach_programs(kernel, cgroup_fd, binding);

	hints_change(kernel, binding, +1);
	if (!err)
		err = bpf_map_update_elem(kernel_map(kernel, MAP_CGROUPS), &binding->cgroup,
					  binding, BPF_NOEXIST);
	if (err) {
		hints_change(kernel, binding, -1);
		detach_programs(kernel, cgroup_fd);
		return err;
	}
	lsm_note_binding(kernel->lsm, binding);
	return 0;
}

int kernel_bind(struct kernel *kernel, const char *path, const struct osbpf_binding *wanted,
		struct failure *failure)
{
	struct kernel_sandbox *sandbox = kernel_find_sandbox(kernel, wanted->sandbox);
	AUTO(close) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct osbpf_binding binding = *wanted;
	uint64_t id = 0;
	int err = fd < 0 ? -errno : cgroup_id(path, &id);

	if (err)
		return fail(failure, err, "cannot open the cgroup %s: %m", path);
	if (!sandbox || !path_within(path, cgroup_mount()))
		return fail(failure, EINVAL, "cannot confine %s: %m", path);
	if (kernel_is_bound(kernel, id))
		return fail(failure, EEXIST, "%s is in a sandbox already", path);
	binding.cgroup = id;
	binding.level = MIN(level_of(kernel, path), OSBPF_CGROUP_LEVELS_MAX);
	if (binding.level == 0 || binding.level == OSBPF_CGROUP_LEVELS_MAX)
		return fail(failure, ERANGE, "%s is not 1 to %d levels below the root cgroup", path,
			    OSBPF_CGROUP_LEVELS_MAX - 1);

	if ((binding.flags & OSBPF_BINDING_FILES) && !kernel->lsm)
		return fail(failure, EOPNOTSUPP, "%s", kernel->lsm_absence.text);
	err = has_old_files(&binding) ? lsm_watch_descriptors(kernel->lsm, true, failure) : 0;
	if (err)
		return err;

	sandbox->was_bound = true;
	err = bind_cgroup(kernel, fd, &binding);
	if (err)
		watch_only_if_needed(kernel);
	if (err == -EPERM)
		return fail(
			failure, err,
			"cannot attach to %s: it or a cgroup above it has a BPF program that allows no other (see `bpftool cgroup tree`)",
			path);
	if (err == -E2BIG)
		return fail(failure, err, "cannot confine %s: too many cgroups are in sandboxes",
			    path);
	return err ? fail(failure, err, "cannot attach to %s: %m", path) : 0;
}

struct detached {
	int direct_map;
	uint32_t serial;
};

static bool direct_is_detached(const void *cookie, void *context)
{
	const struct detached *detached = context;
	struct osbpf_direct direct;

	return bpf_map_lookup_elem(detached->direct_map, cookie, &direct) == 0 &&
	       direct.serial == detached->serial;
}

void kernel_unbind(struct kernel *kernel, uint64_t cgroup, const char *path)
{
	AUTO(close) int fd = path ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	struct detached detached = { .direct_map = kernel_map(kernel, MAP_DIRECT) };
	struct osbpf_attachment attachment;
	struct osbpf_binding binding;
	const bool was_bound = binding_read(kernel, cgroup, &binding) == 0;

	if (was_bound) {
		lsm_forget_binding(kernel->lsm, cgroup);
		bpf_map_delete_elem(kernel_map(kernel, MAP_CGROUPS), &cgroup);
		hints_change(kernel, &binding, -1);
		if (has_old_files(&binding))
			watch_only_if_needed(kernel);
	}
	if (!was_bound || has_old_files(&binding))
		lsm_forget_descriptors(kernel->lsm, cgroup);
	if (fd < 0 || bpf_map_lookup_elem(kernel_map(kernel, MAP_ATTACHED), &cgroup, &attachment))
		return;
	detach_programs(kernel, fd);
	/* No program is left to delete these when their sockets close. */
	detached.serial = attachment.serial;
	rows_visit(detached.direct_map, sizeof(uint64_t), direct_is_detached, &detached);
}

struct stocktaking {
	struct kernel *kernel;
	uint64_t levels;
	uint16_t filter[OSBPF_CGROUP_FILTER_SIZE];
};

static bool count_or_drop(const void *key, void *context)
{
	struct stocktaking *stock = context;
	uint64_t cgroup = *(const uint64_t *)key;
	struct osbpf_binding binding;
	char path[PATH_MAX];

	if (binding_read(stock->kernel, cgroup, &binding) ||
	    cgroup_path_of(cgroup, path) == -ESTALE) {
		lsm_forget_binding(stock->kernel->lsm, cgroup);
		lsm_forget_descriptors(stock->kernel->lsm, cgroup);
		return true;
	}
	lsm_note_binding(stock->kernel->lsm, &binding);
	stock->kernel->bindings_with_old_files += has_old_files(&binding);
	stock->kernel->bindings_at_level[binding.level]++;
	stock->levels |= UINT64_C(1) << binding.level;
	stock->filter[cgroup % OSBPF_CGROUP_FILTER_SIZE]++;
	return false;
}

int bindings_adopt(struct kernel *kernel)
{
	struct osbpf_instance *instance = kernel->pins->instance;
	struct stocktaking stock = { .kernel = kernel };
	int err = rows_visit(kernel_map(kernel, MAP_CGROUPS), sizeof(uint64_t), count_or_drop,
			     &stock);

	if (err)
		return err;
	/* One whole store each, so that no hint for a live binding is ever seen as zero. */
	for (size_t i = 0; i < OSBPF_CGROUP_FILTER_SIZE; i++)
		__atomic_store_n(&instance->cgroup_filter[i], stock.filter[i], __ATOMIC_RELAXED);
	instance->cgroup_levels = stock.levels;
	watch_only_if_needed(kernel);
	return 0;
}

int bindings_visit(const struct kernel *kernel, uint32_t sandbox,
		   int (*visit)(const char *path, void *context), void *context)
{
	struct osbpf_binding binding;
	const uint64_t *previous = NULL;
	char path[PATH_MAX];
	uint64_t cgroup;
	int err = 0;

	while (!err && !bpf_map_get_next_key(kernel_map(kernel, MAP_CGROUPS), previous, &cgroup)) {
		previous = &cgroup;
		if (binding_read(kernel, cgroup, &binding) == 0 && binding.sandbox == sandbox &&
		    cgroup_path_of(cgroup, path) == 0)
			err = visit(path, context);
	}
	return err;
}

int kernel_seed_process(struct kernel *kernel, pid_t pid, const struct osbpf_process *process)
{
	pins_forget_process(kernel->pins, pid);
	return bpf_map_update_elem(kernel_map(kernel, MAP_PROCESSES), &pid, process, BPF_ANY);
}

static int socket_option(int fd, int name, void *value, socklen_t size)
{
	return getsockopt(fd, SOL_SOCKET, name, value, &size) < 0 ? -errno : 0;
}

/* Fills in the stamp's namespace. */
static int socket_stamp(const struct kernel *kernel, int fd, struct osbpf_socket *stamp)
{
	int err = socket_option(fd, SO_NETNS_COOKIE, &stamp->netns, sizeof(stamp->netns));

	return err ?: bpf_map_update_elem(kernel_map(kernel, MAP_SOCKETS), &fd, stamp, BPF_ANY);
}

int kernel_keep_socket(struct kernel *kernel, uint64_t cgroup, int socket_fd, pid_t pid,
		       uint64_t start_ticks, bool spared)
{
	struct osbpf_socket stamp = { .pid = pid, .start_ticks = start_ticks };
	struct osbpf_attachment attachment;
	struct stat status;
	int err = bpf_map_lookup_elem(kernel_map(kernel, MAP_ATTACHED), &cgroup, &attachment);

	if (err)
		return err;
	if (fstat(socket_fd, &status) < 0)
		return -errno;
	stamp.uid = status.st_uid;
	stamp.sandbox = attachment.sandbox;
	stamp.serial = attachment.serial;
	stamp.detachable = attachment.detachable;
	stamp.use = spared ? OSBPF_SOCKET_SPARED : OSBPF_SOCKET_LOCAL;
	stamp.generation = kernel_sandbox_row(kernel, stamp.sandbox)->generation;
	return socket_stamp(kernel, socket_fd, &stamp);
}

int kernel_listener_add(struct kernel *kernel, int socket_fd)
{
	struct osbpf_socket stamp = { .use = OSBPF_SOCKET_LISTENER };
	struct sockaddr_in6 address = { 0 };
	socklen_t size = sizeof(address);
	struct osbpf_listener_key key;
	const int on = 1;
	uint32_t port;
	int err = socket_option(socket_fd, SO_PROTOCOL, &key.protocol, sizeof(key.protocol));

	if (err)
		return err;
	if (getsockname(socket_fd, (struct sockaddr *)&address, &size) < 0)
		return -errno;
	/* flow_claim() finds a connection's record by its SYN. */
	if (key.protocol == IPPROTO_TCP &&
	    setsockopt(socket_fd, IPPROTO_TCP, TCP_SAVE_SYN, &on, sizeof(on)) < 0)
		return -errno;
	err = socket_stamp(kernel, socket_fd, &stamp);
	if (err)
		return err;

	key.netns = stamp.netns;
	key.ipv6 = address.sin6_family == AF_INET6;
	port = ntohs(address.sin6_port);
	return bpf_map_update_elem(kernel_map(kernel, MAP_LISTENERS), &key, &port, BPF_ANY);
}

static bool listener_is_in(const void *key, void *netns)
{
	return ((const struct osbpf_listener_key *)key)->netns == *(const uint64_t *)netns;
}

void kernel_listeners_remove(struct kernel *kernel, uint64_t netns_cookie)
{
	rows_visit(kernel_map(kernel, MAP_LISTENERS), sizeof(struct osbpf_listener_key),
		   listener_is_in, &netns_cookie);
}
