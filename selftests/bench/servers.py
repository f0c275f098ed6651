# SPDX-License-Identifier: Apache-2.0
"""The upstream server, and the proxies that osbpf is compared with."""

import dataclasses
import os

from harness import wait_until
from harness.cgroups import Cgroup
from harness.clients import Clients, outside
from harness.internet import HOST_ADDRESS, SYSTEM_ROOTS
from harness.process import ROOT

UPSTREAM = "upstream.example"
PLAIN_PORT = 8080
BULK_BYTES = 512 << 20

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log nginx.log;
worker_rlimit_nofile 16384;
events {{ worker_connections 16000; }}
http {{
    access_log off; keepalive_requests 100000000; keepalive_timeout 600; sendfile on;
    client_body_temp_path spill; proxy_temp_path spill; fastcgi_temp_path spill;
    uwsgi_temp_path spill; scgi_temp_path spill;
    server {{
        listen {address}:443 ssl backlog=4096; listen {address}:{plain_port};
        ssl_certificate {pem}; ssl_certificate_key {pem}; ssl_protocols TLSv1.3;
        location /api/ {{ return 200 "{kibibyte}"; }}
        location /api/bulk {{ root .; }}
    }}
}}
"""

# One thread and no log: the most requests that it can do for a CPU-second. It has osbpf's cipher,
# and like osbpf it makes no session tickets, which the clients here would not use.
HAPROXY = """
global
    nbthread 1
    maxconn 1000
    tune.bufsize 65536
    tune.ssl.cachesize 0
    ssl-default-bind-options no-tls-tickets
    ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
    ssl-default-server-ciphersuites TLS_AES_128_GCM_SHA256
defaults
    mode http
    timeout connect 10s
    timeout client 60s
    timeout server 60s
    http-reuse always
listen inspect
    bind {host}:{port} ssl crt {pem} alpn h2,http/1.1
    http-request deny unless METH_GET {{ path_beg /api/ }}
    server upstream {address}:443 ssl verify required ca-file {roots} verifyhost {upstream}
"""

SQUID = """
https_port {host}:{port} accel tls-cert={pem} defaultsite={upstream} no-vhost
cache_peer {address} parent 443 0 originserver no-query no-digest no-netdb-exchange tls \
    tls-cafile={roots} ssldomain={upstream}
acl get method GET
acl api urlpath_regex ^/api/
http_access allow get api
http_access deny all
never_direct allow all
cache deny all
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
visible_hostname squid.example
"""


@dataclasses.dataclass
class Route:
    """A way to the upstream: who runs the client, what it dials, and who pays in between."""
    clients: Clients
    url: str
    cgroup: Cgroup = None


def start_upstream(lab):
    address = lab.internet.address(UPSTREAM)
    os.truncate(lab.place("api/bulk"), BULK_BYTES)
    settings = lab.place("nginx.conf", NGINX.format(
        address=address, plain_port=PLAIN_PORT, pem=lab.internet.authority.issue(UPSTREAM),
        kibibyte="x" * 1024))
    lab.internet.popen("nginx", "-e", "stderr", "-p", settings.parent, "-c", settings)
    wait_until(lambda: lab.internet.is_listening(address, 443), "nginx")


def _start_proxy(lab, command, template, port):
    name = f"{command[0]}.example"
    lab.internet.resolve(name, HOST_ADDRESS)
    settings = lab.place(f"{command[0]}.conf", template.format(
        host=HOST_ADDRESS, port=port, pem=lab.internet.authority.issue(name), roots=SYSTEM_ROOTS,
        upstream=UPSTREAM, address=lab.internet.address(UPSTREAM)))
    route = Route(outside, f"https://{name}:{port}", lab.cgroup())
    outside.popen(*command, "-f", settings, user=ROOT, cgroup=route.cgroup)
    wait_until(lambda: outside.curl(f"{route.url}/api/").status == 200, command[0])
    return route


def start_haproxy(lab):
    return _start_proxy(lab, ["haproxy", "-db"], HAPROXY, 8443)


def start_squid(lab):
    return _start_proxy(lab, ["squid", "-N"], SQUID, 8444)
