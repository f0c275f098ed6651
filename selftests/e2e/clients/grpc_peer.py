# SPDX-License-Identifier: Apache-2.0
"""Usage: grpc_peer.py serve ADDRESS:PORT PEM, or grpc_peer.py call HOST:PORT."""

import concurrent.futures
import json
import queue
import sys
from pathlib import Path

import grpc


def serve(address, pem_path):
    def shout(message, context):
        context.set_trailing_metadata([("note", "a trailer")])
        return message.upper()

    def fail(message, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")

    unary = grpc.unary_unary_rpc_method_handler
    methods = {"Shout": unary(shout), "Fail": unary(fail), "Erase": unary(shout),
               "Chat": grpc.stream_stream_rpc_method_handler(lambda messages, context: messages)}
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2),
                         [grpc.method_handlers_generic_handler("test.Echo", methods)])
    pem = Path(pem_path).read_bytes()
    server.add_secure_port(address, grpc.ssl_server_credentials([(pem, pem)]))
    server.start()
    print("ready", flush=True)
    server.wait_for_termination()


def call(target):
    channel = grpc.secure_channel(target, grpc.ssl_channel_credentials())

    def unary(method):
        try:
            reply, details = channel.unary_unary(f"/test.Echo/{method}").with_call(b"hello")
            return [reply.decode(), dict(details.trailing_metadata())]
        except grpc.RpcError as error:
            return error.code().name

    def chat():
        """Each message waits for the echo of the last, so a buffering proxy would hang it."""
        outgoing = queue.SimpleQueue()
        replies = channel.stream_stream("/test.Echo/Chat")(iter(outgoing.get, None))
        for word in ("one", "two", "three"):
            outgoing.put(word.encode())
            yield next(replies).decode()
        outgoing.put(None)
        yield from replies

    results = {method: unary(method) for method in ("Shout", "Erase", "Fail")}
    print(json.dumps({**results, "Chat": list(chat())}))


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
