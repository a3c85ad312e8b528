"""Recovery from the log does not rest on the order of a record's keys."""

import json
import os
import random
import signal

import pytest
from harness.mishaps import Mishaps

pytestmark = pytest.mark.engines


def shuffle_keys(log):
    """Any order but the daemon's own, in which `type` and `watch` come first."""
    shuffler, lines = random.Random(1), []
    for line in log.read_text().split("\n")[:-1]:
        members = list(json.loads(line).items())
        while members[0][0] == "type" or members[1][0] == "watch":
            shuffler.shuffle(members)
        lines.append(json.dumps(dict(members)) + "\n")
    log.write_text("".join(lines))


def test_a_crash_is_recovered_from_a_shuffled_log(rig, hit):
    cgroups = f"job_discovery = yes\njob_cgroups = {rig.subtree.name}/job_%j\n"
    mishaps = Mishaps(rig, f"{cgroups}job_events = {hit}\njob_interval = 5ms\n", store=True)
    mishaps.refuse_spills()
    daemon, top = mishaps.daemon, rig.subtree
    jobs, stall = daemon.jobs, daemon.state_dir / "state.new"
    jobs.step(top / "job_early", 1)
    ended = [jobs.stop("early")]
    saved = jobs.make(top / "job_saved")
    # From here on the state's disk hangs, so that only the log tells what happens.
    with daemon.down():
        os.mkfifo(stall)
    jobs.work(saved, 20)
    jobs.work(jobs.make(top / "job_unsaved"), 300)
    jobs.step(top / "job_late", 4000)
    ended.append(jobs.stop("late"))
    totals = {"saved": 20, "unsaved": 300}
    watches = {job: jobs.show(job)["watch"] for job in totals}
    for job, total in totals.items():
        daemon.wait_for_logged(watches[job], hit, total)

    with daemon.down(signal.SIGKILL):
        stall.unlink()
        shuffle_keys(daemon.log_dir / "hpcd.jsonl")
    assert jobs.history() == ended[::-1]
    for job, total in totals.items():
        summary = jobs.stop(job)
        assert (summary["watch"], summary["totals"]) == (watches[job], {hit: total})
        assert daemon.logged_stream(watches[job]).totals == {hit: total}
    assert len({record["watch"] for record in daemon.log()}) == 4
