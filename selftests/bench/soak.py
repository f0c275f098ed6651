# SPDX-License-Identifier: Apache-2.0
"""Usage: python3 -m bench.soak SECONDS. docs/testing.md says what it does and demands."""

import collections
import contextlib
import itertools
import json
import os
import random
import resource
import sys
import time
from pathlib import Path

from harness import CLIENTS, PATIENCE, wait_until, world
from harness.clients import PYTHON, outside
from harness.instance import endpoint, policy, policy_file
from harness.internet import Internet
from harness.process import ROOT

from .lab import Lab
from .memory import add_users, kilobytes_by_holder

SANDBOXES, USERS = 100, 10
LOG_DISK = "32m"
FAULT_SECONDS = 2
RELOADS_AT_ONCE = 20
SHARE_WITH_KILLS = 2 / 3
MEMORY_SLACK_KB = 12 << 10  # A few live blocks keep the pages that they are on.
TRIM_SECONDS = 5  # Both programs give memory back a little after an unload.
PROGRAMS = ("controller", "proxy")


def listen_only(connection):
    while connection.recv(1 << 16):
        pass


class Soak:
    def __init__(self, lab):
        self.lab, self.osbpf = lab, lab.osbpf
        self.random = random.Random(1)
        self.workers = []
        internet = lab.internet
        self.api, opaque = internet.site("api.example"), internet.site("opaque.example")
        self.forbidden = [internet.tcp("forbidden.example", port) for port in (443, 7000)]
        internet.tcp("direct.example", 7000)
        internet.tcp("silent.example", 80, listen_only)
        lab.place("/data/secret", "secret")
        endpoints = [endpoint(self.api, access="read-only"), endpoint(opaque, tls="skip"),
                     endpoint("direct.example", 7000, protocol="tcp"),
                     endpoint("silent.example", 80), endpoint("*.wild.example")]
        self.policies = [policy_file(policy(endpoints=[*extra, *endpoints]))
                         for extra in ([], [endpoint("another.example")])]

        self.osbpf("shutdown", user=ROOT).check()
        self.log_disk = lab.place.directory(self.osbpf.state_dir / "audit", ROOT)
        lab.place.mount("log", self.log_disk, "tmpfs", 0, f"size={LOG_DISK},mode=700")
        self.osbpf.start()

    def start_workers(self, seconds):
        script = self.lab.place("worker.py", CLIENTS / "soak_worker.py")
        for user in add_users(self.lab, USERS) * (SANDBOXES // USERS):
            box = self.osbpf.sandbox(self.policies[0], user=user)
            self.workers.append(box.popen(PYTHON, "-S", script, self.forbidden[0].address,
                                          seconds + 10 * PATIENCE))
            assert self.workers[-1].stdout.readline() == "ready\n"

    def stop_workers(self):
        counts = collections.Counter()
        for worker in self.workers:
            worker.stdin.close()
        for worker in self.workers:
            output = worker.stdout.read()
            assert worker.wait() == 0, worker.stderr.read()
            counts.update(json.loads(output))
        self.osbpf.unload_sandboxes()
        return counts

    def reload_policies(self):
        for box in self.random.sample(self.osbpf.sandboxes, RELOADS_AT_ONCE):
            box.reload(self.random.choice(self.policies))

    def kill_proxy(self):
        self.osbpf.crash("proxy")

    def kill_controller(self):
        self.osbpf.crash("controller")
        time.sleep(FAULT_SECONDS)
        self.osbpf.start()

    def fill_log_disk(self):
        filler = self.log_disk / "filler"
        with open(filler, "wb", 0) as file, contextlib.suppress(OSError):
            while file.write(bytes(1 << 20)):
                pass
        time.sleep(FAULT_SECONDS)
        filler.unlink()

    def exhaust_descriptors(self):
        """Only the soft limit moves, and as the process's own user, which needs no privilege."""
        def set_limit(pid, soft):
            owner = Path(f"/proc/{pid}/status").read_text().split("Uid:")[1].split()[0]
            outside.run("setpriv", "--reuid", owner, "--regid", owner, "--clear-groups", "prlimit",
                        "--pid", pid, f"--nofile={soft}:", user=ROOT).check()

        pids = [self.osbpf.pid(program) for program in PROGRAMS]
        for pid in pids:
            used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
            set_limit(pid, next(fd for fd in itertools.count() if fd not in used))
        time.sleep(FAULT_SECONDS)
        for pid in set(pids) & set(self.osbpf.cgroup.pids()):
            set_limit(pid, resource.getrlimit(resource.RLIMIT_NOFILE)[1])

    def flood_names(self):
        print("flood", file=self.random.choice(self.workers).stdin, flush=True)

    def add_idle_peers(self):
        print("idle", file=self.random.choice(self.workers[:10]).stdin, flush=True)

    def inject_faults(self, seconds):
        kills = (self.kill_proxy, self.kill_controller)
        others = (self.reload_policies, self.fill_log_disk, self.exhaust_descriptors,
                  self.flood_names, self.add_idle_peers)
        counts = collections.Counter()
        for faults, share in ((kills + others, SHARE_WITH_KILLS), (others, 1 - SHARE_WITH_KILLS)):
            deadline = time.monotonic() + seconds * share
            while time.monotonic() < deadline:
                for fault in self.random.sample(faults, len(faults)):
                    fault()
                    counts[fault.__name__] += 1
                    time.sleep(FAULT_SECONDS)
        return counts

    def memory(self):
        """Leaves out mapped files: the audit queue's fixed 8 MB come in as it first goes round."""
        return kilobytes_by_holder(self.lab, field="Pss_Anon")

    def holdings(self):
        """How many descriptors each program has, and how many entries each map that can grow."""
        def bpftool(verb, pin):
            return json.loads(outside.run("bpftool", "-j", "map", verb, "pinned", pin,
                                          user=ROOT).stdout)

        held = {f"descriptors of the {program}":
                len(os.listdir(f"/proc/{self.osbpf.pid(program)}/fd")) for program in PROGRAMS}
        for pin in filter(Path.is_file, (self.osbpf.state_dir / "bpf").iterdir()):
            if bpftool("show", pin).get("type") in ("hash", "lpm_trie"):
                held[f"entries of {pin.name}"] = len(bpftool("dump", pin))
        return held


def faults_found(soak, seconds):
    held, memory = soak.holdings(), soak.memory()
    soak.start_workers(seconds)
    injected = soak.inject_faults(seconds)
    counts = soak.stop_workers()
    for name, count in sorted({**injected, **counts}.items()):
        print(f"{count:8} {name}")

    yield from (name for name in counts if name.startswith("forbidden") and "succeeded" in name)
    if set(soak.api.seen) != {"GET /item"} or any(each.connections for each in soak.forbidden):
        yield "something forbidden reached a server"
    if any(name.endswith("forbidden.example") for name in soak.lab.internet.queries):
        yield "a forbidden name reached the name server"

    def grown():
        return [f"{name}: {held[name]} at first, {count} now"
                for name, count in soak.holdings().items() if count > held[name]]

    with contextlib.suppress(TimeoutError):
        wait_until(lambda: not grown())
    yield from grown()
    time.sleep(TRIM_SECONDS)
    memory_now = soak.memory()
    for holder in memory:
        print(f"memory of {holder}: {memory[holder]:,} KB at first, {memory_now[holder]:,} KB now")
    if memory_now.total() > memory.total() + MEMORY_SLACK_KB:
        yield "memory did not return"


def main(seconds):
    with world.private_machine() as machine, Lab(machine, Internet()) as lab:
        soak = Soak(lab)
        try:
            faults = list(faults_found(soak, seconds))
        finally:
            print(soak.osbpf.log(), end="")
    print(*(f"FAILED: {fault}" for fault in faults) if faults else ["passed"], sep="\n")
    return 1 if faults else 0


sys.exit(main(float(sys.argv[1])))
