"""A CPU that goes offline and returns. Run with: tests/guest/run arm64 --cpus 2"""

from pathlib import Path

import pytest
from harness import MS, TRACEPOINT

pytestmark = pytest.mark.needs("hotplug-guest")

RARE = "syscalls:sys_enter_sched_rr_get_interval"


@pytest.fixture
def set_online():
    switch = Path("/sys/devices/system/cpu/cpu1/online")
    yield lambda online: switch.write_text(str(int(online)))
    switch.write_text("1")


def await_gap(watch):
    gap = watch.wait_for(lambda record: record["type"] == "gap", "a gap")
    assert (gap["reason"], gap["cpus"]) == ("cpu-added", "1")
    assert set(gap["counts"].values()) == {None}


@pytest.mark.parametrize("kind", ["system", "cgroup"])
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
    assert {r["cpu"] for r in stream.records[1:-1] if r["counts"][RARE] and "cpu" in r} == {1}
    assert (stream.totals[RARE], stream.summary["incomplete"]) == (3100, ["cpu-added"])
