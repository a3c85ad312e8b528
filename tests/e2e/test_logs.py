"""Log files: detached watches, rotation, retention, and what others do to the files."""

import os
import signal
import time
from pathlib import Path

import pytest
from harness import MS, by_watch, check_stream, idle, logs, parse_lines, until

DAY = 86_400


def check_file(path):
    """Each watch in a file must make sense without any other file."""
    streams = by_watch(parse_lines(logs.read(path).decode())).values()
    return [check_stream(records, ended=False) for records in streams]


def wait_for_samples(daemon, watch, n=1):
    until(lambda: sum(r["type"] == "sample" for r in daemon.log(watch)) >= n, "logged samples")


def plant(daemon, day, size=100, age_s=0):
    """Make a file that looks like one that was rotated earlier."""
    daemon.log_dir.mkdir(exist_ok=True)
    path = daemon.log_dir / f"hpcd-202001{day:02}T000000.000000Z.jsonl"
    path.write_text("\n" * size)
    os.utime(path, (time.time() - age_s,) * 2)
    return path


def test_an_empty_configuration_collects_nothing_unasked(rig, daemon):
    daemon.watch(pid=rig.workload("gate").pid, interval_ns=MS, samples=3).end()
    assert daemon.watches() == {}
    daemon.stop()
    assert daemon.log() == []


def test_a_detached_watch_outlives_its_client_and_logs_what_subscribers_get(rig, daemon, hit):
    workload, client = rig.workload("gate", "trickle=30"), daemon.connect()
    watch = client.detach(pid=workload.pid, events=hit, interval_ns=2 * MS)
    client.close()
    subscriber = daemon.connect().subscribe(watch)
    workload.finish()
    logged, sent = daemon.logged_stream(watch), subscriber.end().records[1:]
    assert (logged.totals, logged.summary["end"]) == ({hit: 30}, "exited")
    assert logged.records[-len(sent) :] == sent


def log_thread(daemon):
    names = idle.thread_files(daemon.process.pid, "comm")
    (thread,) = (path for path, name in names.items() if name == "hpcd-log\n")
    return thread


def log_writes(daemon):
    return int((log_thread(daemon) / "io").read_text().split("syscw:")[1].split()[0])


def start_logged(rig, config, interval_ns):
    """Also returns another watch that ticks with it. On perf, others' cgroups wake no daemon."""
    daemon = rig.daemon(config, engine="perf")
    target = {"pid": rig.workload("gate").pid, "interval_ns": interval_ns}
    return daemon, daemon.control.detach(**target), daemon.watch(**target)


def take_new(watch, n):
    now_us = time.time_ns() // 1000
    watch.wait_for(lambda record: record["time_us"] > now_us, "a new tick")
    return watch.take(n)


def test_short_ticks_are_written_together(rig):
    daemon, watch, clock = start_logged(rig, "log_delay = 10s", 20 * MS)
    before = log_writes(daemon)
    take_new(clock, 20)
    assert log_writes(daemon) - before < 5
    daemon.control.call("watch.stop", watch=watch)
    assert len(daemon.logged_stream(watch).samples) > 20


def assert_no_sample_waits(daemon, watch, clock):
    """A slow disk joins writes too, but the thread that writes does not sleep meanwhile.

    Any request would have what waits written, so none is made.
    """
    stretches = []
    for _ in range(8):
        before = idle.sleep_number(log_thread(daemon))
        start_us = time.time_ns() // 1000
        end_us = take_new(clock, 3)[0]["time_us"]
        slept = before is not None and idle.sleep_number(log_thread(daemon)) == before
        stretches.append((start_us, end_us, slept))
    daemon.control.call("watch.stop", watch=watch)
    times = [sample["time_us"] for sample in daemon.logged_stream(watch).samples]
    assert any(stretches[0][0] < t <= end_us for t in times)
    assert not [t for t in times for start, end, slept in stretches if slept and start < t <= end]


@pytest.mark.parametrize("followed", [False, True], ids=["no-delay", "subscriber"])
def test_short_ticks_are_written_singly_where_they_may_not_wait(rig, followed):
    daemon, watch, clock = start_logged(rig, f"log_delay = {10 * followed}s", 20 * MS)
    if followed:
        daemon.connect().subscribe(watch)
    assert_no_sample_waits(daemon, watch, clock)


@pytest.mark.needs("system")
def test_rows_by_thread_do_not_wait_since_a_crash_would_lose_them(rig):
    daemon = rig.daemon("log_delay = 10s", engine="perf")
    workload = rig.workload("gate", "doze=5")
    target = {"pid": workload.pid, "interval_ns": 50 * MS}
    watch = daemon.control.detach(**target, per_thread=True)
    workload.release()
    clock = daemon.watch(**target)
    assert_no_sample_waits(daemon, watch, clock)


def test_samples_that_wait_are_written_with_nothing_to_prompt_it(rig):
    daemon, watch, _ = start_logged(rig, "log_delay = 200ms", 20 * MS)
    for _ in range(3):
        wait_for_samples(daemon, watch, len(daemon.log(watch)) + 5)


def test_a_sample_does_not_wait_for_a_tick_that_is_further_off_than_the_delay(rig):
    daemon, watch, clock = start_logged(rig, "", 2000 * MS)
    (tick,) = clock.take(1)
    until(
        lambda: abs(daemon.log(watch)[-1]["time_us"] - tick["time_us"]) < 100_000,
        "that tick's sample to be the log's last",
    )


def test_rotation_by_size_loses_nothing_and_every_file_stands_alone(rig, hit):
    daemon = rig.daemon("log_rotate_size = 32K")
    workload = rig.workload("gate", "trickle=100", "gate")
    watches = [
        daemon.control.detach(pid=workload.pid, events=hit, interval_ns=interval)
        for interval in (MS, 7 * MS, 0)
    ]
    workload.advance()
    until(lambda: len(daemon.log_files()) > 3, "three rotations")
    workload.finish()
    assert [daemon.logged_stream(watch).totals for watch in watches] == [{hit: 100}] * 3
    daemon.stop()
    for path in daemon.log_files()[:-1]:
        assert 32768 <= len(logs.read(path)) < 65536
    assert all(check_file(path) for path in daemon.log_files())


def test_rotation_by_age(rig):
    daemon = rig.daemon("log_rotate_age = 1s")
    began = time.monotonic()
    watch = daemon.control.detach(pid=rig.workload("gate").pid, interval_ns=50 * MS)
    until(lambda: len(daemon.log_files()) > 1, "a rotation")
    assert time.monotonic() - began >= 1
    daemon.control.call("watch.stop", watch=watch)
    assert daemon.logged_stream(watch).summary["complete"]
    daemon.stop()
    assert all(check_file(path) for path in daemon.log_files())


def test_retention_by_size_drops_the_oldest_and_spares_foreign_files(rig):
    daemon = rig.daemon("log_rotate_size = 4K\nlog_keep_size = 16K\nlog_compress = no", start=False)
    oldest = plant(daemon, 1)
    names = ["notes.txt", "other.jsonl", "hpcd-mine.jsonl", "hpcd.jsonl.1", f"{oldest.name}.gz"]
    foreign = [daemon.log_dir / name for name in names]
    for path in foreign:
        path.write_text("\n" * 50_000)
        os.utime(path, (0, 0))
    daemon.start()
    watch = daemon.control.detach(pid=rig.workload("gate").pid, interval_ns=MS)
    until(lambda: daemon.status()["log"]["bytes"] > 40_000, "ten files of log")
    summary = daemon.control.call("watch.stop", watch=watch)
    daemon.stop()

    assert not oldest.exists()
    assert all(path.stat().st_size == 50_000 for path in foreign)
    assert 8192 < sum(p.stat().st_size for p in daemon.log_dir.glob("hpcd-2*Z.jsonl")) <= 16_384
    kept = check_stream(daemon.log(watch))
    assert kept.header["seq"] > 0
    assert kept.summary == summary


def test_retention_by_age_at_the_start_and_on_an_idle_daemon(rig):
    daemon = rig.daemon("log_keep_age = 2d\nlog_compress = no", start=False)
    expired = plant(daemon, 1, age_s=3 * DAY)
    expiring = plant(daemon, 2, age_s=2 * DAY - 0.5)
    young = plant(daemon, 3, age_s=DAY)
    daemon.start()
    until(lambda: not expired.exists() and not expiring.exists(), "old files to go")
    assert young.exists()
    daemon.reload("log_keep_age = 12h\nlog_compress = no")
    until(lambda: not young.exists(), "the new limit to apply")


@pytest.mark.parametrize("mishap", ["renamed", "deleted", "truncated", "folder deleted"])
def test_the_log_goes_on_when_its_file_is_taken_away(rig, daemon, hit, mishap):
    workload = rig.workload("gate", "hits=10", "gate", "hits=200")
    watch = daemon.control.detach(pid=workload.pid, events=hit, interval_ns=5 * MS)
    other = daemon.watch(pid=workload.pid, events=hit, interval_ns=5 * MS)
    workload.advance()
    wait_for_samples(daemon, watch, 3)
    (current,) = daemon.log_files()
    moved = rig.folder / "moved.jsonl"
    with daemon.frozen():
        if mishap == "renamed":
            current.rename(moved)
        elif mishap == "truncated":
            os.truncate(current, 0)
        else:
            current.unlink()
        if mishap == "folder deleted":
            daemon.log_dir.rmdir()
    until(lambda: any(r["type"] == "header" for r in daemon.log(watch)), "a new header")
    workload.finish()
    until(lambda: daemon.watches() == {}, "the watch to end")
    assert other.end().totals == {hit: 210}
    daemon.stop()

    assert all(check_file(path) for path in daemon.log_files())
    assert check_stream(daemon.log(watch)).totals == {hit: 210}
    if mishap == "renamed":
        joined = parse_lines(moved.read_text()) + daemon.log(watch)
        assert check_stream(joined).totals == {hit: 210}


def test_a_summary_is_not_lost_with_a_deleted_file(rig, daemon, hit):
    workload = rig.workload("gate", "hits=10")
    watch = daemon.control.detach(pid=workload.pid, events=hit, interval_ns=0)
    until(daemon.log, "the header")
    daemon.log_files()[0].unlink()
    workload.finish()
    until(lambda: daemon.watches() == {}, "the watch to end")
    daemon.stop()
    assert [r["totals"] for r in daemon.log(watch) if r["type"] == "summary"] == [{hit: 10}]


@pytest.mark.needs("namespaces")
def test_a_full_disk_costs_resolution_and_no_counts(rig, hit):
    daemon = rig.daemon(start=False)
    daemon.log_dir.mkdir()
    mount = 'mount -t tmpfs -o size=24m,mode=750 none "$0" && exec "$@"'
    daemon.argv[:0] = ["unshare", "--mount", "sh", "-c", mount, daemon.log_dir]
    daemon.start()
    daemon.log_dir = Path(f"/proc/{daemon.process.pid}/root{daemon.log_dir}")
    workload = rig.workload("gate", "hits=500", "gate", "hits=30")
    narrow = daemon.control.detach(pid=workload.pid, events=hit, interval_ns=5 * MS)
    wait_for_samples(daemon, narrow)

    filler = daemon.log_dir / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(24 << 20))
    long_names = [f"task-clock:{'u' * n}" for n in range(180, 240)]
    wide = daemon.control.detach(pid=workload.pid, events=long_names, interval_ns=MS // 4)
    until(lambda: "No space" in daemon.status()["log"].get("error", ""), "status to tell")
    until(lambda: daemon.status()["log"]["queued"] >= 8 << 20, "the queue to fill")
    daemon.control.call("watch.stop", watch=wide)
    workload.advance()
    live = daemon.connect().subscribe(narrow)
    live.take(3)

    filler.unlink()
    daemon.process.wait_for("can be written again", stderr=True)
    until(lambda: any(r["type"] == "gap" for r in daemon.log(narrow)), "the log to catch up")
    workload.finish()
    stream = daemon.logged_stream(narrow)
    assert (stream.totals, stream.summary["complete"]) == ({hit: 530}, True)
    assert [(gap["reason"], gap["counts"][hit]) for gap in stream.gaps] == [("slow-disk", 500)]
    assert daemon.logged_stream(wide).summary["complete"]
    assert live.end().gaps == []
    assert daemon.process.err.count("No space") == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
def test_a_stop_gives_summaries(rig, daemon, hit, number):
    workload = rig.workload("gate", "hits=64", "gate")
    watch = daemon.control.detach(pid=workload.pid, events=hit, interval_ns=0)
    workload.advance()
    daemon.stop(number)
    stream = check_stream(daemon.log(watch))
    assert (stream.totals, stream.summary["end"]) == ({hit: 64}, "shutdown")


def test_half_a_line_left_by_a_crash_is_dropped(rig):
    daemon = rig.daemon(start=False)
    daemon.log_dir.mkdir()
    whole = '{"type":"sample","watch":"earlier"}\n'
    (daemon.log_dir / "hpcd.jsonl").write_text(whole + '{"type":"sam')
    daemon.start()
    watch = daemon.control.detach(pid=rig.workload("gate").pid, interval_ns=MS, samples=1)
    assert daemon.logged_stream(watch).summary["end"] == "samples"
    daemon.stop()
    assert logs.read(daemon.log_files()[0]).decode() == whole
