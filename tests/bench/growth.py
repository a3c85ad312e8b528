"""What the daemon's CPU time and memory come to when a load is ten times as large."""

from collections.abc import Callable
from functools import partial

import loads
import rig

FACTOR = 10
# A cost in proportion to the load gives 10, give or take the caches and the machine's noise, and
# one in proportion to its square up to 100.
RATIO_MAX = 15
# Less than this is the allocator's and the libraries' doing, and no basis for a ratio.
LEAST_MB = 0.5

# Each with its usual size.
LOADS: dict[str, tuple[int, Callable[[rig.Daemon, int], str]]] = {
    "subscribers": (100, partial(loads.subscribers, seconds=3)),
    "jobs in a row": (500, loads.jobs),
    "jobs at once": (150, lambda hpcd, count: loads.jobs(hpcd, count, at_once=count)),
    "threads": (500, partial(loads.threads, seconds=1)),
}


def cost(engine: str, load: Callable[[rig.Daemon, int], str], size: int) -> tuple[float, float]:
    """Milliseconds and megabytes, beyond those of a daemon that has served a first small job."""
    with loads.daemon(engine) as hpcd:
        loads.jobs(hpcd, 2)
        cpu_ns, resident_mb = rig.cpu_ns(hpcd.pid), rig.resident_mb(hpcd.pid)
        rig.reset_peak(hpcd.pid)
        load(hpcd, size)
        return (
            (rig.cpu_ns(hpcd.pid) - cpu_ns) / 1e6,
            max(rig.resident_mb(hpcd.pid, "VmHWM") - resident_mb, LEAST_MB),
        )


def main() -> None:
    steep = []
    for engine in loads.ENGINES:
        print(f"\nGrowth on {engine} (goal: {FACTOR} times the load costs at most {FACTOR} times)")
        for name, (usual, load) in LOADS.items():
            (ms, mb), (more_ms, more_mb) = (cost(engine, load, n) for n in (usual, FACTOR * usual))
            print(
                f"  {usual} and {FACTOR * usual:,} {name:14}"
                f" {ms:4.0f} and {more_ms:5.0f} ms: {more_ms / ms:4.1f};"
                f" {mb:4.1f} and {more_mb:4.1f} MB: {more_mb / mb:4.1f}",
                flush=True,
            )
            if max(more_ms / ms, more_mb / mb) > RATIO_MAX:
                steep.append(f"{name} on {engine}")
    loads.require(not steep, f"the cost grew over {RATIO_MAX} times for {', '.join(steep)}")
