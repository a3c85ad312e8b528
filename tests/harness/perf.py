"""What perf itself makes of the names in the tables, on a modelled machine.

perf has its tables compiled in. If it is of the tables' version, it is asked for each name. If not,
jevents.py from the tables' own source turns each entry into terms, as it does when perf is built,
and perf encodes those.
"""

from __future__ import annotations

import csv
import functools
import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from . import host, preload
from .machine import Machine
from .models import Model
from .rig import Rig

_A_CALL = 200
_ATTR = re.compile(r"^perf_event_attr:\n((?:  .*\n)+)", re.M)


class Entry(NamedTuple):
    name: str
    pmu: str
    terms: str


class Encoding(NamedTuple):
    type: int
    config: int
    config1: int

    def __repr__(self) -> str:
        return f"{self.type}/{self.config:#x}/{self.config1:#x}"


@functools.cache
def _read(folder: Path) -> list[Entry]:
    with mock.patch.object(sys, "path", [str(host.tables()), *sys.path]):
        jevents = importlib.import_module("jevents")
    files = (path for path in sorted(folder.glob("*.json")) if b'"EventName"' in path.read_bytes())
    events = (event for path in files for event in jevents.read_json_events(str(path), ""))
    return [
        Entry(event.name, "cpu" if event.pmu in (None, "default_core") else event.pmu, event.event)
        for event in events
        if event.name
    ]


def entries(model: Model) -> list[Entry]:
    """Every event that the tables have for an x86 CPU."""
    arch = host.tables() / "arch/x86"
    ids = (model.cpuid, model.cpuid.rpartition("-")[0])
    for pattern, _, folder, _ in csv.reader((arch / "mapfile.csv").read_text().splitlines()):
        if any(re.fullmatch(pattern.replace("[:xdigit:]", "0-9A-F"), each) for each in ids):
            return _read(arch / folder)
    return []


class Perf:
    def __init__(self, rig: Rig, machine: Machine) -> None:
        self._rig, self._model = rig, machine.model
        version = re.findall(r"\d+\.\d+", rig.run("perf", "--version").out)[0]
        self._has_tables = f"Linux {version}." in (host.tables() / "NOTICE").read_text()
        folder = rig.new_path("perf")
        links = {"bus/event_source/devices": "devices", "devices/system/cpu": "cpu"}
        for link, target in links.items():
            (folder / link).parent.mkdir(parents=True)
            (folder / link).symlink_to(machine.folder / target)
        # With no drivers, nothing that perf asks for reaches the host's own PMUs.
        (folder / "drivers").write_text("0 " * (len(self._model.cpus) - 1) + "0\n")
        self._env = {
            "SYSFS_PATH": str(folder),
            "PERF_CPUID": self._model.cpuid if self._has_tables else "None-0-0-0",
            "HPCD_MODEL": str(folder),
            "LD_PRELOAD": str(preload.library("drivers")),
        }

    def encode(self, wanted: Sequence[Entry]) -> dict[str, set[Encoding]]:
        """By name, with one for each box. A name that perf refuses is left out."""
        found: dict[str, set[Encoding]] = {}
        present = [entry for entry in wanted if self._model.boxes(entry.pmu)]
        for start in range(0, len(present), _A_CALL):
            for name, encoding in self._ask(present[start : start + _A_CALL]):
                found.setdefault(name, set()).add(encoding)
        return found

    def _spell(self, entry: Entry, tag: int) -> str:
        """perf does not say whose attributes it prints, so each event has a tag in config2."""
        if self._has_tables:
            return f"{entry.name}/config2={tag}/"
        boxes = self._model.boxes(entry.pmu)
        return ",".join(f"{box}/{entry.terms},config2={tag}/" for box in boxes)

    def _ask(self, batch: Sequence[Entry]) -> Iterator[tuple[str, Encoding]]:
        events = [f"-e{self._spell(entry, i + 1)}" for i, entry in enumerate(batch)]
        process = self._rig.spawn("perf", "stat", "-vv", "-a", *events, "true", env=self._env)
        process.wait()
        said = process.err
        if "event syntax error" in said:
            # One bad event spoils the call.
            half = len(batch) // 2
            for part in (batch[:half], batch[half:]) if half else ():
                yield from self._ask(part)
            return
        untold = set(range(1, len(batch) + 1))
        for text in _ATTR.findall(said):
            fields = dict(re.findall(r"\b(type|config\d?)\W+(\w+)", text))
            kind, config, config1, tag = (
                int(fields.get(name, "0"), 0) for name in ("type", "config", "config1", "config2")
            )
            if tag:
                untold.discard(tag)
                yield batch[tag - 1].name, Encoding(kind, config, config1)
        assert not untold, said[-2000:]
