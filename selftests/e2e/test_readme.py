# SPDX-License-Identifier: Apache-2.0
"""The README's commands, on a copy that `make install` put outside the checkout."""

import re

import pytest

from harness import CHECKOUT, process
from harness.process import ALICE, ROOT
from harness.web import Response


@pytest.fixture
def installed(scratch):
    """The environment of alice's shell, where `sudo` only says who is behind it."""
    root = scratch()
    process.run("make", "-s", "-C", CHECKOUT, "install", f"DESTDIR={root}", user=ROOT).check()
    sudo = root / "usr/local/bin/sudo"
    sudo.write_text(f'#!/bin/sh\nSUDO_UID={ALICE.uid} exec "$@"\n')
    sudo.chmod(0o755)
    return {"PATH": f"{sudo.parent}:/usr/bin:/bin"}


def test_the_readme_gets_a_user_running(installed, internet, cgroup):
    site = internet.site("api.github.com", lambda request: Response("Keep it simple.\n"))
    blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.S)
    options = {"user": ROOT, "env": installed, "cgroup": cgroup}
    try:
        output = process.run("sh", "-ec", blocks[1], **options).check()
    finally:
        process.run("sh", "-c", "osbpf shutdown --kill", **options).check()
    assert "Keep it simple." in output and '"policy_denied"' in output
    assert "DENIED POST https://api.github.com/gists" in output
    assert site.seen == ["GET /zen"]


def test_the_manual_has_no_broken_link():
    for page in CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {name}#{anchor}"
