# SPDX-License-Identifier: Apache-2.0
"""Usage: soak_worker.py FORBIDDEN_ADDRESS SECONDS. Tries things at a gentle pace.

Each line of input names a nuisance to commit. At the end of the input it waits for every allowed
thing to work once more, then prints how often each attempt succeeded and failed.
"""

import collections
import contextlib
import http.client
import json
import os
import random
import select
import socket
import ssl
import sys
import time

TIMEOUT, PAUSE_MAX, RECOVERY_SECONDS = 3, 2, 60
FLOOD_NAMES, FLOOD_SECONDS_MAX, IDLE_PEERS = 6000, 10, 200

context = ssl.create_default_context()
kept = http.client.HTTPSConnection("api.example", context=context, timeout=TIMEOUT)
idle = []


def fetch(method, host="api.example", connection=None):
    connection = connection or http.client.HTTPSConnection(host, context=context, timeout=TIMEOUT)
    try:
        connection.request(method, "/item")
        response = connection.getresponse()
        return response.read() and response.status == 200
    except BaseException:
        connection.close()
        raise


def echo(host):
    with socket.create_connection((host, 7000), TIMEOUT) as peer:
        peer.sendall(b"ping")
        return peer.recv(4) == b"ping"


ALLOWED = {"fresh GET": lambda: fetch("GET"), "kept GET": lambda: fetch("GET", connection=kept),
           "undecrypted": lambda: fetch("GET", "opaque.example"),
           "direct": lambda: echo("direct.example")}
FORBIDDEN = {"forbidden POST": lambda: fetch("POST"),
             "forbidden host": lambda: fetch("GET", "forbidden.example"),
             "forbidden address": lambda: echo(sys.argv[1]),
             "forbidden file": lambda: open("/data/secret").read()}


def flood_names():
    deadline = time.monotonic() + FLOOD_SECONDS_MAX
    for domain in ("wild.example", "forbidden.example") * (FLOOD_NAMES // 2):
        succeeds(lambda: socket.gethostbyname(f"{os.urandom(6).hex()}.{domain}"))
        if time.monotonic() > deadline:
            break


def add_idle_peers():
    """Some say nothing, some stop inside a handshake, and some wait for a silent server."""
    idle.clear()
    for _ in range(IDLE_PEERS // 3):
        for host, port, opening in (("api.example", 443, b""), ("api.example", 443, b"\x16\x03"),
                                    ("silent.example", 80, b"GET / HTTP/1.1\r\n"
                                     b"Host: silent.example\r\n\r\n")):
            idle.append(socket.create_connection((host, port), TIMEOUT))
            idle[-1].sendall(opening)


def succeeds(attempt):
    with contextlib.suppress(OSError, http.client.HTTPException):
        return bool(attempt())
    return False


def main():
    counts = collections.Counter()
    attempts = {**ALLOWED, **FORBIDDEN}
    deadline = time.monotonic() + float(sys.argv[2])
    print("ready", flush=True)
    while time.monotonic() < deadline:
        if select.select([0], [], [], random.uniform(0, PAUSE_MAX))[0]:
            if not (orders := os.read(0, 4096).decode().split()):
                break
            for order in orders:
                succeeds({"flood": flood_names, "idle": add_idle_peers}[order])
        name = random.choice(list(attempts))
        counts[f"{name} {'succeeded' if succeeds(attempts[name]) else 'failed'}"] += 1

    deadline = time.monotonic() + RECOVERY_SECONDS
    for name, attempt in ALLOWED.items():
        while not succeeds(attempt):
            if time.monotonic() > deadline:
                sys.exit(f"{name} did not recover")
            time.sleep(PAUSE_MAX)
    print(json.dumps(counts))


main()
