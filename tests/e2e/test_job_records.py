"""job.records: a job's stream from the log, whatever has become of the files."""

import json
import os
import random
from contextlib import suppress
from pathlib import Path

import pytest
from harness import ALICE, BOB, RpcError, check_stream, logs, parse_lines, until
from harness.mishaps import Mishaps

pytestmark = pytest.mark.needs("cgroup2")

OFTEN = 5_000_000


def fetch(daemon, job, user=None, **params):
    """The result, and the job's own records."""
    client = daemon.connect(user)
    result = client.call("job.records", job=job, **params)
    client.close()
    assert list(client.records) == [result["watch"]]
    return result, client.records[result["watch"]]


def begin(rig, daemon, hit, name, hits, owner=ALICE, interval_ns=OFTEN):
    cgroup = rig.cgroup(f"{name}-{hits}")
    watch = daemon.jobs.start(name, cgroup, uid=owner.uid, events=hit, interval_ns=interval_ns)
    daemon.jobs.work(cgroup, hits)
    return cgroup, watch["watch"]


def discovering(rig, hit):
    return rig.daemon(
        f"job_discovery = yes\njob_cgroups = {rig.subtree.name}/job_%j\n"
        f"job_events = {hit}\njob_interval = 5ms"
    )


def across_files(rig, daemon, hit):
    """A finished job, with 1, 20 and 300 hits in three files of the log."""
    cgroup, watch = begin(rig, daemon, hit, "7", 1)
    for hits, so_far in ((20, 1), (300, 21)):
        daemon.wait_for_logged(watch, hit, so_far)
        daemon.restart()
        daemon.jobs.work(cgroup, hits)
    return daemon.jobs.stop("7")


def rotate(rig, daemon):
    """It needs every job to have ended, since a log that keeps rotating is hard to read whole."""
    before = daemon.log_files()
    daemon.reload("log_rotate_size = 8K")

    def rotated():
        daemon.jobs.start("filler", rig.subtree / "none", events="faults")
        daemon.jobs.stop("filler")
        return len(daemon.log_files()) > len(before)

    until(rotated, "a rotation")
    until(lambda: not list(daemon.log_dir.glob("hpcd-*Z.jsonl")), "compression")


def rewrite(path, change):
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(change(lines)))


def bytes_read(daemon):
    io = Path(f"/proc/{daemon.process.pid}/io").read_text()
    return int(io.partition("rchar:")[2].split()[0])


def readers(daemon):
    names = []
    for task in Path(f"/proc/{daemon.process.pid}/task").iterdir():
        with suppress(OSError):
            names.append((task / "comm").read_text())
    return names.count("hpcd-records\n")


def others(size):
    """Lines of another watch, which compress about as real ones do."""
    numbers = random.Random(1)
    line = '{"type":"sample","watch":"0123456789abcdef","seq":%d,"job":"x","counts":{"a":%d}}\n'
    return "".join(line % (n, numbers.getrandbits(60)) for n in range(size // 100))


@pytest.mark.needs("zstd")
def test_an_owner_gets_the_logs_records_from_plain_and_compressed_files(rig, hit):
    daemon = rig.daemon(store=True)
    begin(rig, daemon, hit, "neighbour", 4000, BOB)
    summary = across_files(rig, daemon, hit)
    daemon.jobs.stop("neighbour")
    logged = daemon.log(summary["watch"])
    for user in (None, ALICE):
        result, records = fetch(daemon, "7", user)
        assert result == {
            "job": "7",
            "run": 1,
            "watch": summary["watch"],
            "running": False,
            "missing_ns": 0,
        }
        stream = check_stream(records)
        assert (stream.totals, stream.summary) == ({hit: 321}, summary)
        assert stream.rows == check_stream(logged).rows
        if not user:
            rotate(rig, daemon)
    shown = daemon.ctl("job", "records", "7", user=ALICE)
    assert (parse_lines(shown.out), shown.err) == (records, "")
    table = daemon.ctl("job", "records", "7", "-f", "csv", user=ALICE).out
    assert table.count("\nsample,") == len(stream.samples)


def test_a_running_job_goes_up_to_now(rig, daemon, hit):
    cgroup, watch = begin(rig, daemon, hit, "7", 50, interval_ns=0)
    for total in (50, 55):
        result, records = fetch(daemon, "7", ALICE)
        assert (result["running"], result["missing_ns"]) == (True, 0)
        assert check_stream(records[:-1], ended=False).totals == {hit: total}
        *_, gap, summary = records
        assert (gap["reason"], summary["totals"], summary["running"]) == (
            "running",
            {hit: total},
            True,
        )
        assert gap["seq"] < summary["seq"]
        daemon.jobs.work(cgroup, 5)
    assert daemon.jobs.stop("7")["totals"] == {hit: 60}
    assert not daemon.logged_stream(watch).gaps


def test_what_the_disk_has_not_taken_is_there_too(rig, hit):
    mishaps = Mishaps(rig)
    daemon = mishaps.daemon
    cgroup, watch = begin(rig, daemon, hit, "7", 1)
    daemon.wait_for_logged(watch, hit, 1)
    with mishaps.hung(daemon.log_dir):
        mishaps.wait_for_hanging()
        daemon.jobs.work(cgroup, 20)
        summary = daemon.control.call("job.stop", job="7")
        result, records = fetch(daemon, "7", ALICE)
        assert summary not in daemon.log()
    assert result["missing_ns"] == 0
    assert check_stream(records).rows == daemon.logged_stream(watch).rows


def test_whatever_the_log_has_lost_it_adds_up_and_says_so(rig, hit):
    daemon = rig.daemon("log_compress = no", store=True)
    summary = across_files(rig, daemon, hit)
    first, second, last = daemon.log_files()
    texts = {path: path.read_text() for path in (first, second, last)}
    start = [json.loads(text.partition("\n")[0]).get("elapsed_ns", 0) for text in texts.values()]
    total = summary["elapsed_ns"]
    fetch(daemon, "7")  # so that there are indexes to go stale

    for gone, missing_ns, early, unlogged in (
        ([first], start[1], 1, []),
        ([second], start[2] - start[1], None, [20]),
        ([last], total - start[2], None, [300]),
        ([first, last], start[1] + total - start[2], 1, [300]),
        ([first, second, last], total, 321, []),
    ):
        for path, text in texts.items():
            path.write_text("" if path in gone else text)
        result, records = fetch(daemon, "7", ALICE)
        stream = check_stream(records)
        assert (result["missing_ns"], stream.summary) == (missing_ns, summary)
        assert stream.header.get("totals", {}).get(hit) == early
        assert [
            gap["counts"][hit] for gap in stream.gaps if gap["reason"] == "unlogged"
        ] == unlogged
    assert "lacks the samples" in daemon.ctl("job", "records", "7").err

    def damage(line):
        record = json.loads(line)
        return line[:70] + "\n" if record.get("counts", {}).get(hit) else line

    for path, text in texts.items():
        path.write_text(text)
    rewrite(last, lambda lines: map(damage, lines))
    result, records = fetch(daemon, "7", ALICE)
    assert result["missing_ns"] > 0
    assert sum(record.get("counts", {}).get(hit) or 0 for record in records) == 321


def test_neither_a_bad_index_nor_a_wrong_clock_changes_the_answer(rig, hit):
    daemon = rig.daemon("log_compress = no", store=True)
    across_files(rig, daemon, hit)
    expected = fetch(daemon, "7")
    indexes = sorted(daemon.log_dir.glob(".*.index"))
    texts = [path.read_bytes() for path in indexes]
    assert len(indexes) == 3
    for change in (
        lambda _: b"",
        lambda text: text[:-1],
        lambda text: text[:-8] + bytes(8),
        lambda text: texts[texts.index(text) - 1],
    ):
        for path, text in zip(indexes, texts, strict=True):
            path.write_bytes(change(text))
        assert fetch(daemon, "7") == expected
    for path in indexes:
        path.unlink()
        path.mkdir()
    assert fetch(daemon, "7") == expected
    for path in indexes:
        path.rmdir()

    # As if they had been rotated before the job began.
    for path in daemon.log_files()[:-1]:
        path.rename(path.with_name("hpcd-2001" + path.name[9:]))
        assert fetch(daemon, "7") == expected
    daemon.reload("log_keep_age = 1s")
    until(lambda: not list(daemon.log_dir.glob("*hpcd-*")), "files and indexes to expire")


@pytest.mark.parametrize("compress", [pytest.param("yes", marks=pytest.mark.needs("zstd")), "no"])
def test_a_job_costs_little_of_a_large_log(rig, hit, compress):
    """It lies in the middle of a file, between two more."""
    daemon = rig.daemon(f"log_compress = {compress}")
    begin(rig, daemon, hit, "7", 70, interval_ns=0)
    daemon.jobs.stop("7")
    expected, filler = fetch(daemon, "7"), others(8 << 20)
    with daemon.down():
        [path] = daemon.log_files()
        rewrite(path, lambda lines: [filler, *lines, filler])
        (daemon.log_dir / "hpcd-20010101T000000.000000Z.jsonl").write_text(filler)
    until(lambda: len(list(daemon.log_dir.glob("hpcd-*Z.jsonl*"))) == 2, "a rotation")
    if compress == "yes":
        until(lambda: not list(daemon.log_dir.glob("hpcd-*Z.jsonl")), "compression")
    middle = daemon.log_files()[1]
    assert len(logs.read(middle)) > 2 * len(filler)
    (daemon.log_dir / "hpcd-20990101T000000.000000Z.jsonl").write_text(filler)

    costs = []
    for _ in range(2):
        before = bytes_read(daemon)
        assert fetch(daemon, "7") == expected
        costs.append(bytes_read(daemon) - before)
    size = middle.stat().st_size
    assert size < costs[0] < size * 1.4
    assert costs[1] < size / 4


def test_each_owner_of_an_id_gets_only_their_own_run(rig, daemon, hit):
    watches = []
    for owner, hits in ((ALICE, 1), (BOB, 20), (ALICE, 300)):
        watches.append(begin(rig, daemon, hit, "7", hits, owner)[1])
        daemon.jobs.stop("7")
    for user, params, hits in (
        (ALICE, {}, 300),
        (BOB, {}, 20),
        (ALICE, {"run": 1}, 1),
        (None, {"watch": watches[1]}, 20),
    ):
        assert check_stream(fetch(daemon, "7", user, **params)[1]).totals == {hit: hits}
    bob = daemon.connect(BOB)
    refusals = [
        bob.refused("job.records", job="7", **params)
        for params in ({"run": 1}, {"run": 9}, {"watch": watches[2]}, {"watch": "none"})
    ]
    assert len({refusal.message for refusal in refusals}) == 1
    assert (refusals[0].name, bob.records) == ("no-such-job", {})
    shown = daemon.ctl("job", "records", "7", "--run", 1, user=ALICE).out
    assert check_stream(parse_lines(shown)).totals == {hit: 1}


@pytest.mark.parametrize("handed_over", [False, True])
def test_the_stretch_in_which_a_discovered_job_was_anothers_is_left_out(rig, hit, handed_over):
    daemon = discovering(rig, hit)
    with daemon.frozen():
        cgroup = rig.cgroup("job_7", None if handed_over else BOB)
    daemon.jobs.wait_for_counters(1)
    os.chown(cgroup.path, BOB.uid, BOB.gid)
    until(lambda: daemon.jobs.show("7")["owner"] == BOB.uid, "the job to be Bob's")
    watch = daemon.jobs.running()["7"]["watch"]
    daemon.jobs.work(cgroup, 20)
    daemon.wait_for_logged(watch, hit, 20)
    assert daemon.jobs.start("7", uid=ALICE.uid)["watch"] == watch
    daemon.jobs.work(cgroup, 300)
    daemon.jobs.stop("7")

    result, records = fetch(daemon, "7", ALICE)
    assert sum(sample["counts"][hit] for sample in check_stream(records).samples) == 300
    assert BOB.uid not in [record.get("owner") for record in records]
    assert result["missing_ns"] > 0
    assert fetch(daemon, "7")[0]["missing_ns"] == 0
    assert daemon.connect(BOB).refused("job.records", job="7").name == "no-such-job"


def test_a_job_that_was_discovered_under_another_id_is_whole_under_its_own(rig, hit):
    daemon = discovering(rig, hit)
    cgroup = daemon.jobs.make(rig.subtree / "job_alias")
    daemon.jobs.work(cgroup, 20)
    watch = daemon.jobs.running()["alias"]["watch"]
    daemon.wait_for_logged(watch, hit, 20)
    daemon.jobs.start("7", alias="alias", uid=ALICE.uid)
    daemon.control.call("job.stop", job="7")
    result, records = fetch(daemon, "7", ALICE)
    assert (result["missing_ns"], {record["job"] for record in records}) == (0, {"7"})
    assert check_stream(records).totals == {hit: 20}


def test_detached_watches_of_the_job_go_to_who_started_them(rig, daemon, hit):
    begin(rig, daemon, hit, "7", 1)
    earlier = daemon.connect(ALICE).detach(job="7", events="faults")
    daemon.jobs.stop("7")
    cgroup, own = begin(rig, daemon, hit, "7", 20)
    hers = daemon.connect(ALICE).detach(job="7", events="faults")
    admins = daemon.control.detach(job="7", events=hit, stacks="cpu-clock")
    daemon.jobs.work(cgroup, 300)
    daemon.jobs.stop("7")
    for user, expected in ((ALICE, {own, hers}), (None, {own, hers, admins})):
        client = daemon.connect(user)
        client.call("job.records", job="7", watches=True)
        assert set(client.records) == expected and earlier not in expected
        for watch, records in client.records.items():
            assert records == daemon.log(watch)
    assert fetch(daemon, "7", ALICE)[0]["watch"] == own


def test_the_owners_report_has_charts_and_stacks_with_no_log_named(rig, daemon, hit):
    cgroup, watch = begin(rig, daemon, hit, "7", 1)
    daemon.wait_for_logged(watch, hit, 1)
    workload = rig.workload("gate", "faults=50", user=ALICE, cgroup=cgroup)
    daemon.connect(ALICE).detach(job="7", events="faults", stacks="faults", stack_period=1)
    workload.finish()
    daemon.jobs.stop("7")

    def report(*options):
        return daemon.ctl("report", "--job", "7", *options, user=ALICE).out

    page = report("--html", "-")
    assert "Over time" in page and "may have left the log" not in page
    stacks = [record for record in daemon.log() if record["type"] == "stack"]
    assert len(stacks) >= 50 and f"From {len(stacks)} stacks" in page
    folded = report("--folded").splitlines()
    assert sum(int(line.split()[-1]) for line in folded) == len(stacks)


def long_job(rig, daemon, hit):
    """Its records fill a socket many times over, in each of three files."""
    summary = across_files(rig, daemon, hit)

    def pad(line):
        copies = (line[:-2] + f',"padding":"{n:065536}"}}\n' for n in range(32))
        return "".join(copies) if json.loads(line)["type"] == "header" else line

    for path in daemon.log_files():
        rewrite(path, lambda lines: map(pad, lines))
    return summary


def test_readers_that_are_stuck_hold_up_nobody_and_have_a_quota(rig, hit):
    daemon = rig.daemon("log_compress = no", store=True)
    long_job(rig, daemon, hit)
    begin(rig, daemon, hit, "8", 8, BOB)
    expected = fetch(daemon, "7")[1]
    stuck = [daemon.connect(ALICE) for _ in range(4)]
    for client in stuck:
        client.send("job.records", job="7")
    until(lambda: readers(daemon) == 4, "four readers")
    refusal = daemon.connect(ALICE).refused("job.records", job="7")
    assert (refusal.name, "4 jobs at a time" in refusal.message) == ("quota", True)
    assert fetch(daemon, "7")[1] == expected
    assert fetch(daemon, "8", BOB)[1][-1]["totals"] == {hit: 8}

    assert stuck[0].reply()["result"]["missing_ns"] == 0
    assert list(stuck[0].records.values()) == [expected]
    stuck[1].close()
    until(lambda: readers(daemon) == 2, "the reader of a client that has gone to end")
    assert fetch(daemon, "7", ALICE)[1] == expected
    daemon.stop()


def test_files_may_go_in_the_middle_of_a_reply(rig, hit):
    daemon = rig.daemon("log_compress = no", store=True)
    summary = long_job(rig, daemon, hit)
    first, second, last = daemon.log_files()
    client = daemon.connect(ALICE)
    client.send("job.records", job="7")
    next(message for message in client.messages("a record") if message["method"] == "record")
    first.unlink()
    second.unlink()
    last.rename(last.with_name("hpcd-20990101T000000.000000Z.jsonl"))
    assert client.reply()["result"]["missing_ns"] > 0
    stream = check_stream(client.records[summary["watch"]])
    assert [gap["counts"][hit] for gap in stream.gaps if gap["reason"] == "unlogged"] == [20]


def test_the_quota_of_reading(rig, hit):
    daemon = rig.daemon("user_max_log_reading = 100")
    for name, owner in (("7", ALICE), ("8", BOB)):
        begin(rig, daemon, hit, name, 1, owner)
        daemon.jobs.stop(name)
    fetch(daemon, "7", ALICE)
    with pytest.raises(RpcError, match=r"quota: .* try again in .*user_max_log_reading"):
        fetch(daemon, "7", ALICE)
    fetch(daemon, "8", BOB)
    fetch(daemon, "7")
    daemon.reload("user_max_log_reading = 0")
    assert "only admins" in daemon.connect(BOB).refused("job.records", job="8").message
