# SPDX-License-Identifier: Apache-2.0
"""On random trees and policies, the kernel gives the verdicts that `explain` does."""

import errno
import os
import random
import shlex
import shutil
from pathlib import Path

import pytest

from harness import BPF_LSM, GUEST
from harness.boundary import REFUSALS, errnos
from harness.clients import outside
from harness.instance import OSBPF, policy, policy_file
from harness.process import ALICE

# Names that share prefixes, and that end on each side of the kernel's 8-byte pieces.
NAMES = ("a", "b", "seven77", "eight888", "eight8889", "sixteen-16-bytes", "sixteen-16-bytez",
         "with space", "é", "x" * 39, "x" * 40, "x" * 255)
DIRECTORIES, FILES, RULES = 14, 14, 8
QUESTIONS = 24 if GUEST else 120
SEEDS = range(2 if GUEST else 8)

# What to do, and what `explain` calls it.
ON_FILES = {"read": "--read", "append": "--write", "set_times": "--write", "chown": "--write",
            "exec": "--exec"}
ON_DIRECTORIES = {"list": "--read", "tmpfile": "--write", "set_times": "--write"}


def grow(chance, root):
    directories, files = [root], []
    while len(directories) <= DIRECTORIES or len(files) < FILES:
        path = chance.choice(directories) / chance.choice(NAMES)
        if path.exists():
            continue
        if len(directories) <= DIRECTORIES:
            path.mkdir()
            directories.append(path)
        else:
            shutil.copy("/usr/bin/true", path)
            files.append(path)
        os.chown(path, ALICE.uid, ALICE.gid)
    return directories, files


def random_policy(chance, directories, files, backend):
    # Landlock narrows only directories.
    listed = chance.sample(directories + files if backend == BPF_LSM else directories, RULES)
    sections = {"read_only": [], "read_write": [], "deny": []}
    for path in listed:
        sections[chance.choice(list(sections))].append(path)
    denied = [f"{chance.choice(directories)}/{chance.choice(['*', '**', 'x*'])}"]
    return policy(**sections, **chance.choice([{}, {"process": {"exec": {"deny": denied}}}]))


def explain(source, questions):
    script = "\n".join(shlex.join([str(OSBPF), "explain", str(source), option, str(path)])
                       + " >/dev/null 2>&1; echo $?" for option, path in questions)
    statuses = outside.run("/bin/sh", input=script).check().split()
    assert set(statuses) <= {"0", "1"}, statuses
    return [status == "0" for status in statuses]


@pytest.mark.backend()
@pytest.mark.parametrize("seed", SEEDS)
def test_the_kernel_agrees_with_explain(sandbox, backend, scratch, seed):
    chance = random.Random(f"{seed} {GUEST}")
    directories, files = grow(chance, scratch())
    source = policy_file(random_policy(chance, directories, files, backend))
    everything = [(operation, path, option)
                  for paths, table in ((files, ON_FILES), (directories, ON_DIRECTORIES))
                  for path in paths for operation, option in table.items()]
    asked = chance.sample(everything, min(QUESTIONS, len(everything)))

    expected = explain(source, [(option, path) for _, path, option in asked])
    results = errnos(sandbox(Path(source)), [(operation, path) for operation, path, _ in asked])

    hidden = [] if backend == BPF_LSM else [errno.ENOENT]
    assert set(results.values()) <= {0, *REFUSALS[backend], *hidden}
    disagreements = [(operation, error, allowed)
                     for (operation, error), allowed in zip(results.items(), expected)
                     if (error == 0) != allowed]
    assert not disagreements, source.read_text()
    assert True in expected and False in expected
