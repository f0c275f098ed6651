# SPDX-License-Identifier: Apache-2.0
"""Naming, owning, storing and removing sandboxes."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import wait_until
from harness.clients import outside
from harness.instance import Sandbox, policy, policy_file
from harness.process import ALICE, BOB, CAROL, ROOT

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def own(new_osbpf):
    return new_osbpf().start()


def listed(osbpf, **options):
    status = json.loads(osbpf("status", "--json", **options).check())
    return [(box["owner"], box["name"]) for box in status["sandboxes"]]


def write_policy(path, **fields):
    path.parent.mkdir(exist_ok=True)
    return Path(shutil.copy(policy_file(policy(**fields)), path))


def stop_controller(osbpf):
    os.kill(osbpf.pid("controller"), signal.SIGTERM)
    wait_until(lambda: not osbpf.pids("controller"), "the controller to stop")


def as_after_reboot(osbpf):
    for record in osbpf.state_dir.glob("sandboxes/*.sandbox"):
        record.write_text(json.dumps({**json.loads(record.read_text()), "boot": "earlier"}))


def test_a_default_name_belongs_to_its_file(own, workdir):
    first = write_policy(workdir / "one/my policy.v2.yaml")
    second = write_policy(workdir / "two/my policy.v2.yaml")
    assert own("load", first).check() == "my-policy.v2\n"
    own("load", first).check()

    refused = own("load", second)
    assert refused.returncode == 2 and str(first) in refused.stderr
    assert json.loads(own("status", "my-policy.v2", "--json").check())["revision"] == 2

    own("load", second, "--name", "my-policy.v2").check()
    own("load", second).check()
    assert own("load", first).returncode == 2


@pytest.mark.parametrize("name", ["", "../x", ".hidden", "-x", "a b", "a\x1b[2J", "x" * 64])
def test_bad_names_are_usage_errors(osbpf, name):
    result = osbpf("load", policy_file(policy()), f"--name={name}")
    assert result.returncode == 2 and "\x1b" not in result.stderr, result


def test_users_see_and_change_only_their_own(own):
    own.sandbox(name="same", user=ALICE)
    own.sandbox(name="same", user=BOB)
    own.sandbox(name="private", user=ALICE)
    assert listed(own, user=BOB) == [("bob", "same")]
    assert len(listed(own, user=ROOT)) == 3

    for name in "private", "alice/private":
        for verb in "status", "unload":
            assert own(verb, name, user=BOB).returncode == 1
        assert own("run", "--name", name, "--", "true", user=BOB).returncode == 125
    assert own("load", policy_file(policy()), "--name", "alice/same", user=BOB).returncode == 1
    assert own("shutdown", user=BOB).returncode == 1
    assert "usermod -aG osbpf" in own("status", user=CAROL).stderr

    assert "trust" in own("run", "--name", "private", "--", "true", user=ROOT).stderr
    own("run", "--name", "alice/private", "--", "true", user=ROOT).check()
    assert "USER/same" in own("unload", "same", user=ROOT).stderr
    own("unload", "bob/same", user=ROOT).check()
    own("unload", "private", user=ROOT).check()
    assert listed(own, user=ROOT) == [("alice", "same")]


def test_only_root_is_believed_about_sudo(own):
    sudo = {"SUDO_UID": ALICE.uid}
    own("load", policy_file(policy()), "--name", "a", user=ROOT, env=sudo).check()
    own("load", policy_file(policy()), "--name", "b", user=BOB, env=sudo).check()
    assert listed(own, user=ROOT) == [("alice", "a"), ("bob", "b")]


def test_a_member_is_told_how_to_get_a_controller(new_osbpf):
    osbpf = new_osbpf()
    assert listed(osbpf) == []
    assert "sudo osbpf start" in osbpf("load", policy_file(policy())).stderr
    osbpf("load", policy_file(policy()), user=ROOT, cgroup=osbpf.cgroup).check()


def test_unload_and_shutdown_refuse_while_processes_are_inside(own):
    box = own.sandbox()
    inside = box.prober()
    for arguments in ("unload", box.name), ("shutdown",):
        refused = own(*arguments, user=ROOT)
        assert refused.returncode == 1 and "--kill" in refused.stderr
    assert inside("getpid").errno == 0
    assert box.status()["processes"] == 1

    box.verb("unload", "--kill").check()
    assert inside.process.wait() != 0
    assert listed(own) == []


def test_a_sandbox_is_empty_as_soon_as_its_command_ends(sandbox):
    box = sandbox()
    box.run("true").check()
    box.verb("unload").check()


def test_omitted_sections_stay_and_replaced_ones_never_return(sandbox, place):
    first, second = place("/data/first/f", "1"), place("/data/second/f", "2")
    box = sandbox(read_only=[first.parent], process={"run_as_user": "sandbox"})
    box.reload(read_only=[second.parent])
    box.reload({"network_policies": {}})
    box.reload({"network_policies": {}})
    assert outside.probe("read", first).errno == 0
    assert [outcome.errno for outcome in box.probes([("read", first), ("read", second)])] == [
        errno.EACCES, 0]


@pytest.mark.backend()
def test_file_rules_change_under_processes_only_on_request(sandbox, place, backend):
    first, second = place("/data/first/f", "1"), place("/data/second/f", "2")
    box = sandbox(read_only=[first.parent])
    inside = box.prober()

    refused = box.load(read_only=[second.parent])
    assert refused.returncode == 2
    assert "- " in refused.stderr and "/data/second" in refused.stderr
    assert (inside("read", first).errno, inside("read", second).errno) == (0, errno.EACCES)

    forced = box.load(read_only=[second.parent], args=["--replace-filesystem"])
    swapped = backend == "bpf-lsm"
    assert forced.returncode == (0 if swapped else 2)
    assert (inside("read", first).errno, inside("read", second).errno) == (
        (errno.EACCES, 0) if swapped else (0, errno.EACCES))


def test_the_first_load_fixes_the_working_directory(sandbox, scratch, workdir):
    box = sandbox()
    box.osbpf("load", policy_file(policy()), "--name", box.name, cwd=scratch()).check()
    assert box.status()["settings"]["workdir"] == str(workdir)
    assert box.load(args=["--workdir", scratch()]).returncode == 2


def test_sandboxes_come_back_after_a_reboot(own, internet, place):
    site, other = internet.site("api.example"), internet.site("other.example")
    needed = place("/data/needed/f", "x")
    good = own.sandbox(endpoints=[site])
    bad = own.sandbox(read_only=[needed], landlock={"compatibility": "hard_requirement"})
    stop_controller(own)
    as_after_reboot(own)
    needed.unlink()
    own.start()

    assert (good.curl(site.url).status, good.curl(other.url).status) == (200, 0)
    assert str(needed) in bad.status()["fault"]
    assert bad.run("true").returncode == 125

    needed.touch()
    bad.reload({"network_policies": {}})
    assert bad.probe("read", needed).errno == 0


def test_state_of_format_1_opens(own, internet):
    site = internet.site("api.example")
    stop_controller(own)
    shutil.copy(STORED / "format-1.sandbox", own.state_dir / "sandboxes/7.sandbox")
    own.start()

    box = Sandbox(own, "kept", ALICE, [])
    assert (box.curl(site.url).status, box.curl("-XPOST", site.url).status) == (200, 403)


def test_state_of_a_later_release_is_left_alone(own):
    own.sandbox()
    stop_controller(own)
    record, = own.state_dir.glob("sandboxes/*.sandbox")
    original = record.read_text()
    record.write_text(later := json.dumps({**json.loads(original), "format": 99}))

    assert "later release" in own("start", user=ROOT, cgroup=own.cgroup).stderr
    assert record.read_text() == later
    record.write_text(original)
    assert len(listed(own.start())) == 1
