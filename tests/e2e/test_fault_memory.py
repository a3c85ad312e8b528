"""Allocations that fail: hpcd waits for the memory, and if none comes, ends as in a crash."""

import random
import signal

import pytest
from harness import MS
from harness.churn import Churn
from harness.mishaps import Mishaps, seed, sweep

pytestmark = pytest.mark.needs("cgroup2")


@pytest.mark.engines
def test_allocations_that_fail_once_change_nothing(rig, hit):
    """With every second one failing, each allocation that hpcd makes fails at its first try."""
    mishaps = Mishaps(rig, Churn.config(rig, hit), store=True, start=False)
    mishaps.refuse_every(2)
    daemon = mishaps.daemon
    daemon.start()
    churn = Churn(rig, daemon, hit, seed())
    for step in range(sweep(40)):
        churn.step()
        if step % 40 == 5:
            daemon.restart()
    said = daemon.process.err
    churn.check()
    assert mishaps.refused > 1000
    assert "cannot" not in said


def test_a_shortage_that_passes_is_waited_out(rig, hit):
    mishaps = Mishaps(rig)
    daemon, workload = mishaps.daemon, rig.workload("gate", "hits=40", "gate", "hits=2")
    watch = daemon.watch(pid=workload.pid, events=hit, interval_ns=5 * MS)
    daemon.status()
    mishaps.run_out(hurry=False)
    daemon.control.send("job.start", job="7", cgroup=rig.cgroup("job").name, events=hit)
    daemon.process.wait_for("out of memory", stderr=True)
    workload.advance()
    mishaps.refill()
    assert daemon.control.reply()["result"]["run"] == 1
    workload.finish()
    daemon.jobs.work(rig.subtree / "job", 300)
    stream, summary = watch.end(), daemon.jobs.stop("7")
    assert (stream.totals, stream.gaps) == ({hit: 42}, [])
    assert (summary["totals"], summary["complete"]) == ({hit: 300}, True)


@pytest.mark.engines
def test_memory_that_runs_out_for_good_at_any_allocation_is_a_restart(rig, hit):
    mishaps = Mishaps(rig, Churn.config(rig, hit), store=True)
    daemon, chance = mishaps.daemon, random.Random(seed())
    churn = Churn(rig, daemon, hit, seed())

    def wait_for_its_end():
        process = daemon.reap()
        assert (process.status, "still out of memory" in process.err) == (1, True), process
        mishaps.refill()

    def starve():
        for _ in range(sweep(4)):
            mishaps.run_out(chance.randrange(500))
            wait_for_its_end()
            before = mishaps.allocations
            daemon.start()
            in_a_start = mishaps.allocations - before
            daemon.stop(signal.SIGKILL)
            mishaps.run_out(chance.randrange(in_a_start))
            daemon.launch()
            wait_for_its_end()
            daemon.start()

    churn.beside(starve)
    churn.check()
