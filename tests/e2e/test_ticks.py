"""Intervals: shared sources, aligned ticks, a daemon that was stopped, and one that is idle."""

import time

import pytest
from harness import MS, SECOND, host, idle


@pytest.mark.parametrize("kind", ["pid", "cgroup"])
def test_watches_at_different_intervals_share_a_source(rig, daemon, kind, hit):
    cgroup = rig.cgroup("job") if kind == "cgroup" else None
    steps = ["gate", "trickle=30", "gate", "hits=500", "gate", "hits=4000", "gate"]
    workload = rig.workload(*steps, cgroup=cgroup)
    target = {"cgroup": cgroup.name} if cgroup else {"pid": workload.pid}
    fast = daemon.watch(**target, events=[hit, "task-clock"], interval_ns=MS)
    alone = daemon.status()
    assert alone["descriptors"] >= 2 * (len(host.online_cpus()) if cgroup else 1)
    workload.advance()

    slow = daemon.watch(**target, events=["task-clock", hit], interval_ns=70 * MS)
    subset = daemon.watch(**target, events=hit, interval_ns=0)
    shared = daemon.status()
    assert (shared["watches"], shared["sources"]) == (3, 1)
    assert shared["descriptors"] == alone["descriptors"]
    workload.advance()
    assert fast.stop().totals[hit] == 530

    workload.advance()
    assert slow.stop().totals[hit] == subset.stop().totals[hit] == 4500
    after = daemon.status()
    assert (after["watches"], after["sources"], after["descriptors"]) == (0, 0, 0)


def test_ticks_fall_on_multiples_of_the_interval(rig, daemon):
    interval_us = 50_000
    watch = daemon.watch(pid=rig.workload("gate").pid, interval_ns=interval_us * 1000)

    # Load delays any one tick, so a punctual one is waited for. A timer that ran from the start of
    # its watch would keep one phase, and seldom this one.
    def punctual(record):
        return record["type"] == "sample" and record["time_us"] % interval_us < interval_us / 10

    watch.wait_for(punctual, "a tick on a multiple of the interval")
    assert watch.stop().summary["complete"]


def test_watches_with_one_interval_share_their_ticks(rig, daemon):
    pid = rig.workload("gate").pid
    first = daemon.watch(pid=pid, events="task-clock", interval_ns=10 * MS)
    second = daemon.watch(pid=pid, events="task-clock", interval_ns=10 * MS, samples=5)
    times = {sample["time_us"] for sample in second.end().samples}
    assert len(times) == 5
    assert times <= {sample["time_us"] for sample in first.stop().samples}


def test_a_daemon_that_was_stopped_wakes_to_one_long_sample(rig, daemon, hit):
    interval, stopped_s = 10 * MS, 0.4
    workload = rig.workload("gate", "hits=321", "gate")
    watch = daemon.watch(pid=workload.pid, events=hit, interval_ns=interval)
    watch.take(2)
    with daemon.frozen():
        workload.advance()
        time.sleep(stopped_s)
    long = watch.wait_for(lambda r: r.get("counts", {}).get(hit), "the missed counts")
    watch.take(5)
    stream = watch.stop()

    assert long["counts"] == stream.totals == {hit: 321}
    # A burst would put many samples into one interval; alignment allows two at most.
    later = [sample for sample in stream.samples[:-1] if sample["seq"] > long["seq"]]
    assert sum(sample["dt_ns"] for sample in later[:5]) > 2 * interval
    assert max(sample["dt_ns"] for sample in stream.samples) >= stopped_s * SECOND
    assert daemon.status()["cost"]["missed_ticks"] >= 30


def test_the_shortest_interval_conserves_counts(rig, daemon, hit):
    workload = rig.workload("gate", "trickle=50")
    watch = daemon.watch(pid=workload.pid, events=hit, interval_ns=50_000)
    workload.finish()
    assert watch.end().totals == {hit: 50}


@pytest.mark.needs("system")
def test_an_idle_daemon_never_wakes(rig):
    daemon = rig.daemon(engine="perf")
    pid = rig.workload("gate").pid
    daemon.logged_stream(daemon.control.detach(pid=pid, interval_ns=MS, samples=2))
    # Not a pid, whose counts are compared with the kernel's accounting every few seconds.
    daemon.watch(system=True, interval_ns=0)

    uevents = idle.uevents()
    idle.wait_until_asleep(daemon.process.pid)
    assert idle.wakeups_in_a_second(daemon.process.pid) <= idle.uevents() - uevents
    assert daemon.status()["cost"]["ticks"] <= 3
