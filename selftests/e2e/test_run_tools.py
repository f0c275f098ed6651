# SPDX-License-Identifier: Apache-2.0
"""Ordinary tools work under the default policy, and cause no denial."""

import shutil

import pytest

SCRIPTS = {
    "git": """
        export EMAIL=a@example.org; git init -q; echo a >a; git add a
        git -c user.name=A commit -qm first
        git clone -q . /tmp/copy; git -C /tmp/copy log --format=tformat:works""",
    "make": """
        echo 'int puts(const char *); int main(void) { return puts("works") < 0; }' >hello.c
        make -s hello; ./hello""",
    "venv": """
        python3 -m venv --without-pip env
        echo 'print("works")' >$(echo env/lib/*/site-packages)/own.py; env/bin/python -m own""",
    "multiprocessing": """
        cat >pool.py <<'END'
import multiprocessing
if __name__ == "__main__":
    for method in ("fork", "forkserver"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
    with multiprocessing.Manager() as manager:
        print(manager.list(["works"])[0])
END
        python3 pool.py""",
    "node": """
        node -e 'const server = require("http").createServer((_, reply) => reply.end("works"));
            server.listen(0, "127.0.0.1", async () => {
                const reply = await fetch("http://localhost:" + server.address().port);
                require("child_process").execFileSync("echo", [await reply.text()],
                                                      {stdio: "inherit"});
                process.exit();
            })'""",
    "watch": """
        mkdir first second
        node -e 'fs.watch("first", () => process.exit(1));
            fs.watch("second", (_, name) => { console.log(name); process.exit(); });
            fs.writeFileSync("second/works", "")'""",
    "tmux": """
        tmux new-session -d 'tty >tty; tmux wait-for -S done; cat'
        tmux wait-for done; grep -q /dev/pts/ tty; echo works""",
    "gdb": """
        echo 'int answer = 42; int main(void) { return answer; }' >debugged.c
        gcc -g -o debugged debugged.c
        gdb -q -batch -ex 'break main' -ex run -ex 'set var answer = 0' -ex continue debugged >log
        grep -q 'exited normally' log; echo works""",
    "server": """
        echo works >page; mkfifo ready
        python3 -uc 'import http.server as h, socketserver as s
server = s.TCPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler)
print(server.server_address[1]); server.handle_request()' >ready 2>/dev/null &
        read port <ready; curl -sS localhost:$port/page""",
}


def works(box, tool, directory):
    if "node -e" in SCRIPTS[tool] and not shutil.which("node"):
        pytest.skip("node is not installed under /usr")
    result = box.sh(SCRIPTS[tool], cwd=directory)
    assert (result.returncode, result.stdout, result.stderr) == (0, "works\n", ""), result


@pytest.mark.parametrize("parent", ["/srv/projects", "/tmp/projects", "/home/alice/projects"])
@pytest.mark.parametrize("tool", SCRIPTS)
def test_tool(sandbox, place, tool, parent):
    directory = place.directory(f"{parent}/{tool}")
    works(sandbox(args=["--workdir", directory]), tool, directory)


@pytest.mark.backend()
@pytest.mark.parametrize("tool", ["git", "tmux", "multiprocessing"])
def test_tool_under_each_back_end(sandbox, place, tool):
    directory = place.directory(f"/tmp/projects/{tool}")
    works(sandbox(args=["--workdir", directory]), tool, directory)


@pytest.mark.parametrize("tool", ["tmux", "multiprocessing", "server"])
def test_tool_with_mediated_sockets(osbpf, workdir, tool):
    """An abstract name in the policy turns on what older kernels always use."""
    try:
        works(osbpf.sandbox(backend="landlock", unix_sockets=["@granted"]), tool, workdir)
    finally:
        osbpf.unload_sandboxes()
