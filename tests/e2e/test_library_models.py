"""A program's own counters on modelled machines, where a core event counts page faults."""

import errno
import shlex

import pytest
from harness import HYBRID, INTEL, Machine
from harness.library import GROUP, SINGLY, Caller, counts


def run(rig, machine, steps):
    argv = machine.daemon.argv
    wrapper = shlex.join(map(str, argv[: argv.index(rig.binaries.hpcd)]))
    return Caller(rig).run(steps, wrapper=wrapper)


def test_a_hybrid_cpus_counts_are_added_and_not_scaled(rig):
    machine = Machine(rig, HYBRID, start=False)
    big, small = (f"pin {machine.host_cpu(cpu)}" for cpu in (0, 4))
    (line,) = run(
        rig,
        machine,
        f"{big} open instructions,cpu_atom/instructions/,faults 0 touch 300 {small} touch 4000 "
        "enable 0 read",
    )
    (faults,) = counts([line], "faults")
    value = line["events"]["instructions"]
    assert 4300 <= value["raw"] <= faults < 4400
    # The two types' groups are switched on and off a moment apart.
    assert value["coverage"] > 0.9 and value["scaled"] < 4800
    assert "bind the thread" in line["events"]["cpu_atom/instructions/"]["unavailable"]


@pytest.mark.parametrize(("flags", "groups"), [(0, 1), (GROUP, 1), (SINGLY, 3)])
def test_the_flags_decide_the_groups(rig, flags, groups):
    machine = Machine(rig, INTEL, start=False)
    (line,) = run(rig, machine, f"open branches,cycles,r1a2 {flags} mark touch 500 since")
    assert all(500 <= counts([line], event)[0] < 600 for event in line["events"])
    # What it keeps is opened last. A row starts with the descriptor and its leader.
    rows = [row.split() for row in (machine.folder / "opens").read_text().splitlines()[-3:]]
    assert sum(row[1] == "-1" for row in rows) == groups


def test_one_group_that_does_not_fit_is_refused(rig):
    events = ",".join(f"r{code:x}" for code in range(0x1A0, 0x1AA))
    (line,) = run(rig, Machine(rig, INTEL, start=False), f"open {events} {GROUP}")
    assert (line["errno"], line["name"]) == (errno.ENOBUFS, "no-resources")
