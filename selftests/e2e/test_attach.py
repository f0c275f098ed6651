# SPDX-License-Identifier: Apache-2.0
"""Confining running processes, letting them go, and quarantine."""

import contextlib
import errno
import json
import os
import select
import shutil
import signal
import socket
from pathlib import Path

import pytest

from harness import BPF_LSM, EXAMPLES, process, wait_until
from harness.cgroups import cgroup_of
from harness.clients import PYTHON, outside
from harness.instance import OSBPF, endpoint
from harness.process import ALICE, BOB, ROOT
from harness.world import PROBE


@pytest.fixture
def attach(backend):
    """attach(box, target, flag...) confines all that this kernel can, and returns the Result."""
    def run(box, target, *flags, user=ROOT, **options):
        return box.verb("attach", "--cgroup", target, *flags,
                        *["--network-only"] * (backend != BPF_LSM), user=user, **options)

    return run


@pytest.fixture
def server(internet):
    """Where an echo server is that no policy lists."""
    return internet.tcp("other.example", 7000).address, 7000


def is_frozen(cgroup):
    return "frozen 1" in Path(cgroup, "cgroup.events").read_text()


@pytest.mark.guest
def test_a_cgroup_is_confined_with_all_below_it_until_it_is_detached(sandbox, attach, cgroup,
                                                                     server):
    box = sandbox()
    earlier = outside.prober(cgroup=cgroup.child("earlier"))
    bystander = outside.prober()
    assert "attached 1 process" in attach(box, cgroup).check()
    later = outside.prober(cgroup=cgroup.child("later"))

    assert [each("connect", *server).errno for each in (earlier, later, bystander)] == [
        errno.EACCES, errno.EACCES, 0]
    made_inside = earlier("tcp_listen", "127.0.0.1", 8410).value
    box.verb("detach", "--cgroup", cgroup, user=ROOT).check()
    assert earlier("connect", *server).errno == later("connect", *server).errno == 0
    assert bystander("connect", "127.0.0.1", 8410).errno == 0
    assert earlier("fd_accept", made_inside).errno == 0
    assert box.verb("detach", "--cgroup", cgroup, user=ROOT).returncode == 1


@pytest.mark.guest
def test_a_detached_listener_is_no_longer_the_sandboxs_own(sandbox, attach, cgroup):
    box = sandbox()
    leaving, staying = cgroup.child("leaving"), cgroup.child("staying")
    server, client = outside.prober(cgroup=leaving), outside.prober(cgroup=staying)
    assert server("tcp_listen", "127.0.0.1", 8413).errno == 0
    for each in (leaving, staying):
        attach(box, each).check()
    assert server("tcp_listen", "127.0.0.1", 8414).errno == 0

    def verdicts():
        return [client("connect", "127.0.0.1", port).errno for port in (8413, 8414)]

    assert verdicts() == [0, 0]
    box.verb("detach", "--cgroup", leaving, user=ROOT).check()
    assert verdicts() == [errno.EACCES] * 2


def test_a_reload_spares_the_connections_that_an_attach_kept(sandbox, attach, cgroup, server):
    running = outside.prober(cgroup=cgroup)
    listener = running("tcp_listen", "127.0.0.1", 8415).value
    near, far = running("connect", "127.0.0.1", 8415).value, running("fd_accept", listener).value
    relay = outside.popen("bash", "-c", "exec 3<>/dev/tcp/%s/%d; exec 4<&0; "
                          "cat <&3 3>&- 4<&- & exec cat <&4 >&3 3>&- 4<&-" % server, cgroup=cgroup)
    assert process.ask(relay, "before") == "before"
    box = sandbox(user=ROOT)
    attach(box, cgroup).check()

    box.reload()
    assert process.ask(relay, "after") == "after"
    assert running("fd_write", near, "ping").errno == 0 and running("fd_read", far) == (0, 4)


@pytest.mark.guest
def test_earlier_outside_connections_are_reset_and_inside_ones_kept(sandbox, attach, cgroup,
                                                                    server):
    running = outside.prober(cgroup=cgroup)
    remote = running("connect", *server).value
    datagrams = running("udp_connect", *server).value
    listener = running("tcp_listen", "127.0.0.1", 8411).value
    near, far = running("connect", "127.0.0.1", 8411).value, running("fd_accept", listener).value
    box = sandbox()

    preview = attach(box, cgroup, "--dry-run").check()
    assert f"would cut connection {server[0]}:7000 (pid {running.process.pid})" in preview
    assert running("fd_write", remote, "ping").errno == 0 and running("fd_read", remote) == (0, 4)

    report = json.loads(attach(box, cgroup, "--json").check())
    assert [cut["target"] for cut in report["cut"]] == [f"{server[0]}:7000"] * 2
    assert running("fd_read", remote).errno == errno.ECONNRESET
    assert running("fd_write", datagrams, "x").errno != 0
    assert running("fd_write", near, "ping").errno == 0 and running("fd_read", far) == (0, 4)
    assert running("connect", "127.0.0.1", 8411).errno == 0


@pytest.mark.guest
def test_audit_logs_and_refuses_nothing(sandbox, attach, cgroup, server):
    running = outside.prober(cgroup=cgroup)
    earlier = running("connect", *server).value
    box = sandbox()
    assert "would cut connection" in attach(box, cgroup, "--audit").check()

    for fd in (earlier, running("connect", *server).value,
               running("connect", "other.example", 7000).value):
        assert running("fd_write", fd, "ping").errno == 0 and running("fd_read", fd) == (0, 4)
    assert running("udp_send", *server).errno == 0
    wait_until(lambda: "other.example:7000" in box.verb("logs").check(), "the audit record")


@pytest.mark.guest
def test_identity_starts_from_live_ancestors_inside(sandbox, attach, cgroup, server):
    child = outside.popen("timeout", "600", PROBE, cgroup=cgroup)
    alone = outside.prober(cgroup=cgroup)
    process.ask(child, "getpid")
    box = sandbox(endpoints=[endpoint(*server)], binaries=["/usr/bin/timeout", PYTHON])
    attach(box, cgroup).check()
    assert process.ask(child, "connect\t%s\t%d" % server).startswith("0 ")
    assert alone("connect", *server).errno == errno.EACCES


def test_tls_is_decrypted_only_where_rules_need_it_or_on_request(sandbox, attach, cgroup, internet,
                                                                 osbpf, place):
    plain, ruled = internet.site("plain.example"), internet.site("ruled.example")
    box = sandbox(endpoints=[plain, endpoint(ruled, access="read-only")])
    trusting = ["--cacert", place("ca.pem", osbpf("ca").check())]

    def statuses(*options):
        return [outside.curl(*options, site.url, cgroup=cgroup).status for site in (plain, ruled)]

    assert json.loads(attach(box, cgroup, "--json").check())["needs_ca"] == [ruled.name]
    assert statuses() == [200, 0]
    assert outside.curl(*trusting, "-XPOST", ruled.url, cgroup=cgroup).status == 403
    box.verb("detach", "--cgroup", cgroup, user=ROOT).check()

    assert plain.name in attach(box, cgroup, "--decrypt").check()
    assert statuses() == [0, 0]
    assert statuses(*trusting) == [200, 200]


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_a_node_client_goes_on_calling_its_model(sandbox, attach, cgroup, internet):
    model, other = internet.site("model.example"), internet.site("other.example")
    script = """require("readline").createInterface({input: process.stdin}).on("line", url =>
        fetch(url).catch(() => fetch(url)).then(reply => reply.text().then(() => reply.status),
                                                error => error.cause.code).then(console.log))"""
    node = Path(shutil.which("node")).resolve()
    client = outside.popen(node, "-e", script, cgroup=cgroup,
                           env={"NODE_EXTRA_CA_CERTS": "/etc/ssl/certs/ca-certificates.crt"})
    assert [process.ask(client, site.url) for site in (model, other)] == ["200", "200"]

    assert "cut connection" in attach(sandbox(endpoints=[model], binaries=[node]), cgroup).check()
    assert [process.ask(client, site.url) for site in (model, other)] == ["200", "EACCES"]


@pytest.mark.guest
def test_other_network_namespaces_are_served(sandbox, attach, cgroup, internet):
    server = internet.tcp("api.example", 7000)
    box = sandbox(endpoints=[endpoint("api.example", 7000, tls="skip")])

    def reaches_the_server(prober):
        connected = prober("connect", "api.example", 7000)
        return not (connected.errno or prober("fd_write", connected.value, "ping").errno
                    ) and prober("fd_read", connected.value) == (0, 4)

    with internet.namespace():
        earlier = outside.prober(cgroup=cgroup)
    attach(box, cgroup).check()
    assert reaches_the_server(earlier)
    assert earlier("connect", server.address, 7001).errno == errno.EACCES

    later = outside.popen("unshare", "--net", "sh", "-c", f"ip link set lo up; exec {PROBE}",
                          user=ROOT)
    process.ask(later, "getpid")
    cgroup.enter(later.pid)
    wait_until(lambda: process.ask(later, "resolve\tapi.example").startswith("0 "), "a listener")


@pytest.mark.backend("bpf-lsm")
def test_paths_mean_what_they_mean_in_another_mount_namespace(sandbox, cgroup, place, server):
    place("/opt/outer/real/file", "x")
    place("/opt/outer/secret", "x")
    place.symlink("/opt/outer/granted", "real")
    tool = place.program("/opt/outer/tool", PROBE)
    script = "mount --bind /opt/outer /mnt; exec /mnt/tool"
    contained = outside.popen("unshare", "--mount", "sh", "-ec", script, user=ROOT, cgroup=cgroup)
    process.ask(contained, "getpid")
    box = sandbox(read_only=["/mnt/granted"], endpoints=[endpoint(*server)],
                  binaries=[f"/mnt/{tool.name}"], user=ROOT)
    box.verb("attach", "--cgroup", cgroup).check()

    def errno_of(*operation):
        return int(process.ask(contained, "\t".join(map(str, operation))).split()[0])

    assert errno_of("read", "/mnt/granted/file") == errno_of("connect", *server) == 0
    assert errno_of("read", "/mnt/secret") == errno.EACCES


FORKER = """
while :; do
    sh -c 'sleep 0.05; :' &
    [ $((count += 1)) -le 10 ] && { sleep 600 & }
    sleep 0.02
done"""


@pytest.mark.backend("bpf-lsm")
def test_pid_takes_a_forking_tree_and_keeps_its_limits(sandbox, cgroup):
    cgroup.delegate_controllers()
    limited = cgroup.child("limited")
    (limited.path / "pids.max").write_text("500")
    tree = outside.popen("sh", "-c", FORKER, cgroup=limited)
    sibling = outside.prober(cgroup=limited)
    wait_until(lambda: len(limited.pids()) > 5)
    box = sandbox()
    box.verb("attach", "--pid", tree.pid).check()

    held = cgroup_of(tree.pid)
    assert held.parent == limited.path
    assert (limited.path / "cgroup.procs").read_text().split() == [str(sibling.process.pid)]
    box.verb("detach", "--pid", tree.pid).check()
    assert cgroup_of(tree.pid) == limited.path and not held.exists()


@pytest.mark.backend("bpf-lsm")
def test_pid_cuts_what_it_reports_and_detach_restores_access(sandbox, cgroup, place, server):
    secret, readable = place("/data/secret", "x"), place("/data/open/file", "x")
    running = outside.prober(cgroup=cgroup)
    held = [running("open", path, os.O_RDWR).value for path in (secret, readable)]
    remote = running("connect", *server).value
    assert outside.prober()("unix_listen", "@agent").errno == 0
    assert running("unix_connect", "@agent").errno == 0
    box = sandbox(read_only=[readable.parent], endpoints=[endpoint(*server)])

    report = json.loads(box.verb("attach", "--pid", running.process.pid, "--json").check())
    assert {(cut["kind"], cut["target"]) for cut in report["cut"]} == {
        ("file", str(secret)), ("writing", str(readable)), ("connection", f"{server[0]}:7000"),
        ("connection", "@agent")}
    assert [running("fd_read", fd).errno for fd in held] == [errno.EACCES, 0]
    assert running("fd_write", remote, "x").errno != 0
    assert running("connect", *server).errno == 0

    box.verb("detach", "--pid", running.process.pid).check()
    assert running("read", secret).errno == 0


@pytest.mark.backend("bpf-lsm")
def test_a_shared_writable_mapping_of_an_ungranted_file_is_refused(sandbox, cgroup, place):
    mapped = place("/data/table", "x" * 4096)
    running = outside.prober(cgroup=cgroup)
    assert running("keep_mapped", mapped).errno == 0

    for target in (["--cgroup", cgroup], ["--pid", running.process.pid]):
        refused = sandbox().verb("attach", *target, user=ROOT)
        assert refused.returncode == 1 and f"mapping of {mapped}" in refused.stderr
        assert running("read", mapped).errno == 0
        assert cgroup_of(running.process.pid) == cgroup.path
    sandbox(read_write=["/data"]).verb("attach", "--cgroup", cgroup, user=ROOT).check()


def test_targets_that_must_not_be_attached(sandbox, attach, cgroup, osbpf, machine):
    box = sandbox()

    def refusal(target, **options):
        result = attach(box, target, "--dry-run", **options)
        assert result.returncode == 1, result
        return result.stderr

    assert "root cgroup" in refusal("/")
    assert "controller" in refusal(osbpf.cgroup)
    assert "this command" in refusal(cgroup, cgroup=cgroup)
    assert "no cgroup" in refusal("/etc")
    threads = cgroup.child("domain").child("threads")
    (threads.path / "cgroup.type").write_text("threaded")
    assert "not whole processes" in refusal(threads)
    attach(box, cgroup.child("inner")).check()
    assert "already" in refusal(cgroup)
    assert "already attached" in attach(box, cgroup.path / "inner").check()
    assert "already" in attach(sandbox(), cgroup.path / "inner").stderr
    assert box.verb("attach", "--network-only", "--pid", os.getpid()).returncode == 2
    assert box.verb("attach").returncode == 2


@pytest.mark.backend("bpf-lsm")
def test_processes_that_must_not_be_attached(sandbox, osbpf):
    box = sandbox()
    for pid, words in ((1, "pid 1"), (osbpf.pid("controller"), "controller")):
        assert words in box.verb("attach", "--dry-run", "--pid", pid, user=ROOT).stderr
    bobs = outside.prober(user=BOB)
    assert "not yours" in box.verb("attach", "--pid", bobs.process.pid).stderr
    shell = outside.sh(f"{OSBPF} attach {box.name} --pid $$; :", env=osbpf.env)
    assert "this command" in shell.stderr


def test_files_cannot_be_confined_without_bpf_lsm(osbpf, sandbox, cgroup):
    box = osbpf.sandbox(backend="landlock")
    refused = box.verb("attach", "--cgroup", cgroup, user=ROOT)
    assert refused.returncode == 1 and "--network-only" in refused.stderr
    assert "Left open" in box.verb("attach", "--cgroup", cgroup, "--network-only", user=ROOT).stderr


def test_a_user_attaches_and_detaches_only_what_is_their_own(sandbox, attach, cgroup, server):
    box = sandbox()
    own = outside.prober(cgroup=cgroup)
    assert "not delegated" in attach(box, cgroup, user=ALICE).stderr

    os.chown(cgroup, ALICE.uid, ALICE.gid)
    bobs = outside.prober(user=BOB, cgroup=cgroup)
    assert "not yours" in attach(box, cgroup, user=ALICE).stderr
    assert bobs("connect", *server).errno == 0
    bobs.close()

    attach(box, cgroup, user=ALICE).check()
    assert own("connect", *server).errno == errno.EACCES
    box.verb("detach", "--cgroup", cgroup).check()
    attach(box, cgroup, user=ROOT).check()
    assert "only root" in box.verb("detach", "--cgroup", cgroup).stderr
    box.verb("detach", "--cgroup", cgroup, user=ROOT).check()


@pytest.mark.guest("6.12", only=True)
def test_the_systemd_drop_in_confines_a_service_on_every_start(sandbox, osbpf, cgroup, place):
    """Runs the example units under a user manager of the test's own."""
    secret, log = place("/data/secret", "x"), place("/data/out/log")
    units = Path("/run/units")
    place(units / "osbpf-attach@.service", EXAMPLES / "systemd/osbpf-attach@.service")
    place(units / "osbpf.service", "[Service]\nType=oneshot\nExecStart=osbpf start\n")
    place(units / "job.service.d/confine.conf", EXAMPLES / "systemd/confine.conf")
    place(units / "default.target", "[Unit]\n")
    place(units / "service.d/bare.conf", "[Unit]\nDefaultDependencies=no\n")
    for name in ("job", "control"):
        place(units / f"{name}.service", "[Service]\nType=oneshot\n"
              f"ExecStart=sh -c '{PROBE} read {secret} >>{log}'\n")
    place.program("/usr/local/bin/systemctl", '#!/bin/sh\nexec /bin/systemctl --user "$@"\n')
    place.symlink("/usr/local/bin/osbpf", OSBPF)
    place.directory("/run/systemd/system", ROOT)
    runtime = place.directory("/run/manager", ROOT)
    options = dict(user=ROOT, env={**osbpf.env, "XDG_RUNTIME_DIR": runtime,
                                   "SYSTEMD_UNIT_PATH": units, "SYSTEMD_GENERATOR_PATH": "/none",
                                   "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": "/none",
                                   "SYSTEMD_IGNORE_CHROOT": 1})
    outside.popen("/lib/systemd/systemd", "--user", cgroup=cgroup, **options)
    wait_until((runtime / "systemd/private").exists, "the manager")

    def start(name):
        return outside.run("systemctl", "start", name, **options)

    assert start("job").returncode != 0 and log.read_text() == ""
    box = sandbox(read_write=[log.parent], name="agent", user=ROOT)
    for name in ("control", "job", "job"):
        start(name).check()
    box.verb("detach", "--cgroup", box.status()["members"][0]["cgroup"]).check()
    start("job").check()
    assert [int(line.split()[0]) for line in log.read_text().splitlines()] == [
        0, *[errno.EACCES] * 3]


def test_a_new_controller_keeps_a_finished_attach_and_undoes_one_cut_short(new_osbpf, attach,
                                                                           cgroup, server):
    osbpf = new_osbpf().start()
    box = osbpf.sandbox()
    finished, unfinished = cgroup.child("finished"), cgroup.child("unfinished")
    probers = [outside.prober(cgroup=each) for each in (finished, unfinished)]
    for each in (finished, unfinished):
        attach(box, each).check()
    os.kill(osbpf.pid("controller"), signal.SIGKILL)
    wait_until(lambda: not osbpf.pids("controller"))

    record = osbpf.state_dir / f"sandboxes/{unfinished.path.stat().st_ino}.member"
    member = json.loads(record.read_text())
    member["details"].update(pending=True, thaw=True)
    record.write_text(json.dumps(member))
    (unfinished.path / "cgroup.freeze").write_text("1")
    osbpf.start()
    assert not is_frozen(unfinished)
    assert [each("connect", *server).errno for each in probers] == [errno.EACCES, 0]


def test_a_cgroup_that_its_owner_froze_stays_frozen(sandbox, attach, cgroup):
    outside.prober(cgroup=cgroup)
    (cgroup.path / "cgroup.freeze").write_text("1")
    attach(sandbox(), cgroup).check()
    assert is_frozen(cgroup)


@pytest.mark.guest
def test_quarantine_cuts_and_freezes_until_it_is_released(sandbox, server):
    box = sandbox(endpoints=[endpoint(*server)], listen=[8412])
    inside = box.prober()
    fd = inside("connect", *server).value
    listener = inside("tcp_listen", "127.0.0.1", 8412).value
    [member] = (each["cgroup"] for each in box.status()["members"])

    box.verb("quarantine", user=ROOT).check()
    assert is_frozen(member)
    assert box.run("true").returncode == 125
    assert "only root" in box.verb("quarantine", "--release").stderr

    # The network stays cut even for a process that someone thaws.
    Path(member, "cgroup.freeze").write_text("0")
    assert inside("connect", *server).errno == errno.EACCES
    with socket.socket() as visitor:
        visitor.setblocking(False)
        visitor.connect_ex(("127.0.0.1", 8412))
        inside("fd_write", fd, "ping")
        assert inside("fd_ready", fd).value == inside("fd_ready", listener).value == 0

    box.verb("quarantine", "--release", user=ROOT).check()
    assert inside("fd_read", fd) == (0, 4)
    assert inside("connect", *server).errno == 0


def test_quarantine_covers_what_an_audit_lets_through(sandbox, attach, cgroup):
    running = outside.prober(cgroup=cgroup)
    listener = running("tcp_listen", "127.0.0.1", 8416).value
    box = sandbox()
    with socket.create_connection(("127.0.0.1", 8416)) as visitor:
        attach(box, cgroup, "--audit").check()
        fd = running("fd_accept", listener).value
        assert running("fd_write", fd, "hi").errno == 0 and visitor.recv(16) == b"hi"

        box.verb("quarantine", user=ROOT).check()
        (cgroup.path / "cgroup.freeze").write_text("0")
        assert running("fd_write", fd, "secret").errno == 0
        assert select.select([visitor], [], [], 0)[0] == []
        box.verb("quarantine", "--release", user=ROOT).check()
        assert visitor.recv(16) == b"secret"


def test_quarantine_closes_proxied_connections(sandbox, internet):
    box = sandbox(endpoints=[endpoint("api.example", 7000, tls="skip")])
    inside = box.prober()
    with internet.listen("api.example", 7000) as listener:
        def relayed():
            assert inside("fd_write", inside("connect", "api.example", 7000).value, "hi").errno == 0
            upstream = listener.accept()[0]
            assert upstream.recv(16) == b"hi"
            return upstream

        with relayed() as upstream, contextlib.suppress(ConnectionResetError):
            box.verb("quarantine").check()
            assert upstream.recv(16) == b""
        box.verb("quarantine", "--release").check()
        relayed().close()
    assert all(word in box.verb("logs").check() for word in ("quarantine", "release"))
