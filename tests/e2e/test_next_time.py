"""What a report advises to ask for, on made-up jobs."""

import os
import re

import pytest
from harness import SECOND
from harness.archive import Archive, part
from harness.cluster import START_US, Reporter, names, usage
from harness.slurm import Slurm, job

MIB, GIB, HOUR = 2**20, 2**30, 3600 * SECOND
AMOUNTS = ("nodes", "cpus", "memory_bytes", "time_s", "gpus")
ONE_CPU = ["#SBATCH --nodes=1", "#SBATCH --ntasks=1", "#SBATCH --cpus-per-task=1"]
CLASSES = ["kernel", "mpi", "openmp", "gpu", "unknown", "queued", "gpu_asleep"]


@pytest.fixture
def report(rig):
    return Reporter(rig)


def stream(host="n1", *, working=1, need=GIB, hours=24, nodes=1, cpus=4, more=(), **options):
    """An hour with 8 GiB, in which so many of its CPUs work."""
    memory = {"needed_bytes": need, "limit_bytes": 8 * GIB, "oom_kills": 0, "limit_ooms": 0}
    usual = {
        "allocated": {"cpus": cpus, "nodes": nodes, "time_limit_ns": hours * HOUR},
        "measured": {f"memory.{name}": value for name, value in memory.items()} | dict(more),
        "memory": {"limit_from": "cgroup"},
        "busy": lambda _, cpu: cpu < working,
        "owner": os.geteuid(),
        "exit_code": 0,
    }
    return part(host, cpus=cpus, interval_s=600, **usual | options)


def advice(found):
    """Every option in a remedy must be in the lines."""
    lines = found["suggest"]["lines"]
    for finding in found["findings"]:
        assert "(sbatch )" not in finding["next"]
        for option in re.findall(r"--[a-z-]+=[\w:]+", finding["next"]):
            assert f"#SBATCH {option}" in lines, finding
    return lines


def amounts(found):
    return {key: found["suggest"][key] for key in AMOUNTS if found["suggest"][key] is not None}


def test_a_wasteful_job_gets_lines_to_paste(report):
    found = report.json(stream())
    lines = [*ONE_CPU, "#SBATCH --mem=1300M", "#SBATCH --time=1:35:00"]
    assert advice(found) == lines
    assert amounts(found) == {"cpus": 1, "memory_bytes": 1300 * MIB, "time_s": 5700}
    saves = {"cpu_hours": 3, "memory_gib_hours": 8 - 1300 / 1024, "gpu_hours": None}
    assert found["suggest"]["saves"] == pytest.approx(saves, 1e-4)
    block = "".join(f"{line}\n" for line in lines)
    text = report(stream()).out
    assert f"\nNext time\n{block}" in text and "about 3.00 CPU hours" in text
    assert f"<pre>{block}</pre>" in report("--html", "-", stream()).out


def test_another_schedulers_job_gets_the_figures_in_words(report):
    found = report.json(stream(job="f2Ab"))
    asks = ["nodes: 1", "tasks: 1", "CPUs per task: 1", "memory per node: 1300M", "time: 1:35:00"]
    assert advice(found) == [f"# Ask for {ask}" for ask in asks]
    assert any("(memory per node: 1300M)" in finding["next"] for finding in found["findings"])


def test_a_job_that_fits_gets_figures_and_no_lines(report):
    fits = stream(working=4, need=5 * GIB, hours=2)
    found = report.json(fits)
    assert (advice(found), amounts(found)) == ([], {"memory_bytes": 6200 * MIB, "time_s": 5700})
    assert "Next time" not in report(fits).out


@pytest.mark.parametrize(
    "facts",
    [{"exit_code": 1}, {"exit_signal": 15}, {"running": True, "end": None}, {"nodes": 2}],
)
def test_nothing_is_lowered_for_a_job_that_may_need_more(report, facts):
    found = report.json(stream(**facts))
    assert (advice(found), amounts(found)) == ([], {}) and found["suggest"]["not_lowered"]
    assert names(found) == ["one-busy-cpu"]


def test_the_limit_that_was_reached_is_raised_and_no_other_is_lowered(report):
    assert advice(report.json(stream(hours=1))) == ["#SBATCH --time=2:00:00"]
    killed = stream(
        need=8 * GIB,
        more={"memory.oom_kills": 1, "memory.limit_ooms": 1},
        usage=usage(HOUR) | {"memory_peak_bytes": 8 * GIB},
    )
    assert advice(report.json(killed)) == ["#SBATCH --mem=16G"]


def test_unused_nodes_go_and_the_rest_keep_their_cpus(report):
    sized = {"nodes": 2, "need": 5 * GIB, "hours": 2}
    found = report.json(stream(working=4, **sized), stream("n2", working=0, **sized))
    assert advice(found)[:3] == [*ONE_CPU[:2], "#SBATCH --cpus-per-task=4"]
    assert found["suggest"]["saves"]["cpu_hours"] == pytest.approx(4)


def test_only_the_gpus_that_it_used_are_asked_for(report):
    given = {"given": True, "watched_ns": HOUR, "use_ns": HOUR}
    gpus = [
        given | {"uuid": f"GPU-{i}", "index": i, "use": int(i < 1), "used": i < 1} for i in range(3)
    ]
    found = report.json(stream(working=4, need=5 * GIB, gpus=gpus, allocated={"gpus": "0,1,2"}))
    assert advice(found) == ["#SBATCH --gres=gpu:1"]
    assert found["suggest"]["saves"]["gpu_hours"] == pytest.approx(2)


def test_each_thread_keeps_a_whole_core(report):
    assert report.json(stream(working=3, cpus=16))["suggest"]["cpus"] == 3
    assert report.json(stream(working=3, cpus=16, cores=8))["suggest"]["cpus"] == 6


def test_cpus_are_sized_for_the_busy_phases_and_not_the_mean(report):
    def cpus(*busy):
        computing = {"unit": 600 * SECOND, "values": busy}
        phases = {"stretch_ns": 600 * SECOND, "span_ns": HOUR}
        phases["measured"] = {"time.computing_ns": computing}
        more = {f"time.{name}_ns": 0 for name in CLASSES} | {"io.blocked_ns": 0, "time.samples": 99}
        more["time.computing_ns"] = sum(busy) * 600 * SECOND
        log = stream(cpus=32, busy=lambda tick, _: busy[tick] / 32, more=more, phases=phases)
        return report.json(log)["suggest"]["cpus"]

    assert (cpus(4, 4, 4, 4, 4, 4), cpus(2, 6, 2, 6, 2, 6)) == (4, 5)


def test_too_many_threads_are_cured_even_after_a_failure(report):
    programs = [{"name": "app", "cpu_ns": 4 * HOUR, "processes": 1, "threads": 16}]
    queued = {"usage": usage(4 * HOUR, cpu_some_ns=HOUR), "programs": programs}
    found = report.json(stream(working=4, exit_code=1, **queued))
    assert (names(found), advice(found)) == (["oversubscription"], ["export OMP_NUM_THREADS=4"])


@pytest.mark.parametrize(
    ("last", "state", "lines"),
    [
        ({"need": 5 * GIB, "working": 4}, "COMPLETED", ["--mem=6200M", "--time=1:35:00"]),
        ({}, "CANCELLED", []),
        ({}, "TIMEOUT", ["--time=48:00:00"]),
    ],
)
def test_an_array_is_sized_by_its_worst_element(rig, report, last, state, lines):
    archive, slurm = Archive(rig.folder / "archive"), Slurm(rig.folder / "slurm")
    start, history = START_US // 10**6, []
    for task, options, end in ((1, {}, "COMPLETED"), (2, last, state)):
        archive.add(stream(job=str(10 - task), **options))
        facts = {"JobID": f"8_{task}", "UID": os.geteuid(), "Timelimit": "1-00:00:00"}
        history.append(job(10 - task, start, start + 3600, State=end, **facts))
    slurm.know(history=history)
    found = report.json("--archive", archive.path, "--job", "8", env=slurm.env)
    assert "memory-unused" in names(found)
    assert advice(found) == [f"#SBATCH {line}" for line in lines]
