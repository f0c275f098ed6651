# SPDX-License-Identifier: Apache-2.0
"""Starting a command, reloading a policy and making one decision."""

import functools
import itertools

from harness import BUILD
from harness.clients import outside
from harness.instance import endpoint, policy, policy_file

from .lab import milliseconds
from .rows import Row, in_turn

BWRAP = ["/usr/bin/bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc",
         "--dev", "/dev", "true"]


def get(path):
    return {"allow": {"method": "GET", "path": path}}


def many_endpoints(count, domain="example"):
    return policy_file(policy(endpoints=[
        endpoint(f"api{number:05}.{domain}", rules=[get(f"/v{number:05}/items/*")])
        for number in range(count)]))


def many_paths(count):
    rules = [get(f"/v{number:05}/items/*") for number in range(count)]
    return policy_file(policy(endpoints=[endpoint("api.example", rules=rules)]))


def decision_timer(make_policy, host, count, used):
    """Cycles through requests for `used` of the `count` rules, evenly spread."""
    numbers = [f"{case * count // used:05}" for case in range(used)]
    cases = "".join(f"{host.format(number)} /v{number}/items/7\n"
                    for number in sorted(numbers, key=lambda number: number[::-1]))
    file = make_policy(count)
    return lambda: float(outside.run(BUILD / "selftests/bin/decide", file, input=cases).check())


def measure(lab):
    command = lab.command_timer()
    small = many_endpoints(5)
    box = lab.osbpf.sandbox(small)
    named, transient, bwrap = in_turn(
        101, functools.partial(command, "run", "--name", box.name, "--", "true"),
        functools.partial(command, "run", "--policy", small, "--", "true"),
        functools.partial(milliseconds, outside.prober(), "succeed", *BWRAP))
    yield Row("`run --name N -- true`", "ms", named, "bubblewrap", bwrap, at_most=0.6)
    yield Row("`run --policy F -- true`", "ms", transient, "bubblewrap", bwrap, at_most=1)

    files = itertools.cycle(many_endpoints(1000, domain) for domain in ("example", "test"))
    (reloads,) = in_turn(15, lambda: command("load", next(files), "--name", box.name))
    yield Row("Reload of 1,000 endpoints", "ms", reloads, at_most=100)

    box.prober()

    def quarantine():
        elapsed = command("quarantine", box.name)
        box.verb("quarantine", "--release").check()
        return elapsed

    yield Row("`quarantine`, until frozen, with that policy", "ms", *in_turn(15, quarantine),
              at_most=10)

    for shape, make_policy, host in (("endpoints", many_endpoints, "api{}.example"),
                                     ("paths on one host", many_paths, "api.example")):
        few, *large = in_turn(5, *(decision_timer(make_policy, host, *sizes)
                                   for sizes in ((10, 10), (10_000, 10), (10_000, 1000))))
        for used, samples in zip((10, 1000), large):
            yield Row(f"One decision, 10,000 {shape}, {used:,} in use", "ns", samples, "10 rules",
                      few, at_most=1.2)
