"""What a job says when its cgroups outrun the daemon, and what one user can do to another."""

import sys

import pytest
from harness import ALICE, BOB, MS, until

pytestmark = [pytest.mark.needs("root", "cgroup2", "system"), pytest.mark.engines]


def work(rig, cgroup, hits):
    rig.workload("gate", f"hits={hits}", cgroup=cgroup).finish()


def counting(daemon, cgroups):
    """Wait until that many cgroups have their counters open."""

    def settled():
        status = daemon.status()
        if status["engine"] == "bpf":
            return status["bpf"]["cgroups"] == cgroups
        return status["sources"] == cgroups and (status["descriptors"] > 0) == (cgroups > 0)

    until(settled, f"{cgroups} cgroups to be counted")


def jobs(daemon):
    return {job["job"]: job for job in daemon.control.call("job.list")["jobs"]}


@pytest.fixture
def job(daemon, cgroup, hit):
    daemon.control.call("job.start", job="1", cgroup=f"{cgroup.name}/j", events=hit)
    return "1"


def test_a_cgroup_made_twice_between_two_looks_is_counted_or_flagged(rig, daemon, cgroup, hit, job):
    with daemon.frozen():
        first = cgroup.child("j")
        work(rig, first, 1000)
        first.remove()
        second = cgroup.child("j")
    counting(daemon, 1)
    work(rig, second, 7)
    summary = daemon.control.call("job.stop", job=job)
    right = {"perf": (7, ["not-attached"]), "bpf": (1007, None)}[rig.engine]
    assert (summary["totals"][hit], summary.get("incomplete")) == right
    assert summary["usage"]["exact"] == (rig.engine == "bpf")


def test_a_follower_hears_of_a_cgroup_that_was_missed(rig, daemon, cgroup, hit, job):
    follower = daemon.watch(job=job, interval_ns=100 * MS)
    with daemon.frozen():
        brief = cgroup.child("j")
        work(rig, brief, 1000)
        brief.remove()
    for summary in (daemon.control.call("job.stop", job=job), follower.end().summary):
        if rig.engine == "perf":
            assert "not-attached" in summary["incomplete"]
        else:
            assert (summary["totals"], summary["complete"]) == ({hit: 1000}, True)


def test_a_stop_that_overtakes_an_attach_is_counted_or_flagged(rig, daemon, cgroup, hit, job):
    first = cgroup.child("j")
    counting(daemon, 1)
    work(rig, first, 7)
    first.remove()
    counting(daemon, 0)
    with daemon.frozen():
        work(rig, cgroup.child("j"), 1000)
        daemon.control.send("job.stop", job=job)
    summary = daemon.control.reply()["result"]
    right = {"perf": (7, ["late-attach"]), "bpf": (1007, None)}[rig.engine]
    assert (summary["totals"][hit], summary.get("incomplete")) == right


def test_a_start_that_names_two_discovered_jobs_makes_them_one(rig, cgroup):
    daemon = rig.daemon(f"job_discovery = yes\njob_cgroups = {cgroup.name}/%j")
    for name in "ba":
        cgroup.child(name)
        until(lambda name=name: name in jobs(daemon), f"job {name}")
    daemon.control.call("job.start", job="a", alias="b")
    assert list(jobs(daemon)) == ["a"]
    summary = daemon.control.call("watch.stop", watch=jobs(daemon)["a"]["watch"])
    assert sorted(summary["cgroups"]) == [f"{cgroup.name}/a", f"{cgroup.name}/b"]
    assert jobs(daemon) == {}


def test_two_users_cgroups_with_one_id_are_two_jobs(rig, cgroup, hit):
    config = f"job_discovery = yes\njob_events = {hit}\njob_cgroups = {cgroup.name}/*/%j"
    daemon = rig.daemon(config)
    cgroup.child("alice", ALICE).child("web", ALICE)
    until(lambda: jobs(daemon).get("web", {}).get("owner") == ALICE.uid, "Alice's job")
    bobs = cgroup.child("bob", BOB).child("web", BOB)
    until(lambda: jobs(daemon).get(bobs.name, {}).get("owner") == BOB.uid, "Bob's job")
    for user, name in ((ALICE, "web"), (BOB, bobs.name)):
        client = daemon.connect(user)
        until(lambda c=client, n=name: c.call("job.show", job=n)["complete"], "its counters")
    work(rig, bobs, 1000)
    assert daemon.connect(ALICE).call("job.show", job="web")["totals"][hit] == 0
    assert daemon.connect(BOB).call("job.show", job=bobs.name)["totals"][hit] == 1000


def test_followers_keep_to_the_quota_when_the_cgroup_comes_later(rig, cgroup):
    daemon = rig.daemon("user_max_descriptors = 1")
    daemon.control.call("job.start", job="1", cgroup=f"{cgroup.name}/j", uid=ALICE.uid)
    events = ("minor-faults", "major-faults", "cpu-clock")
    followers = [daemon.watch(ALICE, job="1", events=event, cpus="0") for event in events]
    cgroup.child("j")
    until(lambda: daemon.control.call("job.show", job="1")["complete"], "the job's counters")
    assert daemon.connect(ALICE).call("status")["descriptors"] == 1
    daemon.control.call("job.stop", job="1")
    summaries = [follower.end().summary for follower in followers]
    refused = [s for s in summaries if "not-attached" in s.get("incomplete", [])]
    assert [list(s["totals"].values()) for s in refused] == [[None], [None]]


def test_a_cgroup_that_is_stirred_without_end_is_still_counted_exactly(rig, daemon, cgroup, hit):
    daemon.control.call("job.start", job="1", cgroup=cgroup.name, events=hit)
    stir = "import os, sys\nf = os.open(sys.argv[1], os.O_WRONLY)\n"
    stir += "for _ in range(200000): os.write(f, b'max')"
    rig.run(sys.executable, "-c", stir, cgroup.path / "cgroup.max.depth")
    work(rig, cgroup, 1000)
    summary = daemon.control.call("job.stop", job="1")
    assert (summary["totals"][hit], summary["complete"]) == (1000, True)


def test_a_cgroup_above_one_that_is_counted_is_flagged(daemon, cgroup, hit):
    daemon.jobs.start("1", cgroup.child("inner"), events=hit)
    daemon.jobs.start("1", cgroup, events=hit)
    assert daemon.jobs.stop("1")["incomplete"] == ["not-attached"]
