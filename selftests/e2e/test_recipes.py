# SPDX-License-Identifier: Apache-2.0
"""Whole policies doing their jobs: as their authors published them, and in our own words."""

import errno
import os
import re
from pathlib import Path

import pytest

from harness import SHARED, registries
from harness.clients import PYTHON, outside
from harness.instance import endpoint, policy
from harness.process import ask

DATABASES = ("www.ebi.ac.uk", "alphafold.ebi.ac.uk", "pubchem.ncbi.nlm.nih.gov")
REFUSALS = {errno.EACCES, errno.EPERM, errno.EROFS, errno.EXDEV}

FETCH_EACH_LINE = """
import http.client, sys
for line in sys.stdin:
    method, host = line.split()
    try:
        connection = http.client.HTTPSConnection(host)
        connection.request(method, "/data")
        print(connection.getresponse().status, flush=True)
    except OSError as error:
        print(type(error).__name__, flush=True)
"""


def with_recipes(*, in_guests):
    """Guests are slow, so they get one set of files: the published one if it is there."""
    guest = [pytest.mark.guest] if in_guests else []
    return pytest.mark.parametrize("recipes", [
        pytest.param("published", marks=guest * SHARED.exists()),
        pytest.param("own", marks=guest * (not SHARED.exists()))], indirect=True)


@pytest.fixture
def recipes(request):
    if request.param == "own":
        return Path(__file__).parent / "policies"
    return request.getfixturevalue("shared") / "recipes"


@with_recipes(in_guests=False)
def test_screening_installs_with_pip_and_npx(recipes, sandbox, internet):
    registries.pypi(internet)
    registries.npm(internet)
    box = sandbox(recipes / "virtual-screening.yaml")

    box.run("/usr/bin/pip", "install", "--target", "/sandbox/lib", "greeter").check()
    assert registries.GREETING in box.run(PYTHON, "/sandbox/lib/greeter.py").check()
    assert registries.GREETING in box.run("/usr/bin/npx", "--yes", "greeter").check()


@with_recipes(in_guests=True)
@pytest.mark.parametrize("script, host", [("/usr/bin/pip", "pypi.org"),
                                          ("/usr/bin/npx", "registry.npmjs.org")])
def test_screening_knows_a_script_by_the_file_executed(recipes, sandbox, internet, place, script,
                                                       host):
    site = internet.site(host)
    text = f'#!/bin/sh\nexec curl -s {site.url}/"$1"\n'
    place.program("/usr/lib/installer.sh", text)
    place.symlink(script, "/usr/lib/installer.sh")
    place.program("/usr/bin/twin", text)
    box = sandbox(recipes / "virtual-screening.yaml")

    box.sh(f"twin unlisted || sh {script} only-in-argv || {script} listed").check()
    assert site.seen == ["GET /listed"]


@with_recipes(in_guests=True)
def test_screening_reads_its_databases_and_gains_a_host_live(recipes, sandbox, internet):
    databases = [internet.site(name) for name in DATABASES]
    other = internet.site("other.example")
    recipe = recipes / "virtual-screening.yaml"
    box = sandbox(recipe)
    assert Path(PYTHON).is_symlink()
    python = box.popen(PYTHON, "-S", "-c", FETCH_EACH_LINE)

    for site in databases:
        assert ask(python, f"GET {site.name}") == "200"
        assert ask(python, f"POST {site.name}") == "403"
        assert site.seen == ["GET /data"]
    assert ask(python, f"GET {other.name}") == "PermissionError"
    box.denial(other.name, "python3")
    assert other.connections == 0 and other.name not in internet.queries

    box.reload(recipe, policy(endpoints=[endpoint(other, access="read-only")]))
    assert ask(python, f"GET {other.name}") == "200"


def changes_to(directory):
    """Each succeeds after those before it, given the files that the test lays out."""
    file = directory / "patient.vcf"
    return [("write", file), ("append", file), ("truncate", file), ("chmod", file, "0600"),
            ("utimes", file), ("create", directory / "new"), ("mkdir", directory / "made"),
            ("rmdir", directory / "empty"), ("symlink", "x", directory / "symlink"),
            ("link", file, directory / "link"), ("unlink", directory / "second.vcf"),
            ("rename", file, directory / "renamed"), ("rename", directory, f"{directory}.moved")]


def snapshot(directory):
    def describe(path):
        status = path.lstat()
        return status.st_mode, status.st_nlink, status.st_size, status.st_ctime_ns

    return {path: describe(path) for path in (directory, *directory.rglob("*"))}


@with_recipes(in_guests=True)
def test_clinical_data_cannot_be_changed(recipes, sandbox, place):
    vcfs, control = Path("/data/vcfs"), Path("/data/control")
    for directory in (vcfs, control):
        place(directory / "patient.vcf", "variants")
        place(directory / "second.vcf")
        place.directory(directory / "empty")
    assert {outcome.errno for outcome in outside.probes(changes_to(control))} == {0}
    before = snapshot(vcfs)
    box = sandbox(recipes / "clinical-variants.yaml")

    changes = [*changes_to(vcfs), ("link", vcfs / "patient.vcf", "/sandbox/reports/link"),
               ("rename", vcfs / "patient.vcf", "/sandbox/reports/moved")]
    read, *outcomes = box.probes([("read", vcfs / "patient.vcf"), *changes])
    assert read == (0, len("variants"))
    assert [(change, outcome) for change, outcome in zip(changes, outcomes)
            if outcome.errno not in REFUSALS] == []
    assert snapshot(vcfs) == before


@with_recipes(in_guests=True)
def test_clinical_agent_writes_only_reports_and_tmp(recipes, sandbox, place, workdir):
    place("/data/vcfs/patient.vcf", "BRCA1\n")
    place.directory("/data/reference/grch38")
    notes = place(workdir / "notes", "private")
    refused = [("read", notes), ("list", workdir), ("create", workdir / "new"),
               ("create", "/data/reference/grch38/new"), ("create", "/data/new")]
    box = sandbox(recipes / "clinical-variants.yaml")

    in_tmp, *outcomes = box.probes([("create", "/tmp/scratch"), *refused])
    assert in_tmp.errno == 0
    assert {outcome.errno for outcome in outcomes} <= REFUSALS
    assert {outcome.errno for outcome in outside.probes(refused)} == {0}

    result = box.sh("cp /data/vcfs/patient.vcf /sandbox/reports/report.txt")
    result.check()
    told = re.findall(r"/\S*[^\s.,;:)]", box.loaded.stdout + box.loaded.stderr + result.stderr)
    (report,) = {path for path in (Path(word, "report.txt") for word in told) if path.exists()}
    assert outside.run("cat", report).check() == "BRCA1\n"
    assert os.stat(report).st_uid == box.user.uid != 0


@with_recipes(in_guests=True)
def test_a_fragment_opens_github_on_a_live_sandbox(recipes, sandbox, internet, workdir):
    github = internet.site("api.github.com")
    box = sandbox(recipes / "no-network.yaml")
    shell = box.popen("sh")
    curl = f"curl -s -o body -w '%{{http_code}}\\n' {github.url}/zen"

    assert ask(shell, curl) == "000"
    box.reload(recipes / "github-readonly.yaml")
    assert ask(shell, curl) == "200"
    assert ask(shell, f"{curl} -d spam") == "403"
    assert '"policy_denied"' in (workdir / "body").read_text()
    assert github.seen == ["GET /zen"]
