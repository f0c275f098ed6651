# SPDX-License-Identifier: Apache-2.0
"""The OCI hook and `attach --container`, with real runtimes."""

import errno
import json
import os
import re
import signal
import socket
from pathlib import Path

import pytest

from harness import process, wait_until
from harness.clients import CURL
from harness.containers import IMAGE_ROOTS, Podman, Runtime, hook_definition, make_root, ticket
from harness.instance import OSBPF, endpoint
from harness.process import BOB, ROOT
from harness.providers import PLACEHOLDER, SECRET, Providers, profile
from harness.world import PROBE

in_guests = pytest.mark.guest(only=True)
in_one_guest = pytest.mark.guest("6.12", only=True)
REFUSED = [0, errno.EACCES] * 3


@pytest.fixture
def root(workdir, internet):
    return make_root(workdir / "root")


@pytest.fixture
def runtime(workdir, root, osbpf, cgroup):
    """runtime(name) gives crun or runc."""
    return lambda name="crun": Runtime(name, workdir, root, osbpf, cgroup)


@pytest.fixture
def podman(workdir, root, osbpf, cgroup, place):
    place("/usr/share/containers/oci/hooks.d/osbpf.json", json.dumps(hook_definition(osbpf)))
    return Podman(workdir, root, cgroup)


@pytest.fixture
def site(internet):
    return internet.site("api.example")


@pytest.fixture
def box(sandbox, site):
    return sandbox(read_only=["/data"], endpoints=[endpoint(site, access="read-only")],
                   process={"exec": {"deny": ["/usr/bin/sync"]}})


@pytest.fixture
def attempts(internet, site):
    """A file, a program and a connection: of each, `box` allows one and refuses one."""
    other = internet.tcp("other.example", 7000)
    return [("read", "/data/file"), ("read", "/secret/file"),
            ("exec", "/usr/bin/true"), ("exec", "/usr/bin/sync"),
            ("connect", site.name, 443), ("connect", other.address, 7000)]


def errnos(outcomes):
    return [outcome.errno for outcome in outcomes]


def requests(site, *curl):
    """A script that prints the status of a GET, and then of a POST."""
    each = f"-sS -o /dev/null -w '%{{http_code}} ' {site.url}"
    return f"{' '.join(curl or [CURL])} {each} --next -dx {each}"


def exec_is_refused(containers):
    result = containers("exec", containers.id, "cat", "/secret/file")
    return result.stdout == "" and re.search("not permitted|permission denied", result.stderr)


def members(box):
    return box.status()["members"]


@in_guests
@pytest.mark.parametrize("name", ["crun", "runc"])
def test_the_hook_confines_an_annotated_container(runtime, name, box, site, attempts):
    containers = runtime(name)
    assert errnos(containers.probes(attempts)) == [0] * 6

    inside = containers.prober(sandbox=box, namespaces=["network"])
    assert errnos(inside(*attempt) for attempt in attempts) == REFUSED
    assert exec_is_refused(containers)
    assert [member["cgroup"] for member in members(box)] == [str(containers.cgroup)]
    inside.close()
    assert members(box) == []

    assert containers.sh(requests(site), sandbox=box).check() == "200 403 "
    assert site.seen == ["GET /"]
    assert box.denial("/secret/file")


@in_guests
def test_a_running_container_is_attached_by_its_id(runtime, box, attempts):
    containers = runtime()
    inside = containers.prober()
    assert errnos(inside(*attempt) for attempt in attempts) == [0] * 6
    assert containers("exec", containers.id, "cat", "/secret/file").check() == "rows"

    box.verb("attach", "--container", containers.id[:12], user=ROOT).check()
    assert errnos(inside(*attempt) for attempt in attempts) == REFUSED
    assert exec_is_refused(containers)
    box.verb("detach", "--container", containers.id, user=ROOT).check()
    assert inside("read", "/secret/file").errno == 0


@in_one_guest
def test_podman_finds_the_hook_by_annotation(podman, box, site, attempts):
    lines = "".join("\t".join(map(str, attempt)) + "\n" for attempt in attempts)
    script = f"{PROBE} | cut -d' ' -f1; {requests(site)}"

    assert podman.sh(script, input=lines).check().split() == ["0"] * 6 + ["200", "200"]
    assert podman.sh(script, input=lines, sandbox=box).check().split() == [
        *map(str, REFUSED), "200", "403"]
    assert site.seen == ["GET /", "POST /", "GET /"]
    wait_until(lambda: members(box) == [], "the attachment to go")

    refused = podman.run("echo", "started", annotations={"osbpf.sandbox": box.name})
    assert refused.returncode != 0 and refused.stdout == ""
    assert "osbpf oci-hook --ticket" in refused.stderr


@pytest.mark.guest("6.12-nobpf", only=True)
@pytest.mark.parametrize("name", ["crun", "runc"])
def test_without_bpf_lsm_the_container_does_not_start(runtime, name, sandbox):
    assert runtime(name).run("echo", "started").check() == "started\n"
    refused = runtime(name).run("echo", "started", sandbox=sandbox())
    assert refused.returncode != 0 and refused.stdout == ""
    assert "only BPF-LSM can confine" in refused.stderr


@in_one_guest
def test_the_policy_judges_the_first_program_and_start_hooks(runtime, box):
    def start(*command, hook="/usr/bin/true", **options):
        hooks = {"createContainer": [{"path": "/usr/bin/sync"}], "startContainer": [{"path": hook}]}
        return runtime().run(*command, hooks=hooks, **options)

    assert start("sync", hook="/usr/bin/sync").returncode == 0
    assert start("printenv", "SSL_CERT_FILE", sandbox=box).check() == "/dev/osbpf/bundle.pem\n"
    assert "Permission denied" in runtime().run("sync", sandbox=box).stderr
    refused = start("echo", "started", hook="/usr/bin/sync", sandbox=box)
    assert refused.stdout == "" and "error executing hook `/usr/bin/sync`" in refused.stderr


@in_one_guest
@pytest.mark.parametrize("mishap", [None, "keeper killed", "detached"])
def test_nothing_runs_between_create_and_a_successful_attach(runtime, box, workdir, mishap):
    containers = runtime()
    with open(workdir / "output", "w") as output:
        containers.create("echo", "started", sandbox=box, stdout=output, stderr=output).check()
    pid = json.loads(containers("state", containers.id).check())["pid"]
    if mishap is None:
        assert exec_is_refused(containers) and box.denial("exec")
    elif mishap == "keeper killed":
        status = Path(f"/proc/{pid}/status").read_text()
        os.kill(int(status.partition("TracerPid:")[2].split()[0]), signal.SIGKILL)
    else:
        box.verb("detach", "--container", containers.id, user=ROOT).check()

    containers("start", containers.id)
    wait_until(lambda: not (containers.cgroup / "cgroup.procs").read_text(), "its end")
    lines = (workdir / "output").read_text().splitlines()
    assert ("started" in lines) == (mishap is None)
    assert mishap != "detached" or "is not reserved" in lines[0]


@in_one_guest
def test_links_in_the_image_widen_no_grant(runtime, root, sandbox, place):
    volume = place("/volume/file", "rows").parent
    for path in ("volume", "data/private", "data/open"):
        (root / path).mkdir()
        (root / path / "file").write_text("rows")
    for link, target in {"libx32": "/volume", "opt": "/data/private/file", "tmp": "/data/open",
                         "moved": "/usr/local/src", "srv": "/data", "app.sock": "/"}.items():
        (root / link).symlink_to(target)
    box = sandbox(read_only=["/data", "/opt", "/lib"], read_write=["/tmp"], deny=["/srv/private"],
                  unix_sockets=["/app.sock", "/listed"])

    assert errnos(runtime().probes(
        [("read", "/tmp/file"), ("read", "/libx32/file"), ("read", "/opt"), ("create", "/tmp/new")],
        sandbox=box, volumes={"/volume": volume}, writable=True)) == [0] + [errno.EACCES] * 3
    with socket.socket(socket.AF_UNIX) as listed, socket.socket(socket.AF_UNIX) as unlisted:
        for name, listener in (("listed", listed), ("unlisted", unlisted)):
            listener.bind(str(root / name))
            listener.listen()
        assert errnos(runtime().probes([("unix_connect", "/listed"), ("unix_connect", "/unlisted")],
                                       sandbox=box)) == [0, errno.EACCES]
    moved = runtime().run("cat", "/moved/file", sandbox=box, volumes={"/moved": volume})
    assert moved.stdout == "" and "the volume /moved is not at that path" in moved.stderr

    place("/data/private/file", "rows")
    assert box.probe("read", "/data/private/file").errno == 0  # The host's /srv is no link.


@in_one_guest
def test_links_in_the_image_do_not_lead_the_ca_out_of_it(runtime, root, box, site, place):
    outer = place("/opt/roots.pem", "the host's")
    (root / "opt").mkdir()
    (root / IMAGE_ROOTS[1:]).rename(root / "etc/ssl/real.pem")
    (root / IMAGE_ROOTS[1:]).symlink_to("../../../../../../../etc/ssl/real.pem")
    (root / "etc/ssl/cert.pem").symlink_to(outer)
    (root / "etc/ssl/ca-bundle.pem").symlink_to("/usr/bin/true")
    before = (root / "etc/ssl/real.pem").read_text(), Path("/proc/self/mountinfo").read_text()

    script = f"/usr/bin/true; {requests(site, 'env', '-i', CURL)}"
    assert runtime().sh(script, sandbox=box, rootfsPropagation="shared").check() == "200 403 "
    assert outer.read_text() == "the host's" and not (root / "opt/roots.pem").exists()
    assert before == ((root / "etc/ssl/real.pem").read_text(),
                      Path("/proc/self/mountinfo").read_text())


@in_one_guest
def test_containers_share_a_sandbox_only_if_its_paths_resolve_alike(runtime, root, box):
    first = runtime().prober(sandbox=box)
    assert runtime().run("cat", "/data/file", sandbox=box).check() == "rows"

    (root / "sbin").mkdir()
    containers = runtime()
    refused = containers.run("cat", "/data/file", sandbox=box)
    assert refused.stdout == "" and "paths lead elsewhere" in refused.stderr
    assert not containers.cgroup.exists() and first("read", "/data/file").errno == 0


@in_one_guest
def test_variables_are_added_to_the_containers_own(runtime, osbpf, sandbox, site):
    own = [f"V{number}={number}" for number in range(3000)]
    with Providers(osbpf) as providers:
        providers.add(profile(site)).check()
        box = sandbox(args=["--provider", "mock"])
        printed = runtime().sh(
            f'{CURL} -sSo /dev/null -H "X-Key: $API_KEY" {site.url}; env', sandbox=box,
            env=[*own, "CURL_CA_BUNDLE=/image.pem", "JAVA_TOOL_OPTIONS=-Xmx1g"]).check()
        osbpf.unload_sandboxes()
    assert site.requests[0].headers["X-Key"] == SECRET
    assert {*own, f"API_KEY={PLACEHOLDER}",
            "JAVA_TOOL_OPTIONS=-Xmx1g -Djavax.net.ssl.trustStore=/dev/osbpf/truststore.jks"
            } <= set(printed.splitlines())


@pytest.fixture
def call_hook(osbpf, workdir):
    """Calls the hook as a runtime would, for a process that is no container."""
    def call(caller="crun", launcher=(), **state):
        (workdir / "config.json").write_text("{}")
        started = process.popen(*launcher, "cat", user=ROOT)
        process.ask(started, "ready")
        state = {"id": "c", "status": "creating", "pid": started.pid, "bundle": str(workdir),
                 "annotations": {"osbpf.sandbox": "0/x:0"}, **state}
        return process.run(caller, "-c", f"{OSBPF} oci-hook; exit $?", executable="/bin/sh",
                           input=json.dumps(state), env=osbpf.env, user=ROOT)

    return call


@pytest.mark.parametrize("state, complaint", [
    ({"annotations": {"other": "x"}}, None),
    ({"annotations": {"osbpf.policy": "x"}}, "unknown annotation 'osbpf.policy'"),
    ({"annotations": {"osbpf.sandbox": ""}}, "osbpf oci-hook --ticket"),
    ({"annotations": {"osbpf.sandbox": "x", "run.oci.handler": "wasm"}}, "run.oci.handler"),
    ({"status": "running"}, "createRuntime stage"),
    ({"pid": 0}, "createRuntime stage"),
    ({"id": None}, "not the state of an OCI container"),
    ({"caller": "/usr/bin/krun"}, "not those of 'krun'"),
    ({}, "no mount namespace of its own"),
])
def test_the_hook_refuses_what_it_cannot_confine(call_hook, state, complaint):
    result = call_hook(**state)
    assert result.returncode == bool(complaint) and (complaint or "") in result.stderr


def test_a_ticket_is_the_owners_and_fits_one_sandbox(call_hook, osbpf, sandbox):
    def is_admitted(value):
        result = call_hook(launcher=["unshare", "--mount"], annotations={"osbpf.sandbox": value})
        assert result.returncode == 1  # It has no cgroup of its own.
        return "no ticket" not in result.stderr

    box, other = sandbox(), sandbox()
    name, proof = ticket(box).split(":")
    assert is_admitted(f"{name}:{proof}")
    assert not is_admitted(f"{name}:")
    assert not is_admitted(ticket(other).replace(other.name, box.name))
    assert osbpf("oci-hook", "--ticket", name, user=BOB).returncode == 1


@pytest.mark.parametrize("form", ["libpod-{}.scope", "docker-{}.scope", "libpod-{}", "{}"])
def test_an_id_leads_to_one_whole_container(sandbox, cgroup, form):
    def attach(given):
        return box.verb("attach", "--container", given, "--network-only", "--dry-run", user=ROOT)

    box, name = sandbox(), os.urandom(32).hex()
    process.popen("cat", cgroup=cgroup.child(f"libpod-conmon-{name}.scope"))
    container = cgroup.child(form.format(name))
    assert "no running container" in attach(name).stderr

    for part in ("container", name):
        process.popen("cat", cgroup=container.child(part))
    assert "would attach 2 processes" in attach(name[:12]).check()
    assert "no running container" in attach(name[:11]).stderr
    process.popen("cat", cgroup=cgroup.child(f"crio-{name}.scope"))
    assert "names both" in attach(name).stderr
