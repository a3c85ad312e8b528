"""Made-up logs of runs whose threads were sampled, with known shares in each second."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .cluster import job_stream, usage
from .records import Record

SECOND = 10**9
ON_CPU = ("computing", "kernel", "mpi", "openmp", "gpu", "unknown")
# For each, the measurement and its amount in a second of one CPU, or of one byte or call.
COLUMNS = {key: (f"time.{key}_ns", SECOND) for key in (*ON_CPU, "queued", "gpu_asleep")}
COLUMNS["blocked"] = ("io.blocked_ns", SECOND)
COLUMNS |= {key: (f"io.{key}", 1) for key in ("read_bytes", "write_bytes")}
COLUMNS |= {key: (f"io.{key}", 1) for key in ("read_calls", "write_calls")}

Second = dict[str, float]


def seconds(n: int, **rates: float) -> list[Second]:
    """CPUs or threads in each state, and bytes and calls a second."""
    return [rates] * n


def sampled_job(
    course: Sequence[Second], host: str = "n1", *, cpus: int = 2, **summary: Any
) -> list[Record]:
    """One node's stream, with no stall times, and with its work spread evenly over its CPUs."""
    columns = {
        name: [round(second.get(key, 0) * unit) for second in course]
        for key, (name, unit) in COLUMNS.items()
    }
    measured = {name: sum(values) for name, values in columns.items()} | {"time.samples": 900}
    busy = [sum(second.get(key, 0) for key in ON_CPU) / cpus for second in course]
    members: dict[str, Any] = {
        "usage": usage(round(sum(busy) * cpus * SECOND)) | {"pressure": None},
        "waiting_ns": 0,
        "suspended_ns": 0,
        "measurements": [{"name": name, "kind": "sum", "unit": "count"} for name in measured],
        "measured": measured,
        "time_effective_samples": 396,
        "phases": {
            "stretch_ns": SECOND,
            "span_ns": len(course) * SECOND,
            "measured": {name: {"unit": 1, "values": values} for name, values in columns.items()},
        },
    }
    shape: dict[str, Any] = {"ticks": len(course), "interval_s": 1, "cpus": cpus}
    return job_stream(host, busy=lambda tick, _: busy[tick], **shape, **members | summary)


def sampled_command(course: Sequence[Second], *, cpus: int = 2, **summary: Any) -> list[Record]:
    """The summary of `hpcctl run`, on an idle node that it does not own."""
    used = sum(second.get(key, 0) for second in course for key in ON_CPU)
    members: dict[str, Any] = {"pid": 5, "command": "app", "end": "exited", "exit_status": 0}
    members["confined"] = False
    members["idle_cpu_ns"] = round((cpus * len(course) - used) * SECOND)
    record = sampled_job(course, cpus=cpus, **members | summary)[-1]
    of_jobs = ("job", "labels", "usage", "cpu_totals", "run")
    return [{key: value for key, value in record.items() if key not in of_jobs}]
