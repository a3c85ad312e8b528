"""How much longer a job that computes on every CPU takes under the shipped configuration."""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

import rig

ROUNDS = 3
LENGTH_S = 10  # the default interval, so that each run holds a tick


def run_s(job: Path, turns: int) -> float:
    started = time.perf_counter()
    with contextlib.ExitStack() as stack:
        tasks = []
        for cpu in os.sched_getaffinity(0):
            task = stack.enter_context(rig.running(os.environ["HPCD_WORKLOAD"], f"loop={turns}"))
            rig.place(task.pid, job, cpu)
            tasks.append(task)
        if any(task.wait() for task in tasks):
            raise SystemExit("the workload failed")
    return time.perf_counter() - started


def main() -> None:
    changes, shares = [], []
    with rig.cgroup(f"{rig.top()}/job_1") as job:
        turns = int(10**9 * LENGTH_S / run_s(job, 10**9))
        for _ in range(ROUNDS):
            bare = run_s(job, turns)
            with (
                tempfile.TemporaryDirectory() as folder,
                rig.daemon(Path(folder), rig.shipped_config()) as hpcd,
            ):
                hpcd.wait_for_jobs(1)
                engine, before = hpcd.call("status")["engine"], rig.cpu_ns(hpcd.pid)
                counted = run_s(job, turns)
                shares.append((rig.cpu_ns(hpcd.pid) - before) / 1e9 / counted)
            changes.append(counted / bare - 1)

    print(f"\nA job that computes on every CPU for {LENGTH_S} s, on {engine}, {ROUNDS} rounds")
    print(
        f"  its time changed by {statistics.median(changes):+.2%}"
        f" ({min(changes):+.2%} to {max(changes):+.2%});"
        f" the daemon used {statistics.median(shares):.4%} of one CPU"
    )
