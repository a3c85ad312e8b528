"""What it takes to start and stop a job on a node that runs one at a time, with discovery off."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import rig

JOBS = 10
GOAL_MS = 10
REST_S = 0.2  # for what the daemon does after it has answered
# A second after the last counter of a task or cgroup has closed, the kernel takes perf's hook
# out of the scheduler, and the next job has to put it back.
IDLE_S = 1.5


def run_job(hpcd: rig.Daemon, job: str) -> dict[str, float]:
    with (
        rig.cgroup(f"{rig.top()}/job_{job}") as path,
        rig.running(os.environ["HPCD_WORKLOAD"], f"doze={rig.WAKE_MS}") as sleeper,
    ):
        rig.place(sleeper.pid, path)
        before_ns, asked_ns = rig.cpu_ns(hpcd.pid), time.monotonic_ns()
        hpcd.call("job.start", job=job, cgroup=f"/{rig.top()}/job_{job}", uid=1000)
        answered_ns = time.monotonic_ns()
        time.sleep(REST_S)
        started_ns = rig.cpu_ns(hpcd.pid)
        summary = hpcd.call("job.stop", job=job)
    time.sleep(IDLE_S)
    return {
        "wait for job.start": answered_ns - asked_ns,
        "CPU time to start": started_ns - before_ns,
        "CPU time in all": rig.cpu_ns(hpcd.pid) - before_ns,
        "the summary's cost": summary["cost"]["cpu_ns"],
    }


def measure(engine: str) -> None:
    config = rig.shipped_config().replace("\njob_discovery = yes", "\njob_discovery = no")
    config += f"engine = {engine}\n"
    with tempfile.TemporaryDirectory() as folder, rig.daemon(Path(folder), config) as hpcd:
        hpcd.call("status")
        time.sleep(REST_S)
        first, *rest = (run_job(hpcd, str(job)) for job in range(1 + JOBS))
    for name, ns in first.items():
        later_ms = [job[name] / 1e6 for job in rest]
        print(
            f"  {engine:4} {name:19} first {ns / 1e6:6.1f} ms,"
            f" then median {statistics.median(later_ms):6.1f} ms, most {max(later_ms):6.1f} ms"
        )


def main() -> None:
    print(f"\nOne job and then {JOBS} more, one at a time (goal: {GOAL_MS} ms to start)")
    for engine in ("bpf", "perf"):
        measure(engine)
