"""What hpcd leaves to others, and says that it does not, on modelled machines."""

from dataclasses import replace

import pytest
from harness import ALICE, AMD, INTEL, Machine, host
from harness.models import SAPPHIRE_RAPIDS
from harness.stacks import check_stacks

pytestmark = pytest.mark.needs("cgroup2")


def holds(daemon, user=None):
    (core,) = daemon.connect(user).call("status")["counters"]
    return core["holds"]


def test_status_says_when_hpcd_holds_the_only_counter_for_an_event(rig):
    daemon = Machine(rig, SAPPHIRE_RAPIDS).daemon
    daemon.watch(system=True, events="cycles,instructions,r01c7")
    daemon.watch(pid=rig.workload("gate").pid, events="topdown-retiring")
    assert holds(daemon) == []
    assert "holds" not in daemon.ctl("status").out

    watch = daemon.watch(system=True, events="topdown-retiring,r300")
    assert holds(daemon) == holds(daemon, ALICE) == ["ref-cycles", "slots"]
    assert "and hpcd holds the only one for ref-cycles, slots\n" in daemon.ctl("status").out
    holder = daemon.pause()
    assert holds(daemon) == []
    holder.finish()
    daemon.wait_for_no_pause()
    assert holds(daemon) == ["ref-cycles", "slots"]
    watch.stop()
    assert holds(daemon) == []


@pytest.mark.engines
def test_the_topdown_events_of_jobs_that_share_a_cpu_are_exact(rig):
    """On BPF they are not read one by one, but fetched after the read of slots."""
    events = "faults,topdown-retiring,topdown-be-bound,r01c7"
    if host.usable_cpus()[:2] != [0, 1]:
        pytest.skip("CPUs 0 and 1 are not both usable")
    machine = Machine(rig, replace(INTEL, sockets=[0, 1], halves=[0, 1]))
    workloads = {}
    for job, faults in (("7", 300), ("8", 500)):
        cgroup = machine.cgroup(job, [0])
        steps = (f"pin={machine.host_cpu(0)}", "gate", f"faults={faults}", "gate")
        workloads[job] = rig.workload(*steps, cgroup=cgroup), faults
        workloads[job][0].wait_until_asleep()
        machine.daemon.jobs.start(job, cgroup, events=events)
    for workload, _ in workloads.values():
        workload.advance()
    for job, (workload, faults) in workloads.items():
        workload.wait_until_asleep()
        summary = machine.daemon.jobs.stop(job)
        (total,) = set(summary["totals"].values())
        assert faults <= total < faults + 100
        assert summary["engine"] == rig.engine, machine.daemon.process


def test_stacks_are_as_precise_as_was_asked_or_refused(rig):
    """The modelled driver has the first level alone."""
    daemon = Machine(rig, SAPPHIRE_RAPIDS).daemon
    workload = rig.workload("gate", "faults=1000")
    events = ["r08d1:u", "r10d1:up", "r20d1:uP"]
    error = daemon.control.refused(
        "watch.start", pid=workload.pid, stacks="r08d1:upp", stack_period=50
    )
    assert "cannot sample 'r08d1:upp' that way" in error.message
    watches = [daemon.watch(pid=workload.pid, stacks=event, stack_period=50) for event in events]
    workload.finish()
    chains = [{tuple(stack["chain"]) for stack in check_stacks(w.end())} for w in watches]
    # One instruction makes nearly all the faults, and a fault does not skid.
    assert chains[0] & chains[1] & chains[2]


@pytest.mark.parametrize("loaded", [True, False])
def test_doctor_says_when_amd_s_uncore_driver_is_missing(rig, loaded):
    pmus = [pmu for pmu in AMD.pmus if loaded or not pmu.name.startswith("amd_")]
    daemon = Machine(rig, replace(AMD, pmus=pmus)).daemon
    inside = ["nsenter", "--mount", "--target", daemon.process.pid]
    ctl = rig.spawn(*inside, rig.binaries.hpcctl, "--socket", daemon.socket, "doctor", "-f", "json")
    ctl.wait()
    (finding,) = (found for found in ctl.records if found["check"] == "pmu")
    assert ("modprobe amd_uncore" in finding.get("remedy", "")) != loaded
