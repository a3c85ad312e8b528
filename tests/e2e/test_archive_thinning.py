"""What a part keeps of a long job. A stand-in for hpcd gives the streams, in no time."""

import os
import random

import pytest
from harness import SECOND, check_stream, parse_lines
from harness.archiving import read_part
from harness.long_job import LongJob, archive_stream

pytestmark = pytest.mark.needs("zstd")


def archived(rig, records):
    """The part's path, and its stream, which adds up to the same summary."""
    part = archive_stream(rig.binaries.hpcctl, rig.new_path("node"), records)
    stream = read_part(part)
    assert stream.summary == records[-1]
    ticks = [r for r in stream.records if r["type"] in ("sample", "gap") and "cpus" not in r]
    assert sum(r["dt_ns"] for r in ticks if not r.get("cpu")) == records[-1]["elapsed_ns"]
    return part, stream


def peaks(records):
    """The highest rate of each event and sum but the sampled shares, and when that was."""
    sums = {m["name"] for m in records[0]["measurements"] if m["kind"] == "sum"}
    sums = {name for name in sums if not name.startswith("time.")}
    found = {}
    for record in (r for r in records if r["type"] == "sample"):
        values = record["counts"] | {k: v for k, v in record["measured"].items() if k in sums}
        for name, value in values.items():
            found[name] = max(found.get(name, (0, 0)), (value / record["dt_ns"], record["time_us"]))
    return {name: peak for name, peak in found.items() if peak[0]}


def edges(records, kind):
    """The stretches of time that such records cover."""
    found = []
    for record in (r for r in records if kind in (r["type"], r.get("reason"))):
        start_us = record["time_us"] - record["dt_ns"] // 1000
        if found and abs(found[-1][1] - start_us) < 10_000:
            start_us = found.pop()[0]
        found.append((start_us, record["time_us"]))
    return [(round(start_us, -6), round(end_us, -6)) for start_us, end_us in found]


def test_a_day_is_under_50_kb_with_its_totals_peaks_gaps_and_suspensions(rig):
    job = LongJob(os.geteuid(), cpus=256, steps=8)
    job.gaps("no-cgroup", 2)
    job.samples(3000)
    job.gaps("restart", 1)
    job.samples(2000)
    job.suspension(90)
    job.samples(3547)
    records = job.end()
    part, stream = archived(rig, records)
    assert records[-1]["elapsed_ns"] // SECOND in range(86_399, 86_401)
    assert part.stat().st_size < 50_000
    assert stream.header["thinned"] and len(stream.samples) > 80
    assert peaks(stream.records) == peaks(records) and len(peaks(records)) > 30
    for kind in ("no-cgroup", "restart", "suspended"):
        assert edges(stream.records, kind) == edges(records, kind) != []
    assert max(sample["dt_ns"] for sample in stream.samples) < 7200 * SECOND
    for sample in stream.samples:
        cycles, instructions = (sample["counts"][name] for name in ("cycles", "instructions"))
        ipc = pytest.approx(instructions / cycles, 1e-3) if cycles else None
        assert sample["metrics"]["ipc"] == ipc
    hpcctl = rig.binaries.hpcctl
    assert parse_lines(rig.run(hpcctl, "filter", part).out) == stream.records
    page = rig.run(hpcctl, "report", "--html", "-", part).out
    assert "suspended" in page and "not in the logs" not in page


def test_endless_changes_are_bounded_too_and_never_mixed(rig):
    job, choices = LongJob(os.geteuid(), measured=False), random.Random(1)
    for _ in range(1500):
        job.samples(choices.randint(1, 2))
        job.gaps("paused", 1, cpus=str(choices.randrange(4)), uid=0)
        choices.choice([job.suspension, lambda n: job.gaps("no-cgroup", n)])(1)
    records = job.end()
    part, stream = archived(rig, records)
    assert part.stat().st_size < 50_000

    def lengths(records):
        found = {}
        for record in records[1:-1]:
            kind = record.get("reason", record["type"])
            found[kind] = found.get(kind, 0) + record["dt_ns"]
        return found

    assert lengths(stream.records) == lengths(records)
    assert "0-3" in {gap.get("cpus") for gap in stream.gaps}


def test_what_was_unknown_or_estimated_stays_so(rig):
    job = LongJob(os.geteuid(), measured=False)
    job.samples(1000, coverage={"cycles": 0.5})
    job.samples(1000, unknown="cycles")
    for _ in range(1000):
        job.samples(1)
        job.samples(1, unknown="cycles")
    _, stream = archived(rig, job.end())
    elapsed_s = 0
    for sample in stream.samples:
        elapsed_s += round(sample["dt_ns"] / SECOND)
        cycles, coverage = sample["counts"]["cycles"], sample.get("coverage", {})
        if elapsed_s <= 10_000:
            assert coverage == {"cycles": pytest.approx(0.5, abs=0.001)}
        elif elapsed_s <= 20_000:
            assert cycles is None
        elif sample["dt_ns"] > 15 * SECOND:
            assert 0.3 < coverage["cycles"] < 0.7 and sample["metrics"]["ipc"] is None


@pytest.mark.parametrize("ticks", [5, 600])
def test_rows_and_steps_are_kept_only_in_a_short_job(rig, ticks):
    job = LongJob(os.geteuid(), cpus=4, per_cpu=True)
    job.samples(ticks)
    records = job.end()
    _, stream = archived(rig, records)
    if ticks == 5:
        assert stream.records == records
        return
    assert not stream.header["per_cpu"] and not any("cpu" in s for s in stream.samples)
    assert {record["type"] for record in stream.records[1:-1]} == {"sample", "measured"}


def test_an_adopted_job_that_lost_its_first_samples_is_one_stream(rig):
    job = LongJob(os.geteuid(), measured=False)
    job.samples(3)
    header, first, second, third, summary = job.end()
    so_far = {"seq": 1, "totals": first["counts"], "elapsed_ns": 0, "owner": None}
    both = {name: count + second["counts"][name] for name, count in first["counts"].items()}
    summary["elapsed_ns"] -= first["dt_ns"]
    records = [header | so_far, second, header | {"seq": 2, "totals": both}]
    _, stream = archived(rig, [*records, third, summary])
    assert stream.records[1:] == [second, third, summary]
    assert (stream.header["owner"], stream.header["totals"]) == (os.geteuid(), first["counts"])


def test_a_wide_summary_leaves_a_series_and_can_be_read(rig):
    job = LongJob(os.geteuid(), cpus=512, steps=256, more_events=30)
    job.samples(400)
    records = job.end()
    part, stream = archived(rig, records)
    assert peaks(stream.records) == peaks(records)
    options = ("--job", "7", "--archive", part.parents[3], "-f", "json")
    [report] = rig.run(rig.binaries.hpcctl, "report", *options).records
    assert report["totals"] == check_stream(records).totals
