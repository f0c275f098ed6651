# SPDX-License-Identifier: Apache-2.0
"""TLS on both sides of the proxy, relays, address checks, and the proxy's own confinement."""

import contextlib
import hashlib
import queue
import random
import socket
import ssl
import threading
from pathlib import Path

import pytest

from harness import PATIENCE, process, wait_until
from harness.authority import Authority
from harness.dialler import Dialler, read_all, read_until, request, reset_on_close, round_trip
from harness.instance import endpoint
from harness.internet import INTERNAL, PUBLIC6, SYSTEM_ROOTS, echo
from harness.process import ROOT

HOST = "web.example"
SKIP = {"tls": "skip"}


def logged(box, *words):
    return wait_until(lambda: [line for line in box.verb("logs").check().splitlines()
                               if all(word in line for word in words)], f"a line with {words}")


def host_trust():
    return ssl.create_default_context(cafile=SYSTEM_ROOTS)


def client_hello(name):
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        host_trust().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_strict_clients_accept_the_leaf_for_any_name(sandbox, internet, version):
    names = [HOST, ".".join(["a" * 60, "b" * 60, "example"])]
    sites = list(map(internet.site, names))
    dialler = Dialler(sandbox(endpoints=sites))
    context = ssl.create_default_context(cafile=dialler.ca_file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.maximum_version = version

    for name in names:
        assert round_trip(dialler.tls(name, context=context), request(name)).status == 200


def test_an_upstream_must_prove_its_name(sandbox, internet, workdir):
    stranger = Authority(workdir / "stranger", "Stranger")
    sites = [internet.site(HOST),
             internet.site("wrong.example", tls=internet.authority.context("other.example")),
             internet.site("untrusted.example", tls=stranger.context("untrusted.example"))]
    box = sandbox(endpoints=[*sites, endpoint("absent.example"), endpoint(HOST, 444)])

    assert box.curl(sites[0].url).status == 200
    for url, cause in ((sites[1].url, "hostname mismatch"), (sites[2].url, "issuer"),
                       ("https://absent.example", "does not resolve"),
                       (f"https://{HOST}:444", "Connection refused")):
        reply = box.curl(url)
        assert (reply.status, reply.json()["error"]) == (502, "upstream_unreachable")
        assert cause in reply.json()["detail"]
    assert sites[1].requests == sites[2].requests == []
    logged(box, "hostname mismatch")


def test_a_client_that_rejects_the_ca_is_told_the_fix_in_the_log(sandbox, internet):
    site = internet.site(HOST)
    box = sandbox(endpoints=[site])

    with pytest.raises(ssl.SSLCertVerificationError):
        Dialler(box).tls(HOST, context=host_trust())
    logged(box, HOST, "rejected osbpf's CA", "osbpf ca", "tls: skip")


def test_ca_prints_and_installs_the_certificate(osbpf, place):
    certificate = osbpf("ca").check()
    place.mount("tmpfs", "/usr/local/share/ca-certificates", "tmpfs", flags=0)
    roots = SYSTEM_ROOTS.read_text()

    assert certificate.count("BEGIN") == 1
    assert Path(osbpf("ca", "--path").check().strip()).read_text() == certificate
    assert osbpf("ca", "--bundle").check() == certificate + roots
    place.program("/usr/sbin/update-ca-certificates",
                  "#!/bin/sh\ncat /usr/local/share/ca-certificates/osbpf* 2>/dev/null || true\n")
    assert osbpf("ca", "--install", user=ROOT).check() == certificate
    assert osbpf("ca", "--uninstall", user=ROOT).check() == ""


@pytest.mark.parametrize("fields", [{}, SKIP], ids=["decrypted", "skip"])
def test_the_server_name_must_be_the_allowed_name(sandbox, internet, fields):
    site = internet.site(HOST)
    box = sandbox(endpoints=[endpoint(site, **fields)])
    dialler = Dialler(box)
    forged = client_hello("other.example")
    fragmented = b"".join(forged[:3] + b"\0\1" + bytes([byte]) for byte in forged[5:])
    warning = b"\x15\x03\x01\x00\x02\x01\x5a"

    for hello in (forged, fragmented, warning + forged, b"\x16\x02" + forged[2:]):
        with dialler.tcp(HOST, 443) as client, pytest.raises(ConnectionResetError):
            client.sendall(hello)
            client.recv(1)
    assert site.connections == 0
    box.denial("other.example", "server name")

    client = dialler.tls(HOST, name="WEB.example", context=host_trust() if fields else None)
    assert round_trip(client, request(HOST)).status == 200


@pytest.mark.guest
def test_a_real_address_is_judged_by_the_name_that_the_client_gives(sandbox, internet):
    secure, plain = internet.site(HOST), internet.site("plain.example", tls=False)
    decoy = internet.site("decoy.example")
    box = sandbox(endpoints=[secure, plain])
    dialler = Dialler(box)

    assert round_trip(dialler.tls(decoy.address, name=HOST), request(HOST)).status == 200
    assert round_trip(dialler.tcp(decoy.address), request(plain.name)).status == 200
    assert round_trip(dialler.tcp(plain.address), request(decoy.name)).status == 403
    with pytest.raises(ConnectionResetError):
        dialler.tls(decoy.address, name=decoy.name)
    assert (decoy.connections, len(secure.requests), len(plain.requests)) == (0, 1, 1)
    box.denial(decoy.name)


def test_a_host_from_etc_hosts_is_reached_by_any_protocol(sandbox, internet, place):
    listed, other = internet.tcp("node.example", 22), internet.tcp("other.example", 22)
    place("/etc/hosts", f"{listed.address} node node.example\n{other.address} other.example\n")
    dialler = Dialler(sandbox(endpoints=[endpoint("node.example", 22)]))

    client = dialler.tcp("node.example", 22)
    client.sendall(b"SSH-2.0\n")
    assert client.recv(8) == b"SSH-2.0\n"
    with pytest.raises(ConnectionResetError):
        client = dialler.tcp("other.example", 22)
        client.sendall(b"SSH-2.0\n")
        client.recv(1)


def test_an_address_endpoint_is_inspected(sandbox, internet):
    address = internet.address("bare.example")
    site = internet.site("bare.example", tls=internet.authority.context(address))
    box = sandbox(endpoints=[endpoint(address, access="read-only")])

    assert box.curl(f"https://{address}").status == 200
    assert box.curl("-XPOST", f"https://{address}").status == 403
    assert site.seen == ["GET /"]


@pytest.mark.parametrize("fields", [{}, SKIP], ids=["automatic", "skip"])
def test_a_relay_lets_the_server_speak_first_and_passes_on_each_ending(sandbox, internet, fields):
    endings = queue.Queue()

    def upstream(connection):
        connection.sendall(b"220 ready\r\n")
        try:
            connection.sendall(hashlib.sha256(read_all(connection)).digest())
        except OSError as error:
            endings.put(type(error))

    internet.tcp(HOST, 25, upstream)
    dialler = Dialler(sandbox(endpoints=[endpoint(HOST, 25, **fields)]))
    data = random.Random(1).randbytes(32 << 20)

    with dialler.tcp(HOST, 25) as client:
        assert read_until(client, b"\n") == b"220 ready\r\n"
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        assert read_all(client) == hashlib.sha256(data).digest()
    with dialler.tcp(HOST, 25) as client:
        read_until(client, b"\n")
        reset_on_close(client)
    assert endings.get(timeout=PATIENCE) is ConnectionResetError


def test_other_protocols_pass_inside_tls_unless_the_endpoint_is_inspected(sandbox, internet):
    context = internet.authority.context(HOST)
    internet.tcp(HOST, 993, lambda raw: echo(context.wrap_socket(raw, server_side=True)))
    box = sandbox(endpoints=[endpoint(HOST, 993)])
    dialler = Dialler(box)
    data = b"*1\r\n" + random.Random(1).randbytes(1 << 16)

    relayed = dialler.tls(HOST, 993)
    sender = threading.Thread(target=relayed.sendall, args=[data])
    sender.start()
    sender.join()
    assert relayed.makefile("rb").read(len(data)) == data

    box.reload(endpoints=[endpoint(HOST, 993, access="read-only")])
    with contextlib.suppress(OSError):
        assert relayed.recv(1) == b""
    assert round_trip(dialler.tls(HOST, 993), b"*1\r\n").status == 400


def test_an_upstream_is_reached_over_ipv6_and_past_a_dead_address(sandbox, internet):
    only_six = internet.site("six.example", network=PUBLIC6)
    internet.address("both.example")
    both = internet.site("both.example", network=PUBLIC6)
    box = sandbox(endpoints=[only_six, both])

    assert box.curl(only_six.url).status == box.curl(both.url).status == 200


def test_every_resolved_address_is_checked(sandbox, internet):
    public = internet.site("public.wild.example")
    inside = internet.site("inside.wild.example", network=INTERNAL)
    internet.resolve("mixed.wild.example", public.address, inside.address)
    with socket.create_server(("127.0.0.1", 0)) as local:
        port = local.getsockname()[1]
        internet.resolve("local.example", "127.0.0.1")
        box = sandbox(endpoints=[endpoint("*.wild.example"), endpoint("local.example", port)])

        assert box.curl(public.url).status == 200
        for url in (inside.url, "https://mixed.wild.example", f"http://local.example:{port}"):
            assert box.curl(url).json()["error"] == "ssrf_denied"
        local.setblocking(False)
        with pytest.raises(BlockingIOError):
            local.accept()
    assert (public.connections, inside.connections) == (1, 0)
    box.denial(inside.address)

    box.reload(endpoints=[endpoint("*.wild.example", allowed_ips=[str(INTERNAL)])])
    assert box.curl(inside.url).status == 200
    assert box.curl(public.url).json()["error"] == "ssrf_denied"


def test_a_name_that_is_rebound_is_checked_again(sandbox, internet):
    public = internet.site("rebound.wild.example")
    inside = internet.site("inside.example", network=INTERNAL)
    box = sandbox(endpoints=[endpoint("*.wild.example", **SKIP)])

    assert box.curl(public.url).status == 200
    internet.resolve(public.name, inside.address)
    wait_until(lambda: box.curl(public.url).status == 0)
    assert inside.connections == 0
    box.denial(inside.address)


def test_localhost_means_this_hosts_loopback(sandbox, internet):
    with socket.create_server(("127.0.0.1", 0)) as local:
        port = local.getsockname()[1]
        names = ("localhost", "host.openshell.internal")
        dialler = Dialler(sandbox(endpoints=[endpoint(name, port, access="read-only")
                                             for name in names]))
        local.settimeout(PATIENCE)
        for name in names:
            assert round_trip(dialler.tcp(name, port), request(name, "POST")).status == 403
            client = dialler.tcp(name, port)
            client.sendall(request(name))
            with local.accept()[0] as served:
                assert read_until(served) == request(name)


@pytest.mark.guest
def test_the_proxy_is_unprivileged_and_holds_no_ca_key(osbpf):
    pid = osbpf.pid("proxy")
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}

    assert status["Uid"] == status["Gid"] == ["65534"] * 4
    assert (status["Seccomp"], status["NoNewPrivs"], status["Groups"]) == (["2"], ["1"], [])
    assert int(status["CapPrm"][0], 16) == 0
    nobody = process.User("nobody", 65534)
    for secret in (osbpf.state_dir / "secrets/ca.key", f"/proc/{pid}/environ"):
        assert process.run("cat", secret, user=ROOT, text=False).returncode == 0
        assert "Permission denied" in process.run("cat", secret, user=nobody).stderr
