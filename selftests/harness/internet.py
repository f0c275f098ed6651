# SPDX-License-Identifier: Apache-2.0
"""A mock internet: a second network namespace at the far end of the only link.

Neither namespace has a route to anything real. Names exist only once a test serves them.
"""

import contextlib
import ipaddress
import os
import socket
import threading
from pathlib import Path

import dnslib

from . import linux
from .authority import Authority
from .process import ROOT, popen, run
from .web import Site
from .world import replace_file

# A retired anycast range. It belongs to nobody, yet counts as public, as wildcard hosts require.
PUBLIC = ipaddress.ip_network("192.88.99.0/24")
INTERNAL = ipaddress.ip_network("203.0.113.0/24")
PUBLIC6 = ipaddress.ip_network("2001:db8:1::/64")
HOST_ADDRESS, GATEWAY = "192.0.2.2", "192.0.2.1"
HOST_ADDRESS6, GATEWAY6 = "2001:db8::2", "2001:db8::1"
NAME_SERVER = GATEWAY
SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")


class Server:
    """Calls `handler(connection)` on a thread for each connection that a listener accepts."""

    def __init__(self, listener, handler):
        self.address, self.port = listener.getsockname()[:2]
        self.connections = 0
        self._listener = listener
        self._handler = handler
        self._open = set()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self):
        for sock in (self._listener, *self._open):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        # The duplicate stays usable when the handler wraps the connection in TLS.
        with connection, connection.dup() as duplicate, contextlib.suppress(OSError):
            self._open.add(duplicate)
            try:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._handler(connection)
            finally:
                self._open.discard(duplicate)


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


class Internet:
    def __init__(self):
        self.authority = Authority(Path("/run/mock-authority"))
        self.queries = []  # Every name that the name server was asked for.
        self._records = {}
        self._addresses = {}
        self._unused = {network: network.hosts() for network in (PUBLIC, INTERNAL, PUBLIC6)}
        self._servers = []
        self._link()
        self._become_the_hosts_internet()
        with self.namespace():
            name_server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        name_server.bind((NAME_SERVER, 53))
        threading.Thread(target=self._answer_queries, args=[name_server], daemon=True).start()

    def site(self, name, handler=None, port=None, tls=True, http2=False, network=PUBLIC):
        """Serves HTTP under a name; see web.py. `tls` may be a context of the test's own."""
        if tls is True:
            tls = self.authority.context(name, alpn=["h2"] * http2 + ["http/1.1"])
        site = Site(name, port or (443 if tls else 80), tls, handler)
        site.server = self.tcp(name, site.port, site.serve, network)
        return site

    def tcp(self, name, port, handler=echo, network=PUBLIC):
        self._servers.append(Server(self.listen(name, port, network), handler))
        return self._servers[-1]

    def listen(self, name, port, network=PUBLIC):
        """Returns a listening socket, which the caller closes."""
        family = socket.AF_INET if network.version == 4 else socket.AF_INET6
        with self.namespace():
            return socket.create_server((self.address(name, network), port), family=family,
                                        backlog=socket.SOMAXCONN)

    def address(self, name, network=PUBLIC):
        """Makes a name resolve. Its address is the same in every test, so caches do no harm."""
        if (name, network) not in self._addresses:
            self._addresses[name, network] = str(next(self._unused[network]))
        address = self._addresses[name, network]
        self._records.setdefault(name.lower(), {})[address] = None
        return address

    def resolve(self, name, *addresses):
        """Replaces a name's addresses."""
        self._records[name.lower()] = dict.fromkeys(addresses)

    def popen(self, *command, user=ROOT, **options):
        """Starts a real server out there."""
        with self.namespace():
            return popen(*command, user=user, **options)

    def is_listening(self, address, port):
        with self.namespace(), socket.socket() as client:
            return client.connect_ex((address, port)) == 0

    @contextlib.contextmanager
    def namespace(self):
        """Sockets made and commands started in this block are out there."""
        linux.setns(self._far)
        try:
            yield
        finally:
            linux.setns(self._near)

    def reset(self):
        while self._servers:
            self._servers.pop().close()
        self._records.clear()
        self.queries.clear()

    def _link(self):
        def configure(*commands):
            run("ip", "-batch", "-", input="\n".join(commands) + "\n", user=ROOT).check()

        def own_end(address, address6):
            return ["link set lo up", f"address add {address}/24 dev eth0",
                    f"address add {address6}/64 dev eth0 nodad", "link set eth0 up"]

        def set_network_option(name, value):
            Path("/proc/sys/net", name).write_text(value)  # This namespace's own.

        self._near = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        linux.unshare(linux.CLONE_NEWNET)
        self._far = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        with self.namespace():
            set_network_option("ipv6/conf/default/accept_dad", "0")
            set_network_option("ipv6/ip_nonlocal_bind", "1")
            # So that an unserved address is reported unreachable instead of timing out.
            set_network_option("ipv4/ip_forward", "1")
            set_network_option("ipv4/icmp_ratelimit", "0")
            near = f"/proc/{os.getpid()}/fd/{self._near}"
            configure(f"link add eth0 type veth peer eth0 netns {near}",
                      *own_end(GATEWAY, GATEWAY6),
                      *(f"route add local {network} dev lo" for network in self._unused))
        set_network_option("ipv6/conf/eth0/accept_dad", "0")
        configure(*own_end(HOST_ADDRESS, HOST_ADDRESS6), f"route add default via {GATEWAY}",
                  f"route add ::/0 via {GATEWAY6}")

    def _become_the_hosts_internet(self):
        replace_file("/etc/resolv.conf", f"nameserver {NAME_SERVER}\n")
        linux.mount("tmpfs", SYSTEM_ROOTS.parent, "tmpfs", options="mode=755")
        SYSTEM_ROOTS.write_text(self.authority.pem)

    def _answer_queries(self, sock):
        while True:
            packet, peer = sock.recvfrom(1 << 16)
            with contextlib.suppress(dnslib.DNSError, OSError):
                sock.sendto(self._answer(dnslib.DNSRecord.parse(packet)).pack(), peer)

    def _answer(self, query):
        name = str(query.q.qname).rstrip(".").lower()
        self.queries.append(name)
        reply = query.reply()
        if name not in self._records:
            reply.header.rcode = dnslib.RCODE.NXDOMAIN
        for address in list(self._records.get(name, ())):
            kind = "AAAA" if ":" in address else "A"
            if dnslib.QTYPE[query.q.qtype] == kind:
                reply.add_answer(dnslib.RR(query.q.qname, query.q.qtype, ttl=1,
                                           rdata=getattr(dnslib, kind)(address)))
        return reply
