"""Drive the installed hpcd.service of an x86-64 guest."""

from __future__ import annotations

import os
import pwd
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harness import (
    Client,
    Process,
    Record,
    Rig,
    Stream,
    User,
    check_stream,
    logs,
    parse_lines,
    until,
)
from slurm import TIMEOUT_S

SOCKET = Path("/run/hpcd/hpcd.sock")
CONFIG = Path("/etc/hpcd/hpcd.conf")
HOOKS = Path("/etc/hpcd/hooks")
LOG_DIR = Path("/var/log/hpcd")
STATE_DIR = Path("/var/lib/hpcd")
DROP_IN = Path("/run/systemd/system/hpcd.service.d/test.conf")
HOLD = Path("/run/hpcd-test-hold")

RARE = "syscalls:sys_enter_sched_rr_get_interval"
"""Counts the workload's "rare" step. Neither Slurm nor a shell makes this call."""
COUNTING = (f"job_events = task-clock,page-faults,{RARE}", "job_interval = 500ms")
"""Lines for hpcd.conf that give jobs a known count, and several samples."""


def command(*argv: str) -> str:
    """Return the output of a command that must succeed."""
    result = subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT_S, check=False)
    assert result.returncode == 0, result
    return result.stdout


def user(name: str) -> User:
    account = pwd.getpwnam(name)
    return User(account.pw_uid, account.pw_gid)


def ctl(rig: Rig, *args: object, **options: Any) -> Process:
    """Run hpcctl to its end. The socket is named, so that it never starts a private daemon."""
    return rig.run(os.environ["HPCCTL"], "--socket", SOCKET, *args, **options)


def spawn_ctl(rig: Rig, *args: object, **options: Any) -> Process:
    return rig.spawn(os.environ["HPCCTL"], "--socket", SOCKET, *args, **options)


def by_step(summary: Record) -> dict[str, int]:
    return {step["step"]: step["totals"][RARE] for step in summary["steps"]}


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)


class Service:
    """It starts stopped, with no state and no log, and close() puts back what was shipped.

    The engine is "bpf", which the shipped configuration chooses, or "perf".
    """

    def __init__(self, engine: str = "bpf") -> None:
        assert "HPCD_GUEST" in os.environ, "this empties hpcd's state: use tests/guest/run"
        self.engine = engine
        self._shipped = CONFIG.read_text()
        self._cursor = parse_lines(command("journalctl", "-n1", "-ojson"))[0]["__CURSOR"]
        self.configure()

    def close(self) -> None:
        self.stop()
        CONFIG.write_text(self._shipped)
        for file in [*LOG_DIR.iterdir(), *STATE_DIR.iterdir()]:
            file.unlink()
        if DROP_IN.exists():
            shutil.rmtree(DROP_IN.parent)
            command("systemctl", "daemon-reload")

    def configure(self, *lines: str) -> None:
        """Make hpcd.conf the shipped file and these lines."""
        if self.engine != "bpf":
            lines = (f"engine = {self.engine}", *lines)
        CONFIG.write_text(self._shipped + "".join(f"{line}\n" for line in lines))

    def override(self, *lines: str) -> None:
        """Add these lines to the unit's [Service] section."""
        DROP_IN.parent.mkdir(exist_ok=True)
        DROP_IN.write_text("\n".join(["[Service]", *lines, ""]))
        command("systemctl", "daemon-reload")

    def allow_outages(self) -> None:
        """Make each daemon wait to start while HOLD exists."""
        self.override(f"ExecStartPre=/bin/sh -c 'while [ -e {HOLD} ]; do sleep 0.1; done'")

    @contextmanager
    def outage(self, cause: Callable[[int], None]) -> Iterator[None]:
        """A time with no daemon, but with the socket and the store. It needs allow_outages()."""
        pid = self.pid()
        HOLD.touch()
        try:
            cause(pid)
            until(lambda: not Path(f"/proc/{pid}").exists(), "the daemon to exit")
            yield
        finally:
            HOLD.unlink()
        assert self.pid() != pid

    def start(self) -> None:
        command("systemctl", "start", "hpcd.service")

    def restart(self) -> None:
        command("systemctl", "restart", "hpcd.service")

    def stop(self) -> None:
        """Stop the socket too, or the next client would start the service."""
        command("systemctl", "stop", "hpcd.socket", "hpcd.service")

    def show(self, name: str) -> str:
        return command("systemctl", "show", "--value", "-p", name, "hpcd.service").strip()

    def pid(self) -> int:
        return int(self.call("status")["pid"])

    def descriptors(self) -> int:
        return int(self.call("status")["descriptors"])

    def stored(self) -> int:
        """The number of entries in systemd's descriptor store."""
        return int(self.show("NFileDescriptorStore"))

    def journal(self, *matches: str) -> list[Record]:
        """The matching entries since this object was made."""
        entries = command("journalctl", "-ojson", f"--cursor={self._cursor}", *matches)
        return [entry for entry in parse_lines(entries) if entry["__CURSOR"] != self._cursor]

    def wait_for_message(self, text: str, identifier: str = "hpcd") -> Record:
        def find() -> Record | None:
            entries = self.journal(f"SYSLOG_IDENTIFIER={identifier}")
            return next((entry for entry in entries if text in entry["MESSAGE"]), None)

        return until(find, f"{text!r} from {identifier} in the journal")

    def call(self, method: str, **params: Any) -> Record:
        with closing(Client(SOCKET)) as client:
            return client.call(method, **params)

    def jobs(self) -> dict[str, Record]:
        return {job["job"]: job for job in self.call("job.list")["jobs"]}

    def history(self, job: str) -> list[Record]:
        """The summaries of its finished runs, newest first."""
        return list(self.call("job.history", job=job)["summaries"])

    def wait_for_state(self, job: str, state: str) -> None:
        until(lambda: self.jobs().get(job, {}).get("state") == state, f"job {job} to be {state}")

    def wait_until_counting(self, job: str) -> None:
        """Wait until the job has a cgroup, and its waiting actor's time is being counted."""

        def clock() -> int:
            return self.call("job.show", job=job)["totals"]["task-clock"] or 0

        self.wait_for_state(job, "counting")
        before = clock()
        until(lambda: clock() > before, f"job {job}'s counters to advance")

    def finished(self, job: str, run: int = 1) -> Stream:
        """Wait for a run's end, and check its stream in the log against the history."""
        summary = until(
            lambda: next((past for past in self.history(job) if past["run"] == run), None),
            f"run {run} of job {job} to end",
        )
        until(lambda: summary in self.log(summary["watch"]), f"{summary} in the log")
        assert summary["engine"] == self.engine, summary
        return check_stream(self.log(summary["watch"]))

    def log(self, watch: str) -> list[Record]:
        """A watch's records so far."""
        lines = [line for line in logs.text(LOG_DIR).split("\n") if watch in line]
        return [record for record in parse_lines("\n".join(lines)) if record["watch"] == watch]
