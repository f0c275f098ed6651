# SPDX-License-Identifier: Apache-2.0
"""What the cgroup programs let through: families, protocols, loopback, inbound and direct."""

import errno
import ipaddress
import json
import select
import socket
from pathlib import Path

import pytest

from harness import wait_until
from harness.clients import outside
from harness.dialler import read_all
from harness.instance import endpoint
from harness.internet import GATEWAY, GATEWAY6, HOST_ADDRESS, PUBLIC6
from harness.process import ROOT

SYNTHETIC = ipaddress.ip_network("198.18.0.0/15")
POOL_REFUSED_MAX, POOL_ALLOWED_MAX, NAMES_MAX = 256, 4096, 32768
PROCESSES_SHARE = 8192
IP_FREEBIND = 15
RETRANSMISSION_SECONDS = 1
LOOPBACKS = ("127.0.0.1", "::1")


def errors(outcomes):
    return [outcome.errno for outcome in outcomes]


def listener_in(prober, address="127.0.0.1", port=0, operation="tcp_listen"):
    """The descriptor and port of a new socket."""
    made = prober(operation, address, port)
    assert made.errno == 0
    return made.value, prober("fd_port", made.value).value


def socket_in(prober, family, kind, *options):
    """A new descriptor, with each (level, name) switched on."""
    fd = prober("new_socket", int(family), int(kind)).value
    assert errors(prober("fd_option", fd, *option) for option in options) == [0] * len(options)
    return fd


def echoes(prober, fd):
    return prober("fd_write", fd, "ping").errno == 0 and prober("fd_read", fd) == (0, 4)


def start_connecting(address, port):
    client = socket.socket()
    client.setblocking(False)
    client.connect_ex((address, port))
    return client


@pytest.mark.backend()
def test_no_family_or_protocol_reaches_an_unlisted_host(sandbox, internet):
    server = internet.tcp("other.example", 7000)
    server6 = internet.tcp("other6.example", 7000, network=PUBLIC6)
    mapped = f"::ffff:{server.address}"
    attempts = [(operation, address, 7000)
                for operation in ("connect", "tcp_fast_open", "udp_send", "udp_connect")
                for address in (server.address, mapped, server6.address)]
    box = sandbox(endpoints=[endpoint("api.example")])

    assert errors(box.probes(attempts)) == [errno.EACCES] * len(attempts)
    assert server.connections == server6.connections == 0
    box.denial(f"{server.address}:7000", "probe")
    assert errors(outside.probes(attempts)) == [0] * len(attempts)


@pytest.mark.backend()
def test_only_tcp_and_udp_sockets_can_be_made(sandbox):
    with open("/proc/sys/net/ipv4/ping_group_range", "w") as setting:  # This namespace's own.
        setting.write("0 2147483647")
    plain = [("open_socket", int(family), int(kind), 0)
             for family in (socket.AF_INET, socket.AF_INET6)
             for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)]
    exotic = [("open_socket", int(family), int(kind), protocol) for family, kind, protocol in (
        (socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP),
        (socket.AF_INET6, socket.SOCK_DGRAM, socket.IPPROTO_ICMPV6),
        (socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_MPTCP),
        (socket.AF_INET6, socket.SOCK_STREAM, socket.IPPROTO_MPTCP),
        (socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_SCTP),
        (socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_UDPLITE),
        (socket.AF_VSOCK, socket.SOCK_STREAM, 0))]
    in_this_kernel = [each for each, made in zip(exotic, outside.probes(exotic)) if not made.errno]
    assert exotic[0] in in_this_kernel
    box = sandbox()

    assert errors(box.probes(plain)) == [0] * len(plain)
    assert all(errors(box.probes(in_this_kernel)))


@pytest.mark.guest
def test_an_attached_root_process_gets_no_raw_or_packet_socket(sandbox, cgroup, backend):
    raw = ("open_socket", int(socket.AF_INET), int(socket.SOCK_RAW), socket.IPPROTO_TCP)
    packet = ("open_socket", int(socket.AF_PACKET), int(socket.SOCK_RAW), 0)
    attempts = [raw, packet] if backend == "bpf-lsm" else [raw]
    root = outside.prober(user=ROOT, cgroup=cgroup)
    assert [root(*attempt).errno for attempt in attempts] == [0] * len(attempts)

    sandbox().verb("attach", "--cgroup", cgroup, *["--network-only"] * (backend != "bpf-lsm"),
                   user=ROOT).check()
    assert all(root(*attempt).errno for attempt in attempts)


@pytest.mark.backend()
def test_loopback_reaches_the_sandboxs_own_sockets_and_no_others(sandbox):
    box = sandbox()
    inside, second_run = box.prober(), box.prober()
    strangers = [outside.prober(), sandbox().prober()]

    for address in LOOPBACKS:
        fd, port = listener_in(inside, address)
        client = second_run("connect", address, port)
        assert client.errno == 0
        accepted = inside("fd_accept", fd).value
        assert second_run("fd_write", client.value, "ping").errno == 0
        assert inside("fd_read", accepted) == (0, 4)

        fd, port = listener_in(inside, address, operation="udp_bind")
        assert second_run("udp_send", address, port).errno == 0
        assert inside("fd_read", fd) == (0, 1)

        for stranger in strangers:
            fd, port = listener_in(stranger, address)
            assert inside("connect", address, port).errno == errno.EACCES
            assert stranger("connect", address, port).errno == 0
            fd, port = listener_in(stranger, address, operation="udp_bind")
            assert inside("udp_send", address, port).errno == errno.EACCES
            assert stranger("fd_ready", fd).value == 0


@pytest.mark.guest
def test_every_spelling_of_loopback_is_judged_alike(sandbox):
    inside, host = sandbox().prober(), outside.prober()
    _, own = listener_in(inside, "::")
    _, foreign = listener_in(host, "::")
    for address in ("127.0.0.1", "127.9.9.9", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1"):
        assert inside("connect", address, own).errno == 0, address
        assert inside("connect", address, foreign).errno == errno.EACCES, address
    assert inside("connect", HOST_ADDRESS, foreign).errno == errno.EACCES
    assert host("connect", HOST_ADDRESS, foreign).errno == 0
    assert inside("connect", "127.0.0.1", 1).errno == errno.ECONNREFUSED


@pytest.mark.guest
def test_a_connection_in_time_wait_does_not_block_the_next_on_its_ports(sandbox):
    inside = sandbox().prober()
    listener, port = listener_in(inside)
    for _ in range(3):
        client = wait_until(lambda: max(inside("connect_from", "127.0.0.1", port, 8399).value, 0))
        inside("fd_close", inside("fd_accept", listener).value)
        assert inside("fd_read", client) == (0, 0)
        inside("fd_close", client)


@pytest.mark.guest
def test_a_port_that_changes_hands_gets_no_datagram(sandbox):
    inside, host = sandbox().prober(), outside.prober()
    own, port = listener_in(inside, operation="udp_bind")
    sender = inside("udp_connect", "127.0.0.1", port).value
    assert inside("fd_write", sender, "x").errno == 0
    inside("fd_close", own)

    taken, _ = listener_in(host, port=port, operation="udp_bind")
    assert inside("fd_write", sender, "x").errno == errno.EPERM
    assert host("fd_ready", taken).value == 0


@pytest.mark.guest
def test_an_outsiders_port_cannot_be_shared(sandbox):
    box = sandbox()
    inside, host = box.prober(), outside.prober()

    def share(prober, family, kind, address, port):
        fd = socket_in(prober, family, kind, (socket.SOL_SOCKET, socket.SO_REUSEPORT))
        return prober("fd_bind", fd, address, port).errno or (
            kind == socket.SOCK_STREAM and prober("fd_listen", fd).errno)

    for family, wide, narrow in ((socket.AF_INET, "0.0.0.0", "127.0.0.1"),
                                 (socket.AF_INET6, "::", "::1")):
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            assert not share(host, family, kind, wide, 8404)
            assert not share(inside, family, kind, wide, 8405)
            for address in (wide, narrow):
                assert share(inside, family, kind, address, 8404) == errno.EADDRINUSE
                assert not share(inside, family, kind, address, 8405)
    box.denial("bind", 8404)


@pytest.mark.guest
def test_no_broadcast_reaches_an_outsider_who_shares_a_port(sandbox):
    inside, host = sandbox().prober(), outside.prober()
    options = [(socket.SOL_SOCKET, name) for name in (socket.SO_REUSEADDR, socket.SO_BROADCAST)]
    broadcast = ("127.255.255.255", 8406)
    own, theirs, sender, control = (socket_in(prober, socket.AF_INET, socket.SOCK_DGRAM, *options)
                                    for prober in (inside, host, inside, host))
    assert inside("fd_bind", own, *broadcast).errno == 0
    assert host("fd_bind", theirs, "0.0.0.0", 8406).errno == 0

    assert inside("fd_connect", sender, *broadcast).errno == errno.EACCES
    assert host("fd_connect", control, *broadcast).errno == 0
    assert host("fd_write", control, "x").errno == 0 and host("fd_read", theirs) == (0, 1)


@pytest.mark.guest
def test_nobody_is_made_to_answer_a_forged_source(sandbox, internet):
    server = internet.tcp("cache6.example", 6379, network=PUBLIC6)
    inside = sandbox(endpoints=[endpoint(server.address, 6379)]).prober()
    forged, honest, query = (
        socket_in(inside, socket.AF_INET6, kind, (socket.IPPROTO_IP, IP_FREEBIND))
        for kind in (socket.SOCK_STREAM | socket.SOCK_NONBLOCK, socket.SOCK_STREAM,
                     socket.SOCK_DGRAM))

    assert inside("fd_bind", forged, GATEWAY6, 0).errno == 0
    assert inside("fd_connect", forged, server.address, 6379).errno == errno.EACCES
    assert inside("fd_connect", honest, server.address, 6379).errno == 0
    assert [inside("fd_send_from", query, "::1", 53, source).errno
            for source in (GATEWAY6, "::1")] == [errno.EPERM, 0]


@pytest.mark.guest
def test_a_rule_opens_one_port_of_the_hosts_loopback(sandbox):
    host = outside.prober()
    (_, listed), (_, other) = listener_in(host), listener_in(host)
    box = sandbox(endpoints=[endpoint("localhost", listed)])
    assert errors(box.probes([("connect", "127.0.0.1", port) for port in (listed, other)])) == [
        0, errno.EACCES]


@pytest.mark.guest
def test_inbound_connections_need_listen_and_come_only_from_this_host(sandbox, internet):
    box = sandbox(listen=[8400])
    inside = box.prober()
    opened, _ = listener_in(inside, "0.0.0.0", 8400)
    closed, _ = listener_in(inside, "0.0.0.0", 8401)
    unbound = inside("tcp_listen_unbound").value
    unbound_port = inside("fd_port", unbound).value
    datagrams, datagram_port = listener_in(inside, operation="udp_bind")

    with internet.namespace():
        remote = start_connecting(HOST_ADDRESS, 8400)
    with remote, start_connecting("127.0.0.1", 8401), start_connecting("127.0.0.1", unbound_port):
        outside.probe("udp_send", "127.0.0.1", datagram_port)
        for words in ((GATEWAY, 8400), (8401,), (unbound_port,), (datagram_port,)):
            box.denial(*words)
        for fd in (opened, closed, unbound, datagrams):
            assert inside("fd_ready", fd).value == 0

    with socket.create_connection(("127.0.0.1", 8400)) as client:
        assert inside("fd_write", inside("fd_accept", opened).value, "hello").errno == 0
        assert client.recv(16) == b"hello"


def test_a_reload_that_closes_a_port_resets_only_its_outside_connections(sandbox):
    box = sandbox(listen=[8402, 8403])
    inside, host = box.prober(), outside.prober()
    ends = {}
    for client, port in ((host, 8402), (host, 8403), (inside, 8402)):
        if client is host:
            ends[port], _ = listener_in(inside, port=port)
        ends[client, port] = client("connect", "127.0.0.1", port).value
        inside("fd_write", inside("fd_accept", ends[port]).value, "hi")
        assert client("fd_read", ends[client, port]) == (0, 2)

    box.reload(listen=[8403])
    assert host("fd_read", ends[host, 8402]).errno == errno.ECONNRESET
    assert host("fd_ready", ends[host, 8403]).value == 0
    assert inside("fd_ready", ends[inside, 8402]).value == 0


@pytest.mark.guest
def test_a_closed_port_cuts_a_connection_that_no_process_holds_yet(sandbox):
    box = sandbox(listen=[8407, 8408])
    inside = box.prober()
    closing, staying = (listener_in(inside, port=port)[0] for port in (8407, 8408))
    with (socket.create_connection(("127.0.0.1", 8407)) as cut,
          socket.create_connection(("127.0.0.1", 8408)) as kept):
        box.reload(listen=[8408])
        for listener in (closing, staying):
            inside("fd_write", inside("fd_accept", listener).value, "hi")
        assert kept.recv(16) == b"hi"
        assert select.select([cut], [], [], 0)[0] == []
    box.denial("accept", 8407)


@pytest.mark.guest
def test_queued_data_outlives_its_sandbox_unless_that_was_in_quarantine(sandbox, internet):
    with internet.listen("db.example", 5432) as listener:
        def connected():
            box = sandbox(endpoints=[endpoint(*listener.getsockname())])
            inside = box.prober()
            return box, inside, inside("connect", *listener.getsockname()).value

        box, inside, fd = connected()
        with listener.accept()[0] as upstream:
            size = inside("fd_fill", fd).value
            box.verb("unload", "--kill").check()
            assert len(read_all(upstream)) == size

        box, inside, fd = connected()
        with listener.accept()[0] as upstream:
            box.verb("quarantine").check()
            Path(box.status()["members"][0]["cgroup"], "cgroup.freeze").write_text("0")
            assert inside("fd_write", fd, "secret").errno == 0
            box.verb("unload", "--kill").check()
            assert select.select([upstream], [], [], RETRANSMISSION_SECONDS)[0] == []


@pytest.mark.guest
def test_dns_to_any_server_is_answered_here(sandbox, internet):
    internet.address("secret.example")
    servers = (GATEWAY, GATEWAY6, f"::ffff:{GATEWAY}", "192.0.2.77", "127.0.0.53")
    asked = sandbox().probes([("ask_server", server, 53, "secret.example") for server in servers])
    assert asked == [(0, 1)] * len(servers)
    assert "secret.example" not in internet.queries
    assert outside.probe("ask_server", GATEWAY, 53, "secret.example") == (0, 1)
    assert "secret.example" in internet.queries


@pytest.mark.guest
def test_a_program_sees_the_peer_that_it_dialled(sandbox, internet):
    site = internet.site("api.example")
    inside = sandbox(endpoints=[site]).prober()
    synthetic = ipaddress.ip_address(inside("address_of", site.name).value)
    assert synthetic in SYNTHETIC
    for address in (synthetic, f"::ffff:{synthetic}", site.address):
        fd = inside("connect", address, 443).value
        assert inside("fd_peer_is", fd, address, 443) == (0, 1)


def test_a_flood_of_refused_names_evicts_no_allowed_one(sandbox, internet):
    internet.tcp("db.example", 5432)
    box = sandbox(endpoints=[endpoint("db.example", 5432, protocol="tcp")])
    inside = box.prober()
    allowed, first_refused = (inside("address_of", name).value
                              for name in ("db.example", "first.example"))
    flood = box.probes([("address_of", f"n{n}.example") for n in range(2 * POOL_REFUSED_MAX)])
    assert len({outcome.value for outcome in flood}) == len(flood)

    assert echoes(inside, inside("connect", ipaddress.ip_address(allowed), 5432).value)
    assert inside("address_of", "first.example").value != first_refused


def test_other_sandboxes_names_leave_room_for_a_newcomers(new_osbpf, internet):
    internet.tcp("db.example", 5432)
    osbpf = new_osbpf().start()
    flood = [("address_of", f"n{n}.wild.example") for n in range(POOL_ALLOWED_MAX)]
    for _ in range(NAMES_MAX // POOL_ALLOWED_MAX):
        assert not any(errors(osbpf.sandbox(endpoints=[endpoint("*.wild.example")]).probes(flood)))

    newcomer = osbpf.sandbox(endpoints=[endpoint("db.example", 5432, protocol="tcp")])
    inside = newcomer.prober()
    assert echoes(inside, inside("connect", "db.example", 5432).value)
    osbpf.sandboxes[0].reload(endpoints=[endpoint("*.wild.example")])


@pytest.mark.parametrize("kind,count", [pytest.param(socket.SOCK_DGRAM, 1500, id="queries"),
                                        pytest.param(socket.SOCK_STREAM, 4200, id="connections")])
def test_a_flood_leaves_room_in_the_proxys_queue_for_others(new_osbpf, kind, count):
    osbpf = new_osbpf().start()
    greedy, modest = osbpf.sandbox(), osbpf.sandbox()
    flooder, inside = greedy.prober(), modest.prober()
    fd = socket_in(inside, socket.AF_INET, kind | socket.SOCK_NONBLOCK)
    with osbpf.stopped("proxy"):
        assert flooder("flood", GATEWAY, 53, int(kind), count).errno == 0
        assert inside("fd_connect", fd, GATEWAY, 53).errno in (0, errno.EINPROGRESS)
        assert inside("fd_write", fd, "xx") == (0, 2)  # A stream takes nothing until it is open.
    greedy.denial(f"{GATEWAY}:53", "limit")
    if kind == socket.SOCK_DGRAM:
        modest.denial("not a DNS query")


def test_a_sandbox_gets_only_a_share_of_the_identities(sandbox, internet):
    server = internet.tcp("db.example", 5432)
    greedy, modest = (sandbox(endpoints=[endpoint(server.address, 5432)]) for _ in range(2))
    attempt = ("connect", server.address, 5432)
    crowd = greedy.prober()
    assert crowd("start_crowd", PROCESSES_SHARE - 10).errno == 0
    assert greedy.probe(*attempt).errno == 0
    assert crowd("start_crowd", 10).errno == 0
    assert [box.probe(*attempt).errno for box in (greedy, modest)] == [errno.EACCES, 0]

    crowd.close()
    assert greedy.probe(*attempt).errno == 0


def test_an_address_means_nothing_in_another_sandbox(sandbox, internet):
    server = internet.tcp("db.example", 5432)
    rules = [endpoint("db.example", 5432, protocol="tcp")]
    address = ipaddress.ip_address(sandbox(endpoints=rules).probe("address_of", "db.example").value)
    assert sandbox(endpoints=rules).probe("connect", address, 5432).errno == errno.EACCES
    assert server.connections == 0


@pytest.mark.guest
def test_direct_connections_need_no_user_space(new_osbpf, internet):
    internet.tcp("db.example", 5432)
    literal = internet.tcp("cache.example", 6379)
    literal6 = internet.tcp("cache6.example", 6379, network=PUBLIC6)
    osbpf = new_osbpf().start()
    box = osbpf.sandbox(endpoints=[endpoint("db.example", 5432, protocol="tcp"),
                                   endpoint(literal.address, 6379),
                                   endpoint(literal6.address, 6379)])
    inside = box.prober()
    synthetic = ipaddress.ip_address(inside("address_of", "db.example").value)
    earlier = inside("connect", synthetic, 5432).value
    assert inside("fd_peer_is", earlier, synthetic, 5432) == (0, 1)
    wait_until(lambda: "db.example:5432" in box.verb("logs").check(), "the allowed connection")

    (osbpf.cgroup.path / "cgroup.kill").write_text("1")
    wait_until(lambda: not osbpf.pids("controller") and not osbpf.pids("proxy"))
    assert echoes(inside, earlier)
    for target in ((synthetic, 5432), (literal.address, 6379), (literal6.address, 6379)):
        assert echoes(inside, inside("connect", *target).value)
    assert inside("connect", synthetic, 6379).errno == errno.EACCES

    osbpf.start()
    assert inside("address_of", "db.example").value == int(synthetic)
    box.reload(endpoints=[endpoint(literal.address, 6379)])
    assert inside("fd_read", earlier).errno == errno.ECONNRESET


def test_a_direct_endpoint_with_only_ipv6_is_reached_from_an_ipv4_socket(sandbox, internet):
    internet.tcp("db6.example", 5432, network=PUBLIC6)
    inside = sandbox(endpoints=[endpoint("db6.example", 5432, protocol="tcp")]).prober()
    assert echoes(inside, inside("connect", "db6.example", 5432).value)


def test_a_direct_name_leads_only_to_addresses_that_it_may_reach(sandbox, internet):
    server = internet.tcp("db.example", 5432)
    rule = endpoint("db.example", 5432, protocol="tcp", allowed_ips=["203.0.113.0/24"])
    box = sandbox(endpoints=[rule])
    inside = box.prober()
    connected = inside("connect", "db.example", 5432)
    assert connected.errno or not echoes(inside, connected.value)
    assert server.connections == 0

    box.reload(endpoints=[{**rule, "allowed_ips": [server.address]}])
    assert echoes(inside, inside("connect", "db.example", 5432).value)


def test_a_source_route_cannot_divert_a_direct_connection(sandbox, internet, cgroup):
    server = internet.tcp("cache.example", 6379)
    inside, control = outside.prober(user=ROOT, cgroup=cgroup), outside.prober(user=ROOT)
    box = sandbox(endpoints=[endpoint(server.address, 6379)])
    box.verb("attach", "--cgroup", cgroup, "--network-only", user=ROOT).check()
    diverted = internet.address("elsewhere.example")

    def packets_diverted(prober):
        with internet.namespace():
            tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x0800))
        with tap:
            assert prober("connect_through", server.address, 6379, diverted).errno == 0
            outside.probe("udp_send", GATEWAY, 9)  # Marks the end.
            packets = iter(lambda: tap.recv(2048), None)
            for count, packet in enumerate(packets):
                if packet[16:20] == socket.inet_aton(diverted):
                    return True
                if packet[9] == socket.IPPROTO_UDP or count > 1000:
                    return False

    assert not packets_diverted(inside)
    assert packets_diverted(control)


def test_rows_go_with_their_policies_and_processes(new_osbpf, internet):
    osbpf = new_osbpf().start()
    internet.tcp("db.example", 5432)

    def rows():
        return {name: len(json.loads(outside.run("bpftool", "-j", "map", "dump", "pinned",
                                                 osbpf.state_dir / f"bpf/osbpf_{name}",
                                                 user=ROOT).check()))
                for name in ("grants", "binaries", "automata", "prefixes", "names", "classes",
                             "processes", "direct", "flows")}

    rules = [endpoint("db.example", 5432, protocol="tcp"), endpoint("203.0.113.9", 1),
             endpoint("api.example")]
    box = osbpf.sandbox(endpoints=rules)
    inside = box.prober()
    assert inside("connect", "db.example", 5432).errno == 0
    for _ in range(5):
        assert inside("connect_and_abort", "api.example", 443).errno == 0
    wait_until(lambda: rows()["flows"] == 0, "abandoned records to go")
    in_use = rows()
    assert [name for name, count in in_use.items() if not count] == ["flows"]
    for _ in range(5):
        box.reload(endpoints=rules)
    wait_until(lambda: rows() == in_use, "the sweep")
    osbpf.unload_sandboxes()
    wait_until(lambda: not any(rows().values()), "the sweep")


def test_a_policy_too_large_for_the_kernel_changes_nothing(new_osbpf, internet):
    server = internet.tcp("db.example", 5432)
    box = new_osbpf().start().sandbox(endpoints=[endpoint(server.address, 5432)], user=ROOT)
    hosts = [endpoint(f"h{n}.example") for n in range(2000)]
    refused = box.load(endpoints=hosts, binaries=[f"/opt/b{n}" for n in range(70)])
    assert refused.returncode != 0 and "combinations" in refused.stderr
    assert box.probe("connect", server.address, 5432).errno == 0
    box.reload(endpoints=hosts)
