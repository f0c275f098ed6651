# SPDX-License-Identifier: Apache-2.0
"""Rules that read bodies and messages: GraphQL, JSON-RPC, MCP, WebSocket and the redactor."""

import gzip
import json
import urllib.parse

import pytest

from harness.clients import PYTHON, outside
from harness.instance import endpoint
from harness.process import ROOT
from harness.providers import WebSocketClient, WebSocketEcho
from harness.web import Response

KEY = "sk-madeUpMadeUpMadeUp"


@pytest.fixture
def site(internet):
    return internet.site("api.example")


def allow(*matchers):
    return [{"allow": matcher} for matcher in matchers]


def post(box, site, body, *options, path="/"):
    """Also checks that the server got the request if, and only if, it was allowed."""
    before, text = len(site.requests), body if isinstance(body, str) else json.dumps(body)
    reply = box.curl("--data-binary", "@-", *options, site.url + path, input=text)
    assert len(site.requests) - before == (reply.status == 200), reply
    return reply


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


GRAPHQL_RULES = dict(
    rules=allow({"operation_type": "query"}, {"operation_type": "subscription"},
                {"operation_type": "mutation", "operation_name": "Add*", "fields": ["add*"]}),
    deny_rules=[{"operation_type": "query", "fields": ["secrets"]}])


def test_graphql_operations(sandbox, site):
    box = sandbox(endpoints=[endpoint(site, protocol="graphql", **GRAPHQL_RULES)])
    both = "query Q { viewer } mutation M { drop }"
    for body, status in [
        ({"query": "{ viewer { secrets } }"}, 200),
        ({"query": "mutation AddOne { addStar addNote }"}, 200),
        ({"query": both, "operationName": "Q"}, 200),
        ([{"query": "{ a }"}, {"query": "{ b }"}], 200),
        ({"query": both, "operationName": "M"}, 403),
        ({"query": both}, 403),
        ({"query": "mutation Other { addStar }"}, 403),
        ({"query": "mutation AddOne { addStar: drop }"}, 403),
        ({"query": "{ a ...F } fragment F on Query { ... { x: secrets } }"}, 403),
        ([{"query": "{ a }"}, {"query": "mutation { drop }"}], 403),
        ({"query": "{ a"}, 403),
        ({"query": "{ a }", "variables": {"x": "x" * 70_000}}, 403),
    ]:
        assert post(box, site, body).status == status, body
    box.denial("mutation M {drop}")


def test_graphql_has_one_reading_however_it_is_sent(sandbox, site, place):
    box = sandbox(endpoints=[endpoint(site, protocol="graphql", **GRAPHQL_RULES)])
    query, mutation = urllib.parse.quote("{a}"), urllib.parse.quote("mutation{drop}")
    for parameters, status in [(f"query={query}", 200), (f"query={mutation}", 403),
                               (f"query={query}&query={mutation}", 403),
                               (f"query={query}&query[]={mutation}", 403),
                               (f"query={query}&x=1;query={mutation}", 403)]:
        assert box.curl(f"{site.url}/?{parameters}").status == status, parameters

    body = {"query": "{a}", "x": "&query=mutation{drop}&"}
    assert post(box, site, body).status == 200
    assert site.requests[-1].headers["Content-Type"] == "application/json"
    assert post(box, site, body, path=f"/?query={mutation}").status == 403
    assert post(box, site, body, "-HContent-Type: application/json; charset=utf-7").status == 403
    assert post(box, site, body, "-HContent-Encoding: gzip").status == 403
    assert post(box, site, "{a}", "-HContent-Type: application/graphql").status == 200
    assert post(box, site, "mutation{drop}", "-HContent-Type: application/graphql").status == 403


def test_graphql_persisted_queries(sandbox, site):
    def stored(name):
        return {"extensions": {"persistedQuery": {"version": 1, "sha256Hash": name}}}

    box = sandbox(endpoints=[endpoint(site, protocol="graphql", access="read-only")])
    assert post(box, site, stored("reads")).status == 403
    box.reload(endpoints=[endpoint(
        site, protocol="graphql", access="read-only", persisted_queries="allow_registered",
        graphql_persisted_queries={"reads": {"operation_type": "query", "fields": ["a"]},
                                   "writes": {"operation_type": "mutation", "fields": ["b"]}})])
    assert post(box, site, stored("reads")).status == 200
    assert post(box, site, stored("writes")).status == 403
    assert post(box, site, stored("unknown")).status == 403
    assert post(box, site, {**stored("writes"), "query": "{a}"}).status == 403


def test_json_rpc_methods_and_audit_mode(sandbox, site):
    rules = dict(protocol="json-rpc", rules=allow({"method": "*"}),
                 deny_rules=[{"method": "send"}])
    repeated = '{"jsonrpc": "2.0", "method": "send", "method": "get"}'
    box = sandbox(endpoints=[endpoint(site, **rules)])
    for body, status in [(rpc("get"), 200), ([rpc("get")] * 200, 200), (rpc("send"), 403),
                         ([rpc("get"), rpc("send")], 403), (repeated, 403),
                         ({"jsonrpc": "2.0", "id": 1, "result": 1}, 403)]:
        assert post(box, site, body).status == status, body
    assert box.curl(site.url).status == 403

    box.reload(endpoints=[endpoint(site, **rules, enforcement="audit")])
    assert post(box, site, rpc("send"), path="/audited").status == 200
    assert post(box, site, repeated).status == 403
    assert any("/audited" in line and "send blocked by deny rule" in line
               for line in box.verb("logs").check().splitlines())


def test_attaching_for_audit_refuses_no_body(sandbox, internet, cgroup):
    site = internet.site("plain.example", tls=False)
    box = sandbox(endpoints=[endpoint(site, protocol="graphql", access="read-only")], user=ROOT)
    bodies = ['{"query": "mutation { drop }"}', "not JSON"]

    for options, status in [([], 403), (["--audit"], 200)]:
        box.verb("attach", "--cgroup", cgroup, "--network-only", *options).check()
        for body in bodies:
            assert outside.curl("-d", body, site.url, cgroup=cgroup).status == status
        box.verb("detach", "--cgroup", cgroup).check()
    assert [request.body.decode() for request in site.requests] == bodies


def test_mcp_tools_and_arguments(sandbox, site):
    box = sandbox(endpoints=[endpoint(
        site, protocol="mcp",
        rules=allow({"method": "initialize"}, {"method": "tools/call", "tool": "get_*"},
                    {"method": "tools/call", "tool": "read", "arguments": {"repo": "ours-*"}}),
        deny_rules=[{"method": "tools/call", "tool": "get_*", "arguments": {"name": "token"}}])])
    version = "-HMCP-Protocol-Version: 2025-11-25"

    assert post(box, site, rpc("initialize")).status == 200
    assert post(box, site, {"jsonrpc": "2.0", "id": 1, "result": {}}, version).status == 200
    assert post(box, site, rpc("tools/list"), version).status == 403
    assert box.curl(version, site.url).status == 200
    for tool, arguments, status in [
        ("get_env", {"name": "path"}, 200), ("read", {"repo": "ours-1"}, 200),
        ("get_env", {"name": "token"}, 403), ("get_env", {"Name": "token"}, 403),
        ("read", {"repo": "theirs"}, 403), ("read", {}, 403), ("write", {}, 403),
        ("read", {"repo": "ours-1", "REPO": "theirs"}, 403), ("get_a b", {}, 400),
    ]:
        call = rpc("tools/call", name=tool, arguments=arguments)
        assert post(box, site, call, version).status == status, call
    box.denial("tools/call write")


def test_mcp_delete_ends_only_a_session_that_was_opened_there(sandbox, site):
    site.handler = lambda request: Response(headers={"Mcp-Session-Id": "one"})
    box = sandbox(endpoints=[endpoint(site, protocol="mcp", rules=allow({"method": "initialize"}))])

    def delete(session, path=""):
        return box.curl("-XDELETE", f"-HMcp-Session-Id: {session}", site.url + path).status

    assert delete("one") == 405
    assert post(box, site, rpc("initialize")).status == 200
    assert [delete("two"), delete("one", "/repos/ours"), delete("one", "/?id=1")] == [405] * 3
    assert post(box, site, rpc("initialize"), "-HX-HTTP-Method: DELETE").status == 403
    assert delete("one") == 200
    assert site.seen == ["POST /", "DELETE /"]


def test_mcp_revisions(sandbox, site):
    box = sandbox(endpoints=[endpoint(site, protocol="mcp", mcp={
        "allow_all_known_mcp_methods": True, "versions": ["2025-06-18", "2026-07-28"]})])

    def outcome(body, version, *headers):
        reply = post(box, site, body, f"-HMCP-Protocol-Version: {version}", *headers)
        return reply.status, reply.status != 200 and reply.json()["error"]

    assert outcome(rpc("ping"), "2025-06-18") == (200, False)
    assert outcome(rpc("vendor/extension"), "2025-06-18") == (403, "policy_denied")
    assert outcome(rpc("ping"), "") == (403, "mcp_protocol_version_not_allowed")
    assert outcome(rpc("ping"), "1999-01-01") == (400, "unsupported_mcp_protocol_version")
    assert outcome([rpc("ping")], "2025-06-18") == (400, "invalid_mcp_request")

    call = rpc("tools/call", name="echo",
               _meta={"io.modelcontextprotocol/protocolVersion": "2026-07-28"})
    for name, status in [("echo", 200), ("=?base64?ZWNobw==?=", 200), ("other", 400)]:
        assert outcome(call, "2026-07-28", "-HMcp-Method: tools/call",
                       f"-HMcp-Name: {name}")[0] == status


def test_websocket_text_follows_the_rules_across_reloads(sandbox, internet):
    server = WebSocketEcho(internet, "ws.example")

    def endpoints(text_path):
        return [endpoint(server.name, protocol="websocket",
                         rules=allow({"method": "GET", "path": "/ws/*"},
                                     {"method": "WEBSOCKET_TEXT", "path": text_path}))]

    box = sandbox(endpoints=endpoints("/ws/chat"))
    assert WebSocketClient(box, f"{server.url}/other").status == 403
    feed = WebSocketClient(box, f"{server.url}/ws/feed")
    assert feed.send(b"binary") == "binary"
    assert feed.send("refused") == 1008
    box.denial("/ws/feed", "WEBSOCKET_TEXT")

    chat, large = WebSocketClient(box, f"{server.url}/ws/chat"), "x" * 6_000_000
    assert chat.send(large) == large
    box.reload(endpoints=endpoints("/ws/c*"))
    assert chat.send("still allowed") == "still allowed"
    box.reload(endpoints=endpoints("/ws/feed"))
    assert chat.send("refused") == 1008
    assert server.messages == [b"binary", large, "still allowed"]


def test_graphql_over_websocket(sandbox, internet):
    def subscribe(query):
        return json.dumps({"type": "subscribe", "id": "1", "payload": {"query": query}})

    server = WebSocketEcho(internet, "ws.example")
    box = sandbox(endpoints=[endpoint(
        server.name, protocol="websocket",
        rules=allow({"method": "GET", "path": "/"}, {"operation_type": "subscription"}))])
    allowed = ['{"type": "connection_init"}', subscribe("subscription { news }")]

    client = WebSocketClient(box, server.url)
    assert [client.send(message) for message in allowed] == allowed
    for message, code in [(subscribe("mutation { drop }"), 1008), ("not JSON", 1008),
                          (subscribe("mutation { drop }").encode(), 1008), (" " * 70_000, 1009)]:
        assert WebSocketClient(box, server.url).send(message) == code
    assert server.messages == allowed


def redactor(*hosts, patterns=(r"MRN-\d{6}",), **fields):
    return {"redact": {"middleware": "openshell/regex", "endpoints": {"include": list(hosts)},
                       "config": {"mode": "redact", "patterns": list(patterns)}, **fields}}


def test_redactor_covers_bodies_and_websocket_text(sandbox, internet, site, place):
    other, server = internet.site("other.example"), WebSocketEcho(internet, "ws.example")
    box = sandbox(endpoints=[site, other, endpoint(server.name)],
                  network_middlewares=redactor(site.name, server.name))
    text = f"{KEY} and MRN-123456, not MRN-12"
    redacted = "[REDACTED] and [REDACTED], not MRN-12"

    post(box, site, text, "-HTransfer-Encoding: chunked")
    post(box, other, text)
    assert (site.requests[0].body.decode(), other.requests[0].body.decode()) == (redacted, text)
    assert WebSocketClient(box, server.url).send(text) == redacted

    place("mixed", b"\xff" + text.encode() + b"\xc3 " + KEY.encode())
    assert box.curl("--data-binary", "@mixed", site.url).status == 200
    assert site.requests[-1].body == b"\xff" + redacted.encode() + b"\xc3 [REDACTED]"


def test_redactor_is_not_passed_by_bytes_that_are_not_http(sandbox, internet):
    internet.tcp("raw.example", 7000)
    send = ("import socket; s = socket.create_connection(('raw.example', 7000));"
            f"s.sendall(b'\\0{KEY}'); print(s.recv(99))")
    box = sandbox(endpoints=[endpoint("raw.example", 7000)])
    assert KEY in box.run(PYTHON, "-c", send).check()
    box.reload(endpoints=[endpoint("raw.example", 7000)],
               network_middlewares=redactor("raw.example"))
    assert KEY not in box.run(PYTHON, "-c", send).stdout


def test_redactor_that_cannot_do_its_work(sandbox, site, place):
    place("packed", gzip.compress(KEY.encode()))
    slow = r"[a-z]+\d@"
    box = sandbox(endpoints=[site], network_middlewares=redactor(site.name, patterns=[slow]))
    assert post(box, site, " " * 200_000).status == 200
    for body in (" " * 300_000, "a" * 200_000 + " @"):
        assert post(box, site, body).json()["error"] == "middleware_failed"
    assert box.curl("-HContent-Encoding: gzip", "--data-binary", "@packed", site.url).status == 403

    box.reload(endpoints=[site], network_middlewares=redactor(site.name, on_error="fail_open"))
    assert post(box, site, KEY + " " * 300_000).status == 200
    assert site.requests[-1].body.decode() == KEY + " " * 300_000
