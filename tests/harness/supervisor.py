"""The part of a service manager that keeps descriptors, for restarts with no systemd at hand."""

from __future__ import annotations

import json
import os
import select
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_FDS_MAX = 253
_SO_PEEK_OFF = 42

# Runs in the child, since only that knows its pid. The descriptors first move out of the way.
LAUNCHER = """
import fcntl, os, sys
given = [int(word) for word in sys.argv[1].split()]
spare = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3 + len(given)) for fd in given]
for fd in given:
    os.close(fd)
for number, fd in enumerate(spare, 3):
    os.dup2(fd, number)
os.environ["LISTEN_PID"] = str(os.getpid())
os.execvp(sys.argv[2], sys.argv[2:])
"""


def _peek(fd: int) -> bytes:
    with socket.socket(fileno=os.dup(fd)) as vault:
        vault.setsockopt(socket.SOL_SOCKET, _SO_PEEK_OFF, 0)
        return vault.recv(1 << 20, socket.MSG_PEEK | socket.MSG_DONTWAIT)


@dataclass(frozen=True)
class Launch:
    argv: Sequence[object]
    env: dict[str, str]
    fds: Sequence[int]


class Supervisor:
    """Serves NOTIFY_SOCKET's FDSTORE and FDSTOREREMOVE, and passes the store to each start."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(path))
        self._socket.setblocking(False)
        self._store: list[tuple[str, int]] = []
        self._lock = threading.Lock()
        self._closing = False
        self.pings = 0
        """How often the watchdog has been told that all is well."""
        # A sender blocks once a few messages are unread, so they cannot wait for the test.
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._socket.shutdown(socket.SHUT_RD)
        self._thread.join()
        self._socket.close()
        self._drop(None)

    def names(self) -> list[str]:
        """What is stored, after every message so far, but for the tracker of tasks, and for spills:
        any slow disk causes one."""
        with self._up_to_date():
            return [name for name, _ in self._store if not name[0].isupper()]

    def count_spills(self) -> int:
        with self._up_to_date():
            return sum(name[0].isupper() and name != "Ttasktracker" for name, _ in self._store)

    def count_all(self) -> int:
        with self._up_to_date():
            return len(self._store)

    def unwritten_log(self) -> bytes:
        """What the log's spill has that the disk is not known to have taken."""
        with self._up_to_date():
            (fd,) = (fd for name, fd in self._store if name[0] == "L")
            with socket.socket(fileno=os.dup(fd)) as vault:
                vault.setsockopt(socket.SOL_SOCKET, _SO_PEEK_OFF, 0)
                _, passed, _ = vault.recvmsg(4096, socket.CMSG_SPACE(4), socket.MSG_PEEK)[:3]
        with open(int.from_bytes(passed[0][2], sys.byteorder), "rb") as spill:
            spill.seek(0)
            spill.seek(int.from_bytes(spill.read(8), sys.byteorder))
            return spill.read()

    def count_memory(self) -> int:
        """How many programs' region memory it holds."""
        with self._up_to_date():
            notes = [_peek(fd) for _, fd in self._store]
        return sum(len(json.loads(note)["programs"]) for note in notes if b'"programs"' in note)

    def forget(self, name: str | None = None) -> None:
        """Lose one entry, as a full store does, or all, as a full stop does."""
        with self._up_to_date():
            self._drop(name)

    @contextmanager
    def launch(self, argv: Sequence[object]) -> Iterator[Launch]:
        """How to start a command with the store, which stands still meanwhile."""
        with self._up_to_date():
            # systemd promises no order, so that of arrival is not kept.
            self._store.sort()
            names = [name for name, _ in self._store]
            fds = [fd for _, fd in self._store]
            env = {"NOTIFY_SOCKET": str(self._path)}
            if fds:
                env |= {"LISTEN_FDS": str(len(fds)), "LISTEN_FDNAMES": ":".join(names)}
                argv = [sys.executable, "-IS", "-c", LAUNCHER, " ".join(map(str, fds)), *argv]
            yield Launch(argv, env, fds)

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        with self._lock:
            while self._receive():
                pass
            yield

    def _serve(self) -> None:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        while poller.poll() and not self._closing:
            with self._lock:
                self._receive()

    def _receive(self) -> bool:
        try:
            data, fds, _, _ = socket.recv_fds(self._socket, 4096, _FDS_MAX)
        except BlockingIOError:
            return False
        fields = dict(line.partition("=")[::2] for line in data.decode().splitlines())
        name = fields.get("FDNAME", "stored")
        self.pings += fields.get("WATCHDOG") == "1"
        if fields.get("FDSTOREREMOVE") == "1":
            self._drop(name)
        for fd in fds:
            # systemd drops what polls as hung up unless told not to, and all of hpcd's do.
            if (fields.get("FDSTORE"), fields.get("FDPOLL")) == ("1", "0"):
                self._store.append((name, fd))
            else:
                os.close(fd)
        return True

    def _drop(self, name: str | None) -> None:
        for entry in [entry for entry in self._store if name in (None, entry[0])]:
            self._store.remove(entry)
            os.close(entry[1])
