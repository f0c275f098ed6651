# SPDX-License-Identifier: Apache-2.0
"""What file rules cost: in guests, instructions under each back end; natively, time."""

import functools
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from harness import BPF_LSM, GUEST, LANDLOCK, world
from harness.clients import PYTHON, outside
from harness.process import ROOT

from .lab import milliseconds, nanoseconds
from .rows import Row, in_turn

SETTLE_SECONDS = 30  # Of the guest's, for the work that follows a boot or a start.
DIRECTORIES, FILES_EACH = 40, 25
C_SOURCES = 3
C_SOURCE = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int copy%d(const char *text) { char *copy = strdup(text); return puts(copy); }
"""
MODULES = "argparse, asyncio, decimal, email.message, http.client, json, logging, unittest"

WORKLOADS = {
    "`git status`, 1,000 files": ["/usr/bin/git", "-C", "tree", "status"],
    "`tar -x`, 1,000 files, to disk": ["/usr/bin/tar", "-xf", "tree.tar", "-C", "disk"],
    "`tar -x`, 1,000 files, to tmpfs": ["/usr/bin/tar", "-xf", "tree.tar", "-C", "memory"],
    "C build": ["/bin/sh", "-c", "cd sources && gcc -O2 -shared -fPIC *.c"],
    "Python imports": [PYTHON, "-c", f"import {MODULES}"],
}


def lay_out_workloads(place):
    for directory in range(DIRECTORIES):
        for file in range(FILES_EACH):
            path = place(f"tree/src/part{directory}/file{file}.c", f"int value{file};\n" * 250)
            os.utime(path, (0, 0))  # Or git would doubt its index, and read them all.
    for number in range(C_SOURCES):
        place(f"sources/source{number}.c", C_SOURCE % number)
    place.directory("memory")
    disk = outside.run("/run/guest/scratch", "ext4", user=ROOT).check() if GUEST else world.DISK
    place.mount(place.directory(Path(str(disk).strip(), "unpacked")), place.directory("disk"))
    outside.sh("tar -cf tree.tar -C tree src; cd tree; git init -q; git add .; "
               "git -c user.name=A -c user.email=a@example.com commit -qm first").check()


def run_workload(probe, command, clock="time"):
    if "-xf" in command and (unpacked := Path(command[-1], "src")).exists():
        # Not deleted: ext4 would then search past each inode that it has just freed.
        unpacked.rename(tempfile.mkdtemp(dir=unpacked.parent))
    return milliseconds(probe, "succeed", *command, clock=clock)


def copy_into_memory(command):
    """Every open of a host file is a costly 9p call, which would dilute the overhead measured."""
    trace = outside.run("strace", "-fqz", "-e", "trace=openat,execve", *command).stderr
    for path in map(Path, set(re.findall(r'"(/(?:usr|etc|lib|bin)[^"]*)"', trace))):
        if path.is_file():
            path.chmod(path.stat().st_mode)  # Makes the overlay copy it up.


def time_landlock(lab):
    lay_out_workloads(lab.place)
    probes = lab.osbpf.sandbox(backend=LANDLOCK).prober(), outside.prober()
    for work, command in WORKLOADS.items():
        ours, bare = in_turn(31, *(functools.partial(run_workload, p, command) for p in probes))
        yield Row(f"{work}, Landlock", "ms", ours, "bare", bare, at_most=1.03)


def count_calls(probe, *operation):
    """Batches are short, so that the median is one that no timer interrupt fell in."""
    return [nanoseconds(probe, *operation, repeats=20) for _ in range(15)]


def count_workloads(probe):
    """By CPU time, because the guest's clock leaps ahead whenever it waits for the host."""
    return [in_turn(3, functools.partial(run_workload, probe, command, "children_time"))[0]
            for command in WORKLOADS.values()]


def added(samples, bare):
    return [sample - statistics.median(bare) for sample in samples]


def prepare_guest(lab):
    lay_out_workloads(lab.place)
    for command in WORKLOADS.values():
        copy_into_memory(command)
    time.sleep(SETTLE_SECONDS)


def workload_rows(backend, probe, bare):
    for work, inside, without in zip(WORKLOADS, count_workloads(probe), bare):
        yield Row(f"{work}, {backend}", "M insns", inside, "bare", without, at_most=1.03)


def count_landlock(lab):
    prepare_guest(lab)
    bare = count_workloads(outside.prober())
    yield from workload_rows("Landlock", lab.osbpf.sandbox(backend=LANDLOCK).prober(), bare)


def count_bpf_lsm(lab):
    """Bare and peer come first here: osbpf's hooks see every process once it has started."""
    files = {depth: lab.place(Path(*"abcdefgh"[:depth - 1], "file"), "x") for depth in (1, 9)}
    prepare_guest(lab)

    def count_opens(probe):
        return {depth: count_calls(probe, "open_close", file) for depth, file in files.items()}

    bystander, peer = outside.prober(), outside.prober()
    assert peer("become_peer", Path.cwd()).errno == 0 and peer("read", "/etc/passwd").errno != 0
    read_write = ("read_write", bystander("open", files[1], os.O_RDWR).value)
    bare, under_peer = count_opens(bystander), count_opens(peer)
    bare_read_write = count_calls(bystander, *read_write)
    bare_workloads = count_workloads(bystander)

    confined = lab.osbpf.sandbox(backend=BPF_LSM).prober()
    time.sleep(SETTLE_SECONDS)
    ours, beside = count_opens(confined), count_opens(bystander)
    for depth in files:
        yield Row(f"Added to `open`+`close`, BPF-LSM, depth {depth}", "insns",
                  added(ours[depth], bare[depth]), "Landlock + seccomp",
                  added(under_peer[depth], bare[depth]), at_most=0.7)
    yield Row("Added to `open`+`close` outside every sandbox", "insns", added(beside[9], bare[9]),
              at_most=300)
    yield Row("Added to `read`+`write` outside every sandbox", "insns",
              added(count_calls(bystander, *read_write), bare_read_write), at_most=300)
    yield from workload_rows("BPF-LSM", confined, bare_workloads)


measure = {None: time_landlock, "6.12-nobpf": count_landlock}.get(GUEST, count_bpf_lsm)
