# SPDX-License-Identifier: Apache-2.0
"""What may be executed, by every road."""

import errno
import os
from pathlib import Path

from harness import BPF_LSM, LANDLOCK
from harness.boundary import assert_allowed, check, errnos, ways
from harness.boundary import confine  # noqa: F401
from harness.clients import outside
from harness.process import ALICE, ROOT
from harness.world import PROBE

# flake8: noqa: F811

TRUE = Path("/usr/bin/true")
LOADER = os.path.realpath(next(Path("/usr/lib").glob("*/ld-linux*.so.*")))


def runs(clients, *commands):
    """Whether each command starts and succeeds."""
    return [outcome == (0, 0) for outcome in clients.probes([("exec", *c) for c in commands])]


@ways()
def test_only_what_is_readable_is_executable(confine, backend, place):
    granted, hidden = (place.program(f"/opt/{name}/true", TRUE) for name in ("granted", "hidden"))
    script = place.program("/opt/granted/script", f"#!{hidden}\n")
    assert runs(outside, [hidden], [script], [LOADER, hidden]) == [True] * 3

    inside = confine(read_only=[granted.parent])
    check(inside, backend, refused=[("exec", hidden), ("exec", script)],
          allowed=[("exec", granted), ("exec_memfd", granted)])
    assert runs(inside, [LOADER, hidden], [LOADER, granted]) == [False, True]


@ways()
def test_a_denied_program_runs_by_no_road(confine, backend, place):
    allowed, denied = (place.program(f"/opt/bin/{name}", TRUE) for name in ("tool", "netcat"))
    refused = [("exec", denied), ("exec", place.symlink("/opt/bin/alias", denied)),
               ("exec", place.program("/opt/bin/net-script", "#!/bin/sh\n")),
               ("exec", place.program("/opt/bin/wrapper", f"#!{denied}\n"))]
    copied = [("exec_memfd", denied)]
    assert_allowed(errnos(outside, refused + copied))

    inside = confine(read_only=["/opt"], process={"exec": {"deny": ["/opt/bin/net*"]}})
    check(inside, backend, refused=refused + copied,
          allowed=[("read", denied), ("exec", place.program("/opt/bin/script", "#!/bin/sh\n"))])
    assert runs(inside, [LOADER, denied], [allowed]) == [False, True]
    if backend == BPF_LSM:
        assert inside.box.denial("exec", denied)


@ways()
def test_an_allow_list_admits_nothing_else(confine, backend, place):
    listed, other = place.program("/opt/listed/a/tool", TRUE), place.program("/opt/other", TRUE)
    excepted = place.program("/opt/listed/excepted", TRUE)
    script = place.program("/opt/listed/script", f"#!{other}\n")
    assert runs(outside, [other], [excepted], [script], [LOADER, other]) == [True] * 4

    inside = confine(read_only=["/opt"], process={"exec": {
        "allow": [str(PROBE), "/opt/listed/**", LOADER], "deny": [str(excepted)]}})
    assert runs(inside, [listed], [other], [excepted], [script], [LOADER, other]) == [
        True, False, False, False, False]


@ways(BPF_LSM, LANDLOCK)
def test_a_script_that_cannot_be_named_does_not_run(confine, osbpf, place):
    script = place.program("script", "#!/bin/sh\n")
    table = osbpf.state_dir / "bpf/osbpf_scripts"
    inside = confine()
    assert outside.probe("script_table", table, "fill", user=ROOT).errno == 0
    try:
        assert runs(inside, [script], [TRUE]) == [False, True]
    finally:
        assert outside.probe("script_table", table, "drain", user=ROOT).errno == 0
    assert runs(inside, [script]) == [True]


@ways()
def test_a_set_user_id_program_gives_nothing(confine, attached, scratch):
    from_root = scratch() / "id"
    from_root.write_bytes(Path("/usr/bin/id").read_bytes())
    from_root.chmod(0o4755)
    assert outside.run(from_root, "-u").stdout == "0\n"

    inside = confine(read_only=[from_root])
    if attached:
        assert inside.probe("exec", from_root, user=ALICE).errno == errno.EACCES
        assert inside.probe("exec", "/usr/bin/id", user=ALICE) == (0, 0)
    else:
        assert inside.run(from_root, "-u").check() != "0\n"
