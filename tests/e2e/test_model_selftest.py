"""hpcctl selftest on a modelled Ice Lake whose counters read what a script says.

The script has what each kernel does by its assembly, under the codes of Intel's tables.
"""

import json
import os

import pytest
from harness import INTEL, Machine

pytestmark = pytest.mark.needs("x86")

FAILED = "it failed this node's self-test; see 'hpcctl doctor'"
INSTRUCTIONS, BRANCHES, BRANCH_MISSES = (0, 1), (0, 4), (0, 5)
PACKED_DOUBLE_128, PACKED_SINGLE_128 = (4, 0x04C7), (4, 0x08C7)
ALL_LOADS = (4, 0x81D0)
LOOP_TURNS, FLOP_TURNS, CHASE_LOADS = 25_000_000, 20_000_000, 64_000_000
SOUND = {
    "loop": {INSTRUCTIONS: 4 * LOOP_TURNS + 300, BRANCHES: LOOP_TURNS + 60, BRANCH_MISSES: 12},
    "dp-128": {PACKED_DOUBLE_128: 12 * FLOP_TURNS},
}


def selftest(machine, *checks, status):
    (report,) = machine.ctl("selftest", "-f", "json", *checks, status=status).records
    return report


def verdicts(report):
    return {result["check"]: result["verdict"] for result in report["checks"]}


def unavailable(machine, events):
    explained = machine.daemon.control.call("events.explain", events=events)["events"]
    return {event["name"]: event["unavailable"] for event in explained if "unavailable" in event}


def test_a_sound_pmu_passes(rig):
    machine = Machine(rig, INTEL)
    machine.answer(SOUND)
    checks = ["instructions/pid", "branch/count", "branch/easy", "flops/dp-128", "flops_sp/dp-128"]
    report = selftest(machine, *checks, status=0)
    assert verdicts(report) == dict.fromkeys(checks, "pass") and report["failed"] == []
    instructions, _, _, flops, _ = report["checks"]
    assert (instructions["expected"], instructions["measured"]) == (100_000_000, 100_000_300)
    assert flops["measured"] == pytest.approx(2 * 12 * FLOP_TURNS, rel=1e-3)
    assert report["node"]["cpu"].startswith("GenuineIntel-6-6A")
    assert unavailable(machine, "instructions,branches,@flops") == {}


@pytest.mark.parametrize(
    "count",
    [0, 2 * SOUND["loop"][INSTRUCTIONS], SOUND["loop"][BRANCHES]],
    ids=["dead", "doubled", "miscoded"],
)
def test_a_wrong_counter_fails_and_is_null_by_any_name_until_it_passes(rig, count):
    machine = Machine(rig, INTEL)
    machine.answer({"loop": SOUND["loop"] | {INSTRUCTIONS: count}})
    report = selftest(machine, "instructions/pid", "branch/count", status=1)
    assert verdicts(report) == {"instructions/pid": "fail", "branch/count": "pass"}
    assert report["checks"][0]["measured"] == count
    assert [entry["event"] for entry in report["failed"]] == ["instructions"]
    assert json.loads(rig.selftest_file.read_text())["failed"] == report["failed"]

    names = ["instructions", "instructions:k", "rc0", "cpu/instructions/", "cpu/event=0xc0/u"]
    assert unavailable(machine, [*names, "branches", "rc4"]) == dict.fromkeys(names, FAILED)
    summary = machine.daemon.watch(pid=os.getpid(), events="@basic").stop().summary
    assert summary["totals"]["instructions"] is None and summary["metrics"]["ipc"] is None

    machine.answer(SOUND)
    selftest(machine, "instructions/pid", status=0)
    assert unavailable(machine, names) == {}


def test_where_cpus_differ_only_a_count_that_is_far_out_fails(rig):
    machine = Machine(rig, INTEL)
    machine.answer({"chase_l1": {ALL_LOADS: CHASE_LOADS // 2}})
    assert verdicts(selftest(machine, "cache/loads", status=3)) == {"cache/loads": "inconclusive"}
    assert unavailable(machine, "r81d0") == {}
    machine.answer({"chase_l1": {ALL_LOADS: CHASE_LOADS // 20}})
    assert verdicts(selftest(machine, "cache/loads", status=1)) == {"cache/loads": "fail"}
    assert unavailable(machine, "r81d0") == {"r81d0": FAILED}


@pytest.mark.needs("tables")
def test_a_set_with_a_wrong_code_fails_and_its_events_are_listed_so(rig):
    """The hardware counts double precision under the code for single."""
    machine = Machine(rig, INTEL)
    machine.answer({"dp-128": {PACKED_SINGLE_128: 12 * FLOP_TURNS}})
    process = machine.ctl("selftest", "flops_dp/dp-128", status=1)
    assert process.out.splitlines()[1].split() == ["FAIL", "flops_dp/dp-128", "480,000,000", "0"]
    name = "fp_arith_inst_retired.128b_packed_double"
    assert unavailable(machine, [name, "r08c7"]) == {name: FAILED}
    listed = machine.daemon.control.call("events.list", pattern="fp_arith_inst_retired.128b*")
    reasons = {event["name"].lower(): event.get("unavailable") for event in listed["events"]}
    assert reasons[name] == FAILED and reasons[name.replace("double", "single")] is None
    # This takes in names of libpfm4's, which are parsed while its tables are being walked.
    listed = machine.daemon.control.call("events.list", pattern="*retired*inst*")
    assert "unchecked" not in listed
    (listed,) = machine.daemon.control.call("events.list", pattern="@flop[s]")["events"]
    assert "self-test" in listed["unavailable"]
    summary = machine.daemon.watch(pid=os.getpid(), events="task-clock,@flops").stop().summary
    assert summary["metrics"]["flops"] is None
