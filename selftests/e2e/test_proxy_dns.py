# SPDX-License-Identifier: Apache-2.0
"""The proxy's answers to DNS queries."""

import json
import socket
import struct

import dnslib
import pytest

from harness.clients import PYTHON
from harness.dialler import Dialler, read_all
from harness.instance import endpoint
from harness.internet import NAME_SERVER

HOST = "web.example"

# Sends each packet on stdin to a server that does not exist, and prints the answers.
ASK = """
import json, socket, sys
with socket.socket(type=socket.SOCK_DGRAM) as sock:
    for packet in json.load(sys.stdin):
        sock.sendto(bytes.fromhex(packet), ("192.0.2.53", 53))
        print(sock.recv(4096).hex())
"""


def ask(box, *queries):
    packets = json.dumps([bytes(query.pack()).hex() for query in queries])
    lines = box.run(PYTHON, "-c", ASK, input=packets).check().split()
    return [dnslib.DNSRecord.parse(bytes.fromhex(line)) for line in lines]


def question(name, kind="A"):
    return dnslib.DNSRecord.question(name, kind)


@pytest.mark.guest
def test_no_query_leaves_the_host(sandbox, internet):
    site = internet.site(HOST)
    box = sandbox(endpoints=[site])
    extended = question("WeB.eXample")
    extended.add_ar(dnslib.EDNS0(udp_len=4096))
    queries = [question(HOST), extended, question(HOST, "AAAA"), question(HOST, "TXT"),
               question("secret.leak.example", "TXT"), question("1.2.0.192.in-addr.arpa", "PTR")]

    replies = ask(box, *queries)
    assert [(reply.header.id, str(reply.q.qname)) for reply in replies] \
        == [(query.header.id, str(query.q.qname)) for query in queries]
    assert str(replies[0].a.rdata) == str(replies[1].a.rdata) != site.address
    assert [(len(reply.rr), len(reply.ar), reply.header.rcode) for reply in replies] \
        == [(1, 0, 0), (1, 1, 0), (0, 0, 0), (0, 0, 0), (0, 0, 0), (0, 0, dnslib.RCODE.NXDOMAIN)]
    assert internet.queries == []
    box.denial("secret.leak.example")


def test_queries_over_tcp_are_answered_in_order(sandbox):
    client = Dialler(sandbox(endpoints=[endpoint(HOST)])).tcp(NAME_SERVER, 53)
    queries = [question(HOST), question(HOST, "AAAA")]

    for query in queries:
        client.sendall(struct.pack("!H", len(query.pack())) + query.pack())
    client.shutdown(socket.SHUT_WR)
    data = read_all(client)
    first_end = 2 + struct.unpack_from("!H", data)[0]
    replies = map(dnslib.DNSRecord.parse, (data[2:first_end], data[first_end + 2:]))
    assert [(reply.header.id, len(reply.rr)) for reply in replies] \
        == [(queries[0].header.id, 1), (queries[1].header.id, 0)]


@pytest.mark.parametrize("alias_ttl, lookups", [(0, 2), (30, 1)])
def test_an_address_is_kept_no_longer_than_its_alias(sandbox, internet, monkeypatch, alias_ttl,
                                                     lookups):
    def answer(query):
        reply = query.reply()
        if query.q.qtype == dnslib.QTYPE.A:
            asked.append(query)
            reply.add_answer(*dnslib.RR.fromZone(
                f"{name}. {alias_ttl} CNAME real.example.\nreal.example. 30 A {server.address}"))
        return reply

    asked, name = [], f"alias{alias_ttl}.example"
    server = internet.tcp(name, 7000, lambda peer: peer.sendall(b"hello"))
    monkeypatch.setattr(internet, "_answer", answer)
    dialler = Dialler(sandbox(endpoints=[endpoint(name, 7000, tls="skip")]))

    assert [read_all(dialler.tcp(name, 7000)) for _ in range(2)] == [b"hello"] * 2
    assert len(asked) == lookups


def test_a_server_that_drops_aaaa_queries_is_asked_twice(sandbox, internet, place, monkeypatch):
    def answer(query, usual=internet._answer):
        if query.q.qtype != dnslib.QTYPE.AAAA:
            return usual(query)
        dropped.append(query)
        raise OSError

    dropped, site = [], internet.site("four.example")
    place("/etc/resolv.conf", f"nameserver {NAME_SERVER}\noptions retrans:300\n")
    monkeypatch.setattr(internet, "_answer", answer)

    assert sandbox(endpoints=[site]).curl(site.url).status == 200
    assert len(dropped) == 2


def test_search_domains_do_not_hide_an_allowed_name(sandbox, internet, place):
    place("/etc/resolv.conf", f"nameserver {NAME_SERVER}\nsearch corp.example\noptions ndots:5\n")
    site, short = internet.site(HOST), internet.site("wiki.corp.example", tls=False)
    box = sandbox(endpoints=[site, short])

    assert box.curl(site.url).status == 200
    assert box.curl("-H", f"Host: {short.name}", "http://wiki").status == 200
    replies = ask(box, question("other.corp.example"), question(f"{HOST}.svc.cluster.local"))
    assert [reply.header.rcode for reply in replies] == [dnslib.RCODE.NXDOMAIN] * 2
    assert f"{HOST}.corp.example" not in box.verb("logs", "--denied").check()
