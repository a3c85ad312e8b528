"""hpcctl run -r: the statistics of runs with known answers, and which runs are in them."""

import csv
import json
import os
import signal
import socket
import statistics
import sys
import threading
from pathlib import Path

import pytest
from harness import check_stream, parse_lines, until

JSON = ["-f", "json"]
KINDS = ["mean", "stderr", "stddev", "min", "max", "runs"]


def in_turn(rig, *steps):
    """A command that runs the workload with the next of these steps each time."""
    (rig.folder / "turn").write_text("1\n")
    script = 'read n <turn; echo $((n + 1)) >turn; shift $((n - 1)); eval "exec $0 $1"'
    return ["--", "sh", "-c", script, rig.binaries.workload, *steps]


@pytest.fixture
def hits(rig, daemon, hit):
    """Gives the steps that make these totals, with the hits of in_turn()'s own shell."""
    (run,), _ = split(daemon.ctl("run", *JSON, "-e", hit, *in_turn(rig, "hits=0")).err)
    return lambda *totals: [f"hits={total - run.totals[hit]}" for total in totals]


def split(text):
    """Each run's stream, and the statistics by their type."""
    records = parse_lines("\n".join(line for line in text.splitlines() if line.startswith("{")))
    watches = dict.fromkeys(record["watch"] for record in records if "watch" in record)
    runs = [check_stream([r for r in records if r.get("watch") == watch]) for watch in watches]
    return runs, {record["type"]: record for record in records if "watch" not in record}


def expected(values):
    stddev = statistics.stdev(values)
    figures = [statistics.mean(values), stddev / len(values) ** 0.5, stddev]
    return pytest.approx([*figures, min(values), max(values), len(values)], rel=1e-12)


def row(table, name):
    (line,) = (line for line in table.splitlines() if f"  {name}" in line)
    return line.split()


def test_the_statistics_are_those_of_the_counts_and_the_times(rig, daemon, hit, hits):
    command = in_turn(rig, *hits(1000, 2000, 3000, 6002))
    runs, shown = split(daemon.ctl("run", "-r", 4, *JSON, "-e", hit, *command).err)
    assert [run.totals[hit] for run in runs] == [1000, 2000, 3000, 6002]
    assert list(shown) == KINDS
    assert [shown[kind]["totals"][hit] for kind in KINDS] == expected([1000, 2000, 3000, 6002])
    times = [run.summary["elapsed_ns"] for run in runs]
    assert [shown[kind]["elapsed_ns"] for kind in KINDS] == expected(times)
    series = {"id": runs[0].summary["watch"], "asked": 4}
    assert runs[2].summary["repeat"] == {**series, "run": 3, "counted": True}
    assert shown["mean"]["repeat"] == {**series, "runs": 4, "exit_status": 0}

    command = in_turn(rig, *hits(1000, 2000, 3000))
    table = daemon.ctl("run", "--repeat", 3, "-e", hit, *command).err
    assert "sh: the mean of 3 runs" in table
    assert "exited after" not in table
    assert row(table, hit)[:5] == ["2,000", "28.87%", hit, "1,000", "3,000"]


@pytest.mark.parametrize(
    ("steps", "status", "n_made", "n_counted"),
    [
        (["exit=3", "exit=3", "exit=3"], 3, 3, 3),
        (["exit=0", "exit=4", "exit=0"], 4, 2, 1),
        (["exit=5", "exit=0", "exit=0"], 5, 2, 1),
        (["exit=0", "exit=0", "exec sh -c 'kill -KILL $$'"], 128 + signal.SIGKILL, 3, 2),
    ],
)
def test_a_run_that_ends_otherwise_is_left_out_and_is_the_last(
    rig, daemon, steps, status, n_made, n_counted
):
    said = daemon.ctl("run", "-r", 3, *JSON, *in_turn(rig, *steps), status=status).err
    runs, shown = split(said)
    assert [run.summary["repeat"]["counted"] for run in runs] == [
        number < n_counted for number in range(n_made)
    ]
    assert shown["runs"]["elapsed_ns"] == n_counted
    assert (shown["stderr"]["elapsed_ns"] is None) == (n_counted == 1)
    assert (f"run {n_made} of 3" in said) == (n_counted < 3)


@pytest.mark.parametrize("trap", ["", "trap 'exit 0' INT;"], ids=["dies", "exits-with-0"])
def test_an_interrupt_ends_the_series_with_the_means_so_far(rig, daemon, trap):
    script = f"{trap} if [ -e second ]; then echo ready; read never; fi; : >second"
    ctl = daemon.spawn_ctl("run", "-r", 5, "-e", "page-faults", "sh", "-c", script)
    ctl.wait_for("ready")
    os.killpg(ctl.pid, signal.SIGINT)
    if trap:  # the shell may not have got to its read, and then takes the signal only after that
        ctl.close_input()
    assert ctl.wait() == 128 + signal.SIGINT
    assert "run 2 of 5 was cut short" in ctl.err
    assert "the mean of 1 run, of 5 asked for" in ctl.err


def test_a_stop_that_a_run_does_not_take_stops_hpcctl_before_the_next(rig, daemon):
    script = 'trap "" TSTP; echo ready; read line; exit 0'
    # A process group with no parent elsewhere in its session cannot be stopped by this signal.
    launcher = "import os, subprocess, sys; subprocess.run(sys.argv[1:], preexec_fn=os.setpgrp)"
    argv = [rig.binaries.hpcctl, "--socket", daemon.socket, "run", "-r", 2, "sh", "-c", script]
    parent = rig.spawn(sys.executable, "-IS", "-c", launcher, *argv)
    parent.wait_for("ready")
    pid = int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text())
    os.killpg(pid, signal.SIGTSTP)
    parent.close_input()
    try:
        until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), "hpcctl to stop")
        assert parent.out == "ready\n"
    finally:
        os.killpg(pid, signal.SIGCONT)
    assert parent.wait() == 0
    assert "the mean of 2 runs" in parent.err


def test_each_run_gets_what_the_first_does(rig, daemon):
    (rig.folder / "input").write_text("skipped\nfor all\n")
    script = '{ read line; "$@"; } <input'
    ctl = [rig.binaries.hpcctl, "--socket", daemon.socket, "run", "-r", 3]
    from_file = rig.run("sh", "-c", script, "sh", *ctl, "cat")
    assert from_file.out == "for all\n" * 3
    assert "pipe" not in from_file.err
    assert "standard input is a pipe" in rig.run(*ctl, "cat", stdin=b"once\n").err
    for command in (["ls", "/proc/self/fd"], ["grep", "^Sig[BI]", "/proc/self/status"]):
        assert rig.run(*ctl, *command).out == rig.run(*command).out * 3


def test_one_private_daemon_serves_all_the_runs(rig):
    ctl = rig.private_ctl("run", "-r", 3, "sh", "-c", "cat /proc/$PPID/task/$PPID/children; echo")
    families = [set(line.split()) for line in ctl.out.splitlines()]
    assert [len(family) for family in families] == [3, 3, 3]  # with the command and the witness
    assert len(set.intersection(*families)) == 1
    assert ctl.err.count("private") == 1


def test_the_number_of_runs_has_limits(rig):
    for number in (0, 10_001, -1, "many"):
        assert (
            "--repeat takes"
            in rig.run(rig.binaries.hpcctl, "run", "-r", number, "true", status=2).err
        )


def test_a_log_of_runs_is_reported_by_run_and_compared_by_its_spread(rig, daemon, hit, hits):
    logs = {
        "a": [10_000, 10_010, 10_020],
        "b": [10_200, 10_210, 10_220],
        "c": [9000, 12_000, 15_000],
    }
    for name, counts in logs.items():
        steps = [*hits(*counts), "exit=1"]
        daemon.ctl("run", "-r", 4, *JSON, "-o", name, "-e", hit, *in_turn(rig, *steps), status=1)
    report = json.loads(daemon.ctl("report", "--run", 2, *JSON, "a").out)
    assert (report["run"], report["runs"], report["totals"][hit]) == (2, 4, 10_010)

    def compare(other):
        comparison = json.loads(daemon.ctl("compare", *JSON, "a", other).out)
        assert (comparison["a"]["runs"], comparison["b"]["runs"]) == (3, 3)
        (figure,) = (f for f in comparison["figures"] if f["name"] == hit)
        return figure

    steady, noisy = compare("b"), compare("c")
    assert (steady["a"], steady["b"], steady["change"]) == (10_010, 10_210, "more")
    assert steady["a_stderr"] == pytest.approx(10 / 3**0.5)
    assert (noisy["b"], noisy["change"]) == (12_000, "none")
    assert noisy["tolerance"] == pytest.approx(4.30 * 3000 / 3**0.5, rel=1e-4)
    assert "the mean of 3 runs" in daemon.ctl("compare", "a", "b").out

    assert daemon.ctl("filter", "a").out == (rig.folder / "a").read_text()
    assert split(daemon.ctl("filter", "--id", report["watch"], "a").out)[1] == {}


HEADER = {
    "format": 1,
    "host": "n1",
    "interval_ns": 0,
    "per_cpu": True,
    "rows": [{"cpu": 0, "socket": 0}],
    "events": [
        {"name": "cycles", "unit": "count", "scale": 1, "mode": "all"},
        {"name": "instructions", "unit": "count", "scale": 1, "mode": "all"},
        {"name": "branches", "unit": "count", "scale": 1, "mode": "all", "group": 1},
        {"name": "starved", "unit": "count", "scale": 1, "mode": "all", "group": 2},
    ],
    "formulas": [{"name": "ipc", "unit": "", "inputs": ["instructions", "cycles"]}],
    "measurements": [{"name": "io.read_bytes", "unit": "bytes", "kind": "sum", "title": "Read"}],
}


def summary(cycles, branches, read, regions, **marks):
    return {
        "totals": {"cycles": cycles, "instructions": 6000, "branches": branches, "starved": None},
        "metrics": {"ipc": 6000 / cycles},
        "measured": {"io.read_bytes": read},
        "regions": [{"region": name, "calls": 1, "max_wall_ns": ns} for name, ns in regions],
        **marks,
    }


# One region has the name of a summary's member.
SUMMARIES = [
    summary(1000, 10, 1024, [("coverage", 1000)]),
    summary(2000, None, 2048, [("load", 7), ("coverage", 2000)], incomplete=["not-scheduled"]),
    summary(6000, 21, 3072, [("coverage", 3000)], coverage={"cycles": 0.5})
    | {"measured_at_least": ["io.read_bytes"]},
]


def run_scripted(rig, form):
    """Against a stand-in for hpcd, which answers each watch with the next of SUMMARIES."""

    def serve():
        with listener.accept()[0] as connection, connection.makefile("rw") as link:
            for number, (line, figures) in enumerate(zip(link, SUMMARIES, strict=False)):
                about = {"watch": f"w{number}", "pid": 1, "time_us": 5, "elapsed_ns": 9, **HEADER}
                records = [{"type": "header"}, {"type": "summary", "end": "exited", **figures}]
                replies = [{"id": json.loads(line)["id"], "result": {}}]
                replies += [{"method": "record", "params": about | record} for record in records]
                print(*map(json.dumps, replies), sep="\n", file=link, flush=True)

    path = rig.folder / f"{form}.sock"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        threading.Thread(target=serve, daemon=True).start()
        options = ["--socket", path, "-r", 3, "-f", form, "-o", "-"]
        return rig.run(rig.binaries.hpcctl, "run", *options, "true")


def test_what_is_unknown_estimated_or_short_in_one_run_is_marked_in_the_table(rig):
    for table in (
        run_scripted(rig, "table").out,
        run_scripted(rig, "pcm").err.replace("hpcctl:", ""),
    ):
        assert row(table, "cycles")[:5] == ["~3,000", "50.92%", "cycles", "~1,000", "~6,000"]
        assert row(table, "instructions")[:2] == ["6,000", "0.00%"]
        assert row(table, "branches")[:2] == [">=15.5", "35.48%"]
        assert row(table, "branches")[-4:] == ["2", "of", "3", "runs"]
        assert row(table, "starved") == ["?", "starved"]
        assert row(table, "IPC")[:2] == ["~3.33", "43.59%"]
        assert row(table, "Read")[:3] == [">=2.00", "KiB", "28.87%"]
        assert row(table, "Region coverage")[:3] == ["2.00", "us", "28.87%"]
        assert "incomplete: at times an event got no hardware counter" in table


def test_the_formats_for_programs_have_the_statistics_and_their_marks(rig):
    rows = {r["type"]: r for r in csv.DictReader(run_scripted(rig, "csv").out.splitlines())}
    assert [float(rows[kind]["branches"]) for kind in KINDS] == expected([10, 21])
    assert [float(rows[kind]["ipc"]) for kind in KINDS] == expected([6, 3, 1])
    assert [rows[kind]["starved"] for kind in KINDS] == ["", "", "", "", "", "0"]
    marks = [rows["stderr"][key] for key in ("target", "coverage", "incomplete", "inexact")]
    assert marks == ["command:true", "cycles=0.5", "not-scheduled", ">=io.read_bytes"]

    rows = csv.DictReader(run_scripted(rig, "regions").out.splitlines())
    times = {(r["type"], r["region"]): r["max_wall_ns"] for r in rows}
    assert [float(times[kind, "coverage"]) for kind in KINDS] == expected([1000, 2000, 3000])
    assert (times["mean", "load"], times["runs", "load"]) == ("7", "1")

    points = run_scripted(rig, "influx").out.splitlines()
    tags = "command=true,repeat=w0,statistic=mean,host=n1"
    assert (
        f"hpcd_repeat,{tags} runs=3i,elapsed_ns=9,count.cycles=3000,count.instructions=6000,"
        "count.branches=15.5,coverage.cycles=0.5,metric.ipc=3.33333333333333,"
        'measured.io.read_bytes=2048,measured_at_least="io.read_bytes",'
        'incomplete="not-scheduled" 5000'
    ) in points
    assert (
        f"hpcd_region_repeat,{tags},region=coverage runs=3i,calls=1,max_wall_ns=2000 5000" in points
    )
