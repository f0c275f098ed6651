# SPDX-License-Identifier: Apache-2.0
"""`osbpf run`: what the command gets, and what its caller gets back."""

import errno
import json
import os
import re
import resource
import signal
import socket
import stat
from pathlib import Path

import pytest

from harness import LANDLOCK, process, wait_until
from harness.clients import PYTHON, outside
from harness.instance import OSBPF, endpoint, policy, policy_file
from harness.process import ALICE, BOB, CAROL, OSBPF_GID, ROOT

NOBODY = 65534


def run_once(osbpf, document, *command, args=(), **options):
    return osbpf("run", "--policy", policy_file(document), *args, "--", *command, **options)


def run_as_root(box, *command, **options):
    return box.osbpf("run", "--name", f"{box.user.uid}/{box.name}", "--", *command, user=ROOT,
                     **options)


def environment_of(box, **options):
    entries = box.run("env", "-0", **options).check().split("\0")[:-1]
    return dict(entry.split("=", 1) for entry in entries)


def leftovers(cgroup):
    return list(cgroup.path.glob("osbpf-run-*"))


@pytest.mark.backend()
def test_passes_on_stdio_and_status(sandbox):
    result = run_as_root(sandbox(), "sh", "-c", "cat; echo two >/dev/stderr; exit 7", input="one\n")
    assert (result.returncode, result.stdout) == (7, "one\n"), result
    assert "two\n" in result.stderr and "denied" not in result.stderr, result


def test_a_fatal_signal_is_128_plus_its_number(sandbox):
    assert sandbox().sh("kill -USR1 $$").returncode == 128 + signal.SIGUSR1


def test_arguments_and_variables_are_bytes(sandbox):
    odd = os.fsdecode(b"\xff\n \x01'")
    script = "import os, sys; print(list(map(os.fsencode, [*sys.argv[1:], os.environ['V']])))"
    result = sandbox().run(PYTHON, "-c", script, odd, "", "--name", "x" * 100_000,
                           args=["--env", f"V={odd}"])
    wanted = [odd, "", "--name", "x" * 100_000, odd]
    assert result.check().strip() == str(list(map(os.fsencode, wanted)))


def test_the_command_needs_no_separator(osbpf):
    assert osbpf("run", "echo", "-n", "--gpu").check() == "--gpu"


@pytest.mark.parametrize("arguments, words", [
    (["--name", "absent", "true"], "absent"),
    (["--policy", "/no/such.yaml", "true"], "/no/such.yaml"),
    (["--no-such-option", "true"], "--no-such-option"),
    (["--env", "=x", "true"], "--env"),
    ([], "command"),
])
def test_its_own_failures_are_125(osbpf, arguments, words):
    result = osbpf("run", *arguments)
    assert result.returncode == 125 and words in result.stderr, result


def test_a_bad_policy_is_125_and_located(osbpf, cgroup):
    result = run_once(osbpf, "version: 1\nnetwork_polices: {}\n", "true", cgroup=cgroup)
    assert result.returncode == 125 and ".yaml:2:1:" in result.stderr, result
    wait_until(lambda: not cgroup.pids(), "the monitor to end")
    assert not leftovers(cgroup)


def test_a_missing_command_is_127_and_a_plain_file_126(sandbox, place):
    box = sandbox()
    assert box.run("no-such-command").returncode == 127
    assert box.run("./no-such-command").returncode == 127
    assert box.run(place("data.txt", "text")).returncode == 126
    assert box.run(place("plain.sh", "echo ran", mode=0o755)).check() == "ran\n"


@pytest.mark.backend()
@pytest.mark.parametrize("directory", ["/opt/tool", "/home/alice/.local/bin"])
def test_a_refused_command_names_the_line_to_add(sandbox, place, directory):
    tool = place.program(f"{directory}/tool", "#!/bin/sh\necho ran\n")
    path = {"PATH": f"{directory}:/usr/bin"}
    box = sandbox()
    refused = box.run("tool", env=path)
    assert refused.returncode == 126 and "filesystem_policy.read_only" in refused.stderr, refused

    box.reload(read_only=[re.search(r"`- (.*?)`", refused.stderr)[1]])
    assert box.run("tool", env=path).check() == "ran\n"
    assert str(tool) in refused.stderr


def test_a_refused_interpreter_is_named(sandbox, place):
    shell = place.program("/opt/shell/sh", Path("/bin/dash"))
    result = sandbox().run(place.program("script", f"#!{shell}\n"))
    assert result.returncode == 126 and f"`- {shell}`" in result.stderr, result


@pytest.mark.parametrize("listed", ["~/.local/bin/agent", "~/.local/share/agent"])
def test_a_program_linked_into_the_home_runs(sandbox, place, listed):
    real = place.program("/home/alice/.local/share/agent/1.0", "#!/bin/sh\necho ran\n")
    link = place.symlink("/home/alice/.local/bin/agent", real)
    box = sandbox(read_only=[listed])
    assert box.run("agent", env={"PATH": f"{link.parent}:/usr/bin"}).check() == "ran\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2])
def test_signals_reach_the_command(sandbox, number):
    script = f"trap 'echo caught; exit 3' {number:d}; echo ready; while :; do sleep 0.05; done"
    started = sandbox().popen("sh", "-c", script,
                              preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert started.stdout.readline() == "ready\n"
    started.send_signal(number)
    assert (started.communicate()[0], started.returncode) == ("caught\n", 3)


def test_a_stop_from_inside_does_not_stop_the_caller(sandbox):
    resume = "until grep -q stopped /proc/$$/status; do sleep 0.01; done; sleep 0.1; kill -CONT $$"
    assert sandbox().sh(f"({resume}) & kill -STOP $$; echo resumed").check() == "resumed\n"


def test_nohup_holds_inside(sandbox):
    def ignore():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    box = sandbox()
    assert box.sh("kill -HUP $$; echo alive", preexec_fn=ignore).check() == "alive\n"
    assert box.sh("yes | head -1").stderr == ""  # SIGPIPE is not ignored.


@pytest.mark.guest
def test_nothing_outlives_the_command(sandbox, cgroup):
    sandbox().sh("setsid sleep 1000 &", cgroup=cgroup).check()
    wait_until(lambda: not cgroup.pids() and not leftovers(cgroup), "the run to leave nothing")


@pytest.mark.parametrize("victim", ["osbpf", "osbpf-monitor"])
def test_the_workload_dies_with_its_caller_or_monitor(sandbox, cgroup, victim):
    started = sandbox().popen("cat", cgroup=cgroup)
    assert process.ask(started, "up") == "up"
    os.kill(next(pid for pid in cgroup.pids()
                 if Path(f"/proc/{pid}/comm").read_text().strip() == victim), signal.SIGKILL)
    assert started.wait() == (-signal.SIGKILL if victim == "osbpf" else 125)
    wait_until(lambda: not cgroup.pids() and not leftovers(cgroup), "the run to leave nothing")


def test_a_run_outlives_the_monitors_template_and_the_next_makes_another(new_osbpf):
    osbpf = new_osbpf().start()
    started = osbpf.popen("run", "cat")
    assert process.ask(started, "before") == "before"
    os.kill(osbpf.pid("monitor"), signal.SIGKILL)
    wait_until(lambda: not osbpf.pids("monitor"), "the template to end")
    assert osbpf("run", "echo", "next").check() == "next\n"
    assert process.ask(started, "after") == "after"


def test_a_sandbox_from_a_policy_lasts_as_long_as_the_command(osbpf):
    arguments = ["run", "--name", "brief", "--policy", policy_file(policy()), "cat"]
    for _ in range(2):
        started = osbpf.popen(*arguments)
        assert process.ask(started, "up") == "up"
        assert json.loads(osbpf("status", "brief", "--json").check())
        assert osbpf("run", "--name", "brief", "true").returncode == 0
        started.communicate()
    assert osbpf("status", "brief").returncode != 0


def test_a_loaded_sandbox_takes_no_new_settings(sandbox):
    box = sandbox()
    for option in (["--mount", "/mnt:/data"], ["--advisor"], ["--gpu"], ["--workdir", "/mnt"],
                   ["--binary", "/bin/a=/bin/b"], ["--boundary", policy_file(policy())]):
        result = box.run("true", args=option)
        assert result.returncode == 125 and option[0] in result.stderr, result
    sandbox(args=["--advisor"]).run("true", args=["--advisor"]).check()


def identity_in(box, **options):
    return box.sh("id -u; id -G; id -un", **options).check().splitlines()


def test_the_workload_is_the_caller_and_never_root(sandbox):
    alice = [str(ALICE.uid), f"{ALICE.gid} {OSBPF_GID}", "alice"]
    box = sandbox(process={"run_as_user": "sandbox", "run_as_group": "sandbox"})
    assert identity_in(box) == alice
    assert identity_in(box, user=ROOT, env={"SUDO_UID": ALICE.uid}) == alice
    assert identity_in(box, env={"SUDO_UID": BOB.uid}) == alice
    assert identity_in(sandbox(user=ROOT))[:2] == [str(NOBODY)] * 2
    assert box.run("true", user=CAROL).returncode == 125


def test_only_root_names_another_user(osbpf):
    document = policy(process={"run_as_user": "4242", "run_as_group": "4343"})
    script = ["sh", "-c", "id -u; id -g; id -un; id -gn"]
    assert run_once(osbpf, document, *script, user=ROOT).check().split() == [
        "4242", "4343", "sandbox", "sandbox"]
    for settings in ({"run_as_user": "4242"}, {"run_as_group": str(BOB.gid)}):
        refused = run_once(osbpf, policy(process=settings), "true")
        assert refused.returncode == 125 and "only root" in refused.stderr, refused


def test_a_users_policy_does_not_choose_the_account_for_root(sandbox):
    result = run_as_root(sandbox(process={"run_as_user": str(BOB.uid)}), "id")
    assert result.returncode == 125 and "names an account" in result.stderr, result


def test_a_users_policy_does_not_choose_what_root_creates(sandbox, place):
    wanted = place.directory("/srv/units", owner=ROOT) / "job.d"
    run_as_root(sandbox(read_write=[wanted]), "touch", wanted / "file").check()
    assert not wanted.exists()
    sandbox(read_write=[wanted], user=ROOT).run("touch", wanted / "file").check()
    assert (wanted / "file").exists()


def test_the_controllers_keys_are_not_the_workloads(new_osbpf):
    osbpf = new_osbpf()
    started = outside.probe("with_session_key", "of-root", "/bin/sh", "-ec",
                            f"{OSBPF} start; grep of-root /proc/keys",
                            user=ROOT, env=osbpf.env, cgroup=osbpf.cgroup)
    assert started == (0, 0)
    assert "of-root" not in osbpf("run", "cat", "/proc/keys").check()


def test_the_environment_is_clean(sandbox):
    given = {"API_KEY": "k", "SLURM_JWT": "j", "LD_PRELOAD": "", "PASSED": "p", "LC_TIME": "C",
             "SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "0", "CONDA_PREFIX": "/opt/c"}
    inside = environment_of(sandbox(), env=given,
                            args=["--env", "PASSED", "--env", "SET=a=b", "--env", "UNSET"])
    assert inside.keys() & given.keys() == {"PASSED", "LC_TIME", "SLURM_JOB_ID", "CONDA_PREFIX",
                                            "CUDA_VISIBLE_DEVICES"}
    assert (inside["SET"], inside["USER"], inside["PATH"]) == ("a=b", "alice", os.environ["PATH"])
    assert not {"UNSET", "OSBPF_STATE_DIR"} & inside.keys()


@pytest.mark.backend()
def test_gpu_devices_need_the_option(sandbox):
    device = Path("/dev/nvidia0")
    os.mknod(device, stat.S_IFCHR, os.stat("/dev/null").st_rdev)
    try:
        device.chmod(0o666)
        assert sandbox().probe("open", device, os.O_RDWR).errno == errno.EACCES
        assert sandbox(args=["--gpu"]).probe("open", device, os.O_RDWR).errno == 0
    finally:
        device.unlink()


@pytest.mark.backend()
def test_the_workload_has_its_own_processes_and_only_stdio(sandbox):
    with open("/etc/hosts") as extra:
        lines = sandbox().sh("echo /proc/[0-9]*; ls /proc/$$/fd; readlink /proc/$$/ns/ipc; "
                             "grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/$$/status",
                             pass_fds=[extra.fileno()]).check().splitlines()
    assert lines[:4] == ["/proc/2", "0", "1", "2"]
    assert lines[4] != os.readlink("/proc/self/ns/ipc")
    assert [int(line.split()[1]) for line in lines[5:]] == [0, 0, 1]


def test_a_directory_is_refused_as_stdin(sandbox):
    directory = os.open("/", os.O_RDONLY)
    result = sandbox().run("true", stdin=directory)
    os.close(directory)
    assert result.returncode == 125 and "directory" in result.stderr, result


@pytest.mark.backend()
def test_stdio_is_no_socket_that_could_reach_a_new_peer(sandbox, backend):
    box = sandbox()
    paired, other = socket.socketpair()
    with paired, other, socket.create_server(("127.0.0.1", 0)) as server, \
            socket.create_connection(server.getsockname()) as tcp, \
            socket.socket(type=socket.SOCK_DGRAM) as udp, socket.socket(socket.AF_UNIX) as fresh:
        udp.connect(server.getsockname())
        statuses = [box.run("true", stdin=each).returncode for each in (paired, udp, fresh, tcp)]
    assert statuses == [0, 125, 125, 125 if backend == LANDLOCK else 0]


@pytest.mark.backend()
def test_redirected_files_keep_their_modes_and_offsets(sandbox, place):
    source, sink = place("/data/in", "one\ntwo\n"), place("/data/out")
    script = "read line; echo $line >/dev/stdout; ! chmod 600 /dev/stdin; ! echo x >>/dev/stdin"
    with open(source, "rb", buffering=0) as stdin, open(sink, "w") as stdout:
        sandbox().sh(script, stdin=stdin, stdout=stdout).check()
        assert stdin.read() == b"two\n"
    assert (sink.read_text(), source.stat().st_mode & 0o777) == ("one\n", 0o644)


def test_huge_pages_are_off_for_the_controller_and_on_for_a_workload(osbpf, sandbox):
    assert "THP_enabled:\t0" in Path(f"/proc/{osbpf.pid('controller')}/status").read_text()
    assert "THP_enabled:\t1" in sandbox().run("cat", "/proc/self/status").check()


def test_the_callers_limits_hold(sandbox, cgroup):
    def restrict():
        cgroup.enter()
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 200))
        os.nice(3)
        os.umask(0o027)
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    script = "ulimit -Sn; ulimit -Hn; nice; umask; nproc; grep ^0:: /proc/self/cgroup"
    *values, own = sandbox().sh(script, preexec_fn=restrict).check().split()
    assert values == ["100", "200", str(os.nice(0) + 3), "0027", "1"]
    assert Path(own).parent.name == cgroup.path.name


@pytest.mark.guest
def test_resources_limit_processes_and_memory(sandbox):
    forks = "for i in 1 2 3 4 5 6 7 8; do sleep 100 & done"
    grows = "dd if=/dev/zero of=/dev/null bs=64M count=1"
    free, limited = sandbox(), sandbox(resources={"pids": 6, "memory": "32Mi", "cpu": 1})
    free.sh(f"{grows}; {forks}").check()
    limited.sh("sleep 0 & wait").check()
    assert "fork" in limited.sh(forks).stderr.lower()
    assert limited.sh(grows).returncode == 128 + signal.SIGKILL


@pytest.mark.guest("6.12", only=True)
def test_resources_that_cannot_be_limited_stop_the_run(sandbox, cgroup):
    box, undelegated = sandbox(resources={"pids": 6}), cgroup.child("above").child("caller")
    refused = box.run("echo", "ran", cgroup=undelegated)
    assert (refused.returncode, refused.stdout) == (125, ""), refused
    assert "resources.pids needs the pids controller" in refused.stderr
    cgroup.delegate_controllers()
    assert box.run("echo", "ran", cgroup=undelegated).check() == "ran\n"


@pytest.mark.backend()
def test_tmp_is_private_but_for_what_the_policy_names(sandbox, place):
    hidden, shown = place("/tmp/hidden", "h"), place("/tmp/project/data/shown", "s")
    box = sandbox(read_only=[shown.parent], read_write=["/tmp"])
    box.sh(f"cat {shown}; ! cat {hidden}; ! touch {shown}; touch /tmp/own /dev/shm/own").check()
    assert not Path("/tmp/own").exists() and not Path("/dev/shm/own").exists()


def test_the_home_is_private_and_lasts_with_the_name(sandbox, place, osbpf):
    key, settings = place("/home/alice/.ssh/key", "k"), place("/home/alice/.gitconfig", "g")
    box = sandbox(read_only=["~/.gitconfig"])
    box.sh(f"! cat {key}; echo kept >~/note").check()
    assert box.sh("cat ~/note ~/.gitconfig").check() == "kept\n" + settings.read_text()
    assert sandbox().sh("cat ~/note").returncode != 0
    assert not (ALICE.home / "note").exists()

    osbpf("run", "sh", "-ec", "touch ~/brief").check()
    assert osbpf("run", "sh", "-ec", "ls -A ~").check() == ""
    assert sandbox(read_write=["~"]).sh(f"cat {key}").check() == "k"


def test_the_home_is_not_granted_as_a_working_directory(osbpf, place):
    place("/home/alice/diary", "d")
    result = osbpf("run", "sh", "-c", "pwd; cat diary", cwd=ALICE.home)
    assert (result.stdout, result.returncode) == (f"{ALICE.home}\n", 1), result


def test_a_loaded_sandbox_starts_where_the_caller_is_if_that_is_granted(sandbox, place, workdir):
    below = place.directory("below")
    box = sandbox()
    assert box.run("pwd", cwd=below).check() == f"{below}\n"
    assert box.run("pwd", cwd="/mnt").check() == f"{workdir}\n"


@pytest.mark.backend()
def test_missing_directories_are_created_or_backed(sandbox, workdir):
    box = sandbox(read_write=["/sandbox/reports", workdir / "made/here"])
    first = box.sh(f"echo one >/sandbox/reports/r; echo two >{workdir}/made/here/r")
    first.check()
    kept = re.search(r"/sandbox/reports is kept in (\S+)", first.stderr)[1]
    assert outside.run("cat", f"{kept}/r", "made/here/r").check() == "one\ntwo\n"
    assert outside.run("cat", f"{kept}/r", user=BOB).returncode != 0
    assert box.sh("cat /sandbox/reports/r; ! touch /sandbox/x /x").check() == "one\n"
    assert not Path("/sandbox").exists()


def test_unnamed_runs_share_backing_only_under_one_policy_file(osbpf):
    one, other = (policy_file(policy(read_write=["/sandbox"])) for _ in range(2))
    run_once(osbpf, one, "touch", "/sandbox/report").check()
    assert run_once(osbpf, one, "ls", "/sandbox").check() == "report\n"
    assert run_once(osbpf, other, "ls", "/sandbox").check() == ""


@pytest.mark.backend()
def test_mount_shows_a_directory_under_the_policys_name(sandbox, place):
    source, results = place("/srv/genomes/a.vcf", "v"), place.directory("/srv/results")
    box = sandbox(read_only=["/opt/data/vcfs"], read_write=["/out"],
                  args=["--mount", f"{source.parent}:/opt/data/vcfs", "--mount", f"{results}:/out"])
    box.sh("cp /opt/data/vcfs/a.vcf /out; ! touch /opt/data/vcfs/a.vcf").check()
    assert (results / "a.vcf").read_text() == "v"
    assert not Path("/opt/data").exists()


def test_binary_says_where_a_listed_program_is(sandbox, internet):
    site = internet.site("api.example")
    fields = dict(endpoints=[endpoint(site, access="full")], binaries=["/opt/image/curl"])
    assert sandbox(**fields).run("curl", "-s", site.url).returncode != 0
    sandbox(**fields, args=["--binary", "/opt/image/curl=/usr/bin/curl"]).run(
        "curl", "-sf", site.url).check()
    assert site.seen == ["GET /"]


def test_a_grant_that_has_gone_stops_a_hard_requirement(osbpf, place):
    granted = place.directory("/srv/data")
    lenient, strict = (
        osbpf.sandbox(read_only=[granted], landlock={"compatibility": mode}, backend=LANDLOCK)
        for mode in ("best_effort", "hard_requirement"))
    try:
        strict.run("true").check()
        granted.rmdir()
        assert [box.run("true").returncode for box in (lenient, strict)] == [0, 125]
    finally:
        osbpf.unload_sandboxes()


def test_a_mount_gives_no_more_than_the_caller_has(osbpf, place):
    secret = place("/srv/locked/open/secret", "s", owner=BOB)
    document = policy(read_only=["/data"])
    arguments = dict(args=["--mount", f"{secret.parent}:/data"])
    box = osbpf.sandbox(document, **arguments)
    try:
        assert box.run("cat", "/data/secret").check() == "s"
        secret.parent.parent.chmod(0o700)
        refused = box.run("cat", "/data/secret")
        assert (refused.returncode, refused.stdout) == (125, ""), refused
    finally:
        osbpf.unload_sandboxes()


def test_a_grant_swapped_for_a_symlink_leads_nowhere(sandbox, place):
    secret, granted = place("/srv/secrets/key", "k"), place.directory("/srv/project/out")
    box = sandbox(read_write=[granted])
    granted.rmdir()
    granted.symlink_to(secret.parent)
    result = box.run("cat", granted / "key")
    granted.unlink()
    assert result.returncode != 0 and result.stdout == "", result


@pytest.mark.backend()
@pytest.mark.parametrize("filesystem", ["overlayfs", "ext4"])
def test_the_baseline_has_only_the_public_part_of_etc(sandbox, place, scratch, filesystem):
    if filesystem == "ext4":
        etc = scratch(filesystem)
        outside.run("cp", "/etc/passwd", "/etc/group", etc).check()
        place.mount(etc, "/etc")
    public, private = place("/etc/app/public", "p"), place("/etc/app/private", "s", mode=0o600)
    place.mount(scratch(), place.directory("/etc/app/mounted"))
    script = f"cat {public} {private} {place('/etc/app/mounted/key', 'm', mode=0o600)} || :"
    assert sandbox().sh(script).stdout == "p"
    assert sandbox(read_only=[private.parent]).sh(script).check() == "psm"


def test_gpu_grants_the_devices(sandbox, place):
    device = place("/dev/nvidia0")
    device.unlink()
    os.mknod(device, 0o20666, os.stat("/dev/null").st_rdev)
    device.chmod(0o666)
    assert sandbox().probe("write", device).errno != 0
    assert sandbox(args=["--gpu"]).probe("write", device).errno == 0


def test_a_user_namespace_cannot_shape_what_root_mounts(osbpf):
    if outside.run("unshare", "-cm", "true").returncode:
        pytest.skip("users cannot make namespaces here")
    result = outside.run("unshare", "-cm", OSBPF, "run", "true", env=osbpf.env)
    assert result.returncode == 125 and "namespace" in result.stderr, result
