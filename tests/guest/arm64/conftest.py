"""Settings of the guest's kernel that tests change."""

import os
from contextlib import suppress
from pathlib import Path

import pytest


def _setting(name, value):
    file = Path("/proc/sys/kernel") / name
    before = file.read_text()
    file.write_text(value)
    yield
    file.write_text(before)


@pytest.fixture
def fixed_addresses():
    """String functions take a few instructions more or less, depending on alignment."""
    yield from _setting("randomize_va_space", "0")


@pytest.fixture
def users_may_count():
    """As on most clusters, and unlike Debian's default."""
    yield from _setting("perf_event_paranoid", "2")


@pytest.fixture
def unthrottled():
    yield from _setting("sched_rt_runtime_us", "-1")


@pytest.fixture
def undisturbed(unthrottled):
    """Puts a workload ahead of the kernel's threads, whose bursts would fall on one group's turn.

    The daemon and the test go ahead of it in turn.
    """

    def raise_priorities(workload, daemon):
        threads = map(int, os.listdir(f"/proc/{daemon.process.pid}/task"))
        for task in (0, *threads):
            with suppress(ProcessLookupError):
                os.sched_setscheduler(task, os.SCHED_FIFO, os.sched_param(2))
        os.sched_setscheduler(workload.pid, os.SCHED_FIFO, os.sched_param(1))

    yield raise_priorities
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@pytest.fixture
def set_online():
    switch = Path("/sys/devices/system/cpu/cpu1/online")
    yield lambda online: switch.write_text(str(int(online)))
    switch.write_text("1")
