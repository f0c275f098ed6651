# SPDX-License-Identifier: Apache-2.0
"""The probe and curl, driven in the same way inside a sandbox and outside."""

import errno
import json
from typing import NamedTuple

from . import process
from .world import PROBE

CURL = "/usr/bin/curl"
PYTHON = "/usr/bin/python3"


class Outcome(NamedTuple):
    errno: int
    value: int

    def __repr__(self):
        return errno.errorcode.get(self.errno, f"ok({self.value})")


class Reply(NamedTuple):
    status: int  # 0 if there was no HTTP reply.
    body: str
    exit_status: int
    stderr: str

    def json(self):
        return json.loads(self.body)


def _encode(operation):
    return "\t".join(map(str, operation))


def _decode(line):
    return Outcome(*map(int, line.split()))


class Prober:
    """A probe that stays alive, with the descriptors that it opened, between operations."""

    def __init__(self, started):
        self.process = started
        self("getpid")

    def __call__(self, *operation):
        return _decode(process.ask(self.process, _encode(operation)))

    def close(self):
        self.process.communicate()


class Clients:
    """Runs commands unconfined; Sandbox overrides `run` and `popen`, which take the options."""

    run = staticmethod(process.run)
    popen = staticmethod(process.popen)

    def sh(self, script, **options):
        return self.run("/bin/sh", "-ec", script, **options)

    def probe(self, *operation, **options):
        return self.probes([operation], **options)[0]

    def probes(self, operations, program=PROBE, **options):
        """Does the operations in order, in one process."""
        lines = "".join(_encode(operation) + "\n" for operation in operations)
        result = self.run(program, input=lines, **options)
        outcomes = list(map(_decode, result.check().splitlines()))
        assert len(outcomes) == len(operations), result
        return outcomes

    def prober(self, program=PROBE, **options):
        return Prober(self.popen(program, **options))

    def curl(self, *arguments, program=CURL, **options):
        result = self.run(program, "-sS", "--path-as-is", "--globoff", "-w", "\n%{http_code}",
                          *arguments, **options)
        body, _, status = result.stdout.rpartition("\n")
        assert status.isdigit(), result
        return Reply(int(status), body, result.returncode, result.stderr)


outside = Clients()
