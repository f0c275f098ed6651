// SPDX-License-Identifier: Apache-2.0
#include "tools/oci_trace.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#if defined(__x86_64__)
#define THIRD_ARGUMENT(registers) (registers).rdx
#elif defined(__aarch64__)
#define THIRD_ARGUMENT(registers) (registers).regs[2]
#else
#error "Name the register that holds a system call's third argument."
#endif

#define SYSTEM_CALL_STOP (SIGTRAP | 0x80)
#define EVENT_SHIFT 16

int oci_trace_start(pid_t setup)
{
	const long options = PTRACE_O_EXITKILL | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK |
			     PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;

	/* Once interrupted, it runs no further instruction until this process lets it. */
	if (ptrace(PTRACE_SEIZE, setup, NULL, options) < 0 ||
	    ptrace(PTRACE_INTERRUPT, setup, NULL, NULL) < 0)
		return -errno;
	return 0;
}

static bool is_entering_call(pid_t tid, struct held_call *ret_call)
{
	struct __ptrace_syscall_info info;

	if (ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof(info), &info) < 0 ||
	    info.op != PTRACE_SYSCALL_INFO_ENTRY ||
	    (info.entry.nr != SYS_execve && info.entry.nr != SYS_pivot_root &&
	     info.entry.nr != SYS_chroot))
		return false;
	*ret_call = (struct held_call){ tid, info.entry.nr == SYS_execve, info.stack_pointer,
					info.entry.args[2] };
	return true;
}

int oci_trace_next_call(pid_t setup, struct held_call *ret_call)
{
	for (;;) {
		int status, event;
		long signal;
		pid_t tid = TEMP_FAILURE_RETRY(waitpid(-1, &status, __WALL));

		if (tid < 0)
			return -errno;
		if (!WIFSTOPPED(status))
			continue;
		event = status >> EVENT_SHIFT;
		signal = WSTOPSIG(status);
		if (event == PTRACE_EVENT_EXEC)
			return -EPROTO;
		/* Other threads are not traced. An exec by one of them waits for this one to end.
		 */
		if (event == PTRACE_EVENT_EXIT && tid == setup)
			kill(setup, SIGKILL);
		if (signal == SYSTEM_CALL_STOP && is_entering_call(tid, ret_call))
			return 0;
		if (event || signal == SYSTEM_CALL_STOP)
			signal = 0;
		if (ptrace(PTRACE_SYSCALL, tid, NULL, signal) < 0 && errno != ESRCH)
			return -errno;
	}
}

int oci_trace_set_environment(const struct held_call *exec, uint64_t address)
{
	struct user_regs_struct registers;
	struct iovec buffer = { &registers, sizeof(registers) };

	if (ptrace(PTRACE_GETREGSET, exec->tid, (long)NT_PRSTATUS, &buffer) < 0)
		return -errno;
	THIRD_ARGUMENT(registers) = address;
	return ptrace(PTRACE_SETREGSET, exec->tid, (long)NT_PRSTATUS, &buffer) < 0 ? -errno : 0;
}

int oci_trace_resume(const struct held_call *call)
{
	return ptrace(PTRACE_SYSCALL, call->tid, NULL, NULL) < 0 ? -errno : 0;
}

int oci_trace_release(const struct held_call *call)
{
	return ptrace(PTRACE_DETACH, call->tid, NULL, NULL) < 0 ? -errno : 0;
}
