# SPDX-License-Identifier: Apache-2.0
"""The audit log, as `logs`, `top`, `metrics` and `run` show it."""

import contextlib
import errno
import json
import os
import pty
import re
import signal
import socket
import time

import pytest

from harness import BPF_LSM, wait_until
from harness.clients import CURL, PYTHON, outside
from harness.instance import endpoint, policy, policy_file
from harness.process import ALICE, BOB, ROOT
from harness.world import PROBE

# What OCSF 1.8.0 requires of every event, of each class, and of each object; "a|b" is either.
OCSF_EVENT = ["activity_id", "category_uid", "class_uid", "metadata", "severity_id", "time",
              "type_uid"]
OCSF_CLASSES = {0: [], 1001: ["actor", "device", "file"], 1007: ["actor", "device", "process"],
                4001: ["dst_endpoint|src_endpoint"], 4002: ["http_request|http_response"],
                4003: ["dst_endpoint|src_endpoint"], 5019: ["device"], 6002: ["app"]}
OCSF_OBJECTS = {"metadata": ["product", "version"], "product": ["name|uid"], "app": ["name|uid"],
                "device": ["type_id", "hostname|ip|name|uid"], "file": ["name", "type_id"],
                "actor": ["process|user"], "process": ["pid|uid"], "policy": ["name|uid"],
                "dst_endpoint": ["ip|domain|hostname|name|svc_name"], "query": ["hostname"],
                "url": ["url_string|path"], "firewall_rule": ["name|uid"]}

FLOOD = """
import socket, sys
for number in range(int(sys.argv[1])):
    with socket.socket() as client:
        client.connect_ex((sys.argv[2], 1000 + number % int(sys.argv[3])))
print(flush=True)
"""


def check_required(value, required):
    for choices in required:
        assert set(choices.split("|")) & value.keys(), (choices, value)
    for key, inner in value.items():
        if isinstance(inner, dict):
            check_required(inner, OCSF_OBJECTS.get(key, []))


def counted(events):
    return sum(event["count"] for event in events)


def skip_unless_files_are_logged(box):
    if box.status()["file_denials_logged"] == "none":
        pytest.skip("this kernel does not report Landlock's denials")


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


@pytest.fixture
def site(internet):
    return internet.site("api.example")


@pytest.fixture
def box(sandbox, site):
    return sandbox(endpoints=[endpoint(site, access="read-only")])


def test_network_events_are_valid_ocsf_and_say_who_what_and_why(osbpf, box, site):
    box.sh(f"curl -s {site.url}/seen?token=hush; curl -s -XPOST {site.url}/refused;"
           "! curl -s https://other.example")
    box.reload(endpoints=[site])
    assert box.curl("-XPOST", f"{site.url}/later").status == 200

    events = box.events()
    for event in events:
        check_required(event, OCSF_EVENT + OCSF_CLASSES[event["class_uid"]])
        assert event["type_uid"] == event["class_uid"] * 100 + event["activity_id"]
    assert {event["class_uid"] for event in events} == {4001, 4002, 4003, 5019, 6002}
    assert "hush" not in json.dumps(events)

    seen, refused, later = (event for event in events if event["class_uid"] == 4002)
    assert (seen["action_id"], seen["firewall_rule"]["name"]) == (1, "test")
    assert (refused["action_id"], refused["disposition_id"], refused["status_id"]) == (2, 2, 2)
    assert refused["http_request"]["url"]["url_string"] == f"{site.url}/refused"
    assert "not permitted" in refused["status_detail"]
    assert refused["actor"]["process"]["lineage"] == [os.path.realpath("/bin/sh"), CURL]
    assert (refused["policy"]["version"], later["policy"]["version"]) == ("1", "2")
    assert refused["policy"]["uid"] != later["policy"]["uid"]
    assert later["policy"]["uid"] in json.dumps(box.status())

    connect, = box.events("--denied", "--kind", "connect")
    assert connect["dst_endpoint"] == {"domain": "other.example", "port": 443}
    assert connect["actor"]["process"]["file"]["path"] == CURL


@pytest.mark.backend()
def test_file_and_exec_denials_are_logged(sandbox, place, backend):
    granted, secret = place("/data/granted", "a"), place("/secrets/a b\x1b[2J", "b")
    program = place("/secrets/tool", "#!/bin/sh\n")
    program.chmod(0o755)
    box = sandbox(read_only=["/data"])
    skip_unless_files_are_logged(box)
    outcomes = box.probes([("read", granted), ("read", secret), ("exec", program),
                           ("write", granted)])
    assert [bool(outcome.errno) for outcome in outcomes] == [False, True, True, True]
    assert outside.probe("read", secret).errno == 0

    read, executed, *written = box.events("--denied", "--kind", "file,exec")
    for event in read, executed, *written:
        check_required(event, OCSF_EVENT + OCSF_CLASSES[event["class_uid"]])
        assert event["actor"]["process"]["file"]["path"] == str(PROBE)
    assert (read["activity_name"], read["file"]["path"]) == ("Read", "/secrets/a b\\x1b[2J")
    assert executed["process"]["file"]["path"] == str(program)
    assert "\x1b" not in box.verb("logs").check()
    if backend == BPF_LSM:
        assert written[0]["file"]["path"] == str(granted)
        assert re.search(r"policy\d+\.yaml:\d+$", written[0]["firewall_rule"]["name"])


def test_an_instance_logs_only_its_own_sandboxes(osbpf, sandbox, new_osbpf, place):
    secret = place("/secrets/only-theirs", "b")
    ours, theirs = sandbox(), new_osbpf().start().sandbox()
    skip_unless_files_are_logged(ours)
    assert ours.probe("getpid").errno == 0
    assert theirs.probe("read", secret).errno == errno.EACCES
    assert str(secret) in theirs.verb("logs").check()
    assert str(secret) not in osbpf("logs", user=ROOT).check()


def test_a_member_sees_only_their_own(osbpf, sandbox):
    for user in ALICE, BOB:
        sandbox(name="same", user=user).probe("connect", f"uid{user.uid}.example", 80)

    alices, bobs = f"uid{ALICE.uid}.example", f"uid{BOB.uid}.example"
    for verb in ["logs"], ["logs", "--summary"], ["top", "--json"]:
        assert alices in osbpf(*verb).check() and bobs not in osbpf(*verb).check()
        assert alices in osbpf(*verb, user=ROOT).check() and bobs in osbpf(*verb, user=ROOT).check()
    assert osbpf("logs", f"{BOB.uid}/same").check() == ""
    assert alices not in osbpf("logs", f"{BOB.uid}/same", user=ROOT).check()
    assert "only root" in osbpf("logs", "--verify").stderr
    assert "only root" in osbpf("audit", "--max-size", 2).stderr
    assert outside.probe("list", osbpf.state_dir / "audit").errno == errno.EACCES


def test_filters_and_summary(box, site):
    box.curl(f"{site.url}/early")
    between = f"@{time.time()}"
    box.curl("-XPOST", f"{site.url}/late", f"{site.url}/late")

    def paths(*filters):
        return {event["http_request"]["url"]["path"]
                for event in box.events("--kind", "request", *filters)}

    assert paths() == paths("--since", "1h30m") == {"/early", "/late"}
    assert paths("--since", between) == paths("--denied") == {"/late"}
    assert paths("--until", between) == paths("--verdict", "allowed,failed") == {"/early"}
    assert paths("--since", "2200-01-01T00:00:00Z") == paths("--until", "2001-01-01") == set()

    summary, = box.events("--summary")
    assert summary["counts"]["request"] == {"allowed": 1, "denied": 2, "audited": 0, "failed": 0}
    assert summary["violations"] == [{"what": f"denied POST {site.url}/late by {CURL}", "count": 2}]


@pytest.mark.parametrize("arguments, words", [
    (["--since", "soon"], "not a time"), (["--since", "5"], "not a time"),
    (["--since", "@1e99"], "not a time"), (["--kind", "files"], "not a kind"),
    (["--follow", "--summary"], "neither"), (["--verify", "x"], "whole log"),
    (["no-such-user/x"], "no user")])
def test_bad_arguments(osbpf, arguments, words):
    result = osbpf("logs", *arguments)
    assert (result.returncode, words in result.stderr) == (2, True), result


@pytest.mark.parametrize("user", [ALICE, ROOT], ids=["member", "root"])
def test_follow(osbpf, box, site, user):
    box.curl("-XPUT", site.url)
    follower = osbpf.popen("logs", box.name, "--denied", "--follow", user=user)
    assert "PUT" in follower.stdout.readline()
    box.curl("-XDELETE", site.url)
    assert "DELETE" in follower.stdout.readline()


def test_a_flood_folds_and_is_all_accounted_for(box, site):
    box.run(PYTHON, "-c", FLOOD, 20000, site.address, 2).check()
    denials = box.events("--denied")
    assert counted(denials) + counted(box.events("--kind", "lost")) == 20000
    assert len(denials) < 1000


def test_a_flood_cannot_hide_another_sandbox(new_osbpf, site):
    osbpf = new_osbpf().start()
    osbpf("audit", "--max-size", 2, user=ROOT).check()
    loud, quiet = osbpf.sandbox(), osbpf.sandbox()
    assert quiet.probe("connect", site.address, 1).errno == errno.EACCES
    loud.run(PYTHON, "-c", FLOOD, 60000, site.address, 60000).check()
    assert "over its quota" in loud.verb("logs").check()

    flooder = loud.popen(PYTHON, "-c", "print(flush=True); input()" + FLOOD, 30000, site.address, 9)
    flooder.stdout.readline()
    prober = quiet.prober()
    with stopped(osbpf.pid("controller")):
        flooder.stdin.write("\n")
        flooder.stdin.flush()
        flooder.stdout.readline()
        assert prober("connect", site.address, 2).errno == errno.EACCES

    assert [event["dst_endpoint"]["port"] for event in quiet.events("--denied")] == [1, 2]
    lost = counted(loud.events("--kind", "lost"))
    assert lost > 0 and lost + counted(loud.events("--denied")) == 90000
    assert f"{lost} events were lost" in loud.verb("logs", "--denied").stderr


def test_queued_events_survive_the_controller(new_osbpf, site):
    osbpf = new_osbpf().start()
    box = osbpf.sandbox(endpoints=[endpoint(site, access="read-only")])
    prober = box.prober()
    client = box.popen(PYTHON, "-c", f"""
import http.client
connection = http.client.HTTPSConnection("{site.name}")
connection.connect()
print(flush=True); input()
connection.request("POST", "/queued")
print(connection.getresponse().status, flush=True)""")
    client.stdout.readline()

    controller = osbpf.pid("controller")
    with stopped(controller):
        client.stdin.write("\n")
        client.stdin.flush()
        assert client.stdout.readline() == "403\n"
        os.kill(controller, signal.SIGKILL)
    wait_until(lambda: not osbpf.pids("controller") + osbpf.pids("proxy"), "the end")
    assert prober("connect", site.address, 81).errno == errno.EACCES

    osbpf.start()
    denials = box.verb("logs", "--denied").check()
    assert denials.count(f"{site.url}/queued") == denials.count(f"{site.address}:81") == 1
    assert "intact" in osbpf("logs", "--verify", user=ROOT).check()


def test_root_reads_and_verifies_with_no_controller(new_osbpf):
    osbpf = new_osbpf().start()
    osbpf.sandbox().probe("connect", "telltale.example", 80)
    osbpf("shutdown", user=ROOT).check()
    assert "telltale.example:80" in osbpf("logs", "--denied", user=ROOT).check()
    assert json.loads(osbpf("logs", "--verify", "--json", user=ROOT).check())["intact"]
    assert not osbpf.pids("controller")

    segment, = (osbpf.state_dir / "audit").glob("*.log")
    segment.write_bytes(segment.read_bytes().replace(b"telltale", b"harmless"))
    result = osbpf("logs", "--verify", user=ROOT)
    assert (result.returncode, "was changed" in result.stderr) == (1, True), result


def test_syslog_gets_each_record_and_never_stalls_the_controller(new_osbpf, workdir, site):
    osbpf = new_osbpf().start()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as daemon:
        daemon.bind(str(workdir / "log"))
        osbpf("audit", "--syslog", workdir / "log", user=ROOT).check()
        osbpf("shutdown", user=ROOT).check()
        box = osbpf.start().sandbox()
        box.probe("connect", site.address, 81)
        while b"DENIED" not in (message := daemon.recv(4096)):
            pass
        assert re.match(rf"<84>osbpf: \d+ \S+ {box.name} DENIED connect", message.decode())

        box.run(PYTHON, "-c", FLOOD, 2000, site.address, 2000).check()
        assert re.search(r"^osbpf_syslog_dropped_total [1-9]", osbpf("metrics").check(), re.M)


def test_metrics(osbpf, box, site, workdir):
    box.curl("-XPOST", site.url, site.url)
    osbpf("metrics", "-o", "osbpf.prom").check()
    lines = (workdir / "osbpf.prom").read_text().splitlines()
    assert all(re.fullmatch(r'# (HELP|TYPE) \w+ .+|\w+(\{(\w+="[\w.-]*",?)+\})? \d+', line)
               for line in lines)
    assert (f'osbpf_events_total{{sandbox="{box.name}",owner="{ALICE.uid}",kind="request",'
            'verdict="denied"} 2') in lines


def test_top_shows_a_denial_as_it_happens_and_restores_the_terminal(osbpf, box, site):
    ours, theirs = pty.openpty()
    top = osbpf.popen("top", stdin=theirs, stdout=theirs)

    def read_until(wanted, seen=b""):
        while wanted.encode() not in seen:
            seen += os.read(ours, 4096)

    read_until(box.name)
    box.curl("-XPOST", f"{site.url}/live")
    read_until(f"POST {site.url}/live")
    os.write(ours, b"q")
    read_until("\x1b[?1049l")
    assert top.wait() == 0
    os.close(ours)
    os.close(theirs)


def test_run_says_what_was_denied_and_its_advice_works(osbpf, site):
    document = policy(endpoints=[endpoint(site, access="read-only")])

    def run(*arguments):
        text = json.dumps(document, default=str)[:-2] + "".join(rules) + "}}"
        return osbpf("run", "--policy", policy_file(text), "--", CURL, "-sf", *arguments)

    rules = []
    assert run(site.url).stderr == ""
    refused = run("-XPOST", f"{site.url}/new")
    assert refused.returncode == 22 and f"denied POST {site.url}/new by {CURL}" in refused.stderr
    rules.append(", advised: " + re.search(r"network_policies: (.*)", refused.stderr)[1])
    assert run("-XPOST", f"{site.url}/new").returncode == 0
    assert run("-XPOST", f"{site.url}/other").returncode == 22

    many = run(*(f"https://host{number}.example" for number in range(20))).stderr
    assert len(many.splitlines()) <= 10 and "osbpf logs" in many
