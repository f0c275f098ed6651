# SPDX-License-Identifier: Apache-2.0
"""The other verbs and protocols, each on an input and on one a tenth of the size."""

import functools
import itertools
import json

from harness.clients import PYTHON, outside
from harness.instance import endpoint, policy
from harness.process import ALICE, BOB, ROOT
from harness.providers import PLACEHOLDER, Providers, WebSocketEcho, profile

from .control import get, many_endpoints
from .lab import cpu_seconds, milliseconds
from .network import requests_per_cpu_second, through_osbpf
from .rows import Row, in_turn
from .servers import UPSTREAM, Route, start_upstream

GROWTH = 10
REQUESTS = 2000
MESSAGES = 300

SEND_MESSAGES = """
import asyncio, sys, websockets
async def main(url, count, size):
    async with websockets.connect(url, compression=None) as peer:
        for _ in range(int(count)):
            await peer.send("x" * int(size))
            await peer.recv()
asyncio.run(main(*sys.argv[1:]))
"""

_cases = []
_owners = itertools.cycle([ALICE, BOB])  # Each sees only their own sandboxes.


def case(work, size, unit="ms"):
    """Registers a function that prepares an input of some size, and returns its timer."""
    return lambda prepare: _cases.append((work, size, unit, prepare))


@case("`check`, {:,} endpoints", 5000)
def check(lab, size):
    return functools.partial(lab.command_timer(), "check", many_endpoints(size))


@case("`explain`, {:,} endpoints", 5000)
def explain(lab, size):
    return functools.partial(lab.command_timer(), "explain", many_endpoints(size), "--binary",
                             PYTHON, "--request", "GET", "https://api00007.example/v00007/items/1")


@case("`status`, {:,} sandboxes", 200)
def status(lab, size):
    user = next(_owners)
    for _ in range(size):
        lab.osbpf.sandbox(user=user)
    return functools.partial(lab.command_timer(user), "status")


@case("`attach` and `detach`, {:,} processes", 200)
def attach(lab, size):
    cgroup, box, command = lab.cgroup(), lab.osbpf.sandbox(user=ROOT), lab.command_timer(ROOT)
    for _ in range(size):
        outside.popen("cat", cgroup=cgroup)
    return lambda: (command("attach", box.name, "--cgroup", cgroup, "--network-only")
                    + command("detach", box.name, "--cgroup", cgroup))


@case("`logs --json`, {:,} requests", 5000)
def logs(lab, size):
    route = through_osbpf(lab, access="read-only")
    paths = "".join(f"{route.url}/api/{number}\n" for number in range(size))
    route.clients.run("h2load", "-n", size, "-i-", input=paths).check()
    return functools.partial(lab.command_timer(), "logs", route.clients.name, "--json")


@case("DNS look-up of a new name, {:,} endpoints", 5000, "µs")
def dns(lab, size):
    probe, numbers = lab.osbpf.sandbox(many_endpoints(size)).prober(), itertools.count()
    return lambda: 1000 * min(milliseconds(probe, "resolve", f"api{next(numbers):05}.example")
                              for _ in range(20))


def posting(lab, route, body, *headers):
    """The timer gives the microseconds of osbpf's CPU time for each request."""
    file = lab.place(f"body-{route.clients.name}", json.dumps(body))
    options = [f"-H{header}" for header in ("Content-Type: application/json", *headers)]
    return lambda: 1e6 / requests_per_cpu_second(route, REQUESTS, "--h1", "-d", file, *options)


@case("GraphQL query, {:,} fields", 200, "CPU µs")
def graphql(lab, size):
    fields = " ".join(f"alias{number}: viewer {{ login }}" for number in range(size))
    route = through_osbpf(lab, protocol="graphql",
                          rules=[{"allow": {"operation_type": "query", "fields": ["viewer"]}}])
    return posting(lab, route, {"query": f"query {{ {fields} }}"})


@case("MCP call, {:,} arguments", 200, "CPU µs")
def mcp(lab, size):
    arguments = {f"argument{number}": "value" for number in range(size)}
    route = through_osbpf(lab, protocol="mcp",
                          rules=[{"allow": {"method": "tools/call", "tool": "search"}}])
    return posting(lab, route, {"jsonrpc": "2.0", "id": 1, "method": "tools/call",
                                "params": {"name": "search", "arguments": arguments}},
                   "MCP-Protocol-Version: 2025-11-25")


@case("Credential substitution, {:,} placeholders in a body", 200, "CPU µs")
def substitution(lab, size):
    bound = endpoint(UPSTREAM, access="full", request_body_credential_rewrite=True)
    Providers(lab.osbpf).add(profile(bound, binaries=["/usr/bin/h2load"]), f"key{size}").check()
    box = lab.osbpf.sandbox(policy(), args=["--provider", f"key{size}"])
    return posting(lab, Route(box, f"https://{UPSTREAM}", lab.osbpf.cgroup), [PLACEHOLDER] * size,
                   f"Authorization: Bearer {PLACEHOLDER}")


@case("WebSocket message and its echo, {:,} bytes", 50_000, "CPU µs")
def websocket(lab, size):
    server = WebSocketEcho(lab.internet, f"socket{size}.example")
    rules = [get("/**"), {"allow": {"method": "WEBSOCKET_TEXT", "path": "/**"}}]
    box = lab.osbpf.sandbox(endpoints=[endpoint(server.name, protocol="websocket", rules=rules)])

    def converse():
        box.run(PYTHON, "-c", SEND_MESSAGES, server.url, MESSAGES, size).check()

    return lambda: 1e6 * cpu_seconds(lab.osbpf.cgroup, converse) / MESSAGES


def measure(lab):
    start_upstream(lab)
    for work, size, unit, prepare in _cases:
        large, small = in_turn(3, prepare(lab, size), prepare(lab, size // GROWTH))
        yield Row(work.format(size), unit, large, "a tenth the size", small, at_most=GROWTH)
