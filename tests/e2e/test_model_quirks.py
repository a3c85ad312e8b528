"""Where a driver's word cannot be taken as it stands, on modelled machines."""

import signal
from dataclasses import replace

import pytest
from harness import AMD, HYBRID, INTEL, MS, Machine, until
from harness.models import ARM

ENERGY = "power/energy-pkg/"
STEP = 2**50
"""Far more than a box counts by itself in a test."""


def steps_in(count):
    steps, rest = divmod(count, STEP)
    assert rest < 2**40, count
    return steps


def energy_watch_from(machine, start):
    """A watch whose counter has counted that much before it began."""
    earlier = machine.daemon.watch(system=True, events=ENERGY, interval_ns=0)
    machine.offset(start)
    watch = machine.daemon.control.detach(system=True, events=ENERGY, interval_ns=20 * MS)
    earlier.client.close()
    return watch


def energy_total(machine, watch):
    summary = machine.daemon.control.call("watch.stop", watch=watch)
    assert summary["complete"] and machine.daemon.logged_stream(watch).summary == summary
    return summary["totals"][ENERGY]


def test_energy_is_counted_past_2_to_the_64(rig):
    machine = Machine(rig, HYBRID)
    watch = energy_watch_from(machine, 2**64 - STEP)
    machine.offset(3 * STEP)
    assert steps_in(energy_total(machine, watch)) == 3


@pytest.mark.parametrize("start", [2**63 + STEP, 2**64 - STEP], ids=["2^63", "2^64"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_restart_adds_nothing_to_a_large_count_of_energy(rig, start, number):
    machine = Machine(rig, HYBRID, store=True)
    watch = energy_watch_from(machine, start)
    machine.daemon.wait_until_saved()
    with machine.daemon.frozen():
        machine.offset(3 * STEP)
    machine.daemon.restart(number)
    assert steps_in(energy_total(machine, watch)) == 3


@pytest.mark.parametrize(("model", "meters"), [(AMD, 2), (INTEL, 4)], ids=["amd", "intel"])
def test_a_package_with_two_dies_has_one_meter_on_amd_and_two_on_intel(rig, model, meters):
    dies = [0, 2, 4, 6] if model is AMD else [0, 1, 2, 3]
    pmus = [replace(pmu, cpus=dies) if pmu.name == "power" else pmu for pmu in model.pmus]
    machine = Machine(rig, replace(model, pmus=pmus), store=True)
    watch = machine.daemon.control.detach(system=True, events=ENERGY, interval_ns=20 * MS)
    with machine.daemon.frozen():
        machine.offset(STEP)
    machine.daemon.restart()
    assert steps_in(energy_total(machine, watch)) == meters


@pytest.mark.needs("x86")
@pytest.mark.parametrize(
    ("name", "boxes"),
    [
        ("UNC_M_CAS_COUNT.RD", INTEL.boxes("uncore_imc")),
        ("skx_unc_imc0::UNC_M_CAS_COUNT:RD", ["uncore_imc_0"]),
    ],
    ids=["all", "one"],
)
def test_a_vendor_s_name_counts_every_box_unless_it_names_one(rig, name, boxes):
    machine = Machine(rig, INTEL, env={"LIBPFM_FORCE_PMU": "skx_unc_imc0", "HPCD_PMU_EVENTS": ""})
    watch = machine.daemon.watch(system=True, events=name, per_cpu=True, interval_ns=20 * MS)
    assert [counter[:3] for counter in machine.counters()] == sorted(
        (INTEL.type(box), 0x304, cpu) for box in boxes for cpu in (0, 1)
    )
    assert set(watch.stop().by_row(name)) == {(socket, box) for socket in (0, 1) for box in boxes}


def test_an_arm_event_that_the_cpu_lacks_is_null(rig):
    machine = Machine(rig, ARM)
    workload = rig.workload("gate", "faults=300")
    lacking = ["r34", "r4009", "armv8_pmuv3_0/event=0x21/", "r10036", "MISS_ITLB"]
    # The kernel has no alias for the last three on any CPU, so nothing can be told of them.
    counted = ["r8", "r4005", "r70", "r80c1", "r4007"]
    watch = machine.daemon.watch(pid=workload.pid, events=["@cache", *lacking, *counted])
    workload.finish()
    stream = watch.end()
    lacking += ["l2_accesses", "l2_misses", "llc_accesses", "llc_misses"]
    assert {name for name, total in stream.totals.items() if total is None} == set(lacking)
    assert {stream.events[name]["unavailable"] for name in lacking} == {
        "this CPU's PMU has no such event"
    }
    assert stream.summary["metrics"] == {
        "l1d_miss_ratio": 1,
        "l2_miss_ratio": None,
        "llc_miss_ratio": None,
    }


@pytest.mark.needs("cgroup2")
def test_an_event_whose_driver_comes_later_is_not_taken_for_whole(rig):
    machine = Machine(rig, INTEL, store=True)
    power, aside = machine.folder / "devices/power", machine.folder / "power"
    jobs, cgroup = machine.daemon.jobs, rig.subtree / "job"
    power.rename(aside)
    jobs.start("j", cgroup, events=f"cs,{ENERGY}")
    cgroup.make()
    until(lambda: jobs.show("j")["totals"]["cs"] is not None, "the cgroup to be counted")
    cgroup.remove()
    until(lambda: jobs.running()["j"]["state"] == "idle", "the cgroup to go")
    assert jobs.show("j")["complete"]
    aside.rename(power)
    machine.daemon.restart()
    assert jobs.stop("j")["incomplete"] == ["restart"]
