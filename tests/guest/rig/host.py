"""What the rig's stages share on the host: paths, messages, locks and logged commands."""

import contextlib
import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

GUEST_DIR = Path(__file__).resolve().parents[1]
CHECKOUT = GUEST_DIR.parents[1]
LOG_TAIL_LINES = 30


class RigError(Exception):
    """The rig failed, as opposed to the command that it was asked to run."""


def say(message: str) -> None:
    """Report on stderr: stdout belongs to the guest."""
    print(f"guest: {message}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on a file, waiting for any other run that has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for the run that holds {path}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def run_logged(command: Sequence[str | Path], log: Path, cwd: Path | None = None) -> None:
    """Run a command with its output appended to a log, whose end is shown if it fails."""
    with log.open("ab") as file:
        status = subprocess.call(
            command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.STDOUT
        )
    if status != 0:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:])
        raise RigError(f"{os.path.basename(command[0])} failed; {log} ends:\n{tail}")
