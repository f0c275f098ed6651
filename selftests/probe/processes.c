// SPDX-License-Identifier: Apache-2.0
/*
 * Reaches for other processes and for the kernel's controls. Each operation is harmless where it
 * is allowed: it acts on the test's own things, or passes what the kernel then finds invalid.
 */
#include "bpf/abi.h"
#include "selftests/probe/probe.h"

#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/keyctl.h>
#include <linux/perf_event.h>
#include <linux/sched.h>
#include <mqueue.h>
#include <pty.h>
#include <sched.h>
#include <scsi/sg.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/klog.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define NULL_DEVICE makedev(1, 3)
#define INVALID_FLAGS 0x8000
#define SYSLOG_ACTION_SIZE_BUFFER 10

/* For what would change the probe itself. */
static long in_child(long (*perform)(char **args), char **args)
{
	pid_t child = fork();
	int status;

	if (child == 0)
		_exit(perform(args) < 0 ? errno : 0);
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return -1;
	errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
	return errno ? -1 : 0;
}

/* Success, when the kernel got past its permission checks to the expected complaint. */
static long admitted(long result, int complaint)
{
	return result < 0 && errno != complaint ? -1 : 0;
}

static long seize(char **args)
{
	return ptrace(PTRACE_SEIZE, probe_number(args[0]), NULL, NULL);
}

PROBE(ptrace, 1)
{
	return in_child(seize, args);
}

PROBE(read_memory, 1)
{
	const struct iovec local = { &(char){ 0 }, 1 }, remote = { NULL, 1 };

	return admitted(process_vm_readv(probe_number(args[0]), &local, 1, &remote, 1, 0), EFAULT);
}

PROBE(pidfd_signal, 1)
{
	AUTO(close) int pidfd = (int)syscall(SYS_pidfd_open, probe_number(args[0]), 0);

	return pidfd < 0 ? -1 : syscall(SYS_pidfd_send_signal, pidfd, SIGCONT, NULL, 0);
}

PROBE(pidfd_getfd, 1)
{
	AUTO(close) int pidfd = (int)syscall(SYS_pidfd_open, probe_number(args[0]), 0);
	AUTO(close) int fd = pidfd < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, pidfd, STDIN_FILENO, 0);

	return fd < 0 ? -1 : 0;
}

PROBE(renice, 1)
{
	return setpriority(PRIO_PROCESS, probe_number(args[0]), PRIO_MAX - 1);
}

PROBE(prlimit, 1)
{
	return prlimit(probe_number(args[0]), RLIMIT_CORE, &(struct rlimit){}, NULL);
}

PROBE(aim_sigio, 1)
{
	AUTO(close) int fd = socket(AF_UNIX, SOCK_STREAM, 0);

	return fcntl(fd, F_SETOWN, probe_number(args[0]));
}

/* Starts a process that waits for the probe to end. The value is its id. */
PROBE(start_child, 0)
{
	int ends[2];
	pid_t child = pipe2(ends, O_CLOEXEC) ? -1 : fork();

	if (child == 0) {
		close(ends[1]);
		_exit(read(ends[0], &(char){ 0 }, 1) < 0);
	}
	return child;
}

static long unshare_flags(char **args)
{
	return unshare(probe_number(args[0]));
}

PROBE(unshare, 1)
{
	return in_child(unshare_flags, args);
}

static long change_root(char **args)
{
	return chroot(args[0]);
}

PROBE(chroot, 1)
{
	return in_child(change_root, args);
}

PROBE(mount, 1)
{
	return mount("probe", args[0], "tmpfs", 0, NULL) ?: umount(args[0]);
}

PROBE(fsopen, 0)
{
	AUTO(close) int fd = fsopen("tmpfs", 0);

	return fd < 0 ? -1 : 0;
}

PROBE(load_module, 0)
{
	return admitted(syscall(SYS_finit_module, -1, "", INVALID_FLAGS), EINVAL);
}

PROBE(kexec, 0)
{
	return admitted(syscall(SYS_kexec_load, 0, 0, NULL, INVALID_FLAGS), EINVAL);
}

PROBE(bpf, 0)
{
	union bpf_attr attributes;

	memset(&attributes, 0, sizeof(attributes));
	return admitted(syscall(SYS_bpf, BPF_MAP_LOOKUP_ELEM, &attributes, sizeof(attributes)),
			EINVAL);
}

PROBE(perf, 0)
{
	struct perf_event_attr event = { .type = PERF_TYPE_SOFTWARE,
					 .size = sizeof(event),
					 .exclude_kernel = true };
	AUTO(close) int fd = (int)syscall(SYS_perf_event_open, &event, 0, -1, -1, 0);

	return fd < 0 ? -1 : 0;
}

static long store_key(char **args UNUSED)
{
	return syscall(SYS_add_key, "user", "probe", "x", 1, KEY_SPEC_PROCESS_KEYRING);
}

PROBE(add_key, 0)
{
	return in_child(store_key, args);
}

/* The value is the key's number. It lasts as long as the probe. */
PROBE(keep_key, 0)
{
	return store_key(args);
}

PROBE(invalidate_key, 1)
{
	return syscall(SYS_keyctl, KEYCTL_INVALIDATE, probe_number(args[0]));
}

/* The kernel then asks about the credentials that opened the file, which are not the task's. */
PROBE(read_with_new_credentials, 1)
{
	AUTO(close) int fd = open(args[0], O_RDONLY | O_CLOEXEC);

	return fd < 0 || prctl(PR_SET_KEEPCAPS, 0) ? -1 : read(fd, &(char){ 0 }, 1);
}

PROBE(make_device, 1)
{
	return mknod(args[0], S_IFCHR | S_IRUSR, NULL_DEVICE) ?: unlink(args[0]);
}

static long type_into_own_terminal(char **args UNUSED)
{
	int master, slave;

	if (openpty(&master, &slave, NULL, NULL, NULL) || setsid() < 0 ||
	    ioctl(slave, TIOCSCTTY, 0))
		return -1;
	return ioctl(slave, TIOCSTI, "x");
}

PROBE(terminal_input, 0)
{
	return in_child(type_into_own_terminal, args);
}

PROBE(open_terminal, 0)
{
	int master, slave;

	return openpty(&master, &slave, NULL, NULL, NULL) ?: close(master) ?: close(slave);
}

/* terminal_sigio fcntl|ioctl: on a new terminal, which has no process group to signal. */
PROBE(terminal_sigio, 1)
{
	AUTO(close) int master = -1;
	AUTO(close) int slave = -1;

	if (openpty(&master, &slave, NULL, NULL, NULL))
		return -1;
	signal(SIGIO, SIG_IGN);
	return streq(args[0], "fcntl") ? fcntl(slave, F_SETFL, O_ASYNC)
				       : ioctl(slave, FIOASYNC, &(int){ true });
}

PROBE(clone_into_cgroup, 1)
{
	AUTO(close) int cgroup = open(args[0], O_PATH | O_CLOEXEC);
	struct clone_args arguments = { .flags = CLONE_INTO_CGROUP,
					.exit_signal = SIGCHLD,
					.cgroup = cgroup };
	long child = cgroup < 0 ? -1 : syscall(SYS_clone3, &arguments, sizeof(arguments));

	if (child == 0)
		_exit(0);
	return child < 0 ? -1 : waitpid((pid_t)child, NULL, 0);
}

/* write_text PATH TEXT */
PROBE(write_text, 2)
{
	AUTO(close) int fd = open(args[0], O_WRONLY | O_CLOEXEC);

	return fd < 0 ? -1 : write(fd, args[1], strlen(args[1]));
}

PROBE(open_socket, 3)
{
	AUTO(close)
	int fd = socket(probe_number(args[0]), probe_number(args[1]), probe_number(args[2]));

	return fd < 0 ? -1 : 0;
}

PROBE(shm_create, 0)
{
	return shmget(IPC_PRIVATE, 1, S_IRUSR | S_IWUSR);
}

PROBE(sem_create, 0)
{
	int id = semget(IPC_PRIVATE, 1, S_IRUSR | S_IWUSR);

	if (id >= 0)
		semctl(id, 0, IPC_RMID);
	return id;
}

PROBE(msg_create, 0)
{
	int id = msgget(IPC_PRIVATE, S_IRUSR | S_IWUSR);

	if (id >= 0)
		msgctl(id, IPC_RMID, NULL);
	return id;
}

PROBE(shm_attach, 1)
{
	void *memory = shmat(probe_number(args[0]), NULL, 0);

	return memory == (void *)-1 ? -1 : shmdt(memory);
}

PROBE(shm_remove, 1)
{
	return shmctl(probe_number(args[0]), IPC_RMID, NULL);
}

PROBE(queue_open, 1)
{
	AUTO(close) int queue = mq_open(args[0], O_RDWR | O_CREAT, S_IRUSR | S_IWUSR, NULL);

	return queue < 0 ? -1 : 0;
}

PROBE(queue_unlink, 1)
{
	return mq_unlink(args[0]);
}

PROBE(kernel_log, 0)
{
	return klogctl(SYSLOG_ACTION_SIZE_BUFFER, NULL, 0);
}

/* with_session_key NAME PATH ARGUMENT...: runs a program in a new session keyring with that key. */
PROBE(with_session_key, 2)
{
	if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 ||
	    syscall(SYS_add_key, "user", args[0], "x", 1, KEY_SPEC_SESSION_KEYRING) < 0)
		return -1;
	return probe_spawn(args + 1, false);
}

PROBE(disk_command, 0)
{
	AUTO(close) int fd = open("/dev/null", O_RDWR | O_CLOEXEC);

	return admitted(ioctl(fd, SG_IO, NULL), ENOTTY);
}

/* As ptrace, but the probe itself is the tracer. */
PROBE(trace_child, 1)
{
	return seize(args);
}

/* script_table PIN fill|drain: adds or deletes rows of no process, until the kernel refuses. */
PROBE(script_table, 2)
{
	static const struct osbpf_script blank;
	const bool fills = streq(args[1], "fill");
	struct osbpf_script_key key = { .cgroup = UINT64_MAX };
	union bpf_attr attributes;
	AUTO(close) int map = -1;

	memset(&attributes, 0, sizeof(attributes));
	attributes.pathname = (uintptr_t)args[0];
	map = (int)syscall(SYS_bpf, BPF_OBJ_GET, &attributes, sizeof(attributes));
	memset(&attributes, 0, sizeof(attributes));
	attributes.map_fd = map;
	attributes.key = (uintptr_t)&key;
	attributes.value = fills ? (uintptr_t)&blank : 0;
	while (!syscall(SYS_bpf, fills ? BPF_MAP_UPDATE_ELEM : BPF_MAP_DELETE_ELEM, &attributes,
			sizeof(attributes)))
		key.pid++;
	return admitted(-1, fills ? E2BIG : ENOENT);
}
