# SPDX-License-Identifier: Apache-2.0
"""Taking samples in turn, and printing them as rows of a Markdown table."""

import dataclasses
import statistics

HEADER = ("| Work | osbpf | Peer | Peer's figure | Ratio | Target | Met |\n"
          "|---|--:|---|--:|--:|---|---|")


def in_turn(rounds, *measurements):
    """Takes each measurement once a round, after a round of warming up. Returns their samples."""
    results = [[measure() for measure in measurements] for _ in range(rounds + 1)]
    return list(zip(*results[1:]))


def figure(samples, unit):
    """The median, and half the interquartile range as a share of it."""
    median = statistics.median(samples)
    text = f"{median:,.0f}" if abs(median) >= 100 else f"{median:.3g}"
    if len(samples) > 1 and median:
        lower, _, upper = statistics.quantiles(samples, method="inclusive")
        return f"{text} {unit} ±{(upper - lower) / 2 / abs(median):.0%}"
    return f"{text} {unit}"


@dataclasses.dataclass
class Row:
    """The bounds apply to the ratio of the medians, or to osbpf's median if there is no peer."""
    work: str
    unit: str
    ours: list
    peer: str = ""
    theirs: list = ()
    at_most: float = None
    at_least: float = None

    def __str__(self):
        value, suffix = statistics.median(self.ours), f" {self.unit}"
        theirs = ratio = target = met = ""
        if self.theirs:
            value, suffix = value / statistics.median(self.theirs), "x"
            theirs = figure(self.theirs, self.unit)
            ratio = f"{value:.3f}x" if abs(value - 1) < 0.1 else f"{value:.2f}x"
        if self.at_most is not None:
            target, met = f"≤ {self.at_most:g}{suffix}", value <= self.at_most
        if self.at_least is not None:
            target, met = f"≥ {self.at_least:g}{suffix}", value >= self.at_least
        cells = (self.work, figure(self.ours, self.unit), self.peer, theirs, ratio, target,
                 {True: "yes", False: "**no**", "": ""}[met])
        return f"| {' | '.join(cells)} |"
