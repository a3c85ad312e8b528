"""A program's own counters and regions on the Arm PMU driver, by read() and from the registers.

Two loops differ by exactly two instructions a turn, if their lengths have as many digits.
"""

import errno
from pathlib import Path

import pytest
from arm_pmu import instructions
from harness import ALICE, parse_lines
from harness.library import CHILDREN, GROUP, NO_RDPMC, SINGLY, Caller, counts

pytestmark = [pytest.mark.needs("exact-guest"), pytest.mark.usefixtures("fixed_addresses")]

USER_ACCESS = Path("/proc/sys/kernel/perf_user_access")


@pytest.fixture
def rdpmc(request):
    allowed = getattr(request, "param", True)
    USER_ACCESS.write_text(str(int(allowed)))
    yield allowed
    USER_ACCESS.write_text("0")


both_ways = pytest.mark.parametrize("rdpmc", [False, True], ids=["read", "rdpmc"], indirect=True)
PAIR = "mark loop 1000000 since mark loop 6000000 since"


def check_pair(lines, rdpmc):
    for event in ("instructions", "cycles"):
        short, long = counts(lines, event)
        assert long - short == 10_000_000 and 2_000_000 < short < 2_002_000
    assert [line["rdpmc"] for line in lines] == [rdpmc] * 2


@both_ways
def test_self_counters_are_exact(rig, rdpmc):
    # With read() forbidden, only the registers can have given the answer.
    steps = f"open instructions,cycles {GROUP} {'forbid read' if rdpmc else ''} {PAIR}"
    lines = Caller(rig).run(steps)
    check_pair(lines, rdpmc)
    # An instruction takes a nanosecond here.
    assert 12_000_000 < lines[1]["events"]["cycles"]["enabled_ns"] < 14_000_000


def test_a_user_who_is_shut_out_reads_the_daemons_counters_from_the_registers(rig, rdpmc):
    daemon = rig.daemon("user_counters = yes\n")
    lines = Caller(rig).run(f"open instructions,cycles 0 forbid read {PAIR}", daemon, user=ALICE)
    check_pair(lines, True)
    assert lines[0]["daemon"]


def test_others_fall_back_on_read_and_see_the_openers_count(rig, rdpmc):
    other = "loop 9000000 read"
    own = "open instructions 0 loop 9000000"
    lines = Caller(rig).run(
        f"open instructions 0 loop 2000000 read threads 1 [ {other} ] "
        f"forks 1 [ {other} close {own} read ] read enable 0 read loop 9000000 read close "
        f"open instructions {NO_RDPMC} read close "
        f"open instructions {CHILDREN} threads 2 [ loop 1000000 ] forks 1 [ loop 1000000 ] read"
    )
    assert [line["rdpmc"] for line in lines] == [True, False, False, True, True] + [False] * 4
    first, thread, child, childs_own, last, off, still_off, _, family = counts(
        lines, "instructions"
    )
    assert 4_000_000 < first < thread < child < last < off == still_off < 4_200_000
    assert 18_000_000 < childs_own < 18_010_000
    assert 6_000_000 < family < 6_200_000


@both_ways
def test_more_events_than_counters_are_estimates_or_refused_as_a_group(rig, rdpmc):
    events = ",".join(instructions(9))
    refusal, *lines = Caller(rig).run(
        f"open {events} {GROUP} "
        f"open {events} {SINGLY} mark loop 60000000 since close open {events} 0 loop 60000000 read"
    )
    assert refusal["errno"] == errno.ENOBUFS and len(lines) == 2
    for value in (value for line in lines for value in line["events"].values()):
        assert 0.2 < value["coverage"] < 0.9
        assert value["raw"] == pytest.approx(value["scaled"] * value["coverage"], abs=1)
        assert value["scaled"] == pytest.approx(120_000_000, rel=0.02)


def region_totals(rig, daemon, caller, turns):
    recursion = f"begin inner begin inner loop {turns} end inner end inner"
    nest = f"begin outer loop {turns} {recursion} end outer"
    steps = f"events instructions {nest} threads 8 [ {nest} ] forks 1 [ {nest} ] region inner"
    path = rig.new_path("records")
    command = ["-e", "faults", "-f", "json", "-o", path, "--", caller.program, *steps.split()]
    (own,) = counts(daemon.ctl("run", *command).records, "instructions")
    regions = {row["region"]: row for row in parse_lines(path.read_text())[-1]["regions"]}
    assert {name: row["calls"] for name, row in regions.items()} == {"outer": 10, "inner": 20}
    assert not any("coverage" in row for row in regions.values())
    return [own, *(regions[name]["totals"]["instructions"] for name in ("inner", "outer"))]


@both_ways
def test_regions_are_exact_with_nesting_threads_and_a_fork(rig, daemon, rdpmc):
    caller = Caller(rig)
    short, long = (region_totals(rig, daemon, caller, turns) for turns in (1_000_000, 3_000_000))
    each = 2 * (3_000_000 - 1_000_000)
    own, inner, outer = (b - a for a, b in zip(short, long, strict=True))
    # The program's own totals leave its child out.
    assert (own, inner) == (9 * each, 10 * each)
    # The outer one includes the library's work for the inner, which varies by a few instructions:
    # in the vDSO's clock as a second turns, and where a thread follows another in its slab.
    assert outer == pytest.approx(20 * each, abs=100)
    assert 20_000_000 < short[1] < 20_100_000
