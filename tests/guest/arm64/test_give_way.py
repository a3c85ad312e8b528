"""hpcd gives way, unasked, to a job's own counters that do not fit beside its own.

As shipped it holds the cycle counter and one of the six others, or on the perf engine three.
"""

import signal

import pytest
from arm_pmu import SHIPPED_CONFIG, go_first, hold_six, instructions, perf_stat
from harness import ALICE, parse_lines
from harness.library import GROUP, Caller, counts

pytestmark = [pytest.mark.needs("exact-guest"), pytest.mark.usefixtures("users_may_count")]

TURNS = 10_000_000
SIX = ",".join(instructions(6))


def start(rig, cgroup, **options):
    daemon = rig.daemon(SHIPPED_CONFIG.read_text(), **options)
    assert daemon.status()["give_way"] == {"on": True}
    daemon.node_watch()
    go_first(daemon)
    return daemon, daemon.jobs.start("7", cgroup, uid=ALICE.uid)["watch"]


def given_way(daemon):
    return [(p["job"], p["cpus"]) for p in daemon.status()["pauses"] if p["automatic"]]


def in_job(rig, cgroup, *command, env=None):
    return rig.workload("gate", "exec", *command, user=ALICE, cgroup=cgroup, env=env)


def work(rig, cgroup):
    rig.workload("gate", f"loop={TURNS}", cgroup=cgroup).finish_quietly()


def counted(samples):
    return sum(sample["counts"]["instructions"] or 0 for sample in samples)


@pytest.mark.engines
def test_perf_stat_has_all_six_counters_and_hpcd_comes_back(rig, cgroup):
    daemon, watch = start(rig, cgroup)
    assert perf_stat(rig, 5 if daemon.engine == "bpf" else 3, TURNS // 10, cgroup) == 100
    # Those of somebody who is in no job are no reason either.
    assert perf_stat(rig, 6, TURNS // 10) == 0
    assert daemon.jobs.show("7")["complete"]

    assert perf_stat(rig, 6, 5 * TURNS, cgroup) == 100
    daemon.wait_for_no_pause()
    work(rig, cgroup)
    summary = daemon.jobs.stop("7")
    stream = daemon.logged_stream(watch)
    assert summary["incomplete"] == ["paused"], stream.samples
    assert {(g["reason"], g["cpus"], g["automatic"]) for g in stream.gaps} == {
        ("paused", "0", True)
    }
    paused = {gap["seq"] - 1 for gap in stream.gaps}
    during = [s for s in stream.samples if s["seq"] in paused and s["counts"]["task-clock"]]
    assert {sample["counts"]["instructions"] for sample in during} == {None}
    assert sum(sample["counts"]["task-clock"] for sample in during) >= 10 * TURNS
    assert counted(s for s in stream.samples if s["seq"] > max(paused)) >= 2 * TURNS
    assert "a job's own program" in daemon.ctl("report", "--job", "7").out


def test_hpcctl_run_and_the_library_have_them_too(rig, cgroup):
    daemon, _ = start(rig, cgroup)
    caller = Caller(rig)

    def call(events, steps, *wrapper):
        steps = f"open {events} {GROUP} {steps}".split()
        return in_job(rig, cgroup, *wrapper, caller.program, *steps, env=caller.env)

    def lines(process):
        process.finish()
        return parse_lines(process.out.removeprefix("ready\n"))

    # The library finds out how many counters there are by opening too many.
    lines(call("instructions", "read"))
    assert daemon.jobs.show("7")["complete"]

    (count,) = counts(lines(call(SIX, f"loop {TURNS} read")), instructions(6)[-1])
    assert count > 2 * TURNS
    daemon.wait_for_no_pause()

    # Three of its own, and three that it has inherited.
    three = ",".join(instructions(3))
    both = call(three, f"loop {TURNS} read", "perf", "stat", "-x,", "-e", three)
    assert counts(lines(both), instructions(3)[-1])[0] > 2 * TURNS
    daemon.wait_for_no_pause()

    ctl = [rig.binaries.hpcctl, "--socket", daemon.socket, "run", "-e", SIX, "-f", "json", "--"]
    run = in_job(rig, cgroup, *ctl, rig.binaries.workload, f"loop={TURNS}")
    run.finish()
    summary = parse_lines(run.err)[-1]
    assert summary["complete"] and "coverage" not in summary, summary
    assert min(summary["totals"].values()) > 2 * TURNS
    daemon.wait_for_no_pause()


def test_across_restarts_and_until_the_program_is_killed(rig, cgroup):
    daemon, _ = start(rig, cgroup, store=True)
    perf = hold_six(rig, cgroup)
    assert given_way(daemon) == [("7", "0")]
    assert "(job 7) to give way to its own counters" in daemon.ctl("status").out
    daemon.wait_until_saved()
    daemon.restart(signal.SIGKILL)
    assert given_way(daemon) == [("7", "0")]
    perf.finish()
    assert perf.err.count(",100.00,") == 6, perf
    daemon.wait_for_no_pause()

    perf = hold_six(rig, cgroup)
    assert given_way(daemon) == [("7", "0")]
    with daemon.down():
        perf.kill()
    daemon.wait_for_no_pause()
    before = daemon.jobs.show("7")["totals"]["instructions"]
    work(rig, cgroup)
    assert daemon.jobs.show("7")["totals"]["instructions"] >= before + 2 * TURNS

    hold_six(rig, cgroup)
    assert given_way(daemon) == [("7", "0")]
    daemon.reload(SHIPPED_CONFIG.read_text() + "give_way = no\n")
    daemon.wait_for_no_pause()
    assert "no: hpcd.conf has give_way = no" in daemon.ctl("status").out
    assert daemon.jobs.stop("7")["incomplete"] == ["paused"]
