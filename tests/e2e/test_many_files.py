"""Time spent on files as such: how it is sampled, and the finding that is made from it."""

import sys

import pytest
from harness import MS, SECOND
from harness.archive import part
from harness.cluster import Reporter, names

LOOP = """
import itertools, os, time
zeros = os.open("/dev/zero", os.O_RDONLY)
end = time.process_time() + 0.2  # until BPF has forgotten the ticks of its start
while time.process_time() < end:
    pass
print("ready", flush=True)
for i in itertools.count():
    {}
"""
OTHERS = ["mpi", "openmp", "gpu", "unknown", "queued", "gpu_asleep"]


@pytest.mark.engines("perf", "bpf")
def test_calls_on_files_are_told_from_other_work_in_the_kernel(rig):
    daemon = rig.daemon("measure_interval = 50ms\n")

    def watch_until(statement, name, ns):
        process = rig.spawn(sys.executable, "-S", "-c", LOOP.format(statement))
        process.wait_for("ready\n")
        watch = daemon.watch(pid=process.pid, events="task-clock", interval_ns=20 * MS)
        watch.wait_for(
            lambda _: sum(each.get("measured", {}).get(name) or 0 for each in watch.records) > ns,
            name,
        )
        summary = watch.stop().summary
        process.kill()
        return summary

    summary = watch_until("os.access('/tmp/../tmp/../tmp/..', i % 2)", "time.files_ns", 0)
    assert "time.files_ns" in summary["measured_estimates"]
    summary = watch_until("os.read(zeros, 65536)", "time.kernel_ns", 200 * MS)
    assert summary["measured"]["time.files_ns"] == 0


def job(kernel, files, blocked=0, calls=10**7, size=200, seconds=60):
    """On one CPU. The times are shares of the run."""
    shares = {"computing": 1 - kernel - blocked, "kernel": kernel, "files": files}
    shares |= dict.fromkeys(OTHERS, 0)
    measured = {f"time.{name}_ns": int(share * seconds * SECOND) for name, share in shares.items()}
    measured |= {"io.blocked_ns": int(blocked * seconds * SECOND), "time.samples": 1000}
    measured |= {"io.read_calls": 0, "io.read_bytes": 0}
    measured |= {"io.write_calls": calls, "io.write_bytes": size * calls}
    busy = {"busy": lambda *_: 1 - blocked, "ticks": 1, "interval_s": seconds}
    return part(cpus=1, measured=measured, time_effective_samples=1000, **busy)


@pytest.mark.parametrize(
    ("figures", "found"),
    [
        ({"kernel": 0.6, "files": 0.2}, ["many-files"]),
        ({"kernel": 0.05, "blocked": 0.8, "files": 0.7}, ["many-files"]),
        ({"kernel": 0.6, "files": 0.05}, ["small-io"]),
        ({"kernel": 0.2, "files": 0.1, "calls": 1000}, []),
        ({"kernel": 0.9, "files": 0.2, "calls": 60000, "size": 2**20}, []),
    ],
)
def test_many_files_is_the_one_finding_where_they_cost_time(rig, figures, found):
    report = Reporter(rig).json(job(**figures))
    assert names(report) == found
    assert ("many-files" in names(report, "passed")) == (found != ["many-files"])
