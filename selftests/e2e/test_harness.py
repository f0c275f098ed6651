# SPDX-License-Identifier: Apache-2.0
"""The harness itself: a denial test means nothing unless these hold."""

import errno
import socket
from pathlib import Path

import pytest

from harness.clients import outside
from harness.internet import INTERNAL, PUBLIC, PUBLIC6
from harness.web import Response
from harness.world import Placer


def test_the_only_link_leads_to_the_mocks(internet):
    assert [name for _, name in socket.if_nameindex()] == ["lo", "eth0"]
    with internet.namespace():
        assert [name for _, name in socket.if_nameindex()] == ["lo", "eth0"]
    assert outside.probe("resolve", "unserved.example").errno == errno.ENOENT
    assert "unserved.example" in internet.queries


@pytest.mark.parametrize("network", [PUBLIC, INTERNAL, PUBLIC6], ids=str)
@pytest.mark.parametrize("version", ["HTTP/1.1", "HTTP/2"])
def test_a_site_records_what_reaches_it(internet, network, version):
    large = "0123456789" * 20_000
    site = internet.site("site.example", lambda request: Response(iter([request.body, b"!"])),
                         http2=version == "HTTP/2", network=network)

    assert outside.curl("-d@-", f"{site.url}/a?b", input=large).body == large + "!"
    assert site.seen == ["POST /a?b"]
    assert site.requests[0].version == version


def test_placed_files_are_put_back():
    place = Placer()
    original = Path("/usr/bin/true").read_bytes()
    place.program("/usr/bin/true", "#!/bin/sh\nexit 7\n")
    place("/data/deep/file", "four")
    assert outside.probes([("exec", "/usr/bin/true"), ("read", "/data/deep/file")]) == [
        (0, 7), (0, 4)]

    place.restore()
    assert Path("/usr/bin/true").read_bytes() == original
    assert not Path("/data/deep").exists()


@pytest.mark.parametrize("filesystem", ["tmpfs", "ext4", "overlayfs"])
def test_scratch_space_is_writable(scratch, filesystem):
    assert outside.probe("create", scratch(filesystem) / "file").errno == 0


def test_a_command_starts_in_the_cgroup_asked_for(cgroup):
    assert cgroup.pids() == []
    pid = outside.prober(cgroup=cgroup)("getpid").value
    assert cgroup.pids() == [pid]
