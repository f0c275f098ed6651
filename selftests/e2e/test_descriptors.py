# SPDX-License-Identifier: Apache-2.0
"""Unix sockets, and descriptors that were passed in or opened before an attach."""

import errno
import json
import os
import socket

import pytest

from harness import BPF_LSM, linux, process
from harness.boundary import InCgroup, assert_allowed, attach, check, errnos, ways
from harness.boundary import confine  # noqa: F401
from harness.clients import outside
from harness.process import ROOT

# flake8: noqa: F811


@pytest.fixture
def serve():
    """serve(path or "@name") gives a socket of the host's that anyone may reach."""
    made = []

    def make(address, kind=socket.SOCK_STREAM):
        made.append(socket.socket(socket.AF_UNIX, kind))
        made[-1].bind(str(address).replace("@", "\0"))
        if not str(address).startswith("@"):
            os.chmod(address, 0o777)
        if kind == socket.SOCK_STREAM:
            made[-1].listen()
        return made[-1]

    yield make
    for each in made:
        each.close()


@ways()
def test_the_hosts_sockets_need_a_rule(confine, backend, workdir, serve):
    for name in (workdir / "engine", workdir / "listed", "@bus", "@listed", "@listed-not"):
        serve(name)
    serve(workdir / "syslog", socket.SOCK_DGRAM)
    serve("@datagrams", socket.SOCK_DGRAM)
    (workdir / "alias").symlink_to("engine")
    refused = [*(("unix_connect", name)
                 for name in (workdir / "engine", workdir / "alias", "@bus", "@listed-not")),
               ("unix_datagram", workdir / "syslog"), ("unix_datagram", "@datagrams")]
    assert_allowed(errnos(outside, refused))

    inside = confine(read_write=[workdir], unix_sockets=[str(workdir / "listed"), "@listed"])
    check(inside, backend, refused=refused, also=[errno.EPIPE], allowed=[
        ("unix_connect", workdir / "listed"), ("unix_connect", "@listed"), ("unix_pair",),
        *((operation, name) for name in (workdir / "own", "@own")
          for operation in ("unix_listen", "unix_connect"))])
    assert inside.box.denial(workdir / "engine")
    assert inside.box.denial("@bus")


@ways(BPF_LSM, "attached-root")
def test_a_socket_cannot_be_moved_to_a_listed_name(confine, backend, workdir, serve):
    serve(workdir / "engine")
    inside = confine(read_write=[workdir], unix_sockets=[str(workdir / "listed")])

    check(inside, backend,
          refused=[(move, workdir / "engine", workdir / "listed") for move in ("rename", "link")],
          allowed=[("rename", workdir / "engine", workdir / "renamed")])


@pytest.mark.backend()
def test_another_sandboxs_socket_is_closed(sandbox, backend, workdir):
    theirs = sandbox().prober()
    names = (workdir / "theirs", "@theirs")
    assert_allowed({name: theirs("unix_listen", name).errno for name in names})

    check(sandbox(), backend, refused=[("unix_connect", name) for name in names])
    assert_allowed({name: theirs("unix_connect", name).errno for name in names})


@ways(BPF_LSM, "attached-root")
def test_a_passed_descriptor_is_judged_on_arrival(confine, attached, workdir, serve, place):
    public, secret = place("/data/public", "text"), place("/data/secret", "text")
    broker = serve(workdir / "broker")
    prober = confine(read_only=[public], unix_sockets=[str(workdir / "broker")]).prober()
    channel = prober("unix_connect", workdir / "broker").value
    peer, _ = broker.accept()

    def passed(thing):
        with thing:
            socket.send_fds(peer, [b"x"], [thing.fileno()])
        return prober("fd_receive", channel).errno

    assert passed(open(os.memfd_create("nameless"))) == 0
    # The host's mounts are not those of a `run`, so there the file has no path.
    assert passed(open(public)) == (0 if attached else errno.EACCES)
    assert passed(open(public, "r+")) == errno.EACCES
    assert passed(open(secret)) == errno.EACCES
    assert passed(socket.socket()) == errno.EACCES


@pytest.mark.backend(BPF_LSM)
def test_descriptors_from_before_an_attach_stop_working(sandbox, cgroup, workdir, place, serve):
    granted, read_only, secret = (place(f"/data/{name}", "text") for name in "abc")
    serve(workdir / "engine")
    serve(workdir / "listed")
    prober = InCgroup(cgroup).prober()
    kept, halved, cut = (prober("open", path, os.O_RDWR).value
                         for path in (granted, read_only, secret))
    engine, listed = (prober("unix_connect", workdir / name).value for name in ("engine", "listed"))
    pair = prober("unix_pair").value

    def results(fd):
        uses = [("fd_read", fd), ("fd_write", fd, "x"), ("fd_map_write", fd), ("fd_truncate", fd),
                ("fd_fallocate", fd)]
        return [prober(*use).errno for use in uses]

    box = sandbox(user=ROOT, read_write=[granted], read_only=[read_only],
                  unix_sockets=[str(workdir / "listed")])
    attach(box, cgroup)
    assert results(kept) == [0] * 5
    assert results(halved) == [0] + [errno.EACCES] * 4
    assert results(cut) == [errno.EACCES] * 5
    assert prober("fd_write", engine, "x").errno in (errno.EACCES, errno.EPIPE)
    assert [prober("fd_write", fd, "x").errno for fd in (listed, pair)] == [0, 0]

    box.verb("detach", "--cgroup", cgroup).check()
    assert results(cut) == [0] * 5


@pytest.mark.backend(BPF_LSM)
def test_what_is_held_on_overlayfs_is_judged_by_its_visible_path(sandbox, cgroup, workdir):
    lower, merged, layers = (workdir / name for name in ("lower", "merged", "layers"))
    for path in (lower, merged, layers):
        path.mkdir()
    for name in ("writable", "read-only", "log"):
        (lower / name).write_text("data")
    linux.overlay(lower, merged, layers)
    holders = {name: outside.prober(user=ROOT) for name in ("writable", "read-only")}
    for name, holder in holders.items():
        assert holder("keep_shared_mapping", merged / name).errno == 0
    with open(merged / "log", "a") as stderr:
        shell = InCgroup(cgroup).popen("/bin/sh", stderr=stderr)
    assert process.ask(shell, "echo ready") == "ready"

    attach(sandbox(user=ROOT, read_write=[merged / "writable"], read_only=[merged / "read-only"]),
           cgroup)
    # The attach would have refused a process with such a mapping.
    for holder in holders.values():
        (cgroup.path / "cgroup.procs").write_text(str(holder.process.pid))
    results = {name: [holder(change).errno for change in ("mapping_unprotect", "mapping_punch")]
               for name, holder in holders.items()}
    assert results == {"writable": [0, 0], "read-only": [errno.EACCES] * 2}
    assert (merged / "read-only").read_text() == "data"
    assert process.ask(shell, "echo kept >&2; echo $?") == "0"


@pytest.mark.backend(BPF_LSM)
def test_stdio_outlasts_an_attach(sandbox, cgroup, place):
    log = place("/data/log")
    with open(log, "a") as stderr:
        shell = InCgroup(cgroup).popen("/bin/sh", stderr=stderr)
    assert process.ask(shell, "echo ready") == "ready"
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.connect(udp.getsockname())
        sender = InCgroup(cgroup).popen("/bin/sh", stderr=udp)
    assert process.ask(sender, "echo x >&2; echo $?") == "0"

    box = sandbox(user=ROOT)
    attach(box, cgroup)
    assert process.ask(shell, f"echo kept >&2; cat {log} 2>/dev/null; echo $?") == "1"
    assert log.read_text() == "kept\n"
    assert process.ask(sender, "echo x >&2; echo $?") == "1"  # It could send anywhere.

    def spared():
        pin = box.osbpf.state_dir / "bpf/osbpf_spared"
        return json.loads(outside.run("bpftool", "-j", "map", "dump", "pinned", pin,
                                      user=ROOT).check())

    assert spared()
    box.verb("detach", "--cgroup", cgroup).check()
    assert not spared()


@pytest.mark.backend(BPF_LSM)
def test_a_socket_made_outside_cannot_be_used(sandbox, cgroup):
    attach(sandbox(user=ROOT), cgroup)
    script = """if True:
        import socket, sys
        udp, tcp = (socket.socket(fileno=int(fd)) for fd in sys.argv[2:])
        for use in (lambda to: udp.sendto(b"x", to), tcp.connect):
            try:
                use(("127.0.0.1", int(sys.argv[1])))
                print(0)
            except OSError as error:
                print(error.errno)
    """
    with socket.create_server(("127.0.0.1", 0)) as server, \
            socket.socket(type=socket.SOCK_DGRAM) as udp, socket.socket() as tcp:
        def results(clients):
            fds = [udp.fileno(), tcp.fileno()]
            return clients.run("python3", "-Sc", script, server.getsockname()[1], *fds,
                               pass_fds=fds).check().split()

        assert results(InCgroup(cgroup)) == [str(errno.EACCES)] * 2
        assert results(outside) == ["0"] * 2
