"""hpcctl report: how a job ended, what Slurm says of it, and the nodes and time that it left."""

import os

import pytest
from harness import SECOND
from harness.archive import Archive, part
from harness.cluster import START_US, Reporter, names
from harness.slurm import Slurm, job

MINUTE = 60 * SECOND
START = START_US // 10**6
ME = os.getuid()
IDLE = {"busy": lambda *_: 0.0001}
SERIAL = {"busy": lambda _, cpu: cpu == 0, "per_cpu": True}


@pytest.fixture
def report(rig):
    return Reporter(rig)


@pytest.fixture
def archive(rig):
    return Archive(rig.folder / "archive")


@pytest.fixture
def slurm(rig):
    return Slurm(rig.folder / "slurm")


@pytest.fixture
def ask(report, archive, slurm):
    def run(*words, env=None, **options):
        return report("--archive", archive.path, *words, env=slurm.env | (env or {}), **options)

    return run


def mine(raw, start_s=0, length_s=60, **fields):
    return job(raw, START + start_s, START + start_s + length_s, **{"UID": ME} | fields)


def stream(host="n1", *, limit_s=0, nodes=1, **options):
    allocated = {"cpus": 4, "nodes": nodes} | (
        {"time_limit_ns": limit_s * SECOND} if limit_s else {}
    )
    return part(host, **{"owner": ME, "allocated": allocated} | options)


def prose(process):
    return " ".join(process.out.split())


def test_the_nodes_say_only_what_they_know_of_a_jobs_end(report):
    killed = {"measured": {"memory.oom_kills": 1}}
    for facts, outcome, words in [
        ({}, None, "12:00:00; uid"),
        ({"exit_code": 0}, None, "; exit code 0;"),
        ({"exit_code": 3}, "failed", "; failed, with exit code 3;"),
        ({"exit_signal": 11}, "failed", "; failed, killed by signal 11;"),
        ({"exit_signal": 15}, None, "; killed by signal 15;"),
        ({"exit_signal": 125}, "out-of-memory", "; ran out of memory;"),
        ({"exit_code": 137} | killed, "out-of-memory", "out of memory, with exit code 137;"),
        ({"exit_code": 0} | killed, None, "; exit code 0;"),
        ({"exit_code": 0, "limit_s": 50}, "timeout", "; reached its time limit; time limit 50"),
        ({"exit_code": 1, "limit_s": 50}, "failed", "; failed"),
        ({"exit_code": 0, "limit_s": 50, "suspended_ns": 20 * SECOND}, None, "; exit code 0;"),
        ({"exit_code": 0, "limit_s": 50, "ticks": 60}, None, "; exit code 0;"),
        ({"limit_s": 50, "end": "expired"}, None, "12:00:00; time limit"),
    ]:
        found = report.json(stream(**facts))
        assert (found["outcome"], found["outcome_from"]) == (outcome, outcome and "nodes"), facts
        assert (found["state"], found["exit_code"]) == ("ended", facts.get("exit_code"))
        assert words in prose(report(stream(**facts))), facts


def test_slurms_facts_are_in_every_form(archive, slurm, ask):
    name = "a|b\n7|7|east|<i>\x1b" + os.fsdecode(b"\xff")
    archive.add(stream(limit_s=600, exit_code=0, measured={"memory.needed_bytes": 1 << 30}))
    ended = mine(7, State="CANCELLED by 0", ExitCode="0:15", JobName=name, Timelimit="1-02:03:00")
    ended["AllocTRES"] = "cpu=4,mem=8192M,node=1"
    for history, queue in (([ended], []), (None, [ended])):
        slurm.know(history, queue)
        process = ask("-j7", "-fjson", env={"SQUEUE_STATES": "R", "SLURM_TIME_FORMAT": "relative"})
        (found,) = process.records
        assert (found["outcome"], found["outcome_from"]) == ("cancelled", "scheduler")
        assert (found["name"], process.err) == (name[:-1] + "\ufffd", "")
        assert (found["account"], found["partition"]) == ("physics", "batch")
        assert (found["exit_code"], found["exit_signal"]) == (None, 15)
        assert found["time_limit_ns"] == (26 * 60 + 3) * MINUTE
        assert found["memory"]["limit_bytes"] == 8 << 30
    for text in (prose(ask("-j7")), ask("-j7", "--html", "-").out):
        assert "cancelled, killed by signal 15" in text and "account=physics" in text
        assert r"name=a|b\x0a7|7|east|" in text and "\x1b" not in text


def test_a_run_gets_only_its_own_facts(archive, slurm, ask):
    def outcomes(*runs):
        return [ask("-j7", "-fjson", "--run", run).records[0]["outcome"] for run in runs]

    for restarts, start_s in enumerate((0, 62)):
        archive.add(stream(start_s=start_s, labels={"cluster": "east", "restarts": str(restarts)}))
    second = mine(7, 62, State="TIMEOUT", Restarts=1)
    slurm.know([second, mine(7, -9000, State="FAILED"), mine(7, State="PREEMPTED")])
    assert outcomes(1, 2) == ["preempted", "timeout"]
    # The controller has only the last run, however soon that followed.
    slurm.know(None, [second | {"Start": START + 1}])
    assert outcomes(1, 2) == [None, "timeout"]
    slurm.know([mine(7, 9000, State="FAILED")])
    assert outcomes(2) == [None]
    slurm.know([second | {"State": "RUNNING"}], [second | {"State": "CONFIGURING"}])
    assert outcomes(2) == [None]

    archive.add(stream(job="8", labels={"cluster": "west"}))
    slurm.know([mine(8, State="FAILED")], [mine(8, State="FAILED")])
    assert ask("-j8", "--cluster", "west", "-fjson").records[0]["name"] is None
    slurm.know([mine(8, State="FAILED", UID=ME + 1, Cluster="west")])
    other = ask("-j8", "--cluster", "west", "--user", ME, "-fjson")
    assert other.records[0]["name"] is None


def test_ids_are_taken_as_slurm_shows_them(archive, slurm, ask):
    shown = {9: "8_1", 8: "8_2", 20: "20+0", 21: "20+1", 30: "30"}
    for raw in shown:
        archive.add(stream(job=str(raw)))
    # Before the ids went round, 30 led an array.
    old = mine(31, -9000, JobID="30_1")
    slurm.know([old, *(mine(raw, JobID=name) for raw, name in shown.items())])
    for typed, raw in {"8_1": 9, "8_2.batch": 8, "9": 9, "20+1.0": 21, "30.extern": 30}.items():
        (found,) = ask("-j", typed, "-fjson").records
        assert (found["type"], found["job"], found["outcome"]) == ("report", str(raw), "completed")
    assert ask("-j8_1").out.startswith("Job 9 (8_1) on n1")
    assert "Slurm knows of none" in ask("-j8_3", status=1).err


def test_a_hung_slurm_is_given_up(archive, slurm, ask):
    archive.add(stream(exit_code=3))
    slurm.know("hung", "hung")
    process = ask("-j7", "-fjson", env={"HPCD_SLURM_TIMEOUT": "200ms"})
    assert "squeue gave no answer within 200ms" in process.err
    assert (process.records[0]["outcome"], process.records[0]["outcome_from"]) == (
        "failed",
        "nodes",
    )


def test_a_serial_program_on_several_nodes_is_one_finding(report):
    first = stream(nodes=3, **SERIAL)
    absent = stream("n3", nodes=3, ticks=6, **IDLE, incomplete=["no-cgroup"], usage=None)
    absent = [absent[0], absent[-1] | {"totals": {"task-clock": None}, "cpu_totals": []}]
    found = report.json(first, stream("n2", nodes=3, **IDLE), absent)
    (finding,) = found["findings"]
    assert finding["finding"] == "unused-nodes" and "--nodes=1 --ntasks=1" in finding["next"]
    assert finding["evidence"].startswith("2 of its 3 nodes did no work: n2 and n3.")
    # Among nodes that work, one with no cgroup may only be one that hpcd cannot see into.
    assert "unused-nodes" in names(report.json(first, stream("n2"), absent), "unchecked")


def test_unused_nodes_hide_no_other_cause_and_are_blamed_for_none(report):
    def findings(*loads):
        nodes = [
            stream(f"n{n}", nodes=len(loads), busy=lambda *_, load=load: load)
            for n, load in enumerate(loads)
        ]
        return names(report.json(*nodes))

    assert findings(1, 1, 0, 0) == ["unused-nodes"]
    assert findings(0.3, 0.3, 0) == ["idle-cpus", "unused-nodes"]
    assert findings(1, 1, 0.1) == ["uneven-nodes"]
    assert findings(0.01, 0) == ["idle-cpus"]


def test_unused_time_is_found_only_in_a_job_that_may_have_completed(report, archive, slurm, ask):
    def finding(found):
        return next((item for item in found["findings"] if item["finding"] == "time-unused"), None)

    day = {"limit_s": 86400, "interval_s": 600}
    found = finding(report.json(stream(**day, exit_code=0)))
    assert "1h 00m, which is 4% of its time limit" in found["evidence"]
    assert found["next"].startswith("Unless it was cancelled") and "--time=1:35:00" in found["next"]
    for facts in (
        day | {"exit_code": 1},
        day | {"exit_signal": 15},
        day | {"end": None, "running": True},
        day | {"ticks": 40},
        {"limit_s": 86400, "interval_s": 1, "ticks": 1},
        {"limit_s": 900},
    ):
        assert not finding(report.json(stream(**facts))), facts
    archive.add(stream())
    for state, advice in (("COMPLETED", "Ask for less time"), ("CANCELLED", None)):
        slurm.know([mine(7, State=state, Timelimit="10:00:00")])
        found = finding(ask("-j7", "-fjson").records[0])
        assert (found and found["next"][:17]) == advice


def test_a_running_job_is_judged_from_its_log(report):
    assert names(report.json(stream(**SERIAL)[:-1])) == ["one-busy-cpu"]
    assert names(report.json(stream(busy=lambda *_: 0.1)[:-1])) == ["idle-cpus"]
    nodes = [stream(nodes=2, **SERIAL)[:-1], stream("n2", nodes=2, **IDLE)[:-1]]
    assert names(report.json(*nodes)) == ["unused-nodes"]
    # The log of a node that went down early proves nothing of the rest of its time.
    assert "unused-nodes" in names(report.json(nodes[0], nodes[1][:2]), "unchecked")


def test_a_running_jobs_samples_tell_of_its_waits_and_of_a_hang(report):
    def findings(stalled, **options):
        waits = {f"pressure.cpu_{kind}_ns": int(stalled * 10 * SECOND) for kind in ("some", "full")}
        header, *samples, _ = stream(measured=waits, **options)
        more = {"measured": waits, "measured_ns": 10 * SECOND}
        return names(report.json([header, *(sample | more for sample in samples)]))

    assert findings(0.8, busy=lambda *_: 0.2) == ["contention"]
    # Only a short stretch with no work may be a suspension that is yet to be logged.
    hung = {"busy": lambda tick, _: tick < 6, "faults": lambda _: 0}
    assert findings(0, **hung, ticks=30) == []
    assert findings(0, **hung, ticks=100) == ["idle-cpus"]


def test_waits_are_a_share_of_the_time_that_was_measured_where_ticks_were_skipped(report):
    waits = {f"pressure.cpu_{kind}_ns": SECOND for kind in ("some", "full")}
    header, *samples, _ = stream(measured=waits)
    more = {"measured": waits, "measured_ns": 10 * SECOND}
    last = samples[-1]
    later = {"type": "measured", "watch": last["watch"], "job": last["job"], "seq": last["seq"] + 1}
    later |= {"time_us": last["time_us"] + 1000 * 1000000, "measured_ns": 1000 * SECOND}
    later |= {"measured": dict.fromkeys(waits, 100 * SECOND)}
    log = [header, *(sample | more for sample in samples), later]
    assert "at least 10% of the time for CPUs that other work had" in report(log).out
