// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps, for each sandboxed process, the chain of what it and its ancestors have executed. Raw
 * tracepoints, because some hosts load no other tracing program.
 */
#include "bpf/identity.h"

char LICENSE[] SEC("license") = "GPL";

/* Run once by the loader, which cannot see from inside how deep its own namespaces are. */
SEC("raw_tp")
int osbpf_locate(struct bpf_raw_tracepoint_args *context)
{
	const struct task_struct *task = task_current();
	struct osbpf_instance *instance = instance_get();
	__u64 mounted_cgroup = context->args[0];

	if (!instance)
		return false;
	instance->pid_level = BPF_CORE_READ(task, thread_pid, level);
	for (int level = 0; level < OSBPF_CGROUP_LEVELS_MAX; level++) {
		if (bpf_get_current_ancestor_cgroup_id(level) == mounted_cgroup) {
			instance->mount_level = level;
			return true;
		}
	}
	return false;
}

/* Two threads may exit at once; the one that deletes the row gives it back. */
static __always_inline void process_delete(__u32 pid)
{
	const struct osbpf_process *process = bpf_map_lookup_elem(&osbpf_processes, &pid);
	struct osbpf_sandbox *sandbox;
	__u32 counted_in;

	if (!process)
		return;
	counted_in = process->counted_in;
	sandbox = counted_in ? sandbox_by_id(counted_in) : NULL;
	if (!bpf_map_delete_elem(&osbpf_processes, &pid) && sandbox)
		__sync_fetch_and_add(&sandbox->processes, -1);
}

/* One sandbox gets only a share of the map, since a process without a row has no network. */
static __always_inline struct osbpf_process *process_create(const struct osbpf_binding *binding,
							    const struct task_struct *task,
							    const struct osbpf_process *model)
{
	struct osbpf_sandbox *sandbox = sandbox_by_id(binding->sandbox);
	__u32 pid = task_process_id(task);
	struct osbpf_process *process;

	if (!pid || !sandbox || sandbox->processes >= PROCESSES_SHARE)
		return NULL;
	process_delete(pid);
	if (bpf_map_update_elem(&osbpf_processes, &pid, model, BPF_NOEXIST))
		return NULL;
	process = bpf_map_lookup_elem(&osbpf_processes, &pid);
	if (!process)
		return NULL;
	process->start_ticks = task_start_ticks(task);
	process->counted_in = binding->sandbox;
	__sync_fetch_and_add(&sandbox->processes, 1);
	return process;
}

SEC("raw_tp/sched_process_fork")
int osbpf_fork(struct bpf_raw_tracepoint_args *context)
{
	const struct task_struct *child = (const struct task_struct *)context->args[1];
	struct osbpf_binding *binding = binding_of_current();
	const struct osbpf_process *parent;

	if (!binding || BPF_CORE_READ(child, pid) != BPF_CORE_READ(child, tgid))
		return 0;
	parent = process_of(task_current());
	if (parent && !process_create(binding, child, parent))
		binding->flags |= OSBPF_BINDING_LOSSY;
	return 0;
}

/*
 * A process with no entry has come in from outside, and starts afresh. Where entries have been
 * lost it may instead be shedding an ancestor's deny rules.
 */
static __always_inline struct osbpf_process *process_for_exec(struct osbpf_binding *binding)
{
	const struct task_struct *task = task_current();
	struct osbpf_process *process = process_of(task);
	const struct osbpf_process *parent;

	if (process)
		return process;
	parent = process_of(BPF_CORE_READ(task, real_parent));
	if (parent)
		process = process_create(binding, task, parent);
	else
		process = process_create(binding, task, &identity_blank.process);

	if (!process)
		binding->flags |= OSBPF_BINDING_LOSSY;
	else if (!parent && (binding->flags & OSBPF_BINDING_LOSSY))
		process->chain.incomplete = true;
	return process;
}

static __always_inline struct osbpf_script_key monitor_key(const struct osbpf_binding *binding)
{
	const struct task_struct *task = task_current();
	const struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);

	return (struct osbpf_script_key){ binding->cgroup,
					  pid_number(pid, BPF_CORE_READ(pid, level)) };
}

/* A monitor cannot tell whether the exec that it saw went through; this one may be another. */
__noinline int script_has_interpreter(const struct osbpf_script *script, __u64 interpreter)
{
	char actual[OSBPF_COMPONENT_SIZE] = {};

	if (!script || bpf_probe_read_kernel_str(actual, sizeof(actual), (void *)interpreter) < 0)
		return false;
	for (__u32 i = 0; i < sizeof(actual) && (actual[i] || script->interpreter[i]); i++)
		if (actual[i] != script->interpreter[i])
			return false;
	return true;
}

/* Returns whether the script is known. */
static __always_inline bool chain_add_script(struct osbpf_chain *chain,
					     const struct osbpf_script_key *key,
					     const char *interpreter)
{
	const struct osbpf_script *script = bpf_map_lookup_elem(&osbpf_scripts, key);

	if (!script || (key->cgroup && !script_has_interpreter(script, (__u64)interpreter)))
		return false;
	if (script->chain.incomplete)
		chain->incomplete = true;
	else
		chain_add_record(chain, script->chain.text, script->chain.length);
	return true;
}

/*
 * The kernel's copy of the name that it looked up. A caller can always avoid this record with a
 * relative name, so leaving out a very long one gives nothing away.
 */
static __always_inline void chain_add_invoked(struct osbpf_chain *chain, const char *filename)
{
	char *path = chain_at(chain, chain->length + 1);
	long size = bpf_probe_read_kernel_str(path, OSBPF_COMPONENT_SIZE, filename);

	if (size <= 0 || size == OSBPF_COMPONENT_SIZE || path[0] != '/')
		return;
	*chain_at(chain, chain->length) = OSBPF_CHAIN_INVOKED;
	chain_commit(chain, 1 + size);
}

SEC("raw_tp/sched_process_exec")
int osbpf_exec(struct bpf_raw_tracepoint_args *context)
{
	const struct linux_binprm *bprm = (const struct linux_binprm *)context->args[2];
	struct osbpf_script_key key = { .pid = (__u32)context->args[1] };
	struct osbpf_binding *binding = binding_of_current();
	const char *filename, *interpreter;
	struct osbpf_process *process;
	bool named;
	__u16 current;

	if (!binding)
		return 0;
	if (!(binding->flags & OSBPF_BINDING_FILES))
		key = monitor_key(binding);

	process = process_for_exec(binding);
	if (process) {
		filename = BPF_CORE_READ(bprm, filename);
		interpreter = BPF_CORE_READ(bprm, interp);
		chain_add_file(&process->chain, (__u64)BPF_CORE_READ(bprm, file));
		named = interpreter == filename ||
			chain_add_script(&process->chain, &key, interpreter);
		current = process->chain.current;
		chain_add_invoked(&process->chain, filename);
		if (named)
			process->chain.current = current;
	}
	bpf_map_delete_elem(&osbpf_scripts, &key);
	return 0;
}

/* Looks at every process, since one that has been detached still has its entry. */
SEC("raw_tp/sched_process_exit")
int osbpf_exit(struct bpf_raw_tracepoint_args *context __attribute__((unused)))
{
	struct osbpf_script_key key = { .pid = (__u32)bpf_get_current_pid_tgid() };
	const struct osbpf_binding *binding = binding_of_current();
	const struct task_struct *task = task_current();
	__u32 pid;

	if (binding)
		bpf_map_delete_elem(&osbpf_scripts, &key);
	if (BPF_CORE_READ(task, signal, live.counter))
		return 0;
	if (binding) {
		key = monitor_key(binding);
		bpf_map_delete_elem(&osbpf_scripts, &key);
	}
	pid = task_process_id(task);
	if (process_by_id(pid, task_start_ticks(task)))
		process_delete(pid);
	return 0;
}
