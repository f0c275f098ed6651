// SPDX-License-Identifier: GPL-2.0-only
/*
 * Reports what Landlock refuses this instance's sandboxes. It decides nothing, and it ignores
 * every other task on the host.
 */
#include "bpf/event.h"

#include <linux/landlock.h>

/* Later than some supported kernels' headers. */
#define ACCESS_TRUNCATE (1ULL << 14)
#define ACCESS_IOCTL (1ULL << 15)

#define ACCESS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define ACCESS_REMOVE (LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE)
#define ACCESS_MAKE ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - LANDLOCK_ACCESS_FS_MAKE_CHAR)

#define PROC_PREFIX "/proc/"

#define SET_OPERATION(event, name) __builtin_memcpy((event)->operation, name, sizeof(name))

struct landlock_blockers {
	__u32 access;
} __attribute__((preserve_access_index));

/* The kernel never runs one tracepoint program twice at once on a CPU. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, char[OSBPF_EVENT_TARGET_MAX]);
} osbpf_ll_path SEC(".maps");

static __always_inline struct osbpf_sandbox *sandbox_of_current(void)
{
	const struct osbpf_binding *binding = binding_of_current();

	return binding ? sandbox_by_id(binding->sandbox) : NULL;
}

static __always_inline void name_access(struct osbpf_event *event, __u32 access)
{
	if (access & LANDLOCK_ACCESS_FS_EXECUTE) {
		event->kind = OSBPF_EVENT_EXEC;
		SET_OPERATION(event, "exec");
	} else if (access & LANDLOCK_ACCESS_FS_WRITE_FILE) {
		SET_OPERATION(event, "write");
	} else if (access & ACCESS_READ) {
		SET_OPERATION(event, "read");
	} else if (access & ACCESS_MAKE) {
		SET_OPERATION(event, "create-in");
	} else if (access & ACCESS_REMOVE) {
		SET_OPERATION(event, "delete-in");
	} else if (access & LANDLOCK_ACCESS_FS_REFER) {
		SET_OPERATION(event, "move-in");
	} else if (access & ACCESS_TRUNCATE) {
		SET_OPERATION(event, "truncate");
	} else if (access & ACCESS_IOCTL) {
		SET_OPERATION(event, "ioctl");
	} else if (access) {
		SET_OPERATION(event, "access");
	} else {
		event->reason = OSBPF_REASON_NEVER;
		SET_OPERATION(event, "mount");
	}
}

/* Arguments: hierarchy, same_exec, logged, blockers, path, pathname. */
SEC("raw_tp/landlock_deny_access_fs")
int osbpf_ll_file(struct bpf_raw_tracepoint_args *context)
{
	const struct landlock_blockers *blockers = (const void *)context->args[3];
	struct osbpf_sandbox *sandbox = sandbox_of_current();
	struct osbpf_event event = { .kind = OSBPF_EVENT_FILE };
	__u32 only = 0;
	char *path = bpf_map_lookup_elem(&osbpf_ll_path, &only);
	long length;

	if (!sandbox || !path)
		return 0;
	length = bpf_probe_read_kernel_str(path, OSBPF_EVENT_TARGET_MAX,
					   (const void *)context->args[5]);
	/* No name can be made in /proc, but `> /dev/stderr` asks before it looks. */
	if (BPF_CORE_READ(blockers, access) & ACCESS_MAKE &&
	    !bpf_strncmp(path, sizeof(PROC_PREFIX) - 1, PROC_PREFIX))
		return 0;
	event.target_length = length > 0 ? length : 0;
	name_access(&event, BPF_CORE_READ(blockers, access));
	event_send_current(sandbox, &event, path, OSBPF_EVENT_TARGET_MAX, NULL);
	return 0;
}

/* Arguments: hierarchy, same_exec, logged, the target's domain, the target, the signal. */
SEC("raw_tp/landlock_deny_scope_signal")
int osbpf_ll_signal(struct bpf_raw_tracepoint_args *context)
{
	struct osbpf_sandbox *sandbox = sandbox_of_current();
	struct osbpf_event event = { .kind = OSBPF_EVENT_PROCESS, .reason = OSBPF_REASON_NEVER };

	if (!sandbox)
		return 0;
	SET_OPERATION(&event, "signal");
	event.other_pid = task_process_id((const void *)context->args[4]);
	event.detail = context->args[5];
	event_send_current(sandbox, &event, NULL, 0, NULL);
	return 0;
}

char LICENSE[] SEC("license") = "GPL";
