"""A real bash in a real terminal: a tmux server on a socket of the test's own."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Callable
from typing import TYPE_CHECKING

from .wait import until

if TYPE_CHECKING:
    from .daemon import Daemon
    from .rig import Rig

PROMPT = "ready>"


class Terminal:
    """hpcctl is on its path, and speaks to the daemon. It ends with the rig."""

    def __init__(self, rig: Rig, daemon: Daemon, width: int = 120, height: int = 30) -> None:
        self._socket = rig.new_path("tmux")
        self._server = rig.spawn(
            *("tmux", "-u", "-f", "/dev/null", "-S", self._socket, "-D"),
            env={"HPCD_SOCKET": str(daemon.socket), "HOME": str(rig.folder), "SHELL": "/bin/sh"},
        )
        until(self._socket.exists, "tmux to listen")
        path = f"PATH={rig.binaries.hpcctl.parent}:{os.environ['PATH']}"
        settings = [path, f"PS1={PROMPT} ", "HISTFILE=", "INPUTRC=/dev/null"]
        shell = shlex.join(["exec", "env", *settings, "bash", "--norc", "--noprofile"])
        until(lambda: self._run("list-sessions", check=False).returncode == 0, "tmux to answer")
        self.tmux("set", "-g", "status", "off")
        self.tmux("new", "-d", "-c", rig.folder, "-x", width, "-y", height, shell)
        # A hang-up would not do: its SIGCONT can leave ASan's leak check spinning for ever.
        rig.adopt_session(int(self.fact("pane_pid")))
        self.wait_for(PROMPT)

    def _run(self, *args: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        argv = ["tmux", "-u", "-N", "-S", str(self._socket), *map(str, args)]
        return subprocess.run(argv, check=check, capture_output=True, encoding="utf-8")

    def tmux(self, *args: object) -> str:
        return self._run(*args).stdout

    def type(self, text: str) -> None:
        self.tmux("send-keys", "-H", *(f"{byte:x}" for byte in text.encode()))

    def press(self, *keys: str) -> None:
        """By tmux's names, such as Enter or C-c."""
        self.tmux("send-keys", *keys)

    def start(self, *argv: object) -> None:
        self.type(shlex.join(map(str, argv)) + "\r")

    def resize(self, width: int, height: int) -> None:
        self.tmux("resize-window", "-x", width, "-y", height)

    def fact(self, name: str) -> str:
        """One of tmux's variables, such as cursor_flag."""
        return self.tmux("display", "-p", f"#{{{name}}}").strip()

    def screen(self, *, styled: bool = False) -> str:
        return self.tmux("capture-pane", "-p", *(["-e", "-N"] if styled else []))

    def wait_until(self, holds: Callable[[str], object], what: str) -> str:
        """Return the first screen of which it holds."""
        last = [""]

        def probe() -> bool:
            last[0] = self.screen()
            return bool(holds(last[0]))

        try:
            until(probe, what)
        except AssertionError as error:
            raise AssertionError(f"{error}; the screen is\n{last[0]}") from None
        return last[0]

    def wait_for(self, *texts: str) -> str:
        return self.wait_until(lambda screen: all(text in screen for text in texts), repr(texts))
