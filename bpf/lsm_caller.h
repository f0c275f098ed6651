/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which sandbox a task or socket is in, and how a refusal is logged.
 *
 * Functions that are not static are verified once for each program, whatever their callers. The
 * verifier makes them check their pointers; none is ever NULL.
 */
#pragma once

#include "bpf/abi_files.h"
#include "bpf/lsm_kernel.h"
#include "bpf/mark.h"

/* Weak, so that the compiler assumes no more about the result than the verifier does. */
#define VERIFIED_ONCE __noinline __weak

/* A bpf_loop() callback that hands the state, given by address, to such a function. */
#define LOOP_CALLBACK(name, step)                                                                  \
	static long name(__u32 round, void **state)                                                \
	{                                                                                          \
		return loop_result(step(*state));                                                  \
	}

/* A sandboxed task at one hook. */
struct caller {
	__u32 sandbox;
	__u32 generation; /* 0, which grants nothing, if the sandbox is gone */
	__u32 flags;	  /* the binding's */
	__u32 marks;
};

#define OPERATIONS(OPERATION)                                                                      \
	OPERATION(READ, "read", FILE)                                                              \
	OPERATION(WRITE, "write", FILE)                                                            \
	OPERATION(CREATE, "create", FILE)                                                          \
	OPERATION(TRUNCATE, "truncate", FILE)                                                      \
	OPERATION(DELETE, "delete", FILE)                                                          \
	OPERATION(RENAME, "rename", FILE)                                                          \
	OPERATION(LINK, "link", FILE)                                                              \
	OPERATION(CHMOD, "chmod", FILE)                                                            \
	OPERATION(CHOWN, "chown", FILE)                                                            \
	OPERATION(SET_TIMES, "set-times", FILE)                                                    \
	OPERATION(SET_ATTRIBUTE, "set-attribute", FILE)                                            \
	OPERATION(IOCTL, "ioctl", FILE)                                                            \
	OPERATION(EXEC, "exec", EXEC)                                                              \
	OPERATION(SETUID, "setuid", EXEC)                                                          \
	OPERATION(UNIX_CONNECT, "connect", UNIX)                                                   \
	OPERATION(SOCKET, "socket", PROCESS)                                                       \
	OPERATION(FOREIGN_SOCKET, "foreign-socket", PROCESS)                                       \
	OPERATION(ZERO_COPY, "zero-copy-send", PROCESS)                                            \
	OPERATION(PTRACE, "ptrace", PROCESS)                                                       \
	OPERATION(SIGNAL, "signal", PROCESS)                                                       \
	OPERATION(ADJUST, "adjust-process", PROCESS)                                               \
	OPERATION(CAPABILITY, "capability", PROCESS)                                               \
	OPERATION(MOUNT, "mount", PROCESS)                                                         \
	OPERATION(USER_NAMESPACE, "user-namespace", PROCESS)                                       \
	OPERATION(LEAVE_CGROUP, "leave-cgroup", PROCESS)                                           \
	OPERATION(BPF, "bpf", PROCESS)                                                             \
	OPERATION(PERF, "perf", PROCESS)                                                           \
	OPERATION(KERNEL_LOG, "kernel-log", PROCESS)                                               \
	OPERATION(RAW_DISK, "raw-disk", PROCESS)                                                   \
	OPERATION(KEYRING, "keyring", PROCESS)                                                     \
	OPERATION(HOST_IPC, "host-ipc", PROCESS)                                                   \
	OPERATION(IO_URING, "io_uring", PROCESS)                                                   \
	OPERATION(TERMINAL_INPUT, "terminal-input", PROCESS)

#define OPERATION_ID(id, name, kind) OP_##id,
#define OPERATION_ROW(id, name, kind) { name, OSBPF_EVENT_##kind },

enum operation {
	OPERATIONS(OPERATION_ID) OP_COUNT
};

static const struct {
	char name[sizeof(((struct osbpf_event *)0)->operation)];
	__u64 kind;
} operations[] = { OPERATIONS(OPERATION_ROW) };

/* Room for one path, filled from the end. Programs can be preempted, so it is the task's own. */
struct scratch {
	char text[2 * OSBPF_EVENT_TARGET_MAX];
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct scratch);
} osbpf_scratch SEC(".maps");

static __always_inline struct scratch *scratch_get(void)
{
	return bpf_task_storage_get(&osbpf_scratch, bpf_get_current_task_btf(), NULL,
				    BPF_LOCAL_STORAGE_GET_F_CREATE);
}

/* Where a text of `length` bytes starts. */
static __always_inline char *scratch_text(struct scratch *scratch, __u64 length)
{
	__u64 start = OSBPF_EVENT_TARGET_MAX - length;

	barrier_var(start);
	return scratch->text + start % OSBPF_EVENT_TARGET_MAX;
}

PINNED_MAP(osbpf_shortcuts, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, __u32, __u64, OSBPF_SHORTCUTS);

/* The binding of exactly this cgroup, as a shortcut less its tag; 0 if there is none. */
static __always_inline __u64 binding_of_id(__u64 id)
{
	const __u32 row = id % OSBPF_SHORTCUTS;
	const __u64 *shortcut = bpf_map_lookup_elem(&osbpf_shortcuts, &row);
	const __u64 word = shortcut ? *(const volatile __u64 *)shortcut : 0;
	const struct osbpf_binding *binding;
	__u64 key;

	if (likely(word && word >> OSBPF_SHORTCUT_TAG_SHIFT == id / OSBPF_SHORTCUTS))
		return word;
	key = id;
	binding = bpf_map_lookup_elem(&osbpf_cgroups, &key);
	return binding ? (__u64)binding->flags << OSBPF_SHORTCUT_FLAGS_SHIFT | binding->sandbox : 0;
}

static __always_inline bool may_be_bound(const struct osbpf_instance *instance, __u64 id)
{
	return instance->cgroup_filter[id % OSBPF_CGROUP_FILTER_SIZE];
}

struct cgroup_search {
	address_t cgroup;
	__u64 level;
	__u64 found;
	__u64 found_id;
};

/* It goes on after a find: as in binding_of_current(), the outermost binding holds. */
VERIFIED_ONCE int cgroup_search_step(struct cgroup_search *search)
{
	const struct osbpf_instance *instance = instance_get();
	__u64 level, id, binding;

	if (!search || !instance)
		return LOOP_BREAK;
	level = search->level--;
	if (level < OSBPF_CGROUP_LEVELS_MAX) {
		if (!(instance->cgroup_levels << (OSBPF_CGROUP_LEVELS_MAX - 1 - level)))
			return LOOP_BREAK;
		id = READ(kernfs_node___lsm, READ(cgroup___lsm, search->cgroup, kn), id);
		binding = may_be_bound(instance, id) ? binding_of_id(id) : 0;
		if (binding) {
			search->found = binding;
			search->found_id = id;
		}
	}
	/* A cgroup starts with its `self`. */
	search->cgroup = READ(cgroup___lsm, search->cgroup, self.parent);
	return LOOP_CONTINUE;
}

LOOP_CALLBACK(cgroup_search_next, cgroup_search_step)

static __always_inline struct cgroup_search cgroup_search_run(address_t cgroup)
{
	struct cgroup_search search = { .cgroup = cgroup,
					.level = READ32(cgroup___lsm, cgroup, level) };

	bpf_loop(search.level, cgroup_search_next, &(void *){ &search }, 0);
	return search;
}

/* As binding_of_id(), for the cgroup and those above it. */
VERIFIED_ONCE __u64 cgroup_binding(address_t cgroup)
{
	return cgroup_search_run(cgroup).found;
}

/* The id of the cgroup whose binding holds for the task. */
VERIFIED_ONCE __u64 current_bound_cgroup(void)
{
	return cgroup_search_run(task_cgroup(current_task())).found_id;
}

#if LSM_DIRECT_READS
/* The same for a task, inline. The top bit of `levels` stands for `cgroup`, and so on up. */
static __always_inline __u64 task_binding(struct task_struct___lsm *task)
{
	const struct osbpf_instance *instance = instance_get();
	struct cgroup___lsm *cgroup = task->cgroups->dfl_cgrp;
	const __u32 level = cgroup->level;
	__u64 levels, found = 0;

	if (unlikely(!instance || level >= OSBPF_CGROUP_LEVELS_MAX))
		return cgroup_binding(task_cgroup(current_task()));
	levels = instance->cgroup_levels << (OSBPF_CGROUP_LEVELS_MAX - 1 - level);
	while (levels) {
		if ((__s64)levels < 0) {
			const __u64 id = cgroup->kn->id;

			if (may_be_bound(instance, id))
				found = binding_of_id(id) ?: found;
		}
		levels <<= 1;
		if (!levels || !may_go_on())
			break;
		cgroup = cgroup->self.parent->cgroup;
	}
	return found;
}

VERIFIED_ONCE __u64 current_binding(void)
{
	return task_binding(current_task_typed());
}
#else
#define current_binding() cgroup_binding(task_cgroup(current_task()))
#endif

static __always_inline bool caller_fill(struct caller *caller, __u32 id, __u32 flags)
{
	const struct osbpf_sandbox *sandbox;

	if (!(flags & OSBPF_BINDING_FILES))
		return false;
	sandbox = sandbox_by_id(id);
	*caller = (struct caller){ .sandbox = id, .flags = flags };
	if (likely(sandbox)) {
		caller->generation = sandbox_generation(sandbox);
		caller->marks = sandbox_marks(sandbox);
	}
	return true;
}

static __always_inline bool caller_of_shortcut(struct caller *caller, __u64 shortcut)
{
	return caller_fill(caller, shortcut,
			   shortcut >> OSBPF_SHORTCUT_FLAGS_SHIFT & OSBPF_SHORTCUT_FLAGS_MASK);
}

/* False for a task that these programs leave alone. */
static __always_inline bool caller_find(struct caller *caller)
{
	return caller_of_shortcut(caller, current_binding());
}

/* The same in fewer instructions but more of the verifier's time: for the busiest hooks. */
static __always_inline bool caller_find_fast(struct caller *caller,
					     struct task_struct___lsm *current)
{
#if LSM_DIRECT_READS
	return caller_of_shortcut(caller, task_binding(current));
#else
	const struct osbpf_binding *binding = binding_of_current();

	return binding && caller_fill(caller, binding->sandbox, binding->flags);
#endif
}

static __always_inline bool caller_is_attached(const struct caller *caller)
{
	return caller->flags & OSBPF_BINDING_ATTACHED;
}

static __always_inline bool caller_owns_cgroup(const struct caller *caller, address_t cgroup)
{
	return (__u32)cgroup_binding(cgroup) == caller->sandbox;
}

static __always_inline bool caller_owns_task(const struct caller *caller, address_t task)
{
	return task && caller_owns_cgroup(caller, task_cgroup(task));
}

/* What to log. */
struct refusal {
	__u8 operation;
	__u8 reason;
	__u16 target_length; /* of the text in the task's scratch */
	__u32 detail;
	address_t other_task;
	__u32 marks; /* those that closed it */
};

/* Logs the refusal, and returns whether it stands: under `attach --audit` none does. */
VERIFIED_ONCE int refusal_log(const struct caller *caller, const struct refusal *refusal)
{
	struct osbpf_event event = {};
	struct osbpf_sandbox *sandbox;
	struct scratch *scratch;
	__u64 operation;

	if (!caller || !refusal)
		return true;
	sandbox = sandbox_by_id(caller->sandbox);
	operation = refusal->operation;
	barrier_var(operation);
	if (!sandbox || operation >= OP_COUNT)
		return true;

	__builtin_memcpy(event.operation, operations[operation].name, sizeof(event.operation));
	event.kind = operations[operation].kind;
	event.verdict = caller->flags & OSBPF_BINDING_AUDIT ? OSBPF_AUDITED : OSBPF_DENIED;
	event.reason = refusal->reason;
	event.detail = refusal->detail;
	event.marks = refusal->marks;
	event.target_length = refusal->target_length;
	if (refusal->other_task)
		event.other_pid = task_process_id((const void *)refusal->other_task);
	scratch = refusal->target_length ? scratch_get() : NULL;
	event_send_current(sandbox, &event,
			   scratch ? scratch_text(scratch, refusal->target_length) : NULL,
			   OSBPF_EVENT_TARGET_MAX, NULL);
	return !(caller->flags & OSBPF_BINDING_AUDIT);
}

/* A hook's result for something that no policy grants. */
static __always_inline int forbid(const struct caller *caller, enum operation operation,
				  __u32 detail, address_t other_task)
{
	const struct refusal refusal = { .operation = operation,
					 .reason = OSBPF_REASON_NEVER,
					 .detail = detail,
					 .other_task = other_task };

	return refusal_log(caller, &refusal) ? -EPERM : 0;
}

/* The whole of a hook that refuses every sandbox. */
static __always_inline int forbid_sandboxes(enum operation operation, __u32 detail)
{
	struct caller caller;

	return caller_find(&caller) ? forbid(&caller, operation, detail, 0) : 0;
}
