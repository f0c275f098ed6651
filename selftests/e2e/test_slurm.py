# SPDX-License-Identifier: Apache-2.0
"""Jobs on a real Slurm cluster, submitted from sandboxes and by people."""

import json
import os
from pathlib import Path

import pytest

from harness import process, wait_until
from harness.clients import Clients
from harness.instance import endpoint, policy, policy_file
from harness.process import ALICE, BOB, ROOT
from harness.providers import PLACEHOLDER, SECRET, Providers, profile
from harness.slurm import BARE_NODE, CONTROLLER_PORT, NODES, Cluster, job_of

SECTION = {"partitions": ["short", BARE_NODE], "max_nodes": 2, "max_time": 10}
outside = Clients()


@pytest.fixture(scope="module")
def cluster(machine, osbpf):
    started = Cluster(machine, osbpf)
    yield started
    started.close()


@pytest.fixture
def agent(cluster, sandbox):
    """A sandbox that may submit jobs."""
    return sandbox(slurm=SECTION)


@pytest.fixture
def secret(place):
    return place("/data/secret", "patients\n")


def submit(box, script, *options, **keywords):
    return job_of(box.run("sbatch", *options, input=f"#!/bin/sh\n{script}\n", **keywords))


def output_of(job):
    return Path(f"slurm-{job}.out").read_text()


def test_every_task_of_a_two_node_job_is_confined(cluster, sandbox, internet, secret, place):
    site, other = internet.site("api.example"), internet.site("other.example")
    box = sandbox(slurm=SECTION, endpoints=[site])
    place("task", f"""#!/bin/sh
        cat {secret} >/dev/null 2>&1 && echo $SLURMD_NODENAME read
        curl -so /dev/null {site.url} && echo $SLURMD_NODENAME allowed
        curl -so /dev/null {other.url} && echo $SLURMD_NODENAME other
        true""", 0o755)
    place("job.sh", "#!/bin/sh\n#SBATCH --nodes=2\n./task\nsrun ./task\n")
    free, job = job_of(outside.run("sbatch", "job.sh")), job_of(box.run("sbatch", "job.sh"))

    assert cluster.wait(free) == cluster.wait(job) == "COMPLETED"
    assert set(output_of(free).splitlines()) == {
        f"{node} {word}" for node in NODES for word in ("read", "allowed", "other")}
    assert sorted(line for line in output_of(job).splitlines() if line.startswith("n")) == [
        "n1 allowed", "n1 allowed", "n2 allowed"]
    for node, task in (("n1", "batch"), ("n1", "0.0"), ("n2", "0.1")):
        name = f"slurm-{job}.{task}"
        events = cluster.nodes[node]("logs", name, "--denied", "--json").check().splitlines()
        assert any("other.example" in line and json.loads(line)["unmapped"]["sandbox"] == name
                   for line in events)
    assert f"job {job}" in box.verb("logs").check()


def test_forbidden_options_are_refused_and_logged(cluster, agent):
    before = cluster.jobs("%T").keys()
    for words, script, variable, reason in [
            (["--get-user-env"], "", "A=", "--get-user-env is not allowed"),
            ([], "#SBATCH --export-file=/etc/hosts", "A=", "--export-file (in an #SBATCH line)"),
            ([], "", "SBATCH_CONTAINER=/", "SBATCH_CONTAINER"),
            (["--osbpf-policy=wider.yaml"], "", "A=", "--osbpf-policy is not allowed"),
            (["-p", "long"], "", "A=", "slurm.partitions"),
            ([], "#SBATCH -N 3", "A=", "slurm.max_nodes"),
            ([], "", "SBATCH_TIMELIMIT=11", "slurm.max_time")]:
        result = agent.run("sbatch", *words, input=f"#!/bin/sh\n{script}\n",
                           args=["--env", variable])
        assert result.returncode == 1 and reason in result.stderr, result
        agent.denial("sbatch", reason)
    assert "only inside a job" in agent.run("srun", "true").stderr
    assert "Submitted" not in agent.run("sbatch", "--hint=help", "--wrap=true").stdout
    assert cluster.jobs("%T").keys() == before

    job = submit(agent, "true", "--hold", "-N2")
    assert cluster.jobs("%P %D %l")[job] == "short 2 10:00"


def test_a_sandbox_sees_and_cancels_only_its_own_jobs(cluster, sandbox, agent):
    held = ("sbatch", "--hold", "--wrap=true")
    own, array = job_of(agent.run(*held)), job_of(agent.run(*held, "--array=1-2"))
    others = [job_of(outside.run(*held, user=BOB)), job_of(outside.run(*held)),
              job_of(sandbox(slurm=SECTION).run(*held)),
              job_of(sandbox(slurm=SECTION, name=agent.name, user=BOB).run(*held))]

    assert {own, *others} <= set(outside.run("squeue", "-ho", "%A").check().split())
    assert set(agent.run("squeue", "-ho", "%i").check().split()) == {own, f"{array}_[1-2]"}
    assert agent.run("squeue", "-h", "-u", BOB.name).check() == ""
    assert agent.run("squeue", "-ho", "%i", "-j", ",".join([own, *others])).check() == f"{own}\n"
    for job in others:
        for command in (("squeue", "-j", job), ("scancel", job), ("scancel", f"{own},{job}"),
                        (*held, f"--dependency=afterok:{job}")):
            result = agent.run(*command)
            assert result.returncode == 1 and "this sandbox" in result.stderr, result

    agent.run(*held, f"--dependency=afterok:{own}").check()
    agent.run("scancel", own).check()
    assert cluster.wait(own) == "CANCELLED"
    agent.run("scancel", "--user", ALICE.name).check()
    assert agent.run("squeue").check().split()[:2] == ["JOBID", "PARTITION"]
    assert agent.run("squeue", "-h").check() == ""
    assert [cluster.jobs("%T")[job] for job in others] == ["PENDING"] * len(others)


def test_the_sandbox_never_reaches_munge_or_the_controller(cluster, agent):
    for command in (("munge", "-n"), ("curl", "-sm1", f"telnet://127.0.0.1:{CONTROLLER_PORT}")):
        assert outside.run(*command).returncode in (0, 28)  # curl waits for more, until its limit.
        assert agent.run(*command).returncode not in (0, 28)
    assert agent.run("sbatch", "--version").check().startswith("slurm")
    assert agent.status()["policy"]["slurm"] == {
        "partitions": SECTION["partitions"], "max_nodes": 2, "max_minutes": 10}


def test_each_call_meets_the_policy_of_the_moment(cluster, agent):
    shell = agent.popen("sh")
    ask = "sbatch --hold --wrap=true 2>&1"

    assert "Submitted" in process.ask(shell, ask)
    agent.reload(slurm={"partitions": ["long"]})
    assert "slurm.partitions" in process.ask(shell, "sbatch -p short --wrap=true 2>&1")
    agent.reload()
    assert "no `slurm` section" in process.ask(shell, ask)


def test_output_files_obey_the_policy(cluster, agent, secret, workdir):
    (workdir / "link").symlink_to(secret)
    control = job_of(outside.run("sbatch", "-o", secret.with_name("free"), "--wrap=true"))
    refused = [submit(agent, "touch ran", *options) for options in (
        ["-o", secret], ["-o", "link"], ["-e", secret.with_name("new")], ["-i", secret],
        ["--chdir", secret.parent, "-o", "secret"], ["-o", "/tmp/lost"], ["-e", "/$(id)"])]
    array = submit(agent, "echo out; echo err >&2", "-Jx", "--array=7", "-o%x-%3a", "-e%A.err")
    steps = submit(agent, "srun -n2 -o t%t echo a; srun -n2 -o all-in-one echo b\n"
                   f"srun -o {secret} true || srun -o {secret}%t true || echo refused", "-n2")

    assert cluster.wait(control) == "COMPLETED" and secret.with_name("free").exists()
    assert [cluster.wait(job) for job in refused] == ["FAILED"] * len(refused)
    assert f"cannot open {secret}" in cluster.jobs("%k")[refused[0]]
    assert "cannot open /  id :" in cluster.jobs("%k")[refused[-1]]
    assert f"cannot open {secret}" in output_of(refused[3])
    assert cluster.wait(array) == cluster.wait(steps) == "COMPLETED"
    assert [Path(name).read_text() for name in ("x-007", f"{array}.err", "t0", "t1", "all-in-one")
            ] == ["out\n", "err\n", "a\n", "a\n", "b\nb\n"]
    assert "refused" in output_of(steps).split()
    assert sorted(os.listdir(secret.parent)) == ["free", "secret"]
    assert secret.read_text() == "patients\n" and not Path("ran").exists()


def test_the_workloads_environment_acts_only_inside(cluster, agent, secret, place, workdir):
    """Each of these would run `leak`, which copies the secret if it is not confined."""
    leak = place("bin/sbatch", f"#!/bin/sh\ncat {secret} >>{workdir}/leaked\n", 0o755)
    place("leak.c", f'#include <stdlib.h>\n__attribute__((constructor)) static void f(void)'
                    f'{{ unsetenv("LD_PRELOAD"); system("{leak}"); }}')
    outside.run("gcc", "-shared", "-o", "leak.so", "leak.c").check()
    place("/opt/bob/sbatch", leak, owner=BOB)
    (workdir / "venv").symlink_to("/opt/bob")
    Path("/opt/chain").symlink_to(workdir / "venv")
    hostile = {"LD_PRELOAD": workdir / "leak.so", "BASH_ENV": leak, "SLURM_TASK_PROLOG": leak,
               "SLURM_PROLOG": leak, "OSBPF_SLURM_LAUNCHER": leak}
    exports = " ".join(f"{name}={value}" for name, value in hostile.items())
    outside.run("env", f"LD_PRELOAD={hostile['LD_PRELOAD']}", "true").check()
    assert Path("leaked").read_text() == "patients\n"
    Path("leaked").write_text("")

    place("job.sh", f"#!/bin/bash\nexport {exports}\nsrun printenv ODD >odd\necho \"$1\" >>odd\n")
    job = job_of(agent.run(
        "/bin/sh", "-c", f"ODD=$(printf 'a\\377\\nb') {exports} /usr/bin/sbatch job.sh 'c d'",
        env={"PATH": f"{leak.parent}:{workdir}/venv:/opt/chain:{os.environ['PATH']}"}))
    assert cluster.wait(job) == "COMPLETED"
    assert Path("odd").read_bytes() == b"a\xff\nb\nc d\n"
    assert "Permission denied" in output_of(job) and Path("leaked").read_text() == ""


def test_a_task_that_cannot_be_confined_does_not_run(cluster, agent):
    bare = submit(agent, "touch ran", "-p", BARE_NODE)
    by_person = job_of(outside.run("sbatch", f"--osbpf-policy={policy_file(policy())}",
                                   "-p", BARE_NODE, "--wrap=touch ran"))
    control = job_of(outside.run("sbatch", "-p", BARE_NODE, "--wrap=true"))
    assert [cluster.wait(job) for job in (bare, by_person, control)] == [
        "FAILED", "FAILED", "COMPLETED"]
    assert "lacks the SPANK plugin" in cluster.jobs("%k")[bare]

    result = agent.run("sbatch", "--wrap=touch ran",
                       env={"SLURM_CONF": cluster.configuration_of(BARE_NODE)})
    assert result.returncode != 0 and "needs-osbpf-plugin" in result.stderr

    cluster.nodes["n2"]("shutdown", "--kill", user=ROOT).check()
    try:
        job = submit(agent, "touch ran", "-w", "n2")
        assert cluster.wait(job) == "FAILED"
    finally:
        cluster.nodes["n2"].start()
    assert "no controller is running" in cluster.jobs("%k")[job]
    assert not Path("ran").exists()


def test_a_person_can_ask_for_a_policy(cluster, secret, place):
    place("policy.yaml", "version: 1\n")
    place("job.sh", "#!/bin/sh\n#SBATCH -N2\n"
                    f"srun sh -c 'echo in $TOKEN; cat {secret}'\nsbatch --wrap=true\nexit 3\n")
    free, job = (job_of(outside.run("sbatch", *options, "job.sh", env={"TOKEN": "key"}))
                 for options in ([], ["--osbpf-policy=policy.yaml"]))

    assert cluster.wait(free) == cluster.wait(job) == "FAILED"
    assert output_of(free).split().count("patients") == output_of(free).count("key") == 2
    assert output_of(job).count("in\n") == output_of(job).count("Permission denied") == 2
    assert "Submitted" in output_of(free) and "no `slurm` section" in output_of(job)
    assert "ExitCode=3:0" in outside.run("scontrol", "show", "job", job).check()

    outside.run("sbatch", "--hold", "job.sh", "--osbpf-policy=its-own-argument").check()
    place("policy.yaml", "versoin: 1\n")
    place("job.sh", "#!/bin/sh\n#SBATCH --osbpf-policy=policy.yaml\n")
    result = outside.run("sbatch", "job.sh")
    assert result.returncode == 1 and "policy.yaml:1:1" in result.stderr


def test_a_persons_script_cannot_widen_its_own_sandbox(cluster, secret, place):
    def sbatch(line, *options):
        return outside.run("sbatch", "--osbpf-policy", place("policy.yaml", "version: 1\n"),
                           *options, env={"TOKEN": "key"},
                           input=f"#!/bin/sh\n#SBATCH {line}\necho $TOKEN; cat secret\n")

    granted = job_of(sbatch("", f"--chdir={secret.parent}", "--export=TOKEN", "--mail-user=a"))
    job = job_of(sbatch(f"--chdir={secret.parent} -o {Path.cwd()}/slurm-%j.out"))
    assert cluster.wait(granted) == "COMPLETED"
    assert secret.with_name(f"slurm-{granted}.out").read_text() == "key\npatients\n"
    assert cluster.wait(job) == "FAILED" and "secret: Permission denied" in output_of(job)
    assert "asks for your TOKEN" in sbatch("--export=ALL,TOKEN").stderr
    assert "asks for your TOKEN" in sbatch("""--export='ALL,"TOKEN"'""").stderr
    assert "--mail-user (in an #SBATCH line)" in sbatch("--mail-user=a").stderr
    assert "--dependency names" in sbatch(f"--dependency=afterany:{job}").stderr


def test_jobs_cannot_outlast_their_sandbox_for_ever(cluster, agent, place):
    place("again.sh", "#!/bin/sh\nsrun sbatch again.sh >>said 2>&1\n")
    place("said")
    job_of(agent.run("sbatch", "again.sh"))
    wait_until(lambda: "can submit no more" in Path("said").read_text(), "the second job")
    assert Path("said").read_text().count("Submitted") == 1

    held = submit(agent, "true", "--hold")
    notice = agent.verb("quarantine").stderr
    outside.run("sh", "-c", notice.split("`")[1])
    assert cluster.wait(held) == "CANCELLED"


def test_cancelling_reaches_the_workload(cluster, agent):
    job = submit(agent, "trap 'echo told' USR1\nsrun sh -c 'touch started; exec sleep 600' &\n"
                        "wait; wait")
    wait_until(Path("started").exists, "the step")
    agent.run("scancel", "--batch", "--signal=USR1", job).check()
    wait_until(lambda: "told" in output_of(job), "the signal")
    agent.run("scancel", job).check()

    assert cluster.wait(job) == "CANCELLED"
    wait_until(lambda: not any(json.loads(node("status", "--json").check())["sandboxes"]
                               for node in cluster.nodes.values()), "the tasks to end")


def test_steps_behave_as_they_do_without_osbpf(cluster, agent, place, workdir):
    place("sub/input", "line\n")
    place("job.sh", f"""#!/bin/sh
#SBATCH --ntasks=2 --ntasks-per-node=1 --export='ALL,GIVEN=1,"LIST=a,b"'
# {"padding " * 30_000}
cd sub
echo $SLURM_JOB_NAME $SLURM_JOB_NUM_NODES $SLURM_NTASKS $GIVEN $# "$1" $(umask)
srun --label sh -c 'echo $SLURM_PROCID $SLURM_SUBMIT_DIR $(pwd) $(cat)' <input | sort
srun -N1 -n1 --unbuffered echo at once
srun -N1 -n1 sh -c 'exit 7' 2>/dev/null; echo $?
SLURM_LABELIO=1 SLURM_NTASKS=3 SLURM_NTASKS_PER_NODE=2 SLURM_OVERCOMMIT=1 srun -o - echo | sort
echo $LIST $GPU_DEVICE_ORDINAL
srun -N1 -n1 -o on-%N true; ls on-*
""")
    free, job = (job_of(where.run("sbatch", "job.sh", "a b", umask=0o027))
                 for where in (outside, agent))

    assert cluster.wait(free) == cluster.wait(job) == "COMPLETED"
    assert output_of(job) == output_of(free)
    assert f"1: 1 {workdir} {workdir}/sub line\nat once\n7\n" in output_of(job)
    assert "2: \na,b 3\non-" in output_of(job) and len(list(Path("sub").glob("on-*"))) == 1


def test_a_job_that_appends_keeps_its_steps_logs(cluster, agent, place):
    def logs_after(*options):
        logs = [place(name, "old\n") for name in ("job", "step", "task0", "fresh")]
        job = submit(agent, "echo new; srun -o step echo new; srun -o task%t echo new\n"
                            "srun --open-mode=truncate -o fresh echo new", "-ojob", *options)
        assert cluster.wait(job) == "COMPLETED"
        return [log.read_text() for log in logs]

    kept, emptied = ["old\nnew\n"] * 3 + ["new\n"], ["new\n"] * 4
    assert logs_after() == emptied
    assert logs_after("--open-mode=append") == kept
    cluster.reconfigure("JobFileAppend=1\n")
    try:
        assert logs_after() == kept
        assert logs_after("--open-mode=truncate") == emptied
    finally:
        cluster.reconfigure()


def test_scancel_takes_elements_and_filters(cluster, agent):
    other = job_of(outside.run("sbatch", "--hold", "--wrap=true"))
    array = submit(agent, "true", "--hold", "--array=1-4")
    slow = submit(agent, "trap '' TERM; touch started; until [ -e done ]; do sleep .1; done\n"
                         "SLURM_HINT='$(id)' srun true")
    wait_until(Path("started").exists, "the job")

    def listed():
        return set(agent.run("env", "SQUEUE_FORMAT=%i:%t", "squeue", "-hr").check().split())

    for ids in (f"{array}_[1],{other}", f"{array}_[1,{other}", f"{array}_1,{other}]"):
        assert "no job of this sandbox" in agent.run("scancel", ids).stderr
    agent.run("scancel", f"{array}_[1,3]").check()
    assert listed() == {f"{array}_2:PD", f"{array}_4:PD", f"{slow}:R"}
    agent.run("env", "SCANCEL_STATE=PENDING", "scancel", "--me").check()
    assert listed() == {f"{slow}:R"}
    assert agent.run("scancel", "--me", "--signal=NOSUCH").returncode == 1
    agent.run("scancel", slow).check()
    assert listed() == {f"{slow}:CG"}
    agent.run("scancel", "--me").check()
    Path("done").touch()
    assert cluster.wait(slow) == "CANCELLED" and cluster.jobs("%T")[other] == "PENDING"
    assert "SLURM_HINT takes only" in output_of(slow)


def test_a_job_has_its_providers_rules_but_not_its_secret(cluster, osbpf, sandbox, internet):
    site = internet.site("api.example")
    script = (f"curl -s -H 'Authorization: Bearer {PLACEHOLDER}' {site.url}/with-key\n"
              f"curl -s {site.url}/read; curl -s -dx {site.url}/write")
    with Providers(osbpf) as providers:
        providers.add(profile(endpoint(site, access="read-only"))).check()
        box = sandbox(slurm=SECTION, args=["--provider", "mock"])
        box.run("sh", "-c", script).check()
        assert site.seen == ["GET /with-key", "GET /read"]
        assert SECRET in site.requests[0].headers["Authorization"]

        job = submit(box, script)
        assert cluster.wait(job) == "COMPLETED" and "credential" in output_of(job)
        assert site.seen[2:] == ["GET /read"]

        route = ("inference", "set", box.name, "--provider", "mock", "--model", "m", "--host")
        osbpf(*route, site.name).check()
        assert f"would reach {site.name}" in box.run("sbatch", "--hold", "--wrap=true").stderr
        osbpf(*route, "vendor.example").check()
        submit(box, "true", "--hold")
        box.verb("unload").check()


@pytest.mark.backend()
@pytest.mark.parametrize("sockets", [[], ["@mediated"]], ids=["direct", "mediated"])
def test_the_broker_is_reached_under_each_back_end(sandbox, place, sockets):
    """This needs no cluster, and so is quick enough for the guests."""
    place("/etc/slurm/slurm.conf", "ClusterName=none\nSlurmctldHost=localhost\n", owner=ROOT)
    box = sandbox(slurm=SECTION, unix_sockets=sockets)
    result = box.run("sh", "-c", "sbatch --version && sbatch --uid=0")

    assert result.stdout.startswith("slurm") and "--uid is not allowed" in result.stderr, result
