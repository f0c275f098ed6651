# SPDX-License-Identifier: Apache-2.0
"""Upstreams behind a company's proxy."""

import base64
import contextlib
import select
import socket
import urllib.parse

import pytest

from harness.authority import Authority
from harness.dialler import read_until
from harness.instance import endpoint
from harness.internet import INTERNAL
from harness.process import ROOT

PROXY = "proxy.corp.example"
LOGIN = b"Proxy-Authorization: Basic " + base64.b64encode(b"me:p@ss")


class CompanyProxy:
    """Knows the sites' addresses by itself. `asked` has the first line of each request."""

    def __init__(self, internet, sites, context=None):
        self.asked = []
        self._addresses = {site.name.encode(): (site.address, site.port) for site in sites}
        self._context = context
        internet.tcp(PROXY, 3128, self._serve, network=INTERNAL)

    def _serve(self, client):
        if self._context:
            client = self._context.wrap_socket(client, server_side=True)
        with client:
            head = read_until(client)
            self.asked.append(head.partition(b" HTTP/")[0].decode())
            if LOGIN not in head:
                return client.sendall(b"HTTP/1.1 407 Login\r\nContent-Length: 0\r\n\r\n")
            address, = (place for name, place in self._addresses.items() if name in head)
            with socket.create_connection(address) as upstream:
                if head.startswith(b"CONNECT"):
                    client.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
                else:
                    upstream.sendall(head)
                self._relay({client: upstream, upstream: client})

    @staticmethod
    def _relay(other):
        with contextlib.suppress(OSError):
            while data := (source := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[source].sendall(data)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_login_private_ca_and_bypass_list(new_osbpf, internet, workdir, scheme):
    private = Authority(workdir / "private")
    (workdir / "roots.pem").write_text(private.pem)
    secure, relayed, bypassed = (internet.site(name, tls=private.context(name)) for name in (
        "web.example", "pinned.example", "git.corp.example"))
    plain = internet.site("plain.example", tls=False)
    inside = internet.site("inside.wild.example", network=INTERNAL)
    internet.resolve(secure.name)
    company = CompanyProxy(internet, [secure, relayed, plain],
                           private.context(PROXY) if scheme == "https" else None)
    url = f"{scheme}://me:p%40ss@{PROXY}:3128"
    osbpf = new_osbpf({"HTTPS_PROXY": url, "http_proxy": url, "NO_PROXY": "x, .corp.example",
                       "SSL_CERT_FILE": workdir / "roots.pem"}).start()
    box = osbpf.sandbox(endpoints=[endpoint(secure, access="read-only"), plain, bypassed,
                                   endpoint(relayed, tls="skip"), endpoint("*.wild.example")])

    assert [box.curl(site.url).status for site in (secure, relayed, plain, bypassed)] == [200] * 4
    assert box.curl("-XPOST", secure.url).status == 403
    assert box.curl(inside.url).json()["error"] == "ssrf_denied"
    assert company.asked == ["CONNECT web.example:443", "CONNECT pinned.example:443",
                             "GET http://plain.example/"]
    assert "Proxy-Authorization" not in secure.requests[0].headers
    assert "p%40ss" not in box.run("env").check() + box.verb("logs").check()


def test_plain_http_keeps_its_port_and_does_not_give_the_login_away(new_osbpf, internet):
    def quote_the_request(client):
        head = read_until(client)
        page = head + urllib.parse.quote(head).encode()
        client.sendall(b"HTTP/1.1 503 No\r\nContent-Length: %d\r\n\r\n%s" % (len(page), page))

    internet.tcp(PROXY, 3128, quote_the_request, network=INTERNAL)
    osbpf = new_osbpf({"http_proxy": f"me:password@{PROXY}:3128"}).start()
    box = osbpf.sandbox(endpoints=[endpoint("plain.example", 8080)])

    page = box.curl("-HHost: plain.example", "http://plain.example:8080/").body
    assert page.startswith("GET http://plain.example:8080/ ")
    assert page.count("[LOGIN]") == 2 and base64.b64encode(b"me:password")[:12].decode() not in page


def test_a_refused_login_is_explained(new_osbpf, internet):
    site = internet.site("web.example")
    CompanyProxy(internet, [site])
    osbpf = new_osbpf({"HTTPS_PROXY": f"me:wrong@{PROXY}:3128"}).start()

    reply = osbpf.sandbox(endpoints=[site]).curl(site.url)
    assert reply.status == 502
    assert "refused the login" in reply.body and "wrong" not in reply.body
    assert site.connections == 0


def test_an_unusable_setting_stops_the_start(new_osbpf):
    osbpf = new_osbpf()
    result = osbpf("start", user=ROOT, cgroup=osbpf.cgroup,
                   env={"HTTPS_PROXY": f"socks5://me:secret@{PROXY}"})

    assert result.returncode == 1
    assert "HTTPS_PROXY" in result.stderr and "secret" not in result.stderr
