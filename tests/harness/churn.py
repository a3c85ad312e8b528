"""Jobs with known answers that start, run and end, while their daemon dies and comes back."""

from __future__ import annotations

import json
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from . import logs
from .cgroup import Cgroup
from .daemon import Daemon
from .records import Record, by_watch, check_stream, parse_lines
from .rig import Rig
from .rpc import Client
from .wait import until

_AT_ONCE = 4
_SAVE_PATIENCE_S = 0.2
"""A start that is answered sooner has been saved."""


@dataclass
class _Truth:
    hits: int = 0
    whole: bool = True
    """On perf, a job can lose what it did between the opening of its counters and their saving."""
    summary: Record | None = None


class Churn:
    """The daemon needs a descriptor store, and the configuration from config()."""

    def __init__(self, rig: Rig, daemon: Daemon, event: str, seed: int) -> None:
        self._rig = rig
        self._daemon = daemon
        self._event = event
        self._chance = random.Random(seed)
        self._jobs: dict[str, _Truth] = {}
        self._lives: list[Iterator[None]] = []
        # The witness is a job, a follower of it and a watch of its process, which last throughout.
        self._witness = rig.workload("gate", *["hits=1", "gate"] * 20_000, cgroup=rig.cgroup("own"))
        self._witnessed = 0
        self._witnesses = [
            daemon.jobs.start("witness", rig.subtree / "own")["watch"],
            daemon.control.detach(job="witness", per_cpu=True, interval_ns=20_000_000),
            daemon.control.detach(pid=self._witness.pid, events=event, interval_ns=7_000_000),
        ]
        daemon.wait_until_saved()

    @staticmethod
    def config(rig: Rig, event: str) -> str:
        return (
            f"job_discovery = yes\njob_cgroups = {rig.subtree.name}/job_%j\njob_events = {event}\n"
            "job_interval = 5ms\njob_linger = 1h\nlog_rotate_size = 16K\n"
        )

    def beside(self, torment: Callable[[], None]) -> None:
        """Run jobs for as long as the function does, which must leave the daemon running."""
        done = threading.Event()

        def churn() -> None:
            while not done.is_set():
                self.step()

        with ThreadPoolExecutor(1) as pool:
            churning = pool.submit(churn)
            try:
                torment()
            finally:
                done.set()
            churning.result()

    def step(self) -> None:
        """Move one job on a little."""
        if len(self._lives) < _AT_ONCE:
            self._lives.append(self._life(str(len(self._jobs))))
            next(self._lives[-1])
        life = self._chance.choice(self._lives)
        if next(life, self) is self:
            self._lives.remove(life)
        if self._witnessed < 20_000:
            self._witness.release()
            self._witnessed += 1

    def check(self) -> int:
        """Finish the jobs, and check them, the witnesses and the log. Returns how many ran."""
        for life in self._lives:
            list(life)
        self._witness.wait_for("ready\n", self._witnessed + 1)
        self._witness.kill()
        self._call("job.stop", job="witness")
        for watch in self._witnesses:
            summary = self._daemon.logged_stream(watch).summary
            assert summary["totals"] == {self._event: self._witnessed}, summary
            assert summary["complete"], summary
        left = self._call("job.list")["jobs"]
        assert not left, [(item, self._jobs[item["job"]]) for item in left]
        history = self._call("job.history", limit=100_000)["summaries"]
        self._daemon.stop()
        self._check_log([summary for summary in history if summary["job"] in self._jobs])
        self._check_readers()
        return len(self._jobs)

    def _check_log(self, history: list[Record]) -> None:
        logged: dict[str, list[Record]] = {job: [] for job in self._jobs}
        for records in by_watch(self._daemon.log()).values():
            stream = check_stream(records, ended=False)
            if records[-1]["type"] != "summary":
                # A start that was neither saved nor answered leaves a header.
                assert not stream.totals[self._event], records
            elif records[-1].get("job") in logged:
                logged[records[-1]["job"]].append(stream.summary)
        assert sorted(summary["job"] for summary in history) == sorted(self._jobs)
        for summary in history:
            truth = self._jobs[summary["job"]]
            assert logged[summary["job"]] == [summary] == [truth.summary]
            total = summary["totals"][self._event]
            assert total == truth.hits or not (truth.whole or summary["complete"]), (truth, summary)
            assert (total or 0) <= truth.hits, (truth, summary)
            assert summary["complete"] or self._rig.engine == "perf", summary

    def _check_readers(self) -> None:
        hpcctl, joined = self._rig.binaries.hpcctl, self._rig.new_path("joined")
        joined.write_bytes(b"".join(map(logs.read, self._daemon.log_files())))
        filtered = self._rig.run(hpcctl, "filter", "-f", "json", joined)
        assert filtered.err == "", filtered
        assert filtered.records == parse_lines(joined.read_text())
        report = self._rig.run(hpcctl, "report", "-f", "json", self._daemon.log_dir)
        assert report.err.count("\n") == 1 and "--id chooses" in report.err, report
        reported = dict.fromkeys([*self._jobs, "marker", "witness", "/uncounted"], 0)
        for run in report.records:
            reported[run["job"]] += run["totals"].get(self._event) or 0
        right = {"marker": 0, "/uncounted": 0, "witness": self._witnessed}
        for job, truth in self._jobs.items():
            assert truth.summary
            right[job] = truth.summary["totals"][self._event] or 0
        assert reported == right, reported.items() ^ right.items()

    def _call(self, method: str, **params: Any) -> Record:
        """As a hook that is run again until it gets an answer."""
        return self._timed_call(method, params)[0]

    def _timed_call(self, method: str, params: Record) -> tuple[Record, float]:
        def attempt() -> tuple[Record, float] | None:
            began = time.monotonic()
            try:
                with closing(Client(self._daemon.socket)) as client:
                    client.send(method, **params)
                    reply = client.receive()
            except (ConnectionError, FileNotFoundError):
                return None
            assert not reply or "result" in reply, json.dumps([method, params, reply])
            return (reply["result"], time.monotonic() - began) if reply else None

        return until(attempt, f"an answer to {method}", patience_s=90)

    def _start(self, job: str, cgroup: Cgroup) -> None:
        params = {"job": job, "cgroup": cgroup.name}
        until(lambda: self._timed_call("job.start", params)[1] < _SAVE_PATIENCE_S, "a saved start")

    def _life(self, job: str) -> Iterator[None]:
        chance, on_perf = self._chance, self._rig.engine == "perf"
        truth = self._jobs[job] = _Truth()
        hooked = chance.random() < 0.5
        cgroup = self._rig.subtree / f"job_{job}"
        yield
        if hooked:
            self._start(job, cgroup)
            yield
        # A job may have a second cgroup, and on BPF one that no daemon ever sees.
        for last in [False] * (chance.random() < 0.3) + [True]:
            hits = chance.randrange(1, 1000)
            truth.hits += hits
            if not on_perf and chance.random() < 0.3:
                self._daemon.jobs.brief((cgroup, hits))
                yield
                continue
            cgroup.make()
            yield
            if on_perf:
                until(lambda: self._is_counting(job), f"job {job} to be counted", patience_s=90)
                truth.whole &= hooked and last and truth.hits == hits
                if truth.whole:
                    self._start(job, cgroup)
            self._daemon.jobs.work(cgroup, hits)
            yield
            if not last or chance.random() < 0.7:
                if on_perf and not hooked:
                    self._wait_until_known(cgroup)
                cgroup.remove()
                yield
                deadline = time.monotonic() + 90
                while on_perf and not last and self._is_counting(job):
                    assert time.monotonic() < deadline, f"job {job} holds a cgroup that has gone"
                    yield
        truth.summary = self._call("job.stop", job=job)
        yield
        if cgroup.path.exists():
            cgroup.remove()

    def _wait_until_known(self, cgroup: Cgroup) -> None:
        """On perf, no job is discovered whose cgroup came and went between a save and a crash."""
        saved = f'{cgroup.path.stat().st_ino},0,"{cgroup.name}"'
        until(lambda: saved in self._daemon.saved(), "a saved cgroup", patience_s=90)

    def _is_counting(self, job: str) -> bool:
        listed = self._call("job.list")["jobs"]
        return any(item["job"] == job and item["attached"] for item in listed)
