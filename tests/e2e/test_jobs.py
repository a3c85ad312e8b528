"""A job that is started by name: which cgroups it counts, and what its summary says."""

import pytest
from harness import ALICE, MS, host, until

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines]


@pytest.fixture
def daemon(rig, hit):
    return rig.daemon(f"job_events = {hit}\njob_cgroups = {rig.subtree.name}/*.scope/job_%j\n")


@pytest.fixture
def jobs(daemon):
    return daemon.jobs


@pytest.mark.parametrize(
    "pattern",
    [
        "{name}/n1.scope/job_7",
        "{path}/n1.scope/job_7",
        "{name}/n1.scope/job_7/",
        "{name}/n[0-9].*/job_?",
        "{name}/*/job_%j",
        None,
    ],
)
def test_a_job_is_registered_before_its_cgroup_or_the_parent_exists(rig, jobs, hit, pattern):
    top = rig.subtree
    jobs.start("7", pattern and pattern.format(name=top.name, path=top.path))
    assert jobs.running()["7"]["state"] == "waiting"
    cgroup = jobs.make(top / "n1.scope/job_7")
    assert jobs.running()["7"]["state"] == "counting"
    jobs.work(cgroup.child("step_0").child("task_0"), 300)
    jobs.work(rig.cgroup("n1.scope/job_70"), 11)
    summary = jobs.stop("7")
    assert (summary["totals"], summary["cgroups"]) == ({hit: 300}, [cgroup.name])
    assert (summary["end"], summary["complete"], summary["missed_cpu_ns"]) == ("stopped", True, 0)


def test_an_alias_names_the_cgroup_and_the_id_names_the_job(rig, daemon, jobs, hit):
    daemon.ctl("job", "start", "7", "--alias", "seven")
    jobs.step(rig.subtree / "a.scope/job_seven", 40)
    jobs.step(rig.subtree / "a.scope/job_7", 2)
    assert list(jobs.running()) == ["7"]
    assert jobs.stop("7")["totals"] == {hit: 42}


def test_an_id_with_brackets_is_a_name_and_not_a_pattern(rig, jobs, hit):
    # OpenPBS names the members of an array so.
    jobs.start("12[3].pbs", f"{rig.subtree.name}/%j")
    other = rig.cgroup("123.pbs")
    own = rig.cgroup("12[3].pbs")
    until(lambda: own.name in jobs.show("12[3].pbs")["cgroups"] and jobs.counters(), "counters")
    jobs.work(other, 500)
    jobs.work(own, 7)
    summary = jobs.stop("12[3].pbs")
    assert (summary["totals"], summary["cgroups"]) == ({hit: 7}, [own.name])


@pytest.mark.parametrize("job", ["*", "?", "a/b", ".", "..", "%j"])
def test_an_id_cannot_widen_a_pattern(cgroup, daemon, jobs, job):
    error = daemon.control.refused("job.start", job=job, cgroup=f"{cgroup.name}/%j")
    assert (error.name, jobs.running()) == ("invalid-params", {})


def test_bad_patterns_are_refused(rig, daemon, jobs):
    top = rig.subtree.name
    for pattern, text in [
        ("/", "root cgroup"),
        (f"{top}/**", "one depth"),
        (f"{top}/%j/%j", "twice"),
        (f"{top}/*_%j", "wildcard"),
        (f"{top}/../x", "'..'"),
        (f"{top}{'/a' * 40}", "levels deep"),
    ]:
        error = daemon.control.refused("job.start", job="7", cgroup=pattern)
        assert (error.name, text in error.message) == ("invalid-params", True), (pattern, error)
    assert jobs.running() == {}


def test_cgroups_that_are_made_again_add_up(rig, jobs, hit):
    cgroup = rig.subtree / "a.scope/job_7"
    jobs.start("7", interval_ns=2 * MS)
    for hits in (1, 20, 300):
        jobs.step(cgroup, hits)
        assert jobs.running()["7"]["state"] == "idle"
    (rig.subtree / "a.scope").remove()
    jobs.step(cgroup, 4000)
    so_far = jobs.show("7")
    assert (so_far["totals"], so_far["running"], "end" in so_far) == ({hit: 4321}, True, False)
    summary = jobs.stop("7")
    assert (summary["totals"], summary["complete"]) == ({hit: 4321}, True)
    assert jobs.show("7") == summary


def test_cgroups_that_exist_at_once_add_up(rig, jobs, hit):
    jobs.start("7", f"{rig.subtree.name}/rank-*")
    ranks = [jobs.make(rig.subtree / f"rank-{n}") for n in range(3)]
    for rank, hits in zip(ranks, (1, 20, 300)):
        jobs.work(rank, hits)
    summary = jobs.stop("7")
    assert (summary["totals"], summary["cgroups"]) == ({hit: 321}, [rank.name for rank in ranks])


def test_showing_a_running_job_takes_nothing_from_its_stream(jobs, cgroup, hit):
    jobs.start("7", cgroup, interval_ns=0)
    for total in (10, 20):
        jobs.work(cgroup, 10)
        assert jobs.show("7")["totals"] == {hit: total}
    assert jobs.stop("7")["totals"] == {hit: 20}


def test_a_late_attach_says_how_much_cpu_time_it_missed(rig, daemon, jobs, cgroup, hit):
    rig.workload("gate", "hits=9", "spin=20", cgroup=cgroup).finish()
    used_ns = cgroup.stat("cpu.stat")["usage_usec"] * 1000
    watch = jobs.start("7", cgroup)["watch"]
    jobs.work(cgroup, 100)
    summary = jobs.stop("7")
    assert (summary["totals"], summary["incomplete"]) == ({hit: 100}, ["late-attach"])
    # A task that has exited may yet be charged for its last moments.
    assert 0 < used_ns <= summary["missed_cpu_ns"] < summary["usage"]["cpu_ns"]
    (gap,) = daemon.logged_stream(watch).gaps
    assert (gap["reason"], gap["counts"]) == ("late-attach", {hit: None})


def test_a_cgroup_that_came_and_went_unseen_is_on_the_record(rig, daemon, jobs, hit):
    cgroup = rig.subtree / "job"
    jobs.start("7", cgroup)
    jobs.step(cgroup, 5)
    with daemon.frozen():
        jobs.work(cgroup.make(), 100)
        cgroup.remove()
    summary = jobs.stop("7")
    hits, flaws = {"perf": (5, ["not-attached"]), "bpf": (105, None)}[rig.engine]
    assert (summary["totals"], summary.get("incomplete")) == ({hit: hits}, flaws)


def test_a_cgroup_that_was_replaced_unseen_keeps_the_old_counts(daemon, jobs, cgroup, hit):
    jobs.start("7", cgroup)
    with daemon.frozen():
        jobs.work(cgroup, 5)
        cgroup.remove()
        cgroup.make()
    jobs.wait_for_counters(1)
    jobs.work(cgroup, 100)
    summary = jobs.stop("7")
    assert (summary["totals"], summary["complete"]) == ({hit: 105}, True)


@pytest.mark.needs("two-cpus")
@pytest.mark.parametrize("per_cpu", [False, True])
def test_totals_by_cpu_add_up_across_cgroups(rig, jobs, hit, per_cpu):
    first, second = host.usable_cpus()[:2]
    cgroup = rig.subtree / "job"
    jobs.start("7", cgroup, per_cpu=per_cpu, interval_ns=5 * MS)
    for _ in range(2):
        steps = ("gate", f"pin={first}", "hits=300", f"pin={second}", "hits=21")
        rig.workload(*steps, cgroup=jobs.make(cgroup)).finish()
        jobs.remove(cgroup)
    summary = jobs.stop("7")
    by_cpu = {row["cpu"]: row["counts"][hit] for row in summary["cpu_totals"]}
    assert by_cpu == dict.fromkeys(host.online_cpus(), 0) | {first: 600, second: 42}
    assert summary["totals"] == {hit: 642}


def test_cpus_that_a_job_has_not_used_have_totals_of_zero(rig, jobs, hit):
    jobs.start("7", rig.subtree / "job")
    jobs.make(rig.subtree / "job")
    rows = [{"cpu": cpu, "counts": {hit: 0}} for cpu in sorted(host.online_cpus())]
    assert jobs.stop("7")["cpu_totals"] == rows


def test_usage_is_the_sum_of_what_the_cgroups_said(rig, jobs):
    cgroup = rig.subtree / "job"
    jobs.start("7", cgroup)
    used_ns = 0
    for _ in range(2):
        rig.workload("gate", "spin=150", cgroup=jobs.make(cgroup)).finish()
        used_ns += cgroup.stat("cpu.stat")["usage_usec"] * 1000
        assert jobs.show("7")["usage"]["cpu_ns"] >= used_ns
        has_peak = (cgroup.path / "memory.peak").exists()
        jobs.remove(cgroup)
    usage = jobs.stop("7")["usage"]
    assert usage["cpu_ns"] == pytest.approx(used_ns, rel=0.1)
    assert usage["user_ns"] + usage["system_ns"] == pytest.approx(usage["cpu_ns"], rel=0.1)
    assert (usage["exact"], usage["memory_peak_bytes"] is not None) == (True, has_peak)


def test_usage_that_could_not_be_read_in_time_is_not_called_exact(rig, daemon, jobs, cgroup):
    jobs.start("7", cgroup)
    jobs.work(cgroup, 1)
    jobs.show("7")
    with daemon.frozen():
        rig.workload("gate", "spin=20", cgroup=cgroup).finish()
        cgroup.remove()
    summary = jobs.stop("7")
    assert (summary["complete"], summary["usage"]["exact"]) == (True, False)


def test_the_header_and_the_summary_say_whose_job_it_is(daemon, jobs, cgroup):
    labels = {"user": "alice", "empty": "", "größe": "ü"}
    started = jobs.start("7", cgroup, uid=ALICE.uid, labels=labels)
    summary = jobs.stop("7")
    identity = {**started, "owner": ALICE.uid, "labels": labels, "start_us": summary["start_us"]}
    assert identity.items() <= summary.items()
    assert identity.items() <= daemon.logged_stream(started["watch"]).header.items()


def test_the_limits_on_ids_owners_and_labels(daemon, jobs, cgroup):
    most = {f"{n:064}": "v" * 1024 for n in range(32)}
    for excess in [
        {"job": ""},
        {"job": "j" * 256},
        {"uid": 2**32 - 1},
        {"uid": -1},
        {"labels": most | {"one": "more"}},
        {"labels": {"k" * 65: ""}},
        {"labels": {"": "v"}},
        {"labels": {"k": "v" * 1025}},
        {"labels": {"k": 1}},
    ]:
        error = daemon.control.refused("job.start", **{"job": "7", "cgroup": cgroup.name} | excess)
        assert error.name == "invalid-params", excess
    assert jobs.running() == {}
    jobs.start("j" * 255, cgroup, labels=most, uid=2**32 - 2)
    summary = jobs.stop("j" * 255)
    assert (summary["labels"], summary["owner"]) == (most, 2**32 - 2)


def test_jobs_leave_no_descriptors_and_no_dying_cgroups(rig, daemon, jobs):
    parent = rig.cgroup("a.scope")
    before = daemon.descriptors()
    for n in range(6):
        jobs.start(str(n), events="cs")
        jobs.make(parent / f"job_{n}").child("step").child("task")
    for n in range(3):
        jobs.stop(str(n))
    for n in range(6):
        (parent / f"job_{n}").remove()
    # Three jobs are still running, and must not hold on to their cgroups either.
    until(lambda: parent.stat("cgroup.stat")["nr_dying_descendants"] == 0, "cgroups to be freed")
    for n in range(3, 6):
        jobs.stop(str(n))
    daemon.settle(before)
