"""Watches of every kind on one workload, which a fault must leave with the exact answer."""

from __future__ import annotations

from .daemon import Daemon
from .records import Record, Stream
from .rig import Rig

_INTERVAL_NS = 10_000_000
_ROUNDS_MAX = 50
_HITS = 111


class Bystanders:
    """A job and a detached watch, which go to the log, and a subscriber's."""

    def __init__(self, rig: Rig, daemon: Daemon, event: str) -> None:
        self._daemon = daemon
        self._event = event
        self.total = 0
        cgroup = rig.cgroup("bystander")
        counting: Record = {"events": event, "interval_ns": _INTERVAL_NS}
        job = daemon.jobs.start("bystander", cgroup, **counting)["watch"]
        self._workload = rig.workload(*["gate", f"hits={_HITS}"] * _ROUNDS_MAX, cgroup=cgroup)
        self.logged = [job, daemon.control.detach(pid=self._workload.pid, **counting)]
        self.live = daemon.watch(pid=self._workload.pid, **counting)
        daemon.wait_until_saved()

    def work(self) -> None:
        """It needs no daemon."""
        self._workload.advance()
        self.total += _HITS

    def go_on(self) -> None:
        """Do some work, and wait until the subscriber has it."""
        self.work()
        self.live.wait_for_total(self._event, self.total)

    def check(self, *, restarted: bool = False) -> list[Stream]:
        """End them, and return the logged streams. The subscriber does not outlast a restart."""
        self.work()
        self._daemon.control.call("job.stop", job="bystander")
        self._daemon.control.call("watch.stop", watch=self.logged[1])
        logged = [self._daemon.logged_stream(watch) for watch in self.logged]
        for stream in logged + ([] if restarted else [self.live.stop()]):
            assert stream.totals == {self._event: self.total}, stream.summary
            assert stream.summary["complete"], stream.summary
        return logged
