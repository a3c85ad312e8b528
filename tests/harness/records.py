"""The rules that every stream of records obeys, wherever it was read."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

Record = dict[str, Any]
Row = tuple[int | str, ...]
"""Those of a sample's cpu, socket and box that it has."""

_ROW_KEYS = ("cpu", "socket", "box")
_TARGETS = ("pid", "cgroup", "job", "system")


def parse_lines(text: str) -> list[Record]:
    # Not splitlines(), which also breaks at characters that JSON strings may hold.
    return [json.loads(line) for line in text.split("\n") if line]


def by_watch(records: Iterable[Record]) -> dict[str, list[Record]]:
    streams: dict[str, list[Record]] = {}
    for record in records:
        streams.setdefault(record["watch"], []).append(record)
    return streams


@dataclass(frozen=True)
class Stream:
    """One watch's records, after check_stream() has passed them."""

    records: Sequence[Record]
    totals: dict[str, int | None]
    """The header's totals plus every sample and gap. They equal the summary's."""

    @property
    def header(self) -> Record:
        return self.records[0]

    @property
    def samples(self) -> list[Record]:
        return [record for record in self.records if record["type"] == "sample"]

    @property
    def gaps(self) -> list[Record]:
        return [record for record in self.records if record["type"] == "gap"]

    @property
    def rows(self) -> list[Record]:
        """The samples and gaps."""
        return [record for record in self.records if record["type"] in ("sample", "gap")]

    @property
    def steps(self) -> list[Record]:
        return [record for record in self.records if record["type"] == "step"]

    @property
    def summary(self) -> Record:
        assert self.records[-1]["type"] == "summary", self.records[-1]
        return self.records[-1]

    @property
    def events(self) -> dict[str, Record]:
        return {event["name"]: event for event in self.header["events"]}

    def measured(self, name: str) -> list[int]:
        """Its values, from the records between the header and the summary that have it."""
        between = (r for r in self.records if r["type"] not in ("header", "summary"))
        return [r["measured"][name] for r in between if name in r.get("measured", {})]

    def by_row(self, event: str) -> dict[Row, int]:
        """The sums of the rows to which the event applies."""
        sums: dict[Row, int] = {}
        for sample in self.samples:
            if event in sample["counts"]:
                row = tuple(sample[key] for key in _ROW_KEYS if key in sample)
                sums[row] = sums.get(row, 0) + sample["counts"][event]
        return sums

    def by_thread(self, event: str) -> dict[int, int]:
        """Gaps for missed ticks have their thread's counts too."""
        sums: dict[int, int] = {}
        for row in self.samples + self.gaps:
            if "tid" in row:
                sums[row["tid"]] = sums.get(row["tid"], 0) + (row["counts"][event] or 0)
        return sums

    def by_cpu(self, event: str) -> dict[int, int]:
        sums: dict[int, int] = {}
        for sample in self.samples:
            sums[sample["cpu"]] = sums.get(sample["cpu"], 0) + sample["counts"][event]
        return sums


def _add_counts(totals: dict[str, int | None], record: Record, unavailable: set[str]) -> None:
    assert record["dt_ns"] >= 0, record
    assert record["type"] != "gap" or record["reason"], record
    for name, count in record["counts"].items():
        assert name in totals, f"{name} is not in the header: {record}"
        if count is not None:
            assert name not in unavailable, f"{name} is unavailable, yet has a count: {record}"
            assert isinstance(count, int) and count >= 0, record
            totals[name] = (totals[name] or 0) + count


def _check_summary(summary: Record, totals: dict[str, int | None]) -> None:
    assert summary["totals"] == totals, f"samples and gaps add up to {totals}, not {summary}"
    assert summary["end"], summary
    assert summary["complete"] == (not summary.get("incomplete")), summary


def _check_measured(records: Sequence[Record]) -> None:
    """Sums add up, and a level or a peak has the highest of its records. Unknown counts as 0."""
    headers = [record for record in records if record["type"] == "header"]
    kinds = {m["name"]: m["kind"] for header in headers for m in header.get("measurements", [])}
    if not kinds and "measurements" not in records[0]:
        return  # a reader that went on across an upgrade got no header that describes them
    kinds["measured_ns"] = "sum"
    totals: dict[str, int] = {}
    lagged = False
    for record in records:
        values = record.get("measured", {}) | {"measured_ns": record.get("measured_ns", 0)}
        values = {name: value for name, value in values.items() if value}
        assert values.keys() <= kinds.keys(), f"not all are in the header: {record}"
        if record["type"] == "header":
            totals = values
        elif record["type"] != "summary":
            lagged |= record["type"] == "gap"
            for name, value in values.items():
                before = totals.get(name, 0)
                totals[name] = before + value if kinds[name] == "sum" else max(before, value)
        elif "measured" in record and "measured" not in record.get("unfiltered", []):
            for name, kind in kinds.items():
                # A reader that falls behind misses the levels of that time.
                # hpcctl run learns of a peak that no look saw.
                amended = name == "memory.needed_bytes" and {"exit_status", "signal"} & {*record}
                unseen = (lagged and kind == "level") or amended
                missed = unseen and totals.get(name, 0) < values.get(name, 0)
                assert missed or totals.get(name) == values.get(name), (name, totals, record)


def check_stream(records: Sequence[Record], *, ended: bool = True) -> Stream:
    """Assert that a header comes first, that seq rises, and that counts are conserved.

    A header may recur, as where log files are joined, and must then state the totals so far.
    With ended=False the summary may be missing.
    """
    assert records, "the stream is empty"
    header = records[0]
    assert header["type"] == "header", header
    target = {key: header[key] for key in _TARGETS if key in header}
    assert target, f"the header names no target: {header}"
    unavailable = {event["name"] for event in header["events"] if "unavailable" in event}
    totals: dict[str, int | None] = {event["name"]: None for event in header["events"]}
    totals |= header.get("totals", {})

    seq = header["seq"]
    for record in records[1:]:
        assert record["watch"] == header["watch"], record
        named = record | ({"pid": record["target_pid"]} if "target_pid" in record else {})
        assert target.items() <= named.items(), f"the target is not {target}: {record}"
        if record["type"] == "header":
            assert record["seq"] >= seq, f"seq falls from {seq}: {record}"
            assert record.get("totals", dict.fromkeys(totals)) == totals, (record, totals)
        else:
            assert record["seq"] > seq, f"seq does not rise from {seq}: {record}"
        seq = record["seq"]
        assert all(0 <= part < 1 for part in record.get("coverage", {}).values()), record
        if record["type"] in ("sample", "gap"):
            _add_counts(totals, record, unavailable)
        elif record["type"] == "summary":
            assert record is records[-1], "records follow the summary"
            _check_summary(record, totals)
    _check_measured(records)
    assert not ended or records[-1]["type"] == "summary", f"no summary after {records[-1]}"
    return Stream(records, totals)
