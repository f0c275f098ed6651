# SPDX-License-Identifier: Apache-2.0
"""`osbpf learn`: the command then runs under the policy with no denial, and gets little else."""

import errno
import shutil

import pytest

from harness import BPF_LSM, registries
from harness.clients import CURL


@pytest.fixture
def round_trip(osbpf, sandbox, automatic_backend, workdir, scratch):
    """Learns from the script, then runs it afresh in a sandbox. Returns that and the policy."""
    def run(script):
        path = scratch() / "learned.yaml"
        learned = osbpf("learn", "-o", path, "--", "sh", "-ec", script, timeout=300)
        learned.check()
        assert "NOT confined" in learned.stderr
        assert ("only the network" in learned.stderr) == (automatic_backend != BPF_LSM)
        assert "learn-" not in osbpf("status").check()

        shutil.rmtree(workdir / "out", ignore_errors=True)
        box = sandbox(path)
        assert box.sh(script, timeout=300).check() == learned.stdout
        assert box.verb("logs", "--denied").check() == ""
        assert len(path.read_text().splitlines()) < 30
        return box, path.read_text()

    return run


@pytest.mark.guest("6.12")
def test_git_clone(round_trip, internet, scratch):
    site = registries.git(internet, "github.com", scratch())
    # Without an address, git looks up this host's name to make one.
    box, policy = round_trip("git -c user.name=Alice -c user.email=alice@example.com "
                             f"clone -q {site.url}/team/project.git out; cat out/README")
    assert "git-upload-pack" in policy and "git-receive-pack" not in policy
    assert box.curl(site.url).status == 0


def test_pip_install(round_trip, internet):
    registries.pypi(internet)
    _, policy = round_trip("python3 -m pip -q --disable-pip-version-check install --target out "
                           "greeter; cd out; python3 -m greeter")
    assert policy.count("access: read-only") == 2


@pytest.mark.guest("6.12")
def test_c_build(round_trip, place, workdir, automatic_backend):
    if automatic_backend == BPF_LSM:
        headers = "/opt/kit/include"
    else:
        headers = workdir / "include"
    for name in "abc":
        place(f"{headers}/{name}.h", f"int {name};\n")
    unused = place("/opt/kit/licence.key", "secret")
    place(workdir / "main.c", "#include <a.h>\n#include <b.h>\n#include <c.h>\nint main(void) {}\n")

    box, policy = round_trip(f"mkdir out; cc -I{headers} -o out/main main.c; out/main")
    assert "network_policies" not in policy
    assert box.probe("read", unused).errno == errno.EACCES
    if automatic_backend == BPF_LSM:
        assert "- /opt/kit/include\n" in policy and "/tmp" not in policy


def test_methods_are_learned_for_each_program(round_trip, internet):
    site = internet.site("api.example")
    other_port = internet.site("other.example", port=8443)
    items = " ".join(f"{site.url}/items/{number}" for number in range(5))
    box, policy = round_trip(f"curl -sf -XPUT {items}; curl -sf -XPOST {site.url}/a%2Fb;"
                             f"curl -sf {other_port.url}")
    assert policy.count(CURL) == 1
    assert box.curl("-XPUT", f"{site.url}/items/9").status == 200
    assert box.curl("-XPUT", f"{site.url}/users/9").status == 403
    assert box.curl("-XDELETE", f"{site.url}/items/1").status == 403
    assert box.probe("connect", site.name, 443).errno == errno.EACCES


def test_failures_are_passed_on(osbpf, workdir):
    (workdir / "kept.yaml").write_text("earlier")
    (workdir / "kept.yaml").chmod(0o666)
    assert osbpf("learn", "-o", "kept.yaml", "--", "no-such-program").returncode == 127
    assert (workdir / "kept.yaml").read_text() == "earlier"
    assert osbpf("learn", "-o", "kept.yaml", "--", "sh", "-c", "exit 3").returncode == 3
    osbpf("check", "kept.yaml").check()
    assert osbpf("learn", "--", "true").returncode == 2
    assert "cannot write" in osbpf("learn", "-o", "/nowhere/p.yaml", "--", "true").stderr
    assert "learn-" not in osbpf("status").check()
