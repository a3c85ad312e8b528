"""Logs that are given twice, overlap or come in any order: each record counts once."""

import csv
import itertools
import json
import random

import pytest
from harness import MS, SECOND, check_stream, parse_lines
from harness.cluster import EVENTS, START_US, Reporter, job_stream, rotated, write_log


def encode(*pieces):
    return "".join(json.dumps(record) + "\n" for piece in pieces for record in piece).encode()


@pytest.fixture
def sift(rig):
    def run(pieces, *options, **how):
        log = write_log(rig.new_path("log"), *pieces)
        return rig.run(rig.binaries.hpcctl, "filter", *options, log, **how)

    return run


def numbered(records):
    return [record | {"seq": seq} for seq, record in enumerate(records)]


def told(stream, kind, at_s, **members):
    common = {key: stream[0][key] for key in ("watch", "job")}
    return {"type": kind, **common, "time_us": START_US + at_s * 10**6, **members}


@pytest.mark.needs("cgroup2", "zstd")
def test_a_real_log_both_plain_and_compressed(rig, daemon, cgroup, hit):
    daemon.jobs.start("1234", cgroup, events=hit, interval_ns=10 * MS)
    daemon.jobs.work(cgroup, 5000)
    daemon.jobs.stop("1234")
    daemon.stop()
    rig.run("zstd", "-q", daemon.log_dir / "hpcd.jsonl")
    script = 'zstdcat -f "$1"/hpcd*.jsonl* | "$0" filter -j 1234'
    left = parse_lines(rig.run("sh", "-c", script, rig.binaries.hpcctl, daemon.log_dir).out)
    assert check_stream(left).totals == {hit: 5000}


@pytest.mark.parametrize("options", [[], ["-C1"], ["--since", "+25s"], ["-ftable"], ["-fcsv"]])
def test_a_copy_changes_nothing(sift, options):
    stream = job_stream(per_cpu=True)
    others = [
        told(stream, "region", 10, region="r", calls=1),
        told(stream, "step", 10, step="s", dt_ns=1, counts={"cycles": 1}),
        told(stream, "exec", 10, pid=1, tid=1, comm="a"),
    ]
    stream = numbered(stream[:5] + others + stream[5:])
    once = sift([stream], *options).out
    for pieces in ([stream, stream], [stream[:12], stream], [stream, stream[6:], stream[:9]]):
        run = sift(pieces, *options)
        assert (run.out, "twice" in run.err, "lack" in run.err) == (once, True, False)


@pytest.mark.parametrize("seed", range(4))
def test_files_cut_at_other_places_and_in_any_order(rig, sift, seed):
    rng = random.Random(seed)
    stream = job_stream(ticks=30, faults=lambda tick: 1 << tick)
    for _ in range(5):
        pieces = [p for _ in range(2) for p in rotated(stream, sorted(rng.sample(range(2, 30), 3)))]
        rng.shuffle(pieces)
        out = sift(pieces).out
        left = [record for record in parse_lines(out) if record["type"] != "header"]
        assert sorted(left, key=lambda record: record["seq"]) == stream[1:]
        assert sift([parse_lines(out)]).out == out
        assert Reporter(rig).json(stdin=out.encode())["totals"] == stream[-1]["totals"]


def test_a_stream_that_goes_on_after_a_summary(sift):
    stream = job_stream()
    early = job_stream(ticks=2, end="unsubscribed")[-1] | {"watch": stream[0]["watch"]}
    left = parse_lines(sift([stream[:3], [early], stream]).out)
    assert left[:4] == [*stream[:3], early]
    assert check_stream(left[4:]).records[1:] == stream[3:]


def test_samples_that_a_header_has_counted_are_not_added_again(sift):
    stream = job_stream()
    early, late = rotated(stream, [4])
    pieces = [late[:-1], early[1:], late[-1:]]
    assert parse_lines(sift(pieces).out) == [record for piece in pieces for record in piece]


def test_a_gap_is_not_added_to_the_samples_that_it_stands_for(rig, sift):
    stream = job_stream()
    counts = {name: sum(sample["counts"][name] for sample in stream[2:6]) for name in EVENTS}
    gap = stream[5] | {"type": "gap", "reason": "slow-reader", "dt_ns": 40 * SECOND}
    slow = [*stream[:2], gap | {"counts": counts}]
    for both in itertools.permutations([stream[:4], slow]):
        pieces = [*both, stream[:-1]]
        assert check_stream(parse_lines(sift(pieces).out), ended=False).totals["page-faults"] == 60
        assert Reporter(rig).json(*pieces)["totals"] == stream[-1]["totals"]


def test_more_streams_than_memory_holds(sift):
    summaries = [{"type": "summary", "watch": f"{n:016}", "totals": {}} for n in range(33000)]
    again = summaries[::100] + summaries[-100:]
    assert parse_lines(sift([summaries, again]).out) == summaries
    assert "$TMPDIR" in sift([summaries], env={"TMPDIR": "absent"}, status=1).err


def test_stacks_count_once_and_keep_their_names(rig):
    header, summary = job_stream(ticks=1)[::2]
    header |= {"stacks": {"events": ["cpu-clock"]}}

    def file(program, first):
        task = {"pid": 1, "tid": 1}
        code = {"start": "0", "end": "ff", "offset": "0", "path": f"/absent/{program}"}
        stack = told([header], "stack", 1, **task, event="cpu-clock", period=1, chain=["10"])
        records = [
            header,
            told([header], "task", 1, **task, comm=program),
            told([header], "map", 1, **task, **code),
            *[stack] * 4,
            told([header], "gap", 1, reason="lost", stacks=True, lost=3, dt_ns=0, counts={}),
        ]
        return [record | {"seq": first + n} for n, record in enumerate(records)]

    old, new = file("old", 0), [*file("new", 7), summary | {"seq": 15}]
    pieces = [new[:5], old, new, old, new]
    files = [write_log(rig.new_path("log"), piece) for piece in pieces]
    for logs, stdin in ((files, b""), ([], encode(*pieces))):
        done = rig.run(rig.binaries.hpcctl, "report", "--folded", *logs, stdin=stdin)
        assert done.out.splitlines() == ["new;[new] 4", "old;[old] 4"]
        assert "at least 6 records are missing" in done.err
    page = Reporter(rig)("--html", "-", *pieces).out
    assert 'title="[new]: 50.0%"' in page and "From 8 stacks" in page


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["-e", "cycles"], [(50, 40)]),
        (["--since", "+30s"], [(50, 20)]),
        (["--until", "+25s"], [(25, 15)]),
        (["--since", "+55s"], []),
        (["-x", "--since", "+20s", "--until", "+30s"], [(50, 30)]),
        (["-x", "--since", "+5s", "--until", "+55s"], []),
    ],
)
def test_a_suspension_is_cut_to_the_time_that_is_kept(sift, options, kept):
    given = {"allocated": {"cpus": 1}, "waiting_ns": 0, "suspended_ns": 40 * SECOND}
    stream = job_stream(**given, affinity="0")
    stream = numbered([*stream[:6], told(stream, "suspended", 50, dt_ns=40 * SECOND), *stream[6:]])
    left = parse_lines(sift([stream], *options).out)
    assert [(r["time_us"], r["dt_ns"]) for r in left if r["type"] == "suspended"] == [
        (START_US + end * 10**6, length * SECOND) for end, length in kept
    ]
    stale = set(left[-1].get("unfiltered", [])) & {*given, "affinity"}
    assert stale == ({"waiting_ns", "suspended_ns", "affinity"} if "-e" not in options else set())
    rows = csv.DictReader(sift([stream], "-fcsv", *options).out.splitlines())
    lengths = [int(row["dt_ns"]) for row in rows if row["type"] == "suspended"]
    assert lengths == [length * SECOND for _, length in kept]
