"""Who may pause which CPUs and for how long, on a modelled machine with room for several jobs."""

import signal

import pytest
from harness import ALICE, BOB, INTEL, MS, SECOND, Machine, until

pytestmark = pytest.mark.needs("cgroup2")


def node(rig, config="", **options):
    """Alice's job "a" is on CPUs 0 to 3, and Bob's job "b" on 4 and 5. Return her cgroup too."""
    machine = Machine(rig, INTEL, config, **options)
    cgroup = machine.job("a", range(4), uid=ALICE.uid, events="instructions,faults")
    machine.job("b", [4, 5], uid=BOB.uid)
    return machine, machine.daemon, cgroup


def pauses(daemon):
    return sorted((p["cpus"], p["uid"], p.get("job")) for p in daemon.status()["pauses"])


def test_an_admin_pauses_the_node_or_any_job_with_no_limit(rig):
    _, daemon, _ = node(rig, "user_max_pause = 0\n")
    for params, cpus in (({}, "0-7"), ({"job": "b"}, "4-5")):
        granted = daemon.control.call("pause.start", **params)
        assert (granted["cpus"], "limit_ns" in granted) == (cpus, False)
        assert pauses(daemon) == [(cpus, 0, params.get("job"))]
        daemon.control.call("pause.stop")
        assert pauses(daemon) == []
    assert daemon.control.refused("pause.start", job="c").name == "no-such-job"


def test_a_user_pauses_their_own_job_and_nothing_else(rig):
    _, daemon, _ = node(rig)
    alice = daemon.connect(ALICE)
    assert alice.refused("pause.start", job="b").name == "no-such-job"
    assert alice.refused("pause.start").name == "denied"
    assert pauses(daemon) == []
    granted = alice.call("pause.start", job="a")
    assert (granted["cpus"], granted["job"]) == ("0-3", "a")
    assert 3500 * SECOND < granted["limit_ns"] <= 3600 * SECOND
    assert pauses(daemon) == [("0-3", ALICE.uid, "a")]
    assert not {"pauses", "slicing"} & daemon.connect(BOB).call("status").keys()


def test_with_no_job_named_it_is_the_one_that_the_caller_runs_in(rig):
    _, daemon, cgroup = node(rig)
    step = cgroup.child("step")
    holder = daemon.pause(user=ALICE, cgroup=step)
    assert pauses(daemon) == [("0-3", ALICE.uid, "a")]
    holder.finish()
    daemon.wait_for_no_pause()
    # Running in a job does not make it one's own.
    with pytest.raises(AssertionError, match="exited without saying"):
        daemon.pause(user=BOB, cgroup=step)


def test_cpus_that_another_job_has_too_are_not_a_users_to_pause(rig):
    machine, daemon, _ = node(rig)
    alice = daemon.connect(ALICE)
    machine.job("c", [3, 6], uid=BOB.uid)
    assert alice.call("pause.start", job="a")["cpus"] == "0-2"
    alice.call("pause.stop")
    machine.job("d", INTEL.cpus, uid=BOB.uid)
    assert alice.refused("pause.start", job="a").name == "denied"


def test_a_job_that_arrives_on_paused_cpus_is_counted(rig):
    machine, daemon, _ = node(rig)
    daemon.pause("--job", "a", user=ALICE)
    cgroup = machine.job("c", [0], uid=BOB.uid, events="branches,faults")
    until(lambda: pauses(daemon) == [("1-3", ALICE.uid, "a")], "CPU 0 to be taken back")
    rig.workload(f"pin={machine.host_cpu(0)}", "gate", "faults=500", cgroup=cgroup).finish()
    totals = daemon.jobs.stop("c")["totals"]
    assert totals["branches"] == totals["faults"] >= 500


def test_a_users_pause_ends_with_their_job(rig):
    _, daemon, _ = node(rig)
    daemon.pause("--job", "a", user=ALICE)
    assert daemon.jobs.stop("a")["incomplete"] == ["paused"]
    daemon.wait_for_no_pause()


def test_only_the_holder_can_end_a_pause(rig):
    _, daemon, _ = node(rig)
    daemon.pause("--job", "a", user=ALICE)
    for user in (ALICE, BOB):
        assert daemon.connect(user).call("pause.stop") == {"held": False}
    assert pauses(daemon) == [("0-3", ALICE.uid, "a")]


def test_overlapping_pauses_end_one_by_one(rig):
    _, daemon, _ = node(rig)
    watch = daemon.watch(system=True, events="instructions", interval_ns=10 * MS)
    hers, whole = daemon.pause("--job", "a", user=ALICE), daemon.pause()
    watch.wait_for(lambda record: record.get("cpus") == "0-7", "a gap on the node")
    whole.finish()
    until(lambda: pauses(daemon) == [("0-3", ALICE.uid, "a")], "the admin's pause to end")
    watch.take(3)
    gap = watch.wait_for(lambda record: record.get("cpus") == "0-3", "a gap", len(watch.records))
    assert (gap["reason"], gap["uid"]) == ("paused", ALICE.uid)
    hers.finish()
    daemon.wait_for_no_pause()


def test_a_site_can_forbid_it(rig):
    _, daemon, _ = node(rig, "user_max_pause = 0\n")
    error = daemon.connect(ALICE).refused("pause.start", job="a")
    assert (error.name, "user_max_pause" in error.message) == ("denied", True), error


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_the_limit_is_the_total_for_a_run(rig, restart):
    machine, daemon, _ = node(rig, "user_max_pause = 1500ms\n", store=True)
    alice = daemon.connect(ALICE)
    alice.call("pause.start", job="a")
    alice.call("pause.stop")
    # However short, a pause is charged a second.
    assert alice.call("pause.start", job="a")["limit_ns"] <= 500 * MS
    daemon.wait_for_no_pause()
    if restart:
        daemon.wait_until_saved()
        daemon.restart(signal.SIGKILL)
    error = daemon.connect(ALICE).refused("pause.start", job="a")
    assert (error.name, "user_max_pause" in error.message) == ("quota", True), error
    assert daemon.connect(BOB).call("pause.start", job="b")["cpus"] == "4-5"
    daemon.jobs.stop("a")
    machine.job("a", range(4), uid=ALICE.uid)
    assert daemon.connect(ALICE).call("pause.start", job="a")["cpus"] == "0-3"


def test_a_job_that_has_not_begun_to_run_has_no_cpus_to_pause(rig):
    machine = Machine(rig, INTEL)
    machine.daemon.jobs.start("a", machine.cgroup("a", [0]), uid=ALICE.uid)
    assert machine.daemon.connect(ALICE).refused("pause.start", job="a").name == "conflict"


def test_the_other_cpus_and_the_software_events_count_on(rig):
    machine = Machine(rig, INTEL)
    daemon = machine.daemon
    params = {"uid": ALICE.uid, "events": "branches,faults"}
    cgroups = [machine.job(name, [cpu], **params) for cpu, name in enumerate("ab")]
    daemon.pause("--job", "a", user=ALICE)
    for cpu, cgroup in enumerate(cgroups):
        rig.workload(f"pin={machine.host_cpu(cpu)}", "gate", "faults=500", cgroup=cgroup).finish()
    paused, spared = daemon.jobs.stop("a"), daemon.jobs.stop("b")
    assert paused["totals"]["faults"] >= 500 and not paused["totals"]["branches"]
    assert paused["incomplete"] == ["paused"]
    assert spared["totals"]["branches"] == spared["totals"]["faults"] >= 500
    assert spared["complete"]
