"""The microscope on the Arm PMU driver, where time is instructions and no load disturbs it."""

import itertools

import pytest
from harness import MS, check_stream, parse_lines

pytestmark = pytest.mark.needs("exact-guest")

US = 1000
CYCLES, INSTRUCTIONS = "cycles:u", "instructions:u"
EVENTS = [CYCLES, INSTRUCTIONS]
# The emulator counts none of these, but each takes one of the six general counters.
BALLAST = [f"r{code:x}:u" for code in range(0x40, 0x46)]


def run(rig, daemon, options, *steps):
    out = rig.new_path("series")
    options = ["-e", ",".join(EVENTS), "-f", "json", "-o", out, *options]
    daemon.ctl("run", *options, "--", rig.binaries.workload, *steps)
    return check_stream(parse_lines(out.read_text()))


def between_gates(rig, daemon, *steps, events=EVENTS, **params):
    workload = rig.workload("gate", "gate", *steps, "gate")
    workload.advance()
    workload.wait_until_asleep()
    watch = daemon.watch(pid=workload.pid, events=events, **params)
    workload.advance()
    workload.wait_until_asleep()
    return watch.stop()


@pytest.mark.parametrize("interval_us", [100, 50])
def test_a_fast_series_has_the_totals_of_one_reading(rig, daemon, interval_us):
    whole = between_gates(rig, daemon, "loop=10000000", interval_ns=0)
    stream = between_gates(rig, daemon, "loop=10000000", interval_ns=interval_us * US)
    assert stream.totals[INSTRUCTIONS] == whole.totals[INSTRUCTIONS] > 20_000_000
    assert stream.totals[CYCLES] == pytest.approx(whole.totals[CYCLES], rel=0.001)
    assert stream.summary["complete"]
    assert not any("coverage" in record for record in stream.records)


def test_two_phases_show_in_the_instructions(rig, daemon):
    stream = run(rig, daemon, ["-I", "100us", "-e", "instructions:k,task-clock"], "phases=10")
    busy = [sample for sample in stream.samples if sample["counts"][CYCLES]]

    def in_kernel(sample):
        return sample["counts"]["instructions:k"] > sample["counts"][INSTRUCTIONS]

    lengths = [
        sum(s["counts"]["task-clock"] for s in phase)
        for _, phase in itertools.groupby(busy, in_kernel)
    ]
    assert sum(1.7 * MS < length < 2.3 * MS for length in lengths) >= 14, lengths


def test_groups_that_take_turns_are_estimated(rig, daemon):
    events = [INSTRUCTIONS, *BALLAST]
    stream = between_gates(rig, daemon, "loop=100000000", events=events, interval_ns=500 * US)
    assert stream.summary["coverage"][INSTRUCTIONS] < 0.9
    assert stream.totals[INSTRUCTIONS] == pytest.approx(200_000_000, rel=0.1)


@pytest.mark.parametrize(
    "params",
    [{"interval_ns": 500 * US}, {"interval_ns": 5 * MS, "per_thread": True}],
    ids=["fast", "threads"],
)
def test_a_pause_is_on_the_record(rig, daemon, params):
    workload = rig.workload(*["gate", "loop=5000000"] * 3, "gate")
    workload.wait_until_asleep()
    watch = daemon.watch(pid=workload.pid, events=[INSTRUCTIONS, "task-clock"], **params)
    workload.advance()
    holder = daemon.pause()
    workload.advance()
    holder.finish()
    daemon.wait_for_no_pause()
    workload.advance()
    stream = watch.stop()
    assert stream.totals[INSTRUCTIONS] == pytest.approx(20_000_000, rel=0.01)
    assert stream.summary["incomplete"] == ["paused"]
    assert "paused" in {gap["reason"] for gap in stream.gaps}
    assert any(r["counts"]["task-clock"] and r["counts"][INSTRUCTIONS] is None for r in stream.rows)


def test_each_thread_has_its_own_instructions(rig, daemon):
    def instructions(turns):
        steps = ["loop=1000000", "descend", f"loop={turns}"]
        stream = run(rig, daemon, ["--per-thread", "-I", "5ms"], *steps)
        assert stream.summary["complete"]
        assert not any("coverage" in record for record in stream.records)
        return list(stream.by_thread(INSTRUCTIONS).values())

    short, long = instructions(10_000_000), instructions(30_000_000)
    assert short[0] == pytest.approx(long[0], rel=0.01)
    assert long[1] - short[1] == pytest.approx(40_000_000, abs=100)


def test_rows_by_thread_keep_to_the_budget(rig, daemon):
    daemon.watch(system=True, events=BALLAST[3:], interval_ns=0)
    events = [INSTRUCTIONS, *BALLAST[:3]]
    params = {"per_thread": True, "interval_ns": 100 * MS}
    stream = between_gates(rig, daemon, "loop=200000000", events=events, **params)
    assert stream.summary["coverage"][BALLAST[0]] < 0.6
    assert stream.totals[INSTRUCTIONS] == pytest.approx(400_000_000, rel=0.1)
