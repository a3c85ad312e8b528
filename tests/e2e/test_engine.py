"""Choosing an engine, changing it, and the BPF engine's limits."""

import os
import signal

import pytest
from harness import ALICE, host, idle, tracepoint, until

pytestmark = pytest.mark.engines("bpf")

UNPRIVILEGED = ("setpriv", "--bounding-set=-bpf,-sys_admin", "--inh-caps=-all")


@pytest.fixture
def config(rig, hit):
    return f"job_discovery = yes\njob_events = {hit}\njob_cgroups = {rig.subtree.name}/job_%j\n"


def outcome(summary, hit):
    return summary["totals"][hit], summary.get("incomplete")


def test_auto_takes_bpf_where_it_can(rig):
    status = rig.daemon(engine="auto").status()
    assert (status["engine"], "self-check" in status["engine_reason"]) == ("bpf", True)


@pytest.mark.parametrize(
    ("wrapper", "reason"), [(UNPRIVILEGED, "CAP_BPF"), (("unshare", "-C"), "cgroup namespace")]
)
def test_where_bpf_cannot_run(rig, cgroup, wrapper, reason):
    daemon = rig.daemon(wrapper=wrapper, start=False)
    for check in ([], ["--check-config"]):
        said = rig.run(*daemon.argv, *check, status=1).err
        assert "the BPF engine cannot run" in said and reason in said
    daemon.engine = "auto"
    rig.run(*daemon.argv, "--check-config")
    daemon.start()
    status = daemon.status()
    assert (status["engine"], reason in status["engine_reason"]) == ("perf", True)
    workload = rig.workload("gate", "faults=1", "gate", "faults=400", "gate", cgroup=cgroup)
    workload.advance()
    target = {"cgroup": str(cgroup.path), "events": "page-faults:u"}
    assert reason in daemon.control.refused("watch.start", **target, per_step=True).message
    watch = daemon.watch(**target)
    workload.advance()
    assert watch.stop().totals == {"page-faults:u": 400}


@pytest.mark.parametrize(("old", "new"), [("perf", "bpf"), ("bpf", "perf")])
def test_a_job_keeps_its_engine_when_the_daemon_changes(rig, config, hit, old, new):
    daemon = rig.daemon(config, store=True, engine=old)
    jobs, first = daemon.jobs, rig.cgroup("job_first")
    jobs.start("first")
    jobs.work(first, 1)
    daemon.engine = new
    with daemon.down():
        jobs.work(first, 20)
    second = rig.cgroup("job_second")
    jobs.start("second")
    for cgroup in (first, second):
        jobs.work(cgroup, 300)
    daemon.wait_until_saved()
    daemon.restart(signal.SIGKILL)
    for job, hits, engine in (("first", 321, old), ("second", 300, new)):
        summary = jobs.stop(job)
        assert (outcome(summary, hit), summary["engine"]) == ((hits, None), engine)
    daemon.reload("")
    until(lambda: len(daemon.store.names()) <= 1, "the store to keep only inotify")


def test_a_reload_disturbs_no_count(rig, config, hit):
    daemon = rig.daemon(config)
    jobs, old = daemon.jobs, rig.cgroup("job_old")
    jobs.work(old, 40)
    assert "bpf_cells stays" in daemon.reload(config + "bpf_cells = 1000\n")
    jobs.brief((rig.subtree / "job_same", 5))
    daemon.reload(config.replace(hit, f"{hit},cs"))
    until(lambda: daemon.status()["bpf"]["meters"] == 2, "a BPF program for the new list")
    jobs.work(old, 2)
    with daemon.frozen():
        jobs.brief((rig.subtree / "job_new", 7))
    summaries = [jobs.stop(job) for job in ("old", "same", "new")]
    assert [outcome(s, hit) for s in summaries] == [(42, None), (5, None), (7, None)]
    assert [list(s["totals"]) for s in summaries] == [[hit], [hit], [hit, "cs"]]
    assert daemon.status()["bpf"]["meters"] == 1


@pytest.mark.parametrize("lost", ["counters", "ring", "meter"])
def test_what_the_store_loses_is_flagged_and_counting_goes_on(rig, cgroup, hit, lost):
    daemon = rig.daemon(f"job_events = {hit}\n", store=True)
    jobs, step = daemon.jobs, cgroup.child("step")
    jobs.start("7", cgroup)
    jobs.work(step, 40)
    with daemon.down():
        stored = zip(("inotify", "counters", "ring", "meter"), dict.fromkeys(daemon.store.names()))
        daemon.store.forget(dict(stored)[lost])
    jobs.wait_for_counters(1)
    until(lambda: daemon.status()["descriptors"], "the counters")
    jobs.work(step, 2)
    summary = jobs.stop("7")
    assert outcome(summary, hit) == (42, ["restart"])
    assert [item["totals"] for item in summary["steps"]] == [{hit: 42}]
    until(lambda: len(daemon.store.names()) <= 1, "the store to keep only inotify")


def test_a_caller_who_may_not_count_cannot_vouch_for_bpf(rig):
    path = rig.new_path("hpcd.conf")
    path.write_text("")
    check = (rig.binaries.hpcd, "--config", path, "--check-config", "--engine")
    assert "the BPF engine cannot run" in rig.run(*check, "bpf", user=ALICE, status=1).err
    rig.run(*check, "auto", user=ALICE)


def test_steps_are_refused_where_a_job_would_get_no_bpf_program(rig, hit):
    daemon = rig.daemon()
    jobs, top = daemon.jobs, rig.subtree

    def refusal(events):
        start = {"job": "steps", "cgroup": (top / "steps").name, "per_step": True}
        return daemon.control.refused("job.start", **start, events=events).message

    # No machine has so many debug registers.
    breakpoints = ",".join(f"mem:{0x1000 + 8 * n:#x}:w" for n in range(20))
    assert "could not start a BPF program" in refusal(breakpoints)
    lists = [
        f"{name}:{mode}" for name in ("faults", "minor-faults", "major-faults") for mode in "uk"
    ]
    for n, events in enumerate([*lists, "cs", hit]):
        jobs.start(str(n), top / str(n), events=events)
    assert "at most 8 event lists" in refusal("task-clock")
    assert (len(jobs.running()), jobs.history()) == (8, [])

    jobs.start("steps", top / "steps", events=hit, per_step=True)
    jobs.work(rig.cgroup("steps").child("one"), 42)
    assert [step["totals"] for step in jobs.stop("steps")["steps"]] == [{hit: 42}]


def test_a_full_map_is_reported_and_its_cells_come_back(rig, config, hit):
    # The machine's own cgroups take cells too.
    cells = 100 + sum(1 for _ in os.walk(host.cgroup_mount())) * len(host.online_cpus())
    daemon = rig.daemon(config + f"bpf_cells = {cells}\njob_interval = 5ms\n")
    jobs, pin = daemon.jobs, f"pin={host.usable_cpus()[0]}"

    def work(cgroup, hits):
        rig.workload(pin, "gate", f"hits={hits}", cgroup=cgroup).finish()

    early, late, filler = map(rig.cgroup, ("job_early", "job_late", "filler"))
    work(early.child("early"), 1)
    early.child("late")
    jobs.wait_for_counters(2)
    with daemon.frozen():
        # Each run takes a cell for every cgroup above it.
        chains = [filler / "/".join([str(n), *"x" * 27]) for n in range(cells // 28 + 1)]
        jobs.brief(*[(chain.make_with_parents() / "step", 0) for chain in chains])
        # The last eighth is only for shallow ones.
        jobs.brief(*[(filler / "shallow", 0)] * (cells // 8 + 1))
        work(early / "early", 20)
        work(early / "late", 300)
        work(late, 4000)
    summary = jobs.stop("early")
    assert outcome(summary, hit) == (321, None)
    assert [step["totals"][hit] for step in summary["steps"]] == [21, None]
    assert "raise bpf_cells" in daemon.process.err
    assert daemon.status()["bpf"]["lost_ns"] > 0

    until(lambda: any(r["type"] == "gap" and r["job"] == "late" for r in daemon.log()), "a tick")
    assert jobs.show("late")["incomplete"] == ["map-full"]
    used = jobs.cells()
    filler.remove()
    jobs.wait_for_freed(50, used)
    work(late, 7)
    work(rig.cgroup("job_after"), 42)
    assert outcome(jobs.stop("after"), hit) == (42, None)
    summary = jobs.stop("late")
    assert outcome(summary, hit) == (7, ["map-full"])
    gaps = daemon.logged_stream(summary["watch"]).gaps
    assert {(gap["reason"], gap["counts"][hit]) for gap in gaps} == {("map-full", None)}


def flood(rig, times):
    """Each time takes 2 kB of the ring's megabyte."""
    parent = rig.subtree / "/".join(["x" * 240] * 4)
    parent.path.mkdir(parents=True, exist_ok=True)
    for _ in range(times):
        (parent.path / "x").mkdir()
        (parent.path / "x").rmdir()


@pytest.mark.parametrize("outage", ["frozen", "down"])
def test_an_overflowing_ring_is_reported(rig, config, hit, outage):
    daemon = rig.daemon(config, store=True)
    jobs, top = daemon.jobs, rig.subtree
    steady, rank = rig.cgroup("job_steady"), rig.cgroup("rank-0")
    jobs.start("ranks", f"{top.name}/rank-*")
    jobs.start("waiting", top / "waiting")
    jobs.step(top / "waiting", 5)
    with getattr(daemon, outage)():
        flood(rig, 600)
        # What room is left would hold a few short names.
        jobs.brief(*[(top / "x", 0)] * 20)
        jobs.brief((top / "waiting", 100), (top / "rank-1", 100))
        jobs.work(steady, 42)
        jobs.work(rank, 7)
    assert daemon.status()["bpf"]["lost_notices"] > 0
    assert "faster than the BPF engine could note" in daemon.process.err
    for job, right in (("steady", (42, None)), ("waiting", (5, ["map-full"]))):
        assert outcome(jobs.stop(job), hit) == right
    assert outcome(jobs.stop("ranks"), hit) == (7, ["map-full"])

    def notes_again():
        lost = daemon.status()["bpf"]["lost_notices"]
        flood(rig, 1)
        return daemon.status()["bpf"]["lost_notices"] == lost

    until(notes_again, "room in the ring")
    jobs.brief((top / "job_after", 9))
    assert outcome(jobs.stop("after"), hit) == (9, None)


def test_a_ring_that_fills_fast_is_emptied_in_time(rig, config):
    daemon = rig.daemon(config)
    for _ in range(30):
        flood(rig, 40)
        # Each save gives the daemon the turns that it needs, however slow the machine.
        daemon.wait_until_saved()
    assert daemon.status()["bpf"]["lost_notices"] == 0


@pytest.mark.needs("tracepoints", "system")
def test_an_idle_daemon_never_wakes(rig, config):
    daemon = rig.daemon(config + "job_linger = 0\n")
    daemon.jobs.brief((rig.subtree / "job_7", 1))
    # A cgroup is looked at for as long as it is watched, and the system never is.
    daemon.watch(cgroup=rig.cgroup("idle").name, events="cs", interval_ns=0).stop()
    daemon.watch(system=True, events="cs", interval_ns=0)
    rig.workload("gate", "doze=1", cgroup=rig.cgroup("busy")).release()

    # It does wake for each cgroup that is made or removed anywhere on the machine, and a few times
    # more to deal with that.
    with tracepoint.counted("cgroup:cgroup_mkdir", "cgroup:cgroup_rmdir") as changes:
        uevents = idle.uevents()
        idle.wait_until_asleep(daemon.process.pid)
        wakeups = idle.wakeups_in_a_second(daemon.process.pid)
    assert wakeups <= 10 * sum(changes.values()) + idle.uevents() - uevents
