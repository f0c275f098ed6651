# SPDX-License-Identifier: Apache-2.0
"""A sandbox, root or not, reaches no other process and none of the kernel's controls."""

import errno
import os
import signal
import socket
import stat

import pytest

from harness import BPF_LSM, LANDLOCK, wait_until
from harness.boundary import InCgroup, assert_allowed, attach, check, errnos, ways
from harness.boundary import confine  # noqa: F401
from harness.cgroups import cgroup_of
from harness.clients import outside
from harness.linux import CLONE_NEWNET, CLONE_NEWNS
from harness.process import ALICE, ROOT

# flake8: noqa: F811

NETLINK_KOBJECT_UEVENT = 15
CLONE_NEWUSER = 0x10000000


def reaching(pid):
    return [("kill", pid, signal.SIGCONT.value), ("pidfd_signal", pid), ("ptrace", pid),
            ("read_memory", pid), ("pidfd_getfd", pid), ("renice", pid), ("prlimit", pid),
            *(("read", f"/proc/{pid}/{entry}")
              for entry in ("environ", "cmdline", "root/etc/passwd")),
            ("open", f"/proc/{pid}/mem", os.O_RDWR), ("list", f"/proc/{pid}/fd"),
            ("list", f"/proc/{pid}/cwd")]


@ways()
def test_no_process_outside_is_within_reach(confine, backend, attached):
    inside = confine()
    victim = outside.prober(user=inside.user).process.pid
    refused = [*reaching(victim), ("aim_sigio", victim)]
    # Yama may keep a user from tracing; a root without CAP_SYS_RESOURCE cannot set limits.
    as_user, as_root = (errnos(outside, refused, user=user) for user in (inside.user, ROOT))
    assert_allowed({each: min(as_user[each], as_root[each]) for each in as_user})

    # Under `run` the victim has no number at all.
    check(inside, backend, refused=refused, also=[] if attached else [errno.ESRCH, errno.ENOENT])


@ways()
def test_its_own_children_are(confine):
    prober = confine().prober()
    child = prober("start_child").value
    # The tracer of `ptrace` is the probe's child, and so a sibling, which Yama may refuse.
    operations = [*(each for each in reaching(child) if each[0] != "ptrace"),
                  ("trace_child", child)]

    assert_allowed({each: prober(*each).errno for each in operations})


@ways("attached-root")
def test_one_sandbox_does_not_reach_another(confine, backend, sandbox, cgroup, machine):
    theirs = machine.child("theirs")
    attach(sandbox(user=ROOT), theirs)
    victim = InCgroup(theirs).prober().process.pid
    inside = confine()

    check(inside, backend, refused=reaching(victim))
    assert inside.box.denial("signal")
    theirs.destroy()


@ways(BPF_LSM, LANDLOCK)
def test_what_any_user_may_do_to_the_kernel_is_refused(confine, backend):
    refused = [("unshare", CLONE_NEWUSER), ("disk_command",),
               ("add_key",), ("open_socket", socket.AF_NETLINK.value, socket.SOCK_RAW.value,
                              NETLINK_KOBJECT_UEVENT)]
    assert_allowed(errnos(outside, refused))

    check(confine(), backend, also=[errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT, errno.EIO],
          refused=[*refused, ("terminal_input",), ("bpf",), ("perf",), ("fsopen",),
                   ("kernel_log",)],
          allowed=[("open_terminal",), ("shm_create",),
                   ("open_socket", socket.AF_NETLINK.value, socket.SOCK_RAW.value, 0)])


@ways()
def test_no_grant_opens_a_disk(confine, backend, place):
    """The numbers are of no device that exists, so opening them outside is ENXIO."""
    devices = place.directory("/dev/probe")
    kinds = {"block": (stat.S_IFBLK, 60), "scsi": (stat.S_IFCHR, 21), "other": (stat.S_IFCHR, 60)}
    for name, (kind, major) in kinds.items():
        os.mknod(devices / name, kind, os.makedev(major, 30000))
        (devices / name).chmod(0o666)
    reads = [("read", devices / name) for name in kinds]

    assert list(errnos(outside, reads).values()) == [errno.ENXIO] * 3
    assert list(errnos(confine(read_write=[devices]), reads).values()) == [
        errno.EACCES, errno.EACCES, errno.ENXIO]


@ways("attached-root")
def test_root_has_no_power_over_the_kernel(confine, backend, workdir, machine, cgroup):
    elsewhere = machine.child("elsewhere")
    disk = workdir / "disk"
    os.mknod(disk, stat.S_IFBLK | 0o600, os.stat("/dev/vda").st_rdev)
    segment = outside.probe("shm_create", user=ROOT).value
    refused = [("mount", "/mnt"), ("fsopen",), ("chroot", "/"), ("load_module",), ("kexec",),
               ("bpf",), ("perf",), ("add_key",), ("terminal_input",), ("kernel_log",),
               *(("unshare", flag) for flag in (CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWNET)),
               ("make_device", workdir / "null"), ("read", disk), ("chmod", "/dev/null", "0666"),
               ("open", "/proc/kcore", os.O_RDONLY), ("open", "/proc/sysrq-trigger", os.O_WRONLY),
               ("open", "/proc/sys/kernel/core_pattern", os.O_WRONLY),
               ("open", "/sys/kernel/profiling", os.O_WRONLY),
               ("open_socket", socket.AF_PACKET.value, socket.SOCK_RAW.value, 0),
               ("clone_into_cgroup", elsewhere), ("mkdir", elsewhere.path / "below"),
               ("write_text", elsewhere.path / "cgroup.procs", 0),
               ("shm_attach", segment), ("shm_remove", segment),
               ("shm_create",), ("sem_create",), ("msg_create",),
               ("read_with_new_credentials", "/proc/self/stack"),
               ("terminal_sigio", "fcntl"), ("terminal_sigio", "ioctl")]
    inside = confine(read_write=[workdir, "/dev", "/proc", "/sys"])

    check(inside, backend, refused=refused,
          allowed=[("create", workdir / "file"), ("chown", workdir), ("open_terminal",),
                   ("read_with_new_credentials", "/proc/self/status")])
    assert inside.box.denial("leave-cgroup")
    assert_allowed(errnos(outside, refused, user=ROOT))
    elsewhere.destroy()


@pytest.mark.backend(BPF_LSM)
def test_a_key_from_before_an_attach_cannot_be_destroyed(sandbox, cgroup):
    prober = InCgroup(cgroup).prober()
    key = prober("keep_key").value
    box = sandbox(user=ROOT)

    attach(box, cgroup)
    assert prober("invalidate_key", key).errno in (errno.EACCES, errno.EPERM)
    box.verb("detach", "--cgroup", cgroup).check()
    assert prober("invalidate_key", key).errno == 0


@ways()
def test_only_its_own_message_queues_are_usable(confine, backend, attached, place):
    queues, name = place.directory("/srv/queues"), f"/probe{os.getpid()}"
    place.mount("mqueue", queues, "mqueue", flags=0)
    inside = confine(read_write=["/srv"])
    by_name = [("queue_open", name), ("queue_open", f"{name}-new"), ("queue_unlink", name)]
    by_path = [("open", f"{queues}{name}", os.O_RDWR)]
    assert_allowed(errnos(outside, by_name[:1] + by_path, user=inside.user))
    try:
        check(inside, backend, refused=by_path + by_name if attached else by_path,
              allowed=by_name if backend == BPF_LSM and not attached else [])
        assert (queues / name[1:]).exists() and not (queues / f"{name[1:]}-new").exists()
    finally:
        outside.probe("queue_unlink", name, user=ROOT)


@pytest.mark.backend()
def test_a_workload_cannot_leave_its_cgroup(sandbox, backend, cgroup):
    delegated = cgroup.child("delegated")
    for path in (cgroup.path / "cgroup.procs", delegated.path / "cgroup.procs"):
        os.chown(path, ALICE.uid, ALICE.gid)
    leaving = [("clone_into_cgroup", delegated), ("write_text", delegated.path / "cgroup.procs", 0)]
    assert_allowed(errnos(outside, leaving, cgroup=cgroup))

    check(sandbox(read_write=[cgroup.path]), backend, refused=leaving, also=[errno.ENOENT],
          cgroup=cgroup)


@ways("attached-root")
def test_only_its_own_cgroup_files_are_readable(confine, backend, cgroup):
    check(confine(), backend, allowed=[("read", cgroup.path / "cgroup.events")],
          refused=[("read", cgroup_of() / "cgroup.events")])


@pytest.mark.backend(BPF_LSM)
def test_audit_mode_logs_and_refuses_nothing(sandbox, cgroup, place):
    secret = place("/data/secret", "text")
    victim = outside.prober(user=ROOT).process.pid
    box = sandbox(user=ROOT)
    attach(box, cgroup, "--audit")

    assert_allowed(errnos(InCgroup(cgroup), [("read", secret), ("kill", victim, 0),
                                             ("unshare", CLONE_NEWNS), ("unlink", secret)]))
    assert wait_until(lambda: "delete" in (log := box.verb("logs").check()) and str(secret) in log)
    assert box.status()["counters"]["files_denied"] == 0
