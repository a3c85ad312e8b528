"""Polling with a deadline."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_EMULATED = os.environ.get("HPCD_GUEST", "").startswith("debian")
"""The x86-64 guests are emulated in real time, so all is slow there, and a probe costly."""

PATIENCE_S = 120.0 if _EMULATED else 30.0
"""Only a failing test waits this long, so it is sized for a machine under load."""


def until(probe: Callable[[], T | None], what: str, patience_s: float = PATIENCE_S) -> T:
    """Return the first true value that the probe gives."""
    deadline = time.monotonic() + patience_s
    pause = 0.001
    while True:
        expired = time.monotonic() > deadline
        if value := probe():
            return value
        if expired:
            raise AssertionError(f"waited {patience_s:g} s in vain for {what}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.1 if _EMULATED else 0.025)
