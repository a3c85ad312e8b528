"""What the tests of stacks share: the rules of their records, and reports on them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .records import Record, Stream
from .rig import Rig

OF_TASKS = ("stack", "fork", "exec", "rename", "exit", "task", "map")


def of_type(records: Sequence[Record], kind: str) -> list[Record]:
    return [record for record in records if record["type"] == kind]


def lapses(records: Sequence[Record]) -> set[str]:
    return {gap["reason"] for gap in of_type(records, "gap") if gap.get("stacks")}


def check_stacks(stream: Stream) -> list[Record]:
    """Assert that they are in order and all accounted for, in a stream that was read whole."""
    times = [record["time_us"] for record in stream.records if record["type"] in OF_TASKS]
    assert times == sorted(times)
    stacks, totals = of_type(stream.records, "stack"), stream.summary["stacks"]
    gaps = [gap for gap in stream.gaps if "stacks" in gap or gap["reason"].startswith("slow-")]
    missed = sum(gap.get("lost", 0) for gap in gaps)
    assert len(stacks) + missed == totals["samples"] + totals["lost"]
    return stacks


def report(rig: Rig, records: Sequence[Record], *options: object, **more: Any) -> Any:
    log = rig.new_path("log")
    log.write_text("".join(json.dumps(record) + "\n" for record in records))
    return rig.run(rig.binaries.hpcctl, "report", *options, log, **more)


def shares(rig: Rig, records: Sequence[Record], *options: object) -> dict[str, float]:
    """Each function's own share, in percent."""
    rows = report(rig, records, "--functions", "-f", "json", *options).records
    return {row["function"]: 100 * row["self"] for row in rows}


def check_split(found: dict[str, float]) -> None:
    assert abs(found["major"] - 75) <= 3 and abs(found["minor"] - 25) <= 3, found
