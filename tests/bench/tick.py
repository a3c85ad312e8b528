"""The CPU time of one tick over many cgroups: hpcd beside perf stat, both writing to a file."""

import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import rig

ROUNDS = 5
SETTLE_S = 0.5
WINDOW_S = 4.0


@dataclass(frozen=True)
class Result:
    tick_ms: float
    missed: int
    resident_mb: float


def observe(pid: int, ticks: Callable[[], int]) -> Result:
    """Measure a window that begins and ends between two ticks of a collector that keeps up."""

    def after_next_tick() -> tuple[int, int, float]:
        seen = ticks()
        rig.wait_for("a tick", lambda: ticks() > seen)
        time.sleep(rig.INTERVAL_MS / 5000)
        return ticks(), rig.cpu_ns(pid), time.monotonic()

    time.sleep(SETTLE_S)
    first = after_next_tick()
    time.sleep(WINDOW_S)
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
        return observe(perf.pid, counter(output, b",page-faults,", len(names)))


def measure_hpcd(names: list[str], folder: Path) -> Result:
    with rig.daemon(folder, "log_rotate_size = 10G\n") as hpcd:
        counting = {"events": rig.EVENTS, "interval_ns": rig.INTERVAL_MS * 10**6}
        for name in names:
            hpcd.call("watch.start", cgroup=name, detach=True, **counting)
        log = folder / "log" / "hpcd.jsonl"
        return observe(hpcd.pid, counter(log, b'"type":"sample"', len(names)))


def compare(count: int, goal: float) -> None:
    collectors = {"perf stat": measure_perf, "hpcd": measure_hpcd}
    results: dict[str, list[Result]] = {name: [] for name in collectors}
    with rig.crowd(count) as names:
        for _ in range(ROUNDS):
            for name, measure in collectors.items():
                with tempfile.TemporaryDirectory() as folder:
                    results[name].append(measure(names, Path(folder)))

    print(f"\n{count} cgroups, four software events every {rig.INTERVAL_MS} ms, {ROUNDS} rounds")
    for name, rounds in results.items():
        print(
            f"  {name:10} {statistics.median(r.tick_ms for r in rounds):7.2f} ms a tick,"
            f" {sum(r.missed for r in rounds)} ticks missed,"
            f" {max(r.resident_mb for r in rounds):.1f} MB resident"
        )
    pairs = zip(results["hpcd"], results["perf stat"], strict=True)
    ratios = sorted(ours.tick_ms / theirs.tick_ms for ours, theirs in pairs)
    print(
        f"  hpcd / perf stat = {statistics.median(ratios):.3f}"
        f" (rounds {ratios[0]:.3f} to {ratios[-1]:.3f}; the goal is {goal:.3f} or less)"
    )


def main() -> None:
    for count in (100, 1000):
        compare(count, goal=1 / 3)
