"""libhpcd's control calls, from a C program."""

import errno
import json
import shlex
import signal

import pytest
from harness import ALICE, MS, check_stream
from harness.library import Caller, finish


@pytest.fixture
def caller(rig):
    return Caller(rig)


def options(**members):
    return shlex.quote(json.dumps(members))


def records(lines):
    return [line["record"] for line in lines if "record" in line]


def test_a_pid_is_counted_exactly_with_calls_among_the_records(rig, caller, daemon, hit):
    workload = rig.workload("gate", "hits=4321")
    process = caller.start(
        f"connect 0 register pid {workload.pid} {options(events=hit, interval_ns=MS)} "
        "repeat 5 [ next -1 call status '' ] gate repeat 5 [ call watch.list {} ] drain -1 "
        "next 0 poll 0 disconnect",
        daemon,
    )
    process.wait_for("ready")
    workload.finish()
    lines = finish(process)
    stream = check_stream(records(lines[:-2]))
    assert stream.header["watch"] == lines[0]["result"]["watch"]
    assert stream.summary["totals"] == {hit: 4321}
    assert sum("result" in line for line in lines) == 11
    assert lines[-2:] == [{"record": None}, {"readable": False}]


@pytest.mark.parametrize("kind", ["cgroup", "job"])
def test_a_cgroup_or_a_job_is_registered_and_joined(caller, daemon, cgroup, hit, kind):
    steps = (
        f"cgroup {cgroup.path} {options(events=hit, detach=True)}"
        if kind == "cgroup"
        else f"job job {options(events=hit, cgroup=str(cgroup.path))}"
    )
    process = caller.start(f"connect 0 register {steps} subscribe - drain -1 disconnect", daemon)
    process.wait_for("header")
    daemon.jobs.work(cgroup, 777)
    if kind == "job":
        daemon.jobs.stop("job")
    else:
        daemon.control.call("watch.stop", watch=process.records[0]["result"]["watch"])
    assert check_stream(records(finish(process))).summary["totals"] == {hit: 777}


def test_the_descriptor_is_readable_for_records_that_a_call_has_read(rig, caller, daemon):
    pid = rig.workload("gate").pid
    process = caller.start(
        f"connect 0 poll 0 register pid {pid} {options(events='faults', interval_ns=0)} "
        "call status '' poll 0 next 0 poll 0 next 20 disconnect",
        daemon,
    )
    before, _, _, waiting, header, after, none = finish(process)
    assert [line["readable"] for line in (before, waiting, after)] == [False, True, False]
    assert (header["record"]["type"], none) == ("header", {"record": None})


def test_threads_share_a_connection(rig, caller, daemon):
    pid = rig.workload("gate").pid
    watch = options(events="task-clock", interval_ns=MS)
    lines = caller.run(
        f"connect 0 register pid {pid} {watch} "
        "threads 4 [ repeat 13 [ call status '' next -1 call watch.list '' ] ] disconnect",
        daemon,
    )
    results = [line["result"] for line in lines[1:] if "result" in line]
    assert sum("version" in result for result in results) == 52 == len(results) / 2
    assert sorted(record["seq"] for record in records(lines)) == list(range(52))


def test_a_child_cannot_use_or_spoil_its_parents_connection(caller, daemon):
    refused, child, parent = caller.run(
        "connect 0 forks 1 [ call status '' disconnect connect 0 call status '' ] "
        "call status '' disconnect",
        daemon,
    )
    assert refused["errno"] == errno.ECHILD and "connect again" in refused["error"]
    assert child["result"]["pid"] == parent["result"]["pid"] == daemon.process.pid


def test_a_late_answer_is_not_taken_for_the_next(caller, daemon):
    process = caller.start(
        "connect 1500 gate call watch.list '' gate call status '' disconnect", daemon
    )
    process.wait_for("ready")
    with daemon.frozen():
        process.write(b"x")
        process.wait_for("ready", 2)
    late, status = finish(process)
    assert late["errno"] == errno.ETIMEDOUT
    assert status["result"]["pid"] == daemon.process.pid


def test_a_dead_daemon_raises_no_signal_and_the_library_leaves_no_trace(caller, daemon):
    process = caller.start(
        "state connect 0 call status '' poll 0 open faults 0 read close try cylces gate "
        "repeat 2 [ call status '' ] next -1 disconnect connect 0 state",
        daemon,
    )
    process.wait_for("ready")
    daemon.stop(signal.SIGKILL)
    before, *lines, after = finish(process)
    assert [line["errno"] for line in lines[3:]] == [errno.ECONNRESET] * 3 + [errno.ECONNREFUSED]
    assert before == after


def test_a_mistake_is_an_error_and_the_connection_goes_on(caller, daemon):
    mistakes = {
        "call status '{'": ("invalid-params", "not a JSON object"),
        "call status []": ("invalid-params", "an array"),
        "call statos ''": ("unknown-method", "did you mean status"),
        "register pid 1 {}": ("denied", "not yours"),
        "register job 7 {}": ("denied", "only admins"),
        "subscribe nothing": ("no-such-watch", "nothing"),
        f"call status {options(x='x' * 70000)}": ("too-large", "65536"),
    }
    steps = f"call status '' connect 0 {' '.join(mistakes)} call status '' disconnect"
    unconnected, *lines, status = caller.run(steps, daemon, user=ALICE)
    assert unconnected["errno"] == errno.EINVAL
    for line, (name, words) in zip(lines, mistakes.values(), strict=True):
        assert line["name"] == name and words in line["error"], line
    assert status["result"]["uid"] == ALICE.uid
