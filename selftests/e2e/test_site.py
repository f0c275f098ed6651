# SPDX-License-Identifier: Apache-2.0
"""Boundaries and quotas."""

import json
import os
import signal

import pytest

from harness import wait_until
from harness.instance import endpoint, policy, policy_file
from harness.process import ALICE, BOB, ROOT

READ = [endpoint("api.example", access="read-only")]
WRITE = [endpoint("api.example", access="read-write")]


@pytest.fixture
def own(new_osbpf):
    return new_osbpf().start()


def test_a_sandbox_keeps_to_its_boundary(sandbox, internet, scratch):
    site = internet.site("api.example")
    boundary = policy_file(policy(endpoints=READ))
    box = sandbox()
    box.reload(args=["--boundary", boundary])
    box.reload(endpoints=READ)

    refused = box.load(endpoints=WRITE)
    assert refused.returncode == 2 and "exceeds the boundary" in refused.stderr
    assert box.load(read_write=[scratch()]).returncode == 2
    wider = policy_file(policy(endpoints=WRITE))
    assert box.load(endpoints=WRITE, args=["--boundary", wider]).returncode == 2
    assert box.load(endpoints=READ, args=["--mount", f"{scratch()}:/mnt"]).returncode == 2

    assert (box.curl(site.url).status, box.curl("-dx", site.url).status) == (200, 403)
    assert box.status()["settings"]["boundary"] == str(boundary)
    box.reload(endpoints=READ, args=["--boundary", boundary])


def test_the_site_boundary_caps_every_user_but_root(own, place):
    project = place.directory("/data/projects/one")
    patients = place.directory("/data/patients")
    earlier = own.sandbox(read_only=[patients])
    boundary = policy_file(policy(read_write=["/data/projects", "~/work"], endpoints=READ))
    assert own("site", "--boundary", boundary).returncode == 1
    assert earlier.name in own("site", "--boundary", boundary, user=ROOT).stderr
    assert "/data/projects" in own("site").check()

    def runs(*arguments, **options):
        return own("run", *arguments, "--", "true", **options).returncode == 0

    assert runs("--policy", policy_file(policy(endpoints=READ)), cwd=project)
    assert not runs("--policy", policy_file(policy(endpoints=WRITE)), cwd=project)
    assert not runs(cwd=patients)
    assert not runs("--mount", f"{patients}:{project}", cwd=project)
    at_home = policy_file(policy(read_write=["~/work"]))
    assert runs("--policy", at_home, cwd=project)
    assert not runs("--policy", at_home, cwd=project, env={"HOME": patients})
    assert not runs("--name", earlier.name)
    assert runs(cwd=patients, user=ROOT)

    os.kill(own.pid("controller"), signal.SIGKILL)
    wait_until(lambda: not own.pids("controller"), "the controller to die")
    own.start()
    assert not runs("--name", earlier.name)
    own("site", "--no-boundary", user=ROOT).check()
    assert runs("--name", earlier.name)


def test_a_broken_site_boundary_changes_nothing(own):
    refused = own("site", "--runs", "1", "--boundary", policy_file("version: 1\nbogus: 1\n"),
                  user=ROOT)
    assert refused.returncode == 2 and ":2:1" in refused.stderr
    site = json.loads(own("site", "--json").check())
    assert (site["boundary"], site["runs"]) == (None, 2048)


def test_quotas_are_per_user(own):
    own("site", "--sandboxes", "1", "--runs", "1", "--endpoints", "1", user=ROOT).check()
    box = own.sandbox(endpoints=READ, binaries=["/opt/one"], user=ALICE)
    assert "--sandboxes" in own("load", policy_file(policy()), user=ALICE).stderr
    assert "--endpoints" in box.load(endpoints=READ, binaries=["/opt/one", "/opt/two"]).stderr
    box.reload(endpoints=WRITE, binaries=["/opt/two"])

    assert "--endpoints" in box.load(listen=[8001, 8002]).stderr
    own("site", "--tables", "10", user=ROOT).check()
    programs = [f"/opt/{number}/program" for number in range(100)]
    assert "--tables" in box.load(process={"exec": {"deny": programs}}).stderr
    box.reload(process={"exec": {"deny": programs[:2]}})
    own("site", "--policy-kib", "100", user=ROOT).check()
    assert "--policy-kib" in box.load("version: 1\n" + "# padding\n" * 20_000).stderr

    inside = box.prober()
    assert "--runs" in box.run("true").stderr
    own.sandbox(user=BOB).run("true").check()
    inside.close()
    box.run("true").check()
