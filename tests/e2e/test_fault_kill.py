"""kill -9 at seeded moments, while jobs start, run and end."""

import random
import signal
import time
from pathlib import Path

import pytest
from harness import MS, until
from harness.churn import Churn
from harness.mishaps import Mishaps, seed, sweep

pytestmark = pytest.mark.needs("cgroup2")

# A start on BPF takes three times as long, nearly all of it before any state is read.
KILLS = {"perf": 140, "bpf": 60}


@pytest.mark.engines
def test_kills_at_random_moments_lose_nothing_and_repeat_nothing(rig, hit):
    config = Churn.config(rig, hit)
    daemon = rig.daemon(config, store=True)
    churn, chance = Churn(rig, daemon, hit, seed()), random.Random(seed())

    def kill():
        start_s = 0.0
        for turn in range(sweep(KILLS[rig.engine])):
            daemon.stop(signal.SIGKILL)
            # So that the log is by turns well ahead of the state, and behind the ticks.
            daemon.config.write_text(f"{config}\nlog_delay = {turn % 2}s\n")
            # The sleeps choose the next moment: within a start, or in the work after it.
            if start_s and chance.random() < 0.3:
                daemon.launch()
                time.sleep(chance.uniform(0.7, 1) * start_s)
                continue
            began = time.monotonic()
            daemon.start()
            start_s = time.monotonic() - began
            time.sleep(chance.uniform(0, 0.2) ** 2)
        daemon.restart(signal.SIGKILL)

    churn.beside(kill)
    assert churn.check() > 4


@pytest.mark.engines("perf")
@pytest.mark.parametrize("witness", ["inotify", "store", "log"])
def test_a_cgroup_that_was_counted_and_never_saved_marks_its_job(rig, hit, witness):
    mishaps = Mishaps(rig, f"job_events = {hit}", store=True)
    mishaps.refuse_spills()
    daemon, cgroup = mishaps.daemon, rig.subtree / "job"
    watch = daemon.jobs.start("7", cgroup, interval_ns=5 * MS if witness == "log" else 0)["watch"]
    daemon.jobs.step(cgroup, 100)
    daemon.jobs.start("other", rig.subtree / "other")
    daemon.wait_until_saved()
    with mishaps.hung(daemon.state_dir):
        daemon.jobs.start("unsaved", rig.subtree / "unsaved")
        mishaps.wait_for_hanging()
        stored = set(daemon.store.names())
        cgroup.make()
        until(lambda: daemon.jobs.running()["7"]["attached"], "the cgroup to be counted")
        daemon.jobs.work(cgroup, 20)
        (vault,) = set(daemon.store.names()) - stored
        if witness == "log":
            daemon.wait_for_logged(watch, hit, 120)
        if witness != "inotify":
            daemon.jobs.remove(cgroup)
        daemon.stop(signal.SIGKILL)
    if witness != "store":
        daemon.store.forget(vault)
    if witness == "inotify":
        cgroup.remove()
    # The first daemon to know is killed before it can tell.
    with mishaps.hung(daemon.log_dir.parent):
        daemon.start()
        daemon.stop(signal.SIGKILL)
    daemon.start()
    summary = daemon.jobs.stop("7")
    assert summary["totals"] == {hit: 120 if witness == "log" else 100}
    assert summary["incomplete"] == ["restart"]
    assert daemon.jobs.stop("other")["incomplete"] == ["no-cgroup"]


@pytest.mark.engines
def test_a_job_whose_last_counts_were_read_and_never_written_is_whole(rig, cgroup, hit):
    mishaps = Mishaps(rig, Churn.config(rig, hit), store=True)
    daemon = mishaps.daemon
    daemon.jobs.start("7", cgroup, interval_ns=0)
    daemon.wait_until_saved()
    with mishaps.hung(daemon.log_dir.parent):
        daemon.jobs.work(cgroup, 100)
        daemon.jobs.remove(cgroup)
        daemon.control.call("job.stop", job="7")
        daemon.stop(signal.SIGKILL)
    daemon.start()
    summary = daemon.jobs.stop("7")
    assert (summary["totals"], summary["complete"]) == ({hit: 100}, True)


@pytest.mark.engines
def test_a_cgroup_that_goes_while_its_job_is_being_resumed_is_read_and_let_go(rig, hit):
    mishaps = Mishaps(rig, Churn.config(rig, hit), store=True)
    daemon, cgroup = mishaps.daemon, rig.subtree / "job_7"
    daemon.jobs.work(daemon.jobs.make(cgroup), 100)
    daemon.wait_until_saved()
    daemon.stop(signal.SIGKILL)

    def has_it_open_after_a_step():
        refused = mishaps.refused
        mishaps.run_out(after=40, hurry=False)
        until(lambda: mishaps.refused > refused + 1, "hpcd to wait for memory")
        links = Path(f"/proc/{daemon.process.pid}/fd").iterdir()
        return any(link.resolve() == cgroup.path for link in links)

    # A lack of memory holds it still, just after it has found the cgroup again.
    mishaps.run_out(hurry=False)
    daemon.launch()
    while not has_it_open_after_a_step():
        pass
    daemon.jobs.work(cgroup, 20)
    cgroup.remove()
    mishaps.refill()
    daemon.process.wait_for("listening on", stderr=True)
    assert not daemon.jobs.running()["7"]["attached"]
    assert daemon.jobs.stop("7")["totals"] == {hit: 120}
