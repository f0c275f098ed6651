/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The maps that every object shares, and the way from a task to its sandbox. Maps are pinned by
 * name: open an object with `pin_root_path` set to the instance's pin directory.
 */
#pragma once

#include "bpf/abi.h"
#include "bpf/kernel_types.h"

#define PROCESSES_MAX 32768
#define PROCESSES_SHARE (PROCESSES_MAX / 4)
#define BINDINGS_MAX 8192
#define EVENT_RING_SIZE (1 << 20)
#define NANOSECONDS_PER_SECOND 1000000000ULL
#define NANOSECONDS_PER_TICK 10000000ULL

#define PINNED_MAP(name, map_type, flags, key_type, value_type, entries)                           \
	struct {                                                                                   \
		__uint(type, map_type);                                                            \
		__uint(map_flags, flags);                                                          \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
		__uint(pinning, LIBBPF_PIN_BY_NAME);                                               \
	} name SEC(".maps")

/* At rest this costs 16 bytes for each possible entry. */
#define PINNED_HASH(name, key_type, value_type, entries)                                           \
	PINNED_MAP(name, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, key_type, value_type, entries)

PINNED_MAP(osbpf_instance, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, __u32, struct osbpf_instance, 1);
PINNED_MAP(osbpf_sandboxes, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, __u32, struct osbpf_sandbox,
	   OSBPF_SANDBOXES_MAX);
PINNED_HASH(osbpf_cgroups, __u64, struct osbpf_binding, BINDINGS_MAX);
PINNED_HASH(osbpf_processes, __u32, struct osbpf_process, PROCESSES_MAX);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, EVENT_RING_SIZE);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
} osbpf_events SEC(".maps");

static __always_inline struct osbpf_instance *instance_get(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&osbpf_instance, &only);
}

/* NULL once the sandbox is removed; a caller that holds a binding then denies. */
static __always_inline struct osbpf_sandbox *sandbox_by_id(__u32 id)
{
	__u32 row = id % OSBPF_SANDBOXES_MAX;
	struct osbpf_sandbox *sandbox = bpf_map_lookup_elem(&osbpf_sandboxes, &row);

	return sandbox && sandbox->id == id ? sandbox : NULL;
}

static __always_inline __u32 sandbox_generation(const struct osbpf_sandbox *sandbox)
{
	return *(const volatile __u32 *)&sandbox->generation;
}

/* The binding at or above the current task's cgroup; NULL outside every sandbox. */
static __always_inline struct osbpf_binding *binding_of_current(void)
{
	const struct osbpf_instance *instance = instance_get();
	__u64 levels;

	if (!instance)
		return NULL;
	levels = instance->cgroup_levels;

#pragma clang loop unroll(disable)
	for (int level = 1; level < OSBPF_CGROUP_LEVELS_MAX && (levels >>= 1); level++) {
		struct osbpf_binding *binding;
		__u64 cgroup;

		if (!(levels & 1))
			continue;
		cgroup = bpf_get_current_ancestor_cgroup_id(level);
		if (!cgroup)
			break;
		if (!instance->cgroup_filter[cgroup % OSBPF_CGROUP_FILTER_SIZE])
			continue;
		binding = bpf_map_lookup_elem(&osbpf_cgroups, &cgroup);
		if (binding)
			return binding;
	}
	return NULL;
}

static __always_inline struct task_struct *task_current(void)
{
	return (struct task_struct *)bpf_get_current_task();
}

/* The number that a PID namespace `level` deep has for `pid`; 0 if it has none. */
static __always_inline __u32 pid_number(const struct pid *pid, __u32 level)
{
	const struct upid *number =
		(const void *)pid->numbers + level * bpf_core_type_size(struct upid);

	return level <= BPF_CORE_READ(pid, level) ? BPF_CORE_READ(number, nr) : 0;
}

/* The task's process id as the controller sees it. */
static __always_inline __u32 task_process_id(const struct task_struct *task)
{
	const struct osbpf_instance *instance = instance_get();

	if (!instance)
		return 0;
	return pid_number(BPF_CORE_READ(task, group_leader, thread_pid), instance->pid_level);
}

static __always_inline __u64 task_start_ticks(const struct task_struct *task)
{
	return BPF_CORE_READ(task, group_leader, start_boottime) / NANOSECONDS_PER_TICK;
}

/* The start time keeps a process from taking the entry of an earlier one with its id. */
static __always_inline struct osbpf_process *process_by_id(__u32 pid, __u64 start_ticks)
{
	struct osbpf_process *process = bpf_map_lookup_elem(&osbpf_processes, &pid);

	return process && process->start_ticks == start_ticks ? process : NULL;
}

static __always_inline struct osbpf_process *process_of(const struct task_struct *task)
{
	return process_by_id(task_process_id(task), task_start_ticks(task));
}
