# SPDX-License-Identifier: Apache-2.0
"""check, explain and prove as a user runs them; the schema; and the corpus, offline."""

import csv
import json
import re
import shlex
from pathlib import Path

import jsonschema
import pytest
import yaml

from harness import process
from harness.clients import CURL
from harness.instance import OSBPF, endpoint, policy, policy_file
from harness.process import CAROL, ROOT

TREE = Path(__file__).resolve().parents[2]
SCHEMA = jsonschema.Draft7Validator(json.loads((TREE / "docs/policy.schema.json").read_text()))
REFUSED = {
    "substrate-demo.yaml": "as root",
    "substrate-integration.yaml": "as root",
    "openshell-content-guard.yaml": "external middleware",
}

READ_ONLY = """\
version: 1
filesystem_policy:
  read_only: [/usr/share]
network_policies:
  api:
    endpoints:
      - host: api.example
        port: 443
        access: read-only
    binaries: [{path: /usr/bin/curl}]
"""


def offline(*arguments, user=CAROL):
    """By default as a user who may not talk to a controller; and none runs."""
    return process.run(OSBPF, *arguments, user=user, env={"OSBPF_STATE_DIR": "/nonexistent"})


def corpus(shared):
    return sorted([*(shared / "corpus/policies").rglob("*.yaml"),
                   *(shared / "corpus/cases").glob("*.yaml"), *(shared / "recipes").glob("*.yaml")])


def test_check_locates_an_error_and_passes_a_warning():
    path = policy_file(READ_ONLY.replace("access", "acess"))
    refused = offline("check", path)
    assert refused.returncode == 2
    assert refused.stderr == f"{path}:9:9: unknown key `acess`; did you mean `access`?\n"

    warned = offline("check", policy_file(READ_ONLY.replace("api.example", "'*.co.uk'")))
    assert warned.check().startswith("ok")
    assert re.fullmatch(r".*:7:9: warning: .*public suffix.*\n", warned.stderr)


@pytest.mark.parametrize("question, status, start", [
    (f"--binary {CURL} --connect api.example:443", 0, "allow api ({}:7)"),
    ("--binary /usr/bin/wget --connect api.example:443", 1, "deny (no rule)"),
    (f"--binary /usr/bin/wget --binary {CURL} --connect api.example:443", 0, "allow api"),
    ("--connect api.example:443 --resolves-to 127.0.0.1", 1, "deny"),
    ("--request get https://api.example", 0, "allow api ({}:9)"),
    (f"--request POST https://api.example/a --binary {CURL}", 1, "deny api ({}:7)"),
    ("--read /usr/share/a", 0, "allow /usr/share ({}:3)"),
    ("--write /usr/share/a", 1, "deny /usr/share ({}:3)"),
    ("--exec /bin/sh", 0, "allow /usr:"),
    ("--read relative", 1, "deny (no rule)"),
    ("--socket /run/a.sock", 1, "deny"),
    ("--listen 80", 1, "deny"),
    ("--connect api.example", 2, ""),
    ("--request GET", 2, ""),
    ("--read /a --write /a", 2, ""),
])
def test_explain_gives_the_verdict_the_rule_and_its_line(question, status, start):
    path = policy_file(READ_ONLY)
    result = offline("explain", path, *question.split())
    assert result.returncode == status, result
    assert result.stdout.startswith(start.format(path)), result
    assert bool(result.stderr) == (status == 2), result


def test_explain_judges_a_tool_call():
    allow = {"method": "tools/call", "tool": "read", "arguments": {"path": "/a/**"}}
    path = policy_file(policy(endpoints=[
        endpoint("mcp.example", protocol="mcp", rules=[{"allow": allow}])]))
    for argument, verdict in ("/a/b", "allow"), ("/b", "deny"):
        result = offline("explain", path, "--json", "--request", "POST", "https://mcp.example",
                         "--tool", "read", "--arguments", json.dumps({"path": argument}))
        assert json.loads(result.stdout)["verdict"] == verdict, result


def test_explain_confirms_the_counterexample_as_printed():
    narrow = policy_file(READ_ONLY)
    wide = policy_file(READ_ONLY.replace(
        "access: read-only", "rules: [{allow: {method: PUT, path: \"/it's\", query: {a: b}}}]"))
    assert offline("prove", narrow, "--boundary", policy_file(READ_ONLY)).returncode == 0
    result = offline("prove", wide, "--boundary", narrow)
    assert result.returncode == 1, result
    question = shlex.split(result.stdout.split("osbpf explain POLICY ")[1])
    assert offline("explain", wide, *question).returncode == 0
    assert offline("explain", narrow, *question).returncode == 1
    as_json = json.loads(offline("prove", wide, "--boundary", narrow, "--json").stdout)
    assert as_json["counterexample"] == question

    other_user = policy_file(READ_ONLY + "process: {run_as_user: 7}")
    assert offline("prove", other_user, "--boundary", narrow).returncode == 3
    assert offline("prove", narrow, "--boundary", "/absent").returncode == 2


def test_a_loaded_fleet_is_searched(osbpf, sandbox, place):
    place("/data/records/a", "text")
    place.directory("/data/drop")
    reader = sandbox(read_only=["/data/records"], read_write=["/data/drop"])
    assert osbpf("prove", "--fleet").returncode == 0
    sender = sandbox(read_only=["/data/drop"], endpoints=[endpoint("out.example")])
    result = osbpf("prove", "--fleet")
    assert result.returncode == 1, result
    assert (f"{reader.name} reads /data/records, and {sender.name} can send it to out.example:443"
            in result.stdout)
    assert osbpf("prove", "--fleet", user=process.BOB).returncode == 0


def object_places(schema, path=()):
    """Each closed object of the schema: the keys that lead to it, and those that it takes."""
    if "$ref" in schema:
        schema = SCHEMA.schema["definitions"][schema["$ref"].rsplit("/", 1)[1]]
    if "properties" in schema:
        yield path, set(schema["properties"])
    children = {**schema.get("properties", {}), 0: schema.get("items"),
                "any_key": schema.get("additionalProperties")}
    for key, child in children.items():
        if isinstance(child, dict):
            yield from object_places(child, (*path, key))


def test_the_schema_and_the_compiler_know_the_same_keys():
    """The compiler lists the keys that it takes, when it is given one that resembles none."""
    places = dict(object_places(SCHEMA.schema))
    assert len(places) > 15
    for path, keys in places.items():
        document = {"z" * 30: 1}
        for depth, key in reversed(list(enumerate(path))):
            document = [document] if key == 0 else {key: document}
            siblings = places.get(path[:depth], ())
            if "host" in siblings:
                protocol = "graphql" if key.startswith("graphql") else "mcp"
                document = {"host": "a", "port": 1, "protocol": protocol,
                            "rules": [{"allow": {"method": "ping"}}], **document}
            elif "middleware" in siblings:
                document = {"middleware": "openshell/regex", "endpoints": {"include": ["a"]},
                            **document}
        listed = re.search("expected one of: (.*)", offline("check", policy_file(document)).stderr)
        assert listed and set(listed[1].split(", ")) == keys, path


def test_the_manual_and_the_examples_hold_valid_policies():
    manual = (TREE / "docs/policy.md").read_text()
    texts = re.findall(r"^```yaml\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    texts += [path.read_text() for path in (TREE / "examples/policies").glob("*.yaml")]
    assert len(texts) > 3
    for text in texts:
        SCHEMA.validate(yaml.safe_load(text))
        offline("check", policy_file(text)).check()


def test_the_corpus_compiles_and_is_within_itself(shared):
    assert len(corpus(shared)) > 50
    for path in corpus(shared):
        result = offline("check", path, "--backend", "landlock", user=ROOT)
        assert SCHEMA.is_valid(yaml.safe_load(path.read_text())) == (path.name not in REFUSED), path
        if path.name in REFUSED:
            assert result.returncode == 2
            assert re.match(rf"{path}:\d+:\d+: .*{REFUSED[path.name]}", result.stderr)
        else:
            result.check()
            proof = offline("prove", path, "--boundary", path, user=ROOT).check()
            assert proof.startswith("within")


def test_explain_gives_every_verdict_of_the_corpus(shared):
    with open(shared / "corpus/decisions.tsv", newline="") as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    assert len(rows) > 100
    for row in rows:
        authority = f"{row['host']}:{row['port']}"
        question = (["--connect", authority] if row["method"] == "-" else
                    ["--request", row["method"], f"https://{authority}{row['target']}"])
        result = offline("explain", shared / "corpus" / row["policy_file"],
                         "--binary", row["binary"], *question, user=ROOT)
        assert result.stdout.split()[:1] == [row["expected"]], (row, result)
        assert result.returncode == (row["expected"] == "deny")
