# SPDX-License-Identifier: Apache-2.0
"""Connections that a sandbox makes and a test then drives, byte by byte."""

import http.client
import socket
import ssl
import struct

from . import PATIENCE
from .clients import PYTHON

# Connects as told, and passes each socket back over its stdin.
PROGRAM = """
import socket
channel = socket.socket(fileno=0)
while request := channel.recv(1024):
    host, port, kind = request.decode().split()
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=int(kind))[0]
        with socket.socket(family, kind) as made:
            made.connect(address)
            socket.send_fds(channel, [b"0"], [made.fileno()])
    except OSError as error:
        channel.send(b"%d" % error.errno)
"""


class Dialler:
    def __init__(self, box):
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.settimeout(PATIENCE)
        with theirs:
            box.popen(PYTHON, "-c", PROGRAM, stdin=theirs)
        self.ca_file = box.osbpf.state_dir / "ca/ca.pem"

    def tcp(self, host, port=80, kind=socket.SOCK_STREAM):
        self._channel.send(f"{host} {port} {kind:d}".encode())
        error, fds, _, _ = socket.recv_fds(self._channel, 16, 1)
        if not fds:
            raise OSError(int(error), "the sandbox could not connect")
        made = socket.socket(fileno=fds[0])
        made.settimeout(PATIENCE)
        return made

    def tls(self, host, port=443, name=None, alpn=(), context=None):
        """Verifies as strictly as Python 3.13 does."""
        if not context:
            context = ssl.create_default_context(cafile=self.ca_file)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
        if alpn:
            context.set_alpn_protocols(alpn)
        return context.wrap_socket(self.tcp(host, port), server_hostname=name or host)


def request(host, method="GET", target="/", *fields, body=b""):
    fields += (f"Content-Length: {len(body)}",) * bool(body)
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *fields, "", ""]
                       ).encode() + body


def response(sock, method="GET"):
    """Reads one response, with its `body`."""
    reply = http.client.HTTPResponse(sock, method=method)
    reply.begin()
    reply.body = reply.read()
    return reply


def round_trip(sock, data):
    sock.sendall(data)
    return response(sock, data.split()[0].decode("latin-1"))


def read_until(sock, ending=b"\r\n\r\n"):
    data = b""
    while not data.endswith(ending):
        if not (byte := sock.recv(1)):
            raise ConnectionAbortedError(data)
        data += byte
    return data


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


def reset_on_close(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
