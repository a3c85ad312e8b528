"""An hpcd with mishaps.c preloaded, so that its memory, its disk and its wall clock can fail."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import preload
from .idle import thread_files
from .rig import Rig
from .wait import until

_NEVER = 1 << 62

_ENTER = """
export LD_PRELOAD="$0" HPCD_MISHAPS="$1" ASAN_OPTIONS="${ASAN_OPTIONS:-}:verify_asan_link_order=0"
shift
exec "$@"
"""


class _Controls(ctypes.Structure):
    _fields_ = (
        ("allocations", ctypes.c_int64),
        ("refuse_from", ctypes.c_int64),
        ("refuse_until", ctypes.c_int64),
        ("refuse_every", ctypes.c_int64),
        ("refused", ctypes.c_int64),
        ("hurry", ctypes.c_int64),
        ("wall_offset_ns", ctypes.c_int64),
        ("hangs", ctypes.c_int64),
        ("reads_hang", ctypes.c_int64),
        ("closing_hangs", ctypes.c_int64),
        ("looks_hang", ctypes.c_int64),
        ("look_delay_us", ctypes.c_int64),
        ("hanging", ctypes.c_int64),
        ("no_spills", ctypes.c_int64),
        ("fsync_errno", ctypes.c_int64),
        ("close_errno", ctypes.c_int64),
        ("folder", ctypes.c_char * 256),
    )


def sweep(points: int) -> int:
    """How many points a sweep has: a quarter under ASan, and HPCD_SWEEP times as many."""
    sanitized = b"__asan_init" in Path(os.environ["HPCD"]).read_bytes()
    return max(points // (4 if sanitized else 1), 1) * int(os.environ.get("HPCD_SWEEP", "1"))


def seed() -> int:
    return int(os.environ.get("HPCD_SEED", "1"))


class Mishaps:
    """What is set holds across the daemon's restarts. The options are those of Rig.daemon().

    With `spared` the daemon has none, and they are for what is started behind `wrapper`.
    """

    def __init__(self, rig: Rig, config: str = "", *, spared: bool = False, **options: Any) -> None:
        path = rig.new_path("mishaps")
        path.write_bytes(bytes(ctypes.sizeof(_Controls)))
        with path.open("r+b") as file:
            self._controls = _Controls.from_buffer(mmap.mmap(file.fileno(), 0))
        self.wrapper = ["sh", "-c", _ENTER, preload.library("mishaps"), path]
        self.daemon = rig.daemon(config, wrapper=[] if spared else self.wrapper, **options)

    @property
    def allocations(self) -> int:
        """How many have been tried."""
        return int(self._controls.allocations)

    @property
    def refused(self) -> int:
        return int(self._controls.refused)

    def refuse_every(self, n: int) -> None:
        """Fail each nth allocation. hpcd's waits for memory take no time."""
        self._controls.hurry = True
        self._controls.refuse_every = n

    def run_out(self, after: int = 0, *, hurry: bool = True) -> None:
        """Fail every allocation but so many more. With `hurry`, hpcd gives up at once."""
        self._controls.hurry = hurry
        self._controls.refuse_from = self.allocations + after + 1
        self._controls.refuse_until = _NEVER

    def refill(self) -> None:
        self._controls.refuse_until = self._controls.refuse_every = 0

    def refuse_spills(self) -> None:
        """Leave it no way to save what a disk does not take."""
        self._controls.no_spills = True

    def step_clock(self, ns: int) -> None:
        """The times of files stay the host's."""
        self._controls.wall_offset_ns += ns

    @contextmanager
    def hung(self, folder: Path) -> Iterator[None]:
        """Meanwhile a write to a file below the folder does not return."""
        self._controls.folder = bytes(folder.resolve()) + b"/"
        self._controls.hanging = 0
        self._controls.hangs = True
        try:
            yield
        finally:
            self._controls.hangs = False

    @contextmanager
    def failing(self, folder: Path, call: str, number: int) -> Iterator[None]:
        """Meanwhile "fsync" or "close" fails for what was written below the folder, as on NFS."""
        self._controls.folder = bytes(folder.resolve()) + b"/"
        setattr(self._controls, f"{call}_errno", number)
        try:
            yield
        finally:
            setattr(self._controls, f"{call}_errno", 0)

    @contextmanager
    def reading_hung(self, path: str) -> Iterator[None]:
        self._controls.hanging = 0
        self._controls.folder = path.encode()
        self._controls.reads_hang = True
        try:
            yield
        finally:
            self._controls.reads_hang = False

    @contextmanager
    def closing_hung(self) -> Iterator[None]:
        """Meanwhile no counter's close returns, as if the kernel's grace period had no end."""
        self._controls.hanging = 0
        self._controls.closing_hangs = True
        try:
            yield
        finally:
            self._controls.closing_hangs = False

    @contextmanager
    def looks_hung(self, only_ms: int = 0) -> Iterator[None]:
        """Meanwhile no look returns, but those of the prompt collectors, whose thread is first."""
        names = thread_files(self.daemon.process.pid, "comm")
        first = next(task for task, name in names.items() if name == "hpcd-collect\n")
        self._controls.hanging = 0
        self._controls.look_delay_us = only_ms * 1000
        self._controls.looks_hang = int(first.name)
        try:
            yield
        finally:
            self._controls.looks_hang = 0

    def wait_for_hanging(self) -> None:
        until(lambda: bool(self._controls.hanging), "a call to hang")
