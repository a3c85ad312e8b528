"""On the BPF engine a job is counted from its first instruction, whatever the daemon was doing."""

import os
import random
import signal
import time
from contextlib import nullcontext

import pytest
from harness import ALICE, MS, until

pytestmark = pytest.mark.engines("bpf")

OUTAGES = {
    "running": lambda daemon: nullcontext(),
    "frozen": lambda daemon: daemon.frozen(),
    "term": lambda daemon: daemon.down(signal.SIGTERM),
    "kill": lambda daemon: daemon.down(signal.SIGKILL),
}


@pytest.fixture
def config(rig, hit):
    return f"job_discovery = yes\njob_events = {hit}\njob_cgroups = {rig.subtree.name}/job_%j\n"


@pytest.fixture
def daemon(rig, config):
    return rig.daemon(config, store=True)


@pytest.fixture
def jobs(daemon):
    return daemon.jobs


def outcome(summary, hit):
    return summary["totals"][hit], summary.get("incomplete")


@pytest.mark.parametrize("outage", OUTAGES)
def test_hundreds_of_jobs_that_last_no_time(rig, daemon, jobs, hit, outage):
    top = rig.subtree
    jobs.start("registered", top / "not/yet/job", interval_ns=MS)
    follower = daemon.control.detach(job="registered")
    daemon.wait_until_saved()
    with OUTAGES[outage](daemon):
        (top / "not/yet").make_with_parents()
        jobs.brief(*[(top / f"job_{n}", n) for n in range(200)])
        jobs.brief(*[(top / "job_again", 3), (top / "not/yet/job", 5), (top / "other", 7)] * 100)
        (top / "not").remove()
    right = {str(n): (n, None) for n in range(200)}
    right |= {"again": (300, None), "registered": (500, None)}
    assert {job: outcome(jobs.show(job), hit) for job in jobs.running()} == right
    for job in ("199", "again", "registered"):
        summary = jobs.stop(job)
        assert (outcome(summary, hit), summary["usage"]["cpu_ns"] > 0) == (right[job], True)
    assert outcome(daemon.logged_stream(follower).summary, hit) == (500, None)
    assert daemon.status()["bpf"]["cgroups"] == 0


def test_a_job_that_was_never_seen_has_its_own_times_and_owner(rig, daemon, jobs, hit):
    with daemon.frozen():
        before_us = time.time_ns() // 1000
        cgroup = rig.cgroup("job_7", ALICE)
        rig.workload("gate", "nap=20", "hits=42", cgroup=cgroup).finish()
        cgroup.remove()
        after_us = time.time_ns() // 1000
        # This sleep is the time that must not be taken for the job's.
        time.sleep(0.1)
    summary = jobs.stop("7")
    assert (outcome(summary, hit), summary["owner"]) == ((42, None), ALICE.uid)
    assert summary["elapsed_ns"] > 20 * MS
    end_us = summary["start_us"] + summary["elapsed_ns"] // 1000
    assert before_us - 1000 < summary["start_us"] < end_us < after_us + 1000


def test_hooks_that_queued_up_get_the_counts(rig, daemon, jobs, hit):
    client = daemon.connect()
    client.call("status")
    with daemon.frozen():
        for n in (1, 20, 300):
            client.send("job.start", job=str(n), uid=ALICE.uid)
            jobs.brief((rig.subtree / f"job_{n}", n))
            client.send("job.stop", job=str(n))
    summaries = [client.reply()["result"] for _ in range(6)][1::2]
    assert [outcome(s, hit) for s in summaries] == [(1, None), (20, None), (300, None)]
    assert {(s["run"], s["owner"]) for s in summaries} == {(1, ALICE.uid)}
    assert (jobs.running(), jobs.history()) == ({}, summaries[::-1])


def test_a_jobs_cgroups_count_in_whatever_order_they_go(rig, config, hit):
    daemon = rig.daemon(config.replace("/job_%j", "/*/job_%j"))
    with daemon.frozen():
        first = (rig.subtree / "a/job_7").make_with_parents()
        daemon.jobs.work(first, 40)
        daemon.jobs.brief((rig.cgroup("b") / "job_7", 2))
        first.remove()
    assert outcome(daemon.jobs.stop("7"), hit) == (42, None)


def test_a_cgroup_from_before_the_start_is_not_the_jobs(rig, daemon, jobs, hit):
    cgroup = rig.subtree / "named"
    jobs.brief((cgroup, 1000))
    jobs.start("7", cgroup)
    jobs.brief((cgroup, 7))
    daemon.wait_until_saved()
    daemon.restart(signal.SIGKILL)
    assert outcome(jobs.stop("7"), hit) == (7, None)


def test_a_follower_on_kernel_counters_says_what_it_missed(rig, daemon, jobs, hit):
    jobs.start("7", uid=ALICE.uid)
    own, shared = (daemon.watch(ALICE, job="7", **more) for more in ({"events": "faults"}, {}))
    with daemon.frozen():
        jobs.brief((rig.subtree / "job_7", 42))
    assert outcome(jobs.stop("7"), hit) == outcome(shared.end().summary, hit) == (42, None)
    missed = own.end().summary
    assert (missed["totals"], missed["complete"]) == ({"faults": None}, False)


def test_a_name_too_long_for_the_kernels_notice_is_flagged(rig, daemon, jobs, hit):
    parent = (rig.subtree / "/".join(["x" * 250] * 5)).make_with_parents()
    jobs.start("7", parent / "job")
    jobs.step(parent / "job", 5)
    with daemon.frozen():
        jobs.brief((parent / "job", 100))
    assert outcome(jobs.stop("7"), hit) == (5, ["not-attached"])


def test_cgroups_that_only_the_log_knows_are_counted_once(rig, daemon, config, jobs, hit):
    # The state is put back below, which stands for a crash only if that comes soon after the save.
    daemon.reload(f"{config}log_delay = 0\n")
    watch = jobs.start("7", f"{rig.subtree.name}/rank-*", interval_ns=MS)["watch"]
    daemon.wait_until_saved()
    earlier = daemon.state_file.read_text()
    stays = rig.cgroup("rank-stays")
    jobs.work(stays, 1)
    daemon.wait_for_logged(watch, hit, 1)
    # As if the crash had come between the write to the log and that to the state.
    with daemon.down(signal.SIGKILL):
        daemon.state_file.write_text(earlier)
        jobs.work(stays, 20)
        jobs.brief((rig.subtree / "rank-goes", 300))
    jobs.work(stays, 4000)
    assert outcome(jobs.stop("7"), hit) == (4321, None)


def test_a_save_that_is_cut_short_loses_no_job(rig, daemon, jobs, hit):
    daemon.wait_until_saved()
    saved = len(daemon.state_file.read_text())
    daemon.process.signal(signal.SIGSTOP)
    jobs.brief((rig.subtree / "job_1", 1), (rig.subtree / "job_2", 20))
    daemon.stop(frozen=True)
    # As if a kill had come just before the first word of either.
    text = daemon.state_file.read_text()
    daemon.state_file.write_text(text[: text.index('{"type":"watch"', saved)])
    daemon.start()
    assert [outcome(jobs.stop(job), hit) for job in "12"] == [(1, None), (20, None)]


def test_a_job_is_not_let_go_before_a_slow_disk_has_it(rig, daemon, jobs, hit):
    stall = daemon.state_dir / "state.new"
    with daemon.down():
        os.mkfifo(stall)
        jobs.brief((rig.subtree / "job_7", 42))
    # Cells are freed after a second, and a save is given a fifth of one.
    time.sleep(1.5)
    with daemon.down(signal.SIGKILL):
        stall.unlink()
    assert outcome(jobs.stop("7"), hit) == (42, None)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_stops_at_random_moments_lose_no_job_and_repeat_none(rig, config, hit, number):
    daemon = rig.daemon(config + "job_interval = 2ms\njob_linger = 1d\n", store=True)
    jobs, top, chance = daemon.jobs, rig.subtree, random.Random(1)
    jobs.start("registered", top / "named")
    jobs.brief((top / "job_again", 0))
    daemon.wait_until_saved()
    rounds, each = 8, 10
    for first in range(0, rounds * each, each):
        lives = []
        for n in range(first, first + each):
            lives += [(top / f"job_{n}", n), (top / "job_again", 3), (top / "named", 5)]
        maker = jobs.start_brief(lives, pause_ms=1)
        # This sleep chooses the moment.
        time.sleep(chance.uniform(0, 0.03))
        daemon.restart(number)
        maker.finish()
    right = {str(n): (n, None) for n in range(rounds * each)}
    right |= {"again": (3 * rounds * each, None), "registered": (5 * rounds * each, None)}
    assert {job: outcome(jobs.show(job), hit) for job in jobs.running()} == right
    for job in ("again", "registered"):
        summary = jobs.stop(job)
        assert outcome(summary, hit) == right[job]
        assert sum(row["counts"][hit] for row in summary["cpu_totals"]) == right[job][0]
    assert len({record["watch"] for record in daemon.log() if record["job"] != "marker"}) == len(
        right
    )


def test_jobs_leave_no_cells_and_nothing_in_the_store(rig, daemon, jobs, config):
    daemon.reload(config + "job_linger = 0\n")
    stored = sorted(daemon.store.names())
    descriptors = daemon.status()["descriptors"]
    cgroups = [rig.cgroup(f"job_{n}") for n in range(100)]
    jobs.brief(*[(cgroup / "step", 1) for cgroup in cgroups])
    jobs.wait_for_counters(100)
    assert (daemon.status()["descriptors"], sorted(daemon.store.names())) == (descriptors, stored)
    jobs.wait_for_sweep()
    used = jobs.cells()
    with daemon.down(signal.SIGKILL):
        for cgroup in cgroups:
            cgroup.remove()
    jobs.wait_for_freed(90, used)
    assert (jobs.running(), len(jobs.history(limit=1000))) == ({}, 100)
    daemon.reload("")
    until(lambda: len(daemon.store.names()) <= 1, "the store to keep only inotify")
    status = daemon.status()
    assert (status["descriptors"], status["bpf"]["meters"], status["bpf"]["bytes"]) == (0, 0, 0)

    def bpf_objects(of):
        return sorted(link for link in of.descriptors().values() if "bpf" in link)

    # The tracker of I/O stays for as long as the daemon does.
    unused = bpf_objects(rig.daemon())
    until(lambda: bpf_objects(daemon) == unused, "no more BPF than if it had counted nothing")
