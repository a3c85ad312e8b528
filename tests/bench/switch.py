"""What counting adds to a context switch between two jobs, which pass a byte to and fro."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import rig

ROUNDS = 9
PASSES = 20_000
# Tasks run at the job's top, or as deep in it as Slurm puts them.
PLACES = {"in the job's cgroup": "", "three levels below": "step_0/user/task_0"}


def switch_us(cgroups: list[Path]) -> float:
    """The CPU time of one read, one write and one switch."""
    with contextlib.ExitStack() as stack:
        pipes = [os.pipe(), os.pipe()]
        for end in (*pipes[0], *pipes[1]):
            stack.callback(os.close, end)
        players = []
        for index, path in enumerate(cgroups):
            command = ["dd", "bs=1", f"count={PASSES}", "status=none"]
            player = subprocess.Popen(command, stdin=pipes[index][0], stdout=pipes[1 - index][1])
            players.append(stack.enter_context(player))
            stack.callback(player.kill)
            rig.place(player.pid, path, max(os.sched_getaffinity(0)))
        time.sleep(0.05)  # for both to reach their first read
        before = sum(rig.cpu_ns(player.pid) for player in players)
        os.write(pipes[0][1], b"x")
        for player in players:
            # Unreaped, so that its times can still be read.
            ended = os.waitid(os.P_PID, player.pid, os.WEXITED | os.WNOWAIT)
            if ended is None or ended.si_status != 0:
                raise SystemExit("dd failed")
        spent_ns = sum(rig.cpu_ns(player.pid) for player in players) - before
    return spent_ns / (2 * PASSES) / 1000


@contextlib.contextmanager
def collector(name: str, jobs: list[str]) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        if name == "perf stat":
            output = Path(folder, "perf.csv")
            options = ["-a", f"-I{rig.INTERVAL_MS}", "-e", rig.EVENTS, "-o", str(output)]
            stack.enter_context(
                rig.running("perf", "stat", *options, "--for-each-cgroup", ",".join(jobs))
            )
            rig.wait_for("perf", lambda: output.exists() and "page-faults" in output.read_text())
        elif name != "bare":
            config = rig.jobs_config(name.removeprefix("hpcd, "))
            stack.enter_context(rig.daemon(Path(folder), config)).wait_for_jobs(len(jobs))
        yield


def main() -> None:
    jobs = [f"{rig.top()}/job_{name}" for name in "ab"]
    names = ("bare", "perf stat", "hpcd, perf", "hpcd, bpf")
    times: dict[tuple[str, str], list[float]] = {(n, p): [] for n in names for p in PLACES}
    with contextlib.ExitStack() as stack:
        cgroups = {
            place: [stack.enter_context(rig.cgroup(f"{job}/{below}")) for job in jobs]
            for place, below in PLACES.items()
        }
        for _ in range(ROUNDS):
            for name in names:
                with collector(name, jobs):
                    for place in PLACES:
                        times[name, place].append(switch_us(cgroups[place]))

    print(f"\nA switch between two jobs, median (least) of {ROUNDS} rounds (goal: perf stat's)")
    for name in names:
        rounds = {place: times[name, place] for place in PLACES}
        figures = (f"{statistics.median(r):.2f} ({min(r):.2f}) us {p}" for p, r in rounds.items())
        print(f"  {name:10} {', '.join(figures)}")
