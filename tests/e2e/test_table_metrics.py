"""Every metric in perf's tables on each modelled CPU, against a second evaluation."""

import math
import random

import pytest
from harness import Machine, host, models
from harness.cluster import Reporter, job_stream
from harness.perf_metrics import TSC_GHZ, Tables, key_of

FOLDERS = {
    "skylake": "x86/skylakex",
    "ice-lake": "x86/icelakex",
    "sapphire-rapids": "x86/sapphirerapids",
    "zen2": "x86/amdzen2",
    "zen3": "x86/amdzen3",
    "zen4": "x86/amdzen4",
    "zen5": "x86/amdzen5",
    "grace": "arm64/arm/neoverse-n2-v2",
}
"""Linux 6.12 has no metrics for the other models."""
AT_ONCE = 48
NODES, SECONDS = 2, 60


def made_up_job(plan, job, chance):
    """Two nodes' streams with the plan's formulas, and their counts summed."""
    records, sums = [], {}
    names = [event["name"] for event in plan["events"]]
    for node in range(NODES):
        header, *_, summary = job_stream(f"n{node}", job=job, ticks=1, interval_s=SECONDS)
        totals = {name: chance.randrange(1, 10 ** chance.randint(6, 10)) for name in names}
        about = {"events": plan["events"], "formulas": plan["formulas"]}
        del summary["cpu_totals"]
        records += [header | about, summary | about | {"totals": totals, "seq": 1}]
        for name, count in totals.items():
            sums[key_of(name)] = sums.get(key_of(name), 0) + count
    return records, sums


def check(tables, name, found, counts, seconds):
    expected = tables.value(name, counts, seconds)
    assert found == (None if math.isnan(expected) else pytest.approx(expected, rel=1e-5)), name


@pytest.mark.needs("tables")
@pytest.mark.parametrize("cpu", FOLDERS)
def test_the_metrics_plan_and_agree_with_a_second_evaluation(rig, cpu):
    arch, folder = FOLDERS[cpu].split("/", 1)
    tables = Tables(host.tables() / "arch" / arch, folder, models.SERVERS[cpu])
    machine = Machine(rig, models.SERVERS[cpu])
    daemon, cpuinfo = machine.daemon, machine.folder / "cpuinfo"
    cpuinfo.write_text(cpuinfo.read_text().replace("modelled CPU", f"CPU @ {TSC_GHZ}GHz"))
    listed = daemon.control.call("events.list", pattern="metric:*")["events"]
    names = [item["name"] for item in listed if item["kind"] == "metric"]
    assert names and {name.lower() for name in names} == {
        f"metric:{name}" for name in tables.metrics
    }

    chance = random.Random(cpu)
    refused, for_a_node, agreed = {}, set(), set()
    for first in range(0, len(names), AT_ONCE):
        chosen = names[first : first + AT_ONCE]
        plan = daemon.control.call("events.explain", events=chosen, target="system")
        records, counts = made_up_job(plan, "7", chance)
        results = Reporter(rig).json(records)["metrics"]
        for formula in (f for f in plan["formulas"] if f"metric:{f['name']}" in chosen):
            name = formula["name"]
            assert formula["unit"] == tables.unit(name)
            if "unavailable" in formula:
                refused[name] = formula["unavailable"]
            elif "whole_node(" in formula["formula"]:
                assert results[name] is None
                for_a_node.add(name)
            else:
                check(tables, name, results[name], counts, SECONDS)
                agreed.add(name)

    # Only the daemon works these out. Each of the model's boxes counts nanoseconds.
    for name in for_a_node:
        summary = daemon.watch(system=True, events=f"metric:{name}").stop().summary
        counts = {key_of(event): count for event, count in summary["totals"].items()}
        check(tables, name, summary["metrics"][name], counts, summary["elapsed_ns"] / 1e9)

    print(f"{cpu}: {len(agreed | for_a_node)} of {len(names)} agree; unavailable: {refused}")
    assert len(agreed | for_a_node) + len(refused) == len(names)
    assert len(refused) <= 0.05 * len(names), refused


@pytest.mark.needs("tables")
def test_the_frequency_is_that_of_one_core_however_many_are_counted(rig):
    machine = Machine(rig, models.INTEL)
    cpuinfo = machine.folder / "cpuinfo"
    cpuinfo.write_text(cpuinfo.read_text().replace("modelled CPU", "CPU @ 2.5GHz"))
    name = "tma_info_system_core_frequency"
    plan = machine.daemon.control.call("events.explain", events=f"metric:{name}", target="system")
    records, _ = made_up_job(plan, "7", random.Random(0))
    # On each node, 64 threads run at 3 GHz.
    rates = {"CPU_CLK_UNHALTED.THREAD": 3_000_000_000}
    for summary in records[1::2]:
        summary["totals"] = {
            event: 64 * SECONDS * rates.get(key_of(event), 2_500_000_000)
            for event in summary["totals"]
        }
    assert Reporter(rig).json(records)["metrics"][name] == pytest.approx(3)
