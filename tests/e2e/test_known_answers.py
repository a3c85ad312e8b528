"""Work of a known size reads exactly that, for a command, a process and the system."""

import os
import time

import pytest
from harness import MS, TRACEPOINT, check_stream, host, parse_lines, tracepoint

RARE = "syscalls:sys_enter_sched_rr_get_interval"


@pytest.fixture(params=["tracepoint", "breakpoint"])
def exact_event(request):
    if request.param == "breakpoint":
        return request.getfixturevalue("breakpoint_event")
    host.require("tracepoints")
    return TRACEPOINT


def run(rig, daemon, options, *steps):
    ctl = daemon.ctl("run", "-f", "json", *options, "--", rig.binaries.workload, *steps)
    return check_stream(parse_lines(ctl.err))


def test_run_counts_a_command_with_its_threads_and_children(rig, daemon, exact_event):
    stream = run(rig, daemon, ["-e", exact_event], "hits=1234", "tree=100", "forks=50")
    assert stream.totals == {exact_event: 1234 + 20 * 100 + 50}
    assert (stream.summary["end"], stream.summary["complete"]) == ("exited", True)


def test_run_that_does_nothing_reads_a_true_zero(rig, daemon, hit):
    assert run(rig, daemon, ["-e", hit], "exit=0").totals == {hit: 0}


def test_samples_of_a_run_add_up(rig, daemon, hit):
    stream = run(rig, daemon, ["-e", hit, "-I", "2ms"], "trickle=100")
    assert stream.totals == {hit: 100}
    assert sum(sample["dt_ns"] for sample in stream.samples) == stream.summary["elapsed_ns"]


@pytest.mark.needs("tracepoints")
def test_run_leaves_out_what_comes_before_the_exec(rig, daemon):
    entered, left = "syscalls:sys_enter_execve", "syscalls:sys_exit_execve"
    stream = run(rig, daemon, ["-e", f"{entered},{left}"], "exit=0")
    assert stream.totals == {entered: 0, left: 1}


@pytest.mark.needs("tracepoints")
def test_run_system_counts_the_whole_machine(rig, daemon):
    # Something else on the machine may make the same call.
    with tracepoint.counted(RARE) as made:
        stream = run(rig, daemon, ["--system", "-e", RARE], "rare=777")
    assert stream.header["system"] is True
    assert 777 <= stream.totals[RARE] <= sum(made.values())


def test_pid_with_threads_and_a_child_before_and_after_attaching(rig, daemon, exact_event):
    workload = rig.workload("hits=999", "tree=500")
    assert len(os.listdir(f"/proc/{workload.pid}/task")) == 5
    watch = daemon.watch(pid=workload.pid, events=exact_event, interval_ns=MS)
    workload.finish()
    stream = watch.end()
    assert stream.totals == {exact_event: 20 * 500}
    assert (stream.summary["end"], stream.summary["complete"]) == ("exited", True)


def test_pid_is_followed_through_an_exec(rig, daemon, hit):
    workload = rig.workload("gate", "hits=10", "exec", rig.binaries.workload, "hits=5")
    watch = daemon.watch(pid=workload.pid, events=hit)
    workload.finish()
    stream = watch.end()
    assert (stream.totals, stream.summary["complete"]) == ({hit: 15}, True)


def test_fresh_pages_fault_once_each(rig, daemon):
    # The first round brings in the code that the second runs.
    workload = rig.workload("gate", "faults=1", "gate", "faults=3000", "gate")
    workload.advance()
    events = ["page-faults", "minor-faults", "major-faults"]
    watch = daemon.watch(pid=workload.pid, events=events, mode="user")
    workload.advance()
    assert watch.stop().totals == {"page-faults": 3000, "minor-faults": 3000, "major-faults": 0}


def test_pid_that_forks_without_pause_is_counted_exactly(rig, daemon, hit):
    for _ in range(5):
        workload = rig.workload("storm=200")
        watch = daemon.watch(pid=workload.pid, events=[hit, "task-clock"], interval_ns=MS)
        workload.finish()
        stream = watch.end()
        assert stream.totals[hit] == 200
        assert stream.summary.get("incomplete", []) in ([], ["attach-race"])


def test_children_born_while_attaching_are_counted_once_or_flagged(rig, daemon, hit):
    # Holding the event open keeps each attempt short. A few in a hundred meet a fork half done.
    daemon.watch(pid=rig.workload("gate").pid, events=hit, interval_ns=0)
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        workload = rig.workload("brood=100")
        watch = daemon.control.watch(pid=workload.pid, events=[hit, "task-clock"], interval_ns=0)
        workload.finish()
        stream = watch.end()
        born = int(workload.out.split()[-1])
        assert stream.totals[hit] <= born
        if "attach-race" not in stream.summary.get("incomplete", []):
            assert stream.totals[hit] == born


@pytest.mark.needs("tracepoints", "perf-tool")
def test_perf_stat_agrees(rig, daemon):
    steps = ["tree=300", "faults=5000"]
    events = f"{TRACEPOINT},page-faults:u"
    with_tracefs = 'mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec "$@"'
    perf = rig.run(
        *("unshare", "--mount", "sh", "-c", with_tracefs, "sh"),
        *("perf", "stat", "-x,", "-e", events, "--", rig.binaries.workload, *steps),
    )
    rows = [line.split(",") for line in perf.err.splitlines() if line[:1].isdigit()]
    theirs = {row[2]: int(row[0]) for row in rows}
    ours = run(rig, daemon, ["-e", events], *steps).totals
    assert ours[TRACEPOINT] == theirs[TRACEPOINT] == 20 * 300
    # The layout of memory differs from run to run, and with it a few faults in each process.
    assert ours["page-faults:u"] == pytest.approx(theirs["page-faults:u"], rel=0.02)
