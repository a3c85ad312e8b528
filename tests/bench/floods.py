"""Each flood by itself, on a new daemon with each engine."""

from collections.abc import Callable
from functools import partial

import loads
import rig

SECONDS = 3
PROLOG_GOAL_MS = 50


def user(hpcd: rig.Daemon, kinds: tuple[str, ...]) -> str:
    told, prologs = loads.user(hpcd, kinds, SECONDS)
    met = prologs.worst_ms <= PROLOG_GOAL_MS and not prologs.failed
    return f"{told}\n{'':42}{prologs} (goal of {PROLOG_GOAL_MS} ms {'met' if met else 'MISSED'})"


FLOODS: dict[str, Callable[[rig.Daemon], str]] = {
    "1,000 subscribers": partial(loads.subscribers, count=1000, seconds=SECONDS),
    "a user who is quiet": partial(user, kinds=()),
    "a user's watches": partial(user, kinds=("watches",)),
    "a user's connections": partial(user, kinds=("connections",)),
    "both": partial(user, kinds=("watches", "connections")),
    "10,000 short jobs": partial(loads.jobs, count=10_000),
    "5,000 threads": partial(loads.threads, count=5000, seconds=SECONDS),
    "forks without pause": partial(loads.forks, seconds=SECONDS),
}


def main() -> None:
    for engine in loads.ENGINES:
        print(f"\nFloods on {engine}, with the daemon's CPU time and peak resident size")
        for name, load in FLOODS.items():
            with loads.daemon(engine) as hpcd:
                rig.reset_peak(hpcd.pid)  # loading the BPF programs
                before_ns = rig.cpu_ns(hpcd.pid)
                told = load(hpcd)
                cpu_s = (rig.cpu_ns(hpcd.pid) - before_ns) / 1e9
                peak_mb = rig.resident_mb(hpcd.pid, "VmHWM")
            print(f"  {name:21} {cpu_s:5.2f} s {peak_mb:5.1f} MB  {told}", flush=True)
