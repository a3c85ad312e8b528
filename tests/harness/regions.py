"""tests/regions, a program with regions, and the rules that their records obey."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from .cgroup import Cgroup
from .daemon import Daemon
from .process import User, Workload
from .records import Record
from .rig import Rig

_TOTALS = ("calls", "threads", "wall_ns", "max_wall_ns", "cpu_ns")


def program(rig: Rig) -> Path:
    """A copy that every user can run."""
    path = rig.binaries.workload.with_name("regions")
    if not path.exists():
        shutil.copy(Path(os.environ["HPCD_WORKLOAD"]).with_name("regions"), path)
        path.chmod(0o755)
    return path


def start(
    rig: Rig,
    daemon: Daemon | None,
    steps: str | Sequence[str],
    user: User | None = None,
    cgroup: Cgroup | None = None,
    env: Mapping[str, str] | None = None,
) -> Workload:
    """It waits at a gate before its steps."""
    words = steps.split() if isinstance(steps, str) else steps
    variables = {**(env or {}), **({"HPCD_SOCKET": str(daemon.socket)} if daemon else {})}
    return rig.workload("gate", *words, user=user, cgroup=cgroup, env=variables, path=program(rig))


def by_name(summary: Record) -> dict[str, Record]:
    return {region["region"]: region for region in summary.get("regions", [])}


def check_regions(records: Sequence[Record]) -> dict[str, Record]:
    """Assert that no total goes backwards, up to the summary's; and return those."""
    told = [record for record in records if record["type"] == "region"]
    latest: dict[str, Record] = {}
    for region in told + records[-1].get("regions", []):
        before = latest.get(region["region"], region)
        for key in _TOTALS:
            assert (region[key] or 0) >= (before[key] or 0), (before, region)
        for event, count in region.get("totals", {}).items():
            assert count is None or count >= (before.get("totals", {}).get(event) or 0), region
        latest[region["region"]] = region
    assert latest.keys() == by_name(records[-1]).keys()
    return latest
