"""hpcctl filter as it is used: on real and spoiled logs, through pipes and into each format."""

import csv
import io
import json
import os
import random
import signal
import subprocess

import pytest
from harness import MS, by_watch, check_stream, parse_lines, until
from harness.random_log import START_US, make_log

SECOND_US = 1_000_000


def stream(watch, events, n=3, cpus=(None,), **target):
    """Sample i is at i seconds, and counts 10 * i + cpu of each event."""
    common = {"watch": watch, **(target or {"system": True})}
    about = {"host": "n1", "start_us": START_US, "events": [{"name": e} for e in events]}
    header = {"type": "header", **common, "seq": 0, "time_us": START_US, "format": 1, **about}
    header |= {"interval_ns": 10**9, "per_cpu": cpus != (None,)}
    if header["per_cpu"]:
        header["rows"] = [{"cpu": cpu, "socket": cpu // 2} for cpu in cpus]
    records, total = [header], 0
    for i in range(1, n + 1):
        for cpu in cpus:
            total += 10 * i + (cpu or 0)
            place = {"seq": len(records), "time_us": START_US + i * SECOND_US, "dt_ns": 10**9}
            place |= {} if cpu is None else {"cpu": cpu}
            counts = dict.fromkeys(events, 10 * i + (cpu or 0))
            records.append({"type": "sample", **common, **place, "counts": counts})
    end = {"seq": len(records), "time_us": records[-1]["time_us"], "elapsed_ns": n * 10**9}
    end |= {"totals": dict.fromkeys(events, total), "end": "stopped", "complete": True}
    return [*records, {"type": "summary", **common, **end, **about}]


def interleave(*streams):
    return sorted((r for records in streams for r in records), key=lambda r: r["time_us"])


def lines(records):
    return [json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in records]


def encode(records):
    return b"".join(lines(records))


@pytest.fixture
def sift(rig):
    """Run the filter on a file named "log", which holds these records or bytes."""

    def run(log, *options, **how):
        (rig.folder / "log").write_bytes(log if isinstance(log, bytes) else encode(log))
        return rig.run(rig.binaries.hpcctl, "filter", "log", *options, **how)

    return run


ONE = stream("a", ["x", "y"], 5, job="7")
TWO = interleave(stream("a", ["x", "y"], job="7"), stream("b", ["y", "z"], cpus=(0, 1, 2)))


def test_a_real_log_across_its_rotated_files(rig, hit):
    daemon = rig.daemon("log_rotate_size = 8K")
    wanted, other = (rig.workload("gate", f"trickle={n}", "gate") for n in (60, 20))
    for workload in (wanted, other):
        daemon.control.detach(pid=workload.pid, events=[hit, "task-clock"], interval_ns=MS)
        workload.advance()
    until(lambda: len(daemon.log_files()) > 2, "two rotations")
    daemon.stop()
    rig.run("sh", "-c", 'for f; do "$0" filter "$f"; done > log', rig.binaries.hpcctl,
            *daemon.log_files())  # fmt: skip
    assert parse_lines((rig.folder / "log").read_text()) == daemon.log()
    for options, pid, total in ((["-p"], wanted.pid, 60), (["-x", "-p"], other.pid, 20)):
        selected = daemon.ctl("filter", *options, wanted.pid, "log")
        run = daemon.ctl("filter", "-e", hit, stdin=selected.out.encode())
        left = check_stream(parse_lines(run.out))
        assert (left.header["pid"], left.totals) == (pid, {hit: total})
        assert selected.err + run.err == ""


@pytest.mark.needs("system", "two-cpus")
def test_a_real_watch_by_cpu_with_its_metrics_and_formats(rig, daemon, sift):
    sets = rig.folder / "sets"
    sets.mkdir()
    (sets / "mine.sets").write_text(
        "[mine]\nevent cpu-clock\nevent cs\n"
        "metric busy = cpu-clock / seconds / 1e9\nmetric more = 2 * busy + cs\n"
    )
    daemon.reload(f"sets_dir = {sets}")
    options = ["--system", "--per-cpu", "-e", "@mine", "-I", "10ms", "-n", "4", "-f", "json"]
    log = daemon.ctl("watch", *options).out.encode()
    whole = check_stream(parse_lines(log.decode()))
    cpu = whole.samples[1]["cpu"]
    left = check_stream(parse_lines(sift(log, "-C", cpu).out))
    assert left.samples == [sample for sample in whole.samples if sample["cpu"] == cpu]
    assert [row["cpu"] for row in left.header["rows"]] == [cpu]
    assert left.summary["elapsed_ns"] == whole.summary["elapsed_ns"]
    busy = left.totals["cpu-clock"] / left.summary["elapsed_ns"]
    expected = {"busy": busy, "more": 2 * busy + left.totals["cs"]}
    assert left.summary["metrics"] == pytest.approx(expected, abs=1e-5)
    assert list(parse_lines(sift(log, "-x", "-e", "cs").out)[-1]["metrics"]) == ["busy"]
    places, _, *rows = csv.reader(io.StringIO(sift(log, "-C", cpu, "-e", "cs", "-f", "pcm").out))
    assert places[3].endswith(f"CORE{cpu}")
    assert [row[3:] for row in rows] == [[str(s["counts"]["cs"]), ""] for s in left.samples]


def test_names_are_those_of_the_moment(sift):
    header = ONE[0] | {"stacks": {"events": ["x"]}}
    story = [
        ("task", 10, 10, {"comm": "bash"}),
        ("fork", 20, 20, {"ppid": 10, "ptid": 10}),
        ("stack", 20, 20, {"event": "as bash"}),
        ("exec", 20, 20, {"comm": "solver"}),
        ("fork", 20, 21, {"ppid": 20, "ptid": 20}),
        ("stack", 20, 21, {"event": "as solver"}),
        ("rename", 20, 21, {"comm": "io"}),
        ("exit", 20, 20, {}),
        ("stack", 20, 21, {"event": "as io"}),
        ("fork", 21, 21, {"ppid": 10, "ptid": 10}),
        ("stack", 21, 21, {"event": "reused"}),
        ("stack", 30, 30, {"event": "nameless"}),
    ]
    log = [header] + [
        {"type": kind, "watch": "a", "seq": seq, "pid": pid, "tid": tid, **more}
        for seq, (kind, pid, tid, more) in enumerate(story, 1)
    ]

    def left(*options):
        return [r["event"] for r in parse_lines(sift(log, *options).out) if r["type"] == "stack"]

    assert left("-P", "bash") == ["as bash", "reused"]
    assert left("-P", "solv") == ["as solver", "as io"]
    assert left("-T", "solver") == ["as solver"]
    assert left("-P", "solver", "-T", "io,none") == ["as io"]
    assert left("-x", "-P", "solver", "-T", "io") == ["as bash", "as solver", "reused", "nameless"]
    assert left("-t", ",".join(map(str, range(3000, 20, -1)))) == [
        *("as solver", "as io", "reused", "nameless")
    ]
    assert "names the log does not give" in sift(log, "-P", "bash").err


@pytest.mark.parametrize(
    ("since", "until"),
    [
        ("+2s", "+4s"),
        ("@1798200002", "@1798200003.000001"),
        (START_US + 2 * SECOND_US, START_US + 4 * SECOND_US),
        ("2026-12-25 14:00:01.5", "14:00:04"),
        ("2026-12-25T12:00:02Z", "2026-12-25T07:00:04-05:00"),
    ],
)
def test_times(sift, since, until):
    run = sift(ONE, "--since", since, "--until", until, env={"TZ": "EET-2"})
    left = check_stream(parse_lines(run.out))
    assert (left.samples, left.summary["elapsed_ns"]) == (ONE[2:4], 2 * 10**9)
    assert left.summary["original"] == {"elapsed_ns": 5 * 10**9, "totals": ONE[-1]["totals"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-p", "bash"], "-P takes names"),
        (["-t", "1,,2"], "empty item"),
        (["-C", "3-1"], "not a list of CPUs"),
        (["--since", "1798200002"], "@SECONDS"),
        (["--since", "2026-02-30"], "not a time"),
        (["--since", "01/02/2026"], "not a time"),
        (["--since", "+3s", "--until", "+1s"], "not after"),
        (["-x"], "say what to drop"),
        (["out", "-o", "out"], "not both"),
    ],
)
def test_wrong_usage(sift, options, message):
    run = sift(ONE, *options, status=2)
    assert (message in run.err, run.out) == (True, "")


def test_a_selection_that_finds_nothing_says_why(sift):
    assert "no event 'w'" in sift(ONE, "-e", "w,x").err
    assert "no job '8'" in sift(ONE, "-j", "8").err
    assert "--per-thread" in sift(ONE, "-T", "main").err
    assert "--per-cpu" in sift(ONE, "-C", "0").err


def test_what_cannot_be_divided_is_left_out_and_marked(sift):
    header, *samples, summary = stream("a", ["x"], 2, cpus=(0, 1))
    gap = {k: v for k, v in samples[3].items() if k != "cpu"}
    gap |= {"type": "gap", "reason": "slow-disk", "counts": {"x": 41}}
    late = header | {"seq": 2, "totals": {"x": 21}, "elapsed_ns": 10**9}
    for log, total in (
        ([header, *samples[:2], gap, summary], 11),
        ([late, *samples[2:], summary], 21),
    ):
        left = check_stream(parse_lines(sift(log, "-C", "1").out))
        assert (left.totals, left.summary["incomplete"]) == ({"x": total}, ["undivided"])


def test_a_summary_on_its_own(sift):
    summaries = [r for r in TWO if r["type"] == "summary"]
    assert parse_lines(sift(summaries, "-j", "7").out) == summaries[:1]
    assert [r["totals"] for r in parse_lines(sift(summaries, "-e", "z").out)] == [{"z": 189}]


def test_files_that_overlap_count_nothing_twice(sift):
    restated = ONE[0] | {"seq": 1, "totals": ONE[1]["counts"], "elapsed_ns": 10**9}
    run = sift([*ONE[:4], restated, *ONE[2:]])
    assert (parse_lines(run.out), "twice" in run.err) == (ONE, True)


@pytest.mark.parametrize("pieces", [2, 64, 200])
def test_pieces_out_of_order_and_without_headers_count_nothing_twice(sift, pieces):
    samples = stream("a" * 16, ["x"], n=2 * pieces)[1:-1]
    backwards = [sample for at in range(2 * pieces, 0, -2) for sample in samples[at - 2 : at]]
    run = sift([*backwards, *samples])
    assert parse_lines(run.out) == backwards
    assert f"kept once: {len(samples)}" in run.err


SPELLINGS = {
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "blank lines": lambda text: text.replace(b"\n", b"\n \n\n"),
    "no last newline": lambda text: text[:-1],
    "spaces": lambda text: text.replace(b":", b" :\t").replace(b"{", b" { ").replace(b"}", b" } "),
    "escapes": lambda text: text.replace(b'"x"', b'"\\u0078"').replace(b'"job"', b'"j\\u006fb"'),
    "keys reordered": lambda text: encode(
        dict(reversed(record.items())) for record in parse_lines(text.decode())
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_of_a_log(sift, spelling):
    log = SPELLINGS[spelling](encode(TWO))
    run = sift(log)
    assert (parse_lines(run.out), run.err, "\r" in run.out) == (TWO, "", False)
    options = ("-j", "7", "-e", "x", "--since", "+2s")
    assert parse_lines(sift(log, *options).out) == parse_lines(sift(TWO, *options).out) != []


DAMAGE = {
    "garbage": lambda _: b"\xff\x00 not json\n",
    "cut": lambda line: line[:50] + b"\n",
    "torn into the next": lambda line: line[:50],
    "zeros": lambda line: bytes(len(line)),
    "no object": lambda _: b"[1]\n",
    "no type": lambda line: line.replace(b'"type"', b'"typo"'),
    "a count of text": lambda line: line.replace(b":20", b':"20"'),
    "out of range": lambda line: line.replace(b":20", b":" + b"9" * 20),
    "not UTF-8": lambda line: line.replace(b'"7"', b'"\xe9"'),
    "too deep": lambda line: line.replace(b"{", b'{"a":' + b"[" * 9999 + b"]" * 9999 + b",", 1),
    "too long": lambda line: line[:-2] + b',"a":"' + b"a" * (17 << 20) + b'"}\n',
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_line_is_named_and_costs_only_itself(sift, damage):
    log = lines(ONE)
    log[2] = DAMAGE[damage](log[2])
    run = sift(b"".join(log))
    left = check_stream(parse_lines(run.out))
    assert left.records[:-1] == ONE[:2] + ONE[3:-1]
    assert left.summary["incomplete"] == ["missing-records"]
    assert left.summary["original"]["totals"] == ONE[-1]["totals"]
    assert (run.err.count("skipped"), "log, line 3: " in run.err) == (1, True)


def test_a_torn_last_line(sift):
    run = sift(encode(ONE)[:-9])
    assert parse_lines(run.out) == ONE[:-1]
    assert "log, line 7: cut short" in run.err


@pytest.mark.parametrize("figures", [{}, {"totals": {"x": 30}}], ids=["none", "some"])
def test_a_later_header_that_lacks_totals_takes_no_counts_away(sift, figures):
    log = [*ONE[:3], ONE[0] | {"seq": 3} | figures, *ONE[3:]]
    log[4:] = [record | {"seq": record["seq"] + 1} for record in log[4:]]
    run = sift(log)
    assert (parse_lines(run.out), run.err) == (log, "")


def test_a_stream_that_has_lost_its_header_is_still_drawn(sift):
    run = sift(ONE[3:-1], "-e", "y", "-f", "csv")
    assert [row["y"] for row in csv.DictReader(io.StringIO(run.out))] == ["30", "40", "50"]
    assert "lack their header" in run.err
    assert "50" in sift(ONE[3:-1], "-f", "table").out


def test_what_passes_is_what_a_parser_takes(sift):
    rng = random.Random(1)
    model = '{"type":"new","a":[1,-0.5e+3,true,{"b":null}],"é€😀":"\\n\\u00e9","c":{"d":false}}'
    log, good = [], []
    for _ in range(5000):
        line = bytearray(model.encode())
        at = rng.randrange(len('{"type":"new",'), len(line) - 1)
        byte = rng.choice([*b'"\\,:[]{}.e-01 \t\x00\x7f', rng.randrange(128, 256)])
        line[at : at + rng.randrange(2)] = bytes([byte] * rng.randrange(2))
        log.append(bytes(line) + b"\n")
        try:
            good.append(json.JSONDecoder().raw_decode(line.decode())[0])
            json.dumps(good[-1], ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            continue
    run = sift(b"".join(log))
    assert 500 < len(good) < 4500
    assert parse_lines(run.out) == good
    assert "the rest are not named" not in run.err or run.err.count("skipped") == 1000


@pytest.mark.parametrize("form", ["json", "csv", "table"])
def test_a_newer_format_is_refused(rig, sift, form):
    (rig.folder / "out").write_text("mine")
    run = sift([ONE[0] | {"format": 2, "watch": 5}, *ONE[1:]], "out", "-f", form, status=1)
    assert "line 1: this log has format 2" in run.err
    assert "newer hpcctl" in run.err
    assert (rig.folder / "out").read_text() == "mine"


@pytest.mark.parametrize(
    ("log", "remedy"),
    [
        (b"\x1f\x8b\x08\x00", "zcat"),
        (json.dumps(ONE[0], indent=2).encode(), "jq -c"),
        (b"type,watch\nsample,a\n", "-f json"),
    ],
    ids=["gzip", "indented", "CSV"],
)
def test_what_is_no_log(sift, log, remedy):
    run = sift(log, status=1)
    assert (remedy in run.err, run.out) == (True, "")


def test_the_input_is_never_the_output(rig):
    log = rig.folder / "log"
    log.write_bytes(encode(ONE))
    (rig.folder / "soft").symlink_to(log)
    os.link(log, rig.folder / "hard")
    for words in ("log log", "log soft", "log -o hard", "- log < log", "log >> log"):
        run = rig.run("sh", "-c", f'"$0" filter -e x {words}', rig.binaries.hpcctl, status=1)
        assert "another file" in run.err
        assert log.read_bytes() == encode(ONE)


def test_a_pattern_that_names_two_logs_does_not_spoil_the_second(rig):
    paths = [rig.folder / name for name in ("hpcd-20200101T000000.000000Z.jsonl", "hpcd.jsonl")]
    for path in paths:
        path.write_bytes(encode(ONE))
    assert "zstdcat" in rig.run(rig.binaries.hpcctl, "filter", "-e", "x", *paths, status=2).err
    assert paths[1].read_bytes() == encode(ONE)


def test_files_that_cannot_be_used(rig, sift):
    assert "No space" in sift(ONE, "/dev/full", status=1).err
    assert "absent" in rig.run(rig.binaries.hpcctl, "filter", "absent", "out", status=1).err
    assert "directory" in rig.run(rig.binaries.hpcctl, "filter", ".", "out", status=1).err
    assert not (rig.folder / "out").exists()
    assert "$TMPDIR" in sift(ONE, "-f", "csv", env={"TMPDIR": "absent"}, status=1).err


def test_a_pipe_is_followed_and_an_interrupt_waits_for_its_end(rig):
    process = rig.spawn(rig.binaries.hpcctl, "filter", "-j", "7")
    process.write(encode(ONE[:2]) + encode(ONE[2:])[:10])
    until(lambda: process.out == encode(ONE[:2]).decode(), "the first records")
    process.signal(signal.SIGINT)
    process.write(encode(ONE[2:])[10:])
    process.close_input()
    assert (process.wait(), parse_lines(process.out)) == (128 + signal.SIGINT, ONE)


@pytest.mark.needs("zstd")
def test_zstd_in_and_out(rig, sift):
    def zstd(data, *options):
        return subprocess.run(
            ["zstd", *options], input=data, capture_output=True, check=True
        ).stdout

    text = encode(make_log(random.Random(0), 60))
    plain = sift(text).out
    packed = zstd(text[:100_001]) + zstd(text[100_001:])
    assert sift(packed).out == plain
    piped = rig.run("sh", "-c", 'dd bs=3 status=none < log | "$0" filter', rig.binaries.hpcctl)
    assert piped.out == plain
    sift(text, "out.zst")
    assert zstd((rig.folder / "out.zst").read_bytes(), "-d").decode() == plain

    torn = sift(packed[:-100], status=1)
    assert "cut short" in torn.err
    assert plain.startswith(torn.out)
    assert len(torn.out) > len(plain) - (140 << 10)
    spoiled = sift(packed[:-1] + bytes([packed[-1] ^ 1]), status=1)
    assert "checksum" in spoiled.err


def test_csv_has_one_row_of_titles_for_all_streams(sift):
    boxes = stream("c", ["u"], 1, cpus=(3,))
    boxes[0]["rows"].append({"socket": 0, "box": "imc"})
    log = interleave(TWO, boxes)
    rows = list(csv.DictReader(io.StringIO(sift(log, "-f", "csv").out)))
    records = [r for r in log if r["type"] != "header"]
    assert len(rows) == len(records)
    for row, record in zip(rows, records, strict=True):
        counts = record.get("counts") or record["totals"]
        assert {e: int(row[e]) for e in "xyzu" if row[e]} == counts
        assert (row["watch"], row["cpu"]) == (record["watch"], str(record.get("cpu", "")))
        assert row["socket"] == (str(record["cpu"] // 2) if "cpu" in record else "")


@pytest.mark.parametrize("boxes", [False, True])
def test_csv_rows_get_the_columns_that_later_streams_bring(sift, boxes):
    """Some have a value for such a column, though their own header does not tell of it."""
    unforeseen = [
        {"counts": {"z": 1}},
        {"metrics": {"m": 0.5}},
        {"measured": {"io.n": 2}, "measured_ns": 3},
        {"pid": 4, "tid": 5},
        {"step": "s"},
    ]
    early = stream("a", ["x"], 7, job="a,b") + stream("b", ["x"], cpus=(2,))
    for i, members in enumerate(unforeseen, 2):
        early[i] |= members
    header, *late = stream("c", ["z"], cpus=(0,))
    header |= {"per_step": True, "per_thread": True, "formulas": [{"name": "m"}]}
    header |= {"measurements": [{"name": "io.n"}]}
    header["rows"] += [{"socket": 0, "box": "imc"}] * boxes

    def rows(log):
        return list(csv.DictReader(io.StringIO(sift(log, "-f", "csv").out)))

    got = rows([*early, header, *late])
    assert got == rows([header, *early, *late])
    assert all(None not in (*row, *row.values()) for row in got)
    assert (got[0]["target"], got[0]["x"]) == ("job:a,b", "10")
    cells = [row[key] for row, key in zip(got[1:], ("z", "m", "io.n", "tid", "step"), strict=False)]
    assert (cells, got[8].get("socket")) == (["1", "0.5", "2", "5", "s"], "1" if boxes else None)


def test_steps_have_their_column_and_are_in_no_sum(sift):
    step = ONE[5] | {"type": "step", "seq": 6, "step": "batch"}
    job = [ONE[0] | {"per_step": True}, *ONE[1:-1], step, ONE[-1] | {"seq": 7}]
    run = sift(stream("b", ["x"]) + job, "--since", "+5s", "-e", "x", "-f", "csv")
    rows = [(row["type"], row["step"], row["x"]) for row in csv.DictReader(io.StringIO(run.out))]
    assert rows == [("sample", "", "50"), ("step", "batch", "50"), ("summary", "", "50")]


def test_tables_come_stream_by_stream(sift):
    log = make_log(random.Random(3))
    apart = [sift(records, "-f", "table").out for records in by_watch(log).values()]
    assert all("counting" in table for table in apart)
    assert sift(log, "-f", "table").out == "\n".join(apart)
    cut = sift(ONE, "--until", "+3s", "-f", "table").out
    assert "was counted for 2.00 s" in cut
    assert "what the filter left" in cut


def test_pcm_takes_the_streams_that_it_can_draw(sift):
    run = sift(TWO, "-f", "pcm", "-e", "y", env={"TZ": "UTC"})
    assert run.out.splitlines()[1:3] == [
        "Date,Time,ms,y,y,y,",
        "2026-12-25,12:00:01.000,1000,10,11,12,",
    ]
    assert "left out: 1" in run.err
    assert "--per-cpu" in sift(ONE, "-f", "pcm", status=1).err


@pytest.mark.parametrize("form", ["json", "csv"])
def test_memory_does_not_grow_with_the_log(rig, form):
    options = {"ASAN_OPTIONS": "quarantine_size_mb=0:thread_local_quarantine_size_kb=0"}
    process = rig.spawn(
        rig.binaries.hpcctl, "filter", "-e", "x", "-f", form, "-", "out", env=options
    )
    model = encode(ONE)

    def peak_kb_after(first, count):
        for n in range(first, first + count):
            process.write(model.replace(b'"a"', b'"%d"' % n))
        with open(f"/proc/{process.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    assert -peak_kb_after(0, 500) + peak_kb_after(500, 4000) < 1000
    process.close_input()
    assert process.wait() == 0
    assert (rig.folder / "out").read_text().count("summary") == 4500


def test_a_number_that_cannot_be_written_back_makes_a_damaged_line(rig):
    line = b'{"type":"summary","watch":"w","totals":{},"metrics":{"x":1.7976931348623157e308}}\n'
    good = b'{"type":"summary","watch":"v","totals":{}}\n'
    ctl = rig.run(rig.binaries.hpcctl, "filter", stdin=line + good)
    assert (ctl.out, "line 1" in ctl.err) == (good.decode(), True)
