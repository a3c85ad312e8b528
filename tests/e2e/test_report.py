"""hpcctl report on logs whose answers are known: merging, findings, thresholds and bad input."""

import csv
import json
import os
import random
import re
import subprocess
from pathlib import Path

import pytest
from harness import ALICE, SECOND, until
from harness.cluster import EVENTS, Reporter, job_stream, names, rotated, usage, write_log

TOP = Path(__file__).resolve().parents[2]
MINUTE = 60 * SECOND


@pytest.fixture
def report(rig):
    return Reporter(rig)


def totals(*streams):
    return {name: sum(stream[-1]["totals"][name] for stream in streams) for name in EVENTS}


def why(report, finding):
    return next(check["why"] for check in report["unchecked"] if check["finding"] == finding)


def test_nodes_add_up_and_each_has_its_own_share(rig, report):
    streams = [
        job_stream("n10", cpus=8, busy=lambda _, cpu: cpu < 6, ipc=1),
        job_stream("n9", start_s=30, ticks=12, ipc=3, run=5),
    ]
    for n, stream in enumerate(streams):
        write_log(rig.folder / "logs" / f"rack{n}" / "hpcd.jsonl", stream, job_stream(job="8"))
    (rig.folder / "logs" / "notes.txt").write_text("no log\n")
    found = report.json("--job", "7", "logs")
    assert found["totals"] == totals(*streams)
    assert (found["elapsed_ns"], found["runs"], found["complete"]) == (150 * SECOND, 1, True)
    assert [(node["node"], node["use"]) for node in found["nodes"]] == [("n9", 1), ("n10", 0.75)]
    assert (found["cpu"]["given"], found["cpu"]["use"]) == (12, 14 / 16)
    assert found["metrics"]["ipc"] == pytest.approx((6 * 1 + 8 * 3) / 14)
    text = report("-j7", "logs").out
    assert re.search(r"^CPU use +█{21}░{3} +88% +10.5 of 12 CPUs$", text, re.M)
    assert re.search(r"^n10 +█{18}░{6} +75% +CPUs from 0% to 100%$", text, re.M)
    assert report("-j7", "logs", env={"LC_ALL": "C"}).out.isascii()


def test_a_wide_job_fits_one_screen_and_its_sums_outgrow_63_bits(report):
    streams = [
        job_stream(f"n{n}", ticks=1, interval_s=10**7, cpus=2, busy=lambda *_, n=n: n != 77)
        for n in range(300)
    ]
    records = [record for stream in streams for record in stream]
    assert report.json(records)["totals"]["instructions"] == pytest.approx(299 * 8e16)
    text = report(records).out
    (advice,) = re.findall(r"\nNext time\n#SBATCH --nodes=299\n(?:  .*\n){2,3}", text)
    lines = text.replace(advice, "").splitlines()
    below_bar = lines[lines.index("", lines.index("Where the time went")) :]
    assert len(lines) <= 30 and len(below_bar) <= 22 and max(map(len, lines)) <= 80
    assert any(re.match(r"Idlest .* 0% +n77$", line) for line in lines)
    assert max(map(len, report(records, env={"COLUMNS": "50"}).out.splitlines())) <= 50


def test_runs_are_matched_by_overlap_and_not_by_number(report):
    first = [job_stream("a", run=1), job_stream("b", start_s=1, ticks=5, run=3)]
    second = [job_stream("c", start_s=60, run=1), job_stream("a", start_s=61, ticks=3, run=2)]
    last = report.json(*second, *first)
    assert (last["run"], last["runs"], last["totals"]) == (2, 2, totals(*second))
    assert report.json("--run", 1, *second, *first)["totals"] == totals(*first)
    assert "last of 2 runs; --run" in report(*first, *second).err
    assert "no run 3: found 2 runs" in report("--run", 3, *first, *second, status=1).err


def test_runs_that_a_straggler_joins_are_pointed_out(report):
    straggler, first, second = (
        job_stream("a", ticks=20),
        job_stream("b"),
        job_stream("b", start_s=90),
    )
    (note,) = report.json(straggler, first, second)["notes"]
    assert note.startswith("It was stopped and started again on b ")
    # A discovered job's cgroup comes and goes on a node with its steps.
    first[-1]["end"] = "removed"
    assert report.json(straggler, first, second)["notes"] == []


def test_a_run_with_no_stop_neither_looks_idle_nor_swallows_the_next(report):
    lost = job_stream("a", ticks=100, busy=lambda t, _: t < 6, faults=lambda _: 0, end="expired")
    requeued = job_stream("b", start_s=300)
    first = report.json("--run", 1, lost, requeued)
    assert (first["runs"], first["elapsed_ns"], first["cpu"]["use"]) == (2, MINUTE, 1)
    assert names(first) == []
    assert "no stop" in why(report.json(lost[-1:]), "idle-cpus")


@pytest.mark.parametrize("crashed", [False, True])
def test_rotated_files_count_once_in_any_order(rig, report, crashed):
    stream = job_stream(ticks=40, busy=lambda tick, cpu: (tick + cpu) % 7 / 7)
    pieces = rotated(stream[:-1] if crashed else stream, [5, 17, 30])
    files = [write_log(rig.folder / f"{n}.jsonl", piece) for n, piece in enumerate(pieces)]
    files += [files[1], write_log(rig.folder / "overlap.jsonl", stream[10:35])]
    for seed in range(8):
        random.Random(seed).shuffle(files)
        joined = b"".join(file.read_bytes() for file in files if file.stem != "overlap")
        for found in (report.json(*files), report.json(stdin=joined)):
            assert (found["totals"], found["elapsed_ns"]) == (totals(stream), 400 * SECOND)
            assert found["complete"] != crashed
            assert not any("samples for" in note for note in found["notes"])
    found = report.json(pieces[3], pieces[0])
    assert found["totals"] == totals(stream)
    assert "samples for 38% of the time" in " ".join(found["notes"])


def test_a_node_with_no_summary_is_counted_but_not_judged(report):
    whole, crashed = job_stream("a"), job_stream("b", busy=lambda *_: 0.1)
    found = report.json(whole, crashed[:-1])
    assert (found["totals"], found["complete"]) == (totals(whole, crashed), False)
    assert (found["cpu"]["use"], found["cpu"]["nodes"], names(found)) == (1, 1, [])
    assert found["notes"][0].startswith("No summary on b")
    assert names(report.json("--given", 4, whole, crashed[:-1])) == ["uneven-nodes"]


def test_a_follower_is_not_added_and_a_second_daemon_is(report):
    own, twin = job_stream(), job_stream(start_s=1)
    follower = [
        {key: value for key, value in record.items() if key not in ("labels", "usage", "cpus")}
        for record in job_stream(start_s=10, ticks=9)
    ]
    assert report.json(follower, own)["totals"] == totals(own)
    found = report.json(follower, own, twin)
    assert found["totals"] == totals(own, twin)
    assert [node["node"] for node in found["nodes"]] == ["n1", "n1 (2)"]


def test_what_only_some_nodes_counted_says_so(report):
    blind = job_stream("b")[-1:]
    blind[0]["totals"] |= {"cycles": None, "instructions": None}
    seeing = job_stream("a", ipc=0.1, coverage={"cycles": 0.9})
    found = report.json(seeing, blind)
    assert (found["metrics"], found["formulas"][0]["nodes"]) == ({"ipc": 0.1}, 1)
    assert "low-ipc" in names(found, "unchecked")
    row = r"instructions per cycle +~0.100 +90% of the time, 1 node"
    assert re.search(row, report(seeing, blind).out)


def test_steps_and_regions_add_up_by_name(report):
    def region(name, calls, longest, cpu_ns):
        times = {"wall_ns": 3 * longest, "max_wall_ns": longest, "cpu_ns": cpu_ns}
        return {"region": name, "calls": calls, "open": 0, "threads": 4, **times}

    def step(seconds):
        counts = {"task-clock": 2 * seconds * SECOND, "cycles": 10, "instructions": seconds}
        return {"step": "step_0", "elapsed_ns": seconds * SECOND, "totals": counts}

    regions = [region("io", 1, SECOND, None), region("solve", 5, 9 * SECOND, 7)]
    ended = job_stream("a", steps=[step(10)], regions=regions)
    other = job_stream("b", steps=[step(30)], regions=[region("io", 1, SECOND, 5)])
    running = job_stream("c")[:-1]
    for seq, calls in ((20, 1), (21, 2)):
        common = {"type": "region", "watch": running[0]["watch"], "seq": seq, "job": "7"}
        running.append(common | region("solve", calls, calls * SECOND, 1))
    found = report.json(ended, other, running)
    keys = ("region", "nodes", "calls", "threads", "wall_ns", "max_wall_ns", "cpu_ns")
    assert [tuple(item[key] for key in keys) for item in found["regions"]] == [
        ("solve", 2, 7, 8, 33 * SECOND, 9 * SECOND, 8),
        ("io", 2, 2, 8, 6 * SECOND, SECOND, None),
    ]
    rows = csv.DictReader(report("-fregions", ended, other, running).out.splitlines())
    assert [(row["region"], row["calls"]) for row in rows] == [("solve", "7"), ("io", "2")]
    text = report(ended, other, running).out
    assert re.search(r"^step_0 +2 +30.0 s +at least 80.0 s +2.67 +2.00$", text, re.M)
    assert re.search(r"^solve +at least 7 +8 +4.12 s +9.00 s +at least 8 ns$", text, re.M)


def waits(share_busy=1, **members):
    return {"busy": lambda *_: share_busy, "usage": usage(int(4 * MINUTE * share_busy), **members)}


IDLE = {"busy": lambda *_: 0.1}
SERIAL = {"busy": lambda _, cpu: cpu == 2}
CROWDED = waits(0.4, cpu_some_ns=36 * SECOND, cpu_full_ns=36 * SECOND)
INEXACT = {"usage": usage(0) | {"exact": False}}


@pytest.mark.parametrize(
    ("stream", "expected", "evidence"),
    [
        ({}, [], ""),
        ({"busy": lambda *_: 0.61}, [], ""),
        ({"busy": lambda _, cpu: cpu < 2}, ["idle-cpus"], "2.00 of 4 CPUs on average. 2 CPUs did"),
        (IDLE | {"confined": False}, ["idle-cpus"], "no cpuset"),
        (SERIAL, ["one-busy-cpu"], "Of 4 CPUs, CPU 2 did 100% of the work"),
        ({"cpus": 1}, [], ""),
        (waits(cpu_some_ns=MINUTE // 2), ["oversubscription"], "For 50% of the time"),
        (CROWDED, ["contention"], "For 60% of the time"),
        (waits(0.75, cpu_some_ns=15 * SECOND, cpu_full_ns=15 * SECOND), [], ""),
        ({"busy": lambda _, cpu: cpu < 2, "cores": 2}, [], ""),
        (SERIAL | {"cpus": 2, "busy": lambda _, cpu: cpu == 1, "cores": 1}, [], ""),
        (SERIAL | {"cores": 2}, ["one-busy-cpu"], "CPU 2 did 100%"),
        ({"busy": lambda *_: 0.25, "cores": 2}, ["idle-cpus"], "threads of 2 cores"),
        (waits(memory_some_ns=MINUTE // 4), ["paging"], "memory for 25% of the time"),
        (waits(major_faults=30000), ["paging"], "500 page faults a second"),
        ({"faults": lambda _: 10**9}, [], ""),
        ({"ipc": 0.25}, ["low-ipc"], "0.25 instructions a cycle"),
        (IDLE | {"incomplete": ["late-attach"], "missed_cpu_ns": SECOND}, ["idle-cpus"], "10%"),
        (IDLE | {"incomplete": ["restart"]}, ["idle-cpus"], "10%"),
    ],
)
def test_findings(report, stream, expected, evidence):
    found = report.json(job_stream(**stream))
    assert names(found) == expected
    assert all(evidence in item["evidence"] and item["next"] for item in found["findings"])


@pytest.mark.parametrize(
    ("stream", "finding", "reason"),
    [
        (IDLE | {"ticks": 1, "interval_s": 1}, "idle-cpus", "too briefly"),
        (IDLE | INEXACT | {"incomplete": ["map-full"]}, "idle-cpus", "not counted"),
        (IDLE | INEXACT | {"incomplete": ["of-a-later-release"]}, "idle-cpus", "not counted"),
        (IDLE | {"filtered": True}, "idle-cpus", "not counted"),
        (IDLE | {"missed_cpu_ns": 2 * MINUTE}, "idle-cpus", "before it was counted"),
        (CROWDED, "idle-cpus", "other work had its CPUs"),
        ({"busy": lambda *_: 0.5, "missed_cpu_ns": MINUTE}, "idle-cpus", "before it was counted"),
        ({"totals": {}, "usage": None, "incomplete": ["no-cgroup"]}, "idle-cpus", "no cgroup"),
        (SERIAL | {"cpu_totals": []}, "one-busy-cpu", "by CPU"),
        ({"usage": usage(1) | {"pressure": None}}, "oversubscription", "stall times"),
        (waits(cpu_some_ns=MINUTE) | {"missed_cpu_ns": MINUTE}, "oversubscription", "stall times"),
        ({"usage": usage(1, major_faults=None) | {"pressure": None}}, "paging", "neither"),
        ({"ipc": 0.1, "coverage": {"instructions": 0.5}}, "low-ipc", "enough of the time"),
        ({"ipc": 0.1, "incomplete": ["paused"]}, "low-ipc", "enough of the time"),
        ({"ipc": 0.1, "busy": lambda *_: 0.01}, "low-ipc", "too little"),
    ],
)
def test_no_finding_rests_on_a_missing_or_unsound_number(report, stream, finding, reason):
    found = report.json(job_stream(**stream))
    assert finding not in names(found) + names(found, "passed")
    assert reason in why(found, finding)


def test_nodes_with_a_thread_to_a_core_can_be_uneven(report):
    busy = [job_stream(host, busy=lambda _, cpu: 0.98 * (cpu < 2), cores=2) for host in "abc"]
    assert names(report.json(*busy)) == []
    assert "5.88 of 12 CPUs in 6 cores" in report(*busy).out
    assert names(report.json(*busy, job_stream("d", **IDLE, cores=2))) == ["uneven-nodes"]
    assert "other work" in why(report.json(*busy, job_stream("d", **CROWDED)), "uneven-nodes")


@pytest.mark.parametrize(
    ("stream", "advice"),
    [
        ({"busy": lambda *_: 0.5}, ["two hardware threads"]),
        ({"busy": lambda *_: 0.5, "cores": 4}, ["Ask for fewer CPUs"]),
        ({"busy": lambda *_: 0.55, "cpus": 1}, ["See what it waits for"]),
        (waits(0.5, cpu_some_ns=MINUTE), ["left CPUs unused"]),
        (waits(0.2, cpu_some_ns=MINUTE), ["More tasks would not help", "left CPUs unused"]),
        (waits(1, cpu_some_ns=MINUTE), ["no more ranks"]),
    ],
)
def test_the_advice_fits_the_evidence(report, stream, advice):
    findings = report.json(job_stream(**stream))["findings"]
    assert all(words in item["next"] for item, words in zip(findings, advice, strict=True))


def test_a_job_with_one_busy_node_is_not_told_that_it_hardly_computed(rig, report):
    busy = job_stream("a", cpus=1, busy=lambda *_: 0.84)
    idle = job_stream("b", cpus=1, busy=lambda *_: 0.08)
    assert names(report.json(busy, idle)) == ["uneven-nodes"]
    (rig.folder / "site.conf").write_text("uneven_nodes = off\n")
    findings = report.json("--thresholds", "site.conf", busy, idle)["findings"]
    assert (findings[0]["finding"], findings[0]["next"][:17]) == ("idle-cpus", "Some of its nodes")


def test_a_filtered_log_is_not_judged_by_what_was_cut_from_it(rig, report):
    log = write_log(rig.folder / "log", job_stream(per_cpu=True))
    kept = rig.run(rig.binaries.hpcctl, "filter", "-C0", log).out.encode()
    found = report.json(stdin=kept)
    assert (found["cpu"]["time_ns"], found["cpu"]["at_least"], names(found)) == (MINUTE, True, [])


def test_many_jobs_are_listed(report):
    logs = [job_stream(job="10", **IDLE), job_stream(job="9"), job_stream("n2", job="9")]
    listed = report(*logs)
    assert [line.split()[:1] + line.split()[6:] for line in listed.out.splitlines()[1:]] == [
        ["9", "2", "100%"],
        ["10", "1", "10%", "idle-cpus"],
    ]
    assert "--job" in listed.err
    assert [item["job"] for item in report("-fjson", *logs).records] == ["9", "10"]
    rows = csv.DictReader(report("-fcsv", job_stream(job="=1+1")).out.splitlines())
    assert [(row["job"], float(row["cpu_use"])) for row in rows] == [("'=1+1", 1)]
    assert "no run 2: found at most 1 run" in report("--run", 2, *logs, status=1).err
    assert "choose with --job" in report("--html", "x.html", *logs, status=1).err
    assert "nothing of job '11'" in report("-j11", *logs, status=1).err


def test_the_shipped_file_and_the_manual_have_the_defaults(rig, report):
    defaults = report("--show-thresholds").out.splitlines()
    shipped = (TOP / "etc" / "report.conf").read_text()
    assert re.findall(r"^#(\w+ = .*)", shipped, re.M) == defaults
    manual = (TOP / "docs/reference/report.md").read_text()
    for key, value in (line.split(" = ") for line in defaults):
        assert re.search(rf"`{key}`[^|]*\|[^|]* {value}[ ,]", manual), key
    (example,) = re.findall(r"```ini\n(.*?)```", manual, re.DOTALL)
    (rig.folder / "site").write_text(example)
    assert "low_ipc = off" in report("--thresholds", "site", "--show-thresholds").out


def test_a_site_sets_thresholds(rig, report):
    site = rig.folder / "site.conf"
    site.write_bytes(b"\xef\xbb\xbf# ours\r\nIdle_CPUs = 5 %\r\nlow_ipc='2.5' ; high\r\n")
    stream = job_stream(**IDLE)
    assert names(report.json("--thresholds", site, stream)) == ["low-ipc"]
    site.write_text("idle_cpus = off\n")
    assert "idle-cpus" not in report("--thresholds", site, "-fjson", stream).out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("idle_cpu = 5%", "did you mean idle_cpus"),
        ("idle_cpus = 0.5", "a percentage"),
        ("idle_cpus = 101%", "a percentage"),
        ("low_ipc = 0,5", "no commas"),
        ("low_ipc = nan", "a number"),
        ("min_elapsed = 5", "with its unit"),
        ("min_coverage = off", "a percentage"),
        ("paging_faults = 2", "already set on line 1"),
        ("[report]", "no sections"),
    ],
)
def test_a_bad_threshold_is_named(rig, report, line, message):
    (rig.folder / "site").write_text(f"paging_faults = 1\n{line}\n")
    error = report("--thresholds", "site", job_stream(), status=1).err
    assert "site:2" in error and message in error


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["absent"], 1, "cannot read absent"),
        (["."], 1, "holds no log"),
        (["/dev/null"], 1, "hold no counts"),
        (["--thresholds", "absent"], 1, "cannot read absent"),
        (["--job", "7"], 1, "'-' for standard input"),
        (["--html", "x", "-f", "json"], 2, "leave out -f"),
        (["-e", "cycles"], 2, "-e chooses stacks"),
        (["--given", "9000"], 2, "at most 8192"),
    ],
)
def test_refusals(report, options, status, message):
    assert message in report(*options, status=status).err


def test_no_log_is_written_over(rig, report):
    logs = [write_log(rig.folder / f"{host}.jsonl", job_stream(host)) for host in "ab"]
    before = logs[0].read_bytes()
    for options in (["--html", *logs], ["-o", logs[0], rig.folder]):
        assert "over the log" in report(*options, status=2).err
    assert logs[0].read_bytes() == before


@pytest.mark.needs("zstd", "root")
def test_damaged_logs_are_named_and_the_rest_is_reported(rig, report):
    streams = [job_stream(host) for host in "abcd"]
    logs = [write_log(rig.folder / "logs" / f"{n}.jsonl", s) for n, s in enumerate(streams)]
    rig.run("zstd", "-q", "--rm", logs[0])
    logs[1].write_bytes(b"{torn\r\n" + logs[1].read_bytes().replace(b"\n", b"\r\n"))
    rig.run("chmod", "-R", "a+rX", "logs")
    logs[3].chmod(0o600)
    done = report("-fjson", "logs", user=ALICE, status=1)
    (found,) = done.records
    assert (found["totals"], found["complete"]) == (totals(*streams[:3]), False)
    assert found["notes"][0] == "1 log could not be read to the end."
    assert "1.jsonl, line 1" in done.err and "3.jsonl: Permission denied" in done.err


def test_odd_values_in_any_member_are_survived(rig, report):
    odd = [None, -1, 0, 2**63 - 1, 1e300, "", "x", [], [None], [{}], {}, {"x": None}, True]
    rng = random.Random(1)

    def spoil(value, chance):
        if rng.random() < chance:
            return rng.choice(odd)
        if isinstance(value, dict):
            return {k: v if k in ("format", "job") else spoil(v, chance) for k, v in value.items()}
        return [spoil(item, chance) for item in value] if isinstance(value, list) else value

    part = {"step": "s", "region": "r", "elapsed_ns": 1, "wall_ns": 1, "totals": {"cycles": 1}}
    for n in range(12):
        stream = job_stream(per_cpu=n % 2 == 0, steps=[part], regions=[part])
        records = [
            spoil(record | {"watch": f"w{node}"}, 0.03)
            for node in range(n + 1)
            for record in stream
        ]
        assert report.json(records)["nodes"]
        assert report(records).out.startswith("Job 7")
        assert report("--html", "-", records).out.endswith("</html>\n")


def test_a_long_reading_shows_progress_on_a_terminal(rig):
    header, sample, *rest = (json.dumps(record).encode() + b"\n" for record in job_stream())
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    argv = [rig.binaries.hpcctl, "report", "--thresholds", "/dev/null"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        open(ours, "rb", 0) as screen,
        open(theirs, "wb", 0) as terminal,
        subprocess.Popen(argv, stderr=terminal, **pipes) as process,
    ):
        process.stdin.write(header)
        shown = until(lambda: process.stdin.write(sample) and screen.read(), "progress")
        out, _ = process.communicate(b"".join(rest))
        terminal.write(b"$")
        os.set_blocking(ours, True)
        while not shown.endswith(b"$"):
            shown += screen.read(4096)
    assert re.fullmatch(rb"(reading log 1 of 1: [\d,]+ records *\r)+ +\r\$", shown)
    assert out.startswith(b"Job 7 on n1\n") and process.returncode == 0
