# SPDX-License-Identifier: Apache-2.0
"""An osbpf instance of the test run's own, and its sandboxes."""

import contextlib
import itertools
import json
import os
import signal
from pathlib import Path

from . import BUILD, process, wait_until
from .clients import CURL, PYTHON, Clients
from .process import ALICE, ROOT
from .web import Site
from .world import PROBE

OSBPF = BUILD / "bin/osbpf"
POLICIES = Path("/run/policies")

_numbers = itertools.count(1)


def endpoint(target, port=443, **fields):
    """An endpoint for a Site or a host name."""
    host, port = (target.name, target.port) if isinstance(target, Site) else (target, port)
    return {"host": host, "port": port, **fields}


def policy(read_only=None, read_write=None, deny=None, endpoints=(),
           binaries=(CURL, PYTHON, PROBE), **sections):
    """A policy as a dict. The working directory is granted only if no path is listed.

    The endpoints, each a dict or a Site, make up one rule named `test`.
    """
    document = {"version": 1}
    files = {"read_only": read_only, "read_write": read_write, "deny": deny}
    if files := {key: list(paths) for key, paths in files.items() if paths is not None}:
        document["filesystem_policy"] = files
    if endpoints:
        document["network_policies"] = {"test": {
            "endpoints": [item if isinstance(item, dict) else endpoint(item) for item in endpoints],
            "binaries": [{"path": path} for path in binaries]}}
    return {**document, **sections}


def policy_file(source):
    """The file of a policy that is given as a Path, as YAML text or as a dict."""
    if isinstance(source, Path):
        return source
    POLICIES.mkdir(exist_ok=True)
    path = POLICIES / f"policy{next(_numbers)}.yaml"
    path.write_text(source if isinstance(source, str)
                    else json.dumps(source, indent=1, default=os.fspath, ensure_ascii=False))
    return path


class Instance:
    """Calling it runs the osbpf command, with the options of process.run()."""

    running = []

    def __init__(self, cgroup, env=None):
        name = f"osbpf{next(_numbers)}"
        self.state_dir = Path("/var/lib", name)
        self.env = {"OSBPF_STATE_DIR": self.state_dir}
        self.cgroup = cgroup.child(name)  # Holds the controller and the proxy.
        self.sandboxes = []
        self._controller_env = env or {}
        Instance.running.append(self)

    def __call__(self, *arguments, env=None, **options):
        return process.run(OSBPF, *arguments, env={**self.env, **(env or {})}, **options)

    def popen(self, *arguments, env=None, **options):
        return process.popen(OSBPF, *arguments, env={**self.env, **(env or {})}, **options)

    def start(self):
        self("start", user=ROOT, cgroup=self.cgroup, env=self._controller_env).check()
        return self

    def sandbox(self, *sources, name=None, args=(), user=ALICE, backend=None, **fields):
        """Loads the sources (see policy_file), or else policy(**fields). `args` go to `load`."""
        box = Sandbox(self, name or f"box{next(_numbers)}", user,
                      [*args, *(["--backend", backend] if backend else [])])
        box.loaded = box.load(*sources, **fields)
        box.loaded.check()
        self.sandboxes.append(box)
        return box

    def unload_sandboxes(self):
        while self.sandboxes:
            box = self.sandboxes.pop()
            self("unload", "--kill", box.name, user=box.user)

    def pids(self, program):
        """The live processes of "controller" or "proxy"."""
        def runs_program(pid):
            try:
                return (Path(f"/proc/{pid}/exe").readlink().name == f"osbpf-{program}"
                        and Path(f"/proc/{pid}/comm").read_text() != "osbpf-worker\n")
            except OSError:
                return False

        return list(filter(runs_program, self.cgroup.pids()))

    def pid(self, program):
        return wait_until(lambda: self.pids(program), f"the {program}")[0]

    def crash(self, *programs):
        """Kills the programs as one, so that none reacts to another's end."""
        pids = [pid for program in programs for pid in self.pids(program)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
        wait_until(lambda: not set(pids) & set(self.cgroup.pids()), f"{programs} to die")

    @contextlib.contextmanager
    def stopped(self, program):
        pid = self.pid(program)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def log(self):
        """The standard error of the controller and the proxy."""
        path = self.state_dir / "controller.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def close(self):
        Instance.running.remove(self)
        try:
            self("shutdown", "--kill", user=ROOT)
        finally:
            self.cgroup.destroy()


class Sandbox(Clients):
    def __init__(self, instance, name, user, load_args):
        self.osbpf = instance
        self.name = name
        self.user = user
        self.loaded = None  # The Result of the first `load`.
        self._load_args = load_args

    def load(self, *sources, args=(), **fields):
        """Tries to swap the policy, and returns the Result."""
        files = map(policy_file, sources or [policy(**fields)])
        return self.osbpf("load", *files, "--name", self.name, *self._load_args, *args,
                          user=self.user)

    def reload(self, *sources, **fields):
        self.load(*sources, **fields).check()

    def run(self, *command, args=(), **options):
        """`args` go to `osbpf run`."""
        return self.osbpf("run", "--name", self.name, *args, "--", *command,
                          **{"user": self.user, **options})

    def popen(self, *command, args=(), **options):
        return self.osbpf.popen("run", "--name", self.name, *args, "--", *command,
                                **{"user": self.user, **options})

    def verb(self, verb, *arguments, user=None, **options):
        """Runs `osbpf VERB NAME ARGUMENTS...`, as the owner unless `user` is given."""
        name = f"{self.user.name}/{self.name}" if user == ROOT != self.user else self.name
        return self.osbpf(verb, name, *arguments, user=user or self.user, **options)

    def status(self):
        return json.loads(self.verb("status", "--json").check())

    def events(self, *filters):
        """The audit log, as OCSF objects."""
        return list(map(json.loads, self.verb("logs", "--json", *filters).check().splitlines()))

    def denial(self, *words):
        """Waits for a line of `logs --denied` that has all the words, and returns it."""
        def matching():
            lines = self.verb("logs", "--denied").check().splitlines()
            return [line for line in lines if all(str(word) in line for word in words)]

        return wait_until(matching, f"a denial with {words}")[0]
