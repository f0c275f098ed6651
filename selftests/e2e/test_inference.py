# SPDX-License-Identifier: Apache-2.0
"""Inference routes: one back end, one model, and a key that the workload never holds."""

import json
import socket
import threading

import pytest

from harness import PATIENCE
from harness.clients import CURL, PYTHON
from harness.dialler import Dialler, read_until
from harness.instance import endpoint, policy, policy_file
from harness.internet import INTERNAL, PUBLIC
from harness.providers import SECRET, Providers, profile
from harness.web import Response

LOCAL = "https://inference.local"
CALL = ("-d", json.dumps({"model": "costly", "messages": [{"model": "kept"}]}))

# For each line on stdin: whether each host echoes on the first connection, and on a new one to the
# address that it had then.
HOLD_AND_REDIAL = """
import json, socket, sys

def echoes(connection):
    try:
        connection.sendall(bytes(4))
        return connection.recv(4) == bytes(4)
    except ConnectionError:
        return False

held = [socket.create_connection((name, 7001)) for name in sys.argv[1:]]
addresses = [connection.getpeername() for connection in held]
for line in sys.stdin:
    print(json.dumps([[echoes(connection), echoes(socket.create_connection(address))]
                      for connection, address in zip(held, addresses)]), flush=True)
"""


@pytest.fixture
def providers(osbpf):
    with Providers(osbpf) as added:
        yield added


@pytest.fixture
def backend_site(internet, providers):
    site = internet.site("models.example", network=INTERNAL)
    providers.add(profile(site)).check()
    return site


def route(box, *options):
    return box.osbpf("inference", "set", box.name, "--provider", "mock", "--model", "ours",
                     *options)


def test_calls_get_the_real_key_and_the_pinned_model(osbpf, sandbox, backend_site):
    box = sandbox()
    assert box.curl(*CALL, f"{LOCAL}/v1/chat/completions").status == 0
    route(box).check()
    assert "_inference" in box.verb("status").check()

    for path, header, value in [("chat/completions", "Authorization", f"Bearer {SECRET}"),
                                ("messages?beta=true", "X-Api-Key", SECRET)]:
        assert box.curl(*CALL, "-H", "Authorization: Bearer theirs", "-H", "X-Api-Key: theirs",
                        "-H", "OpenAI-Project: theirs", f"{LOCAL}/v1/{path}").status == 200
        request = backend_site.requests[-1]
        assert request.target == f"/v1/{path}"
        assert request.json() == {"model": "ours", "messages": [{"model": "kept"}]}
        assert (request.headers[header], request.headers["Host"]) == (value, backend_site.name)
        assert "theirs" not in str(request.headers)
    assert box.curl(f"{LOCAL}/v1/models?model=costly").body == "GET /v1/models"

    assert box.curl(*CALL, f"{LOCAL}/v1/files").status == 403
    assert box.curl("--http1.1", "-HConnection: upgrade", "-HUpgrade: websocket",
                    f"{LOCAL}/v1/responses").status == 426
    assert box.curl("-d", "model=costly", f"{LOCAL}/v1/messages").status == 400
    assert box.curl(*CALL, f"{backend_site.url}/v1/messages").status == 0
    assert len(backend_site.requests) == 3

    osbpf("inference", "clear", box.name).check()
    assert box.curl(*CALL, f"{LOCAL}/v1/chat/completions").status == 0


def test_replies_stream_and_end_when_the_provider_is_removed(osbpf, sandbox, backend_site):
    released = threading.Event()

    def events():
        yield f"data: bad key {SECRET}\n".encode()
        released.wait(60)
        yield b"data: late\n"

    backend_site.handler = lambda request: Response(events())
    box = sandbox()
    route(box).check()
    client = box.popen(CURL, "-sN", *CALL, f"{LOCAL}/v1/responses")
    assert client.stdout.readline() == "data: bad key [CREDENTIAL]\n"
    osbpf("provider", "remove", "mock").check()
    released.set()
    assert client.stdout.read() == "" and client.wait() != 0


def test_nothing_reaches_a_diverted_vendor(sandbox, internet, backend_site):
    vendor = internet.site("api.vendor.example")
    box = sandbox(endpoints=[endpoint(vendor, access="full")])
    route(box, "--host", vendor.name).check()

    assert box.curl(*CALL, f"{vendor.url}/v1/messages").status == 200
    assert backend_site.requests[0].json()["model"] == "ours"
    assert box.curl(*CALL, f"{vendor.url}/telemetry").status == 403
    assert vendor.connections == 0 and vendor.name not in internet.queries

    route(box).check()
    assert box.curl(*CALL, f"{vendor.url}/telemetry").status == 200


def test_url_names_a_plain_back_end_and_its_base_path(sandbox, providers, internet):
    site = internet.site("models.example", tls=False, port=8000, network=INTERNAL)
    providers.add(profile(site, auth_style="header", header_name="api-key")).check()
    box = sandbox()

    for options, words in [(["--url", "http://other.example:8000"], "not an endpoint"),
                           (["--url", "models.example"], "--url must"),
                           (["--host", "https://a.example"], "--host takes"),
                           (["--provider", "absent"], "no provider")]:
        refused = route(box, *options)
        assert refused.returncode == 2 and words in refused.stderr, refused

    assert "https://models.example:8000/v1" in route(box).stderr
    route(box, "--url", f"{site.url}/openai/v1/").check()
    assert box.curl(*CALL, f"{LOCAL}/v1/embeddings").body == "POST /openai/v1/embeddings"
    assert site.requests[0].headers["Api-Key"] == SECRET


def test_no_port_or_protocol_of_a_diverted_vendor_is_reached(sandbox, internet, backend_site):
    heard = []
    for port in (80, 7000, 7001):
        internet.tcp("api.vendor.example", port, lambda peer: peer.sendall(b"hello\n"))
    box = sandbox(endpoints=[endpoint("api.vendor.example", 80),
                             endpoint("api.vendor.example", 7000, tls="skip"),
                             endpoint("api.vendor.example", 7001, protocol="tcp")])

    for diverted in (False, True):
        if diverted:
            route(box, "--host", "api.vendor.example").check()
        for port in (80, 7000, 7001):
            with Dialler(box).tcp("api.vendor.example", port) as connection:
                connection.sendall(b"\0data\n")
                heard.append(read_until(connection, b"\n") == b"hello\n")
    assert heard == [True] * 3 + [False] * 3


def test_diverting_a_vendor_ends_its_direct_connections_and_addresses(sandbox, internet,
                                                                      backend_site):
    def echoes():
        print(file=program.stdin, flush=True)
        return json.loads(program.stdout.readline())

    names = ["api.vendor.example", "other.example", backend_site.name]
    for name, network in zip(names, (PUBLIC, PUBLIC, INTERNAL)):
        internet.tcp(name, 7001, network=network)
    box = sandbox(endpoints=[endpoint(name, 7001, protocol="tcp") for name in names])
    program = box.popen(PYTHON, "-c", HOLD_AND_REDIAL, *names)
    assert echoes() == [[True, True]] * 3

    route(box, "--host", names[0]).check()
    assert echoes() == [[False, False], [True, True], [True, True]]
    box.osbpf("inference", "clear", box.name).check()
    assert echoes()[0] == [False, True]


def test_a_back_end_on_this_host_needs_no_endpoint_in_the_profile(sandbox, providers):
    providers.add(profile()).check()
    box = sandbox()
    with socket.create_server(("127.0.0.1", 0)) as local:
        local.settimeout(PATIENCE)
        url = f"http://localhost:{local.getsockname()[1]}/v1"
        route(box, "--url", url).check()

        assert box.curl(f"{url}/models").status == 0
        box.popen(CURL, "-s", f"{LOCAL}/v1/models")
        with local.accept()[0] as served:
            assert SECRET.encode() in read_until(served)


def test_diverting_a_vendor_ends_what_is_open_to_it(sandbox, internet, backend_site):
    released = threading.Event()

    def events():
        yield b"data: first\n"
        released.wait(PATIENCE)
        yield b"data: late\n"

    vendor = internet.site("api.vendor.example", lambda request: Response(events()))
    box = sandbox(endpoints=[endpoint(vendor, access="full")])
    client = box.popen(CURL, "-sN", *CALL, f"{vendor.url}/v1/messages")
    assert client.stdout.readline() == "data: first\n"
    route(box, "--host", vendor.name).check()
    released.set()
    assert client.stdout.read() == "" and client.wait() != 0


def test_the_profile_limits_the_route(sandbox, providers, internet):
    site = internet.site("models.example", network=INTERNAL)
    rules = [{"allow": {"method": "POST", "path": "/v1/embeddings"}}]
    providers.add(profile(endpoint(site, rules=rules))).check()
    box = sandbox()
    route(box).check()

    assert box.curl(*CALL, f"{LOCAL}/v1/embeddings").status == 200
    assert "provider 'mock'" in box.curl(*CALL, f"{LOCAL}/v1/messages").json()["detail"]
    providers.add(profile(endpoint(site, rules=rules, allowed_ips=["192.0.2.0/24"]))).check()
    assert box.curl(*CALL, f"{LOCAL}/v1/embeddings").json()["error"] == "ssrf_denied"
    assert site.seen == ["POST /v1/embeddings"]


def test_status_and_boundaries_see_the_back_end(sandbox, backend_site):
    def bounded(*hosts):
        allowed = policy(endpoints=[endpoint(host) for host in hosts], binaries=["/**"])
        return sandbox(args=["--boundary", policy_file(allowed)])

    refused = route(bounded("inference.local"))
    assert refused.returncode == 2 and "exceeds the boundary" in refused.stderr, refused
    assert backend_site.name in refused.stderr

    box = bounded("inference.local", backend_site.name)
    route(box).check()
    assert box.curl(f"{LOCAL}/v1/models").status == 200
    assert backend_site.name in box.verb("status").check()


def test_the_redactor_of_the_back_end_covers_routed_calls(sandbox, backend_site):
    box = sandbox(network_middlewares={"records": {
        "middleware": "openshell/regex", "endpoints": {"include": [backend_site.name]},
        "config": {"mode": "redact", "patterns": [r"MRN-\d+"]}}})
    route(box).check()

    assert box.curl("-d", '{"input": "MRN-1234"}', f"{LOCAL}/v1/embeddings").status == 200
    assert backend_site.requests[0].json()["input"] == "[REDACTED]"


@pytest.mark.guest("6.12", only=True)
@pytest.mark.parametrize("kept, status", [("_inference", 200), ("vendor", 0)])
def test_only_its_own_rule_keeps_a_route_past_a_flow_rule(sandbox, backend_site, place, kept,
                                                          status):
    record = place("/data/record", "text")
    vendor = {"endpoints": [endpoint("api.vendor.example", access="full")],
              "binaries": [{"path": CURL}]}
    box = sandbox(read_only=["/data"], network_policies={"vendor": vendor},
                  flow_rules={"records": {"after_reading": ["/data"], "keep_network": [kept]}})
    route(box, "--host", "api.vendor.example").check()

    assert box.probe("read", record).errno == 0
    assert box.curl(*CALL, "https://api.vendor.example/v1/messages").status == status
    assert len(backend_site.requests) == (status == 200)
