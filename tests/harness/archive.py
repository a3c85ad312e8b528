"""An archive of jobs that never ran, in the layout that hpcctl archive writes."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .cluster import job_stream
from .records import Record

_LEVELS = ("memory.needed_bytes", "memory.limit_bytes", "memory.swap_bytes", "gpu.memory_bytes")
_UNITS = {"ns": "ns", "bytes": "bytes", "uj": "uJ"}

_zstd = ctypes.CDLL("libzstd.so.1")
_zstd.ZSTD_compress.restype = ctypes.c_size_t
_zstd.ZSTD_compress.argtypes = (*(ctypes.c_char_p, ctypes.c_size_t) * 2, ctypes.c_int)


def compressed(data: bytes) -> bytes:
    room = ctypes.create_string_buffer(len(data) + len(data) // 128 + 128)
    size = _zstd.ZSTD_compress(room, len(room), data, len(data), 1)
    return room.raw[:size]


def as_lines(records: Sequence[Record]) -> bytes:
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records).encode()


def _described(name: str) -> Record:
    unit = _UNITS.get(name.rpartition("_")[2], "count")
    kind = "level" if name in _LEVELS else "peak" if name == "memory.peak_bytes" else "sum"
    return {"name": name, "unit": unit, "kind": kind} | ({} if kind == "sum" else {"by_node": True})


def part(
    host: str = "n1",
    *,
    owner: int | None = 1000,
    labels: Mapping[str, str] | None = None,
    allocated: Mapping[str, object] | None = None,
    measured: Mapping[str, int | None] | None = None,
    **options: Any,
) -> list[Record]:
    """One node's stream. `measured` has the summary's totals; the rest is for job_stream()."""
    header, *samples, summary = job_stream(host, **options)
    about: Record = {"owner": owner, "labels": dict(labels or {})}
    if allocated:
        about["allocated"] = dict(allocated)
    if measured:
        about["measurements"] = [_described(name) for name in measured]
        summary |= {"measured": dict(measured), "measured_ns": summary["elapsed_ns"]}
    return [header | about, *samples, summary | about]


class Archive:
    """For ids that are numbers, and hosts whose names need no escapes."""

    def __init__(self, path: Path, *, admin_gid: int | None = None) -> None:
        """As root it gives each file to the job's owner, and to that group if there is one."""
        self.path = path
        self._admin_gid = admin_gid
        path.mkdir(exist_ok=True)
        path.chmod(0o755)

    def folder(self, job: str, owner: int | None = 1000) -> Path:
        return self.path / str(owner or 0) / (job[:-4] or "0") / job

    def _give(self, path: Path, owner: int | None, mode: int) -> None:
        path.chmod(mode if self._admin_gid is not None else mode & 0o700)
        if os.geteuid() == 0:
            os.chown(path, owner or 0, -1 if self._admin_gid is None else self._admin_gid)

    def put(self, job: str, owner: int | None, name: str, data: bytes) -> Path:
        """Any bytes, as a file in that job's folder. The folder above it changes too."""
        folder = self.folder(job, owner)
        for level in (folder.parent.parent, folder.parent, folder):
            level.mkdir(exist_ok=True)
            self._give(level, owner, 0o750)
        hidden = folder.parent / ".part"
        hidden.write_bytes(data)
        self._give(hidden, owner, 0o640)
        return hidden.rename(folder / name)

    def age(self) -> None:
        """Make every folder look as if it had not changed for a long time."""
        for folder, _, _ in os.walk(self.path):
            os.utime(folder, (0, 0))

    def add(self, records: Sequence[Record], *, plain: bool = False) -> Path:
        """A stream, as from part(), where its summary says that it belongs."""
        last, data = records[-1], as_lines(records)
        name = f"{last['host']}.{last['watch']}.jsonl" + ("" if plain else ".zst")
        return self.put(last["job"], last["owner"], name, data if plain else compressed(data))
