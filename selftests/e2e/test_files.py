# SPDX-License-Identifier: Apache-2.0
"""Every way to change or reach a file is held to the file rules."""

import errno
import os
import socket
from pathlib import Path

import pytest

from harness import BPF_LSM, LANDLOCK, linux
from harness.boundary import assert_allowed, assert_refused, check, errnos, ways
from harness.boundary import confine  # noqa: F401
from harness.clients import outside
from harness.process import ALICE, ROOT

# flake8: noqa: F811

ON_A_FILE = ("write", "append", "map_write", "truncate", "truncate_reading", "fallocate", "chown",
             "fchmod", "utimes", "set_times", "setxattr", "removexattr", "set_acl", "set_flags")
ON_A_NEW_NAME = ("create", "mkdir", "mkfifo", "unix_listen")
VICTIMS = ("file", "unlinked", "moved", "replaced", "exchanged")
PACKETS = socket.SOCK_SEQPACKET.value
DEEP_NAME, DEEP_LEVELS = "d" * 60, 100  # Well past PATH_MAX.


def own(path):
    os.chown(path, ALICE.uid, ALICE.gid)
    return path


def directory(path):
    path.mkdir()
    return own(path)


def file(path):
    path.write_text("data")
    return own(path)


def populate(tree):
    directory(tree)
    for name in VICTIMS:
        file(tree / name)
    for name in ("empty", "subtree"):
        directory(tree / name)
    return tree


def changes(tree, spare):
    """Every change to a populated tree. `spare` is a writable one on the same file system."""
    tag = tree.name
    return [*((operation, tree / "file") for operation in ON_A_FILE),
            *((operation, tree / operation) for operation in ON_A_NEW_NAME),
            ("chmod", tree / "file", "0600"), ("chmod", tree / "subtree", "0700"),
            ("symlink", "file", tree / "symlink"), ("tmpfile", tree),
            ("unlink", tree / "unlinked"), ("rmdir", tree / "empty"),
            ("link", tree / "file", spare / f"{tag}-linked"),
            ("link", spare / "file", tree / "linked"),
            ("exchange", spare / "exchanged", tree / "exchanged"),
            ("rename", tree / "moved", spare / f"{tag}-moved"),
            ("rename", tree / "subtree", spare / f"{tag}-subtree"),
            ("rename", file(spare / f"{tag}-source"), tree / "replaced")]


def state(tree):
    """Any change to a file or its attributes moves its ctime."""
    return {path: (status.st_ino, status.st_ctime_ns, status.st_mode, status.st_size)
            for path in (tree, *tree.iterdir()) for status in [path.lstat()]}


@ways()
def test_only_a_writable_tree_can_be_changed(confine, backend, workdir):
    try_every_change(confine, backend, workdir)


@ways("attached-root", LANDLOCK)
@pytest.mark.parametrize("filesystem", ["ext4", "overlayfs", "btrfs", "9p"])
def test_the_verdicts_are_the_same_on_every_file_system(confine, backend, scratch, filesystem):
    try_every_change(confine, backend, scratch(filesystem))


def try_every_change(confine, backend, base):
    work = directory(base / "work")
    spare, control, writable = (populate(work / name) for name in ("spare", "control", "writable"))
    read_only, unlisted = populate(base / "read-only"), populate(base / "unlisted")
    nested, denied = populate(work / "nested"), populate(work / "denied")
    guarded = (read_only, unlisted, nested, denied)
    inside = confine(read_write=[work], read_only=[read_only, nested], deny=[denied])
    before = list(map(state, guarded))

    unconfined = list(errnos(outside, changes(control, spare), user=inside.user).values())
    assert unconfined.count(0) > len(unconfined) * 0.75  # No file system has every feature.

    def possible(tree):
        return [change for change, error in zip(changes(tree, spare), unconfined) if not error]

    check(inside, backend,
          allowed=[*possible(writable), *(("read", tree / "file") for tree in (read_only, nested)),
                   ("list", read_only)],
          refused=[*(change for tree in guarded for change in possible(tree)),
                   *(reading for tree in (unlisted, denied)
                     for reading in (("read", tree / "file"), ("list", tree)))],
          also=[errno.ENOENT] if backend == LANDLOCK else [])  # A denied tree is covered.
    assert list(map(state, guarded)) == before


@ways()
def test_a_protected_tree_cannot_be_moved_by_its_parent(confine, backend, workdir):
    parent, other = directory(workdir / "parent"), directory(workdir / "other")
    secret = file(directory(parent / "private") / "secret")
    inside = confine(read_write=[workdir], deny=[secret.parent])

    check(inside, backend,
          refused=[("rename", parent, workdir / "moved"), ("exchange", other, parent),
                   ("rename", secret.parent, parent / "public")],
          allowed=[("rename", other, workdir / "renamed"), ("create", parent / "new")])
    assert secret.exists()


@ways()
def test_no_other_road_leads_to_an_ungranted_file(confine, backend, workdir, place):
    granted, hidden = directory(workdir / "granted"), directory(workdir / "hidden")
    public, secret = file(granted / "public"), file(hidden / "secret")
    (granted / "to-secret").symlink_to(secret)
    (hidden / "to-public").symlink_to(public)
    place.mount(granted, directory(hidden / "bound"))
    inside = confine(read_write=[granted])

    refused = [("read", granted / "to-secret"), ("read", granted / "../hidden/secret"),
               ("read", f"/proc/self/root{secret}"), ("read", "/proc/self/cwd/../hidden/secret"),
               ("reopen", secret, os.O_RDONLY), ("uring", secret, os.O_RDONLY), ("uring", secret)]
    assert_allowed(errnos(outside, refused[:-1], cwd=granted))
    check(inside, backend, refused=refused, also=[errno.EOPNOTSUPP], cwd=granted,
          allowed=[("read", hidden / "to-public"), ("read", f"/proc/self/root{public}"),
                   ("reopen", public, os.O_RDWR)])


@ways(BPF_LSM, "attached-root")
def test_a_bind_mount_has_the_rights_of_where_it_is(confine, backend, workdir, place):
    source, shown, hidden = (directory(workdir / name) for name in ("source", "shown", "hidden"))
    file(source / "file")
    place.mount(source, shown)
    place.mount(source, hidden)
    inside = confine(read_write=[source], read_only=[shown])

    # Times come with no mount, so the strictest of the file's places decides.
    check(inside, backend,
          allowed=[("write", source / "file"), ("read", shown / "file")],
          refused=[("write", shown / "file"), ("read", hidden / "file"),
                   ("set_times", shown / "file"), ("chmod", shown / "file", "0600")])


@ways(BPF_LSM)
def test_a_name_that_a_private_directory_covers_grants_nothing(confine, backend, place):
    secret, view = place(ALICE.home / "diary", "text"), place.directory("/srv/view")
    place.mount(ALICE.home, view)

    def changing(path):
        return [(operation, path) for operation in ("set_times", "set_acl")]

    check(confine(), backend, refused=changing(view / secret.name),
          allowed=[("create", secret), *changing(secret)])
    assert_allowed(errnos(outside, changing(view / secret.name)))


@ways("attached-root")
def test_file_handles_and_io_uring_get_the_same_verdicts(confine, backend, scratch):
    base = scratch("ext4")
    granted = directory(base / "granted")
    public, secret = file(granted / "public"), file(base / "secret")
    inside = confine(read_write=[granted])

    def roads(path):
        return [("read_by_handle", path, granted), ("uring", path, os.O_RDWR), ("uring", path)]

    check(inside, backend, allowed=roads(public), refused=roads(secret))
    assert os.listxattr(secret) == []
    assert_allowed(errnos(outside, roads(secret), user=ROOT))


@ways()
def test_paths_far_deeper_than_path_max(confine, backend, workdir):
    writable, read_only = directory(workdir / "writable"), directory(workdir / "read-only")
    assert_allowed(errnos(outside, [("descend", read_only, DEEP_NAME, DEEP_LEVELS),
                                    ("create", "file")]))
    prober = confine(read_write=[writable], read_only=[read_only]).prober()

    assert prober("descend", writable, DEEP_NAME, DEEP_LEVELS).errno == 0
    assert prober("create", "file").errno == 0
    assert prober("descend", read_only, DEEP_NAME, DEEP_LEVELS).errno == 0
    assert prober("read", "file").errno == 0
    assert_refused({"write": prober("write", "file").errno}, backend)


@pytest.mark.backend()
@pytest.mark.parametrize("levels", [11, 26])
def test_deep_rules(sandbox, backend, workdir, levels):
    """One is within the quick walk's reach and one is not; both take several careful climbs."""
    writable = workdir
    for _ in range(levels):
        writable = directory(writable / "level")
    beside, nested = file(writable.parent / "file"), file(directory(writable / "kept") / "file")

    check(sandbox(read_write=[writable], read_only=[nested.parent]), backend,
          allowed=[("create", writable / "new"), ("read", nested)],
          refused=[("read", beside), ("write", nested)])


@ways()
def test_overlayfs_copies_up_only_what_is_writable(confine, backend, workdir):
    lower, merged, layers = (directory(workdir / name) for name in ("lower", "merged", "layers"))
    for name in ("writable", "read-only"):
        populate(lower / name)
    linux.overlay(lower, merged, layers)
    inside = confine(read_write=[merged / "writable"], read_only=[merged / "read-only"])

    def copying(tree):
        return [("write", tree / "file"), ("set_times", tree / "moved"),
                ("truncate_reading", tree / "exchanged"),
                ("unlink", tree / "unlinked"), ("mkdir", tree / "unlinked"),
                ("rename", tree / "replaced", tree / "subtree/renamed")]

    check(inside, backend, allowed=copying(merged / "writable"),
          refused=copying(merged / "read-only"), also=[errno.EEXIST])
    assert (merged / "writable/file").read_text() == "xata"
    # Overlayfs truncates as it opens, before the kernel asks about truncating.
    assert (merged / "read-only/exchanged").read_text() == "data"


@ways(BPF_LSM)
def test_btrfs_subvolumes_are_told_apart(confine, backend, scratch):
    base = scratch("btrfs")
    granted, hidden = base / "granted", base / "hidden"
    for subvolume in (granted, hidden):
        outside.run("btrfs", "subvolume", "create", subvolume).check()
        file(subvolume / "file")
    assert (granted / "file").stat().st_ino == (hidden / "file").stat().st_ino

    inside = confine(read_write=[granted], deny=[granted / "file"], read_only=[hidden])
    check(inside, backend, allowed=[("read", hidden / "file"), ("create", granted / "new")],
          refused=[("read", granted / "file"), ("write", hidden / "file")])
    assert inside.run("btrfs", "subvolume", "snapshot", granted, granted / "copy").returncode
    outside.run("btrfs", "subvolume", "snapshot", granted, granted / "copy").check()


@ways(LANDLOCK)
def test_a_btrfs_snapshot_does_not_uncover_a_denied_directory(confine, scratch):
    subvolume = scratch("btrfs") / "granted"
    outside.run("btrfs", "subvolume", "create", subvolume).check()
    secret = file(directory(subvolume / "private") / "secret")
    snapshot = ["btrfs", "subvolume", "snapshot", subvolume, subvolume / "copy"]

    assert confine(read_write=[subvolume], deny=[secret.parent]).run(*snapshot).returncode
    assert not (subvolume / "copy").exists()
    outside.run(*snapshot).check()


@ways(BPF_LSM, LANDLOCK)
def test_a_watch_needs_the_right_to_read(confine, backend, workdir):
    granted, hidden = directory(workdir / "granted"), directory(workdir / "hidden")
    assert outside.probe("watch", hidden).errno == 0
    (granted / "link").symlink_to(hidden)

    check(confine(read_only=[granted]), backend, allowed=[("watch", granted)],
          refused=[("watch", hidden), ("watch", granted / "link")])


@ways(BPF_LSM, "attached-root")
def test_rules_follow_a_name_through_an_editors_save(confine, workdir):
    project = directory(workdir / "project")
    granted, protected = file(workdir / "notes"), file(project / "Makefile")
    absent = project / ".git/hooks"
    prober = confine(read_write=[project], read_only=[granted, protected], deny=[absent]).prober()

    for path in (granted, protected):
        file(workdir / "saved").rename(path)
        assert prober("read", path).errno == 0
        assert prober("write", path).errno == errno.EACCES
    assert prober("create", project / "draft").errno == 0
    assert prober("rename", project / "draft", protected).errno == errno.EACCES
    assert prober("symlink", ".", absent.parent).errno == errno.EACCES
    assert prober("mkdir", absent.parent).errno == 0
    assert prober("mkdir", absent).errno == errno.EACCES


@ways()
def test_the_baseline_gives_only_what_is_public(confine, backend, place):
    secret = place("/etc/probe/key", "key", mode=0o600)
    public, closed = place("/etc/probe/public", "text"), place("/etc/probe/closed/file", "text")
    closed.parent.chmod(0o700)
    refused = [("read", secret), ("read", closed), ("write", public), ("list", "/var/log"),
               ("list", "/sys/kernel")]
    assert_allowed(errnos(outside, refused))

    check(confine(), backend, refused=refused, also=[errno.ENOENT],
          allowed=[("read", public), ("read", "/etc/passwd"), ("list", "/usr/lib"),
                   *(("open", f"/dev/{name}", os.O_RDWR)
                     for name in ("null", "zero", "full", "random", "urandom")),
                   ("read", "/etc/resolv.conf"), ("read", "/sys/devices/system/cpu/online"),
                   ("read", "/proc/self/status"), ("write", "/proc/thread-self/comm")])


@ways()
def test_no_policy_reaches_the_instance(confine, backend, osbpf):
    state_dir = osbpf.state_dir
    inside = confine(read_only=["/"], read_write=["/var"], unix_sockets=[str(state_dir)])
    kept = [path for folder in ("ca", "audit", "secrets", "bpf")
            for path in sorted((state_dir / folder).glob("*"))[:4] if path.is_file()]
    private = [path for path in kept if not path.stat().st_mode & 0o004]
    assert len(private) >= 3

    check(inside, backend, also=[errno.ENOENT], allowed=[("list", "/var/lib")],
          refused=[*(("read", path) for path in private), *(("unlink", path) for path in kept),
                   ("list", state_dir), ("create", state_dir / "new"),
                   ("unix_connect", state_dir / "control.sock", PACKETS),
                   ("rename", state_dir, "/var/lib/moved"), ("rename", "/var/lib", "/var/moved")])
    assert outside.probe("unix_connect", state_dir / "control.sock", PACKETS).errno == 0


@ways(BPF_LSM)
def test_a_denial_is_logged_with_its_path(confine, workdir):
    target = file(directory(workdir / "a directory") / "a-rather-long-file-name.txt")
    inside = confine(read_only=[workdir])

    assert inside.probe("unlink", target).errno == errno.EACCES
    assert inside.box.denial("delete", target.name, "probe")
    assert inside.box.status()["counters"]["files_denied"] == 1


@ways(BPF_LSM)
def test_file_rules_can_be_swapped_under_a_process(confine, workdir):
    first, second = file(workdir / "first"), file(workdir / "second")
    box = confine(read_only=[first])
    prober = box.prober()
    assert [prober("read", path).errno for path in (first, second)] == [0, errno.EACCES]

    box.reload(read_only=[second], args=["--replace-filesystem"])
    assert [prober("read", path).errno for path in (first, second)] == [errno.EACCES, 0]


@ways(BPF_LSM)
def test_stdio_can_be_opened_again_in_its_own_mode(confine, workdir):
    log, source = file(workdir / "log"), file(workdir / "source")
    inside = confine(read_only=[Path("/opt")])

    with open(log, "w") as stdout, open(source) as stdin:
        inside.sh("cat /dev/stdin > /dev/stdout; ! (echo changed > /dev/stdin)",
                  stdin=stdin, stdout=stdout).check()
    assert log.read_text() == source.read_text() == "data"
    assert inside.box.status()["counters"]["files_denied"] == 1
