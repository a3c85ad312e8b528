"""Intervals below 2 ms, whose ticks are made off the loop. How many arrive is for make bench."""

import csv
import io
import itertools
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import ALICE, LONG_QUEUE, MS, SECOND, check_stream, host, parse_lines, until

US = 1000
RARE = "syscalls:sys_enter_sched_rr_get_interval"


@pytest.fixture
def daemon(rig):
    return rig.daemon(LONG_QUEUE)


def check_times(stream):
    """The stretches adjoin, and each that spans a tick which was not made is a gap."""
    interval = stream.header["interval_ns"]
    ticks = [next(rows) for _, rows in itertools.groupby(stream.rows, lambda r: r["time_us"])]
    assert sum(tick["dt_ns"] for tick in ticks) == stream.summary["elapsed_ns"]
    for tick in ticks[:-1]:
        if tick["type"] == "sample":
            assert tick["dt_ns"] < 2 * interval, tick
        else:
            assert tick["reason"] in ("late", "throttled"), tick
            assert 0 < tick["missed_ticks"] <= tick["dt_ns"] // interval, tick
            assert tick["dt_ns"] < (tick["missed_ticks"] + 2) * interval, tick


def tick_threads(daemon):
    """The scheduling policy of each."""
    names = Path(f"/proc/{daemon.process.pid}/task").glob("*/comm")
    try:
        return [
            os.sched_getscheduler(int(n.parent.name))
            for n in names
            if n.read_text() == "hpcd-pace\n"
        ]
    except OSError:
        return tick_threads(daemon)


@pytest.mark.parametrize("interval_us", [50, 100, 1000])
def test_threads_and_children_are_counted_exactly(rig, daemon, hit, interval_us):
    before = daemon.descriptors()
    workload = rig.workload("tree=5000")
    watch = daemon.watch(pid=workload.pid, events=[hit, "task-clock"], interval_ns=interval_us * US)
    watch.take(3)
    workload.release()
    stream = watch.end()
    assert (stream.totals[hit], stream.summary["complete"]) == (100_000, True)
    assert not any("coverage" in record for record in stream.records)
    watch.client.close()
    daemon.settle(before)
    assert tick_threads(daemon) == []


def test_every_stretch_has_its_true_length(rig, daemon):
    workload = rig.workload("gate", "spin=100")
    watch = daemon.watch(pid=workload.pid, events="task-clock", interval_ns=100 * US)
    workload.release()
    stream = watch.end()
    check_times(stream)
    # One thread cannot run for longer than a stretch lasts, but for the moment of the reading.
    busy = [sample for sample in stream.samples if sample["counts"]["task-clock"]]
    longer = [s for s in busy if s["counts"]["task-clock"] > s["dt_ns"] + 50 * US]
    assert len(longer) < len(busy) / 10


def test_two_phases_of_2_ms_both_show(rig, daemon, hit):
    workload = rig.workload("gate", "phases=1000000")
    watch = daemon.watch(pid=workload.pid, events=[hit, "task-clock"], interval_ns=100 * US)
    workload.release()
    phase = []  # the CPU time in each of its records
    hitting = None
    lengths = []

    # A late tick can hide where a phase begins or ends, so only those without one are judged.
    def seen_enough(record):
        nonlocal phase, hitting
        cpu_ns = record.get("counts", {}).get("task-clock", 0)
        phase.append(cpu_ns)
        if cpu_ns >= 30 * US and hitting != (record["counts"][hit] > 0):
            if max(phase) < 300 * US and hitting is not None:
                lengths.append(sum(phase[:-1]))
            phase, hitting = [cpu_ns], record["counts"][hit] > 0
        return len(lengths) == 40

    watch.wait_for(seen_enough, "40 phases with no late tick")
    assert sum(1.6 * MS < length < 2.4 * MS for length in lengths) > 20, lengths


@pytest.mark.needs("tracepoints", "system")
@pytest.mark.parametrize("per_cpu", [False, True])
def test_the_system(rig, daemon, per_cpu):
    cpu = host.usable_cpus()[-1]
    slow = daemon.watch(system=True, events=RARE, interval_ns=10 * MS)
    watch = daemon.watch(system=True, events=RARE, interval_ns=50 * US, per_cpu=per_cpu)
    assert daemon.status()["sources"] == 1
    workload = rig.workload("gate", f"pin={cpu}", "rare=20000")
    workload.release()
    watch.wait_for_total(RARE, 20_000)
    stream = watch.stop()
    assert stream.totals == slow.stop().totals == {RARE: 20_000}
    if per_cpu:
        assert {r["cpu"] for r in stream.samples} == set(host.online_cpus())
        assert {r["cpu"] for r in stream.samples if r["counts"][RARE]} <= {cpu}


def test_ticks_that_were_missed_are_one_gap_with_their_counts(rig, daemon, hit):
    workload = rig.workload("gate", "hits=321", "gate")
    watch = daemon.watch(pid=workload.pid, events=hit, interval_ns=MS)
    watch.take(2)
    with daemon.frozen():
        workload.advance()
        time.sleep(0.1)
    gap = watch.wait_for(lambda record: record.get("counts", {}).get(hit), "the missed counts")
    assert (gap["type"], gap["reason"], gap["counts"]) == ("gap", "late", {hit: 321})
    assert gap["missed_ticks"] >= 99
    stream = watch.stop()
    check_times(stream)
    assert stream.summary["complete"]


@pytest.mark.needs("root")
def test_a_users_watch_that_costs_too_much_is_throttled(rig):
    daemon = rig.daemon(LONG_QUEUE + "user_min_interval = 50us")
    workload = rig.workload("brood=200", user=ALICE)
    children = Path(f"/proc/{workload.pid}/task/{workload.pid}/children")
    until(lambda: len(children.read_text().split()) == 200, "the children")
    # Each of a user's fast watches gets less of a CPU.
    for _ in range(3):
        daemon.watch(ALICE, pid=rig.workload("gate", user=ALICE).pid, interval_ns=MS)
    watch = daemon.watch(ALICE, pid=workload.pid, events="task-clock", interval_ns=50 * US)
    watch.wait_for(lambda record: record.get("reason") == "throttled", "a rest")
    workload.release()
    stream = watch.end()
    check_times(stream)
    assert stream.totals["task-clock"] and stream.summary["complete"]


@pytest.mark.needs("root")
def test_only_one_admins_watch_gets_a_real_time_priority(rig):
    daemon = rig.daemon(LONG_QUEUE + "user_min_interval = 1ms")
    target = {"pid": rig.workload("gate", user=ALICE).pid, "interval_ns": MS}
    allowed = subprocess.call(["chrt", "--fifo", "1", "true"]) == 0

    def real_time_after_a_stall(*watches):
        for watch in watches:
            watch.take(2)
        with daemon.frozen():
            time.sleep(0.2)
            until_us = time.time_ns() // US
        for watch in watches:
            watch.wait_for(lambda record: record["time_us"] > until_us, "a tick after the stall")
            watch.take(3)
        return tick_threads(daemon).count(os.SCHED_FIFO)

    assert real_time_after_a_stall(daemon.watch(ALICE, **target)) == 0
    assert real_time_after_a_stall(daemon.watch(**target), daemon.watch(**target)) == allowed


@pytest.mark.parametrize("exits", [False, True])
def test_it_ends_after_exactly_so_many_ticks(rig, daemon, exits):
    workload = rig.workload("gate")
    watch = daemon.watch(pid=workload.pid, events="cs", interval_ns=MS, samples=7)
    if exits:  # with frames still waiting for their batch
        time.sleep(0.05)
        workload.finish()
    stream = watch.end()
    ticks, end = len(stream.rows), stream.summary["end"]
    assert (ticks, end) == (7, "samples") or (exits and ticks <= 7 and end == "exited")


def test_a_reader_that_stalls_loses_no_count(rig, hit):
    daemon = rig.daemon("subscriber_queue = 4K")
    workload = rig.workload("gate", "trickle=300", "gate")
    watch = daemon.watch(pid=workload.pid, events=hit, interval_ns=50 * US)
    workload.advance()
    watch.wait_for(lambda record: record.get("reason") == "slow-reader", "a gap")
    assert watch.stop().totals == {hit: 300}


def test_the_floors(rig, daemon):
    pid = rig.workload("gate").pid
    assert "50us" in daemon.control.refused("watch.start", pid=pid, interval_ns=49_999).message
    refusal = daemon.control.refused("job.start", job="1", cgroup="/x", interval_ns=50 * US)
    assert "100us" in refusal.message


@pytest.mark.needs("root")
def test_policy_says_how_fast_a_user_may_go(rig, daemon):
    pid = rig.workload("gate", user=ALICE).pid
    client = daemon.connect(ALICE)
    assert "user_min_interval" in client.refused("watch.start", pid=pid, interval_ns=MS).message
    daemon.reload("user_min_interval = 50us")
    assert client.watch(pid=pid, interval_ns=50 * US, samples=20).end().summary["end"] == "samples"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_logged_watch_goes_on_after_a_restart(rig, hit, number):
    host.require("cgroup2")
    daemon = rig.daemon(store=True)
    workload = rig.workload("gate", "trickle=20", "gate", "hits=7", "gate", "trickle=20", "gate")
    watch = daemon.control.detach(pid=workload.pid, events=hit, interval_ns=500 * US)
    daemon.wait_until_saved()
    workload.advance()
    daemon.wait_for_logged(watch, hit, 20)
    with daemon.down(number):
        workload.advance()
    until(lambda: len(tick_threads(daemon)) == 1, "the ticks to go on")
    workload.finish()
    stream = daemon.logged_stream(watch)
    assert (stream.totals, stream.summary["complete"]) == ({hit: 47}, True)
    assert [gap["counts"] for gap in stream.gaps if gap["reason"] == "restart"] == [{hit: 7}]


def test_hpcctl_writes_the_same_rows_in_json_and_csv(rig, daemon):
    workload = rig.workload("gate", "spin=30")
    events = ["task-clock", "faults", "instructions", "cycles"]
    watch = daemon.watch(pid=workload.pid, events=events, interval_ns=MS, per_cpu=True)
    guests = [daemon.spawn_ctl("watch", "--id", watch.id, "-f", form) for form in ("json", "csv")]
    for guest in guests:
        guest.wait_for("sample")
    workload.release()
    sent = {record["seq"]: record for record in watch.end().records}

    assert all(record == sent[record["seq"]] for record in guests[0].stream().samples)
    assert guests[1].wait() == 0
    rows = [row for row in csv.DictReader(io.StringIO(guests[1].out)) if row["type"] == "sample"]
    assert rows
    for row in rows:
        record = sent[int(row["seq"])]
        fields = {**record, **record["counts"], "target": f"pid:{workload.pid}"}
        expected = {key: "" if fields.get(key) is None else str(fields[key]) for key in row}
        assert row == expected | {"ipc": row["ipc"], "coverage": row["coverage"]}


def test_hpcctl_sums_a_fast_stream_that_it_leaves(rig, daemon):
    workload = rig.workload("gate", "spin=60000")
    watch = daemon.control.detach(pid=workload.pid, interval_ns=MS, per_cpu=True)
    workload.release()
    guest = daemon.spawn_ctl("watch", "--id", watch, "-f", "json")
    guest.wait_for('"sample"', 20)
    guest.signal(signal.SIGINT)
    assert guest.wait() == 0
    stream = check_stream(parse_lines(guest.out))
    ticks = {record["time_us"]: record["dt_ns"] for record in stream.rows}
    elapsed = stream.header.get("elapsed_ns", 0) + sum(ticks.values())
    assert 0 < elapsed == stream.summary["elapsed_ns"] < 60 * SECOND
