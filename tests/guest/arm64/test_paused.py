"""A pause on a real driver: what is counted around it, and what the records say of it."""

import signal

import pytest
from arm_pmu import INSTRUCTIONS, instructions, perf_stat
from harness import ALICE, MS

pytestmark = [pytest.mark.needs("exact-guest"), pytest.mark.usefixtures("users_may_count")]

TURNS = 10_000_000
EVENTS = [INSTRUCTIONS, "task-clock"]


@pytest.fixture
def worker(rig, cgroup):
    """Each call runs the same instructions: a loop, and what it takes to get to the next gate."""
    workload = rig.workload("gate", *["gate", f"loop={TURNS}"] * 9, cgroup=cgroup)
    workload.advance()
    workload.wait_until_asleep()

    def work():
        workload.advance()
        workload.wait_until_asleep()

    work()
    work.pid = workload.pid
    return work


def loops(n):
    return pytest.approx(n * 2 * TURNS + n * 2500, abs=n * 2500)


def counted(records):
    """The instructions before scaling.

    Before Linux 6.2, once a cgroup's hardware events have been off and on, the kernel calls them
    idle for a microsecond of each switch between cgroups. So they may be estimates, but only just.
    That holds for the whole: one tick may catch only a few microseconds of the work.
    """
    total = scaled = 0
    for record in records:
        count = record["counts"][INSTRUCTIONS] or 0
        total += count * record.get("coverage", {}).get(INSTRUCTIONS, 1)
        scaled += count
    assert total >= 0.995 * scaled, records
    return total


def paused_gaps(stream):
    return [gap for gap in stream.gaps if gap["reason"] == "paused"]


@pytest.mark.parametrize(
    ("kind", "engine"), [("cgroup", "perf"), ("cgroup", "bpf"), ("pid", "perf")]
)
@pytest.mark.parametrize("end", ["exit", "kill"])
def test_counting_stops_for_the_holders_life_and_is_exact_again(
    rig, daemon, cgroup, worker, kind, engine, end
):
    target = {"cgroup": cgroup.name} if kind == "cgroup" else {"pid": worker.pid}
    watch = daemon.watch(**target, events=EVENTS, interval_ns=0)
    worker()
    holder = daemon.pause()
    worker()
    assert perf_stat(rig, 6, TURNS) == 100
    holder.finish() if end == "exit" else holder.kill()
    daemon.wait_for_no_pause()
    worker()
    stream = watch.stop()

    before, during, after = stream.samples
    assert before["counts"][INSTRUCTIONS] == loops(1) and "coverage" not in before
    # The loops differ in the few instructions that it takes to reach the next step.
    assert counted([after]) == pytest.approx(before["counts"][INSTRUCTIONS], abs=50)
    assert (kind, engine) == ("cgroup", "perf") or "coverage" not in after
    assert during["counts"][INSTRUCTIONS] is None
    assert during["counts"]["task-clock"] >= 2 * TURNS
    (gap,) = stream.gaps
    assert (gap["reason"], gap["cpus"], gap["uid"]) == ("paused", "0", 0)
    assert (gap["dt_ns"], set(gap["counts"].values())) == (during["dt_ns"], {None})
    assert stream.summary["incomplete"] == ["paused"]


@pytest.mark.engines
def test_a_short_pause_late_in_a_life_of_many_context_switches_is_not_a_zero(rig, daemon, cgroup):
    # At each switch the hardware group's time gains on the software group's.
    workload = rig.workload("gate", "trickle=300", "gate", "loop=20000", "gate", cgroup=cgroup)
    watch = daemon.watch(cgroup=cgroup.name, events=EVENTS, interval_ns=0)
    workload.advance()
    workload.wait_until_asleep()
    daemon.pause()
    workload.advance()
    before, during = watch.stop().samples
    assert before["counts"][INSTRUCTIONS] > 0 and "coverage" not in before
    assert during["counts"][INSTRUCTIONS] is None


@pytest.mark.engines
def test_a_watch_that_starts_during_a_pause_waits_for_its_end(rig, daemon, cgroup, worker):
    holder = daemon.pause()
    watch = daemon.watch(cgroup=cgroup.name, events=EVENTS, interval_ns=10 * MS)
    sliced = daemon.watch(system=True, events=instructions(9)[1:], interval_ns=0)
    worker()
    assert perf_stat(rig, 6, TURNS) == 100
    assert set(sliced.stop().totals.values()) == {None}
    holder.finish()
    daemon.wait_for_no_pause()
    worker()
    stream = watch.stop()
    assert counted(stream.samples) == loops(1)
    assert paused_gaps(stream) and stream.summary["incomplete"] == ["paused"]


@pytest.mark.engines
def test_planning_a_new_watch_takes_nothing_from_the_holder(rig, daemon, cgroup):
    daemon.pause()
    group = "{" + ",".join(instructions(6)) + "}"
    steps = ["gate", f"loop={10 * TURNS}"]
    perf = rig.spawn("perf", "stat", "-a", "-x,", "-e", group, rig.binaries.workload, *steps)
    perf.wait_for("ready\n")
    header = daemon.watch(cgroup=cgroup.name, events=instructions(3)).header
    perf.close_input()
    assert perf.wait() == 0 and perf.err.count(",100.00,") == 6, perf
    assert len({event["group"] for event in header["events"]}) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
@pytest.mark.parametrize("outlives", [True, False], ids=["holder-stays", "holder-goes"])
@pytest.mark.engines
def test_a_pause_across_a_restart(rig, cgroup, worker, number, outlives):
    daemon = rig.daemon(store=True)
    watch = daemon.jobs.start("7", cgroup, uid=ALICE.uid, events=EVENTS)["watch"]
    worker()
    holder = daemon.pause("--job", "7", user=ALICE)
    daemon.wait_until_saved()
    with daemon.down(number):
        worker()
        if not outlives:
            holder.finish()
    if outlives:
        assert [pause["uid"] for pause in daemon.status()["pauses"]] == [ALICE.uid]
        assert perf_stat(rig, 6, TURNS, cgroup) == 100
        holder.finish()
    daemon.wait_for_no_pause()
    worker()
    summary = daemon.jobs.stop("7")
    stream = daemon.logged_stream(watch)
    assert counted([*stream.samples, *stream.gaps]) == loops(2)
    # The worker had run before the job began.
    assert summary["incomplete"] == ["late-attach", "paused"]
    assert {gap["uid"] for gap in paused_gaps(stream)} == {ALICE.uid}


@pytest.mark.engines
def test_a_users_time_runs_out_while_the_holder_lives(rig, cgroup, worker):
    daemon = rig.daemon("user_max_pause = 300ms\n")
    params = {"events": EVENTS, "interval_ns": 100 * MS}
    watch = daemon.jobs.start("7", cgroup, uid=ALICE.uid, **params)["watch"]
    holder = daemon.pause("--job", "7", user=ALICE)
    worker()
    daemon.wait_for_no_pause()
    assert holder.status is None
    worker()
    daemon.jobs.stop("7")
    stream = daemon.logged_stream(watch)
    assert counted(stream.samples) == loops(1)
    gaps = paused_gaps(stream)
    assert {gap["uid"] for gap in gaps} == {ALICE.uid}
    assert sum(gap["dt_ns"] for gap in gaps) == pytest.approx(300 * MS, rel=0.1)
