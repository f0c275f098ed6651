# SPDX-License-Identifier: Apache-2.0
"""For tests of the file and process boundary: each way to be confined, and what a refusal is."""

import errno

import pytest

from . import BPF_LSM, LANDLOCK, process
from .clients import Clients
from .process import ROOT

# Under Landlock, read-only mounts and seccomp refuse too, each with an errno of its own.
REFUSALS = {BPF_LSM: {errno.EACCES, errno.EPERM},
            LANDLOCK: {errno.EACCES, errno.EPERM, errno.EROFS, errno.EXDEV, errno.EBUSY,
                       errno.ENOSYS}}

_WAYS = {BPF_LSM: (BPF_LSM, False), LANDLOCK: (LANDLOCK, False), "attached-root": (BPF_LSM, True)}


def ways(*names):
    """Runs a test, here and in the guests, once for each way; give it the `confine` fixture."""
    names = names or tuple(_WAYS)
    parametrize = pytest.mark.parametrize("forced_backend,attached", [_WAYS[n] for n in names],
                                          ids=names, indirect=["forced_backend"])
    return lambda test: pytest.mark.guest(parametrize(test))


class InCgroup(Clients):
    """Starts commands in a cgroup, as one user."""

    def __init__(self, cgroup, user=ROOT):
        self.user = user
        self._options = {"cgroup": cgroup, "user": user}

    def run(self, *command, **options):
        return process.run(*command, **{**self._options, **options})

    def popen(self, *command, **options):
        return process.popen(*command, **{**self._options, **options})


def attach(box, cgroup, *options):
    return box.verb("attach", "--cgroup", cgroup, *options).check()


@pytest.fixture
def confine(sandbox, cgroup, attached):
    """As `sandbox`, for the test's way. The result has `user`, and the Sandbox as `box`."""
    def make(**fields):
        if attached:
            box = sandbox(user=ROOT, **fields)
            attach(box, cgroup)
        else:
            box = sandbox(**fields)
        confined = InCgroup(cgroup) if attached else box
        confined.box = box
        return confined

    return make


def errnos(clients, operations, **options):
    """Each operation's errno, by operation."""
    operations = [tuple(map(str, operation)) for operation in operations]
    outcomes = clients.probes(operations, **options)
    return {operation: outcome.errno for operation, outcome in zip(operations, outcomes)}


def _exceptions(results, expected):
    return {operation: errno.errorcode.get(number, "allowed")
            for operation, number in results.items() if number not in expected}


def assert_allowed(results):
    assert not (wrong := _exceptions(results, {0})), wrong


def assert_refused(results, backend, also=()):
    assert not (wrong := _exceptions(results, {*REFUSALS[backend], *also})), wrong


def check(clients, backend, allowed=(), refused=(), also=(), **options):
    """Does the refused operations and then the allowed ones, in one process."""
    results = errnos(clients, [*refused, *allowed], **options)
    for operations, expected in ((refused, {*REFUSALS[backend], *also}), (allowed, {0})):
        chosen = {key: results[key] for key in (tuple(map(str, each)) for each in operations)}
        assert not (wrong := _exceptions(chosen, expected)), wrong
