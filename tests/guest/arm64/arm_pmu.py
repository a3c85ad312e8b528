"""What the tests of the emulated PMU share."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from harness import ALICE, Cgroup, Daemon, Rig, Workload, host

SHIPPED_CONFIG = Path("/etc/hpcd/hpcd.conf")
INSTRUCTIONS = "instructions:u"


def instructions(n: int) -> list[str]:
    """Events that each take a general counter, and all count user instructions.

    The driver reads only the low 16 bits of a code, and hpcd cannot know that.
    """
    return [f"r{i:x}0008:u" for i in range(1, n + 1)]


def go_first(daemon: Daemon) -> None:
    """From now on no other process runs while the daemon has work, so it is never late."""
    for task in map(int, os.listdir(f"/proc/{daemon.process.pid}/task")):
        with suppress(ProcessLookupError):
            os.sched_setscheduler(task, os.SCHED_FIFO, os.sched_param(1))


def hold_six(rig: Rig, cgroup: Cgroup) -> Workload:
    """Alice's perf with all six counters. Its command waits at a gate."""
    group = "{" + ",".join(instructions(6)) + "}"
    perf = ["perf", "stat", "-x,", "-e", group, rig.binaries.workload, "gate", "loop=1000000"]
    process = rig.workload("gate", "exec", *perf, user=ALICE, cgroup=cgroup)
    process.advance()
    return process


def perf_stat(rig: Rig, n: int, turns: int, cgroup: Cgroup | None = None, cpu: int = 0) -> float:
    """The percentage of the time for which Alice's own group of n events runs, as perf tells it."""
    group = "{" + ",".join(instructions(n)) + "}"
    perf = ["perf", "stat", "-x,", "-e", group, rig.binaries.workload, f"loop={turns}"]
    process = rig.workload("gate", f"pin={cpu}", "exec", *perf, user=ALICE, cgroup=cgroup)
    process.finish_quietly()
    rows = [line.split(",") for line in process.err.splitlines() if "0008:u," in line]
    assert len(rows) == n, process
    ((count, percentage),) = {(row[0], float(row[4])) for row in rows}
    if percentage == 100:
        assert int(count) > 2 * turns, process
        # With two CPUs, the emulator adds whatever the other one does meanwhile.
        assert int(count) < 2 * turns + 1_000_000 or not host.meets("exact-guest"), process
    return percentage
