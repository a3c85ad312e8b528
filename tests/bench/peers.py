"""What measuring whole jobs costs, beside node_exporter and pidstat, and with many threads."""

import contextlib
import http.client
import os
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import rig

JOBS = 100
THREADS = 10_000
WINDOW_S = int(os.environ.get("BENCH_WINDOW_S", "60"))
SCRAPE_S = 10

# Each thread runs between any two looks, so that every walk has something to add for it.
DOZERS = f"""
import threading, time
def doze(offset):
    time.sleep(offset)
    while True:
        time.sleep(8)
threading.stack_size(1 << 16)
for i in range({THREADS // JOBS} - 1):
    threading.Thread(target=doze, args=[i / 12]).start()
"""


def ms_a_minute(pid: int, port: int | None = None, windows: int = 1) -> float:
    """With a port, it is scraped there meanwhile. Threads that have ended count too."""
    clock = ~pid << 3 | 2  # as clock_getcpuclockid() gives it
    before, began = time.clock_gettime_ns(clock), time.monotonic()
    for end_s in range(SCRAPE_S, windows * WINDOW_S + 1, SCRAPE_S):
        if port:
            scrape(port)
        time.sleep(max(began + end_s - time.monotonic(), 0))
    return (time.clock_gettime_ns(clock) - before) / 1e6 * 60 / (time.monotonic() - began)


def scrape(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        with contextlib.suppress(ConnectionRefusedError):
            connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
            return bool(connection.getresponse().read())
        return False


def measure_hpcd(engine: str, windows: int = 1) -> tuple[float, float]:
    """Returns its CPU time, and the most memory that it had after its start."""
    config = f"{rig.shipped_config()}engine = {engine}\n"
    with tempfile.TemporaryDirectory() as folder, rig.daemon(Path(folder), config) as hpcd:
        hpcd.wait_for_jobs(JOBS)
        rig.reset_peak(hpcd.pid)
        time.sleep(2 * SCRAPE_S)  # for the first looks, and then for their cost to take effect
        return ms_a_minute(hpcd.pid, windows=windows), rig.resident_mb(hpcd.pid, "VmHWM")


def find_node_exporter() -> str | None:
    return shutil.which("prometheus-node-exporter") or shutil.which("node_exporter")


@contextlib.contextmanager
def node_exporter(program: str) -> Iterator[tuple[int, int]]:
    """Yields its pid and its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with rig.running(program, f"--web.listen-address=127.0.0.1:{port}") as exporter:
        rig.wait_for("node_exporter to listen", lambda: scrape(port))
        yield exporter.pid, port


def measure_node_exporter(program: str) -> float:
    with node_exporter(program) as (pid, port):
        return ms_a_minute(pid, port)


def measure_pidstat(program: str) -> float:
    with rig.running("sh", "-c", 'exec "$0" -t -u -r -d -w 1 >/dev/null', program) as pidstat:
        time.sleep(2)
        return ms_a_minute(pidstat.pid)


@contextlib.contextmanager
def many_threads(names: list[str]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in names:
            process = stack.enter_context(rig.running(sys.executable, "-ISc", DOZERS))
            rig.place(process.pid, rig.cgroup_root() / name)
        threads = rig.cgroup_root() / names[-1] / "cgroup.threads"
        rig.wait_for("the threads", lambda: len(threads.read_text().split()) >= THREADS // JOBS)
        yield


def main() -> None:
    print(f"\nCPU time with {JOBS} jobs and the shipped configuration, in ms a minute")
    peers = {
        "node_exporter, scraped every 10 s (goal: hpcd takes less)": (
            find_node_exporter(),
            measure_node_exporter,
        ),
        "pidstat -t -u -r -d -w 1 (goal: hpcd takes under 1/25)": (
            shutil.which("pidstat"),
            measure_pidstat,
        ),
    }
    with rig.crowd(JOBS) as names:
        for engine in ("bpf", "perf"):
            cpu_ms, resident = measure_hpcd(engine)
            print(f"  {cpu_ms:7.1f}  hpcd on {engine}, at most {resident:.1f} MB (goal: 16 MB)")
        for name, (program, measure) in peers.items():
            print(f"  {measure(program):7.1f}  {name}" if program else f"  not installed: {name}")
        with many_threads(names):
            for engine in ("bpf", "perf"):
                cpu_ms, resident = measure_hpcd(engine, 5)  # its looks can be minutes apart
                print(
                    f"  {cpu_ms:7.1f}  hpcd on {engine} with {THREADS:,} threads in those jobs:"
                    f" {cpu_ms / 600:.2f}% of a CPU (goal: 0.3%), at most {resident:.1f} MB"
                )
