# SPDX-License-Identifier: Apache-2.0
"""The Debian package, and its unit under systemd in a guest."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]


def run(*command, **options):
    done = subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """Built in a copy, from the objects that the other suites test."""
    source = tmp_path_factory.mktemp("package") / "osbpf"
    shutil.copytree(CHECKOUT, source,
                    ignore=shutil.ignore_patterns(".git", "sanitized", "reports", "node_modules"))
    run("debian/rules", "binary", cwd=source,
        env={"PATH": "/usr/bin:/bin", "DEB_BUILD_OPTIONS": "noautodbgsym",
             "DEB_RULES_REQUIRES_ROOT": "no"})
    return next(source.parent.glob("osbpf_*.deb"))


@pytest.mark.timeout(900)
def test_the_package_is_complete_and_hardened(package, tmp_path):
    run("dpkg-deb", "-x", package, tmp_path)
    for path in ("share/man/man1/osbpf.1.gz", "share/man/man5/osbpf-policy.5.gz",
                 "share/bash-completion/completions/osbpf", "share/osbpf/policy.schema.json",
                 "share/osbpf/examples/policies/pypi.yaml"):
        assert (tmp_path / "usr" / path).stat().st_size > 100
    hook = json.loads((tmp_path / "usr/share/containers/oci/hooks.d/osbpf.json").read_text())
    assert hook["hook"]["path"] == "/usr/bin/osbpf"

    programs = [tmp_path / "usr/bin/osbpf", *tmp_path.glob("usr/libexec/osbpf/*")]
    programs.remove(tmp_path / "usr/libexec/osbpf/osbpf-spank.so")
    assert len(programs) >= 5
    for program in programs:
        headers = run("readelf", "-Wdl", program)
        assert "NOW PIE" in headers and "GNU_RELRO" in headers, program
    symbols = run("readelf", "-W", "--dyn-syms", tmp_path / "usr/libexec/osbpf/osbpf-proxy")
    assert "__stack_chk_fail" in symbols and "printf_chk" in symbols


def test_the_bpf_programs_compile_for_arm64(tmp_path):
    objects = [tmp_path / "bpf" / f"{source.stem}.o" for source in CHECKOUT.glob("bpf/*.bpf.c")]
    run("make", "-s", f"BUILD={tmp_path}", "BPF_ARCH=arm64", *objects, cwd=CHECKOUT)
    assert objects and all(built.stat().st_size for built in objects)


@pytest.mark.timeout(900)
def test_sandboxes_outlast_a_kill_an_upgrade_and_a_reboot(package, tmp_path_factory):
    # The guest sees its working directory, wherever that is.
    directory = tmp_path_factory.mktemp("guest")
    shutil.copy(package, directory / "osbpf.deb")
    (directory / "policy.yaml").write_text(
        "version: 1\nfilesystem_policy:\n  read_only: [/var/lib/data/open]\n")
    for phase in "first_boot", "second_boot":
        booted = subprocess.run([CHECKOUT / "selftests/guest/run", "--as-init", "--output",
                                 directory, "--", HERE / "boot", directory, phase],
                                cwd=directory, stdin=subprocess.DEVNULL)
        assert booted.returncode == 0, (directory / "log").read_text()
