"""What perf's tables add to starting a watch, on the model of Sapphire Rapids."""

import os
import statistics
from contextlib import closing
from pathlib import Path

import rig
from harness import Binaries, Machine, Rig, models

LISTS = {
    "one raw code": "r3f24",
    "one name": "l2_rqsts.miss",
    "TopdownL1": "metric:TopdownL1",
    "75 raw codes": ",".join(f"r{mask:x}24" for mask in range(1, 76)),
    "TopdownL4": "metric:TopdownL4",
}
TIMES = 9


def measure(binaries: Binaries, events: str) -> tuple[float, float]:
    """The CPU time in ms and the growth of the peak in MB, for a fresh daemon's first such list."""
    with closing(Rig(binaries)) as made:
        daemon = Machine(made, models.SERVERS["sapphire-rapids"]).daemon
        pid, target = daemon.process.pid, made.workload("gate").pid
        daemon.watch(pid=target, events="task-clock")
        cpu_ns, resident_mb = rig.cpu_ns(pid), rig.resident_mb(pid)
        daemon.watch(pid=target, events=events)
        return (rig.cpu_ns(pid) - cpu_ns) / 1e6, rig.resident_mb(pid, "VmHWM") - resident_mb


def main() -> None:
    binaries = Binaries(*(Path(os.environ[name]) for name in ("HPCD", "HPCCTL", "HPCD_WORKLOAD")))
    print(f"\nStarting a watch of a process, median of {TIMES} (goal: 50 ms and 5 MB more)")
    for label, events in LISTS.items():
        times, sizes = zip(*(measure(binaries, events) for _ in range(TIMES)))
        print(f"  {label:14} {statistics.median(times):5.1f} ms {statistics.median(sizes):4.1f} MB")
