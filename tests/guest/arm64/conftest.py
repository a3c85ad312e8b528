"""Settings of the guest's kernel that tests change."""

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
def set_online():
    switch = Path("/sys/devices/system/cpu/cpu1/online")
    yield lambda online: switch.write_text(str(int(online)))
    switch.write_text("1")
