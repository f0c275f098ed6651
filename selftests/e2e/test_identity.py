# SPDX-License-Identifier: Apache-2.0
"""Which processes count as a listed binary."""

import errno
from pathlib import Path

import pytest

from harness.instance import endpoint
from harness.world import PROBE

ALLOWED, REFUSED = "0", str(errno.EACCES)


@pytest.fixture
def listing(sandbox, internet):
    """listing(binary...) gives a sandbox with a `dial` command for its probe to try."""
    server = internet.tcp("db.example", 5432)

    def make(*binaries, **fields):
        box = sandbox(endpoints=[endpoint(server.address, 5432)], binaries=binaries, **fields)
        box.dial = f"connect {server.address} 5432"
        return box

    return make


def verdicts(box, *commands):
    """What the probe at the end of each shell command says, all in one run."""
    output = box.sh("\n".join(f"{command} {box.dial}" for command in commands)).check()
    return [line.split()[0] for line in output.splitlines()]


@pytest.mark.backend()
def test_a_binary_covers_what_it_starts_and_nothing_else(listing, place):
    launcher = place.program("/usr/local/lib/agent/launch", Path("/usr/bin/env"))
    box = listing(launcher)
    assert verdicts(box, f"{launcher} probe", f"{launcher} sh -c 'probe \"$@\"; :' sh",
                    f"{launcher} setsid -w probe", "env probe", "probe") == [
        ALLOWED, ALLOWED, ALLOWED, REFUSED, REFUSED]


@pytest.mark.backend()
def test_a_script_counts_only_when_the_kernel_executed_it(listing, place):
    script = place.program("/usr/local/lib/agent/tool", '#!/bin/sh\nprobe "$@"\n')
    link = place.symlink("/usr/local/bin/tool", script)
    unlisted = place.program("/usr/local/bin/unlisted", script.read_text())
    box = listing("/usr/local/lib/agent/*")
    assert verdicts(box, script, link, f"cd {script.parent}; ./tool", f"sh {script}",
                    unlisted, f"bash -c 'exec -a {script} probe \"$@\"' sh") == [
        ALLOWED, ALLOWED, ALLOWED, REFUSED, REFUSED, REFUSED]


@pytest.mark.guest
def test_a_link_made_later_matches_its_exact_path_but_no_glob(listing, workdir):
    box = listing(workdir / "exact", f"{workdir}/glob*")
    box.sh(f"ln -s {PROBE} exact; ln -s {PROBE} globbed; cp {PROBE} globbed-copy").check()
    assert verdicts(box, workdir / "exact", workdir / "globbed", workdir / "globbed-copy") == [
        ALLOWED, REFUSED, ALLOWED]


def test_a_chain_that_overflows_is_denied(listing, workdir, place):
    hops = [place(workdir / (f"{n:03}" + "x" * 200), Path("/usr/bin/env")) for n in range(20)]
    box = listing(PROBE)
    short, repeated, overflowing = (" ".join(map(str, chain)) + " probe"
                                    for chain in (hops[:5], hops[:2] * 20, hops))
    assert verdicts(box, short, repeated, overflowing) == [ALLOWED, ALLOWED, REFUSED]


def test_a_reload_applies_to_a_running_process_by_its_ancestors(listing, internet):
    box = listing("/usr/bin/curl")
    inside = box.prober()
    dial = box.dial.split()
    assert inside(*dial).errno == errno.EACCES
    box.reload(endpoints=[endpoint(dial[1], 5432)], binaries=[PROBE])
    assert inside(*dial).errno == 0


def test_no_identity_is_lost_while_many_processes_start(listing):
    box = listing("/usr/bin/xargs")
    output = box.sh(f"seq 400 | xargs -P16 -I@ probe {box.dial}").check()
    assert [line.split()[0] for line in output.splitlines()] == [ALLOWED] * 400
