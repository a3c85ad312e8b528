"""The breakdown of a job or a cgroup by its child cgroups."""

import signal
from collections import Counter

import pytest
from harness import LONG_QUEUE, MS, check_stream, until

pytestmark = pytest.mark.engines("bpf")


@pytest.fixture
def daemon(rig, hit):
    return rig.daemon(f"{LONG_QUEUE}job_events = {hit}\n", store=True)


@pytest.fixture
def jobs(daemon):
    return daemon.jobs


def steps(summary, hit):
    return [(step["step"], step["totals"][hit]) for step in summary.get("steps", [])]


def recorded(stream, hit):
    sums = Counter()
    for record in stream.steps:
        sums[record["step"]] += record["counts"][hit]
    return list(sums.items())


def test_steps_and_the_jobs_own_tasks_add_up_to_the_job(rig, daemon, jobs, cgroup, hit):
    watch = jobs.start("7", cgroup, per_step=True, interval_ns=2 * MS)["watch"]
    others = [
        daemon.watch(**target, events=hit, per_step=True, interval_ns=interval)
        for target, interval in (({"job": "7"}, MS), ({"cgroup": cgroup.name}, 0))
    ]
    jobs.work(cgroup, 1)
    jobs.work((cgroup / "batch/user/task_0").make_with_parents(), 20)
    jobs.brief((cgroup / "step_0", 300), (cgroup / "step_0", 4000), (cgroup / "step_1", 0))
    busy = rig.workload("vigil", "hits=50000", "vigil", cgroup=cgroup.child("step_2"))
    busy.advance()
    right = [("batch", 20), ("step_0", 4300), ("step_1", 0), ("step_2", 50000)]
    shown = jobs.show("7")
    assert (steps(shown, hit), shown["totals"]) == (right, {hit: 54321})
    assert all(0 < step["elapsed_ns"] <= shown["elapsed_ns"] for step in shown["steps"])
    busy.finish()
    cgroup.remove()
    assert steps(jobs.stop("7"), hit) == right
    for stream in (daemon.logged_stream(watch), *(other.end() for other in others)):
        assert (steps(stream.summary, hit), stream.totals) == (right, {hit: 54321})
        assert dict(recorded(stream, hit)).items() >= {item for item in right if item[1]}


def test_what_a_step_did_before_the_start_is_left_out(daemon, jobs, cgroup, hit):
    jobs.start("keeps the meter going", cgroup)
    old = cgroup.child("old")
    jobs.work(old, 1000)
    jobs.brief((cgroup / "gone", 1000))
    jobs.start("7", cgroup)
    jobs.work(old, 7)
    summary = jobs.stop("7")
    assert (steps(summary, hit), summary["totals"]) == ([("old", 7)], {hit: 7})


def test_steps_beyond_the_limit_are_added_up(jobs, cgroup, hit):
    jobs.start("7", cgroup)
    jobs.brief(*[(cgroup / f"step_{n}", n) for n in range(300)])
    summary = jobs.stop("7")
    found = dict(steps(summary, hit))
    assert (len(found), sum(found.values())) == (257, sum(range(300)))
    assert found.pop("/others") > 0
    assert all(name == f"step_{hits}" for name, hits in found.items())
    assert summary["totals"] == {hit: sum(range(300))}


def test_steps_outlast_their_cells(rig, daemon, jobs, hit):
    cgroup = rig.subtree / "job"
    jobs.start("7", cgroup, interval_ns=0)
    with daemon.frozen():
        jobs.brief((cgroup.make() / "before it was seen", 40))
    jobs.wait_for_counters(1)
    jobs.wait_for_sweep()
    assert steps(jobs.stop("7"), hit) == [("before it was seen", 40)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_steps_go_on_across_restarts(rig, daemon, jobs, cgroup, hit, number):
    jobs.start("7", cgroup, per_step=True, interval_ns=2 * MS)
    jobs.start("unseen", rig.subtree / "unseen")
    stays, goes = cgroup.child("stays"), cgroup.child("goes")
    jobs.work(goes, 100)
    daemon.wait_until_saved()
    jobs.work(stays, 1)
    watch = jobs.running()["7"]["watch"]
    daemon.wait_for_logged(watch, hit, 101)
    with daemon.down(number):
        jobs.work(stays, 20)
        jobs.work(goes, 2)
        goes.remove()
        unseen = rig.cgroup("unseen")
        jobs.brief((cgroup / "brief", 7), (unseen / "a", 8), (unseen / "b", 9))
        unseen.remove()
    jobs.work(stays, 300)
    daemon.restart(number)
    right = [("stays", 321), ("goes", 102), ("brief", 7)]
    summary = jobs.stop("7")
    assert (steps(summary, hit), summary["totals"]) == (right, {hit: 430})
    assert dict(recorded(daemon.logged_stream(watch), hit)) == dict(right)
    assert steps(jobs.stop("unseen"), hit) == [("a", 8), ("b", 9)]


def test_steps_that_only_the_log_knows_outlast_their_meter(rig, cgroup, hit):
    daemon = rig.daemon(f"job_events = {hit}\n")
    jobs = daemon.jobs
    watch = jobs.start("7", cgroup, per_step=True, interval_ns=2 * MS)["watch"]
    daemon.wait_until_saved()
    step = cgroup.child("step")
    jobs.work(step, 40)

    def logged():
        return recorded(check_stream(daemon.log(watch), ended=False), hit)

    until(lambda: logged() == [("step", 40)], "the step's records")
    daemon.restart(signal.SIGKILL)
    jobs.work(step, 2)
    assert steps(jobs.stop("7"), hit) == logged() == [("step", 42)]


def test_hostile_names_stay_text(daemon, jobs, cgroup, hit):
    names = ['=a,"b"\x1b[31m\\ %s $(d) é', "x" * 255, "others", "a\udcffb", "a\udcfeb"]
    jobs.start("7", cgroup, per_step=True, interval_ns=MS)
    jobs.brief(*[(cgroup / name, 10) for name in names])
    daemon.restart()
    jobs.brief(*[(cgroup / name, 1) for name in names])
    assert "\x1b" not in daemon.ctl("job", "show", "7").out
    right = [(name, 11) for name in names[:3]] + [("a\ufffdb", 22)]
    assert steps(jobs.stop("7"), hit) == right
