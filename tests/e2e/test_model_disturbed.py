"""Another tool zeroes the counters' registers, on a modelled machine.

There `cycles` counts nanoseconds and any raw code counts page faults. A zeroed counter stands still
unless it is the first of its group, so the known answers come from the second.
"""

import mmap
import os
import re
import shlex
import signal
import struct
import time
from dataclasses import replace
from pathlib import Path

import pytest
from harness import INTEL, LONG_QUEUE, MS, Machine, host, until
from harness.library import Caller, counts, finish
from harness.machine import JUMP, borrowed

ARRAY = r"map_type:\s*2\n.*\nvalue_size:\s*(\d+)\nmax_entries:\s*(\d+)"
HARDWARE = "r1a2"
EVENTS = f"faults,{{r1a1,{HARDWARE}}}"


def add_to_cells(pid, amount, running):
    """As the BPF engine charges a jump to the running cgroup and the root: to the last counter."""
    changed = 0
    for info in Path(f"/proc/{pid}/fdinfo").iterdir():
        try:
            found = re.search(ARRAY, info.read_text())
        except FileNotFoundError:  # a look had it open
            continue
        size, n = map(int, found.groups()) if found else (0, 0)
        if size <= 24 or n < 32768:
            continue
        with borrowed(pid, int(info.name)) as fd, mmap.mmap(fd, size * n) as cells:
            for at in range(0, size * n, size):
                cgroup, parent = struct.unpack_from("QI", cells, at)
                if cgroup and (parent == 0xFFFFFFFF or cgroup == running):
                    (value,) = struct.unpack_from("Q", cells, at + size - 8)
                    struct.pack_into("Q", cells, at + size - 8, value + amount)
                    changed += 1
    return changed


def zero(machine, jump=JUMP, running=None):
    """By default it happens while no job is running, so that no job's cell has the jump."""
    machine.zero(jump)
    n = add_to_cells(machine.daemon.process.pid, jump, running and running.path.stat().st_ino)
    assert (n > 0) == (machine.daemon.engine == "bpf")


def job_machine(rig, events=EVENTS, **options):
    """The BPF engine needs the model's CPUs to be the host's own."""
    if host.usable_cpus()[:2] != [0, 1]:
        pytest.skip("CPUs 0 and 1 are not both usable")
    model = replace(INTEL, sockets=[0, 1], halves=[0, 1])
    return Machine(rig, model, f"job_events = {events}\njob_interval = 20ms\n", **options)


def work(workload):
    workload.advance()
    workload.wait_until_asleep()


def start_workload(rig, machine, cgroup=None):
    steps = ["gate", "faults=300", "gate", "faults=4000", "gate", "faults=500", "gate"]
    workload = rig.workload(f"pin={machine.host_cpu(0)}", *steps, cgroup=cgroup)
    workload.wait_until_asleep()
    return workload


def catch_up(watch):
    """Read on until a whole stretch has begun and ended after now."""
    now = time.time_ns() // 1000
    watch.wait_for(lambda r: r["time_us"] - r.get("dt_ns", 10**18) // 1000 > now, "a later sample")


def is_null(record):
    return record["type"] in ("sample", "gap") and record["counts"][HARDWARE] is None


def check_numbers(stream, alone=True):
    """Every number is right, the nulls are explained, and counting has gone on after them."""
    rows = [row for row in stream.samples + stream.gaps if row["counts"]["faults"] is not None]
    assert stream.summary.get("incomplete") == ["disturbed"], stream.summary
    assert 800 <= stream.totals[HARDWARE] < 2**32
    lost = sum(row["counts"]["faults"] for row in rows if is_null(row))
    assert stream.totals["faults"] >= 4800 and lost >= 4000
    # The two events are read a moment apart, which shows where a stretch ends in the midst of work.
    assert not alone or stream.totals[HARDWARE] == pytest.approx(
        stream.totals["faults"] - lost, abs=50
    )


def disturb(machine, watch, workload, jump=JUMP):
    """The workload's second stretch meets zeroed registers."""
    work(workload)
    catch_up(watch)
    with machine.daemon.frozen():
        zero(machine, jump)
        work(workload)
    catch_up(watch)
    catch_up(watch)
    work(workload)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_cpu": True},
        {"interval_ns": MS},
        {"system": True},
        {"system": True, "interval_ns": MS},
    ],
    ids=["pid", "pid-by-cpu", "fast-pid", "system", "fast-system"],
)
def test_a_jump_is_null_and_the_counter_is_started_again(rig, options):
    machine = Machine(rig, INTEL, LONG_QUEUE)
    workload = start_workload(rig, machine)
    target = {} if "system" in options else {"pid": workload.pid}
    watch = machine.daemon.watch(**{"events": EVENTS, "interval_ns": 20 * MS} | target | options)
    disturb(machine, watch, workload)
    check_numbers(watch.stop(), alone=bool(target))


@pytest.mark.needs("cgroup2")
@pytest.mark.engines
def test_a_job_and_its_step_lose_only_that_stretch_and_the_next_job_is_exact(rig):
    machine = job_machine(rig)
    daemon = machine.daemon
    cgroup = machine.cgroup("job", [0])
    workload = start_workload(rig, machine, cgroup.child("step_0"))
    started = daemon.jobs.start("7", cgroup, per_step=rig.engine == "bpf")
    disturb(machine, daemon.connect().subscribe(started["watch"]), workload)
    summary = daemon.jobs.stop("7")
    stream = daemon.logged_stream(started["watch"])
    check_numbers(stream)
    if rig.engine == "bpf":
        (step,) = summary["steps"]
        assert step["totals"] == summary["totals"] and step["coverage"][HARDWARE] < 1
        told = [record["counts"][HARDWARE] for record in stream.steps]
        assert None in told and sum(filter(None, told)) == step["totals"][HARDWARE]

    cgroup = machine.cgroup("next", [0])
    workload = start_workload(rig, machine, cgroup)
    daemon.jobs.start("8", cgroup)
    work(workload)
    summary = daemon.jobs.stop("8")
    assert summary["totals"][HARDWARE] == summary["totals"]["faults"] >= 300
    assert summary["complete"] and "coverage" not in summary


@pytest.mark.needs("cgroup2")
@pytest.mark.engines
def test_cycles_that_stand_still_with_no_jump_are_null(rig):
    machine = job_machine(rig, f"faults,{{r1a1,{HARDWARE},cycles}}")
    cgroup = machine.cgroup("job", [0])
    workload = start_workload(rig, machine, cgroup)
    started = machine.daemon.jobs.start("7", cgroup)
    disturb(machine, machine.daemon.connect().subscribe(started["watch"]), workload, jump=0)
    machine.daemon.jobs.stop("7")
    check_numbers(machine.daemon.logged_stream(started["watch"]))


@pytest.mark.needs("cgroup2")
@pytest.mark.engines
def test_a_jump_that_only_the_next_daemon_sees(rig):
    machine = job_machine(rig, store=True)
    daemon = machine.daemon
    cgroup = machine.cgroup("job", [0])
    workload = start_workload(rig, machine, cgroup)
    started = daemon.jobs.start("7", cgroup)
    daemon.wait_until_saved()
    work(workload)
    catch_up(daemon.connect().subscribe(started["watch"]))
    daemon.process.signal(signal.SIGSTOP)
    until(lambda: daemon.process.states() == {"T"}, "hpcd to stand still")
    zero(machine, running=cgroup)
    work(workload)
    daemon.restart(signal.SIGKILL)
    catch_up(daemon.connect().subscribe(started["watch"]))
    work(workload)
    summary = daemon.jobs.stop("7")
    check_numbers(daemon.logged_stream(summary["watch"]))


def test_a_thread_s_row_is_null_and_its_counters_are_started_again(rig):
    """The model's jump shows only at a tick, so the thread must run in the interval after that."""
    machine = Machine(rig, INTEL)
    daemon = machine.daemon
    workload = rig.workload(f"pin={machine.host_cpu(0)}", "gate", "spin=60000")
    workload.release()
    watch = daemon.watch(
        pid=workload.pid, events="task-clock,{r1a1,cycles}", per_thread=True, interval_ns=400 * MS
    )

    def wait_for(known):
        watch.wait_for(
            lambda r: "tid" in r and (r["counts"]["cycles"] is not None) == known,
            "a number" if known else "a null",
            len(watch.records),
        )

    def cycles(leader):
        with borrowed(daemon.process.pid, leader) as fd:
            return struct.unpack_from("5Q", os.read(fd, 64))[4]

    wait_for(known=True)
    with daemon.frozen():
        machine.zero()
        stopped_at = {leader: cycles(leader) for leader in machine.hardware()}
    wait_for(known=False)
    wait_for(known=True)
    until(lambda: all(cycles(fd) > n for fd, n in stopped_at.items()), "cycles on every CPU")
    stream = watch.stop()
    assert stream.totals["cycles"] < 2**40
    assert set(stream.summary["incomplete"]) - {"mixed-slices"} == {"disturbed"}


def test_a_box_is_distrusted_and_energy_never_is(rig):
    machine = Machine(rig, INTEL)
    reads, energy = "uncore_imc/cas_count_read/", "power/energy-pkg/"
    watch = machine.daemon.watch(system=True, events=[reads, energy], interval_ns=20 * MS)
    with machine.daemon.frozen():
        machine.zero()
    catch_up(watch)
    stream = watch.stop()
    assert [sample["counts"][reads] for sample in stream.samples].count(None) == 1
    assert 0 < stream.totals[reads] < 2**40 and stream.summary["incomplete"] == ["disturbed"]
    assert 2 * JUMP < stream.totals[energy] < 2 * JUMP + 2**40


def test_honest_zeros_are_not_doubted(rig):
    machine = Machine(rig, INTEL)
    workload = rig.workload("gate", "spin=60000")
    workload.release()
    zeros = ["cycles:u", "cycles:k", "instructions:u", HARDWARE, "major-faults"]
    watch = machine.daemon.watch(pid=workload.pid, events=["cycles", *zeros], interval_ns=20 * MS)
    watch.wait_for(
        lambda r: (
            (r.get("counts", {}).get("cycles") or 0) > MS
            and all(r["counts"][event] == 0 for event in zeros)
        ),
        "a stretch with no page fault",
    )
    assert watch.stop().summary["complete"]


def test_a_program_s_own_counters_leave_the_jump_out(rig):
    machine = Machine(rig, INTEL, start=False)
    argv = machine.daemon.argv
    wrapper = shlex.join(map(str, argv[: argv.index(rig.binaries.hpcd)]))
    steps = "mark touch 300 since mark gate touch 4000 since mark touch 500 since read"
    caller = Caller(rig).start(f"open r1a1,{HARDWARE} 0 {steps}", wrapper=wrapper)
    caller.wait_for("gate")
    machine.zero(pid=caller.pid)
    before, during, after, whole = finish(caller)
    assert counts([before, after], HARDWARE) == pytest.approx([300, 500], abs=50)
    value = during["events"][HARDWARE]
    assert (value["coverage"], value["scaled"]) == (0, 0)
    value = whole["events"][HARDWARE]
    assert 800 <= value["raw"] < 1000 and 0 < value["coverage"] < 1
