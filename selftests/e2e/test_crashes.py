# SPDX-License-Identifier: Apache-2.0
"""Killing the controller and the proxy, and what `shutdown` leaves behind."""

import contextlib
import errno
import json
import re
import select
import socket
import time
from pathlib import Path

import pytest

from harness import BPF_LSM, linux, wait_until
from harness.clients import outside
from harness.instance import endpoint, policy, policy_file
from harness.process import ROOT

KILLS_DURING_RELOAD = 12
FILLER_ENDPOINTS = 2000
GIVE_UP = ("--max-time", "1")


@pytest.fixture
def doomed(new_osbpf):
    return new_osbpf().start()


@pytest.fixture
def api(internet):
    return internet.site("api.example")


def assert_read_only(box, api):
    assert box.curl(api.url).status == 200
    assert box.curl("-dx", api.url).status == 403
    assert "POST /" not in api.seen


def test_a_killed_proxy_is_replaced_each_time(doomed, api):
    box = doomed.sandbox(endpoints=[endpoint(api, access="read-only")])
    controller = doomed.pid("controller")

    for _ in range(3):
        doomed.crash("proxy")
        doomed.pid("proxy")
        assert_read_only(box, api)
    assert doomed.pids("controller") == [controller]


def test_nothing_passes_while_the_proxy_is_dead(doomed, api):
    box = doomed.sandbox(endpoints=[endpoint(api, access="read-only")])
    probe = box.prober()
    dial_by_address = ("--resolve", f"{api.name}:443:{api.address}")

    def curl(*arguments):
        return probe("exec", "/usr/bin/curl", "-s", *arguments, api.url).value

    assert curl() == curl(*dial_by_address) == 0
    with doomed.stopped("controller"):
        doomed.crash("proxy")
        api.requests.clear()
        assert curl(*GIVE_UP) != 0 and curl(*GIVE_UP, *dial_by_address) != 0
        assert api.seen == []
    wait_until(lambda: curl() == 0, "the new proxy")


@pytest.mark.guest
def test_rules_outlive_the_controller_and_are_adopted(doomed, backend, api, internet, place):
    secret, public = place("/data/secret"), place("/data/public/file")
    other = internet.site("other.example")
    box = doomed.sandbox(read_only=[public.parent], endpoints=[endpoint(api, access="read-only")])
    probe = box.prober()
    assert outside.probe("connect", other.address, 443).errno == 0

    doomed.crash("controller", "proxy")
    assert probe("read", public).errno == 0
    assert probe("read", secret).errno == errno.EACCES
    assert probe("connect", other.address, 444).errno == errno.EACCES
    assert probe("connect", other.address, 443).errno != 0
    assert other.connections == 1

    doomed.start()
    box.denial(other.address, 444)
    if backend == BPF_LSM:
        box.denial(secret)
    assert probe("exec", "/usr/bin/curl", "-sf", api.url).value == 0
    assert probe("read", secret).errno == errno.EACCES
    assert doomed("unload", box.name).returncode == 1  # It knows that the probe is inside.
    box.reload(read_only=[public.parent], endpoints=[other])
    assert probe("connect", other.name, 443).errno == 0
    assert probe("connect", api.name, 443).errno == errno.EACCES


def test_a_run_ends_properly_after_the_controller_has_died(doomed):
    shell = doomed.sandbox().popen("sh", "-c", "echo started; read line; echo $line; exit 7")
    assert shell.stdout.readline() == "started\n"

    doomed.crash("controller")
    assert shell.communicate("still here\n")[0] == "still here\n"
    assert shell.returncode == 7


def test_a_new_controller_leaves_one_proxy(doomed, api):
    box = doomed.sandbox(endpoints=[endpoint(api, access="read-only")])
    orphan = doomed.pid("proxy")

    doomed.crash("controller")
    doomed.start()
    wait_until(lambda: orphan not in doomed.pids("proxy"), "the old proxy to end")
    assert_read_only(box, api)


def listeners_of(pid):
    lines = outside.run("ss", "-Hlnptu", user=ROOT).check().splitlines()
    return [line for line in lines if f"pid={pid}," in line]


def take_over(listener):
    protocol, _, _, _, local, *_ = listener.split()
    address, _, port = local.rpartition(":")
    sock = socket.socket(socket.AF_INET6 if "[" in address else socket.AF_INET,
                         socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind((address.strip("[]"), int(port)))
    if protocol == "tcp":
        sock.listen()
    return sock


@pytest.mark.guest("6.1")
def test_no_other_process_can_take_the_place_of_the_proxy(doomed, api):
    box = doomed.sandbox(endpoints=[endpoint(api, access="read-only")])
    probe = box.prober(args=["--env", "RES_OPTIONS=timeout:1 attempts:1"])
    assert probe("resolve", api.name).errno == 0
    synthetic = box.run("getent", "ahostsv4", api.name).check().split()[0]
    listeners = listeners_of(doomed.pid("controller"))

    doomed.crash("controller", "proxy")
    with contextlib.ExitStack() as stack:
        impostors = [stack.enter_context(sock) for sock in map(take_over, listeners)]
        assert {sock.type for sock in impostors} == {socket.SOCK_STREAM, socket.SOCK_DGRAM}
        assert probe("resolve", api.name).errno != 0
        for address in (synthetic, api.address):
            assert probe("exec", "/usr/bin/curl", "-s", *GIVE_UP, f"https://{address}").value != 0
        assert select.select(impostors, [], [], 0)[0] == []

        listener = next(sock for sock in impostors if sock.type == socket.SOCK_STREAM)
        assert outside.probe("connect", *listener.getsockname()[:2]).errno == 0
        doomed.start()
        assert probe("exec", "/usr/bin/curl", "-sf", api.url).value == 0


@pytest.mark.parametrize("victim", ["controller", "proxy"])
def test_a_crash_during_a_reload_leaves_one_whole_policy(doomed, internet, victim):
    both, first, second, neither = sites = [internet.site(f"{name}.example")
                                            for name in ("both", "first", "second", "neither")]
    filler = [endpoint(f"host{number}.example") for number in range(FILLER_ENDPOINTS)]
    policies = {site: policy_file(policy(endpoints=[*filler, both, site]))
                for site in (first, second)}
    box = doomed.sandbox(policies[first])
    probe = box.prober()

    def in_force():
        """The one site of the two that is open, on which the kernel and the proxy must agree."""
        connects = [site for site in sites if probe("connect", site.name, 443).errno == 0]
        fetches = [site for site in sites
                   if probe("exec", "/usr/bin/curl", "-sf", site.url).value == 0]
        assert connects == fetches and connects in ([both, first], [both, second])
        return connects[1]

    started = time.monotonic()
    box.reload(policies[second])
    duration = time.monotonic() - started  # Only spreads the kills over a whole reload.
    current = second
    for step in range(KILLS_DURING_RELOAD):
        wanted = first if current is second else second
        doomed.pid(victim)
        load = doomed.popen("load", policies[wanted], "--name", box.name)
        time.sleep(duration * step / (KILLS_DURING_RELOAD - 2))
        doomed.crash(victim)
        acknowledged = load.wait() == 0
        assert probe("connect", neither.address, 80).errno == errno.EACCES

        doomed.start()
        doomed.pid("proxy")
        current = in_force()
        assert current is wanted or not acknowledged
    assert neither.connections == 0


def kernel_objects(pid):
    """The BPF programs and maps that a process holds, each as (kind, id)."""
    details = "".join(linux.descriptor_details(pid))
    return set(re.findall(r"^(prog|map)_id:\s+(\d+)", details, re.M))


def loaded_objects():
    return {(kind, str(each.get("id"))) for kind in ("prog", "map")
            for each in json.loads(outside.run("bpftool", "-j", kind, "show", user=ROOT).stdout)}


@pytest.mark.parametrize("crashed", [pytest.param(False, marks=pytest.mark.guest), True])
def test_shutdown_leaves_nothing(new_osbpf, cgroup, machine, api, crashed):
    mounts = Path("/proc/self/mountinfo").read_text()
    osbpf = new_osbpf()
    cgroups, processes = set(machine.path.rglob("cgroup.procs")), set(machine.pids())
    box = osbpf.start().sandbox(endpoints=[api])
    probe = box.prober(cgroup=cgroup)
    assert probe("connect", api.name, 443).errno == 0
    objects = kernel_objects(osbpf.pid("controller"))
    assert {kind for kind, _ in objects} == {"prog", "map"} and objects <= loaded_objects()
    if crashed:
        osbpf.crash("controller", "proxy")

    assert osbpf("shutdown", user=ROOT).returncode == 1
    assert probe("getpid").errno == 0
    osbpf("shutdown", "--kill", user=ROOT).check()

    assert probe.process.wait() != 0
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert set(machine.path.rglob("cgroup.procs")) <= cgroups
    wait_until(lambda: set(machine.pids()) <= processes, "every process to end")
    wait_until(lambda: not objects & loaded_objects(), "the kernel to free all")
