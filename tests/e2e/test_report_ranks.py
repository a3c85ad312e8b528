"""hpcctl report on ranks: made-up jobs of a minute, in which each rank has a CPU."""

import itertools
import json
import random

import pytest
from harness import SECOND
from harness.cluster import Reporter, job_stream, names, usage

MINUTE = 60 * SECOND
BOTH = {"rank-imbalance", "mpi-wait"}
OFF_CPU = ["io.blocked_ns", "time.queued_ns", "time.gpu_asleep_ns", "time.samples"]


@pytest.fixture
def report(rig):
    return Reporter(rig)


def launch(shares, first=0, *, cpus=None, samples=400, start_s=0, end_s=60, **others):
    """`shares` are of each rank's time in MPI. The others are by its index: shares in which it was
    `queued`, `blocked` or `asleep`, or of CPU time that is `unknown`; and its `threads`."""
    indices, ns = range(len(shares)), (end_s - start_s) * SECOND

    def of(name, default=0):
        return [others.get(name, {}).get(i, default) for i in indices]

    queued, blocked = of("queued"), of("blocked")
    ready = [1 - blocked[i] - of("asleep")[i] if others else 1 for i in indices]
    cpu = [ready[i] - queued[i] for i in indices]
    mpi = [shares[i] * cpu[i] / ready[i] for i in indices]
    times = {
        "elapsed_ns": [1] * len(shares),
        "useful_ns": [cpu[i] - mpi[i] for i in indices],
        "unknown_ns": of("unknown"),
        "main_queued_ns": queued,
        "main_blocked_ns": blocked,
        **dict.fromkeys(["cpu_ns", "main_cpu_ns"], cpu),
        **dict.fromkeys(["mpi_ns", "main_mpi_ns"], mpi),
    }
    measured = {
        name: {"unit": ns // 10000, "values": [round(10000 * share) for share in values]}
        for name, values in times.items()
    }
    measured["threads"] = {"unit": 1, "values": of("threads", 1)}
    measured["effective_samples"] = {"unit": 1, "values": [samples] * len(shares)}
    return {
        "program": "app",
        "runs": 1,
        "start_ns": start_s * SECOND,
        "end_ns": end_s * SECOND,
        "numbers": [first + i for i in indices],
        "cpus": cpus or [str(i) for i in indices],
        "measured": measured,
    }


def node(*launches, host="n1", cpus=None, mpi=None, ranks=None, busy=1, **summary):
    cpus = cpus or len(launches[0]["numbers"])
    columns = [each["measured"]["mpi_ns"] for each in launches]
    mpi_ns = sum(column["unit"] * sum(column["values"]) for column in columns)
    mpi_ns = int(mpi * cpus * MINUTE) if mpi else mpi_ns
    measured = dict.fromkeys([f"time.{n}_ns" for n in ("kernel", "openmp", "gpu", "unknown")], 0)
    measured |= {"time.mpi_ns": mpi_ns, "time.computing_ns": int(busy * cpus * MINUTE) - mpi_ns}
    measured |= dict.fromkeys(OFF_CPU, 0)
    described = [
        {"name": name, "unit": "ns" if name.endswith("_ns") else "count", "kind": "sum"}
        for name in measured
    ]
    summary |= {"measurements": described, "measured": measured, "measured_ns": MINUTE}
    summary["ranks"] = {"launches": launches, "left_out_cpu_ns": 0, **(ranks or {})}
    return job_stream(host, cpus=cpus, ticks=1, interval_s=60, busy=lambda *_: busy, **summary)[-1:]


def cluster(*shares):
    firsts = itertools.accumulate(map(len, shares), initial=0)
    return [node(launch(each, next(firsts)), host=f"n{i}")[0] for i, each in enumerate(shares, 1)]


def words(finding):
    return f"{finding['evidence']} {finding['next']}"


@pytest.mark.parametrize(
    "ranks",
    [
        launch([0.05, 0.1, 0.08, 0.12]),
        launch([0.3, 0.4, 0.35, 0.45]),
        launch([0, 0.35, 0.3, 0.35], asleep={0: 0.99}),
    ],
    ids=["computes", "communicates", "master-sleeps"],
)
def test_a_healthy_launch_passes(report, ranks):
    found = report.json(node(ranks))
    assert (names(found), BOTH - set(names(found, "passed"))) == ([], set())


@pytest.mark.parametrize(
    ("slow", "said"),
    [
        ({}, "It computed for 54.0 s, and the mean rank for 36.0 s. Divide the work"),
        ({"queued": {2: 0.45}}, "other work had that rank's CPU"),
        ({"blocked": {2: 0.4}}, "blocked in I/O for 40%"),
        ({"asleep": {2: 0.4}}, "It slept for 40%"),
    ],
)
def test_the_slow_rank_is_named_with_its_cause(report, slow, said):
    found = report.json(node(launch([0.5, 0.5, 0.1, 0.5], **slow)))
    (finding,) = found["findings"]
    assert finding["finding"] == "rank-imbalance"
    assert "wait for rank 2. It spent 10% of its time in MPI, and the other 3 ranks 50%." in words(
        finding
    )
    assert said in words(finding)
    assert finding["cost_ns"] == pytest.approx(3 * 0.4 * MINUTE, rel=0.01)
    assert [rank["waiting"] for rank in found["ranks"]] == pytest.approx(
        [0.5, 0.5, 0.1, 0.5], abs=1e-3
    )


def test_a_slow_node_is_told_from_a_slow_rank(report):
    waiting = [0.5] * 4
    found = report.json(cluster(waiting, [0.1, 0.08, 0.1, 0.1], waiting))
    (only,) = found["launches"]
    assert [only[key] for key in ("ranks", "nodes", "slowest_rank", "slowest_node")] == [
        12,
        3,
        5,
        "n2",
    ]
    assert "rank 5 on n2" in words(found["findings"][0])
    assert "--exclude=n2" in words(found["findings"][0])
    (finding,) = report.json(cluster(waiting, [0.5, 0.08, 0.5, 0.5], waiting))["findings"]
    assert "Divide the work" in finding["next"]


def test_ranks_that_all_wait_get_mpi_wait_alone(report):
    (finding,) = report.json(node(launch([0.8, 0.75, 0.85, 0.8])))["findings"]
    assert (finding["finding"], "--stacks" in finding["command"]) == ("mpi-wait", True)
    assert finding["cost_ns"] == pytest.approx(3.2 * MINUTE)
    assert names(report.json(node(launch([0.05, 0.9, 0.9, 0.9])))) == ["rank-imbalance"]


@pytest.mark.parametrize(
    ("stream", "check", "why"),
    [
        (node(launch([0.1, 0.5], samples=10)), "rank-imbalance", "too few samples"),
        (node(launch([0.55, 0.55], samples=50)), "mpi-wait", "too few samples"),
        (node(launch([0.7, 0.7], queued={0: 0.25, 1: 0.25})), "mpi-wait", "waited for CPUs"),
        (node(launch([0, 0.4, 0.4], unknown={0: 1})), "rank-imbalance", "not sampled"),
        (node(cpus=4, mpi=0.8), "mpi-wait", "do not tell its ranks apart"),
        (node(launch([0, 0]), time_unchecked="linked statically"), "mpi-wait", "statically"),
    ],
)
def test_unsound_numbers_neither_accuse_nor_pass(report, stream, check, why):
    found = report.json(stream)
    assert names(found) == []
    assert why in next(each["why"] for each in found["unchecked"] if each["finding"] == check)


def test_two_ranks_on_one_cpu_are_oversubscribed_and_mapped(report):
    cpus = ["0", "1", 1, "3", "4", "5", "6", "7"]
    shares = [0.55, 0.1, 0.1, *[0.55] * 5]
    stream = node(launch(shares, cpus=cpus, queued={1: 0.5, 2: 0.5}))
    found = report.json(stream)
    (finding,) = found["findings"]
    assert (finding["finding"], finding["explains"]) == ("oversubscription", ["rank-imbalance"])
    assert "Ranks 1-2 could run only on CPU 1. Bind each rank" in words(finding)
    told = [found["rank_map"][key] for key in ("cells", "shared_cpus", "unused")]
    assert told == ["#!.#####", "1", "2"]
    assert "ranks 1-2  .!......" in report(stream).out
    assert 'title="ranks 1-2"' in report("--html", "-", stream).out


@pytest.mark.parametrize(("cpus", "expected"), [(2, ["oversubscription"]), (1, [])])
def test_sharing_without_spinning_harms_only_if_a_cpu_was_spare(report, cpus, expected):
    ranks = launch([0.1, 0.1], cpus=["0", 0], queued={0: 0.5, 1: 0.5})
    assert names(report.json(node(ranks, cpus=cpus, busy=1 / cpus))) == expected


def test_the_map_shows_ranks_on_the_threads_of_one_core(report):
    ranks = launch([0.1, 0.1], cpus=["0", "2"])
    found = report.json(node(ranks, cpus=4, ranks={"core_of": [0, 1, 0, 1]}))["rank_map"]
    told = [found[key] for key in ("cores", "cells", "shared_cores", "shared_cpus", "unused")]
    assert told == ["0-1", "+.", "0,2", "", "1,3"]


def test_only_ranks_of_one_launch_are_compared(report):
    def part(host, first, *launches):
        made = [
            launch([share] * 2, first, start_s=start, end_s=end) for share, start, end in launches
        ]
        return node(*made, host=host, cpus=2)[0]

    steps = (0.05, 0, 30), (0.45, 30, 60)
    found = report.json([part("n1", 0, *steps), part("n2", 2, *steps)])
    assert ([each["ranks"] for each in found["launches"]], names(found)) == ([4, 4], [])
    light, heavy = (0.05, 0, 60), (0.45, 0, 60)
    parts = ("n1", 0, light), ("n2", 2, light), ("n3", 0, heavy), ("n4", 2, heavy)
    found = report.json([part(*each) for each in parts])
    assert ([each["ranks"] for each in found["launches"]], names(found)) == ([2] * 4, [])


def test_chance_names_none_of_many_ranks_and_the_report_stays_short(report):
    noise = random.Random(1)
    shares = [[noise.gauss(0.3, 0.0229) for _ in range(100)] for _ in range(50)]
    found = report.json(cluster(*shares))
    assert (names(found), found["launches"][0]["slowest_rank"]) == ([], None)
    shares[31][7] = 0.01
    found = report.json(cluster(*shares))
    assert "rank 3107 on n32" in words(found["findings"][0])
    assert len(found["ranks"]) == 1024 and 3107 in [rank["rank"] for rank in found["ranks"]]
    text = report(cluster(*shares)).out
    assert "3107 on n32 " in text and len(text.splitlines()) < 80


@pytest.mark.parametrize(("busy", "expected"), [(0.625, ["rank-imbalance"]), (1, [])])
def test_a_regions_slowest_thread_is_evidence_if_cpus_stood_idle(report, busy, expected):
    region = {"region": "solve", "calls": 4, "threads": 4, "wall_ns": 150 * SECOND}
    found = report.json(node(cpus=4, busy=busy, regions=[region | {"max_wall_ns": MINUTE}]))
    assert names(found) == expected
    assert all("'solve', the slowest of 4 threads" in words(each) for each in found["findings"])


@pytest.mark.parametrize("odd", [None, -1, 2**63 - 1, "<b>\x1b[2J", [], [[]], {}, [2**63 - 1] * 3])
def test_damaged_ranks_are_survived(report, odd):
    whole = launch([0.1, 0.6, 0.6], cpus=["0", 0, "2"], queued={0: 0.4})
    columns = [
        {name: column | {key: odd} for name, column in whole["measured"].items()}
        for key in ("unit", "values")
    ]
    damaged = [whole | {key: odd} for key in whole] + [
        whole | {"measured": each} for each in columns
    ]
    damaged.append(whole | {"cpus": [odd] * 3})
    stream = node(whole, ranks={"launches": damaged, "core_of": odd, "left_out_cpu_ns": odd})
    assert json.dumps(report.json(stream), allow_nan=False)
    assert "\x1b" not in report(stream).out
    assert "<b>\\" not in report("--html", "-", stream).out


@pytest.mark.parametrize(
    ("n", "options", "wanted"),
    [
        (4, {"threads": dict.fromkeys(range(4), 4)}, {"threads": 1}),
        (8, {}, {"tasks": 4, "cpus_per_task": 1}),
        (4, {"cpus": ["0", "0", "1", "1"]}, {"binding": "ranks", "cpus_per_task": 1}),
    ],
)
def test_ranks_that_queue_are_told_how_to_divide_their_cpus(report, n, options, wanted):
    ranks = launch([0] * n, queued=dict.fromkeys(range(n), 0.5), **{"cpus": ["0-3"] * n} | options)
    log = node(ranks, cpus=4, usage=usage(4 * MINUTE, cpu_some_ns=MINUTE))
    log[0]["measured"]["time.queued_ns"] = 4 * MINUTE
    (finding,) = report.json(log)["findings"]
    assert (finding["finding"], finding["suggests"]) == ("oversubscription", wanted)


def test_fewer_cpus_leave_each_rank_a_core(report):
    rows = [{"cpu": cpu, "counts": {"task-clock": MINUTE * (cpu < 3)}} for cpu in range(16)]
    log = node(launch([0] * 3), cpus=16, busy=3 / 16, cores=8, cpu_totals=rows)
    lines = report.json(log)["suggest"]["lines"]
    assert lines[1:] == [
        "#SBATCH --ntasks=3",
        "#SBATCH --cpus-per-task=2",
        "export SRUN_CPUS_PER_TASK=2",
    ]
