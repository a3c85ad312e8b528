"""A daemon with no descriptor left. test_bad_input.py has the requests that it then refuses."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import MS, until
from harness.bystanders import Bystanders

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines]


@pytest.fixture
def daemon(rig, hit):
    discovery = f"job_discovery = yes\njob_cgroups = {rig.subtree.name}/*/job_%j\n"
    return rig.daemon(f"{discovery}job_events = {hit}\nlog_rotate_size = 4K\n", store=True)


@contextmanager
def exhausted(daemon):
    """Not even one that it closes can be had again."""
    daemon.status()
    pid = daemon.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def test_running_watches_go_on_and_the_log_catches_up(rig, daemon, cgroup, hit):
    bystanders = Bystanders(rig, daemon, hit)
    daemon.jobs.start("7", cgroup)
    with exhausted(daemon):
        daemon.jobs.work(cgroup, 70)
        daemon.process.wait_for("hpcd.jsonl: Too many open files", stderr=True)
        bystanders.go_on()
        cgroup.remove()
        summary = daemon.control.call("job.stop", job="7")
    assert (summary["totals"], summary["complete"]) == ({hit: 70}, True)
    assert daemon.logged_stream(summary["watch"]).summary == summary
    bystanders.check()


@pytest.mark.parametrize(("hooked", "parent"), [(True, "old"), (False, "old"), (False, "new")])
def test_a_cgroup_that_came_meanwhile_is_counted_afterwards(rig, daemon, hit, hooked, parent):
    jobs, cgroup = daemon.jobs, rig.subtree / f"{parent}/job_7"
    rig.cgroup("old")
    if hooked:
        jobs.start("7", cgroup)
    with exhausted(daemon):
        with daemon.frozen():
            jobs.work(cgroup.make_with_parents(), 5)
        daemon.process.wait_for("Too many open files", stderr=True)
    until(lambda: jobs.running().get("7", {}).get("attached"), "the job to be counted")
    jobs.work(cgroup, 60)
    summary = jobs.stop("7")
    assert summary["totals"] == {hit: {"bpf": 65, "perf": 60}[rig.engine]}
    assert rig.engine == "bpf" or not summary["complete"]


def test_a_job_says_so_if_a_cgroup_came_and_went_meanwhile(rig, daemon, hit):
    jobs, cgroup = daemon.jobs, rig.subtree / "new/job_7"
    jobs.start("7", cgroup)
    jobs.step(cgroup, 60)
    (rig.subtree / "new").remove()
    with exhausted(daemon):
        with daemon.frozen():
            jobs.work(cgroup.make_with_parents(), 5)
        daemon.status()
        cgroup.remove()
    summary = jobs.stop("7")
    right = {"bpf": (65, True), "perf": (60, False)}[rig.engine]
    assert (summary["totals"][hit], summary["complete"]) == right


def test_a_connection_waits_for_a_descriptor_and_the_loop_does_not_spin(daemon):
    def runs():
        return int(Path(f"/proc/{daemon.process.pid}/schedstat").read_text().split()[2])

    with exhausted(daemon):
        client, before = daemon.connect(), runs()
        until(lambda: runs() > before and daemon.process.states() == {"S"}, "hpcd to sleep")
    assert client.call("status")["connections"] == 2


def test_a_restart_with_too_few_gives_no_wrong_count(rig, daemon, hit):
    jobs, argv, cgroups = daemon.jobs, daemon.argv, [rig.cgroup(str(n)) for n in range(16)]
    for cgroup in cgroups:
        watch = jobs.start(cgroup.name, cgroup, interval_ns=50 * MS)["watch"]
        jobs.work(cgroup, 100)
    daemon.wait_for_logged(watch, hit, 100)
    daemon.wait_until_saved()
    daemon.stop(signal.SIGKILL)
    for cgroup in cgroups:
        jobs.work(cgroup, 20)
    stored = daemon.store.count_all()
    daemon.argv = ["prlimit", f"--nofile={stored + 95}", *argv]
    daemon.launch()
    assert "Too many open files" in daemon.reap().err
    assert daemon.store.count_all() == stored

    daemon.argv = ["prlimit", f"--nofile={stored + 96}", *argv]
    daemon.start()
    daemon.argv = argv
    daemon.restart()
    for cgroup in cgroups:
        summary = jobs.stop(cgroup.name)
        assert (summary["totals"][hit], summary["complete"]) in [
            (120, True),
            (120, False),
            (100, False),
        ]
