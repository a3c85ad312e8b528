"""hpcctl usage on a made-up archive."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .archive import Archive, part
from .cluster import START_US
from .process import ALICE, Process
from .records import Record
from .rig import Rig

ADMINS = 59100
"""The gid of the archive's admin group."""
GIB = 1 << 30
HOUR_S, DAY_S = 3600, 86400
START_S = START_US // 10**6 - 1000 * DAY_S
"""A noon by UTC, long enough ago for the days around it to have ended."""


class Usage:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.archive = Archive(rig.folder / "archive", admin_gid=ADMINS)
        self.temporary = rig.folder / "tmp"
        self.temporary.mkdir()
        self.temporary.chmod(0o1777)

    def job(
        self,
        job: object,
        use: float | Sequence[float] = 0.5,
        *,
        hosts: Sequence[str] = ("n1",),
        end_s: int = 0,
        length_s: int = HOUR_S,
        memory: tuple[int, int | None] = (1, 4),
        **options: Any,
    ) -> list[Path]:
        """A job with 4 CPUs a node, which ends that long after START_S. `use` may be by node, and
        `memory` is the need and the limit, in GiB. The rest is for part()."""
        need, limit = memory
        measured = {
            "memory.needed_bytes": need * GIB,
            "memory.limit_bytes": limit and limit * GIB,
            "memory.oom_kills": 0,
        } | options.pop("measured", {})
        uses = use if isinstance(use, Sequence) else [use] * len(hosts)
        defaults: Record = {"owner": ALICE.uid, "allocated": {"cpus": 4, "nodes": len(hosts)}}
        paths = []
        for host, share in zip(hosts, uses, strict=True):
            records = part(
                host,
                job=str(job),
                start_s=START_S - START_US // 10**6 + end_s - length_s,
                ticks=1,
                interval_s=length_s,
                busy=lambda _tick, _cpu, share=share: share,
                measured=measured,
                memory={"limit_from": "allocation" if limit else None},
                **defaults | options,
            )
            paths.append(self.archive.add(records))
        return paths

    def spawn(
        self, *args: object, period: tuple[int, int] = (-100 * DAY_S, 100 * DAY_S), **options: Any
    ) -> Process:
        """With the shipped thresholds, in a period of seconds from START_S."""
        words: list[object] = ["--since", f"@{START_S + period[0]}"]
        words += ["--until", f"@{START_S + period[1]}"]
        words = [] if "--since" in args else words
        words += [] if "--thresholds" in args else ["--thresholds", "/dev/null"]
        env = {"TMPDIR": str(self.temporary), "HPCD_ARCHIVE": str(self.archive.path), "TZ": "UTC"}
        return self._rig.spawn(
            self._rig.binaries.hpcctl, "usage", *words, *args, env=env, **options
        )

    def __call__(self, *args: object, status: int = 0, **options: Any) -> Process:
        process = self.spawn(*args, **options)
        assert process.wait() == status, process
        return process

    def json(self, *args: object, **options: Any) -> Record:
        (answer,) = self("-f", "json", *args, **options).records
        return answer

    def rows(self, by: str, *args: object, **options: Any) -> dict[Any, Record]:
        """By name, and users by uid."""
        rows = self.json("--by", by, *args, **options)["rows"]
        return {row["uid" if by == "user" else by]: row for row in rows}
