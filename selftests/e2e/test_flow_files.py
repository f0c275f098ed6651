# SPDX-License-Identifier: Apache-2.0
"""Which file operations set a flow rule's mark, and what the mark then closes."""

import errno
import os
import socket
from pathlib import Path

from harness import BPF_LSM
from harness.boundary import check, ways
from harness.boundary import confine  # noqa: F401

# flake8: noqa: F811


def guarded(place):
    """A policy where reading /data/private closes /data/outbox."""
    place("/data/private/record", "text")
    place("/data/outbox/letter", "text")
    place("/data/notes", "text")
    return {"read_write": ["/data"], "flow_rules": {"private": {
        "after_reading": ["/data/private"], "close_writes": ["/data/outbox"]}}}


@ways(BPF_LSM, "attached-root")
def test_a_read_closes_writes_and_sockets_that_are_already_open(confine, place):
    with socket.socket(socket.AF_UNIX) as server:
        rules = guarded(place)
        server.bind("/data/socket")
        server.listen()
        os.chmod("/data/socket", 0o777)
        inside = confine(**rules, unix_sockets=["/data/socket"])
        prober = inside.prober()
        prober("unix_listen", "@own")
        letter, host, notes, own = (prober(*each).value for each in (
            ("open", "/data/outbox/letter", os.O_WRONLY), ("unix_connect", "/data/socket"),
            ("open", "/data/notes", os.O_WRONLY), ("unix_connect", "@own")))
        closing = [("fd_write", letter, "x"), ("fd_write", host, "x"),
                   ("write", "/data/outbox/letter"), ("tmpfile", "/data/outbox"),
                   ("setxattr", "/data/outbox/letter"), ("unix_connect", "/data/socket")]
        staying = [("fd_write", notes, "x"), ("fd_write", own, "x"), ("read", "/data/outbox/letter")]

        assert prober("append", "/data/private/record").errno == 0
        assert errno.EACCES not in [prober(*each).errno for each in closing]
        assert prober("read", "/data/private/record").errno == 0
        assert [prober(*each).errno for each in closing] == [errno.EACCES] * len(closing)
        assert [prober(*each).errno for each in staying] == [0] * len(staying)
    assert inside.box.denial("/data/outbox/letter", "/data/private/record")


@ways(BPF_LSM)
def test_no_new_name_mapping_or_fifo_sheds_a_flow_rule(confine, backend, place):
    inside = confine(**guarded(place))
    place.program("/data/private/tool", Path("/usr/bin/true"))
    for fifo in ("/data/outbox/fifo", "/data/fifo"):
        assert inside.probe("mkfifo", fifo).errno == 0

    check(inside, backend,
          refused=[("rename", "/data/private/record", "/data/record"),
                   ("link", "/data/private/record", "/data/record"),
                   ("rename", "/data/private", "/data/public"),
                   ("link", "/data/notes", "/data/outbox/notes"),
                   ("map_write", "/data/outbox/letter"), ("open", "/data/outbox/fifo", os.O_RDWR)],
          allowed=[("rename", "/data/private/record", "/data/private/renamed"),
                   ("map_write", "/data/notes"), ("write", "/data/outbox/letter"),
                   ("open", "/data/fifo", os.O_RDWR), ("unlink", "/data/outbox/fifo"),
                   ("unlink", "/data/fifo"), ("exec", "/data/private/tool")])
    assert inside.probe("write", "/data/outbox/letter").errno == errno.EACCES
