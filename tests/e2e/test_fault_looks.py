"""Watches and jobs while the collectors are slow or hang, and above all as they end."""

import os
from array import array
from fcntl import ioctl
from termios import TIOCOUTQ

import pytest
from harness import ALICE, BOB, MS, until
from harness.mishaps import Mishaps

pytestmark = pytest.mark.needs("root", "cgroup2")

CONFIG = "job_events = task-clock\njob_interval = 20ms\nmeasure_interval = 20ms\nlog_delay = 0\n"
USER = "cpu.user_ns"
CUT_SHORT = "the watch ended before it was read"


@pytest.fixture
def mishaps(rig):
    discovery = f"job_discovery = yes\njob_cgroups = {rig.subtree.name}/job_%j\n"
    return Mishaps(rig, CONFIG + discovery, store=True)


@pytest.fixture
def daemon(mishaps):
    return mishaps.daemon


def work(rig, cgroup):
    rig.workload("gate", "spin=30", cgroup=cgroup).finish()


def cpu_ns(record):
    return sum(record.get("measured", {}).get(name) or 0 for name in (USER, "cpu.system_ns"))


def begin(client, method, **params):
    """Returns once the daemon has read the request."""
    client.send(method, **params)
    unread = array("i", [0])
    until(lambda: ioctl(client.socket, TIOCOUTQ, unread) or not unread[0], "it to be read")


def test_a_stop_that_waits_at_shutdown_gets_its_own_summary(rig, mishaps, daemon):
    alice, epilog = daemon.connect(ALICE), daemon.connect()
    watch = alice.detach(cgroup=rig.cgroup("own", ALICE).name, events="task-clock")
    daemon.control.detach(cgroup=rig.cgroup("others", BOB).name, events="task-clock")
    job = daemon.jobs.start("7", rig.cgroup("hooked"))["watch"]
    with mishaps.looks_hung():
        begin(alice, "watch.stop", watch=watch)
        begin(epilog, "job.stop", job="7")
        daemon.stop()
    for client, stopped in ((alice, watch), (epilog, job)):
        summary = client.reply()["result"]
        assert (summary["watch"], summary["end"]) == (stopped, "stopped")
    daemon.start()
    assert not {watch, job} & {*daemon.watches()}


@pytest.mark.parametrize("first", ["stop", "removal"])
def test_a_stop_as_the_target_goes_still_waits_for_the_last_look(rig, mishaps, daemon, first):
    cgroup = rig.cgroup("own")
    client = daemon.connect()
    watch = client.detach(cgroup=cgroup.name, events="task-clock")
    steps = [lambda: begin(client, "watch.stop", watch=watch), cgroup.remove]
    with mishaps.looks_hung():
        for step in steps if first == "stop" else reversed(steps):
            step()
            daemon.status()
    reply = client.reply()
    summary = daemon.logged_stream(watch).summary
    # If this test was held up, the watch had ended before the stop came.
    assert reply.get("result", summary) == summary
    assert CUT_SHORT not in summary["unmeasured"].values()


@pytest.mark.parametrize("target", ["cgroup", "job"])
def test_a_watch_that_ends_by_its_count_gets_a_last_look(daemon, cgroup, target):
    daemon.jobs.start("7", cgroup)
    params = {target: "7" if target == "job" else cgroup.name}
    stream = daemon.watch(**params, events="task-clock", interval_ns=20 * MS, samples=3).end()
    summary = stream.summary
    assert (summary["end"], len(stream.samples), summary["cost"]["ticks"]) == ("samples", 3, 3)
    assert CUT_SHORT not in summary["unmeasured"].values()


def test_what_runs_while_a_stop_waits_is_measured_if_it_is_counted(rig, mishaps, daemon, cgroup):
    client = daemon.connect()
    watch = client.detach(cgroup=cgroup.name, events="task-clock")
    with mishaps.looks_hung():
        begin(client, "watch.stop", watch=watch)
        daemon.status()
        with daemon.frozen():
            work(rig, cgroup)
    summary = client.reply()["result"]
    assert (cpu_ns(summary) > 0) == (summary["totals"]["task-clock"] > 0)


def test_a_job_that_is_stopping_is_not_taken_for_the_next(rig, mishaps, daemon):
    cgroup = rig.cgroup("job_7")
    until(lambda: "7" in daemon.jobs.running(), "the job to be discovered")
    client = daemon.connect()
    with mishaps.looks_hung():
        begin(client, "job.stop", job="7")
        daemon.control.send("job.start", job="8", cgroup=cgroup.name)
        assert client.reply()["result"]["job"] == "7"
    assert daemon.control.reply()["result"]["job"] == "8"
    assert [*daemon.jobs.running()] == ["8"]


def test_a_slow_source_does_not_hold_back_the_others(rig, mishaps, daemon, cgroup):
    """It is never slow enough to be taken for hung, and its next look is always due."""
    with mishaps.looks_hung(only_ms=100):
        watch = daemon.watch(cgroup=cgroup.name, events="task-clock", interval_ns=20 * MS)
        work(rig, cgroup)
        watch.wait_for(cpu_ns, "some CPU time")
    assert cpu_ns(watch.stop().summary) > 0


def test_a_source_that_hangs_costs_a_job_only_its_own_figures(rig, mishaps, daemon, cgroup):
    with mishaps.looks_hung():
        daemon.jobs.start("7", cgroup)
        work(rig, cgroup)
        summary = daemon.jobs.stop("7")
    assert cpu_ns(summary) > 0 and USER not in summary.get("measured_at_least", [])
    assert "its source does not answer" in summary["unmeasured"].values()


def test_a_sum_that_could_not_be_read_at_first_is_not_exact(rig, daemon, cgroup):
    switch, name = cgroup.path / "cgroup.pressure", "pressure.cpu_some_ns"
    if not switch.exists():
        pytest.skip("the kernel cannot switch a cgroup's stall times off")
    switch.write_text("0")
    watch = daemon.watch(cgroup=cgroup.name, events="task-clock", interval_ns=20 * MS)
    switch.write_text("1")
    summary = watch.stop().summary
    assert summary["measured"].get(name) is None or name in summary.get("measured_at_least", [])


def test_the_first_reading_of_a_slow_source_is_saved(mishaps, daemon, cgroup):
    """A sum is counted from it, so a crash would otherwise lose all that came after."""
    with mishaps.looks_hung():
        watch = daemon.control.detach(cgroup=cgroup.name, events="task-clock")
        daemon.wait_until_saved()

    def has_reading():
        lines = [line for line in daemon.saved().splitlines() if watch in line]
        return '"io.write_calls"' in lines[-1].partition('"targets"')[2]

    until(has_reading, "it to be saved")


@pytest.mark.parametrize("hooked", [False, True], ids=["watch", "job"])
def test_the_next_owners_use_is_not_measured(rig, daemon, hooked):
    cgroup = rig.cgroup("own", ALICE)
    if hooked:
        watch = daemon.jobs.start("7", cgroup, uid=ALICE.uid, interval_ns=0)["watch"]
    else:
        watch = daemon.connect(ALICE).detach(cgroup=cgroup.name, events="task-clock")
    with daemon.frozen():
        cgroup.child("step")  # The daemon hears of this first, and then reads the cgroup.
        os.chown(cgroup.path, BOB.uid, BOB.gid)
        work(rig, cgroup)
    summary = daemon.logged_stream(watch).summary
    assert summary["end"] == "withdrawn"
    assert not summary.get("usage", {}).get("cpu_ns")
    assert cpu_ns(summary) == 0
