"""hpcctl's job verbs, in every format."""

import csv
import io

import pytest
from harness import ALICE

pytestmark = pytest.mark.needs("cgroup2")

HOSTILE = '=a,"b"\x1b[31m\nc\\ %s $(d) é'


def rows(process):
    return list(csv.DictReader(io.StringIO(process.out)))


@pytest.fixture
def job(daemon, cgroup, hit):
    """Job 7, running, with 1234 hits."""
    options = ("--cgroup", cgroup.path, "--uid", ALICE.uid, "-e", hit, "--label", "k=a=b")
    started = daemon.ctl("job", "start", "7", *options)
    assert (started.out, started.err) == ("", "")
    daemon.jobs.work(cgroup, 1234)
    return daemon.jobs.running()["7"]


@pytest.mark.engines
def test_json(daemon, cgroup, hit, job):
    def one(*args):
        (record,) = daemon.ctl("job", *args, "-f", "json").records
        return record

    started = one("start", "7", "--cgroup", cgroup.name, "-e", hit)
    assert started == {"job": "7", "run": 1, "watch": job["watch"]}
    assert {"job": "7", "state": "counting", "labels": {"k": "a=b"}}.items() <= one("list").items()
    assert one("show", "7")["totals"] == {hit: 1234}
    summary = one("stop", "7")
    assert (summary["type"], summary["totals"]) == ("summary", {hit: 1234})
    assert one("show", "7") == one("history") == one("history", "7") == summary


@pytest.mark.engines
def test_csv(daemon, cgroup, hit, job):
    def one(*args):
        (row,) = rows(daemon.ctl("job", *args, "-f", "csv"))
        return row

    started = one("start", "7", "--cgroup", cgroup.name, "-e", hit)
    assert started == {"job": "7", "run": "1", "watch": job["watch"]}
    identity = {**started, "owner": str(ALICE.uid), "labels": "k=a=b"}
    assert (identity | {"state": "counting"}).items() <= one("list").items()
    for verb, reason in (("show", ""), ("stop", "stopped")):
        assert {"type": "summary", hit: "1234", "reason": reason}.items() <= one(verb, "7").items()
    assert (identity | {"end": "stopped"}).items() <= one("history").items()


@pytest.mark.engines
def test_table(daemon, hit, job):
    titles, line = daemon.ctl("job", "list").out.splitlines()
    assert titles.split()[:4] == ["JOB", "RUN", "OWNER", "STATE"]
    assert line.split()[:4] == ["7", "1", str(ALICE.uid), "counting"]
    for verb, phrase in (("show", "has been running for"), ("stop", "was counted for")):
        text = daemon.ctl("job", verb, "7").out
        for part in (f"job 7 {phrase}", f"1,234  {hit}", f"uid {ALICE.uid}, k=a=b", "CPU time"):
            assert part in text
        assert "incomplete" not in text
    titles, line = daemon.ctl("job", "history").out.splitlines()
    assert ("COMPLETE" in titles, line.split()[:3]) == (True, ["7", "1", str(ALICE.uid)])


@pytest.mark.engines
def test_a_job_with_no_cgroup_is_never_shown_as_zero(rig, daemon):
    daemon.jobs.start("7", rig.subtree / "never", events="cs")
    text = daemon.ctl("job", "stop", "7").out
    assert "not counted" in text and "incomplete: no cgroup" in text
    (row,) = rows(daemon.ctl("job", "show", "7", "-f", "csv"))
    assert (row["cs"], row["incomplete"]) == ("", "no-cgroup")
    assert rows(daemon.ctl("job", "history", "-f", "csv"))[0]["cpu_ns"] == ""


@pytest.mark.parametrize("verb", ["list", "history"])
def test_an_empty_listing(daemon, verb):
    assert "no " in daemon.ctl("job", verb).err
    assert daemon.ctl("job", verb, "-f", "json").out == ""
    assert daemon.ctl("job", verb, "-f", "csv").out.count("\n") == 1


def test_hostile_ids_and_labels_stay_text(rig, daemon):
    options = ("--cgroup", (rig.subtree / "never").name, "--label", f"k{HOSTILE}", "-e", "cs")
    daemon.ctl("job", "start", *options, "--", HOSTILE)
    daemon.restart()
    for args in (["list"], ["show", HOSTILE], ["stop", HOSTILE], ["history"]):
        (record,) = daemon.ctl("job", *args, "-f", "json").records
        assert (record["job"], record["labels"]) == (HOSTILE, {"k": HOSTILE[1:]})
        table = daemon.ctl("job", *args).out
        assert "$(d)" in table and "\x1b" not in table and "\nc\\" not in table
        (row,) = rows(daemon.ctl("job", *args, "-f", "csv"))
        assert None not in row and not any(cell.startswith("=") for cell in row.values())
    refusal = daemon.ctl("job", "show", f"{HOSTILE}?", status=1).err
    for text in (refusal, daemon.process.err):
        assert "$(d)" in text and "\x1b" not in text and "\nc\\" not in text


def test_an_id_that_is_not_utf8_or_looks_like_a_flag_can_be_used_again(daemon, cgroup):
    for job in ("a\udcffb", "--help"):
        daemon.ctl("job", "start", "--cgroup", cgroup.name, "-e", "cs", "--", job)
        (summary,) = daemon.ctl("job", "stop", "-f", "json", "--", job).records
        assert summary["job"] == job.replace("\udcff", "\ufffd")


def test_wrong_usage_and_refusals(daemon):
    for args, status, text in [
        ([], 2, "job"),
        (["start"], 2, "ID"),
        (["start", "7", "--uid", "alice"], 2, "--uid takes a number"),
        (["start", "7", "--label", "k"], 2, "KEY=VALUE"),
        (["start", "7", "--label", "k=1", "--label", "k=2"], 2, "twice"),
        (["list", "7"], 2, "7"),
        (["stop", "7"], 1, "knows no job '7'"),
        (["show", "7"], 1, "knows no job '7'"),
    ]:
        result = daemon.ctl("job", *args, status=status)
        assert (result.out, text in result.err) == ("", True), result
