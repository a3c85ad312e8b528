"""Whether a process has arranged to wake up, and how often it does, by the kernel's account."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from pathlib import Path

from .wait import until

_NO_TIMEOUT = ("0x0", "0xffffffff", "0xffffffffffffffff")


def thread_files(pid: int, name: str) -> dict[Path, str]:
    """That file of each thread, by its folder. hpcd has brief ones, which may be left out."""
    texts = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            texts[thread] = (thread / name).read_text()
    return texts


def _switches(pid: int, kinds: str = "(?:non)?voluntary") -> int:
    texts = thread_files(pid, "status").values()
    return sum(int(n) for text in texts for n in re.findall(rf"\n{kinds}_ctxt.*\t(\d+)", text))


def _has_timer(pid: int) -> bool:
    """One that is set, or that has expired and is still to be read."""
    texts = [path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir()]
    return any(re.search(r"ticks: [1-9]|it_value: (?!\(0, 0\))", text) for text in texts)


def _waits_without_timeout(thread: Path) -> bool:
    """A timeout is the fourth argument of both futex() and epoll_wait()."""
    call = (thread / "syscall").read_text().split()
    return len(call) > 4 and call[4] in _NO_TIMEOUT


def sleep_number(thread: Path) -> str | None:
    """Differs from one wait for a lock or a condition to the next. None in any other state."""
    if not _waits_without_timeout(thread) or "futex" not in (thread / "wchan").read_text():
        return None
    return (thread / "status").read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0]


def wait_until_asleep(pid: int) -> None:
    """Wait until only something from outside can wake it. With any periodic timer, it never is."""

    def asleep() -> bool:
        with suppress(FileNotFoundError, ProcessLookupError):
            before = _switches(pid)
            return (
                not _has_timer(pid)
                and all(map(_waits_without_timeout, Path(f"/proc/{pid}/task").iterdir()))
                and not _has_timer(pid)
                and _switches(pid) == before
            )
        return False

    until(asleep, "every timer to be off, and every thread to wait with no timeout")


def wakeups_in_a_second(pid: int) -> int:
    before = _switches(pid, "voluntary")
    time.sleep(1)
    return _switches(pid, "voluntary") - before


def uevents() -> int:
    """How many the kernel has sent. hpcd listens to them for CPUs that come and go."""
    return int(Path("/sys/kernel/uevent_seqnum").read_text())
