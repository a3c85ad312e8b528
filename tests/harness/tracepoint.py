"""Counts tracepoints on the whole machine, without the product's help."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import struct
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from . import host

_TRACEPOINT = 2
_READ = 'mountpoint -q "$0" || mount -t tracefs none "$0"; cat "$0/events/$1/id"'


@functools.cache
def _number(name: str) -> int:
    """tracefs need not be mounted."""
    command = ["unshare", "--mount", "sh", "-c", _READ, "/sys/kernel/tracing"]
    return int(subprocess.check_output([*command, name.replace(":", "/")]))


def _open(name: str, cpu: int) -> int:
    attr = struct.pack("IIQ56x", _TRACEPOINT, 72, _number(name))
    libc = ctypes.CDLL(None, use_errno=True)
    arguments = map(ctypes.c_long, (-1, cpu, -1, 0))
    fd = int(libc.syscall(host._PERF_EVENT_OPEN[platform.machine()], attr, *arguments))
    assert fd >= 0, f"cannot count {name}: {os.strerror(ctypes.get_errno())}"
    return fd


@contextmanager
def counted(*names: str) -> Iterator[Counter[int]]:
    """How often they fired on each CPU, which is filled in when the block ends."""
    counts: Counter[int] = Counter()
    with ExitStack() as stack:
        opened = []
        for name in names:
            for cpu in host.online_cpus():
                opened.append((cpu, _open(name, cpu)))
                stack.callback(os.close, opened[-1][1])
        yield counts
        for cpu, fd in opened:
            counts[cpu] += struct.unpack("Q", os.read(fd, 8))[0]
