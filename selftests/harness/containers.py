# SPDX-License-Identifier: Apache-2.0
"""Containers under crun, runc and Podman, on a root made of the host's /usr.

Runtimes change the controllers of every cgroup up to the root, so these are for guests only.
"""

import json
import os
from pathlib import Path

from . import BUILD, CHECKOUT, process
from .clients import Clients
from .process import ROOT

IMAGE_ROOTS = "/etc/ssl/certs/ca-certificates.crt"
PATH = "PATH=/usr/local/bin:/usr/bin"


def make_root(root):
    """It trusts what the host does, and its /usr is to be mounted."""
    for directory in ("usr", "etc/ssl/certs", "data", "secret"):
        (root / directory).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for path in (IMAGE_ROOTS, "/etc/resolv.conf", "/etc/passwd"):
        (root / path[1:]).write_text(Path(path).read_text())
    for path in ("data/file", "secret/file"):
        (root / path).write_text("rows")
    return root


def hook_definition(instance):
    """The hooks.d file that is installed, pointed at the build and at the instance."""
    text = (CHECKOUT / "packaging/oci-hook.json").read_text().replace("@PREFIX@", str(BUILD))
    definition = json.loads(text)
    definition["hook"]["env"] = [f"OSBPF_STATE_DIR={instance.state_dir}"]
    return definition


def ticket(sandbox):
    return sandbox.osbpf("oci-hook", "--ticket", sandbox.name, user=sandbox.user).check().strip()


def _from_top(cgroup):
    return "/" + os.path.relpath(cgroup, "/sys/fs/cgroup")


class _Containers(Clients):
    """Each run() or popen() starts a new container; `sandbox` becomes its annotation."""

    def run(self, *command, input=None, **options):
        stdin = {} if input is None else {"input": input}
        return process.run(*self._start(command, **options), user=ROOT, **stdin)

    def popen(self, *command, **options):
        return process.popen(*self._start(command, **options), user=ROOT)

    def _start(self, command, sandbox=None, annotations=(), **options):
        chosen = {"osbpf.sandbox": ticket(sandbox)} if sandbox else {}
        return self._command(list(map(str, command)), {**chosen, **dict(annotations)}, **options)


class Runtime(_Containers):
    """crun or runc alone. `id` and `cgroup` are those of the container started last."""

    def __init__(self, name, directory, root, instance, cgroup):
        self.program = [name, "--root", directory / "state"]
        self.root = root
        self.id = self.cgroup = None
        self._bundle, self._parent = directory, cgroup
        self._hook = hook_definition(instance)["hook"]

    def __call__(self, *arguments, **options):
        return process.run(*self.program, *arguments, user=ROOT, **options)

    def create(self, *command, sandbox, **options):
        return process.run(*self._start(command, sandbox, verb="create"), user=ROOT, **options)

    def _command(self, command, annotations, verb="run", namespaces=(), hooks=(), env=(),
                 volumes=(), writable=False, **linux):
        self.id = os.urandom(32).hex()
        self.cgroup = Path(self._parent, self.id)
        (self._bundle / "config.json").write_text(json.dumps({
            "ociVersion": "1.0.2",
            "annotations": annotations,
            "root": {"path": str(self.root), "readonly": not writable},
            "process": {"args": command, "cwd": "/", "env": [PATH, *env],
                        "user": {"uid": 0, "gid": 0}},
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs",
                 "options": ["mode=755"]},
                *({"destination": path, "type": "bind", "source": str(source),
                   "options": ["rbind", "ro"]}
                  for path, source in {"/usr": "/usr", **dict(volumes)}.items())],
            "hooks": {"createRuntime": [self._hook], **dict(hooks)},
            "linux": {"cgroupsPath": _from_top(self.cgroup), "maskedPaths": ["/proc/kcore"],
                      "namespaces": [{"type": kind}
                                     for kind in ("mount", "pid", "ipc", "uts", *namespaces)],
                      **linux}}))
        return [*self.program, verb, "--bundle", self._bundle, self.id]


class Podman(_Containers):
    """With storage of its own. It looks for the hook where it does by default."""

    def __init__(self, directory, root, cgroup):
        self.program = ["podman", "--root", directory / "storage", "--runroot", directory / "run",
                        "--tmpdir", directory / "tmp", "--storage-driver=vfs",
                        "--cgroup-manager=cgroupfs", "--events-backend=none", "--runtime=crun"]
        self._options = ["--cgroup-parent", _from_top(cgroup), "--volume=/usr:/usr:ro",
                         "--network=host", "--log-driver=none", "--ulimit=host", "--rootfs", root]

    def __call__(self, *arguments, **options):
        return process.run(*self.program, *arguments, user=ROOT, **options)

    def _command(self, command, annotations, args=()):
        return [*self.program, "run", "--interactive", *args,
                *(f"--annotation={name}={value}" for name, value in annotations.items()),
                *self._options, *command]
