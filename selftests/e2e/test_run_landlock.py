# SPDX-License-Identifier: Apache-2.0
"""Where the monitor makes up for what Landlock cannot do."""

import errno
import os
import socket
from pathlib import Path

import pytest

from harness import LANDLOCK, PATIENCE, linux, process
from harness.clients import PYTHON, outside
from harness.instance import policy, policy_file
from harness.process import ALICE, BOB, ROOT

landlock = pytest.mark.backend(LANDLOCK)

# An abstract name turns the monitor's mediation on, whatever the kernel.
MEDIATED = ["@granted"]

ATTEMPT = """
import errno, os, socket, threading
def attempt(action):
    try:
        action()
        print("ok")
    except OSError as error:
        print(errno.errorcode[error.errno])
def unix(kind=socket.SOCK_STREAM):
    return socket.socket(socket.AF_UNIX, kind)
"""


@pytest.fixture
def sandbox(osbpf, place):
    yield lambda **fields: osbpf.sandbox(backend=LANDLOCK, **fields)
    osbpf.unload_sandboxes()


@pytest.fixture
def listen():
    """listen(address) gives a listener outside, which anyone may connect to."""
    sockets = []

    def make(address):
        sockets.append(socket.socket(socket.AF_UNIX))
        sockets[-1].bind(str(address))
        if isinstance(address, Path):
            address.chmod(0o777)
        sockets[-1].listen()
        sockets[-1].setblocking(False)
        return sockets[-1]

    yield make
    for made in sockets:
        made.close()


def attempts(box, script):
    return box.run(PYTHON, "-SIc", ATTEMPT + script).check().split()


@landlock
@pytest.mark.parametrize("extra", [[], MEDIATED], ids=["automatic", "mediated"])
def test_only_own_and_granted_sockets_connect(sandbox, listen, place, workdir, extra):
    granted = place.directory("/tmp/agent") / "socket"
    listen(granted), listen("\0granted")
    strangers = [listen(workdir / "stranger"), listen("\0stranger")]
    script = f"""
for name in ("own", "\\0own"):
    server = unix(); server.bind(name); server.listen()
    attempt(lambda: unix().connect(server.getsockname()))
os.symlink("stranger", "link")
for name in ({str(granted)!r}, "stranger", "link", "\\0stranger", "\\0granted"):
    attempt(lambda: unix().connect(name))
"""
    box = sandbox(read_write=[workdir], unix_sockets=[granted, *extra])
    connected = [outcome == "ok" for outcome in attempts(box, script)]
    assert connected == [True, True, True, False, False, False, bool(extra)]
    for stranger in strangers:
        with pytest.raises(BlockingIOError):
            stranger.accept()


def test_a_swapped_descriptor_reaches_no_stranger(sandbox, listen, workdir):
    stranger = listen(workdir / "stranger")
    script = """
import ctypes, sys
sys.setswitchinterval(1e-5)
libc, address = ctypes.CDLL(None), b"\\1\\0stranger\\0"
inet, local = socket.socket(), unix()
target, running = os.dup(inet.fileno()), True
def swap():
    while running:
        libc.dup2(inet.fileno(), target); libc.dup2(local.fileno(), target)
threading.Thread(target=swap).start()
print(sum(libc.connect(target, address, len(address)) == 0 for _ in range(1000)))
running = False
"""
    assert attempts(sandbox(unix_sockets=MEDIATED), script) == ["0"]
    with pytest.raises(BlockingIOError):
        stranger.accept()
    assert attempts(outside, 'attempt(lambda: unix().connect("stranger"))') == ["ok"]


def test_mediated_sockets_behave_as_sockets(sandbox):
    script = """
import struct, time
os.umask(0o077); os.mkdir("sub"); os.chdir("sub")
server = unix(); server.bind("s"); server.listen(0)
print(oct(os.stat("s").st_mode & 0o777))
attempt(lambda: unix().bind("s"))
attempt(lambda: unix().connect("absent"))
first, impatient, patient = unix(), unix(), unix()
first.connect("s"); impatient.setblocking(False)
attempt(lambda: impatient.connect("s"))
threading.Timer(0.05, server.accept).start()
patient.connect("s"); patient.send(b"data")
peer = server.accept()[0]
print(peer.recv(4).decode(), os.get_inheritable(patient.fileno()), patient.getblocking(),
      struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1])
"""
    assert attempts(sandbox(unix_sockets=MEDIATED), script) == attempts_outside(script) == [
        "0o700", "EADDRINUSE", "ENOENT", "EAGAIN", "data", "False", "True", str(ALICE.uid)]


def attempts_outside(script):
    os.rename("sub", "inside")
    return attempts(outside, script)


def test_mediation_refuses_datagrams_and_binds_only_where_granted(sandbox, place, workdir):
    elsewhere = place.directory("/srv/elsewhere")
    script = f"""
attempt(lambda: socket.socketpair(type=socket.SOCK_DGRAM))
attempt(lambda: unix(socket.SOCK_DGRAM).connect("\\0granted"))
attempt(lambda: unix().bind("{elsewhere}/s"))
for fd in range(40):
    attempt(lambda: unix().bind(f"/proc/self/fd/{{fd}}/{elsewhere}/s"))
"""
    box = sandbox(unix_sockets=MEDIATED)
    outcomes = attempts(box, script)
    assert outcomes[:3] == ["EACCES", "EACCES", "EROFS"] and "ok" not in outcomes
    assert not list(elsewhere.iterdir())
    box.denial("@granted")


@landlock
def test_a_denied_directory_is_hidden_under_its_other_names(sandbox, place):
    secret, public = place("/srv/tree/secret/key", "k"), place("/srv/tree/public", "p")
    box = sandbox(read_only=["/data"], deny=["/data/secret"], args=["--mount", "/srv/tree:/data"])
    assert outside.probe("read", secret).errno == 0
    outcomes = box.probes([("read", path) for path in ("/data/public", "/data/secret/key", secret)])
    assert [outcome.errno for outcome in outcomes] == [0, errno.EACCES, errno.EACCES], public


@landlock
def test_a_protected_directory_cannot_be_moved_from_under_its_rule(sandbox, place, workdir):
    place("a/b/secret/key"), place("a/b/secret/open/file"), place("a/plain"), place.directory("c")
    box = sandbox(read_write=[workdir], deny=[workdir / "a/b/secret"],
                  read_only=[workdir / "a/b/secret/open"])
    outcomes = box.probes([("rename", "a", "x"), ("rename", "a/b", "a/x"),
                           ("rename", "a/b/secret", "a/b/x"), ("rename", "a/plain", "c/plain"),
                           ("read", "a/b/secret/open/file"), ("write", "a/b/secret/open/file"),
                           ("list", "a/b/secret")])
    assert [outcome.errno for outcome in outcomes] == [
        errno.EBUSY, errno.EBUSY, errno.EBUSY, 0, 0, errno.EROFS, errno.EACCES]


def test_closing_a_parent_does_not_shed_a_rule(sandbox, place, workdir):
    secret, fixed = place("a/secret/key", "k"), place("a/fixed/file", "f")
    box = sandbox(read_write=[workdir], deny=[secret.parent], read_only=[fixed.parent])
    assert box.probe("chmod", "a", "0").errno == 0
    outcomes = box.probes([("chmod", "a", "0755"), ("read", fixed), ("write", fixed),
                           ("read", secret)])
    assert [outcome.errno for outcome in outcomes] == [0, 0, errno.EROFS, errno.EACCES]


def test_a_parent_that_is_closed_at_the_load_sheds_no_rule(osbpf, sandbox, place, workdir):
    secret, fixed = place("a/secret/key", "k"), place("a/fixed/file", "f")
    Path("a").chmod(0)
    outcomes = sandbox(read_write=[workdir], read_only=[fixed.parent]).probes(
        [("chmod", "a", "0755"), ("read", fixed), ("write", fixed), ("chmod", "a", "0")])
    assert [outcome.errno for outcome in outcomes] == [0, 0, errno.EROFS, 0]
    document = policy_file(policy(read_write=[workdir], deny=[secret.parent]))
    refused = osbpf("run", "--backend", LANDLOCK, "--policy", document, "true")
    assert refused.returncode == 125 and str(secret.parent) in refused.stderr, refused


def test_the_mount_table_names_nothing_in_a_closed_directory(sandbox, place):
    guessed = place.directory("/srv/tree/locked/guessed", owner=BOB)
    found = place("/etc/locked/found", mode=0o600)
    for closed in (guessed.parent, found.parent):
        os.chown(closed, BOB.uid, BOB.gid)
        closed.chmod(0o700)
    box = sandbox(read_write=["/srv/tree"], read_only=[guessed])
    assert "locked" not in box.run("cat", "/proc/self/mountinfo").check()
    guessed.parent.chmod(0o755)
    assert str(guessed) in box.run("cat", "/proc/self/mountinfo").check()


def test_thousands_of_grants(sandbox, place):
    top = place.directory("/srv/many")
    outside.sh("seq 2000 | xargs mkdir", cwd=top).check()
    box = sandbox(read_write=[top / str(number) for number in range(1, 2000)])
    outcomes = box.probes([("create", top / name / "new") for name in ("1", "1999", "2000")])
    assert [outcome.errno for outcome in outcomes] == [0, 0, errno.EROFS]


def test_a_way_through_a_denied_directory_keeps_to_the_callers_rights(sandbox, place):
    file = place("/srv/tree/locked/a/b/file", "f", owner=BOB)
    box = sandbox(read_only=["/srv/tree", file.parent], deny=["/srv/tree/locked"],
                  read_write=[file.parent.parent])
    assert box.run("cat", file).check() == "f"
    Path("/srv/tree/locked").chmod(0o700)
    assert box.run("cat", file).stdout == ""


def test_no_socket_rule_opens_the_controllers(sandbox, osbpf, listen, place):
    neighbour = place.directory("/var/lib/daemon") / "socket"
    listen(neighbour)
    script = f"""
attempt(lambda: unix().connect("{neighbour}"))
attempt(lambda: unix(socket.SOCK_SEQPACKET).connect("{osbpf.state_dir}/control.sock"))
"""
    assert attempts(outside, script) == ["ok", "ok"]
    assert attempts(sandbox(unix_sockets=["/var/lib"]), script) == ["ok", "EACCES"]


def test_a_denied_directory_that_has_gone_stops_the_run(sandbox, place, workdir):
    denied = place.directory("secret")
    box = sandbox(read_write=[workdir], deny=[denied])
    box.run("true").check()
    denied.rmdir()
    result = box.run("true")
    assert result.returncode == 125 and str(denied) in result.stderr, result


@pytest.mark.parametrize("section", ["deny", "read_only"])
@pytest.mark.parametrize("change", ["rmdir a/kept", "mv a/kept a/old", "mv a old"])
def test_a_protected_directory_that_is_replaced_ends_the_run(sandbox, place, workdir, section,
                                                             change):
    kept = place.directory("a/kept")
    started = sandbox(read_write=[workdir], **{section: [kept]}).popen("cat")
    assert process.ask(started, "up") == "up"
    outside.sh("mkdir a/other; mv a/other a/moved; rmdir a/moved; sleep 0.25").check()
    assert process.ask(started, "alive") == "alive"
    outside.sh(f"{change}; mkdir -p a/kept").check()
    assert started.wait(PATIENCE) == 125 and str(kept) in started.stderr.read()


def test_a_wide_grant_leaves_out_the_state_the_hosts_processes_and_disks(sandbox, osbpf, place):
    proc, disk = place.directory("/srv/chroot/proc"), place("/dev/disk0")
    place.mount("/proc", proc, flags=linux.MS_BIND)
    disk.unlink()
    os.mknod(disk, 0o60666, os.makedev(60, 0))  # A number that no driver has.
    disk.chmod(0o666)
    operations = [("read", proc / "1/cmdline"), ("read", disk),
                  ("list", osbpf.state_dir / f"data/{ALICE.uid}")]
    inside = sandbox(read_only=["/"], read_write=["/var/lib"]).probes(operations)
    assert [outcome.errno for outcome in inside] == [errno.EACCES, errno.EACCES, errno.ENOENT]
    assert [outcome.errno for outcome in outside.probes(operations)] == [0, errno.ENXIO, 0]


@landlock
def test_exec_rules_hold_for_programs_scripts_and_the_loader(sandbox, place):
    place("/usr/local/bin/by-perl", "#!/usr/bin/perl\n", mode=0o755, owner=ROOT)
    commands = ["/usr/bin/true", "/usr/bin/id", "by-perl", "/lib64/ld-linux-*.so.2 /usr/bin/id"]
    script = "; ".join(f"{command} >/dev/null && echo ran || echo no" for command in commands)
    box = sandbox(process={"exec": {"deny": ["/usr/bin/id", "/usr/bin/perl*"]}})
    assert sandbox().sh(script).check().split() == ["ran"] * 4
    assert box.sh(script).check().split() == ["ran", "no", "no", "no"]
    box.denial("/usr/bin/id")


def test_a_first_line_cannot_lead_through_the_monitors_descriptors(sandbox, place):
    box = sandbox(process={"exec": {"deny": ["/usr/bin/echo"]}})
    assert outside.run(place.program("control", "#!/proc/self/root/usr/bin/echo\n")).check()
    for fd in range(3, 24):
        script = place.program(f"script{fd}", f"#!/proc/self/fd/{fd}/usr/bin/echo\n")
        assert box.run(script).stdout == ""


def test_an_allow_list_needs_no_entry_for_the_loader(sandbox):
    box = sandbox(process={"exec": {"allow": ["/usr/bin/true"]}})
    box.run("true").check()
    refused = box.run("id")
    assert refused.returncode == 126 and "process.exec.allow" in refused.stderr, refused


@landlock
def test_a_refused_system_call_is_logged(sandbox):
    box = sandbox()
    assert box.run("unshare", "--user", "true").returncode != 0
    box.denial("unshare", "/usr/bin/unshare")
