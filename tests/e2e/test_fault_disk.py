"""A disk that hangs or fills, under the log and the state. test_logs.py has the log's queue."""

import signal
from pathlib import Path

import pytest
from harness import ALICE, until
from harness.bystanders import Bystanders
from harness.churn import Churn
from harness.mishaps import Mishaps

pytestmark = pytest.mark.needs("cgroup2")

WATCHDOG = {"WATCHDOG_USEC": "200000"}


def disk(daemon, which):
    return {"log": daemon.log_dir, "state": daemon.state_dir}[which]


def run_job(rig, daemon, hit, name, hits):
    """From its prolog to its epilog, with no look at the log."""
    cgroup = rig.cgroup(name)
    daemon.jobs.start(name, cgroup, events=hit)
    daemon.jobs.work(cgroup, hits)
    summary = daemon.control.call("job.stop", job=name)
    assert (summary["totals"], summary["complete"]) == ({hit: hits}, True)
    return summary


@pytest.mark.engines
@pytest.mark.parametrize("which", ["log", "state"])
def test_a_hung_disk_holds_up_no_hook_no_subscriber_and_no_watchdog(rig, hit, which):
    mishaps = Mishaps(rig, store=True, env=WATCHDOG)
    daemon = mishaps.daemon
    bystanders = Bystanders(rig, daemon, hit)
    with mishaps.hung(disk(daemon, which)):
        summary = run_job(rig, daemon, hit, "7", 70)
        mishaps.wait_for_hanging()
        bystanders.go_on()
        pings = daemon.store.pings
        until(lambda: daemon.store.pings > pings, "the watchdog to be answered")
    daemon.wait_until_saved()
    assert daemon.logged_stream(summary["watch"]).summary == summary
    daemon.restart(signal.SIGKILL)
    assert daemon.jobs.show("7") == summary
    bystanders.check(restarted=True)


def test_a_stop_gives_up_on_a_hung_disk(rig, hit):
    """Both at once, since each takes its time."""
    log, state = (Mishaps(rig, store=True) for _ in range(2))
    workload, watches = rig.workload("gate", "hits=5", "gate", "hits=60", "gate"), []
    for daemon in (log.daemon, state.daemon):
        watches.append(daemon.control.detach(pid=workload.pid, events=hit, interval_ns=0))
        daemon.wait_until_saved()
    workload.advance()
    with log.hung(log.daemon.log_dir), state.hung(state.daemon.state_dir):
        log.daemon.process.signal(signal.SIGTERM)
        state.daemon.process.signal(signal.SIGTERM)
        assert "bytes of log unwritten" in log.daemon.reap().err
        assert "state unsaved" in state.daemon.reap().err
    workload.advance()
    for daemon, watch in zip((log.daemon, state.daemon), watches, strict=True):
        daemon.start()
        summary = daemon.control.call("watch.stop", watch=watch)
        assert (summary["totals"], summary["complete"]) == ({hit: 65}, True)
    assert state.daemon.logged_stream(watches[1]).totals == {hit: 65}


@pytest.mark.engines
def test_a_crash_after_a_long_hang_of_the_state_ends_no_job_twice(rig, hit):
    mishaps = Mishaps(rig, "log_rotate_size = 4K", store=True)
    mishaps.refuse_spills()
    daemon, cgroup = mishaps.daemon, rig.cgroup("job")
    daemon.jobs.start("7", cgroup, events=hit)
    bystanders = Bystanders(rig, daemon, hit)
    with mishaps.hung(daemon.state_dir):
        daemon.jobs.work(cgroup, 70)
        summary = daemon.jobs.stop("7")
        files = len(daemon.log_files())
        bystanders.go_on()
        until(lambda: len(daemon.log_files()) > files + 2, "three rotations")
        daemon.stop(signal.SIGKILL)
    daemon.start()
    assert (list(daemon.jobs.running()), daemon.jobs.history(job="7")) == (["bystander"], [summary])
    bystanders.check(restarted=True)


@pytest.mark.engines
def test_a_started_job_that_was_never_saved_is_not_logged_a_second_time(rig, hit):
    mishaps = Mishaps(rig, Churn.config(rig, hit), store=True)
    mishaps.refuse_spills()
    daemon, jobs, cgroup = mishaps.daemon, mishaps.daemon.jobs, rig.subtree / "job_7"
    daemon.wait_until_saved()
    with mishaps.hung(daemon.state_dir):
        watch = jobs.start("7", uid=ALICE.uid, labels={"k": "v"})["watch"]
        jobs.start("idle")
        jobs.work(jobs.make(cgroup), 100)
        daemon.wait_for_logged(watch, hit, 100)
        daemon.stop(signal.SIGKILL)
    jobs.work(cgroup, 20)
    daemon.start()
    jobs.wait_for_counters(1)
    assert list(jobs.running()) == ["7"]
    jobs.work(cgroup, 3)
    summary = jobs.stop("7")
    assert (summary["watch"], summary["owner"], summary["labels"]) == (watch, ALICE.uid, {"k": "v"})
    assert summary["totals"] == {hit: {"bpf": 123, "perf": 103}[rig.engine]}
    assert "restart" in summary["incomplete"]


@pytest.mark.needs("namespaces")
def test_the_log_and_the_state_catch_up_when_their_full_disk_is_freed(rig, hit):
    folder = rig.new_path("disk")
    folder.mkdir()
    mount = 'mount -t tmpfs -o size=2m none "$0" && echo mounted && exec cat'
    holder = rig.spawn("unshare", "--mount", "sh", "-c", mount, folder)
    holder.wait_for("mounted")
    folder = Path(f"/proc/{holder.pid}/root{folder}")
    daemon = rig.daemon("log_rotate_size = 8K", store=True, start=False)
    daemon.log_dir, daemon.state_file = folder / "log", folder / "state/state.jsonl"
    daemon.argv += ["--log-dir", daemon.log_dir, "--state-dir", folder / "state"]
    daemon.start()
    bystanders = Bystanders(rig, daemon, hit)

    summaries = []
    with (folder / "filler").open("wb", buffering=0) as filler:
        while not all(
            f"{name}.jsonl: No space" in daemon.process.err for name in ("hpcd", "state")
        ):
            with pytest.raises(OSError, match="No space"):
                while True:
                    filler.write(bytes(4096))
            summaries.append(run_job(rig, daemon, hit, str(len(summaries)), 70))
        bystanders.go_on()
        filler.truncate(0)
    daemon.process.wait_for("state.jsonl can be written again", stderr=True)
    daemon.wait_until_saved()
    assert [daemon.logged_stream(summary["watch"]).summary for summary in summaries] == summaries
    daemon.restart(signal.SIGKILL)
    assert [daemon.jobs.show(summary["job"]) for summary in summaries] == summaries
    bystanders.check(restarted=True)
    daemon.stop()
