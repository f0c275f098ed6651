# SPDX-License-Identifier: Apache-2.0
"""What every benchmark is given, and the clocks that they share."""

import contextlib
import functools
import itertools
import os
import re
import time
from pathlib import Path

from harness import process, world
from harness.clients import outside
from harness.instance import OSBPF, Instance

SETTLE_SECONDS = 0.1  # For work that follows a reply, such as writing the audit log.

_numbers = itertools.count(1)


class Lab(contextlib.ExitStack):
    def __init__(self, machine, internet):
        super().__init__()
        self.internet = internet
        self.place = world.Placer()
        self._machine = machine
        os.chdir(self.place.directory("/srv/bench"))
        for undo in (self.place.restore, internet.reset, process.kill_started):
            self.callback(undo)

    @functools.cached_property
    def osbpf(self):
        """Starts on first use, so that what is measured before is bare."""
        instance = Instance(self._machine)
        self.callback(instance.close)
        return instance.start()

    def cgroup(self):
        made = self._machine.child(f"bench{next(_numbers)}")
        self.callback(made.destroy)
        return made

    def command_timer(self, user=process.ALICE):
        """Returns a function that gives the milliseconds of one osbpf command."""
        probe = outside.prober(env=self.osbpf.env, user=user)
        return lambda *arguments: milliseconds(probe, "succeed", OSBPF, *arguments)


def nanoseconds(probe, *operation, repeats=1, clock="time"):
    outcome = probe(clock, repeats, *operation)
    assert outcome.errno == 0, (operation, outcome)
    return outcome.value


def milliseconds(probe, *operation, **options):
    return nanoseconds(probe, *operation, **options) / 1e6


def cpu_seconds(cgroup, action):
    """The CPU time that everything in the cgroup takes because of the action."""
    def used():
        time.sleep(SETTLE_SECONDS)
        return int(re.search(r"usage_usec (\d+)", Path(cgroup, "cpu.stat").read_text())[1]) / 1e6

    before = used()
    action()
    return used() - before
