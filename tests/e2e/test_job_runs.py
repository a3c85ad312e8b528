"""Where one run ends and the next begins, when hooks are repeated, lost or out of order."""

import pytest
from harness import ALICE, BOB, MS

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines]


@pytest.fixture
def daemon(rig, hit):
    return rig.daemon(f"job_events = {hit}\njob_max_idle = 1d\n")


@pytest.fixture
def jobs(daemon):
    return daemon.jobs


def test_a_requeue_is_a_new_run(rig, jobs, hit):
    cgroup = rig.subtree / "job"
    for run, hits in ((1, 100), (2, 7)):
        assert jobs.start("7", cgroup)["run"] == run
        jobs.step(cgroup, hits)
        jobs.stop("7")
    second, first = jobs.history(job="7")
    assert [(s["run"], s["totals"][hit]) for s in (first, second)] == [(1, 100), (2, 7)]
    assert first["watch"] != second["watch"]
    assert jobs.show("7") == second


def test_a_repeated_start_changes_nothing(rig, jobs, hit):
    cgroup = rig.subtree / "job"
    started = jobs.start("7", cgroup, uid=ALICE.uid, labels={"k": "v"})
    assert jobs.start("7", cgroup) == started
    jobs.work(jobs.make(cgroup), 40)
    assert jobs.start("7", cgroup, uid=ALICE.uid) == started
    jobs.work(cgroup, 2)
    summary = jobs.stop("7")
    assert (summary["totals"], summary["complete"]) == ({hit: 42}, True)
    assert (summary["owner"], summary["labels"]) == (ALICE.uid, {"k": "v"})


def test_starts_that_arrive_together_make_one_run(daemon, jobs, cgroup):
    clients = [daemon.connect() for _ in range(4)]
    with daemon.frozen():
        for client in clients:
            client.send("job.start", job="7", cgroup=cgroup.name)
    replies = [client.reply()["result"] for client in clients]
    assert replies == [{"job": "7", "run": 1, "watch": jobs.stop("7")["watch"]}] * 4


def test_hooks_that_queued_up_take_effect_in_order(daemon, jobs, cgroup):
    client = daemon.connect()
    with daemon.frozen():
        for _ in range(3):
            client.send("job.start", job="7", cgroup=cgroup.name)
            client.send("job.stop", job="7")
    assert [client.reply()["result"]["run"] for _ in range(6)] == [1, 1, 2, 2, 3, 3]
    assert jobs.running() == {}


def test_a_repeated_start_with_other_events_is_refused(daemon, jobs, cgroup, hit):
    jobs.start("7", cgroup)
    error = daemon.control.refused("job.start", job="7", cgroup=cgroup.name, events="cs")
    assert (error.name, "stop it first" in error.message) == ("conflict", True)
    assert jobs.stop("7")["totals"] == {hit: 0}


def test_a_repeated_stop_gives_the_same_summary(jobs, cgroup):
    jobs.start("7", cgroup)
    summary = jobs.stop("7")
    assert jobs.stop("7") == summary
    assert jobs.history() == [summary]


def test_a_stop_with_no_start_is_refused_and_leaves_nothing(daemon, jobs):
    assert daemon.control.refused("job.stop", job="7").name == "no-such-job"
    assert (jobs.running(), jobs.history()) == ({}, [])


def test_a_start_that_fails_leaves_nothing(daemon, jobs, cgroup):
    error = daemon.control.refused("job.start", job="7", cgroup=cgroup.name, events="nonsense")
    assert error.name == "bad-event"
    assert (jobs.running(), jobs.history()) == ({}, [])


def test_a_job_that_never_has_a_cgroup_reads_null(rig, daemon, jobs, hit):
    jobs.start("7", rig.subtree / "never", interval_ns=MS)
    assert jobs.show("7")["totals"] == {hit: None}
    summary = jobs.stop("7")
    assert (summary["totals"], summary["incomplete"]) == ({hit: None}, ["no-cgroup"])
    assert not {"usage", "cpu_totals", "missed_cpu_ns"} & set(summary)
    assert "never had a cgroup" in daemon.process.err


def test_jobs_expire_only_while_they_have_no_cgroup(rig, daemon, jobs, cgroup, hit):
    jobs.start("running", cgroup)
    jobs.start("lost", rig.subtree / "lost")
    jobs.start("never", rig.subtree / "never")
    jobs.step(rig.subtree / "lost", 42)
    daemon.reload("job_max_idle = 1s\n")
    lost, never = jobs.wait_for_end("lost"), jobs.wait_for_end("never")
    assert (lost["end"], lost["totals"], lost["complete"]) == ("expired", {hit: 42}, True)
    assert (never["end"], never["totals"]) == ("expired", {hit: None})
    assert list(jobs.running()) == ["running"]


def test_a_start_after_a_lost_epilog_begins_a_new_run(rig, jobs, hit):
    cgroup = rig.subtree / "job"
    jobs.start("7", cgroup)
    jobs.step(cgroup, 100)
    assert jobs.start("7", cgroup)["run"] == 2
    jobs.step(cgroup, 7)
    jobs.stop("7")
    runs = [(s["end"], s["totals"][hit], s["complete"]) for s in jobs.history()]
    assert runs == [("stopped", 7, True), ("superseded", 100, True)]


def test_a_start_for_another_owner_does_not_hand_over_the_counts(jobs, cgroup, hit):
    jobs.start("7", cgroup, uid=ALICE.uid)
    jobs.work(cgroup, 100)
    jobs.start("7", cgroup, uid=BOB.uid)
    jobs.stop("7")
    runs = [(s["owner"], s["totals"][hit]) for s in jobs.history()]
    assert runs == [(BOB.uid, 0), (ALICE.uid, 100)]


def test_stopping_its_watch_ends_the_job(daemon, jobs, cgroup):
    summary = daemon.control.call("watch.stop", watch=jobs.start("7", cgroup)["watch"])
    assert (jobs.running(), jobs.history()) == ({}, [summary])
