// SPDX-License-Identifier: Apache-2.0
#include "loader/spawn_syscalls.h"

#include <sys/syscall.h>

// clang-format off
#define ALWAYS(call) { #call, SYS_##call, true }
#define SOMETIMES(call) { #call, SYS_##call, false }

/* Most of these need a capability too; they are here so that the attempt is logged. */
const struct refused_syscall spawn_refused_syscalls[] = {
	ALWAYS(mount), ALWAYS(umount2), ALWAYS(pivot_root), ALWAYS(chroot), ALWAYS(fsopen),
	ALWAYS(fspick), ALWAYS(open_tree), ALWAYS(move_mount), ALWAYS(mount_setattr), ALWAYS(setns),
	ALWAYS(open_by_handle_at), ALWAYS(fanotify_init),
	ALWAYS(init_module), ALWAYS(finit_module), ALWAYS(delete_module), ALWAYS(kexec_load),
	ALWAYS(kexec_file_load), ALWAYS(bpf), ALWAYS(perf_event_open), ALWAYS(userfaultfd),
	ALWAYS(syslog),
	/* No namespace separates keyrings, and the user's holds their Kerberos tickets. */
	ALWAYS(keyctl), ALWAYS(add_key), ALWAYS(request_key),
	SOMETIMES(clone), SOMETIMES(unshare), SOMETIMES(ioctl), SOMETIMES(socket),
	SOMETIMES(socketpair), SOMETIMES(memfd_create),
	{},
};
// clang-format on

const char *spawn_syscall_name(int number)
{
	for (const struct refused_syscall *call = spawn_refused_syscalls; call->name; call++)
		if (call->number == number)
			return call->name;
	return "syscall";
}
