# SPDX-License-Identifier: Apache-2.0
"""The proxy against HAProxy and Squid, and direct connections against none at all."""

import functools
import re
import statistics

from harness.clients import CURL, outside
from harness.instance import endpoint

from .lab import cpu_seconds
from .rows import Row, in_turn
from .servers import (BULK_BYTES, PLAIN_PORT, UPSTREAM, Route, start_haproxy, start_squid,
                      start_upstream)

ROUNDS = 9
LATENCY_REQUESTS = 3000
GET_API = [{"allow": {"method": "GET", "path": "/api/**"}}]


def through_osbpf(lab, url=f"https://{UPSTREAM}", **fields):
    box = lab.osbpf.sandbox(endpoints=[endpoint(UPSTREAM, **fields)],
                            binaries=[CURL, "/usr/bin/h2load"])
    return Route(box, url, lab.osbpf.cgroup)


def requests_per_cpu_second(route, count, *options, path="/api/item"):
    def load():
        report = route.clients.run("h2load", "-n", count, *options, route.url + path).check()
        assert f"status codes: {count} 2xx" in report, report

    return count / cpu_seconds(route.cgroup, load)


def latencies(route):
    """The median and the 99th percentile, in microseconds, of requests on one connection."""
    log = route.clients.run(
        "sh", "-c", 'log=$(mktemp) && h2load --log-file="$log" "$@" >&2 && cat "$log" && rm "$log"',
        "sh", "--h1", "-n", LATENCY_REQUESTS, f"{route.url}/api/item").check()
    times = [int(each) for each in re.findall(r"\t200\t(\d+)$", log, re.M)]
    assert len(times) == LATENCY_REQUESTS
    percentiles = statistics.quantiles(times, n=100)
    return percentiles[49], percentiles[98]


def download(route):
    """Returns megabytes a second."""
    size, speed = route.clients.run("curl", "-sSf", "--http1.1", "-o", "/dev/null", "-w",
                                    "%{size_download} %{speed_download}",
                                    f"{route.url}/api/bulk").check().split()
    assert int(size) == BULK_BYTES
    return float(speed) / 1e6


def megabytes_per_cpu_second(route):
    return BULK_BYTES / 1e6 / cpu_seconds(route.cgroup, lambda: download(route))


def compare(measurement, routes, *arguments, rounds=ROUNDS):
    return in_turn(rounds, *(functools.partial(measurement, route, *arguments) for route in routes))


def measure(lab):
    start_upstream(lab)
    osbpf, haproxy, squid = through_osbpf(lab, rules=GET_API), start_haproxy(lab), start_squid(lab)
    for route in (osbpf, haproxy, squid):
        assert route.clients.curl("-dx", f"{route.url}/api/item").status == 403

    work = "Inspected requests, 32 connections"
    ours, theirs = compare(requests_per_cpu_second, (osbpf, haproxy), 15_000, "--h1", "-c32")
    squids, = compare(requests_per_cpu_second, (squid,), 15_000, "--h1", "-c32", rounds=3)
    yield Row(f"{work}, HTTP/1.1", "/CPU-s", ours, "HAProxy", theirs, at_least=1.2)
    yield Row(f"{work}, HTTP/1.1", "/CPU-s", ours, "Squid", squids)
    ours, theirs = compare(requests_per_cpu_second, (osbpf, haproxy), 15_000, "-c32")
    yield Row(f"{work}, HTTP/2", "/CPU-s", ours, "HAProxy", theirs, at_least=1.2)

    rounds = compare(latencies, (osbpf, haproxy, Route(outside, osbpf.url)))
    for index, name in enumerate(("median", "p99")):
        ours, theirs = ([each[index] - bare[index] for each, bare in zip(samples, rounds[2])]
                        for samples in rounds[:2])
        yield Row(f"Added latency, {name}", "µs", ours, "HAProxy", theirs, at_most=1)

    ours, theirs = compare(requests_per_cpu_second, (osbpf, haproxy), 400, "--h1", "-c4",
                           "-H", "Connection: close")
    yield Row("New TLS connections", "/CPU-s", ours, "HAProxy", theirs, at_least=1)

    ours, skipped, theirs = compare(megabytes_per_cpu_second,
                                    (osbpf, through_osbpf(lab, tls="skip"), haproxy), rounds=5)
    yield Row("Inspected bulk download", "MB/CPU-s", ours, "HAProxy", theirs, at_least=1)
    yield Row("Bulk download, `tls: skip`", "MB/CPU-s", skipped, "HAProxy", theirs, at_least=2)

    plain = f"http://{UPSTREAM}:{PLAIN_PORT}"
    ours, bare = compare(download, (through_osbpf(lab, plain, port=PLAIN_PORT, protocol="tcp"),
                                    Route(outside, plain)))
    yield Row("Throughput, `protocol: tcp`", "MB/s", ours, "bare", bare, at_least=0.95)
