# SPDX-License-Identifier: Apache-2.0
"""Everyday tools, unmodified and with no set-up, against inspected servers."""

import json
import shutil
from pathlib import Path

import pytest

from harness import CLIENTS, EXAMPLES, registries, wait_until
from harness.clients import CURL, PYTHON, outside
from harness.instance import endpoint
from harness.process import ALICE, ROOT

STARTERS = EXAMPLES / "policies"
NODE_FETCH = """
for (const method of ["GET", "POST"])
    console.log((await fetch(process.argv[1], {method})).status)"""

# Each prints the status of a GET and then of a POST to the URL that is appended.
FETCHERS = {
    "curl": ["sh", "-c", r"""for method in GET POST; do
                 curl -sS -o /dev/null -w '%{http_code}\n' -X $method "$0"; done"""],
    "wget": ["sh", "-c", """for method in GET POST; do
                 wget -S -O /dev/null --method $method "$0" 2>&1 | awk '/^  HTTP/ {print $2}'
             done"""],
    "urllib": [PYTHON, "fetch.py", "urllib"],
    "requests": [PYTHON, "fetch.py", "requests"],
    "aiohttp": [PYTHON, "fetch.py", "aiohttp"],
    "node": ["node", "--input-type=module", "-e", NODE_FETCH],
    "go": ["go", "run", "fetch.go"],
    "java": ["java", "Fetch.java"],
}


@pytest.fixture(autouse=True)
def client_sources(workdir):
    shutil.copytree(CLIENTS, workdir, dirs_exist_ok=True)


@pytest.mark.parametrize("client", FETCHERS)
def test_a_client_gets_but_cannot_post(sandbox, internet, client):
    site = internet.site("api.example", http2=True)
    command = FETCHERS[client]
    box = sandbox(endpoints=[endpoint(site, access="read-only")],
                  binaries=[shutil.which(client) or PYTHON])

    assert box.run(*command, f"{site.url}/item").check().split() == ["200", "403"]
    assert site.seen == ["GET /item"]


def test_git_clones_and_pushes_only_where_allowed(sandbox, internet, scratch):
    served = scratch()
    site = registries.git(internet, "github.com", served)
    box = sandbox(STARTERS / "github.yaml")

    def pushed_subject():
        return outside.run("git", "-C", served / "team/project.git", "log", "-1",
                           "--format=%s").check().strip()

    # More than git's buffer holds, so that the push is chunked.
    box.sh(f"""git clone {site.url}/team/project.git && cd project && grep first README
               head -c 3M /dev/urandom >large && git add large
               git -c user.name=Alice -c user.email=alice@example.com commit -m second""").check()
    refused = box.run("git", "-C", "project", "push")
    assert refused.returncode != 0 and "403" in refused.stderr and pushed_subject() == "first"

    box.reload(STARTERS / "github.yaml", STARTERS / "github-push.yaml")
    box.run("git", "-C", "project", "push").check()
    assert pushed_subject() == "second"


def test_pip_installs_into_a_virtual_environment(sandbox, internet):
    index, _ = registries.pypi(internet)
    box = sandbox(STARTERS / "pypi.yaml")

    output = box.sh("python3 -m venv --without-pip --system-site-packages env; . env/bin/activate; "
                    "python -m pip install greeter; python -m greeter").check()
    assert registries.GREETING in output
    assert box.run(PYTHON, "fetch.py", "urllib", index.url).check().split() == ["404", "403"]


def test_npm_installs_a_scoped_package(sandbox, internet):
    registry = registries.npm(internet)
    box = sandbox(STARTERS / "npm.yaml")

    output = box.sh("npm install @scope/greeter; node_modules/.bin/greeter").check()
    assert registries.GREETING in output
    assert box.run(*FETCHERS["node"], registry.url).check().split() == ["404", "403"]


def test_the_conda_policy_lets_only_conda_download(sandbox, internet, place):
    channel = internet.site("conda.anaconda.org")
    conda = place.program("/opt/conda/bin/conda", Path(CURL))
    index = f"{channel.url}/conda-forge/noarch/repodata.json"
    box = sandbox(STARTERS / "conda.yaml")

    assert box.curl(index, program=conda).status == 200
    assert box.curl("-dx", index, program=conda).status == 403
    assert box.curl(index).status == 0


def test_grpc_keeps_trailers_and_streams_and_is_judged_by_method(sandbox, internet):
    name = "grpc.example"
    server = internet.popen(PYTHON, "grpc_peer.py", "serve", f"{internet.address(name)}:443",
                            internet.authority.issue(name))
    assert server.stdout.readline() == "ready\n"
    rules = [{"allow": {"method": "POST", "path": f"/test.Echo/{method}"}}
             for method in ("Shout", "Fail", "Chat")]
    box = sandbox(endpoints=[endpoint(name, rules=rules)])

    assert json.loads(box.run(PYTHON, "grpc_peer.py", "call", f"{name}:443").check()) == {
        "Shout": ["HELLO", {"note": "a trailer"}], "Erase": "PERMISSION_DENIED",
        "Fail": "NOT_FOUND", "Chat": ["one", "two", "three"]}


@pytest.mark.parametrize("fields", [{}, {"tls": "skip"}, {"protocol": "tcp"}], ids=str)
def test_ssh_logs_in(sandbox, internet, place, workdir, fields):
    name = "shell.example"
    address = internet.address(name)
    outside.sh("ssh-keygen -q -t ed25519 -N '' -f key; dropbearkey -t ed25519 -f host-key").check()
    place(ALICE.home / ".ssh/authorized_keys", workdir / "key.pub")
    internet.popen("dropbear", "-FEs", "-r", "host-key", "-P", "pid", "-p", f"{address}:2222",
                   user=ALICE)
    wait_until(lambda: internet.is_listening(address, 2222), "the SSH server")
    box = sandbox(endpoints=[endpoint(name, 2222, **fields)], binaries=["/usr/bin/ssh"])

    assert box.run("ssh", "-p2222", "-i", "key", "-o", "StrictHostKeyChecking=accept-new", name,
                   "echo $SSH_CONNECTION").check().split()[2:] == [address, "2222"]


def test_redis_is_reached_with_no_proxy_in_between(sandbox, internet):
    name = "cache.example"
    address = internet.address(name)
    internet.popen("redis-server", "--bind", address, "--protected-mode", "no", "--save", "",
                   user=ALICE)
    wait_until(lambda: internet.is_listening(address, 6379), "Redis")
    box = sandbox(endpoints=[endpoint(name, 6379, protocol="tcp")], binaries=["/usr/bin/redis-cli"])
    client = box.popen("redis-cli", "-h", name, "subscribe", "news")
    assert client.stdout.readline() == "subscribe\n"

    connections = outside.run("ss", "-Htnp", "dst", address, user=ROOT).check()
    assert "redis-cli" in connections and "osbpf" not in connections
