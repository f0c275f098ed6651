# SPDX-License-Identifier: Apache-2.0
"""The fixtures and markers of the end-to-end suite; docs/testing.md describes them."""

import functools
import itertools
import os
import tempfile
from pathlib import Path

import pytest

from harness import BPF_LSM, GUEST, LANDLOCK, SHARED, linux, process, world
from harness.instance import Instance, policy, policy_file
from harness.internet import Internet
from harness.process import ALICE, ROOT

USUAL_GUESTS = ("6.1", "6.12")
LOG_LINES_SHOWN = 15

_numbers = itertools.count(1)


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("backend"):
        metafunc.parametrize("forced_backend", marker.args or (BPF_LSM, LANDLOCK), indirect=True)


def _belongs_here(item):
    guest, backend = item.get_closest_marker("guest"), item.get_closest_marker("backend")
    if not GUEST:
        return not (guest and guest.kwargs.get("only"))
    return bool(guest or backend) and GUEST in ((guest and guest.args) or USUAL_GUESTS)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _belongs_here(item)])
    items[:] = filter(_belongs_here, items)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Shows, with a failure, the last words of the controller and the proxy."""
    report = (yield).get_result()
    if report.failed:
        for instance in Instance.running:
            if lines := instance.log().splitlines()[-LOG_LINES_SHOWN:]:
                report.sections.append((f"log of {instance.state_dir}", "\n".join(lines)))


@pytest.fixture(scope="session", autouse=True)
def machine():
    """The cgroup of the private machine."""
    with world.private_machine() as cgroup:
        yield cgroup


@pytest.fixture(scope="session", autouse=True)
def whole_internet(machine):
    return Internet()


@pytest.fixture
def internet(whole_internet):
    whole_internet.reset()
    yield whole_internet
    whole_internet.reset()


@pytest.fixture(scope="session")
def osbpf(machine):
    """A running instance that all tests share. A test that may harm it uses new_osbpf."""
    instance = Instance(machine)
    yield instance.start()
    instance.close()


@pytest.fixture
def new_osbpf(machine):
    """new_osbpf(env=the controller's) gives an instance of the test's own, not yet started."""
    instances = []

    def make(env=None):
        instances.append(Instance(machine, env))
        return instances[-1]

    yield make
    for instance in instances:
        instance.close()


@pytest.fixture(scope="session")
def automatic_backend(request):
    """A guest must have what it was booted with; only the machine itself is asked."""
    if GUEST:
        return LANDLOCK if GUEST.endswith("nobpf") else BPF_LSM
    osbpf = request.getfixturevalue("osbpf")
    result = osbpf("run", "--backend", BPF_LSM, "--policy", policy_file(policy()), "--", "true",
                   cwd="/mnt")
    return BPF_LSM if result.returncode == 0 else LANDLOCK


@pytest.fixture(autouse=True)
def forced_backend(request):
    forced = getattr(request, "param", None)
    if forced == BPF_LSM and request.getfixturevalue("automatic_backend") != BPF_LSM:
        pytest.skip("this kernel does not run BPF-LSM programs")
    return forced


@pytest.fixture
def backend(forced_backend, automatic_backend):
    """The back end of this test's sandboxes."""
    return forced_backend or automatic_backend


@pytest.fixture
def sandbox(osbpf, forced_backend, backend, place, record_property):
    """Instance.sandbox() on the shared instance. Placed files outlast the sandboxes."""
    record_property("backend", backend)
    yield functools.partial(osbpf.sandbox, backend=forced_backend)
    osbpf.unload_sandboxes()


def _new_directory(parent):
    Path(parent).mkdir(exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix="t", dir=parent))
    directory.chmod(0o755)
    os.chown(directory, ALICE.uid, ALICE.gid)
    return directory


@pytest.fixture(autouse=True)
def workdir(machine):
    """The current directory: empty, alice's, on tmpfs. Ends what the test started."""
    directory = _new_directory("/srv/work")
    os.chdir(directory)
    yield directory
    process.kill_started()
    os.chdir("/")


@pytest.fixture
def place():
    placer = world.Placer()
    yield placer
    placer.restore()


@pytest.fixture
def scratch():
    """scratch(filesystem) gives a new directory of alice's. It lasts as long as the run."""
    def make(filesystem="tmpfs"):
        if filesystem == "tmpfs":
            return _new_directory("/srv/work")
        if GUEST:
            mounted = process.run("/run/guest/scratch", filesystem, user=ROOT).check()
            return _new_directory(mounted.strip())
        if filesystem == "overlayfs":
            lower, layers, merged = (_new_directory("/srv/work") for _ in range(3))
            linux.overlay(lower, merged, layers)
            return _new_directory(merged)
        if process.run("findmnt", "-no", "FSTYPE", world.DISK).check().strip() != filesystem:
            pytest.skip(f"only the guests have {filesystem}")
        return _new_directory(world.DISK)

    return make


@pytest.fixture
def cgroup(machine):
    """An empty cgroup, to start commands in (cgroup=) and to attach."""
    made = machine.child(f"test{next(_numbers)}")
    yield made
    made.destroy()


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party policies beside the checkout."""
    if not SHARED.exists():
        pytest.skip(f"{SHARED} is absent")
    return SHARED
