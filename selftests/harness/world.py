# SPDX-License-Identifier: Apache-2.0
"""Moves this process into a private machine, so that nothing a test does reaches the host.

It has its own cgroup, its own network and IPC namespaces, and a root on tmpfs. /usr and /etc
are the host's under a throwaway overlay; the checkout is read-only, at its usual path.
"""

import contextlib
import os
import shutil
import signal
import stat
import tempfile
from pathlib import Path

from . import BUILD, CHECKOUT, GUEST, REPORTS, SHARED, linux
from .cgroups import Cgroup, cgroup_of
from .process import ALICE, OSBPF_GID, ROOT, USERS

PROBE = Path("/usr/local/bin/probe")
DISK = Path("/srv/disk")  # On the file system of the host's /var/tmp.

SYSTEM_DIRECTORIES = ("usr", "etc", "bin", "sbin", "lib", "lib64")
DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
ENVIRONMENT = {"PATH": f"{BUILD}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
               "HOME": "/root", "LANG": "C.UTF-8", "TERM": "xterm"}


@contextlib.contextmanager
def private_machine():
    """Yields the cgroup that holds this process and all that it starts. There is no way back."""
    if os.geteuid() != 0:
        raise PermissionError("this needs root, to make namespaces and load BPF programs")
    os.umask(0o022)
    outside = Path(tempfile.mkdtemp(prefix="osbpf-selftest.", dir="/var/tmp"))
    home_cgroup = cgroup_of()
    cgroup = Cgroup(home_cgroup / outside.name)
    with _janitor(cgroup, outside):
        cgroup.delegate_controllers()
        cgroup.child("runner").enter()
        try:
            linux.unshare(linux.CLONE_NEWNS | linux.CLONE_NEWNET | linux.CLONE_NEWIPC)
            _enter_private_root(outside)
            _furnish()
            yield cgroup
        finally:
            (home_cgroup / "cgroup.procs").write_text("0")


@contextlib.contextmanager
def _janitor(cgroup, directory):
    """A process outside that cleans up when this one is done, even if it is killed."""
    finished, running = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.close(running)
            os.read(finished, 1)
            cgroup.destroy()
            shutil.rmtree(directory)
        finally:
            os._exit(0)
    os.close(finished)
    try:
        yield
    finally:
        os.close(running)
        os.waitpid(pid, 0)


def _enter_private_root(outside):
    root = outside / "root"

    def inside(path):
        directory = root / str(path).lstrip("/")
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    linux.mount(None, "/", flags=linux.MS_REC | linux.MS_PRIVATE)
    linux.mount("root", inside("/"), "tmpfs", options="mode=755")
    for host in (Path("/", name) for name in SYSTEM_DIRECTORIES):
        if host.is_symlink():
            (root / host.name).symlink_to(host.readlink())
        elif host.exists():
            linux.overlay(host, inside(host), root / "run/layers" / host.name)
    for path in ("/tmp", "/var/tmp"):
        linux.mount("tmpfs", inside(path), "tmpfs")
    for path in ("/opt", "/mnt", "/var/log", "/var/lib"):
        inside(path)
    for path in ("/proc", "/sys", *(("/dev", "/run/guest") if GUEST else ())):
        linux.bind(path, inside(path))
    if not GUEST:
        _make_devices(inside("/dev"))
    (outside / "disk").mkdir()
    linux.bind(outside / "disk", inside(DISK))
    for path in filter(Path.exists, (CHECKOUT, SHARED)):
        linux.bind(path, inside(path), read_only=True)
    if REPORTS.exists() and not GUEST:
        linux.bind(REPORTS, inside(REPORTS))

    os.chdir(root)
    linux.pivot_root(".", ".")
    linux.umount(".")
    os.chdir("/")
    # As systemd leaves it; the peer groups are new, so nothing propagates to the host.
    linux.mount(None, "/", flags=linux.MS_REC | linux.MS_SHARED)


def _make_devices(dev):
    linux.mount("dev", dev, "tmpfs", options="mode=755")
    for name in DEVICES:
        os.mknod(dev / name, stat.S_IFCHR, os.stat(f"/dev/{name}").st_rdev)
        (dev / name).chmod(0o666)
    for name in ("pts", "shm"):
        (dev / name).mkdir()
    linux.mount("devpts", dev / "pts", "devpts", options="gid=5,mode=620,ptmxmode=666")
    linux.mount("tmpfs", dev / "shm", "tmpfs")
    os.mknod(dev / "ptmx", stat.S_IFCHR, os.makedev(5, 2))
    (dev / "ptmx").chmod(0o666)
    for name, target in dict(fd="/proc/self/fd", stdin="fd/0", stdout="fd/1",
                             stderr="fd/2").items():
        (dev / name).symlink_to(target)


def replace_file(path, text):
    """Writes a new file even where the host has a link."""
    Path(path).unlink(missing_ok=True)
    Path(path).write_text(text)


def _furnish():
    def add_entries(path, entries):
        names = {entry.partition(":")[0] for entry in entries}
        kept = [line for line in Path(path).read_text().splitlines()
                if line.partition(":")[0] not in names]
        replace_file(path, "\n".join(kept + entries) + "\n")

    members = ",".join(user.name for user in USERS if OSBPF_GID in user.groups)
    add_entries("/etc/passwd", [f"{u.name}:x:{u.uid}:{u.gid}::{u.home}:/bin/sh" for u in USERS])
    add_entries("/etc/group", [f"osbpf:x:{OSBPF_GID}:{members}",
                               *(f"{user.name}:x:{user.gid}:" for user in USERS)])
    for user in (ROOT, *USERS):
        user.home.mkdir(parents=True, exist_ok=True)
        os.chown(user.home, user.uid, user.gid)
    replace_file("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
    replace_file("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n")
    for settings in ("/etc/pip.conf", "/etc/npmrc", "/usr/etc/npmrc", "/etc/gitconfig"):
        Path(settings).unlink(missing_ok=True)  # They may name the host's mirrors.
    Path("/var/run").symlink_to("/run")
    shutil.copy(BUILD / "selftests/bin/probe", PROBE)

    kept = {name: value for name, value in os.environ.items() if name.startswith("PYTEST_")}
    os.environ.clear()
    os.environ.update(ENVIRONMENT, **kept)
    tempfile.tempdir = None


class Placer:
    """Puts files anywhere in the private root, and later puts back what was there."""

    def __init__(self):
        self._undo = contextlib.ExitStack()

    def __call__(self, path, content="", mode=0o644, owner=ALICE):
        """Content is text, bytes, or the Path of a file to copy with its mode."""
        path = self._claim(path, owner)
        if isinstance(content, Path):
            shutil.copy(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            path.chmod(mode)
        os.chown(path, owner.uid, owner.gid)
        return path

    def program(self, path, content):
        return self(path, content, 0o755, ROOT)

    def directory(self, path, owner=ALICE):
        path = self._claim(path, owner)
        path.mkdir()
        os.chown(path, owner.uid, owner.gid)
        return path

    def symlink(self, path, target):
        path = self._claim(path, ROOT)
        path.symlink_to(target)
        return path

    def mount(self, source, target, filesystem=None, flags=linux.MS_BIND, options=None):
        linux.mount(source, target, filesystem, flags, options)
        self._undo.callback(linux.umount, target)

    def restore(self):
        self._undo.close()

    def _claim(self, path, owner):
        path = Path(path).absolute()
        if not path.parent.exists():
            self.directory(path.parent, owner)
        if os.path.lexists(path):
            aside = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
            self._undo.callback(path.rename(aside).rename, path)
        self._undo.callback(remove, path)
        return path


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
