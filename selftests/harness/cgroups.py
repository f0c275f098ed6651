# SPDX-License-Identifier: Apache-2.0
"""Cgroups that a test run makes for itself."""

import os
from pathlib import Path

from . import wait_until


class Cgroup:
    """A new cgroup. It can stand wherever a path can."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir()
        # Opened here, as root, so that a child can enter after it has changed user.
        self._procs = os.open(self.path / "cgroup.procs", os.O_WRONLY)

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def child(self, name):
        return Cgroup(self.path / name)

    def enter(self, pid=0):
        os.write(self._procs, str(pid).encode())

    def delegate_controllers(self):
        available = (self.path / "cgroup.controllers").read_text().split()
        (self.path / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in available))

    def pids(self):
        """The processes in it and below it."""
        found = []
        for directory, _, _ in os.walk(self.path):
            try:
                found += map(int, Path(directory, "cgroup.procs").read_text().split())
            except OSError:  # Removed meanwhile.
                pass
        return found

    def destroy(self):
        """Kills all in it and below it, and removes it."""
        os.close(self._procs)
        if not self.path.exists():
            return
        (self.path / "cgroup.kill").write_text("1")
        wait_until(self._remove_tree, f"{self} to empty")

    def _remove_tree(self):
        try:
            for directory, _, _ in os.walk(self.path, topdown=False):
                os.rmdir(directory)
        except OSError:
            return False
        return True


def cgroup_of(pid="self"):
    """The directory of a process's cgroup."""
    mounts = map(str.split, Path("/proc/self/mounts").read_text().splitlines())
    root = next(fields[1] for fields in mounts if fields[2] == "cgroup2")
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    return Path(root + next(line for line in lines if line.startswith("0::")).removeprefix("0::"))
