"""Logs of jobs on a cluster that does not exist, with known totals, for hpcctl report."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from .process import Process
from .records import Record
from .rig import Rig

START_US = 1_798_200_000_000_000
EVENTS = ("task-clock", "page-faults", "cycles", "instructions")
IPC = {"name": "ipc", "formula": "instructions / cycles", "inputs": ["instructions", "cycles"]}

_watches = itertools.count()


def job_stream(
    host: str = "n1",
    *,
    job: str = "7",
    start_s: int = 0,
    ticks: int = 6,
    interval_s: int = 10,
    cpus: int = 4,
    busy: Callable[[int, int], float] = lambda _tick, _cpu: 1,
    faults: Callable[[int], int] = lambda _tick: 10,
    ipc: float = 2,
    per_cpu: bool = False,
    **summary: object,
) -> list[Record]:
    """One node's stream. `busy` is a CPU's share of a tick, and the rest goes into the summary."""
    watch = f"{next(_watches):016}"
    start_us, dt_ns = START_US + start_s * 10**6, interval_s * 10**9
    records: list[Record] = []

    def put(kind: str, tick: int, **members: object) -> None:
        common = {"type": kind, "watch": watch, "seq": len(records), "job": job}
        records.append({**common, "time_us": start_us + tick * interval_s * 10**6, **members})

    def counts(values: Iterable[int]) -> dict[str, int]:
        return dict(zip(EVENTS, values, strict=True))

    def added(rows: Iterable[Sequence[int]]) -> list[int]:
        return [sum(column) for column in zip(*rows, strict=True)]

    events = [
        {"name": name, "unit": "ns" if name == "task-clock" else "count", "scale": 1, "mode": "all"}
        for name in EVENTS
    ]
    about = {"run": 1, "owner": 1000, "labels": {}, "host": host, "start_us": start_us}
    about |= {"events": events, "formulas": [IPC]}
    put("header", 0, format=1, interval_ns=dt_ns, per_cpu=per_cpu, **about)
    history = []
    for tick in range(ticks):
        times = [int(busy(tick, cpu) * dt_ns) for cpu in range(cpus)]
        rows = [
            (ns, 0 if cpu else faults(tick), 2 * ns, int(2 * ns * ipc))
            for cpu, ns in enumerate(times)
        ]
        history.append(rows)
        for cpu, row in enumerate(rows if per_cpu else ()):
            put("sample", tick + 1, dt_ns=dt_ns, cpu=cpu, counts=counts(row))
        if not per_cpu:
            put("sample", tick + 1, dt_ns=dt_ns, counts=counts(added(rows)))
    by_cpu = [added(rows[cpu] for rows in history) for cpu in range(cpus)]
    totals = counts(added(by_cpu))
    ending = {
        "elapsed_ns": ticks * dt_ns,
        "totals": totals,
        "end": "stopped",
        "complete": True,
        "missed_cpu_ns": 0,
        "cpus": f"0-{cpus - 1}",
        "confined": True,
        "usage": usage(totals["task-clock"]),
        "cpu_totals": [{"cpu": cpu, "counts": counts(row)} for cpu, row in enumerate(by_cpu)],
    }
    put("summary", ticks, **{**ending, **about, **summary})
    return records


def usage(cpu_ns: int, *, major_faults: int | None = 0, **pressure: int) -> Record:
    stalls = {"cpu_some_ns": 0, "cpu_full_ns": 0, "memory_some_ns": 0} | pressure
    times = {"cpu_ns": cpu_ns, "user_ns": cpu_ns - cpu_ns // 10, "system_ns": cpu_ns // 10}
    memory = {"memory_peak_bytes": 3 << 30, "major_faults": major_faults}
    return {**times, **memory, "pressure": stalls, "exact": True}


def rotated(records: Sequence[Record], cuts: Sequence[int]) -> list[list[Record]]:
    """The stream as files, each of which starts with a header that has the totals so far."""
    files = []
    for first, end in itertools.pairwise([1, *cuts, len(records)]):
        before = records[1:first]
        so_far = {
            "seq": records[first - 1]["seq"],
            "time_us": records[first - 1]["time_us"],
            "elapsed_ns": sum(sample["dt_ns"] for sample in before),
            "totals": {name: sum(sample["counts"][name] for sample in before) for name in EVENTS},
        }
        files.append([records[0] | (so_far if before else {}), *records[first:end]])
    return files


def write_log(path: Path, *streams: Iterable[Record]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for record in itertools.chain(*streams):
            print(json.dumps(record, separators=(",", ":")), file=file)
    return path


class Reporter:
    """hpcctl report with the shipped thresholds, whatever this machine's are."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def __call__(self, *args: object, **options: Any) -> Process:
        """A list among the arguments is a log's records."""
        words = [
            write_log(self._rig.new_path("log"), arg) if isinstance(arg, list) else arg
            for arg in args
        ]
        defaults = () if "--thresholds" in words else ("--thresholds", "/dev/null")
        return self._rig.run(self._rig.binaries.hpcctl, "report", *defaults, *words, **options)

    def json(self, *args: object, **options: Any) -> Record:
        (report,) = self("-f", "json", *args, **options).records
        return report


def names(report: Record, kind: str = "findings") -> list[str]:
    return [check["finding"] for check in report[kind]]
