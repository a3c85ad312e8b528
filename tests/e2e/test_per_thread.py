"""A row for each thread, from what whole CPUs count between context switches.

Some kernels write no records while certain tasks run, and a test cannot keep those off its CPU. A
slice is then dropped, so each count here is exact unless the summary says "mixed-slices", and even
then is never too high.
"""

import csv
import io
import os
import signal
import sys

import pytest
from harness import ALICE, BOB, LONG_QUEUE, MS, check_stream, host, parse_lines, preload, until

pytestmark = pytest.mark.needs("system")


@pytest.fixture
def daemon(rig):
    return rig.daemon(LONG_QUEUE)


def by_thread(daemon, workload, events, user=None, interval_ns=0, **params):
    return daemon.watch(
        user, pid=workload.pid, events=events, per_thread=True, interval_ns=interval_ns, **params
    )


def is_mixed(stream):
    return "mixed-slices" in stream.summary.get("incomplete", [])


def outcome(stream):
    reasons = stream.summary.get("incomplete", [])
    return stream.summary["end"], [reason for reason in reasons if reason != "mixed-slices"]


def check_counts(mixed, found, truth):
    pairs = list(zip(found, truth, strict=True))
    assert all(count <= true if mixed else count == true for count, true in pairs), pairs


@pytest.mark.parametrize("interval_ns", [0, 5 * MS, MS // 10])
def test_every_thread_is_exact_however_short_its_life(rig, daemon, hit, interval_ns):
    before = daemon.descriptors()
    rig.workload("gate", "trickle=60000").release()
    workload = rig.workload("hits=999", "tree=500")
    watch = by_thread(daemon, workload, [hit, "task-clock"], interval_ns=interval_ns)
    workload.finish()
    stream = watch.end()
    check_counts(is_mixed(stream), stream.by_thread(hit).values(), [500] * 20)
    clocks = stream.by_thread("task-clock")
    assert all(clocks[tid] for tid, hits in stream.by_thread(hit).items() if hits)
    assert (stream.header["per_thread"], outcome(stream)) == (True, ("exited", []))

    rows = [row for row in stream.rows if row.get("reason") != "mixed-slices"]
    assert len({row["pid"] for row in rows}) == 9
    assert all(("target_pid" in row) == (row["pid"] != workload.pid) for row in rows)
    assert {row["comm"] for row in rows} == {"workload"}
    assert not any("coverage" in row for row in rows)
    ticks = {row["time_us"]: row["dt_ns"] for row in rows}
    assert sum(ticks.values()) == stream.summary["elapsed_ns"]
    watch.client.close()
    daemon.settle(before)


def test_a_thread_that_never_leaves_its_cpu_is_counted_at_each_tick(rig, daemon):
    workload = rig.workload("gate", "spin=60000")
    workload.release()
    watch = by_thread(daemon, workload, ["task-clock", "cs"], interval_ns=2 * MS)

    # Load can take its CPU, or come between a reading and its time, so such ticks are waited for.
    def ran_throughout(row):
        counts = row.get("counts", {})
        return counts.get("cs") == 0 and abs(counts["task-clock"] / row["dt_ns"] - 1) < 0.1

    for _ in range(5):
        watch.wait_for(ran_throughout, "a tick with no switch", len(watch.records))
    assert {row["tid"] for row in watch.stop().samples} == {workload.pid}


def test_it_agrees_with_inherited_counters(rig, daemon):
    workload = rig.workload("gate", "gate", "faults=3000", "trickle=20", "gate")
    workload.advance()
    workload.wait_until_asleep()
    events = ["faults", "cs", "migrations"]
    whole = daemon.watch(pid=workload.pid, events=events, interval_ns=0)
    rows = by_thread(daemon, workload, events, interval_ns=3 * MS)
    workload.advance()
    workload.wait_until_asleep()
    rows, whole = rows.stop(), whole.stop()
    check_counts(is_mixed(rows), rows.totals.values(), whole.totals.values())


@pytest.mark.needs("root")
@pytest.mark.parametrize("interval_ns", [10 * MS, MS // 5])
def test_a_task_with_no_records_gives_its_counts_to_nobody(rig, hit, interval_ns):
    pin = f"pin={host.usable_cpus()[0]}"
    unreported = rig.workload(pin, "gate", "hits=4000000000", user=BOB)
    env = {
        "LD_PRELOAD": str(preload.library("unreported")),
        "ASAN_OPTIONS": "intercept_tls_get_addr=0:verify_asan_link_order=0",
        "HPCD_UNREPORTED": str(unreported.pid),
    }
    daemon = rig.daemon("user_min_interval = 100us\nuser_events = tracepoint, breakpoint", env=env)
    workload = rig.workload(pin, "gate", *["nap=1"] * 200, user=ALICE)
    watch = by_thread(daemon, workload, hit, ALICE, interval_ns)
    unreported.release()
    workload.finish()
    stream = watch.end()
    assert (stream.totals, stream.summary["incomplete"]) == ({hit: 0}, ["mixed-slices"])
    gaps = [gap for gap in stream.gaps if gap["reason"] == "mixed-slices"]
    assert 0 < len(gaps) <= stream.summary["mixed_slices"]
    assert all((gap["dt_ns"], gap["counts"]) == (0, {hit: None}) for gap in gaps)


def test_a_switch_and_the_sleep_after_it(rig, daemon):
    workload = rig.workload("gate", "gate", "nap=100", "gate")
    workload.advance()
    workload.wait_until_asleep()
    whole = daemon.watch(pid=workload.pid, events="task-clock", interval_ns=0)
    watch = by_thread(daemon, workload, ["task-clock", "cs"], interval_ns=5 * MS)
    workload.advance()
    workload.wait_until_asleep()
    stream = watch.stop()
    lacking = whole.stop().totals["task-clock"] - stream.totals["task-clock"]
    assert lacking >= -MS
    assert lacking <= MS or is_mixed(stream)
    # It ran twice, and each switch is in the tick in which it stopped.
    ran = [row for row in stream.samples if row["counts"]["task-clock"]]
    assert sum(row["counts"]["cs"] for row in ran) == stream.totals["cs"]
    assert stream.totals["cs"] + stream.summary.get("mixed_slices", 0) >= 2


def test_children_born_while_attaching_are_all_found(rig, daemon, hit):
    workload = rig.workload("brood=150")
    watch = by_thread(daemon, workload, hit)
    workload.finish()
    stream = watch.end()
    born = int(workload.out.split()[-1])
    check_counts(is_mixed(stream), sorted(stream.by_thread(hit).values()), [0] + [1] * born)
    assert outcome(stream) == ("exited", [])


def test_a_thread_that_execs_goes_on_as_its_process(rig, daemon, hit):
    workload = rig.workload("gate", "usurp=700")
    watch = by_thread(daemon, workload, hit)
    workload.finish()
    stream = watch.end()
    check_counts(is_mixed(stream), [stream.totals[hit]], [705])
    assert outcome(stream) == ("exited", [])
    assert stream.totals[hit] - stream.by_thread(hit)[workload.pid] <= 5


def test_names_are_those_of_the_tick_and_stay_text(rig, daemon):
    rename = "open('/proc/self/comm', 'wb').write(b'=a,\"\\x1b\\xff')"
    options = ["--per-thread", "-e", "cs", "-o", "-"]

    def run(form):
        return daemon.ctl("run", *options, "-f", form, "--", sys.executable, "-Sc", rename).out

    (row,) = check_stream(parse_lines(run("json"))).samples
    assert row["comm"] == '=a,"\x1b\ufffd'
    sample, *_, summary = csv.DictReader(io.StringIO(run("csv")))
    assert sample["pid"] == sample["tid"] == sample["target"].removeprefix("pid:")
    assert sample["comm"].startswith("'=a,\"") and summary["tid"] == ""
    table = run("table")
    assert "thread" in table and '=a,"' in table and "\x1b" not in table + sample["comm"]


def test_run_has_a_row_for_each_child(rig, daemon, hit):
    options = ["--per-thread", "-e", hit, "-f", "csv", "-o", "-"]
    out = daemon.ctl("run", *options, "--", rig.binaries.workload, "hits=7", "forks=300").out
    *rows, summary = csv.DictReader(io.StringIO(out))
    hits = [int(row[hit]) for row in rows if row["type"] == "sample"]
    check_counts("mixed-slices" in summary["incomplete"], hits, [7] + [1] * 300)
    assert {row["target"] for row in rows} == {summary["target"]}


def test_switches_that_were_lost_are_on_the_record(rig, daemon, hit):
    steps = ["gate", f"pin={host.usable_cpus()[0]}", "blinks=8000", "descend", "gate", "hits=50"]
    workload = rig.workload(*steps)
    watch = by_thread(daemon, workload, hit, interval_ns=5 * MS)
    with daemon.frozen():
        workload.advance()
    gap = watch.wait_for(lambda record: record.get("reason") == "lost-switches", "a gap")
    assert (gap["type"], gap["counts"]) == ("gap", {hit: None})
    child = watch.wait_for(lambda record: "target_pid" in record, "the child that was missed")
    workload.finish()
    stream = watch.end()
    assert list(stream.by_thread(hit)) == [workload.pid, child["tid"]]
    check_counts(is_mixed(stream), stream.by_thread(hit).values(), [0, 50])
    assert outcome(stream) == ("exited", ["lost-switches"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_restart_is_a_gap_and_the_rows_go_on(rig, hit, number):
    host.require("cgroup2")
    daemon = rig.daemon(store=True)
    workload = rig.workload("gate", "hits=100", "gate", "hits=7", "gate", "hits=20")
    options = ["--pid", workload.pid, "--per-thread", "-e", hit, "-I5ms", "-f", "json"]
    ctl = daemon.spawn_ctl("watch", *options)
    ctl.wait_for('"header"')
    daemon.wait_until_saved()
    workload.advance()
    until(
        lambda: check_stream(ctl.records, ended=False).totals[hit] == 100 or "mixed-sl" in ctl.out,
        "the samples",
    )
    with daemon.down(number):
        workload.advance()
    ctl.wait_for('"restart"')
    ctl.wait_for('"sample"', ctl.out.count('"sample"') + 1)
    workload.finish()
    stream = ctl.stream()
    check_counts("mixed-slices" in ctl.out, [stream.totals[hit]], [120])
    assert outcome(stream) == ("exited", ["restart"])


@pytest.mark.needs("root")
def test_a_user_sees_their_own_threads_within_a_quota(rig, daemon):
    rig.workload("gate", "spin=60000", user=BOB).release()
    workload = rig.workload("gate", "gate", "faults=2000", "gate", user=ALICE)
    workload.advance()
    watch = by_thread(daemon, workload, "faults", ALICE, 10 * MS)
    refusal = daemon.connect(ALICE).refused("watch.start", pid=workload.pid, per_thread=True)
    assert "user_max_thread_watches" in refusal.message
    rig.run(rig.binaries.workload, "faults=5000", user=BOB)
    workload.advance()
    stream = watch.stop()
    assert list(stream.by_thread("faults")) == [workload.pid]
    assert (0 if is_mixed(stream) else 1980) <= stream.totals["faults"] <= 2020


@pytest.mark.needs("root")
def test_a_users_huge_tick_is_not_queued_for_every_subscriber(rig):
    daemon = rig.daemon("subscriber_queue = 4K")
    workload = rig.workload("gate", "forks=2500", user=ALICE)
    watch = by_thread(daemon, workload, "faults", ALICE)
    onlooker = daemon.connect(ALICE).subscribe(watch.id)
    workload.finish()
    whole, part = watch.end(), onlooker.end()
    assert len(whole.samples) > 2048 >= len(part.samples)
    assert "slow-reader" in [gap["reason"] for gap in part.gaps] and part.totals == whole.totals


@pytest.mark.needs("root", "setuid")
@pytest.mark.parametrize(
    ("steps", "expected"),
    [([], ("privileged-exec", ["privileged-exec"])), (["descend"], ("exited", ["not-permitted"]))],
)
def test_a_privileged_exec_ends_the_counting(rig, daemon, steps, expected):
    program = rig.setuid_workload(BOB, ALICE)
    workload = rig.workload("gate", *steps, "exec", program, "faults=5000", "forks=3", user=ALICE)
    watch = by_thread(daemon, workload, "faults", ALICE)
    workload.finish()
    stream = watch.end()
    assert outcome(stream) == expected
    assert expected[1][0] in [gap["reason"] for gap in stream.gaps]
    assert stream.totals["faults"] < 1000
    assert len(stream.by_thread("faults")) == 1 + len(steps)


@pytest.mark.needs("root", "setuid")
def test_a_privileged_exec_among_lost_switches_ends_the_counting_too(rig, daemon):
    privileged = [rig.setuid_workload(BOB, ALICE), "gate", "faults=5000", "forks=3", "gate"]
    steps = ["gate", f"pin={host.usable_cpus()[0]}", "descend", "blinks=16000", "exec"]
    workload = rig.workload(*steps, *privileged, user=ALICE)
    watch = by_thread(daemon, workload, "faults", ALICE, 10 * MS)
    with daemon.frozen():
        workload.advance()
    watch.wait_for(lambda record: record.get("reason") == "lost-switches", "a gap")
    watch.wait_for(lambda record: record["type"] == "sample", "a row", len(watch.records))
    workload.advance()
    stream = watch.stop()
    assert stream.totals["faults"] < 1000
    assert len(stream.by_thread("faults")) == 2
    assert set(outcome(stream)[1]) == {"lost-switches", "not-permitted"}


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["--system"], "give a pid"),
        (["--pid", os.getpid(), "--per-cpu"], "drop per-cpu"),
        (["--pid", os.getpid(), "-C", "0"], "list of CPUs"),
        (["--pid", os.getpid(), "-f", "pcm"], "-f csv"),
    ],
    ids=["system", "per-cpu", "cpus", "pcm"],
)
def test_what_does_not_go_with_it_is_refused(daemon, words, remedy):
    assert remedy in daemon.ctl("watch", "--per-thread", *words, status=2).err


def test_it_goes_with_stacks_and_the_filter(rig, daemon, hit):
    log = rig.new_path("log")
    options = ["--per-thread", "--stacks", "cpu-clock", "-e", hit, "-I1ms", "-f", "json", "-o", log]
    daemon.ctl("run", *options, "--", rig.binaries.workload, "hits=7", "spin=20", "forks=3")
    stream = check_stream(parse_lines(log.read_text()))
    check_counts(is_mixed(stream), stream.by_thread(hit).values(), [7, 1, 1, 1])
    stacks = {record["tid"] for record in stream.records if record["type"] == "stack"}
    assert stacks and stacks <= set(stream.by_thread(hit))
    child = list(stream.by_thread(hit))[-1]
    filtered = rig.run(rig.binaries.hpcctl, "filter", "-t", child, log).stream()
    assert filtered.totals == {hit: stream.by_thread(hit)[child]}
