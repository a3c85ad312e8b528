"""A crash between logging a job and saving it: the job goes on in its stream, and has no other."""

import json
import os
import signal
from contextlib import contextmanager

import pytest
from harness import ALICE, until
from harness.mishaps import Mishaps

pytestmark = pytest.mark.engines


@pytest.fixture
def daemon(rig, hit):
    cgroups = f"job_discovery = yes\njob_cgroups = {rig.subtree.name}/job_%j\n"
    mishaps = Mishaps(rig, f"{cgroups}job_events = {hit}\njob_interval = 5ms\n", store=True)
    mishaps.refuse_spills()
    return mishaps.daemon


@contextmanager
def unsaved(daemon):
    """The state's disk hangs throughout, and at the end the daemon is killed and left down."""
    stall = daemon.state_dir / "state.new"
    with daemon.down():
        os.mkfifo(stall)
    yield
    daemon.stop(signal.SIGKILL)
    stall.unlink()


def streams(daemon):
    return sorted({(r["job"], r["run"], r["watch"]) for r in daemon.log() if r["type"] == "header"})


def test_a_discovered_job_goes_on_in_its_stream(rig, daemon, hit):
    jobs, cgroup = daemon.jobs, rig.subtree / "job_7"
    with unsaved(daemon):
        jobs.work(jobs.make(cgroup), 1)
        watch = jobs.show("7")["watch"]
        daemon.wait_for_logged(watch, hit, 1)
    os.chown(cgroup.path, ALICE.uid, ALICE.gid)
    jobs.work(cgroup, 20)
    daemon.start()
    jobs.wait_for_counters(1)
    jobs.work(cgroup, 300)
    summary = jobs.stop("7")
    right = {"bpf": (321, None), "perf": (301, ["late-attach", "restart"])}[rig.engine]
    assert (summary["totals"][hit], summary.get("incomplete")) == right
    assert (streams(daemon), summary["owner"]) == ([("7", 1, watch)], ALICE.uid)


def test_a_discovered_job_whose_cgroup_has_gone_keeps_its_counts(rig, daemon, hit):
    jobs = daemon.jobs
    with unsaved(daemon):
        jobs.step(rig.subtree / "job_7", 42)
        before = jobs.show("7")
        daemon.wait_for_logged(before["watch"], hit, 42)
    daemon.start()
    summary = jobs.stop("7")
    assert (summary["totals"], summary["complete"]) == ({hit: 42}, rig.engine == "bpf")
    assert streams(daemon) == [("7", 1, before["watch"])]
    if rig.engine == "bpf":
        assert summary["elapsed_ns"] == pytest.approx(before["elapsed_ns"], abs=100_000)


@pytest.mark.engines("bpf")
def test_jobs_that_had_ended_stay_ended(rig, daemon, hit):
    jobs, top = daemon.jobs, rig.subtree
    jobs.step(top / "job_saved", 1)
    ended = [jobs.stop("saved")]
    with unsaved(daemon):
        jobs.step(top / "job_gone", 20)
        jobs.work(jobs.make(top / "job_stays"), 300)
        ended += [jobs.stop("gone"), jobs.stop("stays")]
    jobs.brief((top / "job_gone", 4000))
    daemon.start()
    assert (jobs.history(), list(jobs.running())) == (ended[::-1], ["gone"])
    again = jobs.stop("gone")
    assert (again["run"], again["totals"], again["complete"]) == (2, {hit: 4000}, True)
    assert len(streams(daemon)) == 4


def test_a_saved_job_whose_stop_only_the_log_knows_is_not_discovered(rig, daemon):
    jobs = daemon.jobs
    jobs.make(rig.subtree / "job_7")
    with unsaved(daemon):
        summary = jobs.stop("7")
    daemon.start()
    assert (jobs.running(), jobs.history()) == ({}, [summary])


def test_a_job_of_other_events_goes_on_only_where_its_meter_has(rig, daemon, hit):
    jobs = daemon.jobs
    with unsaved(daemon):
        jobs.make(rig.subtree / "job_7")
        until(daemon.log, "the header")
    daemon.config.write_text(daemon.config.read_text().replace(hit, "cs"))
    daemon.start()
    assert list(jobs.stop("7")["totals"]) == [{"bpf": hit, "perf": "cs"}[rig.engine]]


def test_a_saved_end_that_the_log_lacks_stands(rig, daemon):
    """While the log's disk is full, the state goes ahead of it."""
    jobs, log = daemon.jobs, daemon.log_dir / "hpcd.jsonl"
    jobs.step(rig.subtree / "job_7", 42)
    summary = jobs.stop("7")
    with daemon.down():
        log.write_text(log.read_text().splitlines(keepends=True)[0])
    assert (jobs.running(), jobs.history()) == ({}, [summary])


def test_a_renewed_stream_is_no_finished_run(rig, daemon):
    jobs = daemon.jobs
    jobs.make(rig.subtree / "job_7")
    earlier = jobs.show("7") | {"watch": "0" * 16, "end": "renewed"}
    with daemon.down(), (daemon.log_dir / "hpcd.jsonl").open("a") as log:
        print(json.dumps(earlier, separators=(",", ":")), file=log)
    assert (list(jobs.running()), jobs.history()) == (["7"], [])
