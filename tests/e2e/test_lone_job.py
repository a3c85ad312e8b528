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


def test_no_program_is_loaded_for_a_later_job_and_nothing_runs_between(rig, daemon):
    resting, programs = len(held(daemon, "link")), []
    for job, faults in (("1", 400), ("2", 30), ("3", 2)):
        workload = start(rig, daemon, job, faults)
        programs.append(held(daemon, "prog"))
        workload.advance()
        summary = stop(daemon, job)
        assert (summary["totals"], summary["engine"]) == ({FAULTS: faults}, "bpf")
        # The two more are on the making and the removal of cgroups.
        until(lambda: len(held(daemon, "link")) == resting + 2, "the program to be detached")
        until(
            lambda: "anon_inode:[perf_event]" not in daemon.descriptors().values(),
            "the counters to be closed",
        )
    assert programs == [programs[0]] * 3
    idle.wait_until_asleep(daemon.process.pid)


def test_another_list_counts_right_whether_or_not_it_fits_the_program(rig, daemon):
    lists = ([FAULTS], ["minor-faults:u"], [FAULTS, "cs"], [FAULTS, "task-clock"], [FAULTS])
    for n, events in enumerate(lists):
        start(rig, daemon, str(n), 10 + n, events=events).advance()
        summary = stop(daemon, str(n))
        assert (summary["totals"][events[0]], summary["engine"]) == (10 + n, "bpf")


def test_a_later_job_has_nothing_of_the_time_before_it_and_survives_a_crash(rig, daemon):
    start(rig, daemon, "1", 400).advance()
    stop(daemon, "1")
    # The ring overflows unread: each time takes 2 kB of its megabyte.
    parent = (rig.subtree / "/".join(["x" * 240] * 4)).path
    parent.mkdir(parents=True)
    for _ in range(600):
        (parent / "x").mkdir()
        (parent / "x").rmdir()
    workload = start(rig, daemon, "2", 30)
    assert daemon.status()["bpf"]["lost_notices"] == 0
    with daemon.down(signal.SIGKILL):
        workload.advance()
    assert daemon.status()["bpf"]["lost_notices"] == 0
    assert stop(daemon, "2")["totals"] == {FAULTS: 30}
    start(rig, daemon, "3", 2).advance()
    assert stop(daemon, "3")["totals"] == {FAULTS: 2}


def test_the_cost_includes_loading_the_program(rig, daemon):
    costs, before = [], daemon.status()["cost"]["cpu_ns"]
    for job in "123":
        daemon.jobs.start(job, rig.cgroup(job))
        costs.append(stop(daemon, job)["cost"]["cpu_ns"])
    assert sum(costs) < daemon.status()["cost"]["cpu_ns"] - before
    # This is CPU time, and the load is some twenty times the rest. Only noise in both of the later
    # jobs could hide that.
    assert costs[0] > 2 * min(costs[1:])
