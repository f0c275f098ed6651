# SPDX-License-Identifier: Apache-2.0
"""What the end-to-end suite, the benchmarks and the demo stand on."""

import os
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = CHECKOUT / "build"
REPORTS = BUILD / "reports"
EXAMPLES = CHECKOUT / "examples"
CLIENTS = CHECKOUT / "selftests/e2e/clients"
SHARED = Path(os.environ.get("OSBPF_SHARED", CHECKOUT.parent / "shared")).resolve()

GUESTS = ("6.1", "6.12", "6.12-nobpf")
GUEST = os.environ.get("OSBPF_GUEST")  # One of GUESTS; None on the machine itself.

BPF_LSM, LANDLOCK = "bpf-lsm", "landlock"

# The seconds after which any one step counts as hung.
PATIENCE = 180 if GUEST else 60


def wait_until(condition, what="the condition"):
    """Polls until the condition gives a true value, and returns that."""
    deadline = time.monotonic() + PATIENCE
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s for {what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.25)
    return value
