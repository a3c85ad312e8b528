"""Watching a job that is running, and who may see which job."""

import pytest
from harness import ALICE, BOB, MS

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines]


@pytest.fixture
def daemon(rig, hit):
    return rig.daemon(f"job_events = {hit}\n")


@pytest.fixture
def jobs(daemon):
    return daemon.jobs


def test_a_watch_shares_the_counters_and_starts_from_zero(daemon, jobs, cgroup, hit):
    jobs.start("7", cgroup)
    jobs.work(cgroup, 100)
    watch = daemon.watch(job="7", interval_ns=2 * MS)
    assert daemon.status()["sources"] == 1
    jobs.work(cgroup, 23)
    watch.wait_for_total(hit, 23)
    stream = watch.stop()
    assert (stream.header["job"], stream.header["run"]) == ("7", 1)
    assert (stream.totals, stream.summary["complete"]) == ({hit: 23}, True)
    assert jobs.stop("7")["totals"] == {hit: 123}


@pytest.mark.parametrize("own_events", [False, True])
def test_a_watch_follows_the_cgroups_and_ends_with_the_job(rig, daemon, jobs, hit, own_events):
    cgroup = rig.subtree / "job"
    before = daemon.descriptors()
    jobs.start("7", cgroup, events="cs" if own_events else hit)
    watch = daemon.watch(job="7", events=hit, interval_ns=2 * MS)
    for hits in (1, 20, 300):
        jobs.step(cgroup, hits, counters=1 + (own_events or rig.engine == "bpf"))
    jobs.stop("7")
    stream = watch.end()
    assert stream.totals == {hit: 321}
    assert (stream.summary["end"], stream.summary["complete"]) == ("job-ended", True)
    watch.client.close()
    daemon.settle(before)


def test_a_watch_does_not_follow_into_the_next_run(rig, daemon, jobs, hit):
    cgroup = rig.subtree / "job"
    jobs.start("7", cgroup)
    watch = daemon.watch(job="7")
    jobs.step(cgroup, 5, counters={"perf": 1, "bpf": 2}[rig.engine])
    jobs.start("7", cgroup)
    jobs.step(cgroup, 100)
    assert (watch.end().totals, watch.end().summary["run"]) == ({hit: 5}, 1)


def test_hpcctl_watches_a_job_to_its_end(daemon, jobs, cgroup, hit):
    jobs.start("7", cgroup)
    ctl = daemon.spawn_ctl("watch", "--job", "7", "-I", "5ms", "-f", "json")
    ctl.wait_for('"header"')
    jobs.work(cgroup, 42)
    jobs.stop("7")
    assert ctl.stream().totals == {hit: 42}
    assert "has finished" in daemon.ctl("watch", "--job", "7", status=1).err
    assert "no job '8'" in daemon.ctl("watch", "--job", "8", status=1).err


def test_an_owner_gets_what_the_admin_chose_but_cannot_choose_it(daemon, jobs, cgroup, hit):
    jobs.start("7", cgroup, uid=ALICE.uid)
    alice = daemon.connect(ALICE)
    assert alice.refused("watch.start", job="7", events=hit).name == "denied"
    chosen, own = alice.watch(job="7"), alice.watch(job="7", events="page-faults")
    jobs.work(cgroup, 42)
    assert alice.call("job.show", job="7")["totals"] == {hit: 42}
    summary = jobs.stop("7")
    assert chosen.end().totals == {hit: 42}
    assert own.end().events["page-faults"]["mode"] == "user"
    assert alice.call("job.show", job="7") == summary
    assert alice.call("job.history")["summaries"] == [summary]


def test_somebody_elses_job_is_as_good_as_absent(daemon, jobs, cgroup):
    bob = daemon.connect(BOB)

    def view():
        errors = [bob.refused(method, job="7") for method in ("job.show", "watch.start")]
        lists = [bob.call(method) for method in ("job.list", "job.history", "watch.list")]
        return [str(error) for error in errors], lists, bob.call("job.history", job="7")

    absent = view()
    for owner in ({"uid": ALICE.uid}, {}):
        watch = jobs.start("7", cgroup, **owner)["watch"]
        assert view() == absent
        assert bob.refused("watch.subscribe", watch=watch).name == "no-such-watch"
        jobs.stop("7")
        assert view() == absent


def test_an_owner_can_neither_start_nor_stop_a_job(daemon, jobs, cgroup):
    watch = jobs.start("7", cgroup, uid=ALICE.uid)["watch"]
    alice = daemon.connect(ALICE)
    assert alice.refused("job.start", job="8", cgroup=cgroup.name).name == "denied"
    assert alice.refused("job.stop", job="7").name == "denied"
    assert alice.refused("watch.stop", watch=watch).name == "no-such-watch"
    assert list(jobs.running()) == ["7"]


def test_each_owner_of_a_reused_id_sees_their_own_runs(daemon, jobs, cgroup):
    for user in (ALICE, BOB):
        jobs.start("7", cgroup, uid=user.uid)
        jobs.stop("7")
    for user, run in ((ALICE, 1), (BOB, 2)):
        summaries = daemon.connect(user).call("job.history", job="7")["summaries"]
        assert [summary["run"] for summary in summaries] == [run]
        assert daemon.connect(user).call("job.show", job="7")["run"] == run


def test_user_targets_can_close_jobs_to_their_owners(daemon, jobs, cgroup):
    jobs.start("7", cgroup, uid=ALICE.uid)
    alice = daemon.connect(ALICE)
    daemon.reload("user_targets = pid, cgroup\n")
    errors = [alice.refused(method, job="7") for method in ("job.show", "watch.start")]
    errors += [alice.refused(method) for method in ("job.list", "job.history")]
    assert all(error.name == "denied" and "user_targets" in error.message for error in errors)
