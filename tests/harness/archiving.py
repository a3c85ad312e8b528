"""A node that writes an archive: by hand, or with the tests in the part of systemd."""

from __future__ import annotations

import os
import select
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import logs
from .mishaps import Mishaps
from .process import ALICE, Process, User
from .records import Record, Stream, check_stream, parse_lines
from .rig import Rig
from .supervisor import LAUNCHER
from .wait import until


def read_part(path: Path) -> Stream:
    return check_stream(parse_lines(logs.read(path).decode()))


def parts_in(folder: Path) -> dict[str, list[Path]]:
    """By the name of the job's directory. No link is followed."""
    found: dict[str, list[Path]] = {}
    for parent, _, names in os.walk(folder):
        for name in sorted(names):
            if ".jsonl" in name and len(Path(parent).relative_to(folder).parts) == 3:
                found.setdefault(Path(parent).name, []).append(Path(parent, name))
    return found


class Node:
    """Its writers have the mishaps, and its daemon has none."""

    def __init__(self, rig: Rig, config: str = "", *, named: bool = True) -> None:
        self._rig = rig
        self.dir = rig.new_path("archive")
        self.dir.mkdir()
        self.dir.chmod(0o755)
        self.config = config + (f"\narchive_dir = {self.dir}\n" if named else "")
        self.wake_path = rig.new_path("wake")
        env = {"HPCD_ARCHIVE_SOCKET": str(self.wake_path)}
        self._wake = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._wake.bind(str(self.wake_path))
        self.mishaps = Mishaps(rig, self.config, spared=True, env=env)
        self.daemon = self.mishaps.daemon
        self.spool = self.daemon.state_dir / "archive/site"

    def job(self, name: str, owner: User | None = ALICE, **params: Any) -> Record:
        """One that is over at once, and never had a cgroup."""
        params |= {"uid": owner.uid} if owner else {}
        self.daemon.jobs.start(name, self._rig.subtree / "none", events="faults", **params)
        return self.daemon.control.call("job.stop", job=name)

    def _argv(self, *args: object) -> list[object]:
        ctl = [self._rig.binaries.hpcctl, "--socket", self.daemon.socket, "archive", *args]
        return [*self.mishaps.wrapper, *ctl]

    def archive(self, *args: object, wrapper: Sequence[object] = (), **options: Any) -> Process:
        env = {"HPCD_CONFIG": str(self.daemon.config)} | options.pop("env", {})
        return self._rig.run(*wrapper, *self._argv(*args), env=env, **options)

    def spawn(self, *args: object, **options: Any) -> Process:
        return self._rig.spawn(*self._argv(*args), **options)

    def is_woken(self) -> bool:
        return bool(select.select([self._wake], [], [], 0)[0])

    def activate(self, *args: object) -> Process:
        """Wait for the daemon's word, and start the writer as its socket does."""
        until(self.is_woken, "hpcd to wake the writer")
        fd = self._wake.fileno()
        argv = [sys.executable, "-IS", "-c", LAUNCHER, fd, *self._argv(*args)]
        return self._rig.spawn(*argv, env={"LISTEN_FDS": "1"}, pass_fds=[fd])

    def parts(self) -> dict[str, list[Path]]:
        return parts_in(self.dir)

    def waiting(self) -> set[str]:
        """The watches whose parts are in the spool."""
        return {path.stem for path in self.spool.glob("*.*")}

    def hidden(self) -> list[Path]:
        return list(self.dir.rglob(".*"))
