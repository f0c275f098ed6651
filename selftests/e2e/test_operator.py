# SPDX-License-Identifier: Apache-2.0
"""An operator's first hour: attach a running shell, ask what is enforced, look with bpftool."""

import errno
import json
import re
from pathlib import Path

import pytest

from harness import BPF_LSM, LANDLOCK
from harness.clients import outside
from harness.instance import endpoint
from harness.process import ROOT, ask


@pytest.mark.backend(BPF_LSM)
def test_attach_confines_a_shell_that_is_older_than_osbpf(new_osbpf, cgroup, internet, place):
    secret = place("/data/secret", "text\n")
    tool = place("/data/tool", Path("/usr/bin/true"))
    allowed, other = internet.site("allowed.example"), internet.site("other.example")
    attempts = {secret: f"read -r line <{secret}", tool: tool,
                other.name: f"true 3<>/dev/tcp/{other.name}/443"}
    shell, bystander = outside.popen("bash", cgroup=cgroup), outside.popen("bash")

    def succeeds(process, command):
        return ask(process, f"{command}; echo $?") == "0"

    assert all(succeeds(shell, attempt) for attempt in attempts.values())
    box = new_osbpf().start().sandbox(endpoints=[allowed], binaries=["/usr/bin/bash"], user=ROOT)
    box.verb("attach", "--cgroup", cgroup).check()

    assert not any(succeeds(shell, attempt) for attempt in attempts.values())
    assert succeeds(shell, "read -r line </etc/passwd && /usr/bin/true")
    assert succeeds(shell, f"curl -sSo /dev/null {allowed.url}")
    assert all(succeeds(bystander, attempt) for attempt in attempts.values())

    box.denial(secret, "/usr/bin/bash", shell.pid)
    box.denial(other.name, "/usr/bin/bash", shell.pid)
    assert re.search(r"/usr/bin/bash\D+\d+", box.denial(tool))  # The pid of the shell's child.
    assert str(bystander.pid) not in re.findall(r"bash\D+(\d+)", box.verb("logs").check())


@pytest.mark.guest("6.1", "6.12", "6.12-nobpf")
def test_run_confines_with_the_best_back_end_and_says_which(sandbox, backend, internet, place):
    secret, public = place("/data/secret"), place("/data/public/file")
    site = internet.site("api.example")
    box = sandbox(read_only=[public.parent], endpoints=[endpoint(site, access="read-only")])

    assert backend in json.dumps(box.status())
    assert outside.probe("read", secret).errno == 0
    outcomes = box.probes([("read", public), ("read", secret)])
    assert [outcome.errno for outcome in outcomes] == [0, errno.EACCES]
    assert box.curl(site.url).status == 200
    assert box.curl("-dx", site.url).json()["error"] == "policy_denied"


@pytest.mark.guest("6.12-nobpf", only=True)
def test_doctor_gives_the_boot_line_that_turns_bpf_lsm_on(osbpf, backend):
    active = Path("/sys/kernel/security/lsm").read_text().split(",")
    assert backend == LANDLOCK and "bpf" not in active

    advised = re.search(r"lsm=([a-z_,]+)", osbpf("doctor", user=ROOT).stdout)[1].split(",")
    assert set(advised) >= {*active, "bpf"} - {"capability", "ima", "evm"}


def bpftool(*arguments):
    return outside.run("bpftool", *arguments, user=ROOT).check()


@pytest.mark.guest("6.12")
def test_bpftool_shows_programs_rules_and_counters(osbpf, sandbox, backend, internet, place):
    site = internet.site("api.example")
    rule = {"endpoints": [endpoint(site)], "binaries": [{"path": "/usr/local/bin/probe"}]}
    box = sandbox(read_only=[place.directory("/data/genomes")], network_policies={"vendor": rule})
    pins = osbpf.state_dir / "bpf"

    programs = json.loads(bpftool("--json", "prog", "show"))
    kinds = {each["type"] for each in programs if each.get("name", "").startswith("osbpf_")}
    assert "cgroup_sock_addr" in kinds
    assert "lsm" in kinds or backend == LANDLOCK

    assert '"vendor"' in bpftool("map", "dump", "pinned", pins / "osbpf_grants")
    if backend == BPF_LSM:
        assert '"genomes"' in bpftool("map", "dump", "pinned", pins / "osbpf_files")

    def counters():
        rows = json.loads(bpftool("map", "dump", "pinned", pins / "osbpf_sandboxes"))
        (row,) = (row["value"] for row in rows if row["value"]["name"] == box.name)
        return row["counters"]

    before = counters()
    outcomes = box.probes([("connect", site.name, 443), ("connect", site.name, 80)])
    assert [outcome.errno for outcome in outcomes] == [0, errno.EACCES]
    assert counters() != before
