"""The CPU time of one tick over many jobs: both engines beside perf stat, all writing to a file."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import rig

ROUNDS = int(os.environ.get("BENCH_ROUNDS", "3"))
SETTLE_S = 2.0  # past the first look that each job gets
PERF_WINDOW_S = 4.0
# Jobs are polled and saved on a beat of 10 s: all of them on the perf engine, and an equal share
# at each beat on BPF. So this window holds a fair part of that work, wherever it begins.
HPCD_WINDOW_S = float(os.environ.get("BENCH_WINDOW_S", "10"))
# New jobs are measured and sampled far more often than those that are a minute old.
AGE_S = float(os.environ.get("BENCH_AGE_S", "0"))
NO_ROTATION = "log_rotate_size = 10G\n"  # perf neither rotates nor compresses its file
# perf reads only the events. This ends the rounds of measurements, but not the sampling of time.
NO_ROUNDS = "measure_interval = 1h\n"
CONFIGS = {
    "hpcd, perf, no rounds": rig.jobs_config("perf") + NO_ROUNDS,
    "hpcd, bpf, no rounds": rig.jobs_config("bpf") + NO_ROUNDS,
    "hpcd, bpf": rig.jobs_config("bpf"),
}
COUNTS = [int(count) for count in os.environ.get("BENCH_JOBS", "100 1000").split()]


@dataclass(frozen=True)
class Result:
    tick_ms: float
    missed: int
    resident_mb: float


def observe(
    pid: int, ticks: Callable[[], int], tick: Callable[[], None], window_s: float
) -> Result:
    """Measure a window that begins and ends between two ticks of a collector that keeps up.

    `tick` returns once the next one is on its way to the file.
    """

    def after_next_tick() -> tuple[int, int, float]:
        tick()
        time.sleep(rig.INTERVAL_MS / 5000)
        return ticks(), rig.cpu_ns(pid), time.monotonic()

    time.sleep(SETTLE_S)
    first = after_next_tick()
    time.sleep(window_s - rig.INTERVAL_MS / 2000)
    done, cpu_ns, seconds = (b - a for a, b in zip(first, after_next_tick(), strict=True))
    due = round(seconds * 1000 / rig.INTERVAL_MS)
    return Result(cpu_ns / done / 1e6, max(due - int(done), 0), rig.resident_mb(pid))


def counter(path: Path, marker: bytes, per_tick: int) -> Callable[[], int]:
    """Return a function that counts the ticks written to a growing file."""
    offset = found = 0

    def ticks() -> int:
        nonlocal offset, found
        if path.exists():
            with path.open("rb") as file:
                file.seek(offset)
                lines = file.read().rpartition(b"\n")[0]
            offset += len(lines)
            found += lines.count(marker)
        return found // per_tick

    return ticks


def measure_perf(names: list[str], folder: Path) -> Result:
    output = folder / "perf.csv"
    options = ["-a", "-x,", f"-I{rig.INTERVAL_MS}", "-e", rig.EVENTS, "-o", str(output)]
    with rig.running("perf", "stat", *options, "--for-each-cgroup", ",".join(names)) as perf:
        ticks = counter(output, b",page-faults,", len(names))

        def tick() -> None:
            seen = ticks()
            rig.wait_for("a tick", lambda: ticks() > seen)

        return observe(perf.pid, ticks, tick, PERF_WINDOW_S)


def measure_hpcd(config: str, count: int, folder: Path) -> Result:
    with rig.daemon(folder, config + NO_ROTATION) as hpcd:
        hpcd.wait_for_jobs(count)
        time.sleep(AGE_S)
        ticks = counter(folder / "log" / "hpcd.jsonl", b'"type":"sample"', count)

        def tick() -> None:
            """Ticks fall on multiples of the interval, and a request ends the wait of log_delay."""
            ticks()  # so that little is left to read between the two ticks
            interval_s = rig.INTERVAL_MS / 1000
            time.sleep(interval_s * 1.2 - time.time() % interval_s)
            hpcd.call("status")

        return observe(hpcd.pid, ticks, tick, HPCD_WINDOW_S)


def compare(count: int) -> None:
    theirs: list[Result] = []
    ours: dict[str, list[Result]] = {name: [] for name in CONFIGS}
    with rig.crowd(count) as names:
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as folder:
                theirs.append(measure_perf(names, Path(folder)))
            for name, rounds in ours.items():
                with tempfile.TemporaryDirectory() as folder:
                    rounds.append(measure_hpcd(CONFIGS[name], count, Path(folder)))

    def describe(name: str, rounds: list[Result]) -> str:
        return (
            f"  {name:21} {statistics.median(r.tick_ms for r in rounds):7.3f} ms a tick,"
            f" {sum(r.missed for r in rounds):2} ticks missed,"
            f" {max(r.resident_mb for r in rounds):4.1f} MB resident"
        )

    print(f"\n{count} jobs, four software events every {rig.INTERVAL_MS} ms, {ROUNDS} rounds")
    print(describe("perf stat", theirs))
    for name, rounds in ours.items():
        parts = sorted(a.tick_ms / b.tick_ms for a, b in zip(theirs, rounds, strict=True))
        print(
            f"{describe(name, rounds)}: 1/{statistics.median(parts):.1f} of perf stat"
            f" (1/{parts[0]:.1f} to 1/{parts[-1]:.1f})"
        )


def main() -> None:
    for count in COUNTS:
        compare(count)
