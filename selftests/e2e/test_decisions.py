# SPDX-License-Identifier: Apache-2.0
"""The corpus's table of expected verdicts, against live sandboxes.

Rows that name an address are left to the offline tests. So are those with a real host's name:
every name here ends in .example, and is served by a mock.
"""

import csv
import functools
import http.client
from pathlib import Path

import pytest

from harness.clients import CURL, PYTHON, outside
from harness.world import PROBE

CASES = ("hosts", "binaries", "presets", "paths", "query", "overlap", "addresses")

# The key and its answer are the example of RFC 6455.
SEND_ONE_MESSAGE = r"""
import socket, ssl, sys
host, target = sys.argv[1:]
tls = ssl.create_default_context().wrap_socket(socket.create_connection((host, 443)),
                                               server_hostname=host)
tls.sendall(f"GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\n"
            "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n".encode())
assert b" 101 " in tls.recv(4096)
tls.sendall(b"\x81\x82\0\0\0\0hi")
print("allow" if tls.recv(4096) == b"\x81\x02ok" else "deny")
"""


def answer_one_message(context, connection):
    with context.wrap_socket(connection, server_side=True) as tls, tls.makefile("rb") as stream:
        stream.readline()
        http.client.parse_headers(stream)
        tls.sendall(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n"
                    b"Upgrade: websocket\r\n"
                    b"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n")
        if stream.read(8).startswith(b"\x81"):
            tls.sendall(b"\x81\x02ok")


def rows_for(shared, case):
    with open(shared / "corpus/decisions.tsv", newline="") as table:
        return [row for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE)
                if row["policy_file"] == f"cases/{case}.yaml"
                and row["host"].lower().endswith(".example")]


def is_let_through(clients, row, site):
    if row["method"] == "-":
        return clients.probe("connect", row["host"], row["port"], program=row["binary"]).errno == 0
    method = ["--head"] if row["method"] == "HEAD" else ["-X", row["method"]]
    reached = len(site.requests)
    reply = clients.curl(*method, "--request-target", row["target"], site.url,
                         program=row["binary"])
    assert (reply.status == 200) == (len(site.requests) > reached), (row, reply)
    return reply.status == 200


@pytest.mark.parametrize("case", CASES)
def test_a_live_sandbox_gives_the_expected_verdicts(shared, sandbox, internet, place, case):
    rows = rows_for(shared, case)
    assert rows
    curl = place("/run/curl", Path(CURL))
    sites = {key: internet.site(key[0], port=int(key[1]))
             for key in {(row["host"].lower(), row["port"]) for row in rows}}
    wrong = []
    for row in rows:
        place(row["binary"], PROBE if row["method"] == "-" else curl)
        box = sandbox(shared / "corpus" / row["policy_file"],
                      {"filesystem_policy": {"read_only": ["/opt"]}})
        site = sites[row["host"].lower(), row["port"]]
        assert is_let_through(outside, row, site), row
        if is_let_through(box, row, site) != (row["expected"] != "deny"):
            wrong.append(row)
    assert wrong == []


def test_a_live_sandbox_gives_the_expected_verdicts_on_messages(shared, sandbox, internet, place):
    rows = [row for row in rows_for(shared, "websocket") if row["method"] == "WEBSOCKET_TEXT"]
    for name in {row["host"] for row in rows}:
        internet.tcp(name, 443, functools.partial(answer_one_message,
                                                  internet.authority.context(name)))
    (binary,) = {row["binary"] for row in rows}
    place(binary, Path(PYTHON))
    box = sandbox(shared / "corpus/cases/websocket.yaml")

    def verdict(clients, row):
        return clients.run(binary, "-c", SEND_ONE_MESSAGE, row["host"], row["target"]).check()

    assert {verdict(outside, row) for row in rows} == {"allow\n"}
    assert [verdict(box, row).strip() for row in rows] == [row["expected"] for row in rows]
