"""Real Slurm jobs, with the installed hooks and no PrologFlags."""

import os
import re
import signal
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import slurm
from harness import host, until
from service import COUNTING, RARE, SOCKET, Service, by_step, ctl, kill, spawn_ctl, user

WORKLOAD = os.environ.get("HPCD_WORKLOAD")
PAGE = 4096
SETTINGS = (*COUNTING, "job_linger = 0")


@pytest.fixture(scope="module")
def cluster():
    with slurm.cluster(*slurm.HOOK_LINES):
        yield


@pytest.fixture(scope="module")
def shared_service():
    with closing(Service()) as made:
        made.allow_outages()
        yield made


@pytest.fixture
def service_with_strict_hooks(shared_service, cluster, rig, engine):
    """The running service. Jobs are cancelled before the rig takes their files away."""
    if shared_service.engine != engine:
        shared_service.stop()
        shared_service.engine = engine
    shared_service.configure(*SETTINGS)
    shared_service.start()
    yield shared_service
    slurm.cancel_all()
    shared_service.start()
    # An epilog that ran out of time leaves its job behind.
    for job in shared_service.jobs():
        shared_service.call("job.stop", job=job)


@pytest.fixture
def patience():
    """How long a hook waits for hpcd's answer."""
    return "15s"


@pytest.fixture
def service(service_with_strict_hooks, patience):
    with slurm.patient_hooks(patience):
        yield service_with_strict_hooks


def await_actor(service, job_id, actor):
    actor.wait_for_start()
    service.wait_until_counting(job_id)


def cgroup_of(summary):
    (name,) = summary["cgroups"]
    return host.cgroup_mount() / name.lstrip("/")


def printed_totals(text):
    return re.findall(rf"([\d,]+) +{RARE}", text)


def check_honesty(stream):
    """On perf, attaching is a race with slurmstepd, and the summary must say who won."""
    summary = stream.summary
    if summary["engine"] == "bpf":
        assert summary["complete"], summary
        # The gap that spans an outage holds its counts.
        assert {gap["reason"] for gap in stream.gaps} <= {"restart"}, stream.gaps
        for event, total in summary["totals"].items():
            assert sum(step["totals"][event] for step in summary["steps"]) == total, summary
    assert set(summary.get("incomplete", [])) <= {"late-attach", "cpu-added"}, summary
    assert summary["missed_cpu_ns"] == sum(gap.get("missed_cpu_ns", 0) for gap in stream.gaps)
    assert not (summary["complete"] and summary["missed_cpu_ns"]), summary


@pytest.mark.engines
def test_two_users_jobs_at_once(service, rig, new_actor, engine):
    resting = service.descriptors()
    counts, pages = {"alice": 11111, "bob": 2222}, {"alice": 10000, "bob": 2000}
    actors = {name: new_actor() for name in counts}
    jobs = {name: slurm.sbatch(name, f"srun {actors[name].command}") for name in counts}
    cpus = {}
    for name, job in jobs.items():
        await_actor(service, job.id, actors[name])
        cpuset = cgroup_of(service.jobs()[job.id]) / "cpuset.cpus.effective"
        cpus[name] = int(cpuset.read_text())
    assert sorted(cpus.values()) == [0, 1]
    own = 3 if engine == "perf" else 0
    until(lambda: service.descriptors() == resting + 2 * own, f"{own} counters for each job")
    for name, actor in actors.items():
        actor.do(f"rare={counts[name]} faults={pages[name]} spin=300")
        # This reads the cgroup's files. A later reading is a race with their removal.
        assert service.call("job.show", job=jobs[name].id)["running"]
    for actor in actors.values():
        actor.dismiss()

    for name, job in jobs.items():
        assert job.wait() == "COMPLETED", job.output()
        stream = service.finished(job.id)
        check_honesty(stream)
        summary, usage = stream.summary, stream.summary["usage"]
        assert (summary["totals"][RARE], summary["end"]) == (counts[name], "stopped")
        assert summary["totals"]["page-faults"] >= pages[name]
        assert summary["owner"] == user(name).uid
        labels = {"user": name, "partition": "main", "cluster": "test", "restarts": "0"}
        assert (summary["labels"], summary["allocated"]) == (labels, {"cpus": 1, "nodes": 1})
        assert summary["cpus"] == str(cpus[name])
        by_cpu = {row["cpu"]: row["counts"][RARE] for row in summary["cpu_totals"]}
        assert by_cpu[cpus[name]] == sum(by_cpu.values()) == counts[name]
        assert 300_000_000 <= usage["cpu_ns"] <= 2 * summary["elapsed_ns"]
        assert usage["memory_peak_bytes"] >= pages[name] * PAGE
        assert "least on CPU" not in ctl(rig, "job", "show", job.id).out
    until(lambda: service.descriptors() == resting, "the counters to close")


def test_a_jobs_brief_programs_and_their_io_are_exact(service):
    copy = "dd if=/dev/zero of=/dev/null bs=8M count=1 status=none"
    job = slurm.sbatch("alice", f"{copy}; srun sh -c '{copy}; {copy}'")
    assert job.wait() == "COMPLETED", job.output()
    summary = service.finished(job.id).summary
    (dd,) = [row for row in summary["programs"] if row["name"] == "dd"]
    assert (dd["processes"], dd["write_bytes"], summary["programs_sampled"]) == (3, 24 << 20, False)
    assert 8 << 20 < dd["memory_bytes"] < 32 << 20
    written = sum(row["write_bytes"] for row in summary["programs"])
    assert summary["measured"]["io.write_bytes"] == written
    assert "io.write_bytes" not in summary.get("measured_at_least", [])


def test_a_job_is_counted_from_its_first_instruction(service):
    assert slurm.srun("bob", WORKLOAD, "rare=777").returncode == 0
    slurm.wait_idle()
    (summary,) = service.call("job.history", limit=1)["summaries"]
    check_honesty(service.finished(summary["job"]))
    assert (by_step(summary), summary["owner"]) == ({"step_0": 777}, user("bob").uid)


def test_hooks_with_their_own_time_limits_cost_no_count(service_with_strict_hooks):
    """Any of them may be cut short here, and then discovery has the job."""
    service = service_with_strict_hooks
    job = slurm.sbatch("alice", f"{WORKLOAD} rare=555")
    assert job.wait() == "COMPLETED", job.output()
    slurm.wait_idle()
    summary = service.call("job.stop", job=job.id)
    assert (summary["totals"][RARE], summary["complete"]) == (555, True)


@pytest.mark.engines
def test_steps_add_up_although_the_cgroup_is_made_anew_for_each(service, rig, new_actor, engine):
    granted = slurm.run_as("alice", "salloc", "--no-shell").stderr
    job = slurm.Job(re.search(r"Granted job allocation (\d+)", granted)[1], "alice")
    inodes = set()
    for count in (500, 6000, 70000):
        actor = new_actor()
        srun = ("srun", f"--jobid={job.id}", *actor.argv)
        step = rig.spawn(*srun, user=user("alice"), env={"HPCD_SOCKET": str(SOCKET)})
        await_actor(service, job.id, actor)
        inodes.add(cgroup_of(service.jobs()[job.id]).stat().st_ino)
        actor.do(f"rare={count}")
        actor.dismiss()
        assert step.wait() == 0, step
        service.wait_for_state(job.id, "idle")
    job.cancel()

    assert len(inodes) == 3
    stream = service.finished(job.id)
    check_honesty(stream)
    assert stream.totals[RARE] == 76500
    if engine == "bpf":
        assert by_step(stream.summary) == {"step_0": 500, "step_1": 6000, "step_2": 70000}
    assert len(service.history(job.id)) == 1


def test_each_element_of_an_array_is_a_job(service, new_actor):
    actors = [new_actor() for _ in range(3)]
    cases = " ".join(f"{index}) {actor.command};;" for index, actor in enumerate(actors))
    array = slurm.sbatch("bob", f"case $SLURM_ARRAY_TASK_ID in {cases} esac", "--array=0-2")
    for index, actor in enumerate(actors):
        actor.wait_for_start()
        job_id = array.element(index).show()["JobId"]
        service.wait_until_counting(job_id)
        actor.do(f"rare={1000 + index}")
        actor.dismiss()
        stream = service.finished(job_id)
        check_honesty(stream)
        assert stream.totals[RARE] == 1000 + index
        assert stream.summary["owner"] == user("bob").uid


def test_a_requeued_job_is_a_new_run_and_a_cancelled_one_keeps_its_count(service, new_actor):
    actor = new_actor()
    job = slurm.sbatch("alice", actor.command, "--requeue")
    await_actor(service, job.id, actor)
    actor.do("rare=300")
    job.requeue()
    await_actor(service, job.id, actor)
    actor.do("rare=4000")
    job.cancel()

    assert job.state() == "CANCELLED"
    runs = [service.finished(job.id, run) for run in (1, 2)]
    assert [run.totals[RARE] for run in runs] == [300, 4000]
    assert [run.summary["labels"]["restarts"] for run in runs] == ["0", "1"]
    for run in runs:
        check_honesty(run)
    assert service.call("job.show", job=job.id) == runs[1].summary


def test_the_summary_appears_once_in_a_jobs_output(service, new_actor):
    actor = new_actor()
    script = f"{actor.command}; srun {WORKLOAD} rare=400; srun -n1 --export=NONE {WORKLOAD} rare=21"
    job = slurm.sbatch("alice", script, "-n2")
    await_actor(service, job.id, actor)
    show = (os.environ["HPCCTL"], "job", "show", job.id)
    shown = slurm.srun("alice", f"--jobid={job.id}", "--overlap", "-n1", *show)
    assert (printed_totals(shown.stdout), shown.stderr) == (["0"], ""), shown
    actor.dismiss()
    assert job.wait() == "COMPLETED", job.output()
    stream = service.finished(job.id)
    check_honesty(stream)
    assert (stream.totals[RARE], stream.summary["allocated"]["cpus"]) == (821, 2)
    assert by_step(stream.summary) == {"step_batch": 0, "step_0": 0, "step_1": 800, "step_2": 21}
    assert job.output().count("hpcd: job ") == 1, job.output()
    assert job.output().endswith(f"hpcctl report --job {job.id}\n")

    alone = slurm.srun("bob", "-n2", WORKLOAD, "rare=5")
    assert (alone.returncode, alone.stdout) == (0, ""), alone
    assert alone.stderr.count("hpcd: job ") == 1, alone


def test_a_report_has_what_slurm_told_the_hooks_and_what_it_answers(service, rig, new_actor):
    def report(*words):
        # As in a shell inside some other job.
        env = {"SLURM_JOB_ID": "999", "SLURM_NTASKS": "64", "SLURM_MEM_PER_CPU": "99999"}
        env |= {"SLURM_STDOUTMODE": "none", "HPCD_SLURM_TIMEOUT": "120s"}
        process = ctl(rig, "report", "-fjson", *words, user=user("alice"), env=env)
        assert process.err == ""
        return process.records[0]

    name = "a|b c"
    options = ("-t", "1-2", "-A", "physics", "-J", name, "--export=ALL,HPCD_TASK_EPILOG=off")
    failed = slurm.sbatch("alice", "echo done; exit 200", *options)
    assert (failed.wait(), failed.output()) == ("FAILED", "done\n")
    summary = service.finished(failed.id).summary
    assert (summary["exit_code"], summary["labels"]["account"]) == (200, "physics")
    found = report()
    assert (found["job"], found["name"], found["exit_code"]) == (failed.id, name, 200)
    assert (found["outcome"], found["outcome_from"]) == ("failed", "scheduler")
    assert found["time_limit_ns"] == 26 * 3600 * 10**9

    actor = new_actor()
    array = slurm.sbatch("alice", actor.command, "--array=5")
    await_actor(service, array.id, actor)
    actor.do("rare=77")
    # With no daemon at hand, as on a login node, it has to go through srun.
    found = report("--job", f"{array.id}_5", "--socket", rig.folder / "none")
    assert (found["state"], found["totals"][RARE]) == ("running", 77)
    array.cancel()
    service.finished(array.id)
    found = report("--job", f"{array.id}_5.batch")
    assert (found["outcome"], found["array"]) == ("cancelled", {"job": array.id, "task": 5})
    assert report("--job", array.id, "--local")["outcome"] is None


@pytest.mark.engines
def test_a_job_survives_a_restart_and_a_kill(service, new_actor):
    actor = new_actor()
    job = slurm.sbatch("bob", actor.command)
    await_actor(service, job.id, actor)
    actor.do("rare=1")
    service.restart()
    actor.do("rare=20")
    pid = service.pid()
    os.kill(pid, signal.SIGKILL)
    actor.do("rare=300")
    until(lambda: not Path(f"/proc/{pid}").exists(), "the daemon to die")
    assert service.pid() != pid
    actor.do("rare=4000")
    actor.dismiss()

    assert job.wait() == "COMPLETED", job.output()
    stream = service.finished(job.id)
    check_honesty(stream)
    assert (stream.totals[RARE], stream.summary["owner"]) == (4321, user("bob").uid)


@pytest.mark.parametrize("patience", ["500ms"])
def test_a_job_that_starts_and_ends_while_hpcd_is_down(service):
    # As shipped, so that the job is still there when its hooks' requests come out of the socket.
    service.configure(*COUNTING)
    service.restart()
    with service.outage(kill):
        job = slurm.sbatch("alice", f"{WORKLOAD} rare=50; srun {WORKLOAD} rare=6000")
        assert job.wait() == "COMPLETED", job.output()
    stream = service.finished(job.id)
    check_honesty(stream)
    assert by_step(stream.summary) == {"step_batch": 50, "step_0": 6000}
    assert stream.summary["owner"] == user("alice").uid
    assert service.history(job.id) == [stream.summary]
    service.stop()


@contextmanager
def stopped(service):
    service.stop()
    yield
    assert service.show("ActiveState") == "inactive"
    service.start()


@contextmanager
def frozen(service):
    pid = service.pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("outage", [stopped, frozen])
def test_without_hpcd_jobs_run_and_the_node_is_not_drained(service_with_strict_hooks, outage):
    with outage(service_with_strict_hooks):
        job = slurm.sbatch("alice", "echo done")
        assert (job.wait(), job.output()) == ("COMPLETED", "done\n")
        slurm.wait_idle()


@pytest.mark.parametrize(
    ("engine", "outage", "cause"),
    [("bpf", stopped, "cannot reach hpcd"), ("perf", frozen, "did not answer")],
)
@pytest.mark.parametrize("patience", ["500ms"])
def test_without_hpcd_each_hook_complains_in_the_journal(service, outage, cause):
    with outage(service):
        job = slurm.sbatch("alice", "true")
        assert job.wait() == "COMPLETED"
    for complaint in ("may not be counted", "got no summary", "was not stopped"):
        entry = service.wait_for_message(f"job {job.id} {complaint}: ", "hpcd-hook")
        assert cause in entry["MESSAGE"]
        assert entry["PRIORITY"] == "4"
    if outage is frozen:
        # The hooks' requests were waiting in the socket, and perf never saw the cgroup.
        assert not service.finished(job.id).summary["complete"]
    assert service.jobs() == {}


def test_a_job_whose_prolog_found_no_daemon_is_discovered(service, rig, new_actor):
    service.stop()
    actor = new_actor()
    job = slurm.sbatch("alice", actor.command)
    actor.wait_for_start()
    actor.do("rare=9")
    service.start()
    service.wait_until_counting(job.id)
    assert service.jobs()[job.id]["discovered"]
    ctl(rig, "job", "show", job.id, user=user("alice"), status=1)
    actor.do("rare=5000")
    actor.dismiss()

    summary = service.finished(job.id).summary
    assert (summary["totals"][RARE], summary["owner"]) == (5000, None)
    assert "late-attach" in summary["incomplete"]
    assert summary["missed_cpu_ns"] > 0


def test_owners_see_only_their_own_jobs_and_control_none(service, rig, new_actor):
    alice, bob = user("alice"), user("bob")
    actor = new_actor()
    job = slurm.sbatch("alice", actor.command)
    await_actor(service, job.id, actor)

    def listed(verb, who):
        return {row["job"] for row in ctl(rig, "job", verb, "-f", "json", user=who).records}

    def shown():
        (summary,) = ctl(rig, "job", "show", job.id, "-f", "json", user=alice).records
        assert "of yours" in ctl(rig, "job", "show", job.id, user=bob, status=1).err
        return summary

    watcher = spawn_ctl(rig, "watch", "--job", job.id, "-f", "json", user=alice)
    watcher.wait_for('"type":"header"')
    actor.do("rare=808")
    assert shown()["totals"][RARE] == 808
    assert (listed("list", alice), listed("list", bob)) == ({job.id}, set())
    assert "of yours" in ctl(rig, "watch", "--job", job.id, user=bob, status=1).err
    for who in (alice, bob):
        assert "admin" in ctl(rig, "job", "stop", job.id, user=who, status=1).err
        assert "admin" in ctl(rig, "job", "start", "mine", user=who, status=1).err
    assert list(service.jobs()) == [job.id]

    actor.dismiss()
    summary = service.finished(job.id).summary
    assert watcher.stream().totals[RARE] == 808
    service.restart()
    assert shown() == summary
    assert job.id in listed("history", alice)
    assert job.id not in listed("history", bob)


def test_doctor_finds_slurms_cgroups(service, rig):
    findings = ctl(rig, "doctor", "-f", "json").records
    assert [row["verdict"] for row in findings if row["check"] == "scheduler"] == ["ok"]
