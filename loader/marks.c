// SPDX-License-Identifier: Apache-2.0
/* Sets, reads and clears the marks of flow rules from user space. */
#include "loader/kernel_private.h"

#include <bpf/bpf.h>

void kernel_mark(struct kernel *kernel, uint32_t id, uint32_t rule, pid_t pid, const char *path)
{
	const struct kernel_sandbox *sandbox = kernel_find_sandbox(kernel, id);
	struct osbpf_read_key key = { id, rule };
	struct osbpf_read read = { .pid = pid };

	if (!sandbox)
		return;
	memcpy(read.path, path, strnlen(path, sizeof(read.path) - 1));
	bpf_map_update_elem(kernel_map(kernel, MAP_READS), &key, &read, BPF_NOEXIST);
	__atomic_fetch_or(&sandbox->row->marks, 1U << rule, __ATOMIC_SEQ_CST);
}

int kernel_mark_cause(const struct kernel *kernel, uint32_t id, uint32_t rule,
		      struct osbpf_read *ret_read)
{
	struct osbpf_read_key key = { id, rule };

	return bpf_map_lookup_elem(kernel_map(kernel, MAP_READS), &key, ret_read);
}

void forget_reads(const struct kernel *kernel, uint32_t id, uint32_t marks)
{
	for (struct osbpf_read_key key = { id, 0 }; marks; key.rule++, marks >>= 1)
		if (marks & 1)
			bpf_map_delete_elem(kernel_map(kernel, MAP_READS), &key);
}

void kernel_unmark(struct kernel *kernel, uint32_t id, uint32_t marks)
{
	const struct kernel_sandbox *sandbox = kernel_find_sandbox(kernel, id);

	if (!sandbox)
		return;
	forget_reads(kernel, id, marks);
	__atomic_fetch_and(&sandbox->row->marks, ~marks, __ATOMIC_SEQ_CST);
}

void kernel_cut_closed(struct kernel *kernel, uint32_t id)
{
	const struct kernel_sandbox *sandbox = kernel_find_sandbox(kernel, id);

	if (sandbox && sandbox->image)
		revoke_connections(kernel, sandbox, sandbox->image);
}
