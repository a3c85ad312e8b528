"""Allocations that fail: hpcd and hpcctl wait for the memory, and end if none comes."""

import os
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


def test_hpcctl_gives_the_whole_answer_or_says_that_memory_ran_out(rig, hit):
    mishaps, log = Mishaps(rig, spared=True), rig.new_path("log")
    workload = [rig.binaries.workload, "hits=17"]
    mishaps.daemon.ctl("run", "-f", "json", "-o", log, "-e", f"{hit},task-clock", *workload)
    chance = random.Random(seed())
    for words in (["report", "--html", "-"], ["filter", "-e", hit, "-f", "csv"]):
        argv = [*mishaps.wrapper, rig.binaries.hpcctl, *words, log]
        before = mishaps.allocations
        whole = rig.run(*argv).out
        needed, before = mishaps.allocations - before, mishaps.refused
        mishaps.refuse_every(2)
        assert rig.run(*argv).out == whole
        assert mishaps.refused - before > needed / 2
        mishaps.refill()
        for _ in range(sweep(4)):
            mishaps.run_out(chance.randrange(needed // 2, needed))
            assert "out of memory, so its output ends here" in rig.run(*argv, status=1).err
            mishaps.refill()


@pytest.mark.parametrize(
    ("last", "status"), [(signal.SIGPWR, 1), (signal.SIGKILL, 128 + signal.SIGKILL)]
)
def test_hpcctl_run_without_memory_stays_with_its_command(rig, last, status):
    """The workload ends well at SIGPWR, but the report is lost, so that is a failure."""
    mishaps = Mishaps(rig, spared=True)
    script = 'unset LD_PRELOAD; echo $$; exec "$0" signals'
    words = ["run", "-I", "10ms", "sh", "-c", script, rig.binaries.workload]
    ctl = rig.spawn(
        *mishaps.wrapper, rig.binaries.hpcctl, "--socket", mishaps.daemon.socket, *words
    )
    ctl.wait_for("ready")
    mishaps.run_out()
    ctl.wait_for("its output ends here", stderr=True)
    os.kill(ctl.pid, signal.SIGUSR1)
    ctl.wait_for("got")
    command = int(ctl.out.split()[0])
    os.kill(ctl.pid if last == signal.SIGPWR else command, last)
    assert (ctl.wait(), ctl.out) == (status, f"{command}\nready\ngot {signal.SIGUSR1:d} 0\n")
