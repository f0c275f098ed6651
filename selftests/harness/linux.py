# SPDX-License-Identifier: Apache-2.0
"""The system calls that Python lacks."""

import ctypes
import os
import socket
import stat

CLONE_NEWNS, CLONE_NEWIPC, CLONE_NEWNET = 0x20000, 0x8000000, 0x40000000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 0x1, 0x20, 0x1000, 0x4000
MS_PRIVATE, MS_SHARED = 0x40000, 0x100000
MNT_DETACH = 2

SYS_PIDFD_GETFD = 438

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name, *arguments):
    converted = [os.fsencode(item) if isinstance(item, (str, os.PathLike)) else item
                 for item in arguments]
    if getattr(_libc, name)(*converted) != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}{arguments}: {os.strerror(code)}")


def unshare(flags):
    _call("unshare", flags)


def setns(fd):
    _call("setns", fd, 0)


def pivot_root(new_root, put_old):
    _call("pivot_root", new_root, put_old)


def mount(source, target, filesystem=None, flags=0, options=None):
    _call("mount", source, target, filesystem, ctypes.c_ulong(flags), options)


def umount(target):
    _call("umount2", target, MNT_DETACH)


def bind(source, target, read_only=False):
    mount(source, target, flags=MS_BIND | MS_REC)
    if read_only:
        mount(None, target, flags=MS_BIND | MS_REMOUNT | MS_RDONLY)


def overlay(lower, target, layers):
    """Mounts a writable view of `lower`, whose changes go below the new directory `layers`."""
    for name in ("upper", "work"):
        (layers / name).mkdir(parents=True)
    mount("overlay", target, "overlay",
          options=f"lowerdir={lower},upperdir={layers}/upper,workdir={layers}/work")


def sockets_of(pid):
    """Copies of the process's sockets, which the caller closes."""
    pidfd = os.pidfd_open(pid)
    copies = [_libc.syscall(SYS_PIDFD_GETFD, pidfd, int(fd), 0)
              for fd in os.listdir(f"/proc/{pid}/fd")]
    os.close(pidfd)
    for fd in copies:
        if fd >= 0 and stat.S_ISSOCK(os.fstat(fd).st_mode):
            yield socket.socket(fileno=fd)
        elif fd >= 0:
            os.close(fd)


def descriptor_details(pid):
    """The fdinfo of each of a process's descriptors, but for those that it closes meanwhile."""
    for fd in os.listdir(f"/proc/{pid}/fdinfo"):
        try:
            with open(f"/proc/{pid}/fdinfo/{fd}") as details:
                yield details.read()
        except FileNotFoundError:
            continue
