"""All that one test makes, and its removal.

On the way out, clients and workloads are killed first, then daemons are stopped, then cgroups and
files go. A sanitizer's report from any process fails the test, as does a daemon's unclean end.
"""

from __future__ import annotations

import itertools
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from . import host
from .cgroup import Cgroup
from .daemon import Daemon
from .process import Process, User, Workload, kill_session

P = TypeVar("P", bound=Process)

_SANITIZERS = ("ASAN_OPTIONS", "UBSAN_OPTIONS", "LSAN_OPTIONS")
_INHERITED = ("PATH", "LD_LIBRARY_PATH", *_SANITIZERS)


@dataclass(frozen=True)
class Binaries:
    hpcd: Path
    hpcctl: Path
    workload: Path


class Rig:
    def __init__(self, binaries: Binaries, engine: str = "perf") -> None:
        self.binaries = binaries
        self.engine = engine
        """That of each daemon that names none."""
        self.folder = host.public_folder()
        """The working directory of every process. Any user may enter it."""
        self._env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        # Up to GCC 13, the leak check can crash on thread-local data of a library from dlopen().
        self._env["ASAN_OPTIONS"] = "intercept_tls_get_addr=0:" + self._env.get("ASAN_OPTIONS", "")
        self._env["LSAN_OPTIONS"] = "print_suppressions=0:" + self._env.get("LSAN_OPTIONS", "")
        # A named socket keeps hpcctl away from a daemon that the machine may be running.
        self._env |= {"LC_ALL": "C.UTF-8", "HPCD_SOCKET": str(self.folder / "absent.sock")}
        # The host's CPU would choose among the tables, so a test that wants them says so.
        if "HPCD_PMU_EVENTS" in os.environ:
            self._env["HPCD_PMU_EVENTS"] = ""
        self.selftest_file = self.folder / "selftest.json"
        """In place of the node's own."""
        self._env["HPCD_SELFTEST"] = str(self.selftest_file)
        self._numbers = itertools.count()
        self._processes = ExitStack()
        self._daemons = ExitStack()
        self._subtree: Cgroup | None = None

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder)
            if self._subtree:
                stack.callback(self._subtree.remove)
            stack.push(self._daemons)
            stack.push(self._processes)

    def new_path(self, stem: str) -> Path:
        """A name in the test's folder that nothing has yet."""
        return self.folder / f"{stem}-{next(self._numbers)}"

    def start_process(
        self,
        kind: type[P],
        argv: Sequence[object],
        *,
        user: User | None = None,
        env: Mapping[str, str] | None = None,
        stdout: int | None = None,
        pass_fds: Sequence[int] = (),
    ) -> P:
        """Start a process that the caller ends."""
        if user:
            host.require("root")
        stem = self.new_path("process")
        return kind(argv, stem, {**self._env, **(env or {})}, user, stdout, pass_fds)

    def _adopt(self, process: P) -> P:
        self._processes.callback(process.check_sanitizers)
        self._processes.callback(process.kill)
        return process

    def adopt_session(self, leader: int) -> None:
        """Kill what is left of a session that one of its processes has started, before that one."""
        self._processes.callback(kill_session, leader)

    def spawn(self, *argv: object, **options: Any) -> Process:
        """Start a command; the options are those of start_process()."""
        return self._adopt(self.start_process(Process, argv, **options))

    def run(self, *argv: object, status: int = 0, stdin: bytes = b"", **options: Any) -> Process:
        """Run a command to its end, and assert its exit status."""
        process = self.spawn(*argv, **options)
        if stdin:
            process.write(stdin)
        process.close_input()
        assert process.wait() == status, process
        return process

    def private_ctl(self, *args: object, **options: Any) -> Process:
        """Run hpcctl with no socket named, so that it falls back on a private daemon."""
        host.require("no-system-daemon")
        return self.run(self.binaries.hpcctl, *args, env={"HPCD_SOCKET": ""}, **options)

    def workload(
        self,
        *steps: object,
        user: User | None = None,
        cgroup: Cgroup | None = None,
        env: Mapping[str, str] | None = None,
        path: Path | None = None,
    ) -> Workload:
        """Start tests/workload, wait for its first gate, and only then move it to the cgroup."""
        argv = [path or self.binaries.workload, *steps]
        workload = self._adopt(self.start_process(Workload, argv, user=user, env=env))
        workload.wait_for("ready\n")
        if cgroup:
            cpus = os.sched_getaffinity(workload.pid)
            cgroup.add(workload.pid)
            # Before Linux 6.2, a move to another cpuset undoes a pin.
            if cpus != os.sched_getaffinity(0) and cpus < os.sched_getaffinity(workload.pid):
                os.sched_setaffinity(workload.pid, cpus)
        return workload

    def setuid_workload(self, owner: User, runner: User) -> Path:
        """A set-uid copy. It can run any command, so it is never root's, nor open to all."""
        host.require("setuid")
        assert owner.uid != 0
        path = self.new_path("setuid")
        shutil.copyfile(self.binaries.workload, path)
        os.chown(path, owner.uid, runner.gid)
        path.chmod(0o4750)
        return path

    def daemon(self, config: str = "", *, start: bool = True, **options: Any) -> Daemon:
        """Make an hpcd; the options are those of Daemon."""
        host.require("perf")
        folder = self.new_path("daemon")
        folder.mkdir()
        folder.chmod(0o755)
        daemon = Daemon(self, folder, **options)
        # Under emulation, loading its probes would add seconds to every test.
        if os.environ.get("HPCD_GUEST") == "arm64" and "give_way" not in config:
            config += "\ngive_way = no\n"
        daemon.config.write_text(config)
        self._daemons.callback(daemon.close)
        if start:
            daemon.start()
        return daemon

    @property
    def subtree(self) -> Cgroup:
        """The cgroup that holds all of the test's own."""
        host.require("cgroup2")
        mount = host.cgroup_mount()
        assert mount
        self._subtree = self._subtree or Cgroup(mount / self.folder.name).make()
        return self._subtree

    def cgroup(self, name: str, owner: User | None = None) -> Cgroup:
        """Make a cgroup in the test's own subtree."""
        return self.subtree.child(name, owner)
