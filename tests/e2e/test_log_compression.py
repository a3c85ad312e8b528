"""Rotated logs are compressed: wholly or not at all, and at no lasting cost."""

import os
import random
import signal
import time
from pathlib import Path

import pytest
from harness import MS, check_stream, logs, until

pytestmark = pytest.mark.needs("zstd")

DAY = 86_400
UNFINISHED = ".hpcd-compressing"


def plant(daemon, day, data, suffix=""):
    daemon.log_dir.mkdir(exist_ok=True)
    path = daemon.log_dir / f"hpcd-202001{day:02}T000000.000000Z.jsonl{suffix}"
    path.write_bytes(data)
    return path


def packed(path):
    return path.with_name(f"{path.name}.zst")


def noise(size):
    """It shrinks by a little over half."""
    return random.Random(size).randbytes(size // 2).hex().encode()


def wait_for_compression(daemon):
    until(lambda: not list(daemon.log_dir.glob("hpcd-2*Z.jsonl")), "all to be compressed")


def test_rotated_files_are_compressed_and_lose_nothing(rig, hit):
    daemon = rig.daemon("log_rotate_size = 24K")
    workload = rig.workload("gate", "trickle=100", "gate")
    watch = daemon.control.detach(pid=workload.pid, events=hit, interval_ns=MS)
    workload.advance()
    until(lambda: len(daemon.log_files()) > 3, "three rotations")
    workload.finish()
    assert daemon.logged_stream(watch).totals == {hit: 100}
    wait_for_compression(daemon)
    rotated = list(daemon.log_dir.glob("*.zst"))
    assert len(rotated) >= 3
    assert all(path.stat().st_size < 12288 for path in rotated)
    rig.run("zstd", "--test", *rotated)


def test_a_file_keeps_its_age_and_mode_and_expires(rig):
    daemon = rig.daemon(start=False)
    path = plant(daemon, 1, noise(1000))
    path.chmod(0o600)
    then = int(time.time()) - DAY
    os.utime(path, (then, then))
    daemon.start()
    wait_for_compression(daemon)
    status = packed(path).stat()
    assert (status.st_mtime, status.st_mode & 0o777) == (then, 0o600)
    daemon.reload("log_keep_age = 12h")
    until(lambda: not packed(path).exists(), "the file to expire")


def test_retention_counts_the_compressed_size(rig):
    daemon = rig.daemon("log_keep_size = 1M", start=False)
    paths = [plant(daemon, day, noise(600_000)) for day in range(1, 6)]
    daemon.start()
    wait_for_compression(daemon)
    until(lambda: not packed(paths[1]).exists() and not packed(paths[0]).exists(), "retention")
    daemon.stop()
    assert daemon.log_files() == [packed(path) for path in paths[2:]]


def test_it_can_be_switched_off_and_on(rig):
    daemon = rig.daemon("log_compress = no", start=False)
    path = plant(daemon, 1, noise(1000))
    daemon.start()
    watch = daemon.control.detach(pid=rig.workload("gate").pid, interval_ns=MS, samples=9)
    daemon.logged_stream(watch)
    assert daemon.log_files()[0] == path
    daemon.reload("")
    wait_for_compression(daemon)
    assert logs.read(packed(path)) == noise(1000)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["KILL", "TERM"])
def test_an_end_in_the_middle_loses_nothing(rig, number):
    daemon = rig.daemon(start=False)
    data = noise(1 << 20) * 32
    path = plant(daemon, 2, data)
    daemon.launch()
    until(lambda: (daemon.log_dir / UNFINISHED).exists() or not path.exists(), "it to begin")
    daemon.stop(number)
    assert logs.read(daemon.log_files()[0]) == data
    # As after a crash between the copy's naming and the original's removal, and before either.
    twice = plant(daemon, 1, noise(1000))
    plant(daemon, 1, b"not to be trusted", ".zst")
    (daemon.log_dir / UNFINISHED).write_text("half")
    daemon.start()
    wait_for_compression(daemon)
    daemon.stop()
    assert sorted(daemon.log_dir.iterdir()) == [packed(twice), packed(path)]
    assert [logs.read(file) for file in daemon.log_files()] == [noise(1000), data]


def test_a_file_that_fails_is_reported_and_holds_up_no_other(rig):
    daemon = rig.daemon(start=False)
    older, failing = plant(daemon, 1, noise(1000)), plant(daemon, 2, noise(1000))
    packed(failing).mkdir()
    daemon.start()
    until(lambda: not older.exists(), "the older file to be compressed")
    daemon.process.wait_for(f"cannot compress {failing}", stderr=True)
    assert failing.read_bytes() == noise(1000)
    assert not (daemon.log_dir / UNFINISHED).exists()


@pytest.mark.needs("cgroup2")
@pytest.mark.engines
def test_a_restart_reads_how_far_a_job_got_from_a_compressed_file(rig, cgroup, hit):
    daemon = rig.daemon()
    watch = daemon.jobs.start("7", cgroup, events=hit, interval_ns=5 * MS)["watch"]
    daemon.wait_until_saved()
    workload = rig.workload("gate", "hits=100", cgroup=cgroup)
    workload.finish()
    daemon.wait_for_logged(watch, hit, 100)
    with daemon.down(signal.SIGKILL):
        current = daemon.log_dir / "hpcd.jsonl"
        rig.run("zstd", "--rm", plant(daemon, 1, current.read_bytes()))
        current.unlink()
    assert daemon.control.call("job.stop", job="7")["totals"] == {hit: 100}
    until(lambda: daemon.log(watch)[-1]["type"] == "summary", "the summary")
    assert check_stream(daemon.log(watch)).totals == {hit: 100}


@pytest.mark.needs("plain-malloc")
def test_the_memory_is_given_back(rig):
    def anonymous_kb():
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0])

    daemon = rig.daemon("log_compress = no", start=False)
    for day in (1, 2, 3):
        plant(daemon, day, noise(2 << 20))
    daemon.start()
    daemon.reload("log_compress = no")
    before = anonymous_kb()
    daemon.reload("")
    wait_for_compression(daemon)
    until(lambda: anonymous_kb() < before + 200, "the memory to be given back")
