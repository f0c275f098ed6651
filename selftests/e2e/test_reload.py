# SPDX-License-Identifier: Apache-2.0
"""Swapping the policy of a sandbox that is at work."""

import json
import threading

import pytest

from harness import CLIENTS, GUEST
from harness.clients import PYTHON
from harness.instance import endpoint, policy, policy_file
from harness.process import ask
from harness.web import Response

RELOADS = 4 if GUEST else 60


@pytest.mark.guest
def test_requests_never_see_a_state_between_two_policies(sandbox, internet, place):
    both, first, second, neither = (internet.site(f"{name}.example")
                                    for name in ("both", "first", "second", "neither"))

    def allowing(site, path):
        rules = [{"allow": {"method": "GET", "path": each}} for each in (path, "/both")]
        # The order differs between the two policies, so that their tables do.
        return policy(endpoints=sorted([endpoint(both, rules=rules), endpoint(site)],
                                       key=lambda item: item["host"], reverse=site is second))

    policies = [allowing(first, "/first"), allowing(second, "/second")]
    always = ["kept:both.example/both", "fresh:both.example/both"]
    never = {"fresh:both.example/neither": "403", "fresh:neither.example/": "PermissionError"}
    sometimes = "fresh:both.example/first"
    box = sandbox(policies[0])
    loop = box.popen(PYTHON, "-S", place("loop.py", CLIENTS / "request_loop.py"),
                     *always, *never, sometimes)

    ask(loop, "")
    for count in range(1, RELOADS + 1):
        box.reload(policies[count % 2])
        ask(loop, "")
    results = json.loads(loop.communicate()[0])

    assert [set(results[request]) for request in always] == [{"200"}, {"200"}]
    assert {request: "".join(results[request]) for request in never} == never
    assert set(results[sometimes]) == {"200", "403"}
    assert "GET /neither" not in both.seen and neither.connections == 0


def test_an_invalid_policy_is_located_and_changes_nothing(sandbox, internet):
    kept, wanted = internet.site("kept.example"), internet.site("wanted.example")
    box = sandbox(endpoints=[kept])
    before = box.status()
    invalid = policy_file("version: 1\nnetwork_policies:\n  rule:\n"
                          "    binaries: [path: /usr/bin/curl]\n    endpoints:\n"
                          "      - { host: wanted.example, port: 443 }\n"
                          "      - { host: wanted.example, prot: 80 }\n")

    result = box.load(invalid)
    assert result.returncode == 2 and f"{invalid}:7:33: " in result.stderr, result
    assert box.status() == before
    assert (box.curl(kept.url).status, box.curl(wanted.url).status) == (200, 0)


@pytest.mark.parametrize("fields", [
    pytest.param({"protocol": "tcp"}, id="direct", marks=pytest.mark.guest),
    pytest.param({"tls": "skip"}, id="undecrypted"),
    pytest.param({}, id="not-http")])
def test_a_reload_closes_only_the_connections_that_it_revokes(sandbox, internet, fields):
    names = ("kept.example", "revoked.example")
    for name in names:
        internet.tcp(name, 7000)
    endpoints = [endpoint(name, 7000, **fields) for name in names]
    box = sandbox(endpoints=endpoints)
    probe = box.prober()
    kept, revoked = (probe("connect", name, 7000).value for name in names)

    def echoes(fd):
        return probe("fd_write", fd, "\x01ping\r").errno == 0 and probe("fd_read", fd).value > 0

    assert echoes(kept) and echoes(revoked)
    box.reload(endpoints=endpoints[:1])
    assert echoes(kept) and not echoes(revoked)


def test_a_reload_cuts_a_revoked_download_and_lets_another_finish(sandbox, internet):
    reloaded = threading.Event()

    def slow_body():
        yield b"before\n"
        reloaded.wait()
        yield b"after\n"

    sites = [internet.site(name, lambda request: Response(slow_body()))
             for name in ("kept.example", "revoked.example")]
    endpoints = [endpoint(site, access="read-only") for site in sites]
    box = sandbox(endpoints=endpoints)
    kept, revoked = (box.popen("curl", "-sN", site.url) for site in sites)
    assert kept.stdout.readline() == revoked.stdout.readline() == "before\n"

    box.reload(endpoints=endpoints[:1])
    reloaded.set()
    assert (kept.stdout.read(), kept.wait()) == ("after\n", 0)
    assert revoked.stdout.read() == "" and revoked.wait() != 0
