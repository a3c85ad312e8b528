"""Cgroups, always below a subtree that the test made."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
from pathlib import Path

from . import host
from .process import User
from .wait import until


class Cgroup:
    def __init__(self, path: Path) -> None:
        """Name one. It does not exist before make()."""
        mount = host.cgroup_mount()
        assert mount
        self.path = path
        self.name = f"/{path.relative_to(mount)}"
        """As in /proc/PID/cgroup, and in records."""

    def make(self, owner: User | None = None) -> Cgroup:
        self.path.mkdir()
        self.path.chmod(0o755)
        if owner:
            os.chown(self.path, owner.uid, owner.gid)
        return self

    def make_with_parents(self) -> Cgroup:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return self.make()

    def __truediv__(self, relative: str) -> Cgroup:
        """Name one below it, without making it."""
        return Cgroup(self.path / relative)

    def stat(self, file: str) -> dict[str, int]:
        """A file of names and numbers, such as cpu.stat."""
        lines = (self.path / file).read_text().splitlines()
        return {name: int(number) for name, number in map(str.split, lines)}

    def child(self, name: str, owner: User | None = None) -> Cgroup:
        return Cgroup(self.path / name).make(owner)

    def add(self, pid: int) -> None:
        (self.path / "cgroup.procs").write_text(str(pid))

    def remove(self) -> None:
        """Remove it with those below it, killing what the test has left in them."""
        for entry in list(self.path.iterdir()):
            if entry.is_dir():
                Cgroup(entry).remove()
        until(self._try_removal, f"{self.name} to empty")

    def _try_removal(self) -> bool:
        for pid in (self.path / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        try:
            self.path.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True
