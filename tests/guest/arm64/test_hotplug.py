"""A CPU that goes offline and returns. Run with: tests/guest/run arm64 --cpus 2"""

import os
import time
from contextlib import suppress

import pytest
from arm_pmu import INSTRUCTIONS, hold_six, instructions, perf_stat
from harness import ALICE, BOB, MS, TRACEPOINT, until

pytestmark = pytest.mark.needs("hotplug-guest")

RARE = "syscalls:sys_enter_sched_rr_get_interval"


def await_gap(watch):
    gap = watch.wait_for(lambda record: record["type"] == "gap", "a gap")
    assert (gap["reason"], gap["cpus"]) == ("cpu-added", "1")
    assert set(gap["counts"].values()) == {None}


@pytest.mark.parametrize(
    ("kind", "engine"), [("system", "perf"), ("cgroup", "perf"), ("cgroup", "bpf")]
)
def test_a_cpu_that_returns_is_counted_again(rig, daemon, set_online, kind):
    cgroup = rig.cgroup("job")
    target = {"system": True} if kind == "system" else {"cgroup": cgroup.name}
    watch = daemon.watch(**target, events=[RARE, "instructions"], per_cpu=True, interval_ns=50 * MS)

    def work(cpu, n):
        rig.workload("gate", f"pin={cpu}", f"rare={n}", cgroup=cgroup).finish()

    work(1, 100)
    watch.wait_for_total(RARE, 100)
    set_online(False)
    work(0, 20)
    set_online(True)
    await_gap(watch)
    work(1, 3000)
    stream = watch.stop()
    assert stream.by_cpu(RARE) == {0: 20, 1: 3100}
    returned = [s for s in stream.samples if s["cpu"] == 1 and s["seq"] > stream.gaps[0]["seq"]]
    assert sum(sample["counts"]["instructions"] for sample in returned) > 0
    assert stream.summary["incomplete"] == ["cpu-added"]


def test_counts_since_the_last_tick_survive_or_are_flagged(rig, daemon, set_online):
    watch = daemon.watch(system=True, events=["faults", RARE], interval_ns=0)
    rig.run(rig.binaries.workload, "pin=1", "rare=100")
    set_online(False)
    stream = watch.stop()
    assert stream.totals[RARE] == 100 or not stream.summary["complete"]


def test_a_cpu_that_was_offline_at_the_start_joins(rig, daemon, set_online):
    set_online(False)
    assert "not online" in daemon.control.refused("watch.start", system=True, cpus="1").message
    watch = daemon.watch(system=True, events=RARE, interval_ns=50 * MS)
    set_online(True)
    await_gap(watch)
    rig.run(rig.binaries.workload, "pin=1", "rare=100")
    assert watch.stop().totals == {RARE: 100}


@pytest.mark.parametrize("per_cpu", [False, True])
def test_a_process_is_counted_exactly_throughout(rig, daemon, set_online, per_cpu):
    steps = ["gate", "pin=1", "hits=100", "pin=0", "gate", "hits=20", "gate", "pin=1", "hits=3"]
    workload = rig.workload(*steps)
    events = ["faults", TRACEPOINT]
    watch = daemon.watch(pid=workload.pid, events=events, per_cpu=per_cpu, interval_ns=50 * MS)
    workload.advance()
    set_online(False)
    workload.advance()
    set_online(True)
    workload.finish()
    stream = watch.end()
    assert (stream.totals[TRACEPOINT], stream.summary["complete"]) == (123, True)


def test_a_fast_watch_follows_a_cpu_that_goes_and_returns(rig, daemon, set_online):
    watch = daemon.watch(system=True, events=[RARE, "instructions"], per_cpu=True, interval_ns=MS)
    rig.run(rig.binaries.workload, "pin=1", "rare=100")
    watch.wait_for_total(RARE, 100)
    set_online(False)
    set_online(True)
    watch.wait_for(lambda record: record.get("reason") == "cpu-added", "a gap")
    rig.run(rig.binaries.workload, "pin=1", "rare=3000")
    watch.wait_for_total(RARE, 3100)
    stream = watch.stop()
    assert {r["cpu"] for r in stream.rows if r["counts"][RARE] and "cpu" in r} == {1}
    assert (stream.totals[RARE], stream.summary["incomplete"]) == (3100, ["cpu-added"])


TURNS = 100_000_000


def about(n):
    """With two CPUs the emulator lets some instructions of one leak into the other's count."""
    return pytest.approx(n, rel=0.05)


def start_job(rig, daemon, job, cpus, **params):
    cgroup = rig.subtree / job
    (rig.subtree.path / "cgroup.subtree_control").write_text("+cpuset")
    (cgroup.make().path / "cpuset.cpus").write_text(cpus)
    return cgroup, daemon.jobs.start(job, cgroup, **params)["watch"]


@pytest.fixture
def gather(daemon):
    """Puts the test, its later children and all of hpcd on one CPU, so that the other is idle.

    The emulator runs one CPU at a time, and a call to a busy one can take 100 ms to return. hpcd
    would rightly make its slices ten times as long as such a change of slice.
    """
    before = os.sched_getaffinity(0)

    def on(cpu):
        for task in (*map(int, os.listdir(f"/proc/{daemon.process.pid}/task")), 0):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(task, {cpu})

    yield on
    os.sched_setaffinity(0, before)


@pytest.mark.parametrize(("kind", "engine"), [("system", "perf"), ("job", "perf"), ("job", "bpf")])
@pytest.mark.parametrize("n", [3, 6], ids=["within-budget", "sliced"])
@pytest.mark.usefixtures("users_may_count")
def test_hardware_events_count_again_and_keep_to_the_budget(
    rig, daemon, set_online, undisturbed, gather, kind, n
):
    # The system has the daemon and the test too. In all modes, they make one instruction a ns.
    events = [event.removesuffix(":u") if kind == "system" else event for event in instructions(n)]
    gather(0)
    params = {"events": events, "cpus": "1", "interval_ns": 100 * MS}
    cgroup = rig.cgroup("job")
    if kind == "job":
        watch = daemon.connect().subscribe(daemon.jobs.start("7", cgroup, **params)["watch"])
    else:
        watch = daemon.watch(system=True, **params)
    # The BPF engine counts on every CPU, whichever of them a job reads.
    without, whole = ("", "") if n <= 3 else ("0", "0-1") if daemon.engine == "bpf" else ("", "1")
    watch.take(1)
    set_online(False)
    until(lambda: daemon.status()["slicing"] == without, "the CPU to be given up")
    set_online(True)
    watch.wait_for(lambda record: record.get("reason") == "cpu-added", "the CPU's return")
    assert daemon.status()["slicing"] == whole

    gather(1)
    workload = rig.workload("gate", "pin=1", f"loop={3 * TURNS}", cgroup=cgroup)
    # The truth is the loop's own count: how much of an interval it gets is up to the emulator.
    truth = daemon.watch(pid=workload.pid, events=INSTRUCTIONS, interval_ns=100 * MS)
    undisturbed(workload, daemon)
    began_us = time.time_ns() // 1000
    workload.finish_quietly()
    own = truth.end()
    assert own.totals == {INSTRUCTIONS: about(6 * TURNS)}
    exact = {sample["time_us"] // 100_000: sample for sample in own.samples[:-1]}
    watch.wait_for(lambda record: record["time_us"] > began_us + 450_000, "the loop's ticks")
    samples = [r for r in watch.records if r["type"] == "sample" and r["time_us"] > began_us]
    assert len(samples) >= 4
    for busy in samples[1:4]:
        reference = exact[busy["time_us"] // 100_000]
        assert "coverage" not in reference
        # The loop can run on between the two reads of one tick, so the spans may differ.
        rate = 1 if kind == "system" else reference["counts"][INSTRUCTIONS] / reference["dt_ns"]
        assert busy["counts"] == dict.fromkeys(events, about(rate * busy["dt_ns"])), reference
        shares = dict.fromkeys(events, pytest.approx(0.5, abs=0.15)) if n > 3 else None
        assert busy.get("coverage") == shares
    assert perf_stat(rig, 3, TURNS // 4, cgroup, cpu=1) == 100


@pytest.mark.usefixtures("users_may_count")
def test_a_cpu_that_returns_during_a_pause_stays_free(rig, daemon, set_online):
    watch = daemon.watch(system=True, events=INSTRUCTIONS, cpus="1", interval_ns=50 * MS)
    holder = daemon.pause()
    set_online(False)
    set_online(True)
    watch.wait_for(lambda record: record.get("reason") == "cpu-added", "the CPU's return")
    assert perf_stat(rig, 6, TURNS // 10, cpu=1) == 100
    holder.finish()
    daemon.wait_for_no_pause()
    rig.workload("pin=1", "gate", f"loop={TURNS}").finish_quietly()
    assert watch.stop().totals[INSTRUCTIONS] >= 2 * TURNS


@pytest.mark.usefixtures("users_may_count")
@pytest.mark.engines
def test_a_user_pauses_the_cpus_of_their_job_and_no_others(rig, daemon):
    daemon.watch(system=True, events=INSTRUCTIONS)
    hers, watch = start_job(rig, daemon, "a", "1", uid=ALICE.uid, events=INSTRUCTIONS)
    his, _ = start_job(rig, daemon, "b", "0", uid=BOB.uid, events=INSTRUCTIONS)
    holder = daemon.pause(user=ALICE, cgroup=hers)
    assert perf_stat(rig, 6, TURNS // 10, cpu=1) == 100
    assert perf_stat(rig, 6, TURNS // 10, cpu=0) == 0
    rig.workload("gate", f"loop={TURNS}", cgroup=his).finish_quietly()
    holder.finish()
    daemon.wait_for_no_pause()
    spared = daemon.jobs.stop("b")
    assert (spared["totals"], spared["complete"]) == ({INSTRUCTIONS: about(2 * TURNS)}, True)
    assert daemon.jobs.stop("a")["incomplete"] == ["paused"]
    gaps = daemon.logged_stream(watch).gaps
    assert {(gap["reason"], gap["cpus"], gap["uid"]) for gap in gaps} == {
        ("paused", "1", ALICE.uid)
    }


@pytest.mark.usefixtures("users_may_count")
@pytest.mark.engines
def test_hpcd_gives_way_on_the_cpus_that_a_job_has_to_itself_and_no_others(rig):
    daemon = rig.daemon("give_way = yes\n")

    def paused():
        return [(pause["job"], pause["cpus"]) for pause in daemon.status()["pauses"]]

    hers, watch = start_job(rig, daemon, "a", "0-1", uid=ALICE.uid, events=INSTRUCTIONS)
    his, _ = start_job(rig, daemon, "b", "0-1", uid=BOB.uid, events=INSTRUCTIONS)
    rig.workload("gate", cgroup=his).finish()
    until(lambda: daemon.jobs.show("b")["usage"]["cpu_ns"], "hpcd to see that Bob's job has run")
    perf = hold_six(rig, hers)
    assert paused() == []
    (his.path / "cpuset.cpus").write_text("0")
    until(lambda: paused() == [("a", "1")], "hpcd to give way where Bob's job no longer is")
    rig.workload("gate", f"loop={TURNS}", cgroup=his).finish_quietly()
    spared = daemon.jobs.stop("b")
    assert spared["totals"][INSTRUCTIONS] >= 2 * TURNS
    assert "paused" not in spared.get("incomplete", [])
    until(lambda: paused() == [("a", "0-1")], "hpcd to give way on the CPU that Bob has left")
    perf.kill()
    daemon.wait_for_no_pause()
    assert "paused" in daemon.jobs.stop("a")["incomplete"]
    gaps = [gap for gap in daemon.logged_stream(watch).gaps if gap["reason"] == "paused"]
    assert {(gap["cpus"], gap["automatic"]) for gap in gaps} == {("1", True), ("0-1", True)}


def test_rows_by_thread_follow_it_too(rig, daemon, set_online):
    workload = rig.workload("gate", "pin=1", "hits=100", "pin=0", "gate", "pin=1", "forks=30")
    events = [TRACEPOINT, "instructions"]
    watch = daemon.watch(pid=workload.pid, events=events, per_thread=True, interval_ns=0)
    workload.advance()
    set_online(False)
    set_online(True)
    await_gap(watch)
    workload.finish()
    stream = watch.end()
    assert list(stream.by_thread(TRACEPOINT).values()) == [100] + [1] * 30
    assert all(stream.by_thread("instructions").values())
    assert stream.summary["incomplete"] == ["cpu-added"]
