# SPDX-License-Identifier: Apache-2.0
"""HTTP through the proxy: what is forwarded, what is refused, and how streams end."""

import contextlib
import hashlib
import http.client
import json
import queue
import random
import re
import socket
import threading
from pathlib import Path

import pytest

from harness import PATIENCE, linux, wait_until
from harness.dialler import (Dialler, read_all, read_until, request, reset_on_close, response,
                             round_trip)
from harness.instance import endpoint
from harness.web import Response

HOST = "web.example"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
VERSIONS = pytest.mark.parametrize("client", ["--http1.1", "--http2"])
UPSTREAMS = pytest.mark.parametrize("http2", [False, True], ids=["to-http1", "to-http2"])


@pytest.fixture
def scripted(sandbox, internet):
    """scripted(handler) serves raw bytes on an inspected port 80, and gives a client's socket."""
    def start(handler, access="full"):
        internet.tcp(HOST, 80, handler)
        box = sandbox(endpoints=[endpoint(HOST, 80, protocol="rest", access=access)])
        return Dialler(box).tcp(HOST)

    return start


@pytest.mark.guest
def test_a_denial_has_the_documented_body(sandbox, internet):
    site = internet.site(HOST)
    box = sandbox(endpoints=[endpoint(site, access="read-only")])
    connection = Dialler(box).tls(HOST)

    assert round_trip(connection, request(HOST, "GET", "/a")).body == b"GET /a"
    reply = round_trip(connection, request(HOST, "POST", "/x/../a?key=secret", body=b"data"))
    body = json.loads(reply.body)
    asked = {"layer": "l7", "method": "POST", "path": "/a", "host": HOST, "port": 443,
             "binary": body["binary"]}
    assert (reply.status, reply.headers["X-OpenShell-Policy"]) == (403, "test")
    assert reply.headers["Content-Type"] == "application/json"
    assert body["binary"].startswith("/usr/bin/python3")
    assert body == {"error": "policy_denied", "protocol": "rest", "policy": "test",
                    "rule": "POST /a", "detail": "POST /a not permitted by policy", **asked,
                    "rule_missing": {"type": "rest_allow", **asked}, "next_steps": []}
    assert connection.recv(1) == b""
    assert site.seen == ["GET /a"]
    assert "secret" not in box.denial("POST", "/a")


@VERSIONS
@UPSTREAMS
def test_bodies_pass_between_any_two_versions(sandbox, internet, workdir, client, http2):
    data = random.Random(1).randbytes(3 << 20)
    (workdir / "up").write_bytes(data)
    site = internet.site(HOST, lambda asked: Response(asked.body), http2=http2)
    box = sandbox(endpoints=[endpoint(site, access="read-write")])

    for upload in ("--data-binary @up", "-T - <up"):
        digest = box.sh(f"curl -sSf {client} {upload} {site.url}/x | sha256sum").check()
        assert digest.split()[0] == hashlib.sha256(data).hexdigest()
    assert box.curl(client, "-I", site.url).status == 200
    assert box.curl(client, "-XDELETE", site.url).status == 403
    assert {asked.version for asked in site.requests} == {"HTTP/2" if http2 else "HTTP/1.1"}
    assert site.connections == 1


@VERSIONS
def test_a_refused_upload_of_any_size_gets_its_answer(sandbox, internet, workdir, client):
    site = internet.site(HOST)
    box = sandbox(endpoints=[endpoint(site, access="read-only")])

    for size in (40, 100_000, 20 << 20) * 3:
        (workdir / "up").write_bytes(bytes(size))
        reply = box.curl(client, "--data-binary", "@up", site.url)
        assert (reply.exit_status, reply.json()["error"]) == (0, "policy_denied"), size


def test_a_request_cannot_name_another_method_or_path(sandbox, internet):
    site = internet.site(HOST)
    box = sandbox(endpoints=[endpoint(site, access="read-write")])

    for field in ("X-HTTP-Method-Override", "x_http_method", "X-Method-Override"):
        assert box.curl("-dx", f"-H{field}: PATCH", site.url).status == 200
        assert "POST as DELETE" in box.curl("-dx", f"-H{field}: DELETE", site.url).json()["detail"]
    assert box.curl("-dx", f"{site.url}/?%5Fmethod=delete").status == 403
    assert box.curl("-HX-HTTP-Method: PUT", f"{site.url}/?_method=DELETE").status == 400
    assert box.curl("-HX-HTTP-Method: DELETE, PUT", site.url).status == 400
    assert box.curl("-HX-Original-URL: /admin", "-HX-Rewrite-URL: /admin", site.url).status == 200
    assert len(site.requests) == 4 and "admin" not in str(site.requests[-1].headers)


def test_websocket_is_not_offered_among_other_upgrades(scripted):
    heads = queue.Queue()

    def upstream(connection):
        heads.put(read_until(connection))
        connection.sendall(OK)

    round_trip(scripted(upstream),
               request(HOST, "GET", "/", "Connection: Upgrade", "Upgrade: other, WebSocket"))
    assert b"\r\nUpgrade: websocket\r\n" in heads.get()


def test_only_what_was_judged_is_forwarded(scripted):
    heads = queue.Queue()

    def upstream(connection):
        heads.put(read_until(connection))
        connection.sendall(OK)

    client = scripted(upstream)
    round_trip(client, request(HOST, "GET", f"http://{HOST}/a/./b/%2e%2e//%63;x?q=%2F",
                               "X-Kept:  v ", "Connection: Upgrade, X-Hop, HTTP2-Settings",
                               "X-Hop: 1", "Upgrade: h2c", "HTTP2-Settings: AAAA", "X-Empty:"))
    assert heads.get() == request(HOST, "GET", "/a/c?q=%2F", "X-Kept: v", "X-Empty: ")


def test_ambiguous_and_foreign_requests_are_refused_and_logged(sandbox, internet):
    site = internet.site(HOST, tls=False)
    box = sandbox(endpoints=[endpoint(site, protocol="rest", access="full", enforcement="audit")])
    dialler = Dialler(box)
    chunked, chunks = "Transfer-Encoding: chunked", b"1\r\na\r\n0\r\n\r\n"
    cases = [
        (400, request(HOST, "POST", "/", "Content-Length: 3", chunked) + chunks),
        (400, request(HOST, "POST", "/", chunked, "Content-Length: 3") + chunks),
        (400, request(HOST, "POST", "/", "Content-Length: 1", "Content-Length: 2") + b"ab"),
        (400, request(HOST, "POST", "/", "Content-Length: +1") + b"a"),
        (400, request(HOST, "POST", "/", "Content-Length : 1") + b"a"),
        (400, request(HOST, "POST", "/", "Transfer-Encoding: gzip, chunked") + chunks),
        (400, request(HOST, "POST", "/", chunked, chunked) + chunks),
        (400, request(HOST, "POST", "/", chunked) + b"-1\r\n"),
        (400, request(HOST, "POST", "/", chunked) + b"1\r\naXX0\r\n\r\n"),
        (400, request(HOST, "POST", "/", chunked) + b"1\rXa\r\n0\r\n\r\n"),
        (400, request(HOST, "GET", "/", "Empty:\rXHidden: 1")),
        (400, request(HOST, "GET", "/", "Host: other.example")),
        (400, request(HOST, "GET", "/", "Bad Name: 1")),
        (400, request(HOST, "GET", "/", "X: a\0b")),
        (400, request(HOST, "GET", "/%zz")),
        (400, request(HOST, "CONNECT", "other.example:443")),
        (400, b"GET / HTTP/1.1\r\n\r\n"),
        (400, b"SSH-2.0-OpenSSH_9.2\r\n"),
        (431, request(HOST, "GET", "/", "X: " + "a" * 70000)),
        (403, request("other.example")),
        (403, request(f"{HOST}:81")),
        (403, request(f"{HOST}@other.example")),
        (403, request(HOST, "GET", "http://other.example/")),
    ]

    assert [round_trip(dialler.tcp(HOST), data).status for _, data in cases] \
        == [status for status, _ in cases]
    assert site.requests == []
    assert round_trip(dialler.tcp(HOST), request("WEB.example.:80")).status == 200
    for words in ("not valid HTTP", "another host", "over 64 KiB"):
        box.denial(words)


def test_the_refusal_of_an_encoded_slash_names_the_option(sandbox, internet):
    site = internet.site(HOST)
    box = sandbox(endpoints=[endpoint(site, access="read-only")])

    assert "allow_encoded_slash" in box.curl(f"{site.url}/@scope%2fname").body
    box.reload(endpoints=[endpoint(site, access="read-only", allow_encoded_slash=True)])
    assert box.curl(f"{site.url}/@scope%2fname").body == "GET /@scope%2Fname"


def test_pipelined_requests_are_judged_one_by_one(sandbox, internet):
    site = internet.site(HOST, tls=False)
    client = Dialler(sandbox(endpoints=[endpoint(site, access="read-only")])).tcp(HOST)

    client.sendall(b"".join(request(HOST, *line) for line in (
        ("GET", "/1"), ("HEAD", "/2"), ("GET", "/3"), ("DELETE", "/4"), ("GET", "/5"))))
    assert re.findall(rb"HTTP/1.1 (\d+)", read_all(client)) == [b"200"] * 3 + [b"403"]
    assert site.seen == ["GET /1", "HEAD /2", "GET /3"]


def test_a_body_that_a_server_may_ignore_cannot_become_a_request(sandbox, internet):
    site = internet.site(HOST, tls=False)
    client = Dialler(sandbox(endpoints=[endpoint(site, access="read-only")])).tcp(HOST)

    assert round_trip(client, request(HOST, body=request(HOST, "DELETE"))).status == 200
    assert round_trip(client, request(HOST)).status == 200
    assert [asked.headers["Connection"] for asked in site.requests] == ["close", None]


def test_neither_leg_waits_to_fill_a_packet(osbpf, sandbox, internet):
    site = internet.site(HOST)
    client = Dialler(sandbox(endpoints=[endpoint(site, access="read-only")])).tls(HOST)
    assert round_trip(client, request(HOST)).status == 200

    no_delay = {}
    for sock in linux.sockets_of(*osbpf.pids("proxy")):
        with sock, contextlib.suppress(OSError):
            no_delay[sock.getpeername()[:2]] = sock.getsockopt(socket.SOL_TCP, socket.TCP_NODELAY)
    assert no_delay[site.address, site.port] and len(no_delay) >= 2 and all(no_delay.values())


def test_an_http10_client_gets_no_chunks(sandbox, internet):
    site = internet.site(HOST, lambda _: Response(iter([b"a", b"b"])), tls=False)
    client = Dialler(sandbox(endpoints=[site])).tcp(HOST)

    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert read_all(client).endswith(b"Connection: close\r\n\r\nab")
    assert site.requests[0].headers["Host"] == HOST


def test_interim_responses_and_trailers_pass(scripted):
    def upstream(connection):
        read_until(connection)
        connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = read_until(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + body)

    client = scripted(upstream)
    client.sendall(request(HOST, "PUT", "/", "Expect: 100-continue", "Transfer-Encoding: chunked"))
    assert read_until(client).startswith(b"HTTP/1.1 100 ")
    client.sendall(b"2;note=1\r\nhi\r\n0\r\nDigest: 1\r\n\r\n")
    assert read_until(client).startswith(b"HTTP/1.1 200 ")
    assert read_until(client) == b"2\r\nhi\r\n0\r\nDigest: 1\r\n\r\n"


@VERSIONS
@UPSTREAMS
def test_events_arrive_one_by_one_and_an_abort_is_an_error(sandbox, internet, client, http2):
    turns = threading.Semaphore(0)

    def events():
        for number in range(3):
            yield b"data: %d\n" % number
            turns.acquire(timeout=PATIENCE)
        raise ConnectionAbortedError

    site = internet.site(HOST, lambda _: Response(events()), http2=http2)
    curl = sandbox(endpoints=[endpoint(site, access="read-only")]).popen("curl", "-sN", client,
                                                                         site.url)
    for number in range(3):
        assert curl.stdout.readline() == f"data: {number}\n"
        turns.release()
    assert curl.wait(PATIENCE) != 0


def test_a_body_that_ends_with_the_connection_is_complete(scripted):
    def upstream(connection):
        read_until(connection)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nall of it")

    client = scripted(upstream)
    assert [round_trip(client, request(HOST)).body for _ in range(2)] == [b"all of it"] * 2


def test_a_short_body_is_not_passed_off_as_whole(scripted):
    def upstream(connection):
        read_until(connection)
        connection.sendall(OK[:-1])

    with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
        round_trip(scripted(upstream), request(HOST))


def test_a_half_close_is_passed_on_and_answered(scripted):
    def upstream(connection):
        read_all(connection)
        connection.sendall(OK)

    client = scripted(upstream)
    client.sendall(request(HOST))
    client.shutdown(socket.SHUT_WR)
    assert response(client).body == b"ok"


def test_a_client_that_gives_up_resets_the_upstream(scripted):
    endings = queue.Queue()

    def upstream(connection):
        read_until(connection)
        connection.sendall(OK[:-1])
        try:
            endings.put(connection.recv(1))
        except OSError as error:
            endings.put(type(error))

    with scripted(upstream) as client:
        client.sendall(request(HOST))
        read_until(client, b"\r\n\r\no")
        reset_on_close(client)
    assert endings.get(timeout=PATIENCE) is ConnectionResetError


def test_an_early_refusal_reaches_a_client_that_is_still_sending(scripted):
    def upstream(connection):
        read_until(connection)
        connection.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    assert round_trip(scripted(upstream), request(HOST, "PUT", body=bytes(20 << 20))).status == 413


def test_only_an_idempotent_request_is_sent_again(scripted):
    def upstream(connection):
        read_until(connection)
        connection.sendall(OK)
        read_until(connection)

    client = scripted(upstream)
    assert [round_trip(client, request(HOST, method)).status
            for method in ("GET", "GET", "POST")] == [200, 200, 502]


def test_upstream_connections_are_shared_only_within_a_sandbox(sandbox, internet):
    site = internet.site(HOST)
    first, second = sandbox(endpoints=[site]), sandbox(endpoints=[site])

    assert [first.curl(site.url).status for _ in range(3)] == [200] * 3
    assert site.connections == 1
    assert second.curl(site.url).status == 200
    assert site.connections == 2


@pytest.mark.parametrize("status", [101, 200])
def test_bytes_flow_freely_only_after_an_accepted_upgrade(scripted, status):
    later = queue.Queue()

    def upstream(connection):
        assert b"Upgrade: websocket" in read_until(connection)
        connection.sendall(OK if status == 200 else b"HTTP/1.1 101 Switching Protocols\r\n"
                           b"Connection: upgrade\r\nUpgrade: websocket\r\n\r\nfirst ")
        later.put(data := read_all(connection))
        connection.sendall(data)

    client = scripted(upstream, access="read-only")
    hidden = request(HOST, "DELETE")
    client.sendall(request(HOST, "GET", "/", "Connection: Upgrade", "Upgrade: websocket") + hidden)
    assert read_until(client).startswith(b"HTTP/1.1 %d " % status)
    if status == 101:
        client.shutdown(socket.SHUT_WR)
        assert read_all(client) == b"first " + hidden
    else:
        assert read_all(client).startswith(b"okHTTP/1.1 403 ")
        assert later.empty()


@VERSIONS
def test_gigabytes_pass_both_ways_in_flat_memory(new_osbpf, internet, client):
    size, piece = 1 << 30, bytes(1 << 20)

    def upstream(connection):
        with internet.authority.context(HOST).wrap_socket(connection, server_side=True) as secured:
            read_until(secured)
            received = 0
            while received < size:
                received += len(secured.recv(1 << 20) or pytest.fail("the upload was cut"))
            secured.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
            for _ in range(size // len(piece)):
                secured.sendall(piece)

    internet.tcp(HOST, 443, upstream)
    osbpf = new_osbpf().start()
    box = osbpf.sandbox(endpoints=[endpoint(HOST, protocol="rest", access="full")])
    script = f"truncate -s {size} up; curl -sSf {client} -H Expect: -T up https://{HOST} | wc -c"
    assert int(box.sh(script).check()) == size
    status = Path(f"/proc/{osbpf.pid('proxy')}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 64 << 10


def test_a_client_that_does_not_read_holds_the_upstream_back(scripted):
    sent = queue.Queue()

    def upstream(connection):
        read_until(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        connection.settimeout(0.5)
        total = 0
        with contextlib.suppress(TimeoutError):
            while total < 1 << 30:
                total += connection.send(bytes(1 << 20))
        sent.put(total)

    client = scripted(upstream)
    client.sendall(request(HOST))
    total = sent.get(timeout=PATIENCE)
    assert total < 128 << 20
    assert len(response(client).body) == total


def test_a_reload_refuses_the_revoked_request_and_keeps_the_other(sandbox, internet):
    go_on = threading.Event()
    site = internet.site(HOST, lambda _: go_on.wait(PATIENCE) and Response("late"))
    box = sandbox(endpoints=[endpoint(site, access="read-write")])
    dialler = Dialler(box)
    reader, writer = dialler.tls(HOST), dialler.tls(HOST)
    reader.sendall(request(HOST))
    writer.sendall(request(HOST, "POST"))
    wait_until(lambda: len(site.requests) == 2)

    box.reload(endpoints=[endpoint(site, access="read-only")])
    assert response(writer).status == 403
    go_on.set()
    assert response(reader).body == b"late"
