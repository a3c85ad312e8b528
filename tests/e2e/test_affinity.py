"""Where hpcd's own threads run."""

import contextlib
import os

import pytest
from harness import host, until

CPUS = os.sched_getaffinity(0)
LAST = max(CPUS)

pytestmark = pytest.mark.needs("cgroup2", "two-cpus")


def threads(daemon):
    return [int(tid) for tid in os.listdir(f"/proc/{daemon.process.pid}/task")]


def wait_until_on(daemon, cpus):
    def moved():
        with contextlib.suppress(ProcessLookupError):
            return all(os.sched_getaffinity(tid) == cpus for tid in threads(daemon))

    until(moved, f"hpcd's threads to be on {cpus}")
    affinity = daemon.status()["affinity"]
    assert set(host.parse_cpus(affinity["cpus"])) == cpus
    return affinity["reason"]


def start_bound(rig, daemon, name, cpu):
    cgroup = rig.cgroup(name)
    rig.workload(f"pin={cpu}", "gate", "spin=100000", cgroup=cgroup).release()
    daemon.jobs.start(name, cgroup, events="task-clock")


def test_threads_leave_a_jobs_cpus_and_keep_to_the_sites(rig):
    daemon = rig.daemon()
    unbound = wait_until_on(daemon, CPUS)
    start_bound(rig, daemon, "one", LAST)
    assert wait_until_on(daemon, CPUS - {LAST}) == unbound != "shared"
    daemon.jobs.stop("one")
    wait_until_on(daemon, CPUS)

    os.sched_setaffinity(daemon.process.pid, {LAST})
    daemon.jobs.start("two", rig.cgroup("two"), events="task-clock")
    assert wait_until_on(daemon, {LAST}) == "set-aside"
    assert f"CPU {LAST}, which the site has set aside" in daemon.ctl("status").out
