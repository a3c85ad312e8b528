"""What the metrics endpoint costs: its size, and a scrape of 10,000 jobs on the BPF engine."""

import contextlib
import os
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rig

JOBS = int(os.environ.get("BENCH_JOBS", "10000"))
WAKE_MS = 10_000
ROUNDS = 15
STRETCH_S = 5
STALLED = 4


@contextlib.contextmanager
def serving(config: str) -> Iterator[tuple[rig.Daemon, int]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config += f"metrics = yes\nmetrics_jobs = yes\nmetrics_listen = {port}\n"
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        rig.daemon(Path(folder), config) as hpcd,
    ):
        hpcd.call("status")
        yield hpcd, port


def ask(port: int) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
    return connection


def scrape(port: int) -> int:
    """Returns the reply's size."""
    room, size = bytearray(1 << 20), 0
    with ask(port) as connection:
        while got := connection.recv_into(room):
            size += got
    return size


def longest_wait_ms(hpcd: rig.Daemon, port: int) -> float:
    """Of requests on the socket that follow each other throughout one scrape."""
    longest = 0.0
    with ThreadPoolExecutor() as pool:
        scraping = pool.submit(scrape, port)
        while not scraping.done():
            began = time.monotonic()
            hpcd.call("status")
            longest = max(longest, time.monotonic() - began)
        scraping.result()
    return longest * 1000


def measure_size() -> None:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, rig.daemon(Path(folder)) as hpcd:
        hpcd.call("status")
        off = rig.resident_mb(hpcd.pid)
    with serving("") as (hpcd, port):
        scrape(port)
        print(f"  resident with no jobs: {off:.1f} MB off, {rig.resident_mb(hpcd.pid):.1f} MB on")


def measure_scrapes(hpcd: rig.Daemon, port: int) -> None:
    cpu_ms, wall_ms = [], []
    for _ in range(ROUNDS):
        cpu_ns, began = rig.cpu_ns(hpcd.pid), time.monotonic()
        size = scrape(port)
        wall_ms.append((time.monotonic() - began) * 1000)
        cpu_ms.append((rig.cpu_ns(hpcd.pid) - cpu_ns) / 1e6)
    wait_ms = [longest_wait_ms(hpcd, port) for _ in range(ROUNDS)]
    print(
        f"  one scrape, medians: {size / 1e6:.1f} MB in {statistics.median(wall_ms):.0f} ms,"
        f" {statistics.median(cpu_ms):.0f} ms of CPU time,"
        f" the loop held for at most {statistics.median(wait_ms):.1f} ms"
    )


@contextlib.contextmanager
def stretch(hpcd: rig.Daemon, name: str) -> Iterator[float]:
    """Yields when it is to end."""
    before, end = hpcd.call("status")["cost"], time.monotonic() + STRETCH_S
    yield end
    time.sleep(max(end - time.monotonic(), 0))
    after = hpcd.call("status")["cost"]
    ticks, missed = (after[key] - before[key] for key in ("ticks", "missed_ticks"))
    resident = rig.resident_mb(hpcd.pid)
    print(f"  {name:24} {missed} of {ticks + missed} ticks missed, {resident:.1f} MB resident")


def measure_ticks(hpcd: rig.Daemon, port: int) -> None:
    with stretch(hpcd, "no scraper"):
        pass
    with stretch(hpcd, "scrapes back to back") as end:
        while time.monotonic() < end:
            scrape(port)
    with contextlib.ExitStack() as stack, stretch(hpcd, f"{STALLED} stalled scrapers"):
        for _ in range(STALLED):
            stack.enter_context(ask(port))


def main() -> None:
    print(f"\nThe metrics endpoint, and {JOBS:,} jobs with four events")
    measure_size()
    config = rig.jobs_config("bpf")
    seldom = config.replace(f"{rig.INTERVAL_MS}ms", f"{STRETCH_S}s")
    with rig.crowd(JOBS, WAKE_MS):
        for settings, measure in ((seldom, measure_scrapes), (config, measure_ticks)):
            with serving(settings) as (hpcd, port):
                hpcd.wait_for_jobs(JOBS)
                time.sleep(WAKE_MS / 1000)  # for every job to have counts
                measure(hpcd, port)
