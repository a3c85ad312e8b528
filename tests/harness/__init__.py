"""Helpers for tests that run the real hpcd and hpcctl. Start at Rig; conftest.py has fixtures."""

from . import host, logs
from .cgroup import Cgroup
from .daemon import Daemon
from .jobs import Jobs
from .machine import Counter, Machine
from .models import AMD, HYBRID, INTEL
from .process import ALICE, BOB, Process, User, Workload
from .records import Record, Stream, by_watch, check_stream, parse_lines
from .rig import Binaries, Rig
from .rpc import Client, RpcError, Watch
from .wait import until

MS = 1_000_000
SECOND = 1000 * MS

TRACEPOINT = "syscalls:sys_enter_getppid"
"""Fires once for each of the workload's hits."""

LONG_QUEUE = "subscriber_queue = 256M\n"
"""For tests that need every record of a fast stream, even if their reader is held up."""

__all__ = [
    "ALICE",
    "AMD",
    "BOB",
    "HYBRID",
    "INTEL",
    "LONG_QUEUE",
    "MS",
    "SECOND",
    "TRACEPOINT",
    "Binaries",
    "Cgroup",
    "Client",
    "Counter",
    "Daemon",
    "Jobs",
    "Machine",
    "Process",
    "Record",
    "Rig",
    "RpcError",
    "Stream",
    "User",
    "Watch",
    "Workload",
    "by_watch",
    "check_stream",
    "host",
    "logs",
    "parse_lines",
    "until",
]
