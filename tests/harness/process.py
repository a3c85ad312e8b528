"""Child processes. Their output goes to files, so they never block and a test can poll it."""

from __future__ import annotations

import os
import re
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .idle import thread_files
from .records import Record, Stream, check_stream, parse_lines
from .wait import PATIENCE_S, until

_SANITIZER_REPORT = re.compile(r"[A-Za-z]+Sanitizer|runtime error:")


@dataclass(frozen=True)
class User:
    """Credentials only: no account needs to exist."""

    uid: int
    gid: int
    groups: tuple[int, ...] = ()


ALICE = User(59101, 59101)
BOB = User(59102, 59102)


def kill_session(leader: int) -> None:
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with suppress(ProcessLookupError):
            if os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)


class Process:
    """A child that leads a session of its own, with a pipe for its input."""

    def __init__(
        self,
        argv: Sequence[object],
        stem: Path,
        env: Mapping[str, str],
        user: User | None = None,
        stdout: int | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.argv = [str(word) for word in argv]
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("ab") as out, self._err.open("ab") as err:
            self._child = subprocess.Popen(
                self.argv,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=out if stdout is None else stdout,
                stderr=err,
                pass_fds=pass_fds,
                cwd=stem.parent,
                env=env,
                start_new_session=True,
                user=user.uid if user else None,
                group=user.gid if user else None,
                extra_groups=user.groups if user else None,
            )
        self.pid = self._child.pid

    def __repr__(self) -> str:
        return f"<{self.argv} status={self.status} stderr={self.err[-2000:]!r}>"

    @property
    def out(self) -> str:
        return self._out.read_bytes().decode(errors="surrogateescape")

    @property
    def err(self) -> str:
        return self._err.read_bytes().decode(errors="surrogateescape")

    @property
    def status(self) -> int | None:
        """None while it runs, and minus the signal if one killed it."""
        return self._child.poll()

    @property
    def records(self) -> list[Record]:
        """The whole lines of JSON on its stdout so far."""
        return parse_lines(self.out.rpartition("\n")[0])

    def stream(self) -> Stream:
        """Wait for success, and check stdout as one watch's whole stream."""
        assert self.wait() == 0, self
        return check_stream(parse_lines(self.out))

    def states(self) -> set[str]:
        """The scheduler's letter for each of its threads."""
        return {text.rpartition(") ")[2][0] for text in thread_files(self.pid, "stat").values()}

    def write(self, data: bytes) -> None:
        assert self._child.stdin
        self._child.stdin.write(data)

    def close_input(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self) -> int:
        if self.status is None:
            with open(os.pidfd_open(self.pid), "rb", buffering=0) as pidfd:
                exits = select.poll()
                exits.register(pidfd, select.POLLIN)
                assert exits.poll(PATIENCE_S * 1000), f"waited in vain for {self.argv} to exit"
        return self._child.wait()

    def wait_for(self, text: str, times: int = 1, *, stderr: bool = False) -> None:
        """Wait until its output holds the text so many times."""

        def seen() -> bool:
            running = self.status is None
            found = (self.err if stderr else self.out).count(text) >= times
            assert found or running, f"exited without saying {text!r}: {self}"
            return found

        until(seen, f"{text!r} from {self.argv}")

    def kill(self) -> None:
        """End it and its process group, unless it has ended."""
        if self._child.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()
        self.close_input()

    def check_sanitizers(self) -> None:
        assert not _SANITIZER_REPORT.search(self.err), f"{self.argv}:\n{self.err}"


class Workload(Process):
    """tests/workload, which says "ready" and waits at each "gate" among its steps."""

    def release(self) -> None:
        """Let it through the gate where it waits."""
        self.write(b"x")

    def advance(self) -> None:
        """Let it run to its next gate."""
        passed = self.out.count("ready\n")
        self.release()
        self.wait_for("ready\n", passed + 1)

    def wait_until_asleep(self) -> None:
        """Between saying "ready" and waiting it runs a few more instructions."""
        until(lambda: self.states() == {"S"}, "the workload to sleep at its gate")

    def finish_quietly(self) -> None:
        """As finish(), but in the same steps every time, since a count of the system has them."""
        self.close_input()
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        assert self.wait() == 0, self

    def finish(self) -> None:
        """Let it run through every gate to its end."""
        self.close_input()
        assert self.wait() == 0, self
