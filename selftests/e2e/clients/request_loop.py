# SPDX-License-Identifier: Apache-2.0
"""Repeats requests until its input ends, then prints how often each had which result.

Each argument is `kept:HOST/PATH` (one connection throughout) or `fresh:HOST/PATH`.
"""

import collections
import http.client
import json
import select
import ssl
import sys

ROUNDS_MAX = 100_000

context = ssl.create_default_context()
results = {argument: collections.Counter() for argument in sys.argv[1:]}
connections = {}


def attempt(argument):
    mode, _, url = argument.partition(":")
    host, _, path = url.partition("/")
    if mode == "fresh" or argument not in connections:
        connections[argument] = http.client.HTTPSConnection(host, context=context)
    try:
        connections[argument].request("GET", f"/{path}")
        response = connections[argument].getresponse()
        response.read()
        return str(response.status)
    except (OSError, http.client.HTTPException) as error:
        del connections[argument]
        return type(error).__name__


def play_round():
    for argument, counts in results.items():
        counts[attempt(argument)] += 1


for _ in range(ROUNDS_MAX):
    asked = select.select([sys.stdin], [], [], 0)[0]
    if asked and not sys.stdin.readline():
        break
    play_round()
    if asked:  # A line of input asks to be told when one more whole round is over.
        print("round", flush=True)
print(json.dumps(results))
