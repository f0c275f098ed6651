# SPDX-License-Identifier: Apache-2.0
"""Usage: URL HEADERS. Prints the handshake's status, then the answer to each step on stdin."""

import asyncio
import json
import sys

import websockets


async def converse(url, headers):
    async with websockets.connect(url, extra_headers=headers, max_size=None,
                                  close_timeout=1) as socket:
        print(101, flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            step = json.loads(line)
            try:
                if step:
                    await socket.send(step["text"] if "text" in step else step["binary"].encode())
                answer = await socket.recv()
            except websockets.ConnectionClosed as closed:
                answer = closed.code
            print(json.dumps(answer, default=bytes.decode), flush=True)


try:
    asyncio.run(converse(sys.argv[1], json.loads(sys.argv[2])))
except websockets.InvalidStatusCode as refused:
    print(refused.status_code)
