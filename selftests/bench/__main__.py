# SPDX-License-Identifier: Apache-2.0
"""Usage: python3 -m bench [PART...]. Prints the table of docs/performance.md."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

from harness import CHECKOUT, GUEST, world
from harness.internet import Internet

from .lab import Lab
from .rows import HEADER

GUEST_PART = "instructions"
PARTS = (GUEST_PART, "files", "network", "control", "memory", "growth")


def measure_here(parts):
    with world.private_machine() as machine:
        internet = Internet()
        for part in parts:
            with Lab(machine, internet) as lab:
                for row in importlib.import_module(f"bench.{part}").measure(lab):
                    print(row, flush=True)


def main(parts):
    if GUEST:
        return measure_here(parts)
    if not set(parts) <= set(PARTS):
        sys.exit(f"the parts are {', '.join(PARTS)}")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    print(f"{processor}, {len(os.sched_getaffinity(0))} cores, Linux {os.uname().release}\n\n"
          f"{HEADER}", flush=True)
    for boot in ([], ["--no-bpf-lsm"]) if GUEST_PART in parts else ():
        subprocess.run([CHECKOUT / "selftests/guest/run", "--icount", "--timeout=1200", *boot, "--",
                        sys.executable, "-m", "bench", "files"], cwd=CHECKOUT / "selftests",
                       check=True)
    measure_here([part for part in parts if part != GUEST_PART])


main(sys.argv[1:] or PARTS)
