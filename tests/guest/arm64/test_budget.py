"""More events than counters, and the half of the counters that hpcd leaves to others."""

import pytest
from arm_pmu import SHIPPED_CONFIG, instructions, perf_stat
from harness import ALICE, MS

pytestmark = [pytest.mark.needs("exact-guest"), pytest.mark.usefixtures("users_may_count")]

TWELVE = instructions(12)
TURNS = 200_000_000
BRIEF = 50_000_000


def assert_estimates(summary, events, total, coverage):
    assert summary["complete"], summary
    assert summary["coverage"] == dict.fromkeys(events, pytest.approx(coverage, rel=0.2))
    # Together the events had as many counters as the coverage claims, and no more.
    assert sum(summary["coverage"].values()) == pytest.approx(len(events) * coverage, rel=0.02)
    assert {e: summary["totals"][e] for e in events} == dict.fromkeys(
        events, pytest.approx(total, rel=0.01)
    )


def run_job(rig, daemon, cgroup, events, turns=TURNS):
    daemon.jobs.start("7", cgroup, events=events, interval_ns=0)
    rig.workload("gate", f"loop={turns}", cgroup=cgroup).finish_quietly()
    summary = daemon.jobs.stop("7")
    assert summary["engine"] == daemon.engine
    return summary


def test_the_budget_is_three_of_six(daemon):
    (counters,) = daemon.status()["counters"]
    assert (counters["general"], counters["budget"]) == (6, 3)


def test_twelve_events_for_a_process_share_all_six_counters(rig, daemon):
    workload = rig.workload("gate", f"loop={TURNS}")
    watch = daemon.watch(pid=workload.pid, events=TWELVE, interval_ns=200 * MS)
    watch.take(1)  # which may be too short for each group to have a turn
    workload.finish_quietly()
    assert_estimates(watch.end().summary, TWELVE, 2 * TURNS, 6 / 12)


@pytest.mark.parametrize(("budget", "counters"), [("50%", 3), ("100%", 6), ("2", 2)])
@pytest.mark.engines
def test_twelve_events_for_a_job_share_the_budget(rig, cgroup, budget, counters):
    daemon = rig.daemon(f"counter_budget = {budget}\n")
    summary = run_job(rig, daemon, cgroup, TWELVE)
    assert_estimates(summary, TWELVE, 2 * TURNS, counters / 12)


def test_twelve_events_for_the_system_share_the_budget(rig, daemon):
    # A CPU that is never idle executes one instruction a nanosecond, whoever runs and in any mode.
    events = [event.removesuffix(":u") for event in TWELVE]
    workload = rig.workload("gate", f"loop={100 * TURNS}")
    workload.release()
    watch = daemon.watch(system=True, events=events, interval_ns=200 * MS, samples=4)
    assert daemon.status()["slicing"] == "0"
    stream = watch.end()
    workload.kill()
    # The first may be too short for each group to have a turn.
    samples = stream.samples[1:]
    assert len(samples) == 3
    for sample in samples:
        assert sample["counts"] == dict.fromkeys(events, pytest.approx(sample["dt_ns"], rel=0.01))
    assert stream.summary["coverage"] == dict.fromkeys(events, pytest.approx(3 / 12, rel=0.2))
    assert stream.summary["complete"]
    assert daemon.status()["slicing"] == ""


@pytest.mark.engines
def test_a_job_that_sleeps_between_bursts_is_scaled_by_its_own_time(rig, daemon, cgroup):
    daemon.jobs.start("7", cgroup, events=instructions(6), interval_ns=0)
    bursts = ["loop=5000000", "nap=23"] * 30
    rig.workload("gate", *bursts, cgroup=cgroup).finish_quietly()
    totals = daemon.jobs.stop("7")["totals"]
    assert totals == dict.fromkeys(instructions(6), pytest.approx(300_000_000, rel=0.01))


@pytest.mark.engines
def test_the_system_and_a_job_have_one_budget_between_them(rig, daemon, cgroup):
    theirs, ours = TWELVE[:3], TWELVE[3:6]
    watch = daemon.watch(system=True, events=theirs, interval_ns=0)
    assert_estimates(run_job(rig, daemon, cgroup, ours), ours, 2 * TURNS, 1 / 2)
    assert watch.stop().summary["coverage"] == dict.fromkeys(theirs, pytest.approx(0.5, abs=0.1))


@pytest.mark.engines
def test_a_job_is_exact_again_when_the_other_claim_has_gone(rig, daemon, cgroup):
    other = daemon.watch(system=True, events=TWELVE[3:], interval_ns=0)
    workload = rig.workload("gate", f"loop={BRIEF}", "gate", f"loop={BRIEF}", cgroup=cgroup)
    daemon.jobs.start("7", cgroup, events=TWELVE[:3], interval_ns=0)
    workload.advance()
    other.stop()
    later = daemon.watch(job="7", interval_ns=0)
    workload.finish_quietly()
    summary = later.stop().summary
    assert "coverage" not in summary
    assert summary["totals"] == dict.fromkeys(TWELVE[:3], pytest.approx(2 * BRIEF, abs=5000))


def test_a_raised_budget_counts_six_events_exactly_after_a_reload(rig, daemon, cgroup):
    daemon.reload("counter_budget = 100%\n")
    summary = run_job(rig, daemon, cgroup, TWELVE[:6], BRIEF)
    assert "coverage" not in summary
    assert summary["totals"] == dict.fromkeys(TWELVE[:6], pytest.approx(2 * BRIEF, abs=5000))


@pytest.mark.engines
def test_slicing_goes_on_after_a_restart(rig, cgroup):
    daemon = rig.daemon(store=True)
    daemon.jobs.start("7", cgroup, events=TWELVE, interval_ns=0)
    # Each loop can begin and end within a group's turn, which must be little beside the whole.
    workload = rig.workload(*["gate", f"loop={TURNS // 2}"] * 2, cgroup=cgroup)
    workload.advance()
    with daemon.down():
        assert perf_stat(rig, 3, BRIEF // 10) == 100
    workload.finish_quietly()
    assert_estimates(daemon.jobs.stop("7"), TWELVE, 2 * TURNS, 3 / 12)


class TestAUsersOwnProfiler:
    @pytest.fixture
    def daemon(self, rig, cgroup):
        """With Alice's job running, and as shipped but that the budget alone makes room."""
        daemon = rig.daemon(SHIPPED_CONFIG.read_text() + "give_way = no\n")
        daemon.node_watch()
        daemon.jobs.start("7", cgroup, uid=ALICE.uid)
        return daemon

    @pytest.mark.engines
    def test_three_events_run_all_the_time_and_so_do_hpcds(self, rig, daemon, cgroup):
        assert perf_stat(rig, 3, BRIEF, cgroup) == 100
        summary = daemon.jobs.stop("7")
        assert summary["totals"]["instructions"] > 2 * BRIEF
        assert summary["complete"] and "coverage" not in summary

    @pytest.mark.engines
    def test_three_events_run_all_the_time_while_hpcd_slices(self, rig, daemon, cgroup):
        daemon.watch(system=True, events=TWELVE)
        daemon.watch(cgroup=cgroup.name, events=[*TWELVE[:4], "cycles:u"])
        assert daemon.status()["slicing"] == "0"
        assert perf_stat(rig, 3, 2 * BRIEF, cgroup) == 100

    @pytest.mark.engines
    def test_six_events_run_only_under_a_pause(self, rig, daemon, cgroup):
        assert perf_stat(rig, 6, BRIEF // 10, cgroup) == 0
        holder = daemon.pause(user=ALICE, cgroup=cgroup)
        assert perf_stat(rig, 6, BRIEF, cgroup) == 100
        holder.finish()
        daemon.wait_for_no_pause()
        assert perf_stat(rig, 6, BRIEF // 10, cgroup) == 0

    def test_the_counters_are_free_from_the_commands_first_instruction(self, rig, daemon):
        daemon.watch(system=True, events=TWELVE)
        group = "{" + ",".join(instructions(6)) + "}"
        command = ["perf", "stat", "-x,", "-e", group, rig.binaries.workload, f"loop={BRIEF}"]
        assert daemon.ctl("pause", "--", *command).err.count(",100.00,") == 6

    def test_a_raised_budget_is_at_its_expense(self, rig, daemon, cgroup):
        daemon.reload(daemon.config.read_text() + "counter_budget = 100%\n")
        daemon.watch(system=True, events=TWELVE[:3])
        assert daemon.status()["slicing"] == ""
        assert perf_stat(rig, 3, BRIEF // 10, cgroup) == 0
