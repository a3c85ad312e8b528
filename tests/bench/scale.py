"""10,000 jobs on the BPF engine, with the log rotated and compressed as it is by default."""

import contextlib
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import rig

JOBS = 10_000
WAKE_MS = 10_000  # at 90 ms the jobs alone would need more than two CPUs
TOGETHER = 50  # jobs that start at once
STEADY_S = 20
GOAL_MB = 64


def mapped_mb(pid: int) -> float:
    """The part of the BPF maps that shows in the resident size too."""
    pattern = r"anon_inode:bpf-map\n(?:.*\n)*?Rss: *(\d+)"
    return sum(map(int, re.findall(pattern, Path(f"/proc/{pid}/smaps").read_text()))) * 1024 / 1e6


class Stage:
    """Prints what the daemon did since the last stage."""

    def __init__(self, hpcd: rig.Daemon) -> None:
        self.hpcd = hpcd
        self.cost = hpcd.call("status")["cost"]

    def end(self, name: str) -> None:
        status = self.hpcd.call("status")
        before, self.cost = self.cost, status["cost"]
        ticks, missed, cpu_ns = (
            self.cost[key] - before[key] for key in ("ticks", "missed_ticks", "cpu_ns")
        )
        peak = rig.resident_mb(self.hpcd.pid, "VmHWM") - mapped_mb(self.hpcd.pid)
        maps = status["bpf"]["bytes"] / 1e6
        print(
            f"  {name:20} {missed} of {ticks + missed:3} ticks missed,"
            f" {cpu_ns / ticks / 1e6:4.1f} ms a tick,"
            f" peak {peak + maps:.1f} MB ({maps:.1f} of it maps)",
            flush=True,
        )


def prologs(clients: list[rig.Daemon], first: int) -> None:
    """One on each connection, so that they wait for the disk together."""
    for index, client in enumerate(clients, first):
        client.send("job.start", job=f"{index % JOBS:05}", uid=1000, labels={"user": "someone"})
    for client in clients:
        client.receive()


def force_snapshot(clients: list[rig.Daemon], state: Path) -> None:
    """Repeat the jobs' prologs, each of which is saved, until the state file is rewritten."""
    inode = state.stat().st_ino
    for first in range(0, 10 * JOBS, len(clients)):
        prologs(clients, first)
        if state.stat().st_ino != inode:
            return
    raise SystemExit("the state was never rewritten")


def check_log(folder: Path) -> None:
    """A tick that is met with gaps in place of samples must not pass for one that was kept."""
    files = sorted(folder.glob("hpcd*.jsonl*"))
    samples = gaps = 0
    for file in files:
        text = subprocess.run(["zstd", "-dcf", file], capture_output=True, check=True).stdout
        samples += text.count(b'{"type":"sample"')
        gaps += text.count(b'{"type":"gap"') - text.count(b'"reason":"no-cgroup"')
    print(f"  the log has {samples:,} samples and {gaps} gaps in {len(files)} files")


def main() -> None:
    print(f"\n{JOBS:,} jobs every {rig.INTERVAL_MS} ms, whose processes wake every {WAKE_MS} ms")
    print(f"  (goals: no tick missed, and {GOAL_MB} MB)")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, rig.cgroup(rig.top()):
        folder = Path(name)
        with rig.daemon(folder, rig.jobs_config("bpf")) as hpcd, contextlib.ExitStack() as stack:
            clients = []
            for _ in range(TOGETHER):
                connection = stack.enter_context(socket.socket(socket.AF_UNIX))
                connection.connect(str(hpcd.path))
                clients.append(rig.Daemon(hpcd.pid, hpcd.path, connection))
            stage = Stage(hpcd)
            for first in range(0, JOBS, TOGETHER):
                prologs(clients, first)
                stack.enter_context(rig.crowd(TOGETHER, WAKE_MS, first))
            hpcd.wait_for_jobs(JOBS)
            stage.end("as they start")
            time.sleep(STEADY_S)
            stage.end("steady")
            force_snapshot(clients, folder / "state" / "state.jsonl")
            stage.end("prologs, a snapshot")
            descriptors = len(os.listdir(f"/proc/{hpcd.pid}/fd"))
            stack.close()
            stage.end("as they end")
        print(f"  the daemon held {descriptors:,} descriptors")
        check_log(folder / "log")
