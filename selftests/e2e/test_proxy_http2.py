# SPDX-License-Identifier: Apache-2.0
"""HTTP/2 through the proxy, judged stream by stream."""

import collections
import threading

import h2.config
import h2.connection
import pytest
from h2 import errors, events

from harness import PATIENCE, wait_until
from harness.dialler import Dialler, read_until, request, round_trip
from harness.instance import endpoint
from harness.web import Response

HOST = "web.example"


class Peer:
    """One end of a connection, which keeps the events of each stream."""

    def __init__(self, sock, client_side=True):
        self.socket = sock
        self.state = h2.connection.H2Connection(h2.config.H2Configuration(
            client_side, "latin-1", validate_outbound_headers=False,
            normalize_outbound_headers=False))
        self.state.initiate_connection()
        self.events = collections.defaultdict(list)

    def flush(self):
        self.socket.sendall(self.state.data_to_send())

    def ask(self, method="GET", path="/", *fields, authority=HOST, end=True):
        stream = self.state.get_next_available_stream_id()
        self.state.send_headers(stream, [(":method", method), (":scheme", "https"), (":path", path),
                                         (":authority", authority), *fields], end_stream=end)
        return stream

    def wait(self, stream, kind):
        while not (found := [event for event in self.events[stream] if isinstance(event, kind)]):
            self.flush()
            if not (data := self.socket.recv(1 << 16)):
                raise ConnectionAbortedError
            for event in self.state.receive_data(data):
                self.events[getattr(event, "stream_id", 0)].append(event)
        return found[0]

    def status(self, stream):
        return int(dict(self.wait(stream, events.ResponseReceived).headers)[":status"])


def connect(box):
    return Peer(Dialler(box).tls(HOST, alpn=["h2"]))


@pytest.mark.parametrize("http2", [False, True])
def test_each_stream_has_its_own_verdict(sandbox, internet, http2):
    site = internet.site(HOST, lambda _: Response("x", trailers={"Grpc-Status": 0}), http2=http2)
    box = sandbox(endpoints=[endpoint(site, access="read-only")])
    client = connect(box)

    streams = [client.ask("GET", "/1", ("cookie", "a=1"), ("cookie", "b=2")),
               client.ask("POST", "/2", end=False),
               client.ask("GET", "/3", authority="other.example"),
               client.ask("GET", "/4", ("host", "other.example")),
               client.ask("GET", "/5", *[("x", "a" * 8000)] * 9),
               client.ask("GET", "/6")]
    assert list(map(client.status, streams)) == [200, 403, 403, 403, 431, 200]
    assert client.wait(streams[0], events.TrailersReceived).headers == [("grpc-status", "0")]
    assert {asked.path: asked.headers["cookie"] for asked in site.requests} \
        == {"/1": "a=1; b=2", "/6": None}
    box.denial("POST", "/2")


def test_a_refused_upload_is_not_reset_until_it_has_gone_on_for_long(sandbox):
    client = connect(sandbox(endpoints=[endpoint(HOST, access="read-only")]))
    stream, sent = client.ask("POST", end=False), 0
    assert client.status(stream) == 403

    while not (resets := [e for e in client.events[stream] if isinstance(e, events.StreamReset)]):
        while client.state.local_flow_control_window(stream) >= 1 << 14:
            client.state.send_data(stream, bytes(1 << 14))
            sent += 1 << 14
        client.events[stream].clear()
        client.wait(stream, (events.WindowUpdated, events.StreamReset))
    assert resets[0].error_code == errors.ErrorCodes.NO_ERROR and 16 << 20 < sent < 17 << 20


def test_what_would_change_meaning_in_http1_is_refused(sandbox, internet):
    site = internet.site(HOST)
    box = sandbox(endpoints=[endpoint(site, protocol="rest", access="full")])
    client = connect(box)

    streams = [client.ask("GET", "/", ("x", "a\r\nInjected: 1")),
               client.ask("GET", "/ HTTP/1.1\r\nHost: other.example"),
               client.ask("GET /other", "/"),
               client.ask("POST", "/", ("transfer-encoding", "chunked")),
               client.ask("POST", "/", ("content-length", "5")),
               client.ask("POST", "/", ("content-length", "1"), end=False)]
    client.state.send_data(streams[-1], b"a" + request(HOST), end_stream=True)
    for stream in streams:
        assert client.wait(stream, events.StreamReset).error_code
    assert client.status(client.ask("GET", "/control")) == 200
    assert site.seen == ["GET /control"]
    box.denial("not valid HTTP/2")


def test_a_stalled_stream_holds_up_no_other(sandbox, internet):
    site = internet.site(HOST, lambda asked: Response(bytes(int(asked.path[1:]))))
    client = connect(sandbox(endpoints=[site]))
    client.state.increment_flow_control_window(1 << 30)

    stalled = client.ask("GET", f"/{32 << 20}")
    client.wait(stalled, events.DataReceived)
    assert client.wait(client.ask("GET", "/10"), events.StreamEnded)


def test_a_reload_resets_only_the_revoked_stream(sandbox, internet):
    go_on = threading.Event()

    def pieces():
        yield b"first"
        go_on.wait(PATIENCE)

    site = internet.site(HOST, lambda _: Response(pieces()))
    box = sandbox(endpoints=[endpoint(site, access="read-write")])
    client = connect(box)
    kept, revoked = client.ask("GET"), client.ask("POST")
    assert client.status(kept) == client.status(revoked) == 200

    box.reload(endpoints=[endpoint(site, access="read-only")])
    assert client.wait(revoked, events.StreamReset).error_code
    go_on.set()
    assert client.wait(kept, events.StreamEnded)


def test_a_request_that_the_upstream_did_not_process_is_sent_again(sandbox, internet):
    def upstream(connection):
        context = internet.authority.context(HOST, alpn=["h2"])
        peer = Peer(context.wrap_socket(connection, server_side=True), client_side=False)
        peer.wait(1, events.StreamEnded)
        if server.connections == 1:
            peer.state.close_connection(last_stream_id=0)
        else:
            peer.state.send_headers(1, [(":status", "200")])
            peer.state.send_data(1, peer.wait(1, events.DataReceived).data, end_stream=True)
        peer.flush()
        read_until(peer.socket, b"never")

    server = internet.tcp(HOST, 443, upstream)
    client = Dialler(sandbox(endpoints=[endpoint(HOST, protocol="rest", access="full")])).tls(HOST)
    assert round_trip(client, request(HOST, "POST", body=b"once")).body == b"once"


@pytest.mark.parametrize("status, expected", [("299", 299), ("099", 502)])
def test_a_status_below_100_is_no_interim_answer(sandbox, internet, status, expected):
    def upstream(connection):
        context = internet.authority.context(HOST, alpn=["h2"])
        peer = Peer(context.wrap_socket(connection, server_side=True), client_side=False)
        peer.wait(1, events.StreamEnded)
        peer.state.send_headers(1, [(":status", status)])
        peer.state.send_data(1, b"body", end_stream=True)
        peer.flush()
        read_until(peer.socket, b"never")

    internet.tcp(HOST, 443, upstream)
    client = Dialler(sandbox(endpoints=[endpoint(HOST)])).tls(HOST)
    assert round_trip(client, request(HOST)).status == expected


def test_an_http1_client_that_leaves_cancels_its_stream(sandbox, internet):
    def upstream(connection):
        context = internet.authority.context(HOST, alpn=["h2"])
        peer = Peer(context.wrap_socket(connection, server_side=True), client_side=False)
        peer.wait(1, events.StreamEnded)
        asked.set()
        peer.wait(1, events.StreamReset)
        cancelled.set()

    asked, cancelled = threading.Event(), threading.Event()
    internet.tcp(HOST, 443, upstream)
    with Dialler(sandbox(endpoints=[endpoint(HOST)])).tls(HOST) as client:
        client.sendall(request(HOST))
        assert asked.wait(PATIENCE) and not cancelled.is_set()
    assert cancelled.wait(PATIENCE)


def test_http2_without_tls_streams_both_ways(sandbox, internet):
    def upstream(connection):
        peer = Peer(connection, client_side=False)
        data = peer.wait(1, events.DataReceived).data
        peer.state.send_headers(1, [(":status", "200")])
        peer.state.send_data(1, data)
        peer.wait(1, events.StreamReset)
        cancelled.set()

    cancelled = threading.Event()
    internet.tcp(HOST, 80, upstream)
    client = Peer(Dialler(sandbox(endpoints=[endpoint(HOST, 80, access="read-write")])).tcp(HOST))

    stream = client.ask("POST", end=False)
    client.state.send_data(stream, b"ping")
    assert client.wait(stream, events.DataReceived).data == b"ping"
    assert client.status(client.ask("DELETE")) == 403
    client.state.reset_stream(stream)
    client.flush()
    assert cancelled.wait(PATIENCE)


def test_a_sandbox_at_its_limit_does_not_starve_another(sandbox, internet):
    limit, per_connection = 4096, 256
    site = internet.site("other.example")
    silent = internet.tcp(HOST, 443, lambda connection: read_until(connection, b"never"))
    greedy, modest = sandbox(endpoints=[endpoint(HOST), site]), sandbox(endpoints=[site])
    dialler = Dialler(greedy)

    clients = [Peer(dialler.tls(HOST, alpn=["h2"])) for _ in range(limit // per_connection)]
    for client in clients:
        for _ in range(per_connection):
            client.ask()
        client.state.ping(b"all read")
        client.wait(0, events.PingAckReceived)
    assert silent.connections <= 1
    assert greedy.curl("--http1.1", site.url).json()["error"] == "limit_exceeded"
    assert modest.curl(site.url).status == 200

    clients.pop().socket.close()
    wait_until(lambda: greedy.curl("--http1.1", site.url).status == 200)
