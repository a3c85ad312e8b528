"""What one hpcctl top costs the daemon, and itself, with 1,000 jobs."""

import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import rig

JOBS = 1000
FRAMES = 9
WAKE_MS = 1000
FIRST_LOOKS_S = 5


def measure(engine: str) -> None:
    config = rig.jobs_config(engine).replace(f"{rig.INTERVAL_MS}ms", "1d")
    config += "measure_interval = 1h\n"  # or measuring the jobs would be charged to top
    with tempfile.TemporaryDirectory() as folder, rig.daemon(Path(folder), config) as hpcd:
        hpcd.wait_for_jobs(JOBS)
        time.sleep(FIRST_LOOKS_S)
        argv = [os.environ["HPCCTL"], "--socket", str(hpcd.path), "top", "-n", str(FRAMES)]
        daemon_ns, before = rig.cpu_ns(hpcd.pid), resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
        daemon_ns = rig.cpu_ns(hpcd.pid) - daemon_ns
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    own_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    rounds = FRAMES + 1
    print(f"  {engine:5} hpcd {daemon_ns / rounds / 1e6:.1f} ms, top {own_s / rounds * 1e3:.0f} ms")


def main() -> None:
    print(f"\nCPU time for one screen of hpcctl top --batch, with {JOBS:,} jobs")
    with rig.crowd(JOBS, WAKE_MS):
        for engine in ("bpf", "perf"):
            measure(engine)
