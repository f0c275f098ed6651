# SPDX-License-Identifier: Apache-2.0
"""`osbpf doctor` gives a definite answer, and leaves nothing behind."""

import json
from pathlib import Path

import pytest

from harness import BPF_LSM
from harness.process import ROOT


def states(result):
    return {check["name"]: check["state"] for check in json.loads(result.check())}


@pytest.mark.guest("6.12", "6.12-nobpf")
def test_it_names_the_back_end_that_sandboxes_get(osbpf, backend):
    found = states(osbpf("doctor", "--json"))

    assert found["bpf-lsm"] == ("ok" if backend == BPF_LSM else "limited")
    assert found["network"] == found["landlock"] == "ok"


def test_with_no_controller_root_proves_it_and_a_user_is_told_how(new_osbpf, backend):
    unstarted = new_osbpf()

    found = states(unstarted("doctor", "--json", user=ROOT, cgroup=unstarted.cgroup))
    assert found["bpf-lsm"] == ("ok" if backend == BPF_LSM else "limited")
    assert not unstarted.state_dir.exists() and not list(Path("/run").glob("osbpf-doctor-*"))
    assert "osbpf-doctor" not in Path("/proc/self/mounts").read_text()
    assert "sudo osbpf doctor" in unstarted("doctor").check()
