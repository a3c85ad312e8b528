"""Made-up logs of jobs that counted a set, with the events and formulas that hpcd gives for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .records import Record


def with_counts(
    stream: list[Record], plan: Record, totals: Mapping[str, float | None], **summary: Any
) -> list[Record]:
    """A node's stream as a header and a summary, with the plan's events and formulas added.

    `plan` is a reply to events.explain. An event that `totals` lacks keeps its count, or has 0.
    """
    header, last = stream[0], stream[-1]
    known = {event["name"] for event in header["events"]}
    more = [event for event in plan["events"] if event["name"] not in known]
    about = {
        "events": header["events"] + more,
        "formulas": header["formulas"] + plan.get("formulas", []),
    }
    counts = {event["name"]: None if "unavailable" in event else 0 for event in more}
    counts |= last["totals"] | {name: n and round(n) for name, n in totals.items()}
    return [header | about, last | about | {"totals": counts} | summary]
