# SPDX-License-Identifier: Apache-2.0
"""A tour of osbpf on a private machine, against mock servers. It fails if a step misbehaves."""

import os
import sys
import textwrap

from harness import EXAMPLES, process, world
from harness.instance import Instance
from harness.internet import Internet
from harness.process import ALICE
from harness.web import Response

BOLD, PLAIN = ("\033[1m", "\033[0m") if sys.stdout.isatty() else ("", "")


class Terminal:
    def __init__(self, osbpf):
        self._env = osbpf.env

    def say(self, heading):
        print(f"\n{BOLD}# {heading}{PLAIN}")

    def type(self, command, expect=""):
        print(f"$ {command}", flush=True)
        result = process.run("sh", "-c", f"exec 2>&1; {command}", env=self._env)
        if result.stdout:
            print(textwrap.indent(result.stdout.rstrip(), "  "))
        if expect not in result.stdout:
            sys.exit(f"demo: expected to see {expect!r}")


def set_the_scene(internet):
    place = world.Placer()
    place("/data/payroll.csv", "name,salary\n")
    for name in ("agent.yaml", "add-docs.yaml"):
        place(ALICE.home / "project" / name, EXAMPLES / "demo" / name)
    os.chdir(ALICE.home / "project")
    return (internet.site("api.example.com", lambda request: Response('{"issues": []}\n')),
            internet.site("docs.example.com", lambda request: Response("The manual.\n")))


def tour(terminal, api):
    inside = "osbpf run --name agent --"

    terminal.say("Alice is not root. She loads a policy")
    terminal.type("cat agent.yaml")
    terminal.type("osbpf load agent.yaml", "agent")
    terminal.say("A GET is allowed")
    terminal.type(f"{inside} curl -sS https://api.example.com/issues", '"issues"')
    terminal.say("A POST to the same host is refused")
    terminal.type(f"{inside} curl -sS -w '\\n' -d spam https://api.example.com/issues",
                  "policy_denied")
    terminal.say("So is another host")
    terminal.type(f"{inside} curl -sS https://docs.example.com/", "curl: (")
    terminal.say("So is a file of hers that the policy does not list")
    terminal.type(f"{inside} cat /data/payroll.csv", "Permission denied")
    terminal.say("A reload takes effect at once, in a process that is already running")
    terminal.type(f"{inside} sh -c 'touch started; "
                  "until curl -s https://docs.example.com/; do sleep 1; done' &\n"
                  "  until [ -e started ]; do sleep 0.1; done\n"
                  "  osbpf load agent.yaml add-docs.yaml; wait", "The manual.")
    terminal.say("The audit log has the story")
    terminal.type("osbpf logs agent", "POST")
    terminal.say(f"What reached api.example.com: {', '.join(api.seen)}")
    if api.seen != ["GET /issues"]:
        sys.exit("demo: only the GET should have got through")


def main():
    with world.private_machine() as machine:
        api, _ = set_the_scene(Internet())
        osbpf = Instance(machine)
        try:
            tour(Terminal(osbpf.start()), api)
        finally:
            osbpf.close()


if __name__ == "__main__":
    main()
