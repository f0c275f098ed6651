# SPDX-License-Identifier: Apache-2.0
"""The test accounts, and starting commands as them."""

import dataclasses
import os
import shlex
import subprocess
from pathlib import Path

from . import PATIENCE

OSBPF_GID = 61000


@dataclasses.dataclass(frozen=True)
class User:
    name: str
    uid: int
    groups: tuple = ()

    @property
    def gid(self):
        return self.uid

    @property
    def home(self):
        return Path("/home", self.name) if self.uid else Path("/root")


ROOT = User("root", 0)
ALICE = User("alice", 61001, (OSBPF_GID,))  # The caller, unless a test names another.
BOB = User("bob", 61002, (OSBPF_GID,))
CAROL = User("carol", 61003)  # Not in the group osbpf.
USERS = (ALICE, BOB, CAROL)


class Result(subprocess.CompletedProcess):
    def __repr__(self):
        return (f"<{shlex.join(self.args)}: status {self.returncode}\n"
                f"stdout: {self.stdout}\nstderr: {self.stderr}>")

    def check(self):
        """Returns the output of a command that must have succeeded."""
        assert self.returncode == 0, self
        return self.stdout


def _launch_options(user=ALICE, env=None, cgroup=None, **options):
    environment = {**os.environ, "HOME": user.home, "USER": user.name, "LOGNAME": user.name,
                   **(env or {})}
    if user != ROOT:
        options.update(user=user.uid, group=user.gid, extra_groups=user.groups)
    if cgroup:
        options.update(preexec_fn=cgroup.enter)
    return {"text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE,
            "env": {name: str(value) for name, value in environment.items()}, **options}


def run(*command, timeout=PATIENCE, **options):
    """Runs a command to its end. Takes user=, env= (additions), cgroup= and subprocess's own."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(list(map(str, command)), timeout=timeout, **_launch_options(**options))
    return Result(done.args, done.returncode, done.stdout, done.stderr)


_started = []


def popen(*command, **options):
    """Starts a command with pipes on its stdio. It is killed at the end of the test."""
    options.setdefault("stdin", subprocess.PIPE)
    _started.append(subprocess.Popen(list(map(str, command)), **_launch_options(**options)))
    return _started[-1]


def ask(process, line):
    """Sends a line to a started command, and returns the line that it answers with."""
    process.stdin.write(line + "\n")
    process.stdin.flush()
    answer = process.stdout.readline()
    assert answer, f"{process.args} ended: {process.stderr.read()}"
    return answer.strip()


def kill_started():
    while _started:
        process = _started.pop()
        process.kill()
        process.wait()
        for stream in filter(None, (process.stdout, process.stderr, process.stdin)):
            try:
                stream.close()
            except BrokenPipeError:
                pass
