"""Stacks on the overflows of the kernel's Arm PMU driver."""

import pytest
from harness import ALICE, check_stream, parse_lines
from harness.stacks import check_split, check_stacks, lapses, of_type, shares

pytestmark = pytest.mark.needs("exact-guest")

PERIOD = 100_003
CYCLES = {"stacks": "cycles:u", "stack_period": PERIOD}
# The emulator counts none of these, but each takes one of the six general counters.
BALLAST = [f"r{code:x}:u" for code in range(0x40, 0x44)]


def test_a_user_sees_the_split_in_cycles_and_no_kernel_address(rig):
    daemon = rig.daemon("user_max_stack_rate = 10000")
    options = ["--stacks", "cycles", "--stack-period", PERIOD, "-e", "cycles", "-f", "json"]
    ctl = daemon.ctl("run", *options, "--", rig.binaries.workload, "split=20000", user=ALICE)
    stream = check_stream(parse_lines(ctl.err))
    stacks = check_stacks(stream)
    assert len(stacks) == pytest.approx(stream.totals["cycles"] / PERIOD, rel=0.02)
    assert all(int(at, 16) < 1 << 63 for stack in stacks for at in stack["chain"])
    check_split(shares(rig, stream.records))


@pytest.mark.parametrize("system", [False, True], ids=["pid", "system"])
def test_a_pause_stops_them(rig, daemon, system):
    workload = rig.workload(*["gate", "loop=2500000"] * 3, "gate")
    target = {"system": True} if system else {"pid": workload.pid}
    watch = daemon.watch(**target, events="cs", **CYCLES)
    workload.advance()
    holder = daemon.pause()
    workload.advance()
    holder.finish()
    daemon.wait_for_no_pause()
    workload.advance()
    stream = watch.stop()
    own = [stack for stack in check_stacks(stream) if stack["pid"] == workload.pid]
    assert len(own) == pytest.approx(2 * 5_000_000 / PERIOD, abs=8)
    assert lapses(stream.records) == {"paused"}


def test_they_keep_to_the_budget(rig):
    daemon = rig.daemon("counter_budget = 2")
    error = daemon.control.refused("watch.start", system=True, stacks=",".join(BALLAST[:3]))
    assert "counter_budget" in error.message

    workload = rig.workload("gate", "loop=20000000", "gate")
    counting = daemon.watch(system=True, events=BALLAST[:2])
    watch = daemon.watch(system=True, events="cs", **CYCLES | {"stacks": f"cycles:u,{BALLAST[2]}"})
    workload.advance()
    stream = watch.stop()
    own = [stack for stack in of_type(stream.records, "stack") if stack["pid"] == workload.pid]
    assert len(own) == pytest.approx(20_000_000 / PERIOD, rel=0.35)
    assert lapses(stream.records) == {"sliced"}
    assert set(counting.stop().summary["coverage"]) == set(BALLAST[:2])
