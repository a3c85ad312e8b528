"""Known answers where an engine has to share a CPU's counts out: running, moved and nested."""

import pytest
from harness import ALICE, LONG_QUEUE, MS, host, until

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines]


@pytest.fixture
def daemon(rig, hit):
    return rig.daemon(f"{LONG_QUEUE}job_events = {hit}\n")


@pytest.fixture
def jobs(daemon):
    return daemon.jobs


def test_a_task_that_never_sleeps_is_read_up_to_date(rig, daemon, jobs, cgroup, hit):
    jobs.start("7", cgroup, interval_ns=0)
    watch = daemon.watch(cgroup=cgroup.name, events=hit, interval_ns=MS)
    steps = ["vigil", "hits=1000"] * 10
    pin = f"pin={host.usable_cpus()[-1]}"
    workload = rig.workload(pin, *steps, "vigil", cgroup=cgroup.child("step").child("task"))
    for total in range(1000, 11000, 1000):
        workload.advance()
        assert jobs.show("7")["totals"] == {hit: total}
    watch.wait_for_total(hit, 10000)
    summary = jobs.stop("7")
    assert (summary["totals"], summary["engine"]) == ({hit: 10000}, rig.engine)
    assert watch.stop().totals == {hit: 10000}


def test_a_running_task_that_is_moved_leaves_its_counts_behind(rig, jobs, cgroup, hit):
    places = {"a": cgroup.child("a"), "b": cgroup.child("b"), "c": rig.cgroup("c")}
    for job, place in {"both": cgroup, **places}.items():
        jobs.start(job, place, interval_ns=0)
    workload = rig.workload(*["vigil", "hits=1", "vigil", "hits=20", "vigil", "hits=300"] * 3)
    for n, place in enumerate([*places.values()] * 3):
        place.add(workload.pid)
        workload.advance() if n < 8 else workload.finish()
    totals = {job: jobs.stop(job)["totals"][hit] for job in ("a", "b", "c", "both")}
    assert totals == {"a": 3, "b": 60, "c": 900, "both": 63}


def test_a_task_that_is_moved_in_the_midst_of_its_work_is_counted_once(rig, jobs, cgroup, hit):
    a, b = cgroup.child("a"), cgroup.child("b")
    for job, place in (("a", a), ("b", b), ("both", cgroup)):
        jobs.start(job, place, interval_ns=0)
    rounds = 20
    workload = rig.workload(*["vigil", "hits=20000"] * rounds, "gate", cgroup=a)
    for n in range(rounds):
        workload.release()
        (a if n % 2 else b).add(workload.pid)
        workload.wait_for("ready\n", n + 2)
    workload.finish()
    in_a, in_b, in_both = (jobs.stop(job)["totals"][hit] for job in ("a", "b", "both"))
    assert (in_a + in_b, in_both, min(in_a, in_b) > 0) == (400000, 400000, True)


def test_nested_jobs_at_any_depth(rig, daemon, jobs, hit):
    """The BPF engine tells 32 levels apart, and leaves a deeper cgroup to kernel counters."""

    def at(depth):
        return rig.subtree / "/".join("d" * (depth - 1))

    at(40).make_with_parents()
    for depth in (2, 17, 32):
        jobs.start(str(depth), at(depth))
    watches = {depth: daemon.watch(cgroup=at(depth).name, events=hit) for depth in (33, 40)}
    for depth, hits in ((2, 1), (17, 20), (32, 300), (33, 4000), (40, 50000)):
        jobs.work(at(depth), hits)
    summaries = {depth: jobs.stop(str(depth)) for depth in (2, 17, 32)}
    summaries |= {depth: watch.stop().summary for depth, watch in watches.items()}
    totals = {depth: summary["totals"][hit] for depth, summary in summaries.items()}
    assert totals == {2: 54321, 17: 54320, 32: 54300, 33: 54000, 40: 50000}
    assert all(summary["complete"] for summary in summaries.values())
    assert [s["engine"] for s in summaries.values()] == [rig.engine] * 3 + ["perf"] * 2
    # Its children cannot be told from it, so none may be shown as having counted nothing.
    assert "steps" not in summaries[32]


@pytest.mark.engines("bpf")
@pytest.mark.needs("tracepoints")
def test_nested_jobs_with_more_lists_than_there_are_meters(rig, daemon, jobs, hit):
    others = ["cs", "migrations", "task-clock", "cpu-clock", "faults"]
    others += [f"{kind}-faults" for kind in ("minor", "major", "alignment", "emulation")]
    cgroup = rig.subtree
    for other in others:
        cgroup = cgroup.child("in")
        jobs.start(other, cgroup, events=[hit, other])
        jobs.work(cgroup, 10)
    assert daemon.status()["bpf"]["meters"] == 8
    for n, other in enumerate(others):
        summary = jobs.stop(other)
        assert (summary["totals"][hit], summary["complete"]) == (90 - 10 * n, True)
        assert (list(summary["totals"]), summary["engine"]) == (
            [hit, other],
            "bpf" if n < 8 else "perf",
        )
    until(lambda: daemon.status()["descriptors"] == 0, "every counter to be closed")
    assert daemon.status()["bpf"]["meters"] == 0


@pytest.mark.needs("two-cpus")
def test_some_cpus_and_each_cpu(rig, daemon, jobs, cgroup, hit):
    first, second = host.usable_cpus()[:2]
    jobs.start("7", cgroup, cpus=str(second))
    targets = {"cgroup": cgroup.name, "events": hit, "interval_ns": MS}
    one, each = daemon.watch(**targets, cpus=str(first)), daemon.watch(**targets, per_cpu=True)
    follower = daemon.watch(job="7", cpus=str(second), per_cpu=True)
    steps = (f"pin={first}", "gate", "hits=300", f"pin={second}", "hits=21")
    rig.workload(*steps, cgroup=cgroup.child("step")).finish()
    summary = jobs.stop("7")
    assert summary["cpu_totals"] == [{"cpu": second, "counts": {hit: 21}}]
    assert all(step["totals"] == {hit: 21} for step in summary.get("steps", []))
    assert (one.stop().totals, follower.end().by_cpu(hit)) == ({hit: 300}, {second: 21})
    nothing = dict.fromkeys(host.online_cpus(), 0)
    assert each.stop().by_cpu(hit) == nothing | {first: 300, second: 21}


@pytest.mark.engines("bpf")
def test_an_ordinary_user_may_share_a_meter_but_not_cause_one(rig, daemon, jobs):
    cgroup = rig.cgroup("alice", ALICE)
    alice = daemon.connect(ALICE)
    workload = rig.workload("gate", "faults=1", "gate", "faults=400", "gate", cgroup=cgroup)
    workload.advance()
    own = alice.watch(cgroup=cgroup.name, events="page-faults:u")
    assert (daemon.status()["bpf"]["meters"], "bpf" in alice.call("status")) == (0, False)
    jobs.start("7", rig.subtree / "never", events="page-faults:u")
    shared = alice.watch(cgroup=cgroup.name, events="page-faults:u")
    workload.advance()
    jobs.stop("7")
    for watch, engine in ((own, "perf"), (shared, "bpf")):
        summary = watch.stop().summary
        assert (summary["totals"], summary["engine"]) == ({"page-faults:u": 400}, engine)
    assert daemon.status()["bpf"]["meters"] == 0
