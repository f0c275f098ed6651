# SPDX-License-Identifier: Apache-2.0
"""Providers: the workload holds a placeholder, and only the bound endpoint sees the secret."""

import base64
import gzip
import json
import os
import signal
import stat
import threading
import urllib.parse
import zlib
from pathlib import Path

import pytest

from harness import EXAMPLES, registries, wait_until
from harness.clients import CURL, PYTHON
from harness.instance import endpoint
from harness.process import BOB
from harness.providers import (PLACEHOLDER, SECRET, Providers, WebSocketClient, WebSocketEcho,
                               profile)
from harness.web import Response

BEARER = ("-H", f"Authorization: Bearer {PLACEHOLDER}")
ATTACHED = ["--provider", "mock"]
QUOTED = urllib.parse.quote(SECRET, safe="")


@pytest.fixture
def providers(osbpf):
    with Providers(osbpf) as added:
        yield added


@pytest.fixture
def site(internet):
    return internet.site("api.example", http2=True)


@pytest.fixture
def box(sandbox, providers, site):
    providers.add(profile(site)).check()
    return sandbox(args=ATTACHED)


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_secret_replaces_placeholder_in_headers_path_and_query(box, site, version):
    assert box.run("printenv", "API_KEY").check() == PLACEHOLDER + "\n"

    reply = box.curl(version, "-u", f"me:{PLACEHOLDER}", "-H", f"X-Key: {PLACEHOLDER}",
                     "-b", f"c={PLACEHOLDER}", "-d", PLACEHOLDER,
                     f"{site.url}/bot{PLACEHOLDER}/x?k={urllib.parse.quote(PLACEHOLDER)}")
    [request] = site.requests
    assert request.target == f"/bot{QUOTED}/x?k={QUOTED}"
    assert request.headers["X-Key"] == SECRET
    assert base64.b64decode(request.headers["Authorization"][6:]).decode() == f"me:{SECRET}"
    assert request.headers["Cookie"] == f"c={PLACEHOLDER}"
    assert request.body.decode() == PLACEHOLDER
    assert reply.body == f"POST /bot{PLACEHOLDER}/x?k={PLACEHOLDER}"


def test_secret_goes_only_to_bound_host_path_and_program(sandbox, providers, internet, site, place):
    other = internet.site("other.example")
    unbound_curl = place("/usr/local/bin/fetch", Path(CURL))
    providers.add(profile(endpoint(site, path="/v1/**", access="full"))).check()
    box = sandbox(endpoints=[endpoint(site, access="read-only"), other],
                  binaries=[CURL, unbound_curl], args=ATTACHED)

    for url, program in [(other.url, CURL), (f"{site.url}/v2/x", CURL),
                         (f"{site.url}/v1/../v2/x", CURL), (f"{site.url}/v1/x", unbound_curl)]:
        refused = box.curl(*BEARER, url, program=program)
        assert (refused.status, refused.json()["error"]) == (403, "credential_endpoint_mismatch")
        assert box.curl(url, program=program).status == 200
    assert not any(request.headers["Authorization"] for request in site.requests + other.requests)
    box.denial("other.example", "API_KEY")

    assert box.curl(*BEARER, f"{site.url}/v1/x").status == 200
    assert site.requests[-1].headers["Authorization"] == f"Bearer {SECRET}"


def test_run_with_a_provider_never_passes_the_real_value(osbpf, providers, site):
    providers.add(profile(site)).check()
    shown = osbpf("run", *ATTACHED, "--env", "API_KEY", "--", "sh", "-c",
                  f'echo $API_KEY; curl -s -H "X-Key: $API_KEY" {site.url}',
                  env={"API_KEY": SECRET}).check()
    assert shown == f"{PLACEHOLDER}\nGET /"
    assert site.requests[0].headers["X-Key"] == SECRET


def test_unknown_placeholder_and_stripped_tls_fail(box, site):
    unknown = box.curl("-H", "X-Key: openshell:resolve:env:OTHER", site.url)
    assert (unknown.status, unknown.json()["error"]) == (500, "credential_unavailable")
    plain = box.curl(*BEARER, f"http://{site.name}:443/")
    assert (plain.status, plain.json()["error"]) == (403, "credential_endpoint_mismatch")
    assert site.connections == 0


@pytest.mark.parametrize("port, fields, sent", [
    (8000, {"ports": [8000]}, False),
    (80, {"ports": [80, 443]}, False),
    (80, {"ports": [80]}, True),
    (8000, {"ports": [8000], "allow_plaintext_credentials": True}, True),
])
def test_only_the_profile_can_choose_plain_http(sandbox, providers, internet, port, fields, sent):
    site = internet.site("api.example", tls=False, port=port)
    providers.add(profile({"host": site.name, "access": "full", **fields})).check()
    box = sandbox(args=ATTACHED)

    assert box.curl(site.url).status == 200
    reply = box.curl(*BEARER, site.url)
    assert (site.requests[-1].headers["Authorization"] == f"Bearer {SECRET}") == sent
    assert ("allow_plaintext_credentials" in reply.body) != sent


def test_placeholders_cannot_multiply_without_bound(sandbox, providers, site):
    providers.add(profile(site), API_KEY="k" * 8000).check()
    box = sandbox(args=ATTACHED)

    assert box.curl("-H", f"X-Key: {f'{PLACEHOLDER} ' * 2}", site.url).status == 200
    assert site.requests[0].headers["X-Key"] == " ".join(["k" * 8000] * 2)
    assert box.curl("-H", f"X-Key: {f'{PLACEHOLDER} ' * 20}", site.url).status == 413
    assert len(site.requests) == 1


def test_policy_binds_a_profile_without_endpoints(sandbox, providers, internet, site):
    other = internet.site("other.example")
    providers.add(profile(binaries=())).check()
    box = sandbox(endpoints=[endpoint(site, access="full", credential_binding={"provider": "mock"}),
                             other], args=ATTACHED)
    assert box.curl(*BEARER, other.url).status == 403
    assert box.curl(*BEARER, site.url).status == 200
    assert site.requests[0].headers["Authorization"] == f"Bearer {SECRET}"


def test_bodies_are_rewritten_by_opt_in(sandbox, providers, site):
    secret = 'made-up "quoted" &secret'
    providers.add(profile(endpoint(site, access="full", request_body_credential_rewrite=True)),
                  API_KEY=secret).check()
    box = sandbox(args=ATTACHED)

    def post(content_type, body):
        return box.curl("-H", f"Content-Type: {content_type}", "--data-binary", "@-", site.url,
                        input=body).status

    assert post("application/json", json.dumps({"key": PLACEHOLDER})) == 200
    assert site.requests[-1].json() == {"key": secret}
    assert post("application/x-www-form-urlencoded",
                urllib.parse.urlencode({"key": PLACEHOLDER})) == 200
    assert urllib.parse.parse_qs(site.requests[-1].body.decode()) == {"key": [secret]}
    assert post("application/octet-stream", PLACEHOLDER) == 200
    assert site.requests[-1].body.decode() == PLACEHOLDER

    large = " " * 300_000
    assert post("text/plain", PLACEHOLDER + large) == 500
    assert post("text/plain", large) == 200
    assert site.requests[-1].body.decode() == large


def bytewise(data):
    return (data[i:i + 1] for i in range(len(data)))


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_echoes_get_the_placeholder_back(box, site, version):
    text, padding = f"<{SECRET}>".encode(), "." * 2_000_000
    replies = {
        "/whole": lambda: Response(text),
        "/lower": lambda: Response(text.lower()),
        "/upper": lambda: Response(text.upper()),
        "/pieces": lambda: Response(bytewise(text)),
        "/gzip": lambda: Response(bytewise(gzip.compress(text[:9]) + gzip.compress(text[9:])),
                                  headers={"Content-Encoding": "gzip"}),
        "/deflate": lambda: Response(zlib.compress(text), headers={"Content-Encoding": "deflate"}),
        "/escaped": lambda: Response(text.replace(b"/", b"\\/")),
    }
    site.handler = lambda request: replies[request.path]()
    for path in replies:
        assert box.curl(version, "--compressed", site.url + path).body == f"<{PLACEHOLDER}>", path
    assert {request.headers["Accept-Encoding"] for request in site.requests} == {"identity"}

    site.handler = lambda request: Response(padding + SECRET)
    assert box.curl(version, site.url).body == padding + PLACEHOLDER

    site.handler = lambda request: Response("", 302, {"Location": f"/?k={QUOTED}"}, {"T": SECRET})
    shown = box.curl(version, "-D-", site.url).body
    assert f"/?k={PLACEHOLDER}" in shown and "0123456789" not in shown

    site.handler = lambda request: Response(request.headers["Authorization"][6:])
    echoed = box.curl(version, "-u", f"me:{PLACEHOLDER}", site.url).body
    assert base64.b64decode(echoed).decode() == f"me:{PLACEHOLDER}"


def test_binary_echoes_keep_their_length(box, site):
    message = b"\0\0\0\0" + bytes([len(SECRET)]) + SECRET.encode()
    for content_type in ("application/octet-stream", "application/grpc"):
        site.handler = lambda request: Response(bytewise(message * 2),
                                                headers={"Content-Type": content_type})
        expected = message[:5].decode() + PLACEHOLDER[:len(SECRET)]
        assert box.curl(site.url).body == expected * 2


def test_unreadable_response_is_not_passed_on(box, site):
    site.handler = lambda request: Response(SECRET, headers={"Content-Encoding": "br"})
    refused = box.curl(site.url)
    assert (refused.status, refused.json()["error"]) == (502, "response_unreadable")

    site.handler = lambda request: Response(gzip.compress(SECRET.encode() * 9)[:-12],
                                            headers={"Content-Encoding": "gzip"})
    cut = box.curl(site.url)
    assert cut.exit_status != 0 or cut.status == 502
    assert "0123456789" not in cut.body


def test_attach_rotate_detach_and_remove_on_a_live_sandbox(osbpf, sandbox, providers, site):
    providers.add(profile(site)).check()
    box = sandbox(endpoints=[endpoint(site, access="full")])
    shell = box.popen("sh")

    def key_seen():
        print(f"curl -so/dev/null -w'%{{http_code}}\\n' -H'X-Key: {PLACEHOLDER}' {site.url}",
              file=shell.stdin, flush=True)
        status = int(shell.stdout.readline())
        return site.requests[-1].headers["X-Key"] if status == 200 else status

    assert key_seen() == 500
    osbpf("provider", "attach", box.name, "mock").check()
    assert key_seen() == SECRET
    providers.add(profile(site), API_KEY="made-up-second-secret").check()
    assert key_seen() == "made-up-second-secret"
    box.reload(endpoints=[endpoint(site, access="read-only")])
    assert key_seen() == "made-up-second-secret"
    osbpf("provider", "detach", box.name, "mock").check()
    assert key_seen() == 500
    osbpf("provider", "attach", box.name, "mock").check()
    osbpf("provider", "remove", "mock").check()
    assert key_seen() == 500
    assert json.loads(osbpf("provider", "list", "--json").check()) == []


def test_stream_flows_survives_rotation_and_ends_at_revocation(osbpf, sandbox, providers, site):
    steps = threading.Semaphore(0)

    def events():
        for _ in range(3):
            yield f"data: {SECRET}\n".encode()
            steps.acquire(timeout=60)

    site.handler = lambda request: Response(events(), headers={"Content-Type": "text/event-stream"})
    providers.add(profile(site)).check()
    box = sandbox(endpoints=[endpoint(site, access="full")], args=ATTACHED)
    client = box.popen(CURL, "-sN", *BEARER, site.url)
    assert client.stdout.readline() == f"data: {PLACEHOLDER}\n"

    providers.add(profile(site), API_KEY="made-up-second-secret").check()
    steps.release()
    assert client.stdout.readline() == f"data: {PLACEHOLDER}\n"

    osbpf("provider", "detach", box.name, "mock").check()
    steps.release(2)
    assert client.stdout.read() == ""
    assert client.wait() != 0


def test_rotation_that_a_sandbox_cannot_take_changes_nothing(sandbox, providers, internet, site):
    providers.add(profile(site)).check()
    box = sandbox(endpoints=[endpoint("opaque.example", tls="skip")], args=ATTACHED)
    refused = providers.add(profile(site, endpoint("opaque.example", access="full")),
                            API_KEY="made-up-second-secret")
    assert refused.returncode == 2 and box.name in refused.stderr
    box.reload()
    assert box.curl(*BEARER, site.url).status == 200
    assert site.requests[0].headers["Authorization"] == f"Bearer {SECRET}"


def test_secrets_change_even_if_the_policy_no_longer_compiles(osbpf, sandbox, providers, site,
                                                              place):
    providers.add(profile(site)).check()
    needed = place("/data/needed")
    box = sandbox(read_only=[needed], landlock={"compatibility": "hard_requirement"},
                  args=ATTACHED)
    shell = box.popen("sh", "-c", f"echo; while read -r _; do curl -so/dev/null "
                      f"-w'%{{http_code}}\\n' -H'X-Key: {PLACEHOLDER}' {site.url}; done")
    shell.stdout.readline()
    needed.rename("/data/moved")

    providers.add(profile(site), API_KEY="made-up-second-secret").check()
    print(file=shell.stdin, flush=True)
    assert shell.stdout.readline() == "200\n"
    assert site.requests[0].headers["X-Key"] == "made-up-second-secret"

    assert "lost the secrets" in osbpf("provider", "remove", "mock").stderr
    print(file=shell.stdin, flush=True)
    assert shell.stdout.readline() == "500\n"
    Path("/data/moved").rename(needed)


def test_secret_is_stored_for_root_and_shown_nowhere(osbpf, box, site):
    assert box.curl(*BEARER, f"{site.url}/{PLACEHOLDER}?k={PLACEHOLDER}").status == 200
    shown = [box.verb("logs").check(), box.verb("logs", "--json").check(),
             box.verb("status").check(), box.verb("status", "--json").check(),
             osbpf("provider", "list").check(), osbpf("provider", "list", "--json").check(),
             box.run("env").check()]
    assert "API_KEY" in shown[0] and "_provider_mock" in shown[2]
    assert not any("0123456789" in text for text in shown)

    [holder] = [path for path in osbpf.state_dir.rglob("*")
                if path.is_file() and "bpf" not in path.relative_to(osbpf.state_dir).parts
                and SECRET.encode() in path.read_bytes()]
    for path in (holder, holder.parent, holder.parent.parent):
        assert (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode) & 0o077) == (0, 0)


def test_providers_belong_to_their_owner(osbpf, box, sandbox, site):
    bobs = sandbox(user=BOB, args=["--workdir", "/mnt"])
    assert json.loads(osbpf("provider", "list", "--json", user=BOB).check()) == []
    assert osbpf("provider", "attach", bobs.name, "mock", user=BOB).returncode == 2
    assert osbpf("provider", "attach", bobs.name, "../61001/mock", user=BOB).returncode == 2
    assert osbpf("provider", "remove", "mock", user=BOB).returncode == 1
    assert box.curl(*BEARER, site.url).status == 200


def test_two_providers_cannot_share_a_variable(osbpf, box, providers, site):
    providers.add(profile(site), name="second").check()
    refused = osbpf("provider", "attach", box.name, "second")
    assert refused.returncode == 2 and "both set API_KEY" in refused.stderr


def test_secrets_that_would_overload_the_proxy_are_refused(osbpf, box, providers, site):
    proxy = osbpf.pids("proxy")
    for count, status in [(32, 2), (8, 0)]:
        variables = [f"LONG_{number}" for number in range(count)]
        providers.add(profile(site, variables=["LONG_0"], env_vars=variables), name="long",
                      LONG_0="k" * 16000).check()
        done = osbpf("provider", "attach", box.name, "long")
        assert done.returncode == status and ("KiB of secrets" in done.stderr) == bool(status)
    assert box.curl(*BEARER, site.url).status == 200 and osbpf.pids("proxy") == proxy


def test_bad_input_names_its_cause(providers, site):
    for source, secrets, words in [
        (profile(site), {"OTHER": "x"}, "API_KEY is not set"),
        (profile(site), {"API_KEY": "made-up-secret\r"}, "line break"),
        (profile(site, env_var=["X"]), {}, "env_vars"),
        (profile(endpoint(site.name, port=0)), {}, "port"),
        (profile(endpoint(site, tls="skip")), {}, "allow_uninspected_credentials"),
        ({"version": 1, "network_policies": {}}, {}, "this is a policy"),
    ]:
        refused = providers.add(source, **secrets)
        assert refused.returncode == 2 and words in refused.stderr, refused


def add_with_made_up_secrets(providers, path):
    import yaml

    credentials = yaml.safe_load(path.read_text()).get("credentials", [])
    return providers.add(path, UNUSED="", **{name: SECRET for credential in credentials
                                             for name in credential.get("env_vars", [])})


def test_starter_profiles_load(sandbox, providers):
    paths = sorted((EXAMPLES / "providers").glob("*.yaml"))
    assert paths
    for path in paths:
        add_with_made_up_secrets(providers, path).check()
        policies = [EXAMPLES / folder / path.name for folder in ("agents", "policies")]
        box = sandbox(*filter(Path.exists, policies), args=ATTACHED)
        box.verb("unload").check()


@pytest.mark.parametrize("login, expected", [("me:$GITHUB_TOKEN", f"me:{SECRET}"),
                                             ("$GITHUB_TOKEN", f"{SECRET}:")])
def test_git_pushes_with_a_placeholder(sandbox, providers, internet, scratch, login, expected):
    site = registries.git(internet, "github.com", scratch())
    serve, wanted = site.handler, "Basic " + base64.b64encode(expected.encode()).decode()
    site.handler = lambda request: (serve(request) if request.headers["Authorization"] == wanted
                                    else Response("", 401, {"WWW-Authenticate": "Basic realm=x"}))
    providers.add(EXAMPLES / "providers/github.yaml", GH_TOKEN=SECRET).check()
    box = sandbox(EXAMPLES / "policies/github-push.yaml", args=ATTACHED)

    assert box.run("git", "clone", f"{site.url}/team/project.git").returncode != 0
    box.sh(f"""git clone https://{login}@github.com/team/project.git; cd project
               git -c user.name=A -c user.email=a@example.com commit --allow-empty -m second
               git push""").check()
    assert "POST /team/project.git/git-receive-pack" in site.seen


def test_npm_installs_with_a_placeholder(sandbox, providers, internet, place):
    registry = registries.npm(internet)
    providers.add(EXAMPLES / "providers/npm.yaml", NPM_TOKEN=SECRET).check()
    place(".npmrc", "//registry.npmjs.org/:_authToken=${NPM_TOKEN}\n")
    output = sandbox(args=ATTACHED).sh("npm install @scope/greeter; node_modules/.bin/greeter")
    assert registries.GREETING in output.check()
    assert registry.requests[0].headers["Authorization"] == f"Bearer {SECRET}"


def test_secrets_come_back_after_a_crash_and_stay_out_of_core_files(new_osbpf, site):
    osbpf = new_osbpf().start()
    Providers(osbpf).add(profile(site)).check()
    box = osbpf.sandbox(args=ATTACHED)

    for program in ("proxy", "controller"):
        pid = osbpf.pid(program)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: pid not in osbpf.pids(program), f"the {program} to die")
        osbpf.start()
        wait_until(lambda: box.curl(*BEARER, site.url).status == 200, "the proxy")
        assert site.requests.pop().headers["Authorization"] == f"Bearer {SECRET}"

    # The kernel gives root the files of a process that cannot be dumped.
    status = Path(f"/proc/{osbpf.pid('proxy')}/status")
    assert "Uid:\t0\t" not in status.read_text() and status.stat().st_uid == 0


def test_published_profiles_load_or_say_why_not(sandbox, providers, shared):
    for path in sorted((shared / "corpus/providers").glob("*.yaml")):
        added, text = add_with_made_up_secrets(providers, path), path.read_text()
        if "token_grant:" in text:
            assert added.returncode == 2 and "token_grant is not supported" in added.stderr
            continue
        added.check()
        assert ("does not renew" in added.stderr) == ("strategy:" in text)
        sandbox(args=ATTACHED).verb("unload").check()


def test_websocket_handshake_text_and_echoes(osbpf, sandbox, providers, internet):
    server = WebSocketEcho(internet, "ws.example", lambda request: request.headers["X-Key"])
    rules = dict(protocol="websocket", access="full")
    providers.add(profile(endpoint(server.name, **rules))).check()
    box = sandbox(args=ATTACHED)

    client = WebSocketClient(box, server.url, **{"X-Key": PLACEHOLDER})
    assert server.requests[0].headers["X-Key"] == SECRET
    assert client.receive() == PLACEHOLDER
    assert client.send(PLACEHOLDER) == PLACEHOLDER

    providers.add(profile(endpoint(server.name, **rules, websocket_credential_rewrite=True)))
    client = WebSocketClient(box, server.url, **{"X-Key": "no placeholder"})
    client.receive()
    assert client.send(json.dumps([PLACEHOLDER])) == json.dumps([PLACEHOLDER])
    assert client.send(PLACEHOLDER.encode()) == PLACEHOLDER
    assert client.send("openshell:resolve:env:OTHER") == 1008
    assert server.messages == [PLACEHOLDER, json.dumps([SECRET]), PLACEHOLDER.encode()]


AWS_KEYS = {"AWS_ACCESS_KEY_ID": "AKIAMADEUPMADEUP", "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_SESSION_TOKEN": "made-up-session-token"}
AWS_CLIENT = """
import botocore.session, sys
def client(service):
    return botocore.session.get_session().create_client(
        service, region_name="eu-west-1", endpoint_url=sys.argv[1], verify=sys.argv[2])
s3 = client("s3")
s3.put_object(Bucket="b", Key="a b+c:d/\\u00e9", Body=b"x" * 100000, Metadata={"note": "a  b"})
s3.get_object(Bucket="b", Key="k", Range="bytes=0-1", ResponseContentType="a/b c+d")
client("lambda").invoke(FunctionName="arn:aws:lambda:eu-west-1:1:function:f", Payload=b"{}")
"""


def expected_signature(request, service):
    """As AWS's own library signs what arrived."""
    from botocore import auth, awsrequest, credentials

    names = request.headers["Authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    aws = awsrequest.AWSRequest(request.method, f"https://api.example{request.target}",
                                {name: request.headers[name] for name in names}, request.body)
    aws.context["timestamp"] = request.headers["X-Amz-Date"]
    signer = (auth.S3SigV4Auth if service == "s3" else auth.SigV4Auth)(
        credentials.Credentials(*AWS_KEYS.values()), service, "eu-west-1")
    return signer.signature(signer.string_to_sign(aws, signer.canonical_request(aws)), aws)


def test_aws_requests_are_signed_again(sandbox, providers, internet):
    site = internet.site("api.example", lambda request: Response(""))
    signing = dict(access="full", credential_signing="sigv4", signing_region="eu-west-1")
    providers.add(profile(endpoint(site, path="/b/**", signing_service="s3", **signing),
                          endpoint(site, path="/2015-03-31/**", signing_service="lambda",
                                   **signing), variables=AWS_KEYS), **AWS_KEYS).check()
    box = sandbox(args=ATTACHED)
    bundle = box.run("printenv", "SSL_CERT_FILE").check().strip()
    box.run(PYTHON, "-c", AWS_CLIENT, site.url, bundle).check()
    assert box.curl("-H", "X-Amz-Meta-K: openshell:resolve:env:AWS_SECRET_ACCESS_KEY",
                    "-d", "unsigned by the client", f"{site.url}/b/k").status == 200

    for request, service in zip(site.requests, ["s3", "s3", "lambda", "s3"], strict=True):
        authorization = request.headers["Authorization"]
        assert "Credential=AKIAMADEUPMADEUP/" in authorization
        assert authorization.endswith(expected_signature(request, service))
        assert request.headers["X-Amz-Security-Token"] == AWS_KEYS["AWS_SESSION_TOKEN"]
        assert SECRET not in str(request.headers)

    chunk_signed = "X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
    assert box.curl("-H", chunk_signed, "-d", "x", f"{site.url}/b/k").status == 403
