# SPDX-License-Identifier: Apache-2.0
"""Mock HTTP/1.1 and HTTP/2 servers that record the requests that reach them."""

import dataclasses
import http.client
import json
from collections.abc import Iterable


@dataclasses.dataclass
class Request:
    method: str
    target: str  # With the query.
    headers: http.client.HTTPMessage  # Looked up without regard to case.
    body: bytes
    version: str

    @property
    def path(self):
        return self.target.partition("?")[0]

    def json(self):
        return json.loads(self.body)


@dataclasses.dataclass
class Response:
    """A body that is an iterator is sent piece by piece; an OSError from it aborts the reply."""
    body: bytes | str | Iterable[bytes] = b""
    status: int = 200
    headers: dict = dataclasses.field(default_factory=dict)
    trailers: dict = dataclasses.field(default_factory=dict)

    def __post_init__(self):
        if isinstance(self.body, str):
            self.body = self.body.encode()

    @classmethod
    def json(cls, value, status=200):
        return cls(json.dumps(value), status, {"Content-Type": "application/json"})

    @property
    def streamed(self):
        return bool(self.trailers) or not isinstance(self.body, bytes)

    def pieces(self, request):
        if request.method == "HEAD":
            return []
        return filter(None, [self.body] if isinstance(self.body, bytes) else self.body)


class Site:
    """`handler(request)` returns a Response. Without one the reply is "METHOD TARGET"."""

    def __init__(self, name, port, tls, handler):
        self.name = name
        self.port = port
        self.handler = handler or (lambda request: Response(f"{request.method} {request.target}"))
        self.requests = []
        self.server = None
        self._tls = tls

    @property
    def url(self):
        scheme, usual_port = ("https", 443) if self._tls else ("http", 80)
        return f"{scheme}://{self.name}" + (f":{self.port}" if self.port != usual_port else "")

    @property
    def address(self):
        return self.server.address

    @property
    def connections(self):
        return self.server.connections

    @property
    def seen(self):
        """The requests so far, each as "METHOD TARGET"."""
        return [f"{request.method} {request.target}" for request in self.requests]

    def serve(self, connection):
        if not self._tls:
            return _serve_http1(connection, self._respond)
        with self._tls.wrap_socket(connection, server_side=True) as secured:
            if secured.selected_alpn_protocol() == "h2":
                _Http2Server(secured, self._respond).serve()
            else:
                _serve_http1(secured, self._respond)

    def _respond(self, request):
        self.requests.append(request)
        return self.handler(request)


def _serve_http1(connection, respond):
    with connection.makefile("rb") as stream:
        while line := stream.readline():
            method, target, version = line.decode("latin-1").split()
            headers = http.client.parse_headers(stream)
            if headers.get("Expect", "").lower() == "100-continue":
                connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            request = Request(method, target, headers, _read_body(stream, headers), version)
            _send_http1(connection, request, respond(request))
            if headers.get("Connection", "").lower() == "close":
                return


def _read_body(stream, headers):
    def exactly(length):
        data = stream.read(length)
        if len(data) < length:
            raise ConnectionAbortedError
        return data

    def chunk_length():
        if not (line := stream.readline()):
            raise ConnectionAbortedError
        return int(line.partition(b";")[0], 16)

    if headers.get("Transfer-Encoding", "").lower() != "chunked":
        return exactly(int(headers.get("Content-Length", 0)))
    body = b"".join(exactly(length + 2)[:-2] for length in iter(chunk_length, 0))
    http.client.parse_headers(stream)
    return body


def _send_http1(connection, request, response):
    def fields(values):
        lines = "".join(f"{name}: {value}\r\n" for name, value in values.items())
        return f"{lines}\r\n".encode("latin-1")

    reason = http.client.responses.get(response.status, "Other")
    status_line = f"HTTP/1.1 {response.status} {reason}\r\n".encode()
    if not response.streamed:
        head = status_line + fields({"Content-Length": len(response.body), **response.headers})
        connection.sendall(b"".join([head, *response.pieces(request)]))
        return
    connection.sendall(status_line + fields({"Transfer-Encoding": "chunked", **response.headers}))
    for piece in response.pieces(request):
        connection.sendall(b"%x\r\n%b\r\n" % (len(piece), piece))
    if request.method != "HEAD":
        connection.sendall(b"0\r\n" + fields(response.trailers))


class _Http2Server:
    """Answers each stream once its request is complete, one at a time."""

    def __init__(self, sock, respond):
        import h2.config  # Here, because guests import slowly and seldom need it.
        import h2.connection

        self._socket = sock
        self._respond = respond
        self._state = h2.connection.H2Connection(
            h2.config.H2Configuration(client_side=False, header_encoding="latin-1"))
        self._requests = {}
        self._complete = []

    def serve(self):
        import h2.exceptions

        self._state.initiate_connection()
        while True:
            while not self._complete:
                self._receive()
            stream = self._complete.pop(0)
            try:
                self._answer(stream, self._requests.pop(stream))
            except h2.exceptions.StreamClosedError:
                pass

    def _flush(self):
        self._socket.sendall(self._state.data_to_send())

    def _receive(self):
        from h2 import events

        self._flush()
        if not (data := self._socket.recv(1 << 16)):
            raise ConnectionAbortedError
        for event in self._state.receive_data(data):
            if isinstance(event, events.RequestReceived):
                headers = http.client.HTTPMessage()
                for name, value in event.headers:
                    headers[name] = value
                self._requests[event.stream_id] = Request(headers[":method"], headers[":path"],
                                                          headers, b"", "HTTP/2")
            elif isinstance(event, events.DataReceived):
                self._requests[event.stream_id].body += event.data
                self._state.acknowledge_received_data(event.flow_controlled_length,
                                                      event.stream_id)
            elif isinstance(event, events.StreamEnded):
                self._complete.append(event.stream_id)

    def _answer(self, stream, request):
        def fields(values):
            return [(name.lower(), str(value)) for name, value in values.items()]

        response = self._respond(request)
        self._state.send_headers(stream, fields({":status": response.status, **response.headers}))
        self._flush()
        for piece in response.pieces(request):
            self._send_data(stream, memoryview(piece))
        if response.trailers:
            self._state.send_headers(stream, fields(response.trailers), end_stream=True)
        else:
            self._state.end_stream(stream)
        self._flush()

    def _send_data(self, stream, data):
        while data:
            while (window := self._state.local_flow_control_window(stream)) <= 0:
                self._receive()
            length = min(window, self._state.max_outbound_frame_size)
            self._state.send_data(stream, bytes(data[:length]))
            self._flush()
            data = data[length:]
