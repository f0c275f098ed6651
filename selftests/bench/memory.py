# SPDX-License-Identifier: Apache-2.0
"""Memory at rest, for each live sandbox and for each idle connection."""

import collections
import re
import resource
import subprocess
import time
from pathlib import Path

from harness import linux, wait_until
from harness.clients import PYTHON
from harness.instance import endpoint, policy, policy_file
from harness.process import OSBPF_GID, ROOT, User

from .rows import Row
from .servers import UPSTREAM, start_upstream

SANDBOXES, USERS, FIRST_UID = 1000, 10, 61100
CONNECTIONS, CLIENTS = 10_000, 4
SETTLE_SECONDS = 2

HOLD_CONNECTIONS = """
import http.client, ssl, sys
context = ssl.create_default_context()
held = [http.client.HTTPSConnection(sys.argv[1], context=context) for _ in range(int(sys.argv[2]))]
for connection in held:
    connection.request("GET", "/api/item")
    assert len(connection.getresponse().read()) == 1024
print("idle", flush=True)
sys.stdin.read()
"""


def add_users(lab, count):
    """Under Landlock the kernel lets one user have 128 runs at once, so a crowd needs several."""
    users = [User(f"user{uid}", uid, (OSBPF_GID,)) for uid in range(FIRST_UID, FIRST_UID + count)]
    passwd = Path("/etc/passwd")
    lab.place(passwd, passwd.read_text() + "".join(
        f"{user.name}:x:{user.uid}:{user.gid}::{user.home}:/bin/sh\n" for user in users),
        owner=ROOT)
    for user in users:
        lab.place.directory(user.home, user)
    return users


def numbers_after(label, text):
    return sum(map(int, re.findall(rf"^{label}:\s+(\d+)", text, re.M)))


def kilobytes_by_holder(lab, *cgroups, field="Pss"):
    """Of each osbpf program in the cgroups (proportional set size), and of the kernel's maps."""
    time.sleep(SETTLE_SECONDS)
    descriptors = linux.descriptor_details(lab.osbpf.pid("controller"))
    maps = {numbers_after("map_id", text): numbers_after("memlock", text)
            for text in descriptors if "map_type" in text}
    held = collections.Counter(maps=sum(maps.values()) // 1024)
    for pid in (pid for each in (lab.osbpf.cgroup, *cgroups) for pid in each.pids()):
        if (program := Path(f"/proc/{pid}/exe").readlink().name).startswith("osbpf"):
            held[program] += numbers_after(field, Path(f"/proc/{pid}/smaps_rollup").read_text())
    return held


def kilobytes(lab, *cgroups):
    return kilobytes_by_holder(lab, *cgroups).total()


def measure(lab):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    start_upstream(lab)
    file = policy_file(policy(endpoints=[endpoint(UPSTREAM, access="read-only")]))
    at_rest = kilobytes(lab)
    yield Row("Memory at rest", "MB", [at_rest / 1024], at_most=20)

    callers = lab.cgroup()
    boxes = [lab.osbpf.sandbox(file, user=user)
             for user in add_users(lab, USERS) for _ in range(SANDBOXES // USERS)]
    loaded = kilobytes(lab)
    yield Row("Memory for each of 1,000 loaded sandboxes", "KB", [(loaded - at_rest) / SANDBOXES],
              at_most=256)

    waiting = []
    for box in boxes:
        waiting.append(box.popen("sh", "-c", "echo; exec cat", cgroup=callers,
                                 stderr=subprocess.STDOUT))
        assert (said := waiting[-1].stdout.readline()) == "\n", (len(waiting), said)
    yield Row("The same, each with a `run` in progress", "KB",
              [(kilobytes(lab, callers) - at_rest) / SANDBOXES], at_most=256)
    for each in waiting:
        each.stdin.close()
    wait_until(lambda: not callers.pids(), "the runs to end")

    before = kilobytes(lab)
    clients = [box.popen(PYTHON, "-c", HOLD_CONNECTIONS, UPSTREAM, CONNECTIONS // CLIENTS,
                         stderr=subprocess.STDOUT) for box in boxes[:CLIENTS]]
    for client in clients:
        assert client.stdout.readline() == "idle\n", client.stdout.read()
    added = kilobytes(lab) - before
    assert len(list(Path(f"/proc/{lab.osbpf.pid('proxy')}/fd").iterdir())) > CONNECTIONS
    yield Row("Memory for each of 10,000 idle connections", "KB", [added / CONNECTIONS], at_most=64)
