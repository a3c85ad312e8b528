"""A daemon's jobs, and the scheduler's part in them: cgroups that come, do work and go."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from . import host
from .cgroup import Cgroup
from .process import Workload
from .records import Record
from .wait import until

if TYPE_CHECKING:
    from .daemon import Daemon
    from .rig import Rig


class Jobs:
    """It speaks as an admin, and stays usable across the daemon's restarts."""

    def __init__(self, rig: Rig, daemon: Daemon) -> None:
        self._rig = rig
        self._daemon = daemon

    def start(self, job: str, cgroup: Cgroup | str | None = None, **params: Any) -> Record:
        if cgroup:
            params["cgroup"] = cgroup if isinstance(cgroup, str) else cgroup.name
        return self._daemon.control.call("job.start", job=job, **params)

    def show(self, job: str) -> Record:
        return self._daemon.control.call("job.show", job=job)

    def stop(self, job: str) -> Record:
        """Return the summary, having checked that the log holds it and a stream that adds up."""
        summary = self._daemon.control.call("job.stop", job=job)
        assert self._daemon.logged_stream(summary["watch"]).summary == summary
        return summary

    def running(self) -> dict[str, Record]:
        return {item["job"]: item for item in self._daemon.control.call("job.list")["jobs"]}

    def history(self, **params: Any) -> list[Record]:
        return list(self._daemon.control.call("job.history", **params)["summaries"])

    def wait_for_end(self, job: str) -> Record:
        until(lambda: job not in self.running(), f"job {job} to end")
        return self.show(job)

    def counters(self) -> int:
        """How many counters the daemon has open for each CPU; on BPF, how many cgroups it reads.

        The two agree while each job has one event. A follower adds to the first only if it has
        events of its own, and always to the second.
        """
        status = self._daemon.status()
        if status["engine"] == "bpf":
            return int(status["bpf"]["cgroups"])
        return int(status["descriptors"]) // len(host.online_cpus())

    def wait_for_counters(self, n: int) -> None:
        until(lambda: self.counters() == n, f"{n} counters a CPU")

    def make(self, cgroup: Cgroup, counters: int = 1) -> Cgroup:
        """Make a cgroup, with any parents that it lacks, and wait until it is counted."""
        before = self.counters()
        cgroup.make_with_parents()
        self.wait_for_counters(before + counters)
        return cgroup

    def remove(self, cgroup: Cgroup, counters: int = 1) -> None:
        """Remove a cgroup that is counted, and wait until the daemon has let go of it."""
        before = self.counters()
        cgroup.remove()
        self.wait_for_counters(before - counters)

    def work(self, cgroup: Cgroup, hits: int) -> None:
        """It needs no daemon."""
        self._rig.workload("gate", f"hits={hits}", cgroup=cgroup).finish()

    def step(self, cgroup: Cgroup, hits: int, counters: int = 1) -> None:
        """A cgroup's whole life."""
        self.work(self.make(cgroup, counters), hits)
        self.remove(cgroup, counters)

    def start_brief(self, lives: Iterable[tuple[Cgroup, int]], pause_ms: int = 0) -> Workload:
        """Start to make each cgroup in turn, run that many hits in it, and remove it at once."""
        maker = self._rig.workload("gate", f"brief={pause_ms}")
        maker.release()
        for cgroup, hits in lives:
            maker.write(b"%d %s\n" % (hits, bytes(cgroup.path)))
        maker.close_input()
        return maker

    def brief(self, *lives: tuple[Cgroup, int]) -> None:
        """Each lasts well under a millisecond. It needs no daemon."""
        self.start_brief(lives).finish()

    def cells(self) -> int:
        return int(self._daemon.status()["bpf"]["cells_used"])

    def wait_for_freed(self, n: int, used: int) -> None:
        """Wait until n cells are freed, from `used`. The machine's other cgroups may take more."""
        counts = [used]

        def freed() -> int:
            counts.append(self.cells())
            return sum(max(before - after, 0) for before, after in pairwise(counts))

        until(lambda: freed() >= n, f"{n} cells to be freed")

    def wait_for_sweep(self) -> None:
        """Wait until the BPF engine has freed the cells of the cgroups removed so far.

        It frees them in order, so enough more come and go to stand out from the machine's own.
        """
        with self._daemon.frozen():
            self.brief(*[(self._rig.subtree / "ballast", 0)] * 100)
            self._daemon.control.send("status")
        self.wait_for_freed(80, self._daemon.control.reply()["result"]["bpf"]["cells_used"])
