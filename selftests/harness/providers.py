# SPDX-License-Identifier: Apache-2.0
"""Providers with made-up secrets, and a WebSocket server and client to try them on."""

import json

from . import CLIENTS
from .clients import CURL, PYTHON
from .instance import endpoint, policy_file
from .process import ALICE

SECRET = "made-up/Secret+0123456789"
PLACEHOLDER = "openshell:resolve:env:API_KEY"


def profile(*endpoints, binaries=(CURL, PYTHON), variables=("API_KEY",), **credential):
    return {"id": "mock", "binaries": list(binaries),
            "credentials": [{"name": name.lower(), "env_vars": [name], "required": True,
                             **credential} for name in variables],
            "endpoints": [item if isinstance(item, dict) else endpoint(item, access="full")
                          for item in endpoints]}


class Providers:
    """Adds providers to an instance, and removes them when the block ends."""

    def __init__(self, osbpf):
        self._osbpf = osbpf
        self._added = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name, user in self._added:
            self._osbpf("provider", "remove", name, user=user)

    def add(self, source, name="mock", user=ALICE, **secrets):
        """Returns the Result. API_KEY is SECRET unless other secrets are given."""
        self._added.add((name, user))
        return self._osbpf("provider", "add", name, "--profile", policy_file(source), "--from-env",
                           env=secrets or {"API_KEY": SECRET}, user=user)


class WebSocketEcho:
    """Sends each message back, after `greeting(request)` if that is given."""

    def __init__(self, internet, name, greeting=None):
        self.name = name
        self.url = f"wss://{name}"
        self.requests = []
        self.messages = []
        self._greeting = greeting
        self._tls = internet.authority.context(name)
        internet.tcp(name, 443, self._serve)

    def _serve(self, connection):
        from websockets.extensions.permessage_deflate import ServerPerMessageDeflateFactory
        from websockets.server import ServerConnection

        state = ServerConnection(extensions=[ServerPerMessageDeflateFactory()], max_size=None)
        with self._tls.wrap_socket(connection, server_side=True) as secured:
            while data := secured.recv(1 << 16):
                state.receive_data(data)
                for event in state.events_received():
                    self._answer(state, event)
                secured.sendall(b"".join(state.data_to_send()))

    def _answer(self, state, event):
        from websockets.frames import Opcode
        from websockets.http11 import Request

        if isinstance(event, Request):
            self.requests.append(event)
            state.send_response(state.accept(event))
            if self._greeting:
                text = self._greeting(event).encode()
                state.send_text(text[:-5], fin=False)
                state.send_continuation(text[-5:], fin=True)
        elif event.opcode == Opcode.TEXT:
            self.messages.append(event.data.decode())
            state.send_text(event.data)
        elif event.opcode == Opcode.BINARY:
            self.messages.append(event.data)
            state.send_binary(event.data)


class WebSocketClient:
    """A client inside a sandbox. Each call gives what arrives next: a message or a close code."""

    def __init__(self, box, url, **headers):
        self._process = box.popen(PYTHON, "-c", (CLIENTS / "websocket_steps.py").read_text(), url,
                                  json.dumps(headers))
        self.status = self._read()

    def send(self, message):
        kind = "binary" if isinstance(message, bytes) else "text"
        return self._step({kind: message.decode() if kind == "binary" else message})

    def receive(self):
        return self._step({})

    def _step(self, step):
        print(json.dumps(step), file=self._process.stdin, flush=True)
        return self._read()

    def _read(self):
        line = self._process.stdout.readline()
        assert line, self._process.stderr.read()
        return json.loads(line)
