"""The descriptors that hpcd holds for 1 job and for 200, on each engine, with the default events.

It is meant for a machine with many CPUs, and so is no part of "make bench":

    tests/guest/run arm64 --cpus 64 --timeout 3600 --shell 'python3 tests/bench/descriptors.py'
"""

import os
import resource
import sys
import tempfile
from pathlib import Path

import rig

JOBS = 200
# Emulated CPUs take turns, and each of perf's counters is opened by a call to its CPU.
SIZES = {"bpf": (1, JOBS), "perf": (1, 2, 4)}


def descriptors(pid: int) -> tuple[int, int]:
    """Those of counters and of BPF objects, and all of them, by the kernel's account."""
    links = [os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()]
    return sum("perf_event" in link or "bpf" in link for link in links), len(links)


def await_counts(daemon: rig.Daemon, job: str, engine: str) -> None:
    def counted() -> bool:
        summary = daemon.call("job.show", job=job)
        if summary["engine"] != engine:
            sys.exit(f"job {job} is counted by {summary['engine']}, and not by {engine}")
        return bool(summary["totals"]["task-clock"])

    rig.wait_for(f"job {job} to be counted", counted)


def measure(engine: str, sizes: tuple[int, ...]) -> dict[int, int]:
    """Print a row for each number of jobs, and return the descriptors for counting."""
    found: dict[int, int] = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        rig.daemon(Path(folder), f"engine = {engine}\n") as daemon,
        rig.crowd(max(sizes)) as cgroups,
    ):
        for size in sizes:
            jobs = range(max(found, default=0), size)
            for job in jobs:
                daemon.call("job.start", job=str(job), cgroup=cgroups[job])
            for job in jobs:
                await_counts(daemon, str(job), engine)
            found[size], total = descriptors(daemon.pid)
            kernel_mb = daemon.call("status").get("bpf", {}).get("bytes", 0) / 1e6
            print(
                f"{engine:4} {size:4} jobs: {found[size]:6} descriptors for counting, {total:6} in "
                f"all; {rig.resident_mb(daemon.pid):.1f} MB resident, {kernel_mb:.1f} MB of maps",
                flush=True,
            )
    return found


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (1 << 20, 1 << 20))
    print(f"Linux {os.uname().release}, {os.cpu_count()} CPUs", flush=True)
    bpf, perf = (measure(engine, sizes) for engine, sizes in SIZES.items())
    most = max(perf)
    each = (perf[most] - perf[1]) // (most - 1)
    print(f"perf {JOBS:4} jobs: {perf[1] + each * (JOBS - 1):6}, computed at {each} a job")
    if bpf[JOBS] > bpf[1]:
        sys.exit("the BPF engine's descriptors grew with the jobs")


if __name__ == "__main__":
    main()
