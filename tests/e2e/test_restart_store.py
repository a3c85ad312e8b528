"""Restarts with a descriptor store: the counters run on, and every total is exact."""

import random
import signal
import sys
import time

import pytest
from harness import ALICE, MS, host, until
from harness.mishaps import Mishaps

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines]

RARE = "syscalls:sys_enter_sched_rr_get_interval"


@pytest.fixture(params=[signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def number(request):
    return request.param


@pytest.fixture
def daemon(rig, hit):
    return rig.daemon(f"job_events = {hit}\njob_interval = 5ms\n", store=True)


@pytest.fixture
def jobs(daemon):
    return daemon.jobs


def assert_exact(summary, totals):
    assert (summary["totals"], summary.get("incomplete")) == (totals, None), summary


def wait_for_no_counters(daemon):
    # The inotify descriptor stays for as long as the daemon does.
    until(lambda: len(daemon.store.names()) <= 1, "the store to empty")
    assert daemon.status()["descriptors"] == 0


@pytest.mark.parametrize("per_cpu", [False, True])
def test_work_during_outages_is_counted_once(daemon, jobs, cgroup, hit, number, per_cpu):
    watch = jobs.start("7", cgroup, per_cpu=per_cpu)["watch"]
    daemon.wait_until_saved()
    for rounds in range(1, 4):
        jobs.work(cgroup, 100)
        daemon.wait_for_logged(watch, hit, rounds * 107 - 7)
        with daemon.down(number):
            jobs.work(cgroup, 7)
    summary = jobs.stop("7")
    assert_exact(summary, {hit: 321})
    assert sum(row["counts"][hit] for row in summary["cpu_totals"]) == 321
    gaps = daemon.logged_stream(watch).gaps
    assert [(gap["reason"], gap["counts"]) for gap in gaps] == [("restart", {hit: 7})] * 3
    wait_for_no_counters(daemon)


def test_a_cgroup_that_is_removed_during_the_outage_is_counted(daemon, jobs, cgroup, hit, number):
    jobs.start("7", cgroup)
    jobs.work(cgroup, 1)
    daemon.wait_until_saved()
    with daemon.down(number):
        jobs.work(cgroup, 20)
        cgroup.remove()
    if daemon.engine == "perf":
        wait_for_no_counters(daemon)
    else:
        jobs.wait_for_counters(0)
    jobs.step(cgroup, 300)
    assert_exact(jobs.stop("7"), {hit: 321})
    wait_for_no_counters(daemon)


def test_a_cgroup_that_is_made_during_the_outage(rig, daemon, jobs, hit, number):
    stays, goes, later = (rig.subtree / name for name in ("stays", "goes", "later"))
    for cgroup in (stays, goes, later):
        jobs.start(cgroup.path.name, cgroup)
    jobs.step(goes, 5)
    daemon.wait_until_saved()
    with daemon.down(number):
        jobs.work(stays.make(), 100)
        jobs.work(goes.make(), 100)
        goes.remove()
    jobs.wait_for_counters(1)
    jobs.work(stays, 5)
    jobs.step(later, 5)
    assert_exact(jobs.stop("later"), {hit: 5})
    assert (jobs.show("stays")["missed_cpu_ns"] > 0) == (rig.engine == "perf")
    right = {"perf": ({hit: 5}, False), "bpf": ({hit: 105}, True)}[rig.engine]
    for summary in map(jobs.stop, ("stays", "goes")):
        assert (summary["totals"], summary["complete"]) == right


def test_a_cgroup_that_comes_with_its_parent_during_the_outage(rig, daemon, jobs, hit):
    cgroup = rig.subtree / "parent/job"
    jobs.start("7", cgroup)
    with daemon.down():
        jobs.work(cgroup.make_with_parents(), 100)
        (rig.subtree / "parent").remove()
    jobs.step(cgroup, 5)
    summary = jobs.stop("7")
    right = {"perf": ({hit: 5}, ["restart"]), "bpf": ({hit: 105}, None)}[rig.engine]
    assert (summary["totals"], summary.get("incomplete")) == right


@pytest.mark.engines("perf")
@pytest.mark.parametrize("flaw", ["not-attached", "restart"])
def test_a_flaw_that_only_the_log_knows_is_not_forgotten(rig, daemon, jobs, flaw):
    cgroup = rig.subtree / "job"
    watch = jobs.start("7", cgroup)["watch"]
    jobs.step(cgroup, 5)
    daemon.wait_until_saved()
    earlier = daemon.state_file.read_text()
    with daemon.down() if flaw == "restart" else daemon.frozen():
        jobs.work(cgroup.make(), 100)
        cgroup.remove()
    assert jobs.show("7")["incomplete"] == [flaw]
    daemon.wait_until_saved()
    assert flaw in [record.get("reason") for record in daemon.log(watch)]
    # As if the crash had come between the write to the log and that to the state.
    with daemon.down(signal.SIGKILL):
        daemon.state_file.write_text(earlier)
    assert jobs.stop("7").get("incomplete") == [flaw]


def test_discovered_jobs_go_on_and_end(rig, hit, number):
    config = f"job_discovery = yes\njob_events = {hit}\njob_cgroups = {rig.subtree.name}/job_%j\n"
    daemon = rig.daemon(config, store=True)
    jobs = daemon.jobs
    stays, goes, idle = (rig.subtree / f"job_{name}" for name in ("stays", "goes", "idle"))
    jobs.step(idle, 3)
    jobs.work(jobs.make(stays), 100)
    jobs.work(jobs.make(goes), 200)
    daemon.wait_until_saved()
    with daemon.down(number):
        jobs.work(stays, 1)
        jobs.work(goes, 2)
        goes.remove()
    daemon.reload(config + "job_linger = 0\n")
    for job, total in (("goes", 202), ("idle", 3)):
        assert jobs.wait_for_end(job)["end"] == "removed"
        assert_exact(jobs.stop(job), {hit: total})
    assert_exact(jobs.stop("stays"), {hit: 101})


def test_detached_watches_go_on(rig, daemon, jobs, cgroup, hit, number):
    workload = rig.workload("gate", "hits=1", "gate", "tree=1", "gate", "hits=300", cgroup=cgroup)
    jobs.start("7", cgroup, events="cs")
    targets = ({"pid": workload.pid}, {"cgroup": cgroup.name}, {"job": "7"})
    watches = [daemon.control.detach(events=hit, interval_ns=5 * MS, **t) for t in targets]
    workload.advance()
    daemon.wait_until_saved()
    with daemon.down(number):
        workload.advance()
    workload.finish()
    cgroup.remove()
    jobs.stop("7")
    for watch, end in zip(watches, ("exited", "removed", "job-ended")):
        summary = daemon.logged_stream(watch).summary
        assert_exact(summary, {hit: 321})
        assert summary["end"] == end
    wait_for_no_counters(daemon)


def test_detached_watches_whose_targets_went_meanwhile_end(rig, daemon, cgroup, hit, number):
    workload = rig.workload("gate", "hits=42", cgroup=cgroup)
    targets = {"exited": {"pid": workload.pid}, "removed": {"cgroup": cgroup.name}}
    watches = {end: daemon.control.detach(events=hit, **t) for end, t in targets.items()}
    daemon.wait_until_saved()
    with daemon.down(number):
        workload.finish()
        cgroup.remove()
    for end, watch in watches.items():
        summary = daemon.logged_stream(watch).summary
        assert_exact(summary, {hit: 42})
        assert summary["end"] == end
    wait_for_no_counters(daemon)


def test_new_counters_are_stored_however_long_old_ones_take_to_close(rig, cgroup, hit):
    mishaps = Mishaps(rig, f"job_events = {hit}\n", store=True)
    daemon = mishaps.daemon
    with mishaps.closing_hung():
        old = daemon.control.detach(pid=rig.workload("gate").pid, events="cs")
        daemon.control.call("watch.stop", watch=old)
        mishaps.wait_for_hanging()
        daemon.jobs.start("7", cgroup)
        watch = daemon.control.detach(cgroup=cgroup.name, events=f"{hit},faults")
        daemon.wait_until_saved()
        daemon.stop(signal.SIGKILL)
    daemon.jobs.work(cgroup, 42)
    daemon.start()
    assert_exact(daemon.jobs.stop("7"), {hit: 42})
    summary = daemon.control.call("watch.stop", watch=watch)
    assert (summary["totals"][hit], summary["complete"]) == (42, True)


@pytest.mark.needs("tracepoints")
@pytest.mark.engines("perf")
def test_the_node_and_a_system_watch_go_on(rig, number):
    daemon = rig.daemon(f"node_watch = yes\nnode_events = {RARE}\n", store=True)
    node = daemon.node_watch()["watch"]
    system = daemon.control.detach(system=True, events=RARE, per_cpu=True, interval_ns=5 * MS)
    rig.run(rig.binaries.workload, "rare=40")
    daemon.wait_until_saved()
    with daemon.down(number):
        rig.run(rig.binaries.workload, "rare=2")
    assert (set(daemon.watches()), daemon.status()["sources"]) == ({node, system}, 1)
    daemon.reload("")
    daemon.control.call("watch.stop", watch=system)
    for watch in (node, system):
        assert_exact(daemon.logged_stream(watch).summary, {RARE: 42})
    wait_for_no_counters(daemon)


@pytest.mark.engines("perf")
def test_a_users_watch_stays_theirs_and_on_their_account(rig, daemon, number):
    workload = rig.workload("gate", user=ALICE)
    watch = daemon.connect(ALICE).detach(pid=workload.pid, events="page-faults")
    before = daemon.connect(ALICE).call("status")
    daemon.wait_until_saved()
    daemon.restart(number)
    alice = daemon.connect(ALICE)
    after = alice.call("status")
    assert (after["watches"], after["descriptors"]) == (1, before["descriptors"])
    assert alice.call("watch.stop", watch=watch)["complete"]


@pytest.mark.engines("perf")
def test_counters_that_the_store_lost_cost_only_their_own_job(rig, daemon, jobs, hit):
    kept, lost = rig.cgroup("kept"), rig.cgroup("lost")
    jobs.start("kept", kept)
    before = set(daemon.store.names())
    jobs.start("lost", lost)
    (name,) = set(daemon.store.names()) - before
    jobs.work(lost, 5)
    with daemon.down():
        daemon.store.forget(name)
        jobs.work(kept, 42)
        jobs.work(lost, 100)
    assert_exact(jobs.stop("kept"), {hit: 42})
    summary = jobs.stop("lost")
    assert (summary["totals"], summary["incomplete"]) == ({hit: 5}, ["restart"])


def test_counters_that_no_state_claims_are_closed(daemon, jobs, cgroup):
    jobs.start("7", cgroup)
    with daemon.down():
        daemon.state_file.unlink()
    wait_for_no_counters(daemon)
    assert jobs.running() == {}


def test_crashes_at_random_moments_lose_nothing_and_repeat_nothing(rig, hit):
    config = f"job_events = {hit}\njob_interval = 1ms\nlog_rotate_size = 8K\n"
    daemon = rig.daemon(config, store=True)
    jobs, cgroup, chance = daemon.jobs, rig.cgroup("job"), random.Random(1)
    steps = ["gate", "trickle=100"] * 30
    workload = rig.workload(*steps, cgroup=cgroup)
    watches = [
        jobs.start("7", cgroup)["watch"],
        daemon.control.detach(job="7", per_cpu=len(host.online_cpus()) < 8, interval_ns=MS),
        daemon.control.detach(pid=workload.pid, events=hit, interval_ns=MS),
    ]
    daemon.wait_until_saved()
    started = time.monotonic()
    daemon.restart(signal.SIGKILL)
    start_s = time.monotonic() - started
    for turn in range(30):
        workload.release()
        # These sleeps choose the moment: in a start, or among the ticks after it.
        time.sleep(chance.uniform(0, 0.04))
        daemon.stop(signal.SIGKILL)
        daemon.config.write_text(f"{config}log_delay = {turn % 2}s\n")
        if chance.random() < 0.4:
            daemon.launch()
            time.sleep(chance.uniform(0, start_s / 2))
        else:
            daemon.start()
    daemon.restart(signal.SIGKILL)
    workload.finish()
    summary = jobs.stop("7")
    assert sum(row["counts"][hit] for row in summary["cpu_totals"]) == 3000
    for watch in watches:
        assert_exact(daemon.logged_stream(watch).summary, {hit: 3000})
    wait_for_no_counters(daemon)


@pytest.mark.engines("perf")
def test_more_descriptors_than_one_message_holds_survive(rig, daemon, hit, number):
    program = (
        "import os, sys, threading\n"
        "go = threading.Event()\n"
        "work = lambda: (go.wait(), os.getppid())\n"
        "threads = [threading.Thread(target=work) for _ in range(600)]\n"
        "[thread.start() for thread in threads]\n"
        "print('ready', flush=True); sys.stdin.read(); go.set()"
    )
    host.require("tracepoints")
    target = rig.spawn(sys.executable, "-c", program)
    target.wait_for("ready\n")
    watch = daemon.control.detach(pid=target.pid, events=f"{hit},cs,faults", interval_ns=0)
    daemon.wait_until_saved()
    daemon.restart(number)
    assert daemon.status()["descriptors"] > 600 * 3
    with daemon.down(number):
        target.close_input()
        target.wait()
    summary = daemon.logged_stream(watch).summary
    assert (summary["totals"][hit], summary["complete"]) == (600, True)
