"""hpcctl compare, on made-up runs whose differences are known."""

import csv
import os
import re

import pytest
from harness import SECOND
from harness.archive import Archive, part
from harness.cluster import write_log

GIB = 2**30
CLASSES = ["computing", "kernel", "mpi", "openmp", "gpu", "unknown", "queued", "gpu_asleep"]


@pytest.fixture
def compare(rig):
    def run(*args, **options):
        words = [write_log(rig.new_path("log"), a) if isinstance(a, list) else a for a in args]
        command = (rig.binaries.hpcctl, "compare", "--thresholds", "/dev/null", *words)
        return rig.run(*command, env={"PATH": "/absent"}, **options)

    return run


def figures(process):
    (found,) = process.records
    return {(item["part"], item["name"]): item for item in found["figures"]}


def changes(process):
    return {name: item["change"] for (_, name), item in figures(process).items()}


def sampled(mpi, n):
    """Four CPUs, busy for a minute."""
    measured = {f"time.{name}_ns": 0 for name in CLASSES} | {"io.blocked_ns": 0, "time.samples": n}
    measured |= {"time.mpi_ns": mpi * SECOND, "time.computing_ns": (240 - mpi) * SECOND}
    return part(measured=measured, time_effective_samples=n)


def region(name, seconds, calls):
    ns = seconds * SECOND
    return {"region": name, "calls": calls, "threads": 1, "wall_ns": ns, "max_wall_ns": ns}


def test_the_biggest_changes_lead_and_findings_come_and_go(compare):
    a = part(measured={"memory.needed_bytes": GIB}, regions=[region("=solve\x1b", 50, 10)])
    b = part(
        measured={"memory.needed_bytes": 2 * GIB},
        regions=[region("=solve\x1b", 110, 10), region("io", 1, 5)],
        ticks=12,
        busy=lambda *_: 0.5,
        faults=lambda _: 5,
    )
    process = compare("-fjson", a, b)
    found, by_name = process.records[0], figures(process)
    wanted = {"a": 60 * SECOND, "b": 120 * SECOND, "difference": 60 * SECOND, "ratio": 2}
    assert wanted.items() <= by_name[None, "elapsed_ns"].items()
    assert [item["name"] for item in found["biggest"]] == ["max_wall_ns", "memory.needed_bytes"]
    assert [by_name[None, name]["change"] for name in ("cpu_ns", "cycles", "ipc")] == ["none"] * 3
    assert by_name["io", "calls"]["change"] == "only-b"
    assert [(f["finding"], f["change"]) for f in found["findings"]] == [("idle-cpus", "came")]
    text = " ".join(compare(b, a).out.split())
    assert re.search("Elapsed [^E]* -50% Region", text) and "Gone in B Idle CPUs" in text
    assert "\x1b" not in text
    rows = {row["name"]: row for row in csv.DictReader(compare("-fcsv", b, a).out.splitlines())}
    assert rows["elapsed_ns"]["difference"] == str(-60 * SECOND)
    assert rows["idle-cpus"]["change"] == "went"
    assert "'=solve" in compare("-fcsv", a, b).out


def test_runs_too_brief_to_check_are_not_called_sound(compare):
    brief = part(ticks=1, interval_s=1)
    assert "not every check could be made" in compare(brief, brief).out


def test_a_share_changes_only_beyond_its_sampling_error(compare):
    assert changes(compare("-fjson", sampled(96, 50), sampled(120, 50)))["mpi"] == "none"
    sure = sampled(96, 5000), sampled(120, 5000)
    mpi = figures(compare("-fjson", *sure))[None, "mpi"]
    assert (mpi["change"], mpi["difference"]) == ("more", pytest.approx(0.1))
    assert "~40% ~50% ~+10 points" in " ".join(compare(*sure).out.split())
    assert changes(compare("-fjson", part(), sure[0]))["mpi"] == "only-b"


def test_a_lower_bound_proves_only_that_it_is_the_greater(compare):
    def cpu_time(ticks):
        running = part(ticks=ticks)[:-1]
        item = figures(compare("-fjson", part(), running))[None, "cpu_ns"]
        return item["change"], item["difference"], item["difference_at_least"]

    assert cpu_time(3) == cpu_time(6) == ("unknown", None, False)
    assert cpu_time(9) == ("more", 120 * SECOND, True)


def test_two_sampled_needs_of_memory_are_compared_as_estimates(compare):
    name = "memory.needed_bytes"
    marks = {"measured_at_least": [name], "measured_estimates": [name]}
    small, large = (part(measured={name: size}, **marks) for size in (GIB, 4 * GIB))
    assert ">=~1.00 GiB >=~4.00 GiB ~x4" in " ".join(compare(small, large).out.split())
    assert changes(compare("-fjson", small, part(measured={name: 4 * GIB})))[name] == "unknown"


def test_runs_may_differ_in_size_and_in_what_they_counted(compare):
    wide = part() + part("n2")
    for record in wide:
        for event in record.get("events", ()):
            event["mode"] = "user" if event["name"] == "cycles" else "all"
        record.get("totals", {}).pop("instructions", None)
    found = changes(compare("-fjson", part(), wide))
    assert [found[name] for name in ("nodes", "cpus", "elapsed_ns")] == ["more", "more", "none"]
    assert found["cycles"] == "unlike" and found["instructions"] == "only-a"


def test_jobs_are_found_in_the_archive(rig, compare):
    archive = Archive(rig.folder / "archive")
    for job, ticks in (("7", 6), ("8", 3)):
        archive.add(part(job=job, ticks=ticks, owner=os.geteuid()))
    (rig.folder / "8").mkdir()
    for first in ("7", part()):
        found = figures(compare("-fjson", "--archive", archive.path, first, "8"))
        assert found[None, "elapsed_ns"]["ratio"] == 0.5
    assert "9" in compare("--archive", archive.path, "7", "9", status=1).err


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ([part()], 2, "usage"),
        (["-", "-"], 2, "standard input"),
        (["-fregions", part(), part()], 2, "regions"),
        ([part(), "absent.jsonl"], 1, "absent.jsonl"),
        ([part(), "/dev/null"], 1, "holds no counts"),
        ([part(), part() + part(job="8")], 1, "hpcctl filter"),
    ],
)
def test_what_cannot_be_compared_is_refused(compare, args, status, words):
    assert words in compare(*args, status=status).err


def test_a_log_is_not_written_over(rig, compare):
    log = write_log(rig.folder / "b.jsonl", part())
    assert "over the log" in compare("-o", log, part(), log, status=2).err
