"""The logs and saved state that each release wrote, in tests/compat, open whole."""

import json
import shutil
from pathlib import Path

import pytest
from harness import TRACEPOINT, by_watch, check_stream, compat, host, logs, parse_lines, until
from harness.state import resealed

each_recording = pytest.mark.parametrize(
    "recording", compat.RECORDINGS, ids=lambda path: f"{path.parent.name}-{path.name}"
)


def known(recording):
    return json.loads((recording / "known.json").read_text())


def jobs_in(recording):
    return {stream["job"]: stream for stream in known(recording)["streams"] if "job" in stream}


def saved(recording):
    return parse_lines((recording / "state.jsonl").read_text())


def test_the_formats_of_today_have_a_recording(daemon, rig):
    started = daemon.control.call("watch.start", pid=rig.workload("gate").pid, detach=True)
    daemon.control.call("watch.stop", watch=started["watch"])
    header = daemon.logged_stream(started["watch"]).header
    daemon.stop()
    formats = {
        (saved(recording)[0]["format"], parse_lines(logs.text(recording / "log"))[0]["format"])
        for recording in compat.RECORDINGS
    }
    assert (parse_lines(daemon.state_file.read_text())[0]["format"], header["format"]) in formats


@each_recording
@pytest.mark.needs("zstd")
def test_filter_passes_every_record_and_finds_the_known_totals(rig, recording):
    def passed(*arguments):
        process = rig.run(rig.binaries.hpcctl, "filter", *arguments)
        assert process.err == ""
        return by_watch(process.records)

    assert compat.lacks(recording) == []
    for file in logs.files(recording / "log"):
        assert passed(file) == by_watch(parse_lines(logs.read(file).decode()))

    # With an event chosen, the counts are read and the summary is written anew.
    whole = rig.folder / "whole.jsonl"
    whole.write_text(logs.text(recording / "log").lstrip() + "\n")
    streams = known(recording)["streams"]
    for event in {stream["event"] for stream in streams}:
        left = passed("-e", event, whole)
        for stream in (stream for stream in streams if stream["event"] == event):
            found = check_stream(left[stream["watch"]], ended="running" not in stream)
            assert found.totals == {event: stream["total"]}


@each_recording
@pytest.mark.needs("zstd")
def test_report_finds_the_known_totals(rig, recording):
    for stream in known(recording)["streams"]:
        choice = ("--job", stream["job"]) if "job" in stream else ("--id", stream["watch"])
        process = rig.run(rig.binaries.hpcctl, "report", *choice, "-f", "json", recording / "log")
        report = json.loads(process.out)
        assert (report["totals"][stream["event"]], process.err) == (stream["total"], "")
        if "regions" in stream:
            assert {r["region"]: r["calls"] for r in report["regions"]} == stream["regions"]


@each_recording
@pytest.mark.needs("zstd")
def test_report_adds_up_every_stack(rig, recording):
    streams = by_watch(parse_lines(logs.text(recording / "log")))
    counts = {w: sum(r["period"] for r in streams[w] if r["type"] == "stack") for w in streams}
    assert any(counts.values())
    for watch in filter(counts.get, counts):
        options = ("--folded", "--id", watch, recording / "log")
        folded = rig.run(rig.binaries.hpcctl, "report", *options).out
        assert sum(int(line.split()[-1]) for line in folded.splitlines()) == counts[watch]


def start_on(rig, recording, state):
    daemon = rig.daemon(start=False)
    shutil.copytree(recording / "log", daemon.log_dir, copy_function=shutil.copyfile)
    daemon.log_dir.chmod(0o750)
    daemon.state_dir.mkdir()
    daemon.state_file.write_text(state)
    daemon.start()
    assert "damaged" not in daemon.process.err and "cannot" not in daemon.process.err
    return daemon


@each_recording
@pytest.mark.needs("zstd", "cgroup2", "tracepoints")
def test_after_a_reboot_the_history_is_whole_and_the_rest_ends_with_its_totals(rig, recording):
    daemon = start_on(rig, recording, (recording / "state.jsonl").read_text())
    assert daemon.watches() == {}
    for stream in known(recording)["streams"]:
        summary = daemon.logged_stream(stream["watch"]).summary
        assert summary["totals"][stream["event"]] == stream["total"]
        assert (summary["end"] == "reboot") == ("running" in stream)
    for job, stream in jobs_in(recording).items():
        (summary,) = daemon.jobs.history(job=job)
        logged, client = daemon.logged_stream(stream["watch"]), daemon.connect()
        assert summary == logged.summary
        assert client.call("job.records", job=job)["missing_ns"] == 0
        assert check_stream(client.records[stream["watch"]]).rows == logged.rows


@each_recording
@pytest.mark.engines
@pytest.mark.needs("zstd", "cgroup2", "tracepoints")
def test_in_the_same_boot_a_job_goes_on_from_its_totals(rig, recording):
    ((job, stream),) = [item for item in jobs_in(recording).items() if "running" in item[1]]
    cgroup = rig.cgroup(f"job_{job}")
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    state = (recording / "state.jsonl").read_text()
    state = state.replace(saved(recording)[0]["boot"], boot)
    state = state.replace(known(recording)["cgroup"], rig.subtree.name)
    daemon = start_on(rig, recording, resealed(state))
    until(lambda: daemon.jobs.running()[job]["state"] == "counting", "its counters")
    daemon.jobs.work(cgroup, 7)
    summary = daemon.control.call("job.stop", job=job)
    until(lambda: summary in daemon.log(summary["watch"]), "the logged summary")
    records = daemon.log(summary["watch"])
    if host.meets("pmu"):  # which the machine that made the recording lacked
        records[0]["events"] = [{"name": event["name"]} for event in records[0]["events"]]
    assert check_stream(records).summary == summary
    assert (summary["watch"], summary["owner"]) == (stream["watch"], known(recording)["owner"])
    assert summary["totals"][TRACEPOINT] == stream["total"] + 7
    assert {r["region"]: r["calls"] for r in summary["regions"]} == stream["regions"]
    assert "restart" in summary["incomplete"]
