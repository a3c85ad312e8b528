"""A job's stream on a node that has every measurement, and noise in all of them."""

from __future__ import annotations

import json
import random
import re
import socket
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import host
from .cluster import IPC, START_US
from .records import Record
from .wait import PATIENCE_S

_TICK_NS = 10**10
_USUAL = {"task-clock": 10**12, "context-switches": 10**5, "cpu-migrations": 10**3}
_USUAL |= {"page-faults": 10**6, "cycles": 3 * 10**12, "instructions": 5 * 10**12}
_SIZES = {"ns": 10**10, "bytes": 10**9, "uj": 10**9}


def _descriptors() -> list[Record]:
    """Those that the manual lists."""
    page = (host.SOURCE / "docs/reference/measurements.md").read_text()
    return [
        {"name": name, "unit": name.rpartition("_")[2], "kind": kind}
        for names, kind in re.findall(r"^\| (`[^|]*`) \| (sum|level|peak) \|", page, re.MULTILINE)
        for name in re.findall(r"`(\S+)`", names)
    ]


class LongJob:
    def __init__(
        self,
        owner: int,
        *,
        cpus: int = 1,
        steps: int = 0,
        more_events: int = 0,
        per_cpu: bool = False,
        measured: bool = True,
    ) -> None:
        self._noise = random.Random(1)
        self._cpus, self._steps, self._per_cpu = cpus, steps, per_cpu
        self._usual = _USUAL | {f"event-number-{n}": 10**9 for n in range(more_events)}
        self._totals = dict.fromkeys(self._usual, 0)
        self._descriptors = _descriptors() if measured else []
        self._measured = {descriptor["name"]: 0 for descriptor in self._descriptors}
        self._elapsed_ns = self._measured_ns = 0
        self._records: list[Record] = []
        events = [
            {"name": name, "unit": "count", "scale": 1, "mode": "all"} for name in self._usual
        ]
        events[0]["unit"] = "ns"
        self._about = {"run": 1, "owner": owner, "labels": {}, "host": "n1", "start_us": START_US}
        self._about |= {"events": events, "formulas": [IPC], "measurements": self._descriptors}
        self._put("header", format=1, interval_ns=_TICK_NS, per_cpu=per_cpu, **self._about)

    def _put(self, kind: str, **members: Any) -> None:
        common = {"type": kind, "watch": "k3x9q2m7b4c8d1e5", "seq": len(self._records), "job": "7"}
        self._records.append(common | {"time_us": START_US + self._elapsed_ns // 1000} | members)
        for name, count in members.get("counts", {}).items() if kind != "step" else ():
            self._totals[name] += count or 0

    def _near(self, value: int) -> int:
        return int(value * (0.5 + self._noise.random()))

    def _counts(self, times: int = 1) -> dict[str, int]:
        return {name: self._near(usual * times) for name, usual in self._usual.items()}

    def _tick(self) -> int:
        dt_ns = _TICK_NS + self._noise.randint(-200_000, 200_000)
        self._elapsed_ns += dt_ns
        return dt_ns

    def _look(self, dt_ns: int, *, idle: bool = False) -> Record:
        values = {}
        for descriptor in self._descriptors:
            name, kind = descriptor["name"], descriptor["kind"]
            value = 0 if idle else self._near(_SIZES.get(descriptor["unit"], 10**4))
            before = self._measured[name]
            self._measured[name] = before + value if kind == "sum" else max(before, value)
            values[name] = self._measured[name] if kind == "peak" else value
        self._measured_ns += dt_ns
        return {"measured_ns": dt_ns, "measured": values} if values else {}

    def samples(self, n: int, *, unknown: str | None = None, **members: Any) -> None:
        for _ in range(n):
            dt_ns = self._tick()
            for row in [{"cpu": cpu} for cpu in range(self._cpus)] if self._per_cpu else [{}]:
                counts: Record = self._counts() | ({unknown: None} if unknown else {})
                ipc = counts["cycles"] and round(counts["instructions"] / counts["cycles"], 4)
                figures = {"counts": counts, "metrics": {"ipc": ipc}} | members
                self._put("sample", dt_ns=dt_ns, **(row or self._look(dt_ns)), **figures)
            if self._per_cpu:
                self._put("step", dt_ns=dt_ns, counts=self._counts(), step="step_0")
                self._put("measured", **self._look(dt_ns))

    def gaps(self, reason: str, n: int, **members: Any) -> None:
        """With `cpus` they overlap the samples."""
        for _ in range(n):
            dt_ns = _TICK_NS if "cpus" in members else self._tick()
            counts = self._counts() if reason == "restart" else dict.fromkeys(self._usual)
            self._put("gap", dt_ns=dt_ns, counts=counts, reason=reason, **members)

    def suspension(self, ticks: int) -> None:
        for _ in range(ticks):
            dt_ns = self._tick()
            idle = {"counts": dict.fromkeys(self._usual, 0), "metrics": {"ipc": None}}
            self._put("sample", dt_ns=dt_ns, **idle, **self._look(dt_ns, idle=True))
            self._put("suspended", dt_ns=dt_ns)

    def end(self) -> list[Record]:
        ending = {"elapsed_ns": self._elapsed_ns, "totals": self._totals, "end": "stopped"}
        if self._measured:
            ending |= {"measured_ns": self._measured_ns, "measured": self._measured}
        self._put(
            "summary",
            complete=True,
            cpu_totals=[{"cpu": cpu, "counts": self._counts(64)} for cpu in range(self._cpus)],
            steps=[
                {"step": f"step_{n}", "elapsed_ns": self._near(10**12), "totals": self._counts(99)}
                for n in range(self._steps)
            ],
            **ending,
            **self._about,
        )
        return self._records


def _serve(listener: socket.socket, state_dir: Path, records: Sequence[Record]) -> None:
    listed = {key: records[-1][key] for key in ("job", "watch", "owner", "time_us")}
    result = {"state_dir": str(state_dir), "jobs": [listed]}
    connection, _ = listener.accept()
    with connection, connection.makefile("w") as out, connection.makefile() as lines:
        for request in map(json.loads, lines):
            for record in records if request["method"] == "job.records" else ():
                notification = {"jsonrpc": "2.0", "method": "record", "params": record}
                out.write(json.dumps(notification, separators=(",", ":")) + "\n")
            out.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}) + "\n")
            out.flush()


def archive_stream(hpcctl: Path, folder: Path, records: Sequence[Record]) -> Path:
    """The part that hpcctl makes in FOLDER/archive, when a stand-in for hpcd gives it these."""
    archive, state, path = (folder / name for name in ("archive", "state", "hpcd.sock"))
    archive.mkdir(parents=True)
    state.mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        threading.Thread(target=_serve, args=(listener, state, records), daemon=True).start()
        argv = [str(word) for word in (hpcctl, "--socket", path, "archive", archive)]
        done = subprocess.run(argv, capture_output=True, timeout=4 * PATIENCE_S, check=False)
    assert (done.returncode, done.stderr) == (0, b""), done
    [part] = archive.glob("[0-9]*/*/*/*")
    return part
