"""Runs tests/library/caller, and reads what it prints."""

from __future__ import annotations

import functools
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

from .daemon import Daemon
from .process import Process
from .records import Record
from .rig import Rig

GROUP, CHILDREN, DISABLED, SINGLY, NO_RDPMC = (1 << bit for bit in range(5))

BUILD = Path(os.environ.get("HPCD", "")).parent
PROGRAM = Path(os.environ.get("HPCD_WORKLOAD", "")).parent / "library" / "caller"


@functools.cache
def is_sanitized() -> bool:
    return b"libasan.so" in PROGRAM.read_bytes()


class Caller:
    """A copy that every user can run, with the built library, or in a guest the installed one."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.program = Path(shutil.copy(PROGRAM, rig.folder))
        self.program.chmod(0o755)
        self.env = {"LD_LIBRARY_PATH": str(rig.folder)}
        if (BUILD / "libhpcd.so.1").exists():
            Path(shutil.copy(BUILD / "libhpcd.so.1", rig.folder)).chmod(0o755)

    def start(
        self, steps: str, daemon: Daemon | None = None, wrapper: str = "", **options: Any
    ) -> Process:
        env = self.env | ({"HPCD_SOCKET": str(daemon.socket)} if daemon else {})
        argv = [*shlex.split(wrapper), self.program, *shlex.split(steps)]
        return self._rig.spawn(*argv, env=env, **options)

    def run(self, steps: str, daemon: Daemon | None = None, **options: Any) -> list[Record]:
        return finish(self.start(steps, daemon, **options))


def finish(process: Process) -> list[Record]:
    """Its lines but for the gates'. Every run also shows that the library prints nothing."""
    process.close_input()
    assert (process.wait(), process.err) == (0, ""), process
    return [line for line in process.records if "gate" not in line]


def counts(lines: list[Record], event: str) -> list[int]:
    """The event's count in each line, all of which must be exact readings."""
    assert all(line.get("events", {}).get(event, {}).get("coverage") == 1 for line in lines), lines
    values = [line["events"][event] for line in lines]
    assert all(value["raw"] == value["scaled"] for value in values), values
    return [value["raw"] for value in values]
