"""What counting adds to a context switch between two processes that pass a byte to and fro."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import confidence
import rig

ROUNDS = int(os.environ.get("BENCH_ROUNDS", "20"))
BLOCKS = 40  # of about a millisecond, for each pair of processes in each turn
GOAL = 0.4
# Tasks run at a job's top, or as deep in it as Slurm puts them.
DEEP = "step_0/user/task_0"
PLACES = {
    "between jobs": ("job_a", "job_b"),
    "between jobs, three levels down": (f"job_a/{DEEP}", f"job_b/{DEEP}"),
    "within a job": (f"job_a/{DEEP}", f"job_a/{DEEP}"),
}
# A second after the last counter of a cgroup has closed, the kernel takes perf's hook out of the
# scheduler.
HOOK_STAYS_S = 1.1

Pair = Callable[[], float]
Turn = dict[str, float]


@contextlib.contextmanager
def pair(cgroups: list[Path]) -> Iterator[Pair]:
    """Yields a function that times one block of passes, and gives the nanoseconds for each."""
    program = Path(os.environ["HPCD_WORKLOAD"]).parent / "bench" / "passes"
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as one:
        assert one.stdin
        assert one.stdout
        orders, answers = one.stdin, one.stdout
        for pid, path in zip((one.pid, int(answers.read(100))), cgroups, strict=True):
            rig.place(pid, path, max(os.sched_getaffinity(0)))

        def block() -> float:
            orders.write(b"\n")
            return float(answers.read(100))

        yield block


def take_turn(pairs: dict[str, Pair]) -> Turn:
    """Interrupts and a hypervisor only ever add to a block, so the lower quartile is taken."""
    blocks = [{place: block() for place, block in pairs.items()} for _ in range(BLOCKS)]
    return {place: statistics.quantiles(b[place] for b in blocks)[0] for place in pairs}


@contextlib.contextmanager
def collector(name: str) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        if name == "perf stat":
            output = Path(folder, "perf.csv")
            jobs = ",".join(f"{rig.top()}/job_{job}" for job in "ab")
            options = ["-a", f"-I{rig.INTERVAL_MS}", "-e", rig.EVENTS, "-o", str(output)]
            stack.enter_context(rig.running("perf", "stat", *options, "--for-each-cgroup", jobs))
            rig.wait_for("perf", lambda: output.exists() and "page-faults" in output.read_text())
        else:
            config = f"{rig.shipped_config()}engine = {name.removeprefix('hpcd, ')}\n"
            stack.enter_context(rig.daemon(Path(folder), config)).wait_for_jobs(2)
        yield


def take_round(pairs: dict[str, Pair]) -> dict[str, Turn]:
    """The first two collectors' turns lie on either side of the bare one."""
    turns = {}
    with collector("hpcd, bpf"):
        turns["hpcd, bpf"] = take_turn(pairs)
    time.sleep(0.1)  # for the kernel to detach its programs
    turns["bare"] = take_turn(pairs)
    for name in ("perf stat", "hpcd, perf"):
        with collector(name):
            turns[name] = take_turn(pairs)
    time.sleep(HOOK_STAYS_S)
    return turns


def report(place: str, rounds: list[dict[str, Turn]]) -> None:
    def added(name: str) -> list[float]:
        return [turns[name][place] - turns["bare"][place] for turns in rounds]

    bare = confidence.median(turns["bare"][place] for turns in rounds)
    print(f"  {place}: {bare:.0f} ns with no collector")
    print(f"    perf stat  adds {confidence.median(added('perf stat')):5.0f} ns")
    for name in ("hpcd, perf", "hpcd, bpf"):
        shares = (a / b for a, b in zip(added(name), added("perf stat"), strict=True) if b)
        share = f", or {confidence.median(shares):.2f} of that" if "between" in place else ""
        print(f"    {name:10} adds {confidence.median(added(name)):5.0f} ns{share}")


def main() -> None:
    with contextlib.ExitStack() as stack:
        pairs = {}
        for place, names in PLACES.items():
            cgroups = [stack.enter_context(rig.cgroup(f"{rig.top()}/{name}")) for name in names]
            pairs[place] = stack.enter_context(pair(cgroups))
        rounds = [take_round(pairs) for _ in range(ROUNDS)]
    print(f"\nA context switch, medians of {ROUNDS} rounds (goal: {GOAL} of perf stat's cost)")
    for place in PLACES:
        report(place, rounds)
