# SPDX-License-Identifier: Apache-2.0
"""`osbpf run` from an interactive shell."""

import fcntl
import os
import re
import select
import struct
import termios

import pytest

from harness import PATIENCE, process


class Terminal:
    """A terminal with a job-control shell on it."""

    def __init__(self, env):
        self.master, self.slave = os.openpty()
        self.resize(24, 80)
        self._seen = ""
        process.popen("bash", "--norc", "--noediting", "-i", env={**env, "PS1": "outer> "},
                      stdin=self.slave, stdout=self.slave, stderr=self.slave,
                      start_new_session=True,
                      preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
        self.expect("outer> ")

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        """Consumes the output up to the end of the match."""
        while not (match := re.search(pattern, self._seen)):
            assert select.select([self.master], [], [], PATIENCE)[0], (pattern, self._seen)
            self._seen += os.read(self.master, 1 << 16).decode()
        self._seen = self._seen[match.end():]
        return match

    def status(self):
        self.expect("outer> ")
        self.type("echo status=$?\n")
        return int(self.expect(r"status=(\d+)")[1])


@pytest.fixture
def terminal(osbpf):
    opened = Terminal(osbpf.env)
    yield opened
    os.close(opened.master)
    os.close(opened.slave)


@pytest.mark.backend()
def test_the_workload_gets_a_terminal_of_its_own(sandbox, terminal):
    modes = termios.tcgetattr(terminal.slave)
    terminal.type(f"osbpf run --name {sandbox().name} --env 'PS1=inner$ ' sh\n")
    terminal.expect(r"\ninner\$ ")
    terminal.type("stty size; stat -Lc dev=%d /dev/stdin; echo via-$USER >/dev/tty\n")
    terminal.expect("24 80")
    assert int(terminal.expect(r"dev=(\d+)\r")[1]) != os.fstat(terminal.slave).st_dev
    terminal.expect("via-alice")

    terminal.resize(50, 132)
    terminal.type("until stty size | grep 13.; do sleep 0.05; done; exit 4\n")
    terminal.expect("50 132")
    assert terminal.status() == 4
    assert termios.tcgetattr(terminal.slave) == modes


@pytest.mark.parametrize("redirection", ["", "</dev/null"])
def test_interrupt_ends_the_command(terminal, redirection):
    terminal.type(f"osbpf run sh -c 'echo up-$USER; exec sleep 1000' {redirection}\n")
    terminal.expect("up-alice\r\n")
    terminal.type("\x03")
    assert terminal.status() == 130


@pytest.mark.parametrize("job", ["{}", "({}; true)"])
def test_suspend_and_resume(terminal, job):
    terminal.type(job.format("osbpf run sh -c 'echo up-$USER; read line; echo got-$line'") + "\n")
    terminal.expect("up-alice")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.expect("outer> ")
    terminal.type("fg\n")
    terminal.expect("osbpf run")
    terminal.type("more\n")
    terminal.expect("got-more")
    assert terminal.status() == 0


def test_all_output_arrives_and_a_pipe_stays_a_pipe(terminal):
    terminal.type("osbpf run seq 20000\n")
    terminal.expect("\n19999\r\n20000\r\n")
    terminal.expect("outer> ")
    terminal.type("osbpf run sh -c 'echo up-$USER >&2; cat' | wc -c\n")
    terminal.expect("up-alice\r\n")
    terminal.type("abc\n\x04")
    terminal.expect(r"\b4\r\n")


def test_a_background_job_leaves_the_terminal_alone(terminal):
    terminal.type("osbpf run sh -c 'echo up-$USER; sleep 1000' &\n")
    terminal.expect("up-alice")
    terminal.type("echo $((6 * 7)); kill %1; wait %1\n")
    terminal.expect("42\r\n")
    assert terminal.status() == 143
