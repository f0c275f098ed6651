# SPDX-License-Identifier: Apache-2.0
"""A real Slurm cluster on the private machine's loopback. Each node has an osbpf of its own."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from . import BUILD, process, wait_until
from .instance import Instance
from .process import ROOT
from .world import replace_file

PLUGIN = BUILD / "libexec/osbpf/osbpf-spank.so"
HOME = Path("/var/lib/cluster")
MUNGE_SOCKET = Path("/run/munge/munge.socket.2")
CONTROLLER_PORT = 6817
NODES = ("n1", "n2")
BARE_NODE = "bare"  # It lacks the plugin, and is the whole of the partition of that name.
ENDED = ("COMPLETED", "FAILED", "CANCELLED")

CONFIGURATION = f"""
ClusterName=selftest
SlurmctldHost=localhost
SlurmctldPort={CONTROLLER_PORT}
SlurmUser=root
StateSaveLocation={HOME}/state
SlurmctldPidFile={HOME}/controller.pid
SlurmdPidFile={HOME}/%n.pid
SlurmdSpoolDir={HOME}/%n
SlurmdLogFile={HOME}/%n.log
MailProg=/bin/true
TaskProlog={HOME}/task-prolog
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
CommunicationParameters=NoAddrCache
DebugFlags=NO_CONF_HASH
NodeName={",".join((*NODES, BARE_NODE))} NodeAddr=127.0.0.1,127.0.0.1,127.0.0.1 \
NodeHostname=localhost Port=6821-6823 CPUs=16
PartitionName=short Nodes={",".join(NODES)} Default=YES
PartitionName=long Nodes={",".join(NODES)}
PartitionName={BARE_NODE} Nodes={BARE_NODE}
"""


class Cluster:
    """`login` is the instance of the host that users submit from."""

    def __init__(self, machine, login):
        self.cgroup = machine.child("cluster")
        self.nodes = {name: Instance(machine).start() for name in NODES}
        self._daemons = []
        (HOME / "state").mkdir(parents=True)
        # It stands in for the plugins that hand out GPUs.
        replace_file(HOME / "task-prolog", "#!/bin/sh\necho export GPU_DEVICE_ORDINAL=3\n")
        (HOME / "task-prolog").chmod(0o755)
        self._start_munge()
        self._start("slurmctld", "-D", "-c", "-f", self._configure(Path("/etc/slurm"), login))
        for name in (*NODES, BARE_NODE):
            (HOME / name).mkdir()
            self._start("slurmd", "-D", "-N", name, "-f",
                        self._configure(HOME / f"{name}.etc", self.nodes.get(name)))
        wait_until(self._is_ready, "the nodes")

    def configuration_of(self, node):
        return HOME / f"{node}.etc/slurm.conf"

    def reconfigure(self, lines=""):
        """Gives slurmctld these settings beside the usual ones."""
        replace_file(Path("/etc/slurm/slurm.conf"), CONFIGURATION + lines)
        process.run("scontrol", "reconfigure", user=ROOT).check()

    def jobs(self, field):
        """A field of squeue's, by job id, for the jobs of all users."""
        lines = process.run("squeue", "-hr", "-t", "all", "-o", f"%A {field}", user=ROOT).check()
        return dict(line.split(" ", 1) for line in lines.splitlines())

    def wait(self, job, states=ENDED):
        """Returns the state, once it is one of these."""
        return wait_until(lambda: (state := self.jobs("%T")[job]) in states and state, f"job {job}")

    def close(self):
        self.cgroup.destroy()
        for daemon in self._daemons:
            daemon.wait()
        for instance in self.nodes.values():
            instance.close()
        shutil.rmtree(HOME)
        shutil.rmtree(MUNGE_SOCKET.parent)

    def _is_ready(self):
        if any(daemon.poll() is not None for daemon in self._daemons):
            raise ChildProcessError((HOME / "daemons.log").read_text())
        return process.run("sinfo", "-h", "-o", "%t").stdout == "idle\n"

    @staticmethod
    def _configure(directory, instance):
        directory.mkdir(exist_ok=True)
        replace_file(directory / "slurm.conf", CONFIGURATION)
        # The plugin for cgroup v2 would ask systemd for a scope, though nothing here uses it.
        replace_file(directory / "cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        replace_file(directory / "plugstack.conf",
                     f"required {PLUGIN} state_dir={instance.state_dir}\n" if instance else "")
        return directory / "slurm.conf"

    def _start_munge(self):
        key = HOME / "munge.key"
        key.write_bytes(os.urandom(128))
        key.chmod(0o400)
        MUNGE_SOCKET.parent.mkdir()
        self._start("munged", "--foreground", "--force", f"--key-file={key}",
                    f"--seed-file={HOME}/munge.seed", f"--log-file={HOME}/munge.log")
        wait_until(MUNGE_SOCKET.exists, "munge")

    def _start(self, *command):
        with open(HOME / "daemons.log", "a") as log:
            self._daemons.append(subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/",
                preexec_fn=self.cgroup.enter))


def job_of(result):
    """The id that sbatch printed."""
    return re.fullmatch(r"(?:Submitted batch job )?(\d+)\n", result.check())[1]
