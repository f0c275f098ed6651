# SPDX-License-Identifier: Apache-2.0
"""Proposals: drafted from denials or sent to http://policy.local, and decided by a person."""

import json
import os
import signal

import pytest

from harness import wait_until
from harness.clients import CURL, PYTHON
from harness.instance import endpoint, policy, policy_file
from harness.process import BOB
from harness.providers import Providers, profile

ADVISOR = "http://policy.local/v1"


def pending(box):
    return json.loads(box.osbpf("proposals", "list", box.name, "--json").check())


def rule(host, binary=CURL, **fields):
    return {"endpoints": [endpoint(host, **fields)], "binaries": [{"path": binary}]}


def submit(box, *rules, intent="I need it"):
    body = {"intent_summary": intent,
            "operations": [{"addRule": {"ruleName": "wanted", "rule": one}} for one in rules]}
    return box.curl("--data-binary", "@-", f"{ADVISOR}/proposals", input=json.dumps(body))


def test_denial_proposal_approval_success(osbpf, sandbox, internet):
    site, other = internet.site("api.example"), internet.site("other.example")
    box = sandbox(endpoints=[endpoint(site, access="read-only")])
    assert box.curl("-XPOST", f"{site.url}/items").status == 403
    assert box.curl(other.url).status == 0

    request, connection = pending(box)
    assert request["rule"] == rule(site, protocol="rest",
                                   rules=[{"allow": {"method": "POST", "path": "/items"}}])
    assert f"{CURL} -> other.example:443, any request" in osbpf("proposals").check()
    assert connection["id"] in osbpf("top", "--once").check()
    assert box.curl(other.url).status == 0 and len(pending(box)) == 2

    assert request["id"] not in osbpf("proposals", user=BOB).check()
    assert "no proposal" in osbpf("proposals", "approve", request["id"], user=BOB).stderr
    osbpf("proposals", "approve", request["id"], connection["id"]).check()
    assert pending(box) == []
    assert box.curl("-XPOST", f"{site.url}/items").status == box.curl(other.url).status == 200
    assert box.curl("-XPOST", f"{site.url}/more").status == 403
    assert box.probe("connect", other.name, 443).errno
    assert f"approve proposal {request['id']}" in box.verb("logs").check()

    assert "dropped" in box.load(endpoints=[site]).stderr
    assert box.curl(other.url).status == 0
    assert {item["rule"]["endpoints"][0]["host"] for item in pending(box)} == {other.name}


def test_a_denial_never_drafts_a_glob_or_overrides_a_deny_rule(sandbox, internet):
    site = internet.site("api.example")
    box = sandbox(endpoints=[endpoint(site, protocol="rest", access="read-only",
                                      deny_rules=[{"method": "GET", "path": "/admin"}])])
    assert box.curl("-XPOST", f"{site.url}/**").status == 403
    assert box.curl(f"{site.url}/admin").status == 403
    assert pending(box) == []
    assert box.curl("-XPOST", f"{site.url}/plain").status == 403
    assert len(pending(box)) == 1


def test_decisions_outlast_the_controller(new_osbpf, internet):
    osbpf = new_osbpf().start()
    wanted, unwanted = internet.site("wanted.example"), internet.site("unwanted.example")
    box = osbpf.sandbox()
    box.curl(wanted.url, unwanted.url)
    first, second = pending(box)
    osbpf("proposals", "reject", second["id"]).check()
    os.kill(osbpf.pid("controller"), signal.SIGKILL)
    wait_until(lambda: not osbpf.pids("controller"), "the end")

    osbpf.start()
    assert box.curl(unwanted.url).status == 0
    assert pending(box) == [first]
    osbpf("proposals", "approve", first["id"]).check()
    assert box.curl(wanted.url).status == 200


def test_an_agent_asks_waits_and_goes_on(osbpf, sandbox, internet):
    site = internet.site("api.example")
    assert sandbox().curl(f"{ADVISOR}/denials").status == 0
    box = sandbox(args=["--advisor"])
    assert box.curl(site.url).status == 0
    assert "api.example:443" in box.curl(f"{ADVISOR}/denials?last=1").json()["denials"][0]
    assert '"version": 1' in box.curl(f"{ADVISOR}/policy/current").json()["policy_yaml"]

    reply = submit(box, rule(site, access="read-only"), rule("*.wide.example", "/**", port=5432),
                   intent="docs\x1b[2J")
    narrow, wide = reply.json()["accepted_chunk_ids"]
    listing = osbpf("proposals", "list", box.name).check()
    assert reply.status == 202 and "docs\\x1b[2J" in listing and "access: read-only" in listing
    assert listing.count("warning") == 3
    assert box.curl(f"{ADVISOR}/proposals/{narrow}/wait?timeout=0").json()["timed_out"]
    assert box.curl(site.url).status == 0

    waiter = box.popen("sh", "-c", f"echo; curl -s {ADVISOR}/proposals/{narrow}/wait; echo;"
                       f"curl -sf {site.url} && ! curl -sf -XPOST {site.url}")
    waiter.stdout.readline()
    osbpf("proposals", "reject", wide, "--reason", "too wide").check()
    osbpf("proposals", "approve", narrow).check()
    assert json.loads(waiter.stdout.readline())["policy_reloaded"]
    assert waiter.wait() == 0
    assert box.curl(f"{ADVISOR}/proposals/{wide}").json()["reason"] == "too wide"
    assert sandbox(args=["--advisor"]).curl(f"{ADVISOR}/proposals/{wide}").status == 404


@pytest.mark.parametrize("refused", [
    rule("a.example", protocol="graphql", access="full", persisted_queries="allow_registered"),
    rule("a.example", access=""), rule("a.example", tls="skip"), rule("a.example", protocol="tcp"),
    rule("a.example", access="read-only", enforcement="audit"),
    rule("a.example", credential_binding={"provider": "x"}), rule("localhost"),
    rule("a.example", "/bin/\u202ea"), {"endpoints": [endpoint("a.example")]}, "text"])
def test_what_an_agent_may_not_propose(sandbox, refused):
    box = sandbox(args=["--advisor"])
    outcome = submit(box, refused, rule("a.example")).json()
    assert (len(outcome["rejection_reasons"]), len(outcome["accepted_chunk_ids"])) == (1, 1)


def test_only_what_is_within_the_boundary_is_approved_automatically(osbpf, sandbox, internet):
    site = internet.site("api.example")
    assert "--boundary" in sandbox().load(args=["--auto-approve"]).stderr
    boundary = policy_file(policy(endpoints=[endpoint(site, access="read-only")]))
    box = sandbox(args=["--auto-approve", "--boundary", boundary])
    wide, narrow = submit(box, rule(site, access="read-write"),
                          rule(site, access="read-only")).json()["accepted_chunk_ids"]

    assert box.curl(f"{ADVISOR}/proposals/{narrow}/wait").json()["status"] == "approved"
    assert (box.curl(site.url).status, box.curl("-dx", site.url).status) == (200, 403)
    assert box.curl(f"{ADVISOR}/proposals/{wide}").json()["status"] == "pending"
    assert f"auto-approve proposal {narrow}" in box.verb("logs").check()
    assert "exceeds the boundary" in osbpf("proposals", "approve", wide).stderr


def test_automatic_approval_has_its_limits(osbpf, sandbox):
    def submitted(host, **fields):
        return submit(box, rule(host, **fields)).json()["accepted_chunk_ids"][0]

    def status(chunk, seconds=1):
        return box.curl(f"{ADVISOR}/proposals/{chunk}/wait?timeout={seconds}").json()["status"]

    boundary = policy_file(policy(endpoints=[
        endpoint(f"{host}.in.example", access="full") for host in ("keyed", "a", "b", "c")]))
    with Providers(osbpf) as providers:
        providers.add(profile(endpoint("keyed.in.example", access="read-only"),
                              binaries=[CURL])).check()
        box = sandbox(args=["--boundary", boundary, "--provider", "mock"])
        box.load(args=["--auto-approve"]).check()
        keyed = submitted("keyed.in.example", access="full")
        assert status(submitted("a.in.example", access="full"), 60) == "approved"
        assert status(keyed) == "pending"

        assert "--auto-approve again" in osbpf("proposals", "reject", keyed).stderr
        waiting = submitted("b.in.example", access="full")
        assert status(waiting) == "pending"
        box.load(args=["--auto-approve"]).check()
        assert status(submitted("b.in.example", access="full"), 60) == status(waiting) == "approved"

        box.load().check()
        assert status(submitted("c.in.example", access="full")) == "pending"


def test_a_proposal_cannot_blind_a_deny_rule(osbpf, sandbox):
    box = sandbox(args=["--advisor"], endpoints=[endpoint(
        "a.example", protocol="graphql", access="full",
        deny_rules=[{"operation_type": "mutation"}])])
    unread, read = submit(
        box, rule("a.example", path="/graphql", protocol="rest", access="full"),
        rule("a.example", path="/graphql", protocol="graphql", access="full")
    ).json()["accepted_chunk_ids"]
    assert "differ in `protocol`" in osbpf("proposals", "approve", unread).stderr
    osbpf("proposals", "approve", read).check()


def test_a_quoted_port_is_warned_of(sandbox):
    box = sandbox(args=["--advisor"])
    submit(box, rule("a.example", port="5432"))
    assert pending(box)[0]["warnings"] == ["5432 is a database's port"]


def test_a_sandbox_never_inherits_proposals_from_before_a_reboot(new_osbpf):
    osbpf = new_osbpf().start()
    earlier = osbpf.sandbox(args=["--advisor"], user=BOB)
    assert submit(earlier, rule("a.example")).status == 202
    number = earlier.status()["id"]
    audit = osbpf.state_dir / "audit"
    (audit / f"proposals.{number + 1}").write_text((audit / f"proposals.{number}").read_text())
    later = osbpf.sandbox()
    assert (later.status()["id"], pending(later)) == (number + 1, [])


def test_bad_requests_leave_the_advisor_serving(osbpf, sandbox):
    box = sandbox(args=["--advisor"])
    proxy = osbpf.pid("proxy")
    for body, status in [("{", 400), ("[" * 2047 + "]" * 2047, 400), (f'["{"x" * 20000}"]', 413),
                         (" " * 70000, 413)]:
        assert box.curl("--data-binary", "@-", f"{ADVISOR}/proposals", input=body).status == status
    assert box.curl(f"{ADVISOR}/nothing").status == 404
    box.run(PYTHON, "-c", """
import socket
for _ in range(50):
    with socket.create_connection(("policy.local", 80)) as client:
        client.sendall(b"GET /v1/denials HTTP/1.1\\r\\nHost: policy.local\\r\\n\\r\\n")
""").check()
    assert submit(box, rule("a.example")).status == 202
    assert osbpf.pid("proxy") == proxy
