"""One hpcd with a socket, a configuration, a state directory and a log directory of its own."""

from __future__ import annotations

import os
import signal
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import idle, logs
from .cgroup import Cgroup
from .jobs import Jobs
from .process import Process, User, Workload
from .records import Record, Stream, check_stream, parse_lines
from .rpc import Client, Watch
from .supervisor import Supervisor
from .wait import until

if TYPE_CHECKING:
    from .rig import Rig

# What the BPF engine keeps loaded for the next job: one accounting program, and the ring of cgroups
# with its two links.
SPARE_BPF = Counter({"anon_inode:bpf-map": 7, "anon_inode:bpf-prog": 3, "anon_inode:bpf_link": 2})


class Daemon:
    """It can be stopped and started again on the same paths.

    `wrapper` is a command that ends by executing its arguments, such as prlimit. With `store`,
    it has a descriptor store, as under systemd. `engine` may be changed between two starts.
    """

    def __init__(
        self,
        rig: Rig,
        folder: Path,
        wrapper: Sequence[object] = (),
        env: Mapping[str, str] | None = None,
        store: bool = False,
        engine: str | None = None,
    ) -> None:
        self.socket = folder / "hpcd.sock"
        self.config = folder / "hpcd.conf"
        self.state_dir = folder / "state"
        self.state_file = self.state_dir / "state.jsonl"
        self.log_dir = folder / "log"
        self.argv = [
            *wrapper,
            rig.binaries.hpcd,
            *("--engine", engine or rig.engine),
            *("--config", self.config, "--socket", self.socket),
            *("--state-dir", self.state_dir, "--log-dir", self.log_dir),
        ]
        self.jobs = Jobs(rig, self)
        self._supervisor = Supervisor(folder / "notify.sock") if store else None
        self._rig = rig
        self._env = dict(env or {})
        self._process: Process | None = None
        self._clients: list[Client] = []
        self._control: Client | None = None

    @property
    def engine(self) -> str:
        """For its next start."""
        return str(self.argv[self.argv.index("--engine") + 1])

    @engine.setter
    def engine(self, name: str) -> None:
        self.argv[self.argv.index("--engine") + 1] = name

    @property
    def process(self) -> Process:
        assert self._process, "hpcd is not started"
        return self._process

    @property
    def store(self) -> Supervisor:
        assert self._supervisor, "hpcd has no descriptor store"
        return self._supervisor

    def launch(self) -> None:
        """Start it without waiting until it is ready."""
        assert not self._process, "hpcd is started already"
        if not self._supervisor:
            self._process = self._rig.start_process(Process, self.argv, env=self._env)
            return
        with self._supervisor.launch(self.argv) as how:
            self._process = self._rig.start_process(
                Process, how.argv, env=self._env | how.env, pass_fds=how.fds
            )

    def start(self) -> None:
        self.launch()
        self.process.wait_for("listening on", stderr=True)

    def stop(self, number: int = signal.SIGTERM, *, frozen: bool = False) -> None:
        """Signal it and wait. Anything but a clean exit, or death by that SIGKILL, fails."""
        process = self.process
        self._process = self._control = None
        try:
            assert process.status is None, f"hpcd ended by itself:\n{process.err}"
            process.signal(number)
            if frozen:
                process.signal(signal.SIGCONT)
            assert process.wait() == (-number if number == signal.SIGKILL else 0), process.err
        finally:
            process.kill()
        process.check_sanitizers()

    def reap(self) -> Process:
        """Wait for it to end by itself."""
        process = self.process
        process.wait()
        self._process = self._control = None
        process.kill()
        process.check_sanitizers()
        return process

    def restart(self, number: int = signal.SIGTERM) -> None:
        self.stop(number)
        self.start()

    @contextmanager
    def down(self, number: int = signal.SIGTERM) -> Iterator[None]:
        """An outage between a stop and a start."""
        self.stop(number)
        yield
        self.start()

    def saved(self) -> str:
        """What the state file holds. There is none before the first save."""
        return self.state_file.read_text() if self.state_file.exists() else ""

    def wait_until_saved(self) -> None:
        """Wait until the state file has all that has happened, which a crash could else undo.

        Changes are saved in order, so a job named "marker" comes and goes, and is looked for there.
        """
        self.jobs.start("marker", self._rig.subtree / "marker")
        watch = self.control.call("job.stop", job="marker")["watch"]
        ended = f'{{"type":"summary","watch":"{watch}"'
        until(lambda: ended in self.saved(), "the state to be saved")

    def reload(self, config: str) -> str:
        """Replace the file, send SIGHUP, and return what hpcd says up to its verdict."""
        said = len(self.process.err)
        self.config.write_text(config)
        self.process.signal(signal.SIGHUP)
        until(lambda: "reloaded" in self.process.err[said:], "a verdict on the configuration")
        return self.process.err[said:]

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Hold it with SIGSTOP, so that it meets all that happened meanwhile at once."""
        self.process.signal(signal.SIGSTOP)
        try:
            until(lambda: self.process.states() == {"T"}, "hpcd to stand still")
            yield
        finally:
            self.process.signal(signal.SIGCONT)

    def close(self) -> None:
        for client in self._clients:
            client.close()
        try:
            if self._process:
                self.stop()
        finally:
            if self._supervisor:
                self._supervisor.close()

    def connect(self, user: User | None = None) -> Client:
        self._clients.append(Client(self.socket, user))
        return self._clients[-1]

    @property
    def control(self) -> Client:
        """An admin's connection that stays open."""
        self._control = self._control or self.connect()
        return self._control

    def watch(self, user: User | None = None, **params: Any) -> Watch:
        """Start a watch on a connection of its own."""
        return self.connect(user).watch(**params)

    def status(self) -> Record:
        return self.control.call("status")

    def watches(self) -> dict[str, Record]:
        return {item["watch"]: item for item in self.control.call("watch.list")["watches"]}

    def node_watch(self) -> Record:
        """Wait for the watch on the system that the configuration asks for."""
        return until(
            lambda: next((item for item in self.watches().values() if item.get("system")), None),
            "the node's watch",
        )

    def ctl(self, *args: object, **options: Any) -> Process:
        """Run hpcctl against this daemon; the options are those of Rig.run()."""
        return self._rig.run(self._rig.binaries.hpcctl, "--socket", self.socket, *args, **options)

    def spawn_ctl(self, *args: object, **options: Any) -> Process:
        return self._rig.spawn(self._rig.binaries.hpcctl, "--socket", self.socket, *args, **options)

    def pause(
        self, *options: object, user: User | None = None, cgroup: Cgroup | None = None
    ) -> Workload:
        """Start the holder of a pause, and wait until its command runs. finish() ends it."""
        binaries = self._rig.binaries
        ctl = [binaries.hpcctl, "--socket", self.socket, "pause", *options, "--"]
        steps = ["gate", "exec", *ctl, binaries.workload, "gate"]
        holder = self._rig.workload(*steps, user=user, cgroup=cgroup)
        holder.advance()
        return holder

    def wait_for_no_pause(self) -> None:
        until(lambda: not self.status()["pauses"], "every pause to end")

    def descriptors(self) -> dict[int, str]:
        """What it has open, by the kernel's account. That includes the control connection."""
        self.status()
        found = {}
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                found[int(link.name)] = os.readlink(link)
        return found

    def lasting_descriptors(self) -> dict[int, str]:
        """The same between two looks, which open files of their own."""
        pid = self.process.pid

        def sleeps() -> list[str | None]:
            names = idle.thread_files(pid, "comm")
            looking = ("hpcd-collect\n", "hpcd-proc\n")
            return [idle.sleep_number(path) for path, name in names.items() if name in looking]

        def listed() -> dict[int, str] | None:
            with suppress(FileNotFoundError, ProcessLookupError):
                before, found = sleeps(), self.descriptors()
                if all(before) and sleeps() == before:
                    return found
            return None

        return until(listed, "a pause between looks")

    def settle(self, before: dict[int, str]) -> None:
        """Wait until it holds no more than it did. Counters are closed in the background."""

        def surplus() -> Counter[str]:
            # These are opened on first use, and then kept.
            kept = ["anon_inode:inotify", str(self.state_file), str(self.log_dir / "hpcd.jsonl")]
            allowed = Counter(before.values()) | Counter(kept)
            allowed += SPARE_BPF if self.engine == "bpf" else Counter()
            return Counter(self.descriptors().values()) - allowed

        try:
            until(lambda: not surplus(), "descriptors to be closed")
        except AssertionError as error:
            raise AssertionError(f"hpcd has leaked {surplus()}") from error

    def log_files(self) -> list[Path]:
        return logs.files(self.log_dir)

    def log(self, watch: str | None = None) -> list[Record]:
        """The whole lines in the log so far, of one watch or of all."""
        records = parse_lines(logs.text(self.log_dir))
        return [record for record in records if watch in (None, record["watch"])]

    def wait_for_logged(self, watch: str, event: str, total: int) -> None:
        """Wait until the counts of a running watch's logged records add up to the total."""

        def reached() -> bool:
            records = self.log(watch)
            return bool(records) and check_stream(records, ended=False).totals[event] == total

        until(reached, f"{total} of {event} in the log")

    def logged_stream(self, watch: str) -> Stream:
        """Wait for a watch's summary to reach the log, and check its stream across the files."""
        until(lambda: any(r["type"] == "summary" for r in self.log(watch)), "a logged summary")
        return check_stream(self.log(watch))
