# SPDX-License-Identifier: Apache-2.0
"""One caller cannot hold the controller up for the others."""

import os
import signal
from pathlib import Path

import pytest

from harness import wait_until
from harness.clients import PYTHON, outside
from harness.instance import endpoint, policy, policy_file
from harness.process import BOB, CAROL, ask

# Sends a socket whose last close waits for a peer that never reads.
SEND_LINGERING_SOCKET = """
import contextlib, socket, struct, sys
server = socket.create_server(("127.0.0.1", 0))
slow = socket.create_connection(server.getsockname())
slow.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
slow.setblocking(False)
with contextlib.suppress(BlockingIOError):
    while True:
        slow.send(bytes(65536))
control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
control.connect(sys.argv[1])
socket.send_fds(control, [b'{"verb": "status"}'], [slow.fileno()])
slow.close()
for _ in sys.stdin:
    print("sent", flush=True)
"""


@pytest.fixture
def own(new_osbpf):
    return new_osbpf().start()


def intricate(letter):
    """Comparing two of these uses up the prover's whole budget."""
    return policy_file(policy(process={"exec": {"deny": [f"/usr/*{letter}{'?' * 11}"]}}))


def workers(osbpf):
    def is_worker(pid):
        try:
            return Path(f"/proc/{pid}/comm").read_text() == "osbpf-worker\n"
        except OSError:
            return False

    return set(filter(is_worker, osbpf.cgroup.pids()))


def test_a_stuck_proof_holds_up_only_its_own_user(own, internet):
    site = internet.site("api.example")
    stuck, loads = set(), []
    for number in range(4):
        loads.append(own.popen("load", intricate("a"), "--boundary", intricate("b"),
                               "--name", f"slow{number}"))
        (worker,) = wait_until(lambda: workers(own) - stuck, "a worker")
        os.kill(worker, signal.SIGSTOP)
        stuck.add(worker)
    queued = own.popen("load", policy_file(policy()), "--name", "queued")

    assert own.sandbox(endpoints=[site], user=BOB).curl(site.url).status == 200
    assert "No sandbox" in own("status").check()
    for worker in stuck:
        os.kill(worker, signal.SIGKILL)
    assert [load.wait() for load in loads] == [1] * 4 and "died" in loads[0].stderr.read()
    assert queued.wait() == 0
    assert "slow" not in own("status").check()


def test_slow_loads_of_one_name_are_each_applied_once(own):
    box = own.sandbox()
    large = policy_file(policy(binaries=["/opt/one"], endpoints=[
        endpoint(f"api{number}.example", access="read-only") for number in range(10_000)]))
    loads = [own.popen("load", large, "--name", box.name) for _ in range(2)]
    own("run", "--policy", large, "--", "true").check()
    assert [load.wait() for load in loads] == [0, 0]
    assert own("status").check().count(box.name) == 1
    assert box.verb("logs").check().count("reload") == 2


@pytest.mark.parametrize("user", [BOB, CAROL])
def test_a_descriptor_that_is_slow_to_close_holds_up_no_one(own, user):
    controller = own.pid("controller")
    # Stopped, so that the last reference to the socket is the controller's.
    os.kill(controller, signal.SIGSTOP)
    try:
        sender = outside.popen(PYTHON, "-c", SEND_LINGERING_SOCKET,
                               own.state_dir / "control.sock", user=user)
        assert ask(sender, "") == "sent"
    finally:
        os.kill(controller, signal.SIGCONT)
    own.sandbox().run("true").check()
