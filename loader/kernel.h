/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An instance's programs and maps in the kernel. All of it is pinned, so enforcement goes on
 * while no controller runs, and the next one adopts it. Call from one thread; a thread of this
 * module's own sweeps away rows that no sandbox uses any more.
 */
#pragma once

#include "bpf/abi_net.h"
#include "common/failure.h"

struct image;
struct kernel;
struct lsm;

/* Mounts a bpffs on `pin_dir` unless one is there, then adopts what it holds or loads afresh. */
int kernel_open(const char *pin_dir, struct failure *failure, struct kernel **ret_kernel);

/* Leaves everything enforced. */
void kernel_close(struct kernel *kernel);

/* Unpins everything, unmounts the bpffs and closes. No cgroup may still be bound. */
void kernel_destroy(struct kernel *kernel);

const char *kernel_pin_dir(const struct kernel *kernel);

/* The BPF-LSM back end; NULL where this host has none, and then the second says why. */
struct lsm *kernel_lsm(const struct kernel *kernel);
const char *kernel_lsm_absence(const struct kernel *kernel);

/* A new sandbox, which is denied everything until kernel_publish(). Ids are not used twice. */
int kernel_sandbox_add(struct kernel *kernel, const char *name, struct failure *failure,
		       uint32_t *ret_id);

/*
 * Takes over a sandbox that an earlier controller left, with its pool of names. After a reboot,
 * makes it again under the same id. Follow with kernel_publish().
 */
int kernel_sandbox_adopt(struct kernel *kernel, uint32_t id, const char *name,
			 struct failure *failure);

/* Removes the sandboxes that nobody adopted, except those that still have a live bound cgroup. */
void kernel_drop_unadopted(struct kernel *kernel);

/* Unbind its cgroups, and read the events that it has queued, first. */
void kernel_sandbox_remove(struct kernel *kernel, uint32_t id);

/* The live row, with the counters; NULL if there is none. Reading it takes no system call. */
const volatile struct osbpf_sandbox *kernel_sandbox_row(const struct kernel *kernel, uint32_t id);

/*
 * Fills a new generation of rows (file rows too, if `with_files`), makes it the sandbox's in one
 * write, and cuts the direct connections that it refuses. A failure changes nothing. Keeps a
 * reference to the image.
 */
int kernel_publish(struct kernel *kernel, uint32_t id, struct image *image, bool with_files,
		   struct failure *failure);

/*
 * Confines the cgroup at `path` and all below it. The caller sets the binding's sandbox, flags
 * and view. -EEXIST if it is bound already.
 */
int kernel_bind(struct kernel *kernel, const char *path, const struct osbpf_binding *wanted,
		struct failure *failure);

/*
 * Lifts enforcement; does nothing to a cgroup that is not bound. Pass a NULL `path` for a cgroup
 * that has been removed: its programs went with it, and its last packets still get out.
 */
void kernel_unbind(struct kernel *kernel, uint64_t cgroup_id, const char *path);

/* False also for a cgroup whose binding a crash cut short; kernel_unbind() clears that up. */
bool kernel_is_bound(const struct kernel *kernel, uint64_t cgroup_id);

/* Gives a process that is older than its binding an identity. */
int kernel_seed_process(struct kernel *kernel, pid_t pid, const struct osbpf_process *process);

/*
 * Lets a socket that is older than its cgroup's binding carry traffic, as one made since would. A
 * TCP connection that it has is not judged until the next reload, or with `spared` ever.
 */
int kernel_keep_socket(struct kernel *kernel, uint64_t cgroup_id, int socket_fd, pid_t pid,
		       uint64_t start_ticks, bool spared);

/* Drops every packet of the sandbox and refuses its connections, or stops doing so. */
void kernel_quarantine(struct kernel *kernel, uint32_t id, enum osbpf_quarantine quarantined);

/* Sets a flow rule's mark, as if the process had read the path. An earlier cause stays. */
void kernel_mark(struct kernel *kernel, uint32_t id, uint32_t rule, pid_t pid, const char *path);
int kernel_mark_cause(const struct kernel *kernel, uint32_t id, uint32_t rule,
		      struct osbpf_read *ret_read);
void kernel_unmark(struct kernel *kernel, uint32_t id, uint32_t marks);

/* Resets the direct and inbound connections that the marks close; they already carry nothing. */
void kernel_cut_closed(struct kernel *kernel, uint32_t id);

#define KERNEL_NAME_TARGETS_MAX OSBPF_NAME_TARGETS_MAX

/*
 * The synthetic IPv4 address of `name` (lower case, no final dot), which the kernel knows by the
 * time this returns. A name that no rule allows gets one too, so that its denial can name it.
 * `targets` are real addresses for direct endpoints, if the caller resolved any; each is checked
 * against the policy here, now and at every reload.
 */
int kernel_name_address(struct kernel *kernel, uint32_t id, const char *name,
			const struct osbpf_address *targets, size_t target_count,
			__be32 *ret_address);

/*
 * Sends the redirected traffic of the socket's network namespace to this bound loopback socket,
 * TCP or UDP, IPv4 or IPv6. The TCP ones also get DNS over TCP.
 */
int kernel_listener_add(struct kernel *kernel, int socket_fd);
void kernel_listeners_remove(struct kernel *kernel, uint64_t netns_cookie);

/* The ring of struct osbpf_event, for libbpf's ring_buffer__new(). Borrowed. */
int kernel_events_fd(const struct kernel *kernel);

/* The map for script_announce() in loader/script.h. Borrowed. */
int kernel_scripts_fd(const struct kernel *kernel);

/* Opens the maps for loader/flow.h. The caller owns the descriptors. */
struct flow_maps;
int kernel_open_flow_maps(const struct kernel *kernel, struct flow_maps *ret_maps);

/*
 * A new descriptor for flow_map_sandboxes(). It is writable, since the kernel maps no other kind,
 * so its receiver closes it before reading anything untrusted. The mapping cannot be made writable.
 */
int kernel_open_sandboxes(const struct kernel *kernel);
