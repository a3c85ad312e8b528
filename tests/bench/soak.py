"""All the floods at once, round after round, for $BENCH_SOAK_S seconds (20 minutes by default).

The time is shared between the engines in $BENCH_SOAK_ENGINES, by default both. Between two rounds
the daemon has nothing but one job, which lasts throughout; what it holds then must not grow.
"""

import contextlib
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import loads
import rig

ROUND_S = 5
ROUNDS_MIN = 4
SETTLE_S = 10
MEMORY_SLACK_MB = 1
# Small enough to be full after the first rounds, so that filling them does not pass for a leak.
CONFIG = "job_keep_size = 1M\nlog_rotate_size = 8M\nlog_keep_size = 32M\n"

LOADS: dict[str, Callable[[rig.Daemon], object]] = {
    "subscribers": partial(loads.subscribers, count=1000, seconds=ROUND_S),
    "user": partial(loads.user, kinds=("watches", "connections"), seconds=ROUND_S),
    "jobs": partial(loads.jobs, count=1000),
    "threads": partial(loads.threads, count=5000, seconds=ROUND_S),
    "forks": partial(loads.forks, seconds=ROUND_S),
}


class Holdings(NamedTuple):
    memory_mb: float  # without the BPF maps, whose size is fixed and whose pages come in on use
    descriptors: int
    dying: int


def holdings(hpcd: rig.Daemon) -> Holdings:
    stat = (rig.cgroup_root() / rig.top() / "cgroup.stat").read_text()
    return Holdings(
        rig.resident_mb(hpcd.pid, "RssAnon"),
        len(os.listdir(f"/proc/{hpcd.pid}/fd")),
        int(stat.split("nr_dying_descendants")[1].split()[0]),
    )


def settle(hpcd: rig.Daemon, descriptors: int) -> Holdings:
    """Counters are closed, and cgroups freed, in the background."""
    deadline = time.monotonic() + SETTLE_S
    while True:
        held = holdings(hpcd)
        if (held.descriptors <= descriptors and not held.dying) or time.monotonic() > deadline:
            return held
        time.sleep(0.1)


def _work(load: Callable[[rig.Daemon], object], hpcd: rig.Daemon) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent sends SIGTERM, once
    with contextlib.suppress(KeyboardInterrupt):
        load(hpcd)


def run_round(hpcd: rig.Daemon) -> list[str]:
    """Each load has a process of its own. Returns those that failed."""
    fork = multiprocessing.get_context("fork")
    workers = {name: fork.Process(target=_work, args=(load, hpcd)) for name, load in LOADS.items()}
    deadline = time.monotonic() + 2 * loads.PATIENCE_S
    try:
        for worker in workers.values():
            worker.start()
        for worker in workers.values():
            worker.join(max(deadline - time.monotonic(), 0))
        return [name for name, worker in workers.items() if worker.exitcode != 0]
    finally:
        alive = [worker for worker in workers.values() if worker.is_alive()]
        for worker in alive:
            worker.terminate()
        for worker in alive:
            worker.join()


def judge(before: Holdings, series: list[Holdings]) -> list[str]:
    """The first third is the warm-up. The last is compared with the second."""
    if len(series) < ROUNDS_MIN:
        return [f"only {len(series)} rounds, and a verdict takes {ROUNDS_MIN}"]
    third = -(-len(series) // 3)
    earlier = max(held.memory_mb for held in series[-2 * third : -third])
    later = statistics.median(held.memory_mb for held in series[-third:])
    descriptors = max(held.descriptors for held in series[-third:])
    dying = max(held.dying for held in series[-third:])
    checks = {
        f"memory rose from {earlier:.1f} to {later:.1f} MB": later > earlier + MEMORY_SLACK_MB,
        f"descriptors rose from {before.descriptors} to {descriptors}": (
            descriptors > before.descriptors
        ),
        f"{dying} cgroups are still dying": dying > 0,
    }
    return [complaint for complaint, failed in checks.items() if failed]


def soak(engine: str, seconds: float) -> list[str]:
    print(f"\nA soak of {seconds:.0f} s on {engine}")
    print("  round  seconds  memory MB  peak resident MB  descriptors  dying cgroups", flush=True)
    started = time.monotonic()
    series: list[Holdings] = []
    faults = []
    with loads.daemon(engine, CONFIG) as hpcd, rig.cgroup(f"{rig.top()}/job_lasting") as lasting:
        hpcd.call("job.start", job="lasting")
        loads.threads(hpcd, 1, 0)  # some descriptors are opened on first use, and then kept
        time.sleep(1)
        before = holdings(hpcd)
        try:
            while time.monotonic() - started < seconds or len(series) < ROUNDS_MIN:
                faults += [f"{name} failed in round {len(series) + 1}" for name in run_round(hpcd)]
                with loads.flood("jobs") as worker:
                    worker.write(f"1000 {lasting}\n")
                    worker.finish()
                series.append(held := settle(hpcd, before.descriptors))
                print(
                    f"  {len(series):5} {time.monotonic() - started:8.0f} {held.memory_mb:10.1f}"
                    f" {rig.resident_mb(hpcd.pid, 'VmHWM'):17.1f} {held.descriptors:12}"
                    f" {held.dying:14}",
                    flush=True,
                )
            loads.check_hits(hpcd.call("job.stop", job="lasting"), 1000 * len(series))
        except KeyboardInterrupt:
            print(f"  interrupted; so far: {'; '.join(faults + judge(before, series)) or 'flat'}")
            raise
    faults += judge(before, series)
    print(f"  {'; '.join(faults) or 'flat, and every count was conserved'}", flush=True)
    return faults


def main() -> None:
    engines = os.environ.get("BENCH_SOAK_ENGINES", "").split() or loads.ENGINES
    seconds = float(os.environ.get("BENCH_SOAK_S", "1200")) / len(engines)
    failed = [engine for engine in engines if soak(engine, seconds)]
    loads.require(not failed, f"the soak on {' and '.join(failed)}")
