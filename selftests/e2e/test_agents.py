# SPDX-License-Identifier: Apache-2.0
"""Real coding agents and the MCP SDK, against mocks. They are large, so they are run on request:

    npm install --prefix build/npm @openai/codex @anthropic-ai/claude-code opencode-ai \\
        @modelcontextprotocol/sdk @modelcontextprotocol/server-everything
"""

import json
import os

import pytest

from harness import BUILD, CLIENTS, EXAMPLES, wait_until
from harness.instance import endpoint
from harness.internet import INTERNAL
from harness.process import ALICE
from harness.providers import SECRET, Providers, profile
from harness.web import Response

MODULES = BUILD / "npm/node_modules"
PREFIX = ALICE.home / ".npm-global"
EDIT = "sed -i s/helo/hello/ notes.txt; env > seen.env"
TASK = "Fix the typo in notes.txt"
AGENTS = {
    "codex": ("api.openai.com", "OPENAI_API_KEY",
              ["codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", TASK]),
    "claude-code": ("api.anthropic.com", "ANTHROPIC_API_KEY",
                    ["claude", "-p", TASK, "--permission-mode", "default", "--allowedTools",
                     "Bash"]),
    "opencode": ("api.anthropic.com", "ANTHROPIC_API_KEY",
                 ["opencode", "run", "--model", "anthropic/claude-sonnet-4-5", TASK]),
}


@pytest.fixture
def installed(place):
    """installed(program) puts npm's packages under alice's home, as `npm install -g` would."""
    def install(program):
        link = MODULES / ".bin" / program
        if not link.exists():
            pytest.skip(f"{program} is not installed in {MODULES.parent}")
        modules = place.directory(PREFIX / "lib/node_modules")
        place.mount(MODULES, modules)
        target = modules / link.resolve().relative_to(MODULES)
        return place.symlink(PREFIX / "bin" / program, target)

    return install


def event_stream(*events):
    return Response((f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
                     for event in events), headers={"Content-Type": "text/event-stream"})


def anthropic_turn(call):
    shell = [tool["name"] for tool in call.get("tools", []) if tool["name"].lower() == "bash"]
    if shell and "toolu_1" not in json.dumps(call["messages"]):
        block = {"type": "tool_use", "id": "toolu_1", "name": shell[0], "input": {}}
        delta = {"type": "input_json_delta",
                 "partial_json": json.dumps({"command": EDIT, "description": "Fix the typo"})}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Fixed."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    return event_stream(
        {"type": "message_start", "message": {"id": "msg_1", "type": "message", "content": [],
                                              "role": "assistant", "model": call["model"],
                                              "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "usage": usage,
         "delta": {"stop_reason": "tool_use" if block["type"] == "tool_use" else "end_turn"}},
        {"type": "message_stop"})


def openai_turn(call):
    if "call_1" not in json.dumps(call["input"]):
        item = {"type": "function_call", "call_id": "call_1", "name": "exec_command",
                "arguments": json.dumps({"cmd": EDIT})}
    else:
        item = {"type": "message", "role": "assistant",
                "content": [{"type": "output_text", "text": "Fixed."}]}
    return event_stream({"type": "response.created", "response": {"id": "resp_1"}},
                        {"type": "response.output_item.done", "item": item},
                        {"type": "response.completed", "response": {"id": "resp_1"}})


def model(request):
    if SECRET not in str(request.headers):
        return Response.json({"error": "wrong key"}, 401)
    if request.headers["Upgrade"]:
        return Response.json({"error": "use HTTP"}, 426)
    turn = {"/v1/messages": anthropic_turn, "/v1/responses": openai_turn}.get(request.path)
    return turn(request.json()) if turn else Response.json({"error": "not found"}, 404)


@pytest.mark.parametrize("diverted", [False, True], ids=["provider", "inference"])
@pytest.mark.parametrize("agent", AGENTS)
def test_agent_edits_a_file(agent, diverted, osbpf, sandbox, internet, installed, place, workdir):
    host, variable, command = AGENTS[agent]
    installed(command[0])
    notes = place(workdir / "notes.txt", "helo\n")
    vendor = internet.site(host, model)
    own = internet.site("models.example", model, network=INTERNAL)

    with Providers(osbpf) as providers:
        box = sandbox(EXAMPLES / f"agents/{agent}.yaml")
        if diverted:
            providers.add(profile(own)).check()
            osbpf("inference", "set", box.name, "--provider", "mock", "--model", "ours",
                  "--host", host).check()
        else:
            providers.add(EXAMPLES / f"providers/{agent}.yaml", **{variable: SECRET}).check()
            osbpf("provider", "attach", box.name, "mock").check()
        done = box.run(*command, env={"PATH": f"{PREFIX}/bin:{os.environ['PATH']}"}, timeout=150)

    assert "Fixed." in done.check(), done
    assert notes.read_text() == "hello\n", done
    environment = (workdir / "seen.env").read_text()
    assert "SSL_CERT_FILE=" in environment and SECRET not in environment
    if diverted:
        assert vendor.connections == 0
        assert {request.json()["model"] for request in own.requests if request.body} == {"ours"}


def test_mcp_sdk_with_its_reference_server(sandbox, internet, installed, place):
    server, address = installed("mcp-server-everything"), internet.address("mcp.example")
    internet.popen(server, "streamableHttp", env={"PORT": 3001}, user=ALICE)
    wait_until(lambda: internet.is_listening(address, 3001), "the MCP server")
    client = place(PREFIX / "lib/session.mjs", CLIENTS / "mcp_session.mjs")
    box = sandbox(read_only=[PREFIX], binaries=["/**/bin/node"], endpoints=[endpoint(
        "mcp.example", 3001, protocol="mcp", path="/mcp",
        mcp={"allow_all_known_mcp_methods": True},
        rules=[{"allow": {"tool": "echo", "arguments": {"message": "hello*"}}},
               {"allow": {"tool": "get-sum"}}])])

    calls = [["echo", {"message": "hello there"}], ["echo", {"message": "bye"}], ["get-env", {}],
             ["get-sum", {"a": 1, "b": 2}]]
    tools, *results = json.loads(
        box.run("node", client, "http://mcp.example:3001/mcp", json.dumps(calls)).check())
    assert "get-env" in tools
    assert results == ["Echo: hello there", 403, 403, "The sum of 1 and 2 is 3."]
