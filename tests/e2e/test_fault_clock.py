"""Time that jumps: a wall clock that is stepped, and a daemon that stands still."""

import signal
import time

import pytest
from harness import MS, SECOND, logs, until
from harness.bystanders import Bystanders
from harness.mishaps import Mishaps

pytestmark = pytest.mark.needs("cgroup2")

YEAR = 365 * 86_400 * SECOND

each_way = pytest.mark.parametrize("step", [YEAR + 3 * MS, -YEAR - 3 * MS], ids=["ahead", "back"])


def wait_for_rotations(daemon, n):
    before = set(daemon.log_files())
    until(lambda: len({path.name[:28] for path in set(daemon.log_files()) - before}) > n, "files")


@each_way
def test_a_step_changes_labels_and_nothing_else(rig, hit, step):
    mishaps = Mishaps(rig, "log_rotate_size = 4K\nlog_keep_age = 3650d", store=True)
    daemon = mishaps.daemon
    bystanders = Bystanders(rig, daemon, hit)
    bystanders.go_on()
    wait_for_rotations(daemon, 2)
    mishaps.step_clock(step)
    bystanders.go_on()
    wait_for_rotations(daemon, 2)
    daemon.restart(signal.SIGKILL)
    for stream in bystanders.check(restarted=True):
        summary = stream.summary
        assert sum(r["dt_ns"] for r in stream.samples + stream.gaps) == summary["elapsed_ns"]
        labelled_ns = (summary["time_us"] - summary["start_us"]) * 1000
        assert labelled_ns - summary["elapsed_ns"] == pytest.approx(step, abs=SECOND)


@each_way
def test_ticks_line_up_with_the_new_time(rig, step):
    mishaps, interval_us = Mishaps(rig), 50_000
    watch = mishaps.daemon.watch(pid=rig.workload("gate").pid, interval_ns=interval_us * 1000)
    before_us = watch.take()[0]["time_us"]
    mishaps.step_clock(step + 20 * MS)

    def punctual(record):
        stepped = abs(record["time_us"] - before_us) * 1000 > YEAR / 2
        return stepped and record["time_us"] % interval_us < interval_us / 10

    watch.wait_for(punctual, "a tick on a multiple of the interval")
    assert watch.stop().gaps == []
    assert mishaps.daemon.status()["cost"]["missed_ticks"] < 1000


def test_a_step_ahead_expires_no_log_and_no_finished_job(rig, hit):
    mishaps = Mishaps(rig, "log_rotate_size = 4K")
    daemon = mishaps.daemon
    bystanders = Bystanders(rig, daemon, hit)
    history = daemon.jobs.history()
    wait_for_rotations(daemon, 1)
    first = logs.text(daemon.log_dir)[:1000]
    mishaps.step_clock(YEAR)
    files = len(daemon.log_files())
    until(lambda: len(daemon.log_files()) > files + 2, "three more files")
    assert (daemon.jobs.history(), logs.text(daemon.log_dir)[:1000]) == (history, first)
    assert [stream.header["seq"] for stream in bystanders.check()] == [0, 0]


def test_a_finished_job_still_expires_after_a_step_back(rig):
    mishaps = Mishaps(rig, "job_keep_age = 1s")
    mishaps.daemon.wait_until_saved()
    mishaps.step_clock(-YEAR)
    until(lambda: not mishaps.daemon.jobs.history(), "the run to age")


@each_way
def test_a_report_merges_a_node_whose_clock_was_stepped(rig, hit, step):
    nodes, cgroup = [Mishaps(rig), Mishaps(rig)], rig.cgroup("job")
    for node in nodes:
        node.daemon.jobs.start("7", cgroup, events=f"{hit},task-clock", interval_ns=5 * MS)
    nodes[0].daemon.jobs.work(cgroup, 30)
    nodes[0].step_clock(step)
    nodes[0].daemon.jobs.work(cgroup, 12)
    longest = max(node.daemon.jobs.stop("7")["elapsed_ns"] for node in nodes)
    folders = [node.daemon.log_dir for node in nodes]
    (report,) = rig.run(rig.binaries.hpcctl, "report", "-f", "json", *folders).records
    assert report["totals"][hit] == 2 * 42
    assert longest - MS <= report["elapsed_ns"] < longest + 30 * SECOND


def test_a_daemon_that_stands_still_for_ten_seconds_loses_only_resolution(rig, hit):
    """That is longer than any of its own time limits. A hook and a job's end wait meanwhile."""
    daemon = rig.daemon()
    bystanders, cgroup = Bystanders(rig, daemon, hit), rig.cgroup("job")
    daemon.jobs.start("7", cgroup, events=hit)
    bystanders.go_on()
    with daemon.frozen():
        bystanders.work()
        daemon.jobs.work(cgroup, 70)
        cgroup.remove()
        daemon.control.send("job.stop", job="7")
        time.sleep(10)
    summary = daemon.control.reply()["result"]
    assert (summary["totals"], summary["complete"]) == ({hit: 70}, True)
    bystanders.go_on()
    for stream in bystanders.check():
        assert stream.gaps == []
        assert max(sample["dt_ns"] for sample in stream.samples) >= 10 * SECOND
