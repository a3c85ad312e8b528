"""Jobs that come one at a time with discovery off, and what the BPF engine keeps between them."""

import re
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from harness import idle, until

pytestmark = pytest.mark.engines("bpf")

FAULTS = "page-faults:u"


@pytest.fixture
def daemon(rig):
    return rig.daemon(f"job_events = {FAULTS}\n", store=True)


def held(daemon, kind):
    """The kernel's ids of its programs or links. A link names its program too."""
    ids = set()
    for info in Path(f"/proc/{daemon.process.pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):
            ids.update(re.findall(rf"^{kind}_id:\s*(\d+)", info.read_text(), re.MULTILINE))
    return ids


def start(rig, daemon, job, faults, **params):
    """Returns a workload that makes exactly that many faults in the job when it is advanced."""
    cgroup = rig.cgroup(job)
    workload = rig.workload("gate", "faults=1", "gate", f"faults={faults}", "gate", cgroup=cgroup)
    workload.advance()
    daemon.jobs.start(job, cgroup, **params)
    return workload


def stop(daemon, job):
    """Returns the summary, once the job's counter set has ended."""
    summary = daemon.jobs.stop(job)
    until(lambda: len(daemon.store.names()) <= 1, "the store to keep only inotify")
    return summary


def test_no_program_is_loaded_for_a_job_and_nothing_runs_between(rig, daemon):
    links, programs = len(held(daemon, "link")), held(daemon, "prog")
    idle_bytes = daemon.status()["bpf"]["bytes"]
    assert idle_bytes > 0
    for job, faults in (("1", 400), ("2", 30), ("3", 2)):
        workload = start(rig, daemon, job, faults)
        assert held(daemon, "prog") == programs
        workload.advance()
        summary = stop(daemon, job)
        assert (summary["totals"], summary["engine"]) == ({FAULTS: faults}, "bpf")
        until(lambda: len(held(daemon, "link")) == links, "the program to be detached")
        until(lambda: daemon.status()["bpf"]["bytes"] == idle_bytes, "its maps to be listed")
        until(
            lambda: "anon_inode:[perf_event]" not in daemon.descriptors().values(),
            "the counters to be closed",
        )
    idle.wait_until_asleep(daemon.process.pid)


def test_the_default_events_are_ready_too_where_discovery_is_turned_off(rig):
    daemon = rig.daemon("job_discovery = no\n")
    assert daemon.status()["bpf"]["bytes"] > 0


def test_another_list_counts_right_whether_or_not_it_fits_the_program(rig, daemon):
    lists = ([FAULTS], ["minor-faults:u"], [FAULTS, "cs"], [FAULTS, "task-clock"], [FAULTS])
    for n, events in enumerate(lists):
        start(rig, daemon, str(n), 10 + n, events=events).advance()
        summary = stop(daemon, str(n))
        assert (summary["totals"][events[0]], summary["engine"]) == (10 + n, "bpf")


def test_a_later_job_has_nothing_of_the_time_before_it_and_survives_a_crash(rig, daemon):
    start(rig, daemon, "1", 400).advance()
    stop(daemon, "1")
    rig.cgroup("between").remove()
    workload = start(rig, daemon, "2", 30)
    with daemon.down(signal.SIGKILL):
        workload.advance()
    assert stop(daemon, "2")["totals"] == {FAULTS: 30}
    start(rig, daemon, "3", 2).advance()
    assert stop(daemon, "3")["totals"] == {FAULTS: 2}


@pytest.mark.needs("tracepoints")
def test_a_list_with_a_tracepoint_keeps_its_program_too(rig):
    daemon = rig.daemon(f"job_events = {FAULTS},syscalls:sys_enter_getppid\n", store=True)
    programs = held(daemon, "prog")
    for job in "12":
        start(rig, daemon, job, 5).advance()
        assert held(daemon, "prog") == programs
        assert stop(daemon, job)["totals"] == {FAULTS: 5, "syscalls:sys_enter_getppid": 0}


def test_the_cost_includes_loading_a_program(rig):
    daemon = rig.daemon()
    before = daemon.status()["cost"]["cpu_ns"]
    daemon.jobs.start("1", rig.cgroup("1"))
    cost = daemon.jobs.stop("1")["cost"]["cpu_ns"]
    # Two loads read all the kernel's types, which takes ten times this. Noise can only add.
    assert 10_000_000 < cost < daemon.status()["cost"]["cpu_ns"] - before
