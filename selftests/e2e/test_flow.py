# SPDX-License-Identifier: Apache-2.0
"""What a flow rule's mark does to the network, and how long it lasts.

Where the controller is stopped, no reset comes to the aid of the kernel and the proxy.
"""

import contextlib
import errno
import json
import os
import select
import socket

import pytest

from harness import BPF_LSM, EXAMPLES, LANDLOCK, linux, wait_until
from harness.clients import outside
from harness.instance import endpoint, policy
from harness.internet import INTERNAL
from harness.process import ROOT
from harness.world import PROBE

CLINICAL = EXAMPLES / "policies/clinical-flow.yaml"
VCF = "/data/vcfs/patient.vcf"
SECRET = "S" * 64
RACES = 3
ROUTES = {"direct": {"protocol": "tcp"}, "proxied": {"tls": "skip"}}

with_lsm = pytest.mark.backend(BPF_LSM)


@pytest.fixture(autouse=True)
def records(place):
    place(VCF, SECRET)
    place("/data/reference/genome.fa", "ACGT")
    for name in ("reports", "shared"):
        place.directory(f"/data/{name}")


def guarded(closing=(), kept=(), **sections):
    """A policy under which reading the VCF leaves only the `kept` endpoints."""
    rules = {name: {"endpoints": list(endpoints), "binaries": [{"path": PROBE}]}
             for name, endpoints in (("closing", closing), ("kept", kept)) if endpoints}
    flow = {"after_reading": ["/data/vcfs"], "keep_network": ["kept"] * bool(kept)}
    return policy(read_only=["/data"], network_policies=rules, flow_rules={"patient_data": flow},
                  **sections)


def received_until_closed(sock):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while more := sock.recv(1 << 16):
            data += more
    return data


def marks_of(box):
    return [(mark["rule"], mark["path"]) for mark in box.status()["marks"]]


@with_lsm
def test_the_clinical_example_closes_every_route_but_the_model(sandbox, internet):
    ensembl, ncbi = map(internet.site, ("rest.ensembl.org", "eutils.ncbi.nlm.nih.gov"))
    model = internet.site("model.hospital.internal", network=INTERNAL)
    box = sandbox(CLINICAL)

    assert box.probes([("read", "/data/reference/genome.fa"),
                       ("create", "/data/shared/notes")]) == [(0, 4), (0, 1)]
    assert box.curl(f"{ensembl.url}/lookup", f"{ncbi.url}/search").status == 200
    assert marks_of(box) == []

    box.sh(f"cat {VCF} | tr S T >/data/reports/summary")
    internet.queries.clear()
    assert marks_of(box) == [("patient_data", VCF)]
    assert box.curl(f"{ensembl.url}/leak", f"{ncbi.url}/leak").status == 0
    assert box.curl("--resolve", f"{ensembl.name}:443:{ensembl.address}",
                    f"{ensembl.url}/leak").status in (0, 403)
    assert box.probe("write", "/data/shared/notes").errno == errno.EACCES
    assert box.curl("-d", f"@{VCF}", f"{model.url}/v1/chat/completions").status == 200
    assert (ensembl.seen, ncbi.seen) == (["GET /lookup"], ["GET /search"])
    assert model.requests[0].body == SECRET.encode()
    assert set(internet.queries) <= {model.name}

    story = [("/lookup",), ("mark", "patient_data", VCF, "cat"),
             (f"{ensembl.name}:443", "curl", "patient_data", VCF),
             ("/data/shared/notes", "patient_data", VCF), ("/v1/chat/completions",)]
    wait_until(lambda: story[-1][0] in box.verb("logs").check(), "the last event")
    log = box.verb("logs").check()
    lines = iter(log.splitlines())
    for words in story:
        assert any(all(word in line for word in words) for line in lines), (words, log)


@with_lsm
@pytest.mark.parametrize("route", ROUTES)
def test_a_sender_that_races_the_read_gets_no_byte_of_it_out(sandbox, osbpf, internet, route):
    box = sandbox(guarded([endpoint("lookup.example", 7000, **ROUTES[route])],
                          [endpoint("model.example", 7000, **ROUTES[route])]))

    def race(host):
        inside = box.prober()
        with internet.listen(host, 7000) as listener:
            fd = inside("connect", host, 7000).value
            assert inside("fd_write", fd, "ping").errno == 0
            upstream = listener.accept()[0]
        with upstream:
            assert upstream.recv(16) == b"ping"
            with osbpf.stopped("controller"):
                assert inside("send_while_reading", fd, VCF) == (0, len(SECRET))
            if host == "model.example":
                inside("fd_close", fd)
            data = received_until_closed(upstream)
        inside.close()
        box.verb("unmark").check()
        return data

    assert SECRET.encode() in race("model.example")
    for _ in range(RACES):
        assert set(race("lookup.example")) <= set(b".")
    box.denial("lookup.example:7000", "patient_data", VCF)


@with_lsm
def test_no_page_is_lent_to_a_socket_that_a_mark_could_close(sandbox, internet):
    lookup = (internet.tcp("lookup.example", 7000).address, 7000)
    with_rule = guarded([endpoint(*lookup)])
    without = {key: value for key, value in with_rule.items() if key != "flow_rules"}
    for rules, verdict in ((without, 0), (with_rule, errno.EINVAL)):
        box = sandbox(rules)
        inside = box.prober()
        fd = inside("connect", *lookup).value
        assert [inside("lend", fd, how, "/data/reference/genome.fa").errno
                for how in ("sendfile", "splice", "zerocopy")] == [verdict] * 3
        assert inside("fd_write", fd, "ping") == (0, 4)
    box.denial("zero-copy-send")


@with_lsm
def test_no_name_leaves_once_it_is_closed(sandbox, internet):
    closing = [endpoint(f"*.{route}.example", 7000, **fields) for route, fields in ROUTES.items()]
    box = sandbox(guarded(closing, [endpoint("model.example", 7000, protocol="tcp")]))
    inside = box.prober()

    def echoes(name):
        internet.tcp(name, 7000)
        connected = inside("connect", name, 7000)
        return not (connected.errno or inside("fd_write", connected.value, "ping").errno
                    ) and inside("fd_read", connected.value) == (0, 4)

    before = [f"before.{route}.example" for route in ROUTES]
    assert all(map(echoes, before))
    assert inside("read", VCF).errno == 0
    assert not any(echoes(f"secret.{route}.example") for route in ROUTES)
    assert echoes("model.example")
    assert set(internet.queries) == {*before, "model.example"}
    box.denial("secret.direct.example", "patient_data", VCF)


@with_lsm
def test_a_mark_closes_inbound_connections_but_not_the_sandboxs_own(sandbox, osbpf, internet):
    model = (internet.tcp("model.example", 7000).address, 7000)
    inside = sandbox(guarded(kept=[endpoint(*model)], listen=[8420, 8421])).prober()
    plain = inside("tcp_listen", "127.0.0.1", 8420).value
    # The dial is allowed and then finds no route. What it accepts must not inherit that standing.
    converted = inside("new_socket", int(socket.AF_INET), int(socket.SOCK_STREAM)).value
    assert [inside(*step).errno for step in (("fd_bind", converted, "127.0.0.1", 8421),
                                             ("fd_connect", converted, *model),
                                             ("fd_listen", converted))] == [0, errno.EINVAL, 0]
    near, far = inside("connect", "127.0.0.1", 8420).value, inside("fd_accept", plain).value

    with (socket.create_connection(("127.0.0.1", 8420)) as first,
          socket.create_connection(("127.0.0.1", 8421)) as second):
        accepted = [inside("fd_accept", listener).value for listener in (plain, converted)]
        for fd, visitor in zip(accepted, (first, second)):
            assert inside("fd_write", fd, "hi").errno == 0 and visitor.recv(16) == b"hi"
        with osbpf.stopped("controller"):
            assert inside("read", VCF).errno == 0
            for fd in (*accepted, near):
                assert inside("fd_write", fd, "secret").errno == 0
            assert inside("fd_read", far) == (0, 6)
            assert select.select([first, second], [], [], 0)[0] == []
        assert received_until_closed(first) == received_until_closed(second) == b""


@with_lsm
def test_what_a_process_holds_when_it_is_attached_counts_as_read(sandbox, cgroup, internet):
    lookup = (internet.tcp("lookup.example", 7000).address, 7000)
    for name, holding, verdict in (("clean", ("open", "/data/reference/genome.fa", os.O_RDONLY), 0),
                                   ("descriptor", ("open", VCF, os.O_RDONLY), errno.EACCES),
                                   ("mapping", ("keep_read_mapping", VCF), errno.EACCES)):
        target = cgroup.child(name)
        running = outside.prober(cgroup=target)
        assert running(*holding).errno == 0
        box = sandbox(guarded([endpoint(*lookup)]))
        box.verb("attach", "--cgroup", target, user=ROOT).check()
        assert running("connect", *lookup).errno == verdict
        assert marks_of(box) == [("patient_data", VCF)] * bool(verdict)


@with_lsm
def test_a_mark_lasts_until_an_operator_clears_it(new_osbpf, internet):
    lookup, model = ((internet.tcp(f"{name}.example", 7000).address, 7000)
                     for name in ("lookup", "model"))
    rules = guarded([endpoint(*lookup)], [endpoint(*model)])
    osbpf = new_osbpf().start()
    box = osbpf.sandbox(rules)

    def verdicts():
        return [each.errno for each in box.probes([("connect", *lookup), ("connect", *model)])]

    def assert_marked():
        assert verdicts() == [errno.EACCES, 0] and marks_of(box) == [("patient_data", VCF)]

    assert verdicts() == [0, 0]
    inside = box.prober()
    osbpf.crash("controller", "proxy")
    assert inside("read", VCF).errno == 0
    assert inside("connect", *lookup).errno == errno.EACCES
    osbpf.start()
    assert_marked()
    assert "processes are inside" in box.verb("unmark").stderr
    inside.close()

    box.reload(rules)
    box.reload({key: value for key, value in rules.items() if key != "flow_rules"})
    renamed = {**rules, "flow_rules": {"other": {"after_reading": ["/data/vcfs"]}}}
    assert "marked" in box.load(renamed).stderr
    assert_marked()

    osbpf.crash("controller", "proxy")
    linux.umount(osbpf.state_dir / "bpf")
    osbpf.start()
    assert_marked()

    box.verb("unmark").check()
    assert verdicts() == [0, 0] and marks_of(box) == []
    assert any("unmark" in (text := json.dumps(event)) and "alice" in text and VCF in text
               for event in box.events())


def test_landlock_refuses_flow_rules_with_the_reason(osbpf):
    refused = osbpf("load", CLINICAL, "--backend", LANDLOCK)
    assert refused.returncode != 0
    assert "after_reading" in refused.stderr and BPF_LSM in refused.stderr
