# SPDX-License-Identifier: Apache-2.0
"""Mock package registries and a git server, real enough for the real clients."""

import hashlib
import io
import json
import tarfile
import urllib.parse
import zipfile

from .process import run
from .web import Response

GREETING = "hello from the package"
NOT_FOUND = Response(status=404)


def _wheel():
    files = {"greeter.py": f"print({GREETING!r})\n",
             "greeter-1.0.dist-info/METADATA":
                 "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
             "greeter-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
             "greeter-1.0.dist-info/RECORD": ""}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def _tarball(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def _serve_paths(responses):
    return lambda request: responses.get(urllib.parse.unquote(request.path), NOT_FOUND)


def pypi(internet):
    """Offers the module `greeter`. Returns the index's site and the files' site."""
    wheel, path = _wheel(), "/packages/greeter-1.0-py3-none-any.whl"
    files = internet.site("files.pythonhosted.org", _serve_paths({path: Response(wheel)}))
    link = f'<a href="{files.url}{path}#sha256={hashlib.sha256(wheel).hexdigest()}">wheel</a>'
    page = Response(f"<!DOCTYPE html>{link}", headers={"Content-Type": "text/html"})
    return internet.site("pypi.org", _serve_paths({"/simple/greeter/": page})), files


def npm(internet):
    """Offers `greeter` and `@scope/greeter`, each with the command `greeter`."""
    responses = {}
    site = internet.site("registry.npmjs.org", _serve_paths(responses))
    for name in ("greeter", "@scope/greeter"):
        manifest = {"name": name, "version": "1.0.0", "bin": {"greeter": "cli.js"}}
        tarball = _tarball({"package/package.json": json.dumps(manifest),
                            "package/cli.js": f"#!/usr/bin/env node\nconsole.log({GREETING!r})\n"})
        path = f"/{name}/-/greeter-1.0.0.tgz"
        dist = {"tarball": site.url + path, "shasum": hashlib.sha1(tarball).hexdigest()}
        responses[path] = Response(tarball)
        responses[f"/{name}"] = Response.json({"name": name, "dist-tags": {"latest": "1.0.0"},
                                               "versions": {"1.0.0": {**manifest, "dist": dist}}})
    return site


def git(internet, name, directory):
    """Serves the repository `directory`/team/project.git, which has a README, and takes pushes."""
    run("sh", "-ec", """
        git init -q -b main seed
        echo first >seed/README
        git -C seed add README
        git -C seed -c user.name=Seed -c user.email=seed@example.com commit -qm first
        git clone -q --bare -c http.receivepack=true seed team/project.git""",
        cwd=directory).check()

    def backend(request):
        variables = {"GIT_PROJECT_ROOT": directory, "GIT_HTTP_EXPORT_ALL": 1,
                     "REQUEST_METHOD": request.method, "PATH_INFO": request.path,
                     "QUERY_STRING": request.target.partition("?")[2],
                     "CONTENT_TYPE": request.headers.get("Content-Type", ""),
                     "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
                     "GIT_PROTOCOL": request.headers.get("Git-Protocol", "")}
        output = run("git", "http-backend", input=request.body, text=False, env=variables).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Response(body, int(headers.pop("Status", "200").split()[0]), headers)

    return internet.site(name, backend)
