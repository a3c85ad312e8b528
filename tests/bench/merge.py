"""hpcctl report on the logs of $BENCH_NODES nodes, or 1,000, and on ten times as much."""

import json
import os
import random
import resource
import tempfile
from pathlib import Path

from sift import measure

EVENTS = ("task-clock", "context-switches", "cpu-migrations", "page-faults")
EVENTS_WITH_PMU = (*EVENTS, "cycles", "instructions")
CPUS = 64
INTERVAL_S = 10
START_US = 1_798_200_000_000_000
ROUNDS = 3
JOB, NODE = "JOB_WATCH_______", "NODE_WATCH______"


def node_log(ticks: int) -> tuple[str, int]:
    """A log as the shipped configuration writes it, with the job's instructions."""
    rng = random.Random(0)
    dt_ns = INTERVAL_S * 10**9
    typical = (CPUS * dt_ns, 9000, 300, 40000, CPUS * dt_ns * 3, CPUS * dt_ns * 4)
    targets: dict[str, dict[str, object]] = {JOB: {"job": "1234"}, NODE: {"system": True}}
    totals = dict.fromkeys(EVENTS_WITH_PMU, 0)
    lines = []

    def put(kind: str, watch: str, tick: int, **members: object) -> None:
        time_us = START_US + min(tick, ticks) * INTERVAL_S * 10**6
        common = {"type": kind, "watch": watch, "seq": tick, **targets[watch], "time_us": time_us}
        lines.append(json.dumps(common | members, separators=(",", ":")) + "\n")

    ipc = {"name": "ipc", "formula": "instructions / cycles", "inputs": ["instructions", "cycles"]}
    events = [
        {"name": name, "unit": "ns" if name == EVENTS[0] else "count", "scale": 1, "mode": "all"}
        for name in EVENTS_WITH_PMU
    ]
    about: dict[str, object] = {
        "host": "HOST",
        "start_us": START_US,
        "events": events,
        "formulas": [ipc],
    }
    job: dict[str, object] = {"run": 1, "owner": 1000, "labels": {"partition": "wide"}, **about}
    put("header", NODE, 0, format=1, interval_ns=dt_ns, **about | {"events": events[1:]})
    put("header", JOB, 0, format=1, interval_ns=dt_ns, **job)
    for tick in range(1, ticks + 1):
        values = [int(value * rng.uniform(0.8, 1)) for value in typical]
        counts = dict(zip(EVENTS_WITH_PMU, values, strict=True))
        metrics = {"ipc": round(values[5] / values[4], 6)}
        put("sample", JOB, tick, dt_ns=dt_ns, counts=counts, metrics=metrics)
        totals = {name: total + counts[name] for name, total in totals.items()}
        del counts[EVENTS[0]]
        put("sample", NODE, tick, dt_ns=dt_ns, counts=counts, metrics=metrics)
    share = {name: total // CPUS for name, total in totals.items()}
    whole: dict[str, object] = {"elapsed_ns": ticks * dt_ns, "totals": totals}
    ending: dict[str, object] = {
        "end": "stopped",
        "complete": True,
        "cpus": f"0-{CPUS - 1}",
        "usage": {"cpu_ns": totals[EVENTS[0]], "exact": True},
        "cpu_totals": [{"cpu": cpu, "counts": share} for cpu in range(CPUS)],
        "steps": [whole | {"step": "step_0"}],
    }
    put("summary", JOB, ticks + 1, **whole, **ending, **job)
    return "".join(lines), totals["instructions"]


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def merge(nodes: int, hours: int, *, page: bool = False) -> float:
    text, instructions = node_log(hours * 3600 // INTERVAL_S)
    with tempfile.TemporaryDirectory(prefix="hpcd-bench-", dir="/var/tmp") as folder:
        logs, out = Path(folder, "logs"), Path(folder, "out")
        for node in range(nodes):
            (logs / f"n{node}").mkdir(parents=True)
            own = text.replace(JOB, f"j{node:015}").replace(NODE, f"n{node:015}")
            (logs / f"n{node}" / "hpcd.jsonl").write_text(own.replace("HOST", f"n{node}"))
        os.sync()
        command: list[str | Path] = [os.environ["HPCCTL"], "report", "--job", "1234", logs]
        before_s = children_cpu_s()
        runs = sorted(measure([*command, "-f", "json"], out) for _ in range(ROUNDS))
        cpu_s = (children_cpu_s() - before_s) / ROUNDS
        seconds, peak = runs[ROUNDS // 2]
        report = json.loads(out.read_text())
        error = abs(report["totals"]["instructions"] - nodes * instructions)
        if len(report["nodes"]) != nodes or error > (nodes * instructions >> 63) * 2**44:
            raise SystemExit("the report does not add up to the logs")
        size = nodes * len(text) / 1e6
        print(f"  {nodes:6} nodes, {hours:2} h, {size:5.0f} MB:", end=" ")
        print(f"{seconds:5.2f} s in {peak:.1f} MB, with {cpu_s:.2f} s of CPU time")
        if page:
            took, peak = measure([*command, "--html", "-"], out)
            print(f"    with a page of {out.stat().st_size / 1e6:.2f} MB:", end=" ")
            print(f"{took:.2f} s in {peak:.1f} MB")
    return seconds


def main() -> None:
    nodes = int(os.environ.get("BENCH_NODES", "1000"))
    print(f"\nmerging the logs of a job with {CPUS} CPUs a node, at {INTERVAL_S} s")
    base = merge(nodes, 1, page=True)
    print(f"    {merge(nodes, 10) / base:.1f} times as long")
    print(f"    {merge(10 * nodes, 1) / base:.1f} times as long")
