"""What only the BPF engine does, in exact instructions."""

from contextlib import nullcontext

import pytest
from arm_pmu import INSTRUCTIONS, SHIPPED_CONFIG, instructions, perf_stat
from harness import ALICE, MS

pytestmark = [
    pytest.mark.needs("exact-guest"),
    pytest.mark.engines("bpf"),
    pytest.mark.usefixtures("fixed_addresses", "users_may_count"),
]

GATE = 5000
"""More than the instructions from a workload's gate to its loop, and from there to its exit."""


def work(rig, cgroup, turns):
    """Make the cgroup, run a loop in it, and remove it."""
    workload = rig.workload("gate", f"loop={turns}")
    workload.wait_until_asleep()
    cgroup.make_with_parents().add(workload.pid)
    workload.finish_quietly()
    cgroup.path.rmdir()


def beyond_loop(record, turns):
    assert "coverage" not in record, record
    rest = record["totals"][INSTRUCTIONS] - 2 * turns
    assert 0 < rest < GATE, record
    return rest


@pytest.mark.parametrize("hpcd", ["running", "frozen", "down"])
@pytest.mark.parametrize("known", ["registered", "discovered"])
def test_a_job_of_a_millisecond(rig, known, hpcd):
    config = f"job_events = {INSTRUCTIONS},task-clock\n"
    if known == "discovered":
        config += f"job_discovery = yes\njob_cgroups = {rig.subtree.name}/job_%j\n"
    daemon = rig.daemon(config, store=True)
    lengths = {"short": 100_000, "long": 400_000}
    for job in lengths if known == "registered" else ():
        daemon.jobs.start(job, rig.subtree / f"job_{job}")
    with {"running": nullcontext, "frozen": daemon.frozen, "down": daemon.down}[hpcd]():
        for job, turns in lengths.items():
            work(rig, rig.subtree / f"job_{job}", turns)

    short, long = summaries = [daemon.jobs.stop(job) for job in lengths]
    assert beyond_loop(short, lengths["short"]) == beyond_loop(long, lengths["long"])
    assert all(summary["complete"] for summary in summaries), summaries
    assert short["totals"]["task-clock"] < MS


def test_steps(rig, daemon):
    job = rig.subtree / "job"
    daemon.jobs.start("7", job, events=INSTRUCTIONS, interval_ns=5 * MS)
    lengths = {"step_0": 10_000_000, "step_1": 30_000_000, "step_2": 20_000_000}
    for step, turns in lengths.items():
        work(rig, job / step / "user/task_0", turns)
    summary = daemon.jobs.stop("7")

    steps = {step["step"]: step for step in summary["steps"]}
    assert steps.keys() == lengths.keys()
    (rest,) = {beyond_loop(steps[step], turns) for step, turns in lengths.items()}
    assert summary["totals"] == {INSTRUCTIONS: 2 * sum(lengths.values()) + 3 * rest}
    assert summary["complete"]


def test_jobs_that_preempt_each_other_keep_their_own_instructions(rig, daemon):
    lengths = {"a": 20_000_000, "b": 50_000_000, "c": 30_000_000}
    workloads = []
    for job, turns in lengths.items():
        daemon.jobs.start(job, rig.subtree / job, events=[INSTRUCTIONS, "cs"], interval_ns=7 * MS)
        workloads.append(rig.workload("gate", f"loop={turns}"))
        workloads[-1].wait_until_asleep()
        rig.cgroup(job).add(workloads[-1].pid)
    for workload in workloads:
        workload.close_input()
    for workload in workloads:
        workload.finish_quietly()
    summaries = {job: daemon.jobs.stop(job) for job in lengths}
    assert len({beyond_loop(summaries[job], turns) for job, turns in lengths.items()}) == 1
    assert min(summary["totals"]["cs"] for summary in summaries.values()) >= 3


def test_sliced_steps_are_estimates_that_say_so(rig, daemon):
    job, events = rig.subtree / "job", instructions(12)
    daemon.jobs.start("7", job, events=events, interval_ns=0)
    lengths = {"step_0": 100_000_000, "step_1": 200_000_000}
    for step, turns in lengths.items():
        work(rig, job / step, turns)
    steps = {step["step"]: step for step in daemon.jobs.stop("7")["steps"]}
    for name, turns in lengths.items():
        assert steps[name]["totals"] == dict.fromkeys(events, pytest.approx(2 * turns, rel=0.01))
        assert steps[name]["coverage"] == dict.fromkeys(events, pytest.approx(3 / 12, rel=0.3))


def test_as_shipped_the_node_and_all_jobs_share_one_set_of_counters(rig):
    daemon = rig.daemon(SHIPPED_CONFIG.read_text())

    def counters():
        return list(daemon.descriptors().values()).count("anon_inode:[perf_event]")

    resting, turns = counters(), 20_000_000
    # task-clock, three more software events, cycles and instructions.
    assert daemon.status()["descriptors"] == 6
    cgroups = {job: rig.subtree / job for job in "abcd"}
    for job, cgroup in cgroups.items():
        daemon.jobs.start(job, cgroup, uid=ALICE.uid)
        cgroup.make()
    node = daemon.connect().subscribe(daemon.node_watch()["watch"])

    # Cycles have a counter of their own, so hpcd takes one of the six.
    for cgroup in cgroups.values():
        assert perf_stat(rig, 5, turns, cgroup) == 100
    assert counters() == resting
    assert perf_stat(rig, 6, turns // 10) == 0

    summaries = [daemon.jobs.stop(job) for job in cgroups]
    for summary in summaries:
        assert summary["totals"]["instructions"] > 2 * turns
        assert summary["complete"] and "coverage" not in summary
    daemon.control.call("watch.stop", watch=node.header["watch"])
    whole = node.end().summary
    assert "coverage" not in whole
    assert whole["totals"]["instructions"] > sum(s["totals"]["instructions"] for s in summaries)
