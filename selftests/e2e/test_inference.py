# SPDX-License-Identifier: Apache-2.0
"""Inference routes: one back end, one model, and a key that the workload never holds."""

import json
import threading

import pytest

from harness.clients import CURL
from harness.instance import endpoint
from harness.internet import INTERNAL
from harness.providers import SECRET, Providers, profile
from harness.web import Response

LOCAL = "https://inference.local"
CALL = ("-d", json.dumps({"model": "costly", "messages": [{"model": "kept"}]}))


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
