"""What a job was given, when it could not run, and what its cgroups had used when they went."""

import os
import signal
import time

import pytest
from harness import MS, host, until

pytestmark = pytest.mark.engines


@pytest.fixture
def daemon(rig):
    return rig.daemon(store=True)


@pytest.fixture
def jobs(daemon):
    return daemon.jobs


def set_frozen(jobs, cgroup, frozen):
    (cgroup.path / "cgroup.freeze").write_text(str(int(frozen)))
    state = "suspended" if frozen else "counting"
    until(lambda: jobs.running()["j"]["state"] == state, f"the job to be {state}")


def test_the_allocation_is_in_the_header_and_summary_and_survives_a_restart(daemon, cgroup):
    daemon.ctl("job", "start", "j", "--cgroup", cgroup.name, "--cpus", 1, "--nodes", 3)
    daemon.restart(signal.SIGKILL)
    summary = daemon.jobs.stop("j")
    header = daemon.log(summary["watch"])[0]
    assert header["allocated"] == summary["allocated"] == {"cpus": 1, "nodes": 3}
    assert "cpus" not in header
    assert summary["confined"] is False


@pytest.mark.parametrize("option", [("-C", "0"), ("--cpus", "0"), ("--cpus", "0-0")])
def test_a_list_of_cpus_still_limits_the_counting(daemon, cgroup, option):
    daemon.ctl("job", "start", "j", "--cgroup", cgroup.name, *option)
    summary = daemon.jobs.stop("j")
    assert (summary["counted_cpus"], "allocated" in summary) == ("0", False)


def test_an_allocation_has_a_limit(daemon):
    assert "8192 CPUs" in daemon.ctl("job", "start", "j", "--cpus", 8193, status=2).err


def test_the_time_before_the_first_cgroup_and_after_the_last_is_waiting(rig, daemon, jobs):
    cgroup = rig.subtree / "job"
    jobs.start("j", cgroup, events="task-clock")
    time.sleep(0.2)
    before = time.monotonic_ns()
    jobs.make(cgroup)
    made = time.monotonic_ns()
    jobs.work(cgroup, 1)
    daemon.restart()
    used = time.monotonic_ns()
    jobs.remove(cgroup)
    after = time.monotonic_ns()
    time.sleep(0.2)
    summary = jobs.stop("j")
    assert used - made <= summary["elapsed_ns"] - summary["waiting_ns"] <= after - before
    assert summary["suspended_ns"] == 0


@pytest.mark.parametrize("frozen", [".", "step_0/user"])
@pytest.mark.parametrize("restart", [False, True])
def test_the_time_frozen_is_suspended(rig, daemon, jobs, cgroup, frozen, restart):
    """Slurm freezes the tasks of each step, and leaves the step's own daemon running."""
    jobs.start("j", cgroup, events="task-clock", allocated_cpus=1)
    rig.workload("gate", cgroup=(cgroup / "step_0/slurm").make_with_parents())
    rig.workload("gate", "spin=100000", cgroup=cgroup.child("step_0/user")).release()
    before = time.monotonic_ns()
    set_frozen(jobs, cgroup / frozen, True)
    began = time.monotonic_ns()
    time.sleep(0.3)
    if restart:
        daemon.restart()
    ended = time.monotonic_ns()
    set_frozen(jobs, cgroup / frozen, False)
    after = time.monotonic_ns()
    summary = jobs.stop("j")
    assert ended - began - 10 * MS <= summary["suspended_ns"] <= after - before
    told = [r["dt_ns"] for r in daemon.log(summary["watch"]) if r["type"] == "suspended"]
    assert sum(told) == summary["suspended_ns"]


def test_a_job_that_works_on_beside_a_frozen_part_is_not_suspended(rig, jobs, cgroup):
    jobs.start("j", cgroup, events="task-clock", allocated_cpus=1)
    rig.workload("gate", cgroup=cgroup.child("paused"))
    worker = rig.workload("gate", "spin=300", "gate", cgroup=cgroup.child("busy"))
    (cgroup.path / "paused/cgroup.freeze").write_text("1")
    until(lambda: (cgroup / "paused").stat("cgroup.events")["frozen"], "the part to freeze")
    jobs.show("j")
    worker.advance()
    summary = jobs.stop("j")
    assert summary["suspended_ns"] <= summary["elapsed_ns"] - 280 * MS


@pytest.mark.parametrize("bound", [True, False])
def test_the_affinity_is_that_of_the_threads_that_run(rig, jobs, cgroup, bound):
    cpus = sorted(os.sched_getaffinity(0))
    rig.workload("gate", cgroup=cgroup.child("asleep")).wait_until_asleep()
    steps = [f"pin={cpus[-1]}"] if bound else []
    rig.workload(*steps, "gate", "spin=100000", cgroup=cgroup.child("busy")).release()
    jobs.start("j", cgroup, events="task-clock")
    seen = until(lambda: jobs.show("j").get("affinity"), "a look at the threads")
    assert host.parse_cpus(seen) == (cpus[-1:] if bound else cpus)


def work_in_two_steps(rig, cgroup):
    """They compete for one CPU, and the cgroup goes as soon as they end."""
    pin, work = f"pin={min(os.sched_getaffinity(0))}", ("spin=100", "faults=4096")
    rival = rig.workload(pin, "vigil", *work, cgroup=cgroup.child("a"))
    rig.workload(pin, "gate", *work, cgroup=cgroup.child("b")).finish()
    rival.finish()
    cgroup.remove()


@pytest.mark.engines("perf")
def test_usage_that_was_never_read_is_null(rig, daemon, jobs):
    cgroup = rig.subtree / "job"
    jobs.start("j", cgroup, events="task-clock")
    jobs.make(cgroup)
    with daemon.frozen():
        work_in_two_steps(rig, cgroup)
    summary = jobs.stop("j")
    unknown = dict.fromkeys(
        ["user_ns", "system_ns", "memory_peak_bytes", "major_faults", "pressure"]
    )
    assert summary["usage"] == {
        "cpu_ns": summary["totals"]["task-clock"],
        "exact": False,
        **unknown,
    }
    assert summary["usage"]["cpu_ns"] > 150 * MS


@pytest.mark.engines("bpf")
@pytest.mark.parametrize("seen", [True, False])
def test_bpf_takes_the_last_reading_as_the_cgroup_goes(rig, daemon, jobs, seen):
    """The cgroup above has nothing else in it, so its files tell the truth afterwards."""
    above = rig.cgroup("above")
    memory = "memory" in (rig.subtree.path / "cgroup.controllers").read_text()
    for parent in (rig.subtree, above) if memory else ():
        (parent.path / "cgroup.subtree_control").write_text("+memory")
    cgroup = above / "job"
    jobs.start("j", cgroup, events="task-clock")
    if seen:
        jobs.make(cgroup)
    with daemon.frozen():
        if not seen:
            cgroup.make()
        work_in_two_steps(rig, cgroup)
    usage, truth = jobs.stop("j")["usage"], above.stat("cpu.stat")
    assert usage["exact"]
    assert usage["cpu_ns"] == pytest.approx(truth["usage_usec"] * 1000, abs=MS)
    assert usage["system_ns"] == pytest.approx(truth["system_usec"] * 1000, abs=MS)
    assert usage["user_ns"] + usage["system_ns"] == usage["cpu_ns"] > 150 * MS
    assert usage["major_faults"] is None
    if memory:
        assert (
            16 << 20 < usage["memory_peak_bytes"] <= int((above.path / "memory.peak").read_text())
        )
    else:
        assert usage["memory_peak_bytes"] is None
    if (above.path / "cpu.pressure").exists():
        waited_us = int((above.path / "cpu.pressure").read_text().split("total=")[1].split()[0])
        assert usage["pressure"]["cpu_some_ns"] == pytest.approx(waited_us * 1000, rel=0.1)
        assert waited_us > 50_000
