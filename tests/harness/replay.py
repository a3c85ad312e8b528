"""A stand-in for hpcd that says what a test gives it, to see how hpcctl draws it."""

from __future__ import annotations

import json
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from .process import Process
from .records import Record
from .rig import Rig
from .wait import PATIENCE_S

START_US = 1798200000_000_000
"""2026-12-25 12:00:00 UTC."""


class Replay:
    """One hpcctl, which has sent its request and waits for the answer."""

    def __init__(self, ctl: Process, connection: socket.socket) -> None:
        self.ctl = ctl
        self._connection = connection
        connection.settimeout(PATIENCE_S)
        with connection.makefile("rb") as lines:
            self.request: Record = json.loads(lines.readline())

    def _send(self, *messages: Record) -> None:
        lines = (json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
        self._connection.sendall("".join(lines).encode())

    def answer(self, result: Record) -> None:
        self._send({"id": self.request["id"], "result": result})

    def refuse(self, name: str, message: str) -> None:
        error = {"code": -32000, "message": message, "data": {"name": name}}
        self._send({"id": self.request["id"], "error": error})

    def send(self, *records: Record) -> None:
        self._send(*({"method": "record", "params": record} for record in records))


@contextmanager
def replay(
    rig: Rig, *args: object, columns: int = 0, wrapper: Sequence[object] = ()
) -> Iterator[Replay]:
    """Start hpcctl in UTC, with its tables fitted to `columns` if that is given."""
    path = rig.folder / "replay.sock"
    env = {"HPCD_SOCKET": str(path), "TZ": "UTC", "COLUMNS": str(columns)}
    with closing(socket.socket(socket.AF_UNIX)) as listener:
        listener.bind(str(path))
        listener.listen()
        listener.settimeout(PATIENCE_S)
        ctl = rig.spawn(*wrapper, rig.binaries.hpcctl, *args, env=env)
        connection, _ = listener.accept()
    path.unlink()
    with closing(connection):
        yield Replay(ctl, connection)


def answered(rig: Rig, result: Record, *args: object, **options: Any) -> Process:
    """Run a verb that asks once, to its end."""
    with replay(rig, *args, **options) as daemon:
        daemon.answer(result)
        daemon.ctl.wait()
    return daemon.ctl


def watched(rig: Rig, records: Sequence[Record], *args: object, columns: int = 0) -> Process:
    """Run `hpcctl watch --system` on a whole stream."""
    with replay(rig, "watch", "--system", *args, columns=columns) as daemon:
        daemon.answer({"watch": "w"})
        daemon.send(*records)
        assert daemon.ctl.wait() == 0, daemon.ctl
    return daemon.ctl


def event(name: str, **more: Any) -> Record:
    usual = {} if "unavailable" in more else {"unit": "count", "scale": 1, "mode": "all"}
    return {"name": name, **usual, **more}


def formula(name: str, unit: str, *inputs: str) -> Record:
    return {"name": name, "unit": unit, "formula": " / ".join(inputs), "inputs": inputs}


def _record(kind: str, second: int, **more: Any) -> Record:
    time_us = START_US + second * 10**6
    return {"type": kind, "watch": "w", "seq": second, "system": True, "time_us": time_us, **more}


def header(events: Sequence[Record], **more: Any) -> Record:
    return _record("header", 0, host="n1", interval_ns=10**9, events=events) | more


def sample(second: int, counts: Mapping[str, int | None], **more: Any) -> Record:
    """The tick of one second's length that ends at this second."""
    return _record("sample", second, dt_ns=10**9, counts=counts) | more


def gap(second: int, reason: str, counts: Mapping[str, int | None], **more: Any) -> Record:
    return sample(second, counts, type="gap", reason=reason, **more)


def summary(seconds: int, totals: Mapping[str, int | None], **more: Any) -> Record:
    ending = {"end": "stopped", "complete": "incomplete" not in more}
    return _record("summary", seconds, elapsed_ns=seconds * 10**9, totals=totals, **ending) | more
