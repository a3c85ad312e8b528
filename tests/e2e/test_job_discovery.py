"""Cgroups that become jobs with no hook, and what a hook then makes of them."""

import signal

import pytest
from harness import ALICE, BOB, until

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines]

SCOPE = "system.slice/slurmstepd.scope"
SLUID = "s5K1KKYAYG5D00"


@pytest.fixture
def config(rig, hit):
    """Discovery by the default patterns, moved under the test's subtree."""
    plain = rig.daemon()
    patterns = ", ".join(f"{rig.subtree.name}/{p}" for p in plain.status()["job_cgroups"])
    plain.stop()
    return f"job_discovery = yes\njob_events = {hit}\njob_cgroups = {patterns}\n"


@pytest.fixture
def daemon(rig, config):
    return rig.daemon(config + "job_linger = 1d\n")


@pytest.fixture
def jobs(daemon):
    return daemon.jobs


@pytest.fixture
def scope(rig):
    return rig.subtree / SCOPE


def test_slurm_layouts_are_discovered_and_their_neighbours_are_not(rig, jobs, hit):
    for other in ("system", "job_", "system/job_1", "sTOOSHORT"):
        (rig.subtree / SCOPE / other).make_with_parents()
    layouts = {
        "1": f"{SCOPE}/job_1",
        "2": "system.slice/node-07_slurmstepd.scope/job_2",
        "3": "hpc.slice/slurmstepd.scope/job_3",
        SLUID: f"{SCOPE}/{SLUID}",
    }
    for hits, path in enumerate(layouts.values(), 10):
        task = jobs.make(rig.subtree / path) / "step_0/user/task_0"
        jobs.work(task.make_with_parents(), hits)
    listed = {job: (item["discovered"], item["owner"]) for job, item in jobs.running().items()}
    assert listed == dict.fromkeys(layouts, (True, None))
    for hits, job in enumerate(layouts, 10):
        summary = jobs.stop(job)
        assert (summary["totals"], summary["complete"]) == ({hit: hits}, True)


def test_a_tree_that_is_made_at_once_is_searched(daemon, jobs, scope):
    with daemon.frozen():
        for n in range(5):
            (scope / f"job_{n}/step_0/user/task_0").make_with_parents()
    jobs.wait_for_counters(5)
    assert sorted(jobs.running()) == list("01234")


def test_jobs_that_predate_the_daemon_are_found_and_marked_late(rig, config, scope, hit):
    daemon = rig.daemon(config, start=False)
    jobs = daemon.jobs
    used, _ = ((scope / name).make_with_parents() for name in ("job_1", "job_2"))
    jobs.work(used, 100)
    daemon.start()
    jobs.wait_for_counters(2)
    jobs.work(used, 7)
    late, clean = jobs.stop("1"), jobs.stop("2")
    assert (late["totals"], late["incomplete"]) == ({hit: 7}, ["late-attach"])
    assert (late["missed_cpu_ns"] > 0, clean["missed_cpu_ns"], clean["complete"]) == (True, 0, True)


def test_a_job_lingers_for_its_next_step_and_then_ends(daemon, jobs, config, scope, hit):
    jobs.step(scope / "job_7", 40)
    jobs.step(scope / "job_7", 2)
    lingering = jobs.show("7")
    assert jobs.running()["7"]["state"] == "idle"
    daemon.reload(config + "job_linger = 20ms\n")
    summary = jobs.wait_for_end("7")
    assert (summary["end"], summary["totals"], summary["complete"]) == ("removed", {hit: 42}, True)
    assert summary["elapsed_ns"] == lingering["elapsed_ns"]
    assert daemon.logged_stream(summary["watch"]).summary == summary

    jobs.step(scope / "job_7", 5)
    again = jobs.wait_for_end("7")
    assert (again["run"], again["totals"]) == (2, {hit: 5})


def test_a_cgroup_that_belongs_to_a_user_is_their_job(daemon, jobs, scope):
    with daemon.frozen():
        scope.make_with_parents().child("job_1", ALICE)
        scope.child("job_2")
    jobs.wait_for_counters(2)
    for user, visible in ((ALICE, ["1"]), (BOB, [])):
        assert [item["job"] for item in daemon.connect(user).call("job.list")["jobs"]] == visible


def test_a_reload_turns_discovery_on_and_off(rig, config, scope, hit):
    off = config.replace("job_discovery = yes", "job_discovery = no")
    daemon = rig.daemon(off)
    jobs = daemon.jobs
    first = (scope / "job_1").make_with_parents()
    assert jobs.running() == {}
    daemon.reload(config)
    jobs.wait_for_counters(1)
    jobs.work(first, 40)
    daemon.reload(off)
    scope.child("job_2")
    jobs.work(first, 2)
    assert list(jobs.running()) == ["1"]
    assert jobs.stop("1")["totals"] == {hit: 42}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_job_is_not_discovered_again(daemon, jobs, config, scope, number):
    cgroup = jobs.make(scope / "job_7")
    jobs.stop("7")
    daemon.reload(config)
    assert jobs.running() == {}
    daemon.wait_until_saved()
    for _ in range(2):
        daemon.restart(number)
        assert jobs.running() == {}
    cgroup.remove()
    cgroup.make()
    assert until(jobs.running, "the new cgroup's job")["7"]["run"] == 2


@pytest.mark.parametrize("name", ["job_7", SLUID])
def test_a_hook_before_discovery_makes_one_job(jobs, scope, hit, name):
    jobs.start("7", alias=SLUID, uid=ALICE.uid)
    jobs.work(jobs.make(scope / name), 42)
    assert {job: item["discovered"] for job, item in jobs.running().items()} == {"7": False}
    summary = jobs.stop("7")
    assert (summary["totals"], summary["complete"]) == ({hit: 42}, True)
    assert (jobs.running(), jobs.history()) == ({}, [summary])


@pytest.mark.parametrize("name", ["job_7", SLUID])
def test_a_hook_after_discovery_takes_over_the_counts(daemon, jobs, scope, hit, name):
    cgroup = jobs.make(scope / name)
    jobs.work(cgroup, 40)
    jobs.start("7", alias=SLUID, uid=ALICE.uid, labels={"k": "v"})
    assert {job: item["discovered"] for job, item in jobs.running().items()} == {"7": False}
    jobs.work(cgroup, 2)
    summary = daemon.control.call("job.stop", job="7")
    assert (summary["totals"], summary["complete"]) == ({hit: 42}, True)
    assert (summary["job"], summary["owner"], summary["labels"]) == ("7", ALICE.uid, {"k": "v"})
    assert (jobs.running(), jobs.history()) == ({}, [summary])
    until(lambda: summary in daemon.log(), "the logged summary")
    headers = [r for r in daemon.log(summary["watch"]) if r["type"] == "header"]
    assert (headers[-1]["job"], headers[-1]["owner"]) == ("7", ALICE.uid)


def test_a_hook_with_other_events_replaces_the_discovered_job(jobs, scope):
    cgroup = jobs.make(scope / "job_7")
    jobs.work(cgroup, 1)
    assert jobs.start("7", events="cs")["run"] == 1
    summary = jobs.stop("7")
    assert (list(summary["totals"]), summary["incomplete"]) == (["cs"], ["late-attach"])
    assert jobs.history() == [summary]


def test_a_hook_with_a_path_names_the_discovered_job(jobs, scope):
    jobs.start("mine", jobs.make(scope / "job_7"))
    assert (list(jobs.running()), jobs.counters()) == (["mine"], 1)


def test_a_service_is_a_job_under_its_own_name(rig, hit):
    patterns = f"job_cgroups = {rig.subtree.name}/*.service, {rig.subtree.name}/docker-%j.scope"
    jobs = rig.daemon(f"job_discovery = yes\njob_events = {hit}\n{patterns}\n").jobs
    for name in ("a\\x2db.service", "docker-3f2a.scope"):
        jobs.make(rig.subtree / name)
    assert list(jobs.running()) == ["a\\x2db.service", "3f2a"]


def test_a_hook_that_comes_after_the_cgroup_has_gone_gets_its_counts(jobs, scope, hit):
    jobs.step(scope / "job_7", 1000)
    jobs.start("7", uid=ALICE.uid)
    summary = jobs.stop("7")
    assert (summary["run"], summary["owner"], summary["totals"]) == (1, ALICE.uid, {hit: 1000})


def test_a_hook_with_other_events_keeps_what_discovery_alone_counted(jobs, scope, hit):
    jobs.step(scope / "job_7", 1000)
    jobs.make(scope / "job_7")
    assert jobs.start("7", events="task-clock")["run"] == 2
    (earlier,) = jobs.history()
    assert (earlier["end"], earlier["totals"]) == ("superseded", {hit: 1000})
